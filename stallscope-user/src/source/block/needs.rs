//! What the block probes need of the kernel, and every difference between kernels there.

use stallscope_common::Layout;

use crate::model::Source;
use crate::source::bpf::{
    btf::Btf,
    needs::{Needs, Probe},
};

/// See `InFlightTable::poll`.
pub const REPORT_IF_ENDED: &str = "report_if_ended";
pub const SUBMISSION: &str = "block_bio_queue";

pub const BLOCK: Needs = Needs {
    source: Source::Block,
    title: "Block I/O",
    cost: "the requests, bytes and latency of block devices",
    extends: None,
    fields,
    probes: &[
        Probe::OnDemand(REPORT_IF_ENDED),
        Probe::Tracepoint("block_rq_complete"),
        Probe::Tracepoint("block_bio_complete"),
        Probe::Tracepoint("block_rq_merge"),
        Probe::Tracepoint("block_rq_requeue"),
        Probe::Tracepoint("block_rq_issue"),
        Probe::Tracepoint("block_rq_remap"),
        Probe::Tracepoint("block_split"),
        Probe::Tracepoint(SUBMISSION),
        Probe::Spare { name: "spare_bio_queue", of: SUBMISSION },
        Probe::Tracepoint("block_bio_remap"),
    ],
};

pub const THROTTLE: Needs = Needs {
    source: Source::Throttle,
    title: "Throttling",
    cost: "the process and the delay of I/O that a cgroup limit holds back",
    extends: Some(Source::Block),
    fields: |_, _| Ok(()),
    // The function was renamed in 5.16.
    probes: &[Probe::Function("blk_throtl_bio", &["__blk_throtl_bio", "blk_throtl_bio"])],
};

fn fields(btf: &Btf, layout: &mut Layout) -> Result<(), String> {
    layout.bio_next = btf.field("bio.bi_next")?;
    layout.bio_bdev = btf.field("bio.bi_bdev")?;
    layout.bio_opf = btf.field("bio.bi_opf")?;
    layout.bio_flags = btf.field("bio.bi_flags")?;
    layout.bio_status = btf.field("bio.bi_status")?;
    layout.bio_io_vec = btf.field("bio.bi_io_vec")?;
    layout.bio_sector = btf.field("bio.bi_iter.bi_sector")?;
    layout.bio_size = btf.field("bio.bi_iter.bi_size")?;
    layout.bio_private = btf.field("bio.bi_private")?;
    layout.bio_blkg = btf.field("bio.bi_blkg").unwrap_or(0);
    layout.blkg_blkcg = btf.field("blkcg_gq.blkcg").unwrap_or(0);
    layout.blkcg_cgroup = btf.field("blkcg.css.cgroup").unwrap_or(0);
    layout.request_q = btf.field("request.q")?;
    layout.request_hctx = btf.field("request.mq_hctx")?;
    layout.request_cmd_flags = btf.field("request.cmd_flags")?;
    layout.request_rq_flags = btf.field("request.rq_flags")?;
    layout.request_state = btf.field("request.state")?;
    layout.request_tag = btf.field("request.tag")?;
    layout.request_internal_tag = btf.field("request.internal_tag")?;
    layout.request_data_len = btf.field("request.__data_len")?;
    layout.request_sector = btf.field("request.__sector")?;
    layout.request_bio = btf.field("request.bio")?;
    layout.request_biotail = btf.field("request.biotail")?;
    layout.hctx_queue_num = btf.field("blk_mq_hw_ctx.queue_num")?;
    layout.hctx_tags = btf.field("blk_mq_hw_ctx.tags")?;
    layout.hctx_sched_tags = btf.field("blk_mq_hw_ctx.sched_tags")?;
    layout.tags_static_rqs = btf.field("blk_mq_tags.static_rqs")?;
    layout.queue_disk = btf.field("request_queue.disk")?;
    layout.bdev_disk = btf.field("block_device.bd_disk")?;
    layout.bdev_dev = btf.field("block_device.bd_dev")?;
    // Since 6.10 the number is the low byte of the flags.
    layout.bdev_partno =
        btf.field("block_device.bd_partno").or(btf.field("block_device.__bd_flags"))?;
    layout.disk_name = btf.field("gendisk.disk_name")?;
    layout.disk_seq = btf.field("gendisk.diskseq")?;
    layout.disk_queue = btf.field("gendisk.queue")?;
    layout.disk_part0 = btf.field("gendisk.part0")?;
    layout.disk_fops = btf.field("gendisk.fops")?;
    layout.fops_submit_bio = btf.field("block_device_operations.submit_bio")?;
    layout.task_bio_list = btf.field("task_struct.bio_list")?;
    // Before 5.17 a kernel thread kept its `struct kthread` in a field meant for clone().
    layout.task_kthread =
        btf.field("task_struct.worker_private").or(btf.field("task_struct.set_child_tid"))?;
    layout.kthread_data = btf.field("kthread.data")?;
    layout.worker_desc = btf.field("worker.desc")?;
    layout.flag_bio_cloned = 1 << btf.constant("BIO_CLONED")?;
    layout.flag_bio_chain = 1 << btf.constant("BIO_CHAIN")?;
    layout.flag_bio_queued = 1 << btf.constant("BIO_TRACE_COMPLETION")?;
    layout.flag_preflush = 1 << btf.constant("__REQ_PREFLUSH")?;
    // It was a macro, for bit 4, until it moved and became an enumerator.
    layout.flag_flush_sequence = 1 << btf.enumerator("__RQF_FLUSH_SEQ").unwrap_or(4);
    layout.op_zone_append = btf.constant("REQ_OP_ZONE_APPEND")?;
    layout.op_driver_in = btf.constant("REQ_OP_DRV_IN")?;
    Ok(())
}
