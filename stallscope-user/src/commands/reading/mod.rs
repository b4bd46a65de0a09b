//! What the commands that read recordings share. None needs root, a GPU or BTF.

pub mod cursor;
pub mod nodes;
pub mod redact;
pub mod select;
pub mod time_range;
