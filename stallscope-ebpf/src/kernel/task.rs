//! Tasks and their cgroups.

use aya_ebpf::helpers::bpf_get_current_task_btf;
use stallscope_common::{CgroupKey, OwnerId};

use super::{
    file::{Dentry, File, Pipe},
    pointer::{Pointer, Typed, Untyped},
};
use crate::settings::layout;

// Macros in the kernel, so not in BTF. /proc/PID/stat exposes them, which keeps them fixed.
const PF_IO_WORKER: u32 = 0x10;
const PF_WQ_WORKER: u32 = 0x20;
const PF_KTHREAD: u32 = 0x0020_0000;
const TASK_UNINTERRUPTIBLE: u32 = 2;
const TASK_DEAD: u32 = 0x80;

#[derive(Clone, Copy)]
pub struct Task<P>(pub P);

impl Task<Typed> {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(Typed::new(unsafe { bpf_get_current_task_btf() } as u64))
    }
}

impl<P: Pointer> Task<P> {
    /// The process that this thread belongs to.
    #[inline(always)]
    pub fn process_id(self) -> OwnerId {
        OwnerId::process(self.pid(), self.leader().started_boot_ns())
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        self.0.read(layout!(task_tgid))
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.0.read(layout!(task_tid))
    }

    #[inline(always)]
    fn state(self) -> u32 {
        self.0.read(layout!(task_state))
    }

    #[inline(always)]
    pub fn is_runnable(self) -> bool {
        self.state() == 0
    }

    /// Killable and idle sleeps included.
    #[inline(always)]
    pub fn is_uninterruptible(self) -> bool {
        self.state() & TASK_UNINTERRUPTIBLE != 0
    }

    /// Whether this is its last context switch.
    #[inline(always)]
    pub fn is_dead(self) -> bool {
        self.state() & TASK_DEAD != 0
    }

    #[inline(always)]
    pub fn has_exited(self) -> bool {
        self.0.read::<u32>(layout!(task_exit_state)) != 0
    }

    /// The lowest address of its kernel stack.
    #[inline(always)]
    pub fn stack(self) -> u64 {
        self.0.untyped().read(layout!(task_stack))
    }

    /// One of io_uring's threads.
    #[inline(always)]
    pub fn is_io_worker(self) -> bool {
        self.0.read::<u32>(layout!(task_flags)) & PF_IO_WORKER != 0
    }

    /// `rchar` and `read_bytes` of /proc/PID/io.
    #[inline(always)]
    pub fn bytes_read(self) -> [u64; 2] {
        if layout!(task_fetched_bytes) == 0 {
            return [0; 2];
        }
        [self.0.read(layout!(task_asked_bytes)), self.0.read(layout!(task_fetched_bytes))]
    }

    /// Null if it has no such descriptor.
    #[inline(always)]
    pub fn file(self, descriptor: i32) -> File {
        let table = self.0.follow(layout!(task_files)).follow(layout!(files_table));
        if descriptor as u32 >= table.read::<u32>(layout!(table_length)) {
            return File(Untyped(0));
        }
        let files = table.follow(layout!(table_files));
        File(Untyped(files.address() + 8 * descriptor as u64).follow(0))
    }

    /// The scheduler's own sums of its time on a CPU, and in the queue for one.
    #[inline(always)]
    pub fn scheduled_ns(self) -> [u64; 2] {
        let queued_ns =
            if layout!(task_queued_ns) == 0 { 0 } else { self.0.read(layout!(task_queued_ns)) };
        [self.0.read(layout!(task_running_ns)), queued_ns]
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.0.follow(layout!(task_group_leader)))
    }

    #[inline(always)]
    pub fn is_leader(self) -> bool {
        self.leader().0.address() == self.0.address()
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.0.follow(layout!(task_real_parent)))
    }

    #[inline(always)]
    pub fn started_boot_ns(self) -> u64 {
        self.0.read(layout!(task_start_boottime))
    }

    /// io_uring's workers are not: they are threads of the process that they serve.
    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        self.0.read::<u32>(layout!(task_flags)) & PF_KTHREAD != 0
    }

    /// Whether it is inside a block driver's `submit_bio`.
    #[inline(always)]
    pub fn is_in_block_driver(self) -> bool {
        !self.0.follow(layout!(task_bio_list)).is_null()
    }

    /// Whether every thread of its process has begun to exit.
    #[inline(always)]
    pub fn process_has_exited(self) -> bool {
        self.0.untyped().follow(layout!(task_signal)).read::<u32>(layout!(signal_live)) == 0
    }
}

impl Task<Untyped> {
    #[inline(always)]
    pub fn is_in_iowait(self) -> bool {
        u32::from(self.0.read::<u8>(layout!(task_iowait))) & layout!(flag_iowait) != 0
    }

    /// How far it has got along a path; null unless it is walking one, or opening its end.
    #[inline(always)]
    pub fn walked_dentry(self) -> Dentry {
        match self.0.follow(layout!(task_nameidata)) {
            walk if walk.is_null() => Dentry(walk),
            walk => Dentry(walk.follow(layout!(nameidata_dentry))),
        }
    }

    /// What sendfile and copy_file_range pass their data through. Null, and so empty, until then.
    #[inline(always)]
    pub fn splice_pipe(self) -> Pipe {
        Pipe(self.0.follow(layout!(task_splice_pipe)))
    }

    #[inline(always)]
    pub fn comm(self) -> [u8; 16] {
        self.0.read(layout!(task_comm))
    }

    /// The start of a kernel thread's name or, for a worker, of the name of its present work.
    #[inline(always)]
    pub fn kernel_role(self) -> [u8; 8] {
        if self.0.read::<u32>(layout!(task_flags)) & PF_WQ_WORKER == 0 {
            return self.0.read(layout!(task_comm));
        }
        let worker = self.0.follow(layout!(task_kthread)).follow(layout!(kthread_data));
        worker.read(layout!(worker_desc))
    }

    /// Its PID in its own PID namespace; 0 in the host's.
    #[inline(always)]
    pub fn namespace_pid(self) -> u32 {
        let pid = self.0.follow(layout!(task_thread_pid));
        match pid.read::<u32>(layout!(pid_level)) {
            0 => 0,
            level => pid.read(layout!(pid_numbers) + level * layout!(upid_size)),
        }
    }

    /// Whether `test` holds for the task's cgroup in any hierarchy.
    #[inline(always)]
    pub fn any_cgroup(self, test: impl Fn(Cgroup<Untyped>) -> bool) -> bool {
        const MAX_HIERARCHIES: usize = 20;
        let head = self.0.follow(layout!(task_cgroups)).0 + u64::from(layout!(css_set_links));
        let mut node = Untyped(head);
        for _ in 0..MAX_HIERARCHIES {
            node = node.follow(0);
            if node.0 == head {
                break;
            }
            let link = Untyped(node.0 - u64::from(layout!(cgroup_link_node)));
            if test(Cgroup(link.follow(layout!(cgroup_link_cgroup)))) {
                return true;
            }
        }
        false
    }
}

#[derive(Clone, Copy)]
pub struct Cgroup<P>(pub P);

impl<P: Pointer> Cgroup<P> {
    /// The inode number of its directory.
    #[inline(always)]
    pub fn id(self) -> u64 {
        self.0.follow(layout!(cgroup_kn)).read(layout!(kernfs_id))
    }
}

impl Cgroup<Untyped> {
    #[inline(always)]
    pub fn key(self) -> CgroupKey {
        let hierarchy: u32 =
            self.0.follow(layout!(cgroup_root)).read(layout!(cgroup_root_hierarchy));
        CgroupKey { hierarchy: hierarchy.into(), id: self.id() }
    }

    /// Null for the root. A cgroup starts with its own `cgroup_subsys_state`.
    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.0.follow(layout!(cgroup_parent)))
    }
}
