//! `stallscope doctor`.

use std::{io, process::ExitCode};

use anyhow::{Context, Result};

use super::cli::{DoctorArguments, values::PlainFormat};
use crate::{
    model::CheckStatus,
    query::doctor_report,
    render::{doctor, json, unless_pipe_closed},
    source::examine,
};

pub fn run(arguments: DoctorArguments) -> Result<ExitCode> {
    let node = examine(arguments.nvml_lib)?;
    let written = match arguments.format {
        PlainFormat::Text => doctor::write_text(&mut io::stdout().lock(), &doctor_report(&node)),
        PlainFormat::Json => json::write_pretty(&mut io::stdout().lock(), &doctor_report(&node)),
    };
    unless_pipe_closed(written).context("cannot write the results")?;
    let can_trace = node.checks.iter().all(|check| check.status != CheckStatus::Failed);
    Ok(if can_trace { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
