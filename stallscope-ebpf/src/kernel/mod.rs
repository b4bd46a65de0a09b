//! Views of the kernel's structures, through offsets from its BTF.

mod block;
mod file;
mod pointer;
mod task;
mod user;

pub use block::{Bio, Gendisk, Request};
pub use file::{Dentry, File, Inode, Socket, file_type};
pub use pointer::{Pointer, Typed, Untyped, now_ns};
pub use task::{Cgroup, Task};
pub use user::{Registers, read_user};
