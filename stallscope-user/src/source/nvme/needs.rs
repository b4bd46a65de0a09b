//! What the NVMe probes need. Their drivers are modules, so they are checked when those appear.

use stallscope_common::{NvmeHostLayout, NvmeTargetLayout};

use crate::model::Source;
use crate::source::bpf::{
    btf::Btf,
    needs::{Needs, Probe},
};

pub const NVME: Needs = Needs {
    source: Source::Nvme,
    title: "NVMe host",
    cost: "NVMe status, queues, admin commands and events",
    extends: Some(Source::Block),
    fields: |_, _| Ok(()),
    probes: &[
        Probe::ModuleTracepoint("nvme_complete_rq"),
        Probe::ModuleTracepoint("nvme_setup_cmd"),
        Probe::ModuleTracepoint("nvme_async_event"),
    ],
};

pub const NVME_TARGET: Needs = Needs {
    source: Source::NvmeTarget,
    title: "NVMe target",
    cost: "an NVMe target's service times",
    extends: None,
    fields: |_, _| Ok(()),
    probes: &[
        Probe::ModuleTracepoint("nvmet_req_complete"),
        Probe::ModuleTracepoint("nvmet_req_init"),
    ],
};

pub fn host_layout(btf: &Btf) -> Result<NvmeHostLayout, String> {
    let request_size = btf.struct_size("request").ok_or("the struct request")?;
    Ok(NvmeHostLayout {
        request_status: request_size + btf.field("nvme_request.status")?,
        request_controller: request_size + btf.field("nvme_request.ctrl")?,
        controller_instance: btf.field("nvme_ctrl.instance")?,
    })
}

pub fn target_layout(btf: &Btf) -> Result<NvmeTargetLayout, String> {
    Ok(NvmeTargetLayout {
        request_completion: btf.field("nvmet_req.cqe")?,
        request_queue: btf.field("nvmet_req.sq")?,
        request_bytes: btf.field("nvmet_req.transfer_len")?,
        queue_id: btf.field("nvmet_sq.qid")?,
        queue_controller: btf.field("nvmet_sq.ctrl")?,
        controller_id: btf.field("nvmet_ctrl.cntlid")?,
        controller_host_id: btf.field("nvmet_ctrl.hostid")?,
        controller_host_nqn: btf.field("nvmet_ctrl.hostnqn")?,
        controller_subsystem: btf.field("nvmet_ctrl.subsys")?,
        subsystem_nqn: btf.field("nvmet_subsys.subsysnqn")?,
    })
}
