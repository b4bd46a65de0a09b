//! `stallscope doctor`.

use std::{io, process::ExitCode};

use anyhow::{Context, Result};

use crate::{
    cli::{DoctorArguments, PlainFormat},
    collect,
    model::CheckStatus,
    view::doctor,
};

pub fn run(arguments: DoctorArguments) -> Result<ExitCode> {
    let node = collect::examine(arguments.nvml_lib)?;
    let written = match arguments.format {
        PlainFormat::Text => doctor::write_text(&mut io::stdout().lock(), &node),
        PlainFormat::Json => doctor::write_json(&mut io::stdout().lock(), &node),
    };
    crate::view::unless_pipe_closed(written).context("cannot write the results")?;
    let can_trace = node.checks.iter().all(|check| check.status != CheckStatus::Failed);
    Ok(if can_trace { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
