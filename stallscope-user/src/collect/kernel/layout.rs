//! Every difference between kernels that the programs have to know.

use stallscope_common::{Layout, NvmeHostLayout, NvmeTargetLayout};

use super::btf::Btf;
use crate::collect::Error;

/// The offset of the first of `paths` that this kernel has.
fn field(btf: &Btf, paths: &[&str]) -> Result<u32, Error> {
    let found = paths.iter().find_map(|path| btf.offset(path));
    found.ok_or_else(|| Error::MissingFeature(format!("the field {}", paths[0])))
}

pub fn read(btf: &Btf) -> Result<Layout, Error> {
    let at = |path: &str| field(btf, &[path]);
    let missing = |name: &str| Error::MissingFeature(name.to_owned());
    let constant = |name: &str| btf.enumerator(name).ok_or_else(|| missing(name));
    let optional = |path: &str| btf.offset(path).unwrap_or(0);
    let iowait_bit =
        btf.offset_in_bits("task_struct.in_iowait").ok_or_else(|| missing("in_iowait"))?;
    let [call, first, second, third, instruction] = if cfg!(target_arch = "aarch64") {
        let general = at("pt_regs.regs")?;
        let [call, first, instruction] =
            ["syscallno", "orig_x0", "pc"].map(|name| at(&format!("pt_regs.{name}")));
        [call, first, Ok(general + 8), Ok(general + 16), instruction]
    } else {
        ["orig_ax", "di", "si", "dx", "ip"].map(|name| at(&format!("pt_regs.{name}")))
    };
    Ok(Layout {
        bio_next: at("bio.bi_next")?,
        bio_bdev: at("bio.bi_bdev")?,
        bio_opf: at("bio.bi_opf")?,
        bio_flags: at("bio.bi_flags")?,
        bio_status: at("bio.bi_status")?,
        bio_io_vec: at("bio.bi_io_vec")?,
        bio_sector: at("bio.bi_iter.bi_sector")?,
        bio_size: at("bio.bi_iter.bi_size")?,
        bio_private: at("bio.bi_private")?,
        bio_blkg: optional("bio.bi_blkg"),
        blkg_blkcg: optional("blkcg_gq.blkcg"),
        blkcg_cgroup: optional("blkcg.css.cgroup"),

        request_q: at("request.q")?,
        request_hctx: at("request.mq_hctx")?,
        request_cmd_flags: at("request.cmd_flags")?,
        request_rq_flags: at("request.rq_flags")?,
        request_state: at("request.state")?,
        request_tag: at("request.tag")?,
        request_internal_tag: at("request.internal_tag")?,
        request_data_len: at("request.__data_len")?,
        request_sector: at("request.__sector")?,
        request_bio: at("request.bio")?,
        request_biotail: at("request.biotail")?,
        hctx_queue_num: at("blk_mq_hw_ctx.queue_num")?,
        hctx_tags: at("blk_mq_hw_ctx.tags")?,
        hctx_sched_tags: at("blk_mq_hw_ctx.sched_tags")?,
        tags_static_rqs: at("blk_mq_tags.static_rqs")?,

        queue_disk: at("request_queue.disk")?,
        bdev_disk: at("block_device.bd_disk")?,
        bdev_dev: at("block_device.bd_dev")?,
        // Since 6.10 the number is the low byte of the flags.
        bdev_partno: field(btf, &["block_device.bd_partno", "block_device.__bd_flags"])?,
        disk_name: at("gendisk.disk_name")?,
        disk_seq: at("gendisk.diskseq")?,
        disk_queue: at("gendisk.queue")?,
        disk_part0: at("gendisk.part0")?,
        disk_fops: at("gendisk.fops")?,
        fops_submit_bio: at("block_device_operations.submit_bio")?,

        task_flags: at("task_struct.flags")?,
        task_tgid: at("task_struct.tgid")?,
        task_group_leader: at("task_struct.group_leader")?,
        task_real_parent: at("task_struct.real_parent")?,
        task_start_boottime: at("task_struct.start_boottime")?,
        task_comm: at("task_struct.comm")?,
        task_bio_list: at("task_struct.bio_list")?,
        task_signal: at("task_struct.signal")?,
        task_thread_pid: at("task_struct.thread_pid")?,
        task_cgroups: at("task_struct.cgroups")?,
        // Before 5.17 a kernel thread kept its `struct kthread` in a field meant for clone().
        task_kthread: field(btf, &["task_struct.worker_private", "task_struct.set_child_tid"])?,
        kthread_data: at("kthread.data")?,
        worker_desc: at("worker.desc")?,
        signal_live: at("signal_struct.live")?,
        pid_level: at("pid.level")?,
        pid_numbers: at("pid.numbers")?,
        upid_size: btf.struct_size("upid").ok_or_else(|| missing("struct upid"))?,

        task_tid: at("task_struct.pid")?,
        task_state: at("task_struct.__state")?,
        task_exit_state: at("task_struct.exit_state")?,
        task_files: at("task_struct.files")?,
        task_nameidata: at("task_struct.nameidata")?,
        task_iowait: iowait_bit / 8,
        flag_iowait: 1 << (iowait_bit % 8),
        task_asked_bytes: optional("task_struct.ioac.rchar"),
        task_fetched_bytes: optional("task_struct.ioac.read_bytes"),
        registers_call: call?,
        registers_first: first?,
        registers_second: second?,
        registers_third: third?,
        registers_instruction: instruction?,

        files_table: at("files_struct.fdt")?,
        table_length: at("fdtable.max_fds")?,
        table_files: at("fdtable.fd")?,
        nameidata_dentry: at("nameidata.path.dentry")?,
        file_inode: at("file.f_inode")?,
        file_dentry: at("file.f_path.dentry")?,
        file_private: at("file.private_data")?,
        inode_mode: at("inode.i_mode")?,
        inode_sb: at("inode.i_sb")?,
        inode_aliases: at("inode.i_dentry")?,
        dentry_alias: field(btf, &["dentry.d_u.d_alias", "dentry.d_alias"])?,
        dentry_inode: at("dentry.d_inode")?,
        dentry_parent: at("dentry.d_parent")?,
        dentry_name: at("dentry.d_name.name")?,
        dentry_hash: at("dentry.d_name.hash_len")?,
        sb_dev: at("super_block.s_dev")?,
        sb_bdev: at("super_block.s_bdev")?,
        sb_magic: at("super_block.s_magic")?,
        mapping_host: at("address_space.host")?,
        page_mapping: field(btf, &["folio.mapping", "page.mapping"])?,
        folio_pages: field(btf, &["folio._nr_pages", "folio._folio_nr_pages"]).unwrap_or(0),
        flag_page_head: 1 << constant("PG_head")?,
        uring_opcode: optional("io_kiocb.opcode"),
        uring_file: optional("io_kiocb.file"),

        socket_sk: at("socket.sk")?,
        sock_family: at("sock_common.skc_family")?,
        sock_protocol: at("sock.sk_protocol")?,
        sock_peer: at("sock_common.skc_daddr")?,
        sock_peer_v6: optional("sock_common.skc_v6_daddr"),
        sock_peer_port: at("sock_common.skc_dport")?,
        tcp_received: at("tcp_sock.bytes_received")?,
        tcp_acknowledged: at("tcp_sock.bytes_acked")?,

        css_set_links: at("css_set.cgrp_links")?,
        cgroup_link_node: at("cgrp_cset_link.cgrp_link")?,
        cgroup_link_cgroup: at("cgrp_cset_link.cgrp")?,
        cgroup_parent: at("cgroup.self.parent")?,
        cgroup_root: at("cgroup.root")?,
        cgroup_kn: at("cgroup.kn")?,
        cgroup_root_hierarchy: at("cgroup_root.hierarchy_id")?,
        kernfs_id: at("kernfs_node.id")?,

        flag_bio_cloned: 1 << constant("BIO_CLONED")?,
        flag_bio_chain: 1 << constant("BIO_CHAIN")?,
        flag_bio_queued: 1 << constant("BIO_TRACE_COMPLETION")?,
        flag_preflush: 1 << constant("__REQ_PREFLUSH")?,
        // It was a macro, for bit 4, until it moved and became an enumerator.
        flag_flush_sequence: 1 << btf.enumerator("__RQF_FLUSH_SEQ").unwrap_or(4),
        op_zone_append: constant("REQ_OP_ZONE_APPEND")?,
        op_driver_in: constant("REQ_OP_DRV_IN")?,
    })
}

/// The function that holds a bio back under a cgroup's limit. It was renamed in 5.16.
pub fn throttle_function(btf: &Btf) -> Option<&'static str> {
    ["__blk_throtl_bio", "blk_throtl_bio"].into_iter().find(|name| btf.has_function(name))
}

fn module_field(btf: &Btf, path: &str) -> Result<u32, String> {
    btf.offset(path).ok_or_else(|| format!("the driver has no field {path}"))
}

pub fn nvme_host(btf: &Btf) -> Result<NvmeHostLayout, String> {
    let at = |path: &str| module_field(btf, path);
    let request_size = btf.struct_size("request").ok_or("the kernel has no struct request")?;
    Ok(NvmeHostLayout {
        request_status: request_size + at("nvme_request.status")?,
        request_controller: request_size + at("nvme_request.ctrl")?,
        controller_instance: at("nvme_ctrl.instance")?,
    })
}

pub fn nvme_target(btf: &Btf) -> Result<NvmeTargetLayout, String> {
    let at = |path: &str| module_field(btf, path);
    Ok(NvmeTargetLayout {
        request_completion: at("nvmet_req.cqe")?,
        request_queue: at("nvmet_req.sq")?,
        request_bytes: at("nvmet_req.transfer_len")?,
        queue_id: at("nvmet_sq.qid")?,
        queue_controller: at("nvmet_sq.ctrl")?,
        controller_id: at("nvmet_ctrl.cntlid")?,
        controller_host_id: at("nvmet_ctrl.hostid")?,
        controller_host_nqn: at("nvmet_ctrl.hostnqn")?,
        controller_subsystem: at("nvmet_ctrl.subsys")?,
        subsystem_nqn: at("nvmet_subsys.subsysnqn")?,
    })
}
