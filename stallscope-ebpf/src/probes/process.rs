//! Who each process is. The map is the truth; the ring buffer only spares user space from
//! polling it. User space deletes a process once it has seen the exit.

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST, BPF_RB_NO_WAKEUP},
    helpers::generated::bpf_probe_read_kernel_str,
    macros::{btf_tracepoint, map},
    maps::{HashMap, RingBuf},
    programs::BtfTracePointContext,
};
use aya_log_ebpf::warn;
use stallscope_common::{
    CgroupKey, Counter, OwnerId, Process,
    process_flags::{EXITED, IN_CGROUP},
};

use super::context::pointer;
use crate::{
    credentials::{has_caller, is_foreign},
    kernel::{Cgroup, Pointer, Task, Typed, Untyped},
    names::name_cgroup,
    output::count,
    settings::setting,
    threads::{is_marked, set_watched},
};

const MAX_CGROUP_DEPTH: usize = 32;

#[map]
static PROCESSES: HashMap<OwnerId, Process> = HashMap::with_max_entries(1 << 18, BPF_F_NO_PREALLOC);

#[map]
static PROCESS_CHANGES: RingBuf = RingBuf::with_byte_size(1 << 20, 0);

/// The loader sets the size.
#[map]
static SELECTED_CGROUPS: HashMap<CgroupKey, u8> = HashMap::with_max_entries(1, 0);

/// Runs once over the tasks that were there before the probes.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn existing_processes(context: *mut core::ffi::c_void) -> u32 {
    let task = Task::<Typed>(pointer(&BtfTracePointContext::new(context), 1));
    if !task.0.is_null() && task.is_leader() {
        observe(task.0.address(), 0);
    }
    0
}

#[btf_tracepoint(function = "sched_process_fork")]
pub fn sched_process_fork(context: BtfTracePointContext) {
    let child = Task::<Typed>(pointer(&context, 1));
    if child.is_leader() {
        let parent = Task::<Typed>(pointer(&context, 0));
        set_watched(child.pid(), is_marked(parent.pid()) || parent.pid() == setting!(tracer_pid));
        observe(child.0.address(), 0);
    }
}

/// Also fires on exec. A thread's name is not its process's.
#[btf_tracepoint(function = "task_rename")]
pub fn task_rename(context: BtfTracePointContext) {
    let task = Task::<Typed>(pointer(&context, 0));
    if task.is_leader() {
        observe(task.0.address(), pointer::<Typed>(&context, 1).address());
    }
}

/// Attached only in a trace for a user. An exec ends all other threads, so only here can one thread
/// show that its whole process has become that user's.
#[btf_tracepoint(function = "sched_process_exec")]
pub fn sched_process_exec(context: BtfTracePointContext) {
    let task = Task::<Typed>(pointer(&context, 0));
    if is_foreign(task.0.address()) == 0
        && let Some(process) = PROCESSES.get_ptr_mut(task.process_id())
    {
        // SAFETY: map values outlive the program.
        unsafe { (*process).credential_changes += (*process).credential_changes & 1 };
    }
    observe(task.0.address(), 0);
}

/// No tracepoint tells of new credentials. So this runs before anything is recorded of a sleep.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn check_credentials(task: u64) -> u32 {
    if has_caller()
        && is_foreign(task) != 0
        && let Some(process) = PROCESSES.get_ptr_mut(Task(Untyped(task)).process_id())
        // SAFETY: map values outlive the program.
        && unsafe { (*process).credential_changes } & 1 == 0
    {
        // SAFETY: as above.
        unsafe { (*process).credential_changes |= 1 };
        announce(process);
    }
    0
}

#[inline(always)]
fn announce(process: *const Process) {
    // SAFETY: map values outlive the program. Two threads may be here at once, so it is copied.
    let changed = unsafe { process.read() };
    if PROCESS_CHANGES.output::<Process>(changed, BPF_RB_NO_WAKEUP.into()).is_err() {
        count(Counter::MissedProcessChanges);
    }
}

#[btf_tracepoint(function = "sched_process_exit")]
pub fn sched_process_exit(context: BtfTracePointContext) {
    let task = Task::<Typed>(pointer(&context, 0));
    if task.process_has_exited() {
        observe(task.leader().0.address(), 0);
    }
}

#[btf_tracepoint(function = "cgroup_attach_task")]
pub fn cgroup_attach_task(context: BtfTracePointContext) {
    let task = Task::<Typed>(pointer(&context, 2));
    observe(task.leader().0.address(), 0);
    if task.is_leader() {
        let cgroup = Cgroup(pointer::<Typed>(&context, 0).untyped());
        let path = pointer::<Typed>(&context, 1).address();
        name_cgroup(Task(task.0.untyped()).process_id(), cgroup.key().hierarchy as u32, path);
    }
}

/// Brings a process's entry up to date. `new_name` is 0, or a name that it is about to take.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn observe(leader: u64, new_name: u64) -> u32 {
    let task = Task(Untyped(leader));
    if task.is_kernel_thread() {
        return 0;
    }
    let (id, foreign) = (task.process_id(), if has_caller() { is_foreign(leader) } else { 0 });
    let first_sight = Process {
        id,
        parent: task.parent().process_id(),
        started_boot_ns: task.started_boot_ns(),
        comm: task.comm(),
        namespace_pid: task.namespace_pid(),
        flags: 0,
        credential_changes: foreign.into(),
    };
    _ = PROCESSES.insert(id, first_sight, BPF_NOEXIST.into());
    let Some(process) = PROCESSES.get_ptr_mut(id) else {
        warn!((), "the process map is full");
        count(Counter::LostProcesses);
        return 0;
    };
    if new_name != 0 {
        // SAFETY: the helper checks the source, and the map value outlives the program.
        unsafe {
            let comm = (&raw mut (*process).comm).cast();
            bpf_probe_read_kernel_str(comm, first_sight.comm.len() as u32, new_name as *const _)
        };
    }
    let mut flags = 0;
    if setting!(match_cgroups) != 0 && task.any_cgroup(|cgroup| is_selected(cgroup.0.0) != 0) {
        flags |= IN_CGROUP;
        if foreign == 0 {
            set_watched(task.pid(), task.pid() != setting!(tracer_pid));
        }
    }
    if task.process_has_exited() {
        flags |= EXITED;
    }
    // SAFETY: map values outlive the program.
    unsafe {
        if flags != 0 {
            (*process).flags |= flags;
        }
        if foreign != 0 {
            (*process).credential_changes |= 1;
        }
    }
    announce(process);
    0
}

/// Returns 1 if the cgroup or one above it is selected.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn is_selected(cgroup: u64) -> u32 {
    let mut cgroup = Cgroup(Untyped(cgroup));
    for _ in 0..MAX_CGROUP_DEPTH {
        if SELECTED_CGROUPS.get_ptr(cgroup.key()).is_some() {
            return 1;
        }
        cgroup = cgroup.parent();
        if cgroup.0.is_null() {
            break;
        }
    }
    0
}
