//! Whose I/O the running task is submitting.

use stallscope_common::{KernelWork, OwnerId};

use crate::kernel::{Bio, Pointer, Task, Typed, Untyped};

/// The running process. For a kernel thread, its kind of work and the cgroup that `bio` is
/// charged to.
#[inline(always)]
pub fn current<P: Pointer>(task: Task<Typed>, bio: Bio<P>) -> OwnerId {
    if task.is_kernel_thread() {
        OwnerId(kernel_owner(task.0.address(), bio.key()))
    } else {
        task.process_id()
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn kernel_owner(task: u64, bio: u64) -> u64 {
    let work = match &Task(Untyped(task)).kernel_role() {
        [b'f', b'l', b'u', b's', b'h', b'-', ..] => KernelWork::Writeback,
        [b'j', b'b', b'd', b'2', ..] | [b'x', b'f', b's', ..] => KernelWork::Journal,
        [b'k', b's', b'w', b'a', b'p', ..] => KernelWork::Reclaim,
        [b'l', b'o', b'o', b'p', ..] => KernelWork::LoopBacking,
        [b'n', b'v', b'm', b'e', b't', ..] => KernelWork::NvmeTarget,
        [b'm', b'd', ..] | [b'd', b'm', ..] | [b'k', b'c', b'r', b'y', ..] => {
            KernelWork::StackedDriver
        }
        [b'k', b't', b'h', b'r', b'o', b't', ..] => KernelWork::Throttled,
        _ => KernelWork::Other,
    };
    OwnerId::kernel(work, Bio(Untyped(bio)).cgroup_id()).0
}
