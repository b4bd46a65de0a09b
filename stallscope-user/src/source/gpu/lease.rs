//! When to keep NVML open. An open handle blocks a GPU's reset, and the driver's upgrade.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use crate::source::sysfs::number;

const AFTER_LAST_USE: Duration = Duration::from_secs(3);
/// A GPU's thread that has not looked for this long may hang, and NVML cannot be closed under it.
const FRESH_FOR: Duration = Duration::from_millis(1500);
const BETWEEN_LOOKS: Duration = Duration::from_secs(5);

/// It ends once every GPU has just been seen unused.
pub struct Lease {
    can_end: bool,
    state: Mutex<State>,
}

struct State {
    /// By GPU, while its thread runs. None before its first look.
    looked: BTreeMap<u32, Option<Instant>>,
    used: Option<Instant>,
    has_ended: bool,
}

impl Lease {
    pub fn new(can_end: bool, gpus: u32) -> Self {
        let looked = (0..gpus).map(|gpu| (gpu, None)).collect();
        Self { can_end, state: Mutex::new(State { looked, used: None, has_ended: false }) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of the lock panics")
    }

    pub fn note_look(&self, gpu: u32, is_used: bool) {
        let (mut state, now) = (self.state(), Instant::now());
        state.looked.insert(gpu, Some(now));
        state.used = is_used.then_some(now).or(state.used);
    }

    pub fn leave(&self, gpu: u32) {
        self.state().looked.remove(&gpu);
    }

    /// Once it has, some threads may have gone, so it stays ended.
    pub fn has_ended(&self) -> bool {
        let mut state = self.state();
        let is_fresh = |looked: &Option<Instant>| looked.is_some_and(|at| at.elapsed() < FRESH_FOR);
        let is_unused = state.used.is_none_or(|at| at.elapsed() > AFTER_LAST_USE)
            && state.looked.values().all(is_fresh);
        state.has_ended |= self.can_end && is_unused;
        state.has_ended
    }
}

/// What the kernel's modules tell without touching a GPU.
#[derive(Default)]
pub struct Driver {
    was_loaded: bool,
}

impl Driver {
    pub fn wait_for_a_user(&mut self) {
        let modules = Path::new("/sys/module");
        self.is_surely_unused(modules);
        thread::sleep(BETWEEN_LOOKS);
        while self.is_surely_unused(modules) {
            thread::sleep(Duration::from_secs(1));
        }
    }

    /// Every CUDA process holds `nvidia_uvm`. A driver that has gone is being upgraded, and NVML
    /// would load the old one again.
    fn is_surely_unused(&mut self, modules: &Path) -> bool {
        self.was_loaded |= modules.join("nvidia").exists();
        self.was_loaded && number(&modules.join("nvidia_uvm"), "refcnt").unwrap_or(0) == 0
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn it_lasts_until_every_gpu_has_been_seen_unused() {
        let lease = Lease::new(true, 3);
        lease.note_look(0, false);
        lease.leave(1);
        assert!(!lease.has_ended());
        lease.note_look(2, false);
        assert!(lease.has_ended());
        let used = Lease::new(true, 1);
        used.note_look(0, true);
        assert!(!used.has_ended());
    }

    #[test]
    fn a_driver_without_cuda_users_or_in_an_upgrade_is_left_alone() {
        let (modules, mut driver) = (tempfile::tempdir().unwrap(), Driver::default());
        let (mut is_unused, path) =
            (|| driver.is_surely_unused(modules.path()), |name| modules.path().join(name));
        assert!(!is_unused());
        fs::create_dir(path("nvidia")).unwrap();
        assert!(is_unused());
        fs::remove_dir(path("nvidia")).unwrap();
        assert!(is_unused());
        fs::create_dir(path("nvidia_uvm")).unwrap();
        for (count, expected) in [("0\n", true), ("2\n", false)] {
            fs::write(path("nvidia_uvm/refcnt"), count).unwrap();
            assert_eq!(is_unused(), expected);
        }
    }
}
