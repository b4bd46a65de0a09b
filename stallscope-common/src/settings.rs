//! What the loader tells the kernel side, and the counters that come back.

/// The most ring buffers that CPUs are spread over.
pub const MAX_RINGS: u32 = 16;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The in-flight table's size, less one. The size is a power of two.
    pub in_flight_mask: u32,
    /// The number of ring buffers in use, less one. The number is a power of two.
    pub ring_mask: u32,
    /// The slots of each per-CPU ring. It is a power of two.
    pub cpu_ring_slots: u32,
    /// 1 if cgroups are selected.
    pub match_cgroups: u32,
    /// The size of the shared part of the table of threads, less one. The size is a power of two.
    /// Half as many slots follow, which only the marked processes use.
    pub thread_mask: u32,
    /// 1 if the threads of every process are watched.
    pub watch_all: u32,
    /// Never watched, while its children are.
    pub tracer_pid: u32,
    pub page_bytes: u32,
    /// 1 if other CPUs see a CPU's stores in their order, as on x86.
    pub orders_stores: u32,
}

/// The user for whom the agent traces. All zeroes in any other trace.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    /// The permitted set.
    pub capabilities_low: u32,
    pub capabilities_high: u32,
    /// Each namespace goes by its inode number.
    pub user_namespace: u32,
    pub pid_namespace: u32,
    /// How deeply its PID namespace is nested.
    pub pid_level: u32,
}

/// A cgroup of either version: ids are unique only within a hierarchy.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CgroupKey {
    pub hierarchy: u64,
    pub id: u64,
}

/// Indices into the per-CPU counters.
#[repr(u32)]
#[derive(Clone, Copy, Debug)]
pub enum Counter {
    /// Requests whose record fitted neither a ring buffer nor the map behind it.
    LostRequests,
    /// Bios whose bytes and latency were not recorded.
    LostBios,
    /// Changes to a process that did not fit in their ring buffer. The map still has them.
    MissedProcessChanges,
    /// The same for waits. Their threads' sums still have them.
    LostWaits,
    /// Context switches of threads that did not fit in their table.
    LostSwitches,
    /// Processes that did not fit in their map.
    LostProcesses,
    /// Wake-ups that did not fit in their ring buffer.
    LostWakeups,
    /// Those of `LostSwitches` that were in processes whose wake-ups are not followed.
    LostBystanderSwitches,
    /// Bios that the spare program for submissions has taken.
    SpareSubmissions,
}

impl Counter {
    pub const COUNT: u32 = Self::SpareSubmissions as u32 + 1;
}

/// Byte offsets and flag values of the running kernel, read from its BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub bio_next: u32,
    pub bio_bdev: u32,
    pub bio_opf: u32,
    pub bio_flags: u32,
    pub bio_status: u32,
    pub bio_io_vec: u32,
    pub bio_sector: u32,
    pub bio_size: u32,
    pub bio_private: u32,
    /// 0 in a kernel without block cgroups.
    pub bio_blkg: u32,
    pub blkg_blkcg: u32,
    pub blkcg_cgroup: u32,

    pub request_q: u32,
    pub request_hctx: u32,
    pub request_cmd_flags: u32,
    pub request_rq_flags: u32,
    pub request_state: u32,
    pub request_tag: u32,
    pub request_internal_tag: u32,
    pub request_data_len: u32,
    pub request_sector: u32,
    pub request_bio: u32,
    pub request_biotail: u32,
    pub hctx_queue_num: u32,
    pub hctx_tags: u32,
    pub hctx_sched_tags: u32,
    pub tags_static_rqs: u32,

    pub queue_disk: u32,
    pub bdev_disk: u32,
    pub bdev_dev: u32,
    pub bdev_partno: u32,
    pub disk_name: u32,
    pub disk_seq: u32,
    pub disk_queue: u32,
    pub disk_part0: u32,
    pub disk_fops: u32,
    pub fops_submit_bio: u32,

    pub task_flags: u32,
    pub task_tgid: u32,
    pub task_group_leader: u32,
    pub task_real_parent: u32,
    pub task_start_boottime: u32,
    pub task_comm: u32,
    pub task_bio_list: u32,
    pub task_signal: u32,
    pub task_thread_pid: u32,
    pub task_cgroups: u32,
    pub task_kthread: u32,
    pub kthread_data: u32,
    pub worker_desc: u32,
    pub signal_live: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,

    pub task_cred: u32,
    pub cred_uid: u32,
    pub cred_euid: u32,
    pub cred_suid: u32,
    pub cred_gid: u32,
    pub cred_egid: u32,
    pub cred_sgid: u32,
    pub cred_permitted: u32,
    pub cred_namespace: u32,
    pub user_namespace_inode: u32,
    pub user_namespace_parent: u32,
    pub user_namespace_owner: u32,
    pub upid_namespace: u32,
    pub pid_namespace_inode: u32,
    /// The task's `exec_state` or, where the kernel has none, its `mm`.
    pub task_exec_state: u32,
    pub exec_state_dumpable: u32,

    pub task_tid: u32,
    pub task_state: u32,
    pub task_exit_state: u32,
    pub task_files: u32,
    pub task_nameidata: u32,
    pub task_stack: u32,
    pub task_splice_pipe: u32,
    pub task_iowait: u32,
    pub flag_iowait: u32,
    /// 0 in a kernel without I/O accounting.
    pub task_asked_bytes: u32,
    pub task_fetched_bytes: u32,
    pub task_running_ns: u32,
    /// 0 in a kernel without scheduler statistics.
    pub task_queued_ns: u32,
    pub registers_call: u32,
    pub registers_first: u32,
    pub registers_second: u32,
    pub registers_third: u32,
    pub registers_instruction: u32,

    pub files_table: u32,
    pub table_length: u32,
    pub table_files: u32,
    pub nameidata_dentry: u32,
    pub file_inode: u32,
    pub file_dentry: u32,
    pub file_private: u32,
    pub inode_mode: u32,
    pub inode_sb: u32,
    pub inode_size: u32,
    pub inode_aliases: u32,
    pub dentry_alias: u32,
    pub dentry_inode: u32,
    pub dentry_parent: u32,
    pub dentry_name: u32,
    pub dentry_hash: u32,
    pub sb_dev: u32,
    pub sb_bdev: u32,
    pub sb_magic: u32,
    pub sb_uuid: u32,
    pub sb_bdi: u32,
    pub bdi_id: u32,
    pub fault_vma: u32,
    pub vma_file: u32,
    pub mapping_host: u32,
    pub page_mapping: u32,
    pub page_index: u32,
    /// 0 in a kernel without large folios.
    pub folio_pages: u32,
    pub flag_page_head: u32,
    /// 1 if the kernel has the tracepoint `mm_filemap_fault`.
    pub traces_faults: u32,
    pub pipe_head: u32,
    pub pipe_tail: u32,
    pub pipe_capacity: u32,
    pub pipe_mutex: u32,
    pub uring_opcode: u32,
    pub uring_file: u32,

    pub socket_sk: u32,
    pub sock_family: u32,
    pub sock_protocol: u32,
    pub sock_backlog: u32,
    pub sock_address: u32,
    pub sock_peer: u32,
    pub sock_peer_v6: u32,
    pub sock_peer_port: u32,
    pub tcp_received: u32,
    pub tcp_acknowledged: u32,
    pub tcp_sent_at: u32,
    pub tcp_active_at: u32,

    pub css_set_links: u32,
    pub cgroup_link_node: u32,
    pub cgroup_link_cgroup: u32,
    pub cgroup_parent: u32,
    pub cgroup_root: u32,
    pub cgroup_kn: u32,
    pub cgroup_root_hierarchy: u32,
    pub kernfs_id: u32,

    pub flag_bio_cloned: u32,
    pub flag_bio_chain: u32,
    pub flag_bio_queued: u32,
    pub flag_preflush: u32,
    pub flag_flush_sequence: u32,
    pub op_zone_append: u32,
    pub op_driver_in: u32,
}
