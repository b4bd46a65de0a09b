//! What the scheduler probes need of the kernel, and every difference between kernels there.

use stallscope_common::Layout;

use crate::model::Source;
use crate::source::bpf::{
    btf::Btf,
    needs::{Needs, Probe},
};

pub const LIST_THREADS: &str = "existing_threads";

pub const SCHED: Needs = Needs {
    source: Source::Sched,
    title: "Scheduler",
    cost: "the time of threads, the waits on mounts and peers, and the verdict",
    extends: None,
    fields,
    probes: &[
        Probe::TaskIterator(LIST_THREADS),
        Probe::TracepointIfPresent("mm_filemap_fault"),
        Probe::FunctionInstead { name: "filemap_fault", of: "mm_filemap_fault" },
        Probe::Tracepoint("mm_filemap_add_to_page_cache"),
        Probe::Tracepoint("tcp_rcv_space_adjust"),
        Probe::TracepointIfPresent("writeback_dirty_folio"),
        Probe::TracepointIfPresent("balance_dirty_pages"),
        Probe::Tracepoint("sched_wakeup_new"),
        Probe::Tracepoint("sched_waking"),
        Probe::Tracepoint("sched_switch"),
    ],
};

pub const IO_URING: Needs = Needs {
    source: Source::IoUring,
    title: "io_uring",
    cost: "the waits in io_uring, which then count as idle time",
    extends: Some(Source::Sched),
    fields: io_uring_fields,
    probes: &[Probe::TracepointIfPresent("io_uring_complete")],
};

fn fields(btf: &Btf, layout: &mut Layout) -> Result<(), String> {
    let iowait_bit =
        btf.offset_in_bits("task_struct.in_iowait").ok_or("the field task_struct.in_iowait")?;
    let register = |name: &str| btf.field(&format!("pt_regs.{name}"));
    let [call, first, second, third, instruction] = if cfg!(target_arch = "aarch64") {
        let general = register("regs")?;
        let [call, first, instruction] = ["syscallno", "orig_x0", "pc"].map(register);
        [call, first, Ok(general + 8), Ok(general + 16), instruction]
    } else {
        ["orig_ax", "di", "si", "dx", "ip"].map(register)
    };
    (layout.registers_call, layout.registers_instruction) = (call?, instruction?);
    (layout.registers_first, layout.registers_second) = (first?, second?);
    layout.registers_third = third?;
    layout.task_tid = btf.field("task_struct.pid")?;
    layout.task_state = btf.field("task_struct.__state")?;
    layout.task_exit_state = btf.field("task_struct.exit_state")?;
    layout.task_files = btf.field("task_struct.files")?;
    layout.task_nameidata = btf.field("task_struct.nameidata")?;
    layout.task_stack = btf.field("task_struct.stack")?;
    layout.task_splice_pipe = btf.field("task_struct.splice_pipe")?;
    layout.task_iowait = iowait_bit / 8;
    layout.flag_iowait = 1 << (iowait_bit % 8);
    layout.task_asked_bytes = btf.field("task_struct.ioac.rchar").unwrap_or(0);
    layout.task_fetched_bytes = btf.field("task_struct.ioac.read_bytes").unwrap_or(0);
    layout.task_running_ns = btf.field("task_struct.se.sum_exec_runtime")?;
    layout.task_queued_ns = btf.field("task_struct.sched_info.run_delay").unwrap_or(0);
    layout.files_table = btf.field("files_struct.fdt")?;
    layout.table_length = btf.field("fdtable.max_fds")?;
    layout.table_files = btf.field("fdtable.fd")?;
    layout.nameidata_dentry = btf.field("nameidata.path.dentry")?;
    layout.file_inode = btf.field("file.f_inode")?;
    layout.file_dentry = btf.field("file.f_path.dentry")?;
    layout.file_private = btf.field("file.private_data")?;
    layout.inode_mode = btf.field("inode.i_mode")?;
    layout.inode_sb = btf.field("inode.i_sb")?;
    layout.inode_size = btf.field("inode.i_size")?;
    layout.inode_aliases = btf.field("inode.i_dentry")?;
    layout.dentry_alias = btf.field("dentry.d_u.d_alias").or(btf.field("dentry.d_alias"))?;
    layout.dentry_inode = btf.field("dentry.d_inode")?;
    layout.dentry_parent = btf.field("dentry.d_parent")?;
    layout.dentry_name = btf.field("dentry.d_name.name")?;
    layout.dentry_hash = btf.field("dentry.d_name.hash_len")?;
    layout.sb_dev = btf.field("super_block.s_dev")?;
    layout.sb_bdev = btf.field("super_block.s_bdev")?;
    layout.sb_magic = btf.field("super_block.s_magic")?;
    layout.sb_uuid = btf.field("super_block.s_uuid")?;
    layout.sb_bdi = btf.field("super_block.s_bdi")?;
    layout.bdi_id = btf.field("backing_dev_info.id")?;
    layout.fault_vma = btf.field("vm_fault.vma")?;
    layout.vma_file = btf.field("vm_area_struct.vm_file")?;
    layout.mapping_host = btf.field("address_space.host")?;
    layout.page_mapping = btf.field("folio.mapping").or(btf.field("page.mapping"))?;
    layout.page_index = btf.field("folio.index").or(btf.field("page.index"))?;
    layout.folio_pages =
        btf.field("folio._nr_pages").or(btf.field("folio._folio_nr_pages")).unwrap_or(0);
    layout.flag_page_head = 1 << btf.constant("PG_head")?;
    layout.traces_faults = btf.has_tracepoint("mm_filemap_fault").into();
    layout.pipe_head = btf.field("pipe_inode_info.head")?;
    layout.pipe_tail = btf.field("pipe_inode_info.tail")?;
    layout.pipe_capacity = btf.field("pipe_inode_info.max_usage")?;
    layout.pipe_mutex = btf.field("pipe_inode_info.mutex")?;
    layout.socket_sk = btf.field("socket.sk")?;
    layout.sock_family = btf.field("sock_common.skc_family")?;
    layout.sock_protocol = btf.field("sock.sk_protocol")?;
    layout.sock_backlog = btf.field("sock.sk_max_ack_backlog")?;
    layout.sock_address = btf.field("sock_common.skc_rcv_saddr")?;
    layout.sock_peer = btf.field("sock_common.skc_daddr")?;
    layout.sock_peer_v6 = btf.field("sock_common.skc_v6_daddr").unwrap_or(0);
    layout.sock_peer_port = btf.field("sock_common.skc_dport")?;
    layout.tcp_received = btf.field("tcp_sock.bytes_received")?;
    layout.tcp_acknowledged = btf.field("tcp_sock.bytes_acked")?;
    layout.tcp_sent_at = btf.field("tcp_sock.first_tx_mstamp")?;
    layout.tcp_active_at = btf.field("tcp_sock.tcp_mstamp")?;
    Ok(())
}

fn io_uring_fields(btf: &Btf, layout: &mut Layout) -> Result<(), String> {
    if btf.has_tracepoint("io_uring_complete") {
        // Before 5.18 the tracepoint gives a number in place of the request.
        btf.field("trace_event_raw_io_uring_complete.req")?;
        layout.uring_opcode = btf.field("io_kiocb.opcode")?;
        layout.uring_file = btf.field("io_kiocb.file")?;
    }
    Ok(())
}
