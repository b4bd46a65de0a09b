//! What the NVMe probes need. The drivers are modules, which can appear after the programs are
//! loaded, so these offsets travel in maps.

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct NvmeHostLayout {
    // From the start of a request: its `struct nvme_request` follows it directly.
    pub request_status: u32,
    pub request_controller: u32,
    pub controller_instance: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct NvmeTargetLayout {
    pub request_completion: u32,
    pub request_queue: u32,
    pub request_bytes: u32,
    pub queue_id: u32,
    pub queue_controller: u32,
    pub controller_id: u32,
    pub controller_host_id: u32,
    pub controller_host_nqn: u32,
    pub controller_subsystem: u32,
    pub subsystem_nqn: u32,
}

/// One host's connection to a subsystem of this node's target.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TargetController {
    pub subsystem_nqn: [u8; 224],
    pub host_nqn: [u8; 224],
    pub controller_id: u64,
}
