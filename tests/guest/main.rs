//! The real binary on the real NVMe, SCSI, device-mapper and md drivers. These tests load and
//! unload modules and claim every NVMe device, so they run only in a guest. Each starts with
//! `assert_in_guest()`.

mod agent;
mod fabric;
mod faults;
mod nfs;
mod node;
mod nvme;
mod service;
mod stacks;
