//! `stallscope export`.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow};

use super::{output, progress::progress_bar, stretch, tape::study_alone};
use crate::{
    analysis::profile::Profile,
    cli::{ExportArguments, ExportFormat, refuse},
    units,
    view::{fio, perfetto::Exporter},
};

pub fn run(arguments: ExportArguments) -> Result<ExitCode> {
    let (destination, selectors) =
        (arguments.output.as_deref(), arguments.excerpt.selection.selectors());
    if arguments.format == ExportFormat::Perfetto {
        if arguments.writes {
            refuse("--writes is for --format fio");
        } else if output::file_of(destination).is_none() && io::stdout().is_terminal() {
            refuse("a Perfetto trace is binary; pass --output run.pftrace");
        }
    }
    let stretch = stretch::find_one(&arguments.file, &arguments.excerpt)?;
    // Also for Perfetto, which writes as it reads: bad input then leaves --output alone.
    let studied = study_alone(&stretch, &selectors, &progress_bar([&stretch]), |_, _| Ok(()))?;
    studied.warn(&stretch);
    match arguments.format {
        ExportFormat::Fio => {
            let header = &studied.analysis.header;
            let source = format!(
                "{} on {} at {}",
                header.selection.description,
                header.host,
                units::timestamp(header.started_unix_ns)
            );
            let profile = Profile::of(&studied.analysis)
                .ok_or("has no I/O of the selected processes to repeat");
            let job = profile
                .and_then(|profile| fio::job(&profile, &source, arguments.writes))
                .map_err(|problem| anyhow!("{} {problem}", stretch.name()))?;
            output::write(destination, |output| output.write_all(job.as_bytes()))?;
        }
        ExportFormat::Perfetto => {
            const FAILURE: &str = "cannot write the results";
            let mut exporter = Exporter::new(output::open(destination)?);
            let again = study_alone(
                &stretch,
                &selectors,
                &progress_bar([&stretch]),
                |analysis, interval| exporter.add(analysis, interval).context(FAILURE),
            )?;
            exporter.finish(&again.analysis).context(FAILURE)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
