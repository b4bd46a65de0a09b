//! The boundary with the kernel programs: loading them, and reading their maps.

mod btf;
mod calls;
mod folded;
mod in_flight;
mod lanes;
mod layout;
mod mapped;
mod nvme;
pub mod preflight;
mod probes;
mod sizes;
mod threads;

pub use nvme::{Driver, NvmeProbes};
pub use probes::{Probes, check_features};
pub use threads::LongWait;

/// A C string from the kernel, as text.
pub fn c_text(bytes: &[u8]) -> String {
    let end = bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len());
    String::from_utf8_lossy(&bytes[..end]).into_owned()
}
