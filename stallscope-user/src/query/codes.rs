//! Names for the numbers of NVMe, the block layer and NVML, after their headers.

pub fn nvme_status(status: u16) -> String {
    // Above the type and the code are the flags for retrying.
    let code = status & 0x7ff;
    let name = match code {
        0x000 => return "success".into(),
        0x001 => "invalid opcode",
        0x002 => "invalid field",
        0x003 => "command id conflict",
        0x004 => "data transfer error",
        0x005 => "aborted by power loss",
        0x006 => "internal error",
        0x007 => "abort requested",
        0x008 => "aborted with its queue",
        0x00b => "invalid namespace",
        0x00c => "command sequence error",
        0x00d..=0x011 | 0x016 | 0x01e => "invalid scatter-gather list",
        0x015 => "operation denied",
        0x019 => "keep-alive timer expired",
        0x01d => "sanitize in progress",
        0x020 => "namespace is write-protected",
        0x021 => "command interrupted",
        0x022 => "transient transport error",
        0x080 => "LBA out of range",
        0x081 => "capacity exceeded",
        0x082 => "namespace not ready",
        0x083 => "reservation conflict",
        0x084 => "format in progress",
        0x280 => "write fault",
        0x281 => "unrecovered read error",
        0x282..=0x284 => "end-to-end check error",
        0x285 => "compare failure",
        0x286 => "access denied",
        0x287 => "unwritten block",
        0x300 => "internal path error",
        0x301 => "ANA persistent loss",
        0x302 => "ANA inaccessible",
        0x303 => "ANA transition",
        0x360 => "controller path error",
        0x370 => "host path error",
        0x371 => "aborted by the host",
        0x100..=0x1ff => "command-specific error",
        0x200..=0x2ff => "media error",
        0x700.. => "vendor-specific error",
        _ => "error",
    };
    format!("{name} ({code:#05x})")
}

pub fn command(opcode: u8, is_admin: bool) -> String {
    let name = match (is_admin, opcode) {
        (_, 0x7f) => "fabrics",
        (true, 0x00 | 0x04) => "delete queue",
        (true, 0x01 | 0x05) => "create queue",
        (true, 0x02) => "get log page",
        (true, 0x06) => "identify",
        (true, 0x08) => "abort",
        (true, 0x09) => "set features",
        (true, 0x0a) => "get features",
        (true, 0x18) => "keep alive",
        (false, 0x00) => "flush",
        (false, 0x01) => "write",
        (false, 0x02) => "read",
        _ => return format!("opcode {opcode:#04x}"),
    };
    name.into()
}

pub fn async_event(result: u32) -> String {
    let name = match (result & 7, result >> 8 & 0xff) {
        (0, _) => "an error",
        (1, 1) => "a temperature threshold",
        (1, _) => "a health warning",
        (2, 0x00) => "a change of namespaces",
        (2, 0x01) => "firmware activation",
        (2, 0x03) => "a change of ANA state",
        (2, 0xf0) => "a change of the discovery log",
        _ => "an event",
    };
    format!("the controller reports {name} ({result:#08x})")
}

/// A `blk_status_t`, unless it is success.
pub fn block_error(code: u8) -> Option<&'static str> {
    use stallscope_common::status::*;
    Some(match code {
        OK => return None,
        NOT_SUPPORTED => "not supported",
        TIMEOUT => "timeout",
        NO_SPACE => "no space",
        TRANSPORT => "transport error",
        TARGET => "target error",
        RESERVATION => "reservation conflict",
        MEDIUM => "medium error",
        PROTECTION => "protection error",
        _ => "I/O error",
    })
}

/// NVML's reasons for holding a GPU's clocks down. The lowest bit only says that it is idle.
pub fn throttle_reasons(bits: u64) -> Vec<&'static str> {
    let names = [
        "application clocks",
        "power cap",
        "hardware slowdown",
        "sync boost",
        "software thermal limit",
        "hardware thermal limit",
        "power brake",
        "display clocks",
    ];
    (1..).zip(names).filter(|(bit, _)| bits >> bit & 1 != 0).map(|(_, name)| name).collect()
}
