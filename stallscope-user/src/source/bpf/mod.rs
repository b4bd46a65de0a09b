//! What every kernel source shares: BTF, loading and attaching, and the maps that carry records.

pub mod btf;
pub mod cpu_rings;
pub mod mapped;
pub mod needs;
pub mod overflow;
pub mod preflight;
pub mod rings;
pub mod sizes;

/// A C string from the kernel, as text.
pub fn c_text(bytes: &[u8]) -> String {
    let end = bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len());
    String::from_utf8_lossy(&bytes[..end]).into_owned()
}
