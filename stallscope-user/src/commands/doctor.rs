//! `stallscope doctor`.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    cli::{DoctorArguments, values::PlainFormat},
    output,
};
use crate::model::CheckStatus;
use crate::query::doctor_report;
use crate::render::{doctor, json};
use crate::source::examine;

pub fn run(arguments: DoctorArguments) -> Result<ExitCode> {
    let node = examine(arguments.nvml_lib)?;
    output::write(None, |output| match arguments.format {
        PlainFormat::Text => doctor::write_text(output, &doctor_report(&node)),
        PlainFormat::Json => json::write_pretty(output, &doctor_report(&node)),
    })?;
    let can_trace = node.checks.iter().all(|check| check.status != CheckStatus::Failed);
    Ok(if can_trace { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
