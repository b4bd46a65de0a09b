//! Builds the doubles of libcuda, libnccl and libcufile, which are C as the real ones' interfaces are.

use std::{env, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=cuda-doubles");
    let folder = env::var("OUT_DIR").unwrap();
    for (source, library) in
        [("cuda", "libcuda.so.1"), ("nccl", "libnccl.so.2"), ("cufile", "libcufile.so.0")]
    {
        let mut compiler = Command::new(env::var("RUSTC_LINKER").unwrap_or("cc".into()));
        compiler.args(["-shared", "-fPIC", "-O1", "-Wall", "-Wextra", "-Werror", "-fexceptions"]);
        // Each function then begins with a push, as the real ones do.
        compiler.args(["-fno-omit-frame-pointer", "-fno-shrink-wrap", "-Wno-unused-parameter"]);
        compiler.args([format!("cuda-doubles/{source}.c"), format!("-Wl,-soname,{library}")]);
        compiler.args(["-o".into(), format!("{folder}/{library}")]);
        assert!(compiler.status().unwrap().success(), "cannot build {library}");
    }
}
