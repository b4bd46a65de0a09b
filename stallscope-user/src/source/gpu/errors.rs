//! NVML's errors in words.

use nvml_wrapper::error::NvmlError;

pub fn explain(error: &NvmlError) -> String {
    match error {
        NvmlError::DriverNotLoaded => "NVIDIA's kernel driver is not loaded".into(),
        NvmlError::LibRmVersionMismatch => {
            "driver and library version mismatch. Reboot, or pass the matching --nvml-lib".into()
        }
        NvmlError::FailedToLoadSymbol(symbol) => {
            format!("the NVML library lacks a symbol ({symbol})")
        }
        NvmlError::GpuLost => "the GPU is lost; see dmesg for an Xid".into(),
        NvmlError::NoPermission => "no permission to open /dev/nvidia*".into(),
        NvmlError::NotSupported => {
            "the driver does not report it for this GPU, as under MIG".into()
        }
        other => format!("NVML says: {other}"),
    }
}
