//! What tracking processes needs of the kernel. No trace starts without it.

use stallscope_common::Layout;

use crate::source::bpf::{btf::Btf, needs::Probe};

pub const LIST_PROCESSES: &str = "existing_processes";
/// An exit is seen before a fork can be, so that nothing is left in the map.
pub const PROCESS_PROBES: &[Probe] = &[
    Probe::Tracepoint("sched_process_exit"),
    Probe::Tracepoint("task_rename"),
    Probe::Tracepoint("cgroup_attach_task"),
    Probe::Tracepoint("sched_process_fork"),
    Probe::TaskIterator(LIST_PROCESSES),
];

/// Only for a trace through the agent, as `credential_fields` are.
pub const CREDENTIAL_PROBES: &[Probe] = &[Probe::Tracepoint("sched_process_exec")];

pub fn credential_fields(btf: &Btf, layout: &mut Layout) -> Result<(), String> {
    layout.task_cred = btf.field("task_struct.real_cred")?;
    layout.cred_uid = btf.field("cred.uid")?;
    layout.cred_euid = btf.field("cred.euid")?;
    layout.cred_suid = btf.field("cred.suid")?;
    layout.cred_gid = btf.field("cred.gid")?;
    layout.cred_egid = btf.field("cred.egid")?;
    layout.cred_sgid = btf.field("cred.sgid")?;
    layout.cred_permitted = btf.field("cred.cap_permitted")?;
    layout.cred_namespace = btf.field("cred.user_ns")?;
    layout.user_namespace_inode = btf.field("user_namespace.ns.inum")?;
    layout.user_namespace_parent = btf.field("user_namespace.parent")?;
    layout.user_namespace_owner = btf.field("user_namespace.owner")?;
    layout.upid_namespace = btf.field("upid.ns")?;
    layout.pid_namespace_inode = btf.field("pid_namespace.ns.inum")?;
    // The lowest two bits of either say whether the process is dumpable.
    let [state, dumpable] = match btf.offset("task_struct.exec_state") {
        Some(_) => ["task_struct.exec_state", "task_exec_state.dumpable"],
        None => ["task_struct.mm", "mm_struct.flags"],
    };
    (layout.task_exec_state, layout.exec_state_dumpable) =
        (btf.field(state)?, btf.field(dumpable)?);
    Ok(())
}

pub fn process_fields(btf: &Btf, layout: &mut Layout) -> Result<(), String> {
    layout.task_flags = btf.field("task_struct.flags")?;
    layout.task_tgid = btf.field("task_struct.tgid")?;
    layout.task_group_leader = btf.field("task_struct.group_leader")?;
    layout.task_real_parent = btf.field("task_struct.real_parent")?;
    layout.task_start_boottime = btf.field("task_struct.start_boottime")?;
    layout.task_comm = btf.field("task_struct.comm")?;
    layout.task_signal = btf.field("task_struct.signal")?;
    layout.task_thread_pid = btf.field("task_struct.thread_pid")?;
    layout.task_cgroups = btf.field("task_struct.cgroups")?;
    layout.signal_live = btf.field("signal_struct.live")?;
    layout.pid_level = btf.field("pid.level")?;
    layout.pid_numbers = btf.field("pid.numbers")?;
    layout.upid_size = btf.struct_size("upid").ok_or("the struct upid")?;
    layout.css_set_links = btf.field("css_set.cgrp_links")?;
    layout.cgroup_link_node = btf.field("cgrp_cset_link.cgrp_link")?;
    layout.cgroup_link_cgroup = btf.field("cgrp_cset_link.cgrp")?;
    layout.cgroup_parent = btf.field("cgroup.self.parent")?;
    layout.cgroup_root = btf.field("cgroup.root")?;
    layout.cgroup_kn = btf.field("cgroup.kn")?;
    layout.cgroup_root_hierarchy = btf.field("cgroup_root.hierarchy_id")?;
    layout.kernfs_id = btf.field("kernfs_node.id")?;
    Ok(())
}
