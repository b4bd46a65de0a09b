//! `stallscope export`.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    slice,
};

use anyhow::{Context, Result, anyhow};

use super::{
    cli::{
        readers::{ExportArguments, ExportFormat},
        refuse,
    },
    export_tables, output,
    reading::{
        cursor::play_alone,
        select,
        time_range::{progress_bar, redact},
    },
};
use crate::model::timestamp;
use crate::query::Profile;
use crate::render::{Exporter, TableFormat, fio};

pub fn run(arguments: ExportArguments) -> Result<ExitCode> {
    let (destination, selectors) =
        (arguments.output.as_deref(), arguments.excerpt.selection.selectors());
    let is_fio = arguments.format == ExportFormat::Fio;
    if arguments.writes && !is_fio {
        refuse("--writes is for --format fio");
    }
    let file = match (arguments.format, &arguments.files[..]) {
        (ExportFormat::Parquet, _) => return export_tables::run(&arguments, TableFormat::Parquet),
        (ExportFormat::Csv, _) => return export_tables::run(&arguments, TableFormat::Csv),
        (_, [file]) => file,
        _ => refuse("only --format parquet and csv take several recordings"),
    };
    if !is_fio && output::file_of(destination).is_none() && io::stdout().is_terminal() {
        refuse("a Perfetto trace is binary; pass --output run.pftrace");
    }
    let mut range = select::find_one(file, &arguments.excerpt)?;
    if arguments.sharing.redact {
        redact(slice::from_mut(&mut range));
    }
    // Also for Perfetto, which writes as it reads: bad input then leaves --output alone.
    let played = play_alone(&range, &selectors, &progress_bar([&range]), |_, _| Ok(()))?;
    played.warn(&range);
    if is_fio {
        let header = played.trace.header();
        let started = timestamp(header.started_unix_ns);
        let source = format!("{} on {} at {started}", header.selection.description, header.host);
        let profile =
            Profile::of(&played.trace).ok_or("has no I/O of the selected processes to repeat");
        let job = profile
            .and_then(|profile| fio::job(&profile, &source, arguments.writes))
            .map_err(|problem| anyhow!("{} {problem}", range.name()))?;
        output::write(destination, |output| output.write_all(job.as_bytes()))?;
    } else {
        const FAILURE: &str = "cannot write the results";
        let mut exporter = Exporter::new(output::open(destination)?);
        let again = play_alone(&range, &selectors, &progress_bar([&range]), |trace, interval| {
            exporter.add(trace, interval).context(FAILURE)
        })?;
        exporter.finish(&again.trace).context(FAILURE)?;
    }
    Ok(ExitCode::SUCCESS)
}
