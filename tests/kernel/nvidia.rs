//! NVIDIA's real libraries and headers. Without a GPU their calls fail at once, but pass the probes.

use std::{env, fs, process::Command};

use serde_json::json;
use stallscope_tests::*;

use crate::cuda::assert_known_calls_are_counted;

fn root() -> String {
    env::var("NVIDIA_ROOT").expect("NVIDIA_ROOT is set by `cargo xtask test --long`")
}

#[test]
#[ignore = "needs root: run `cargo xtask test --long`"]
fn each_call_of_the_real_libraries_is_counted_with_its_bytes() {
    let path = format!("{0}/cuda-compat:{0}/lib:{0}/targets/x86_64-linux/lib", root());
    for disabled in ["", "uprobe_multi", "uretprobe"] {
        let gpus = SimulatedGpus::new(json!({"gpus": 1}));
        let mut command = gpus.cuda_job("--known-calls");
        // It must fail to start: on a kernel without /proc/modules, libcufile would loop for ever.
        fs::write(gpus.folder().join("cufile.json"), "broken").unwrap();
        command.env("CUFILE_ENV_PATH_JSON", "cufile.json");
        assert_known_calls_are_counted(&gpus, command.env("LD_LIBRARY_PATH", &path), disabled);
    }
}

#[test]
#[ignore = "needs NVIDIA's headers: run `cargo xtask test --long`"]
fn the_nvml_double_and_the_probes_arguments_fit_the_real_headers() {
    let gpus = SimulatedGpus::new(json!({"gpus": 2, "throttle_reasons": 4}));
    let (folder, program) = (gpus.folder(), gpus.folder().join("check-headers"));
    fs::write(folder.join("busy-1"), format!("0 {}\n", u64::MAX)).unwrap();
    fs::write(folder.join(format!("context-1-{}", std::process::id())), "1234").unwrap();
    run(Command::new("cc")
        .args(["-Wall", "-Wextra", "-Werror", "-Wno-deprecated-declarations", "-isystem"])
        .arg(format!("{}/targets/x86_64-linux/include", root()))
        .arg(in_repository("tests/cuda-doubles/check-headers.c"))
        .arg(built("libnvml_double.so"))
        .arg("-o")
        .arg(&program));
    run(Command::new(program).env("NVML_DOUBLE_DIR", folder));
}
