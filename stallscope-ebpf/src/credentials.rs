//! Whether a thread belongs to the user for whom the agent traces. docs/security.md has the rules.

use crate::{
    kernel::{Pointer, Task, Typed, Untyped},
    settings::{caller, layout},
};

/// A process in a deeper one counts as foreign.
const USER_NAMESPACES_TRIED: usize = 8;
const DUMPABLE_MASK: u32 = 3;
const DUMPABLE_BY_OWNER: u32 = 1;

#[inline(always)]
pub fn has_caller() -> bool {
    caller!(user_namespace) != 0
}

/// Cheap enough for every context switch on the node.
#[inline(always)]
pub fn has_callers_uid(task: Task<Typed>) -> bool {
    task.0.follow(layout!(task_cred)).read::<u32>(layout!(cred_uid)) == caller!(uid)
}

/// Returns 0 or 1.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn is_foreign(task: u64) -> u32 {
    let (task, cred) = (Untyped(task), Untyped(task).follow(layout!(task_cred)));
    let is_callers = has_callers_ids(cred)
        && is_dumpable(task)
        && is_in_callers_pid_namespace(task)
        && has_no_more_capabilities(cred);
    (!is_callers).into()
}

#[inline(always)]
fn has_callers_ids(cred: Untyped) -> bool {
    let is = |offset, id| cred.read::<u32>(offset) == id;
    let (uid, gid) = (caller!(uid), caller!(gid));
    is(layout!(cred_uid), uid)
        && is(layout!(cred_euid), uid)
        && is(layout!(cred_suid), uid)
        && is(layout!(cred_gid), gid)
        && is(layout!(cred_egid), gid)
        && is(layout!(cred_sgid), gid)
}

/// A task that is exiting no longer says, and stays what it was.
#[inline(always)]
fn is_dumpable(task: Untyped) -> bool {
    let state = task.follow(layout!(task_exec_state));
    state.is_null()
        || state.read::<u32>(layout!(exec_state_dumpable)) & DUMPABLE_MASK == DUMPABLE_BY_OWNER
}

/// Or in one below it.
#[inline(always)]
fn is_in_callers_pid_namespace(task: Untyped) -> bool {
    let (pid, level) = (task.follow(layout!(task_thread_pid)), caller!(pid_level));
    let number = layout!(pid_numbers) + level * layout!(upid_size);
    pid.read::<u32>(layout!(pid_level)) >= level
        && pid.follow(number + layout!(upid_namespace)).read::<u32>(layout!(pid_namespace_inode))
            == caller!(pid_namespace)
}

/// The caller has every capability in a user namespace that they have made, as for a rootless container.
#[inline(always)]
fn has_no_more_capabilities(cred: Untyped) -> bool {
    let is_callers = |namespace: Untyped| {
        namespace.read::<u32>(layout!(user_namespace_inode)) == caller!(user_namespace)
    };
    let mut namespace = cred.follow(layout!(cred_namespace));
    if is_callers(namespace) {
        let [low, high]: [u32; 2] = cred.read(layout!(cred_permitted));
        return low & !caller!(capabilities_low) | high & !caller!(capabilities_high) == 0;
    }
    for _ in 0..USER_NAMESPACES_TRIED {
        let parent = namespace.follow(layout!(user_namespace_parent));
        if is_callers(parent) {
            return namespace.read::<u32>(layout!(user_namespace_owner)) == caller!(uid);
        }
        namespace = parent;
    }
    false
}
