//! The real binary on the real NVMe, SCSI, device-mapper and md drivers. These tests load and
//! unload modules and claim every NVMe device, so they run only in a guest.

/// Declares tests that plain `cargo test` counts as ignored, with the reason.
macro_rules! in_a_guest {
    ($(fn $name:ident() $body:block)*) => {$(
        #[test]
        #[ignore = "needs a guest: run `cargo xtask test`"]
        fn $name() {
            let root = stallscope_tests::sh("findmnt -no FSTYPE /");
            assert_eq!(root, "9p", "this is not a guest of `cargo xtask test`");
            $body
        }
    )*};
}

mod agent;
mod fabric;
mod faults;
mod fixtures;
mod nfs;
mod node;
mod nvme;
mod service;
mod stacks;
