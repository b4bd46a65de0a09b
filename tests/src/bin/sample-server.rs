//! An inference server on the simulated GPU 0. Usage: WEIGHTS MEBIBYTES KV-CACHE.
//!
//! It maps its weights and touches them all, prints how many seconds that took, and only then
//! takes the GPU. It serves from the first line of standard input on.

use std::{
    env,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::PathBuf,
    ptr, thread,
    time::{Duration, Instant},
};

use rustix::mm::{MapFlags, ProtFlags, mmap};
use stallscope_tests::monotonic_ns;

fn main() -> io::Result<()> {
    let [_, weights, mebibytes, cache] = &env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: WEIGHTS MEBIBYTES KV-CACHE")
    };
    let (bytes, started) = (mebibytes.parse::<usize>().unwrap() << 20, Instant::now());
    // SAFETY: a new mapping, which is read only within its length.
    unsafe {
        let mapping = mmap(
            ptr::null_mut(),
            bytes,
            ProtFlags::READ,
            MapFlags::SHARED,
            File::open(weights)?,
            0,
        )?;
        (0..bytes)
            .step_by(4096)
            .for_each(|offset| _ = mapping.cast::<u8>().add(offset).read_volatile());
    }
    println!("{}", started.elapsed().as_secs_f64());

    let gpus = PathBuf::from(env::var_os("NVML_DOUBLE_DIR").expect("NVML_DOUBLE_DIR is set"));
    fs::write(gpus.join(format!("context-0-{}", std::process::id())), (30u64 << 30).to_string())?;
    io::stdin().read_line(&mut String::new())?;

    fs::write(gpus.join("busy-0"), format!("{} {}\n", monotonic_ns(), u64::MAX))?;
    let cache = File::open(cache)?;
    thread::spawn(move || while cache.read_exact_at(&mut [0; 65536], 0).is_ok() {});
    loop {
        thread::sleep(Duration::from_millis(20));
    }
}
