//! When to keep NVML open. An open handle blocks a GPU's reset, and the driver's upgrade.

use std::{
    path::Path,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use crate::collect::sysfs::number;

/// Long enough to ask every GPU for its processes.
const FIRST_LOOK: Duration = Duration::from_millis(250);
const AFTER_LAST_USE: Duration = Duration::from_secs(3);
const BETWEEN_LOOKS: Duration = Duration::from_secs(5);

/// When it ends. None for never.
pub struct Lease(Option<Mutex<Instant>>);

impl Lease {
    pub fn new(ends: bool) -> Self {
        Self(ends.then(|| Mutex::new(Instant::now() + FIRST_LOOK)))
    }

    /// Once it has ended, some GPUs' threads may have gone, so it stays ended.
    pub fn renew(&self) {
        if let Some(Ok(mut end)) = self.0.as_ref().map(Mutex::lock)
            && Instant::now() < *end
        {
            *end = Instant::now() + AFTER_LAST_USE;
        }
    }

    pub fn has_ended(&self) -> bool {
        self.0.as_ref().is_some_and(|end| end.lock().is_ok_and(|end| Instant::now() >= *end))
    }
}

pub fn wait_for_a_user() {
    thread::sleep(BETWEEN_LOOKS);
    while is_surely_unused(Path::new("/sys/module")) {
        thread::sleep(Duration::from_secs(1));
    }
}

/// Every CUDA process holds the module `nvidia_uvm`, which tells without touching a GPU.
fn is_surely_unused(modules: &Path) -> bool {
    modules.join("nvidia").exists()
        && number(&modules.join("nvidia_uvm"), "refcnt").unwrap_or(0) == 0
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn only_a_loaded_driver_without_cuda_users_spares_the_look() {
        let modules = tempfile::tempdir().unwrap();
        let (is_unused, path) =
            (|| super::is_surely_unused(modules.path()), |name| modules.path().join(name));
        assert!(!is_unused());
        fs::create_dir(path("nvidia")).unwrap();
        assert!(is_unused());
        fs::create_dir(path("nvidia_uvm")).unwrap();
        for (count, expected) in [("0\n", true), ("2\n", false)] {
            fs::write(path("nvidia_uvm/refcnt"), count).unwrap();
            assert_eq!(is_unused(), expected);
        }
    }
}
