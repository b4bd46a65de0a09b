//! `stallscope export --format parquet|csv`. It reads one node after another, an interval at a time.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::ExitCode,
};

use anyhow::{Context, Result, bail};

use super::{
    cli::{readers::ExportArguments, refuse},
    output,
    reading::{
        cursor::{Cursor, emptiness},
        select,
        time_range::{progress_bar, redact},
    },
};
use crate::query::{TABLES, Tabulator};
use crate::recording::refuse_to_replace;
use crate::render::{TableFormat, TableWriters, message};

pub fn run(arguments: &ExportArguments, format: TableFormat) -> Result<ExitCode> {
    let Some(folder) = output::file_of(arguments.output.as_deref()) else {
        refuse("the tables are several files; pass --output FOLDER")
    };
    let mut ranges = select::find(&arguments.files, &arguments.excerpt)?;
    if arguments.sharing.redact {
        redact(&mut ranges);
    }
    let failure = || format!("cannot write the tables to the folder {}", folder.display());
    fs::create_dir_all(folder).with_context(failure)?;
    // Under other names at first, so that a failure leaves earlier tables alone.
    let (mut drafts, mut files) = (Vec::new(), Vec::new());
    for table in TABLES {
        let path = folder.join(table.name).with_extension(<&str>::from(format));
        refuse_to_replace(&path)?;
        let draft =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
        let (file, draft) = draft.with_context(failure)?.into_parts();
        files.push(file);
        drafts.push((draft, path));
    }
    let mut writers = TableWriters::new(format, files).with_context(failure)?;

    let (selectors, progress) = (arguments.excerpt.selection.selectors(), progress_bar(&ranges));
    let mut misfits = Vec::new();
    for range in &ranges {
        let Some((mut cursor, trace)) = Cursor::open(range, &selectors, None, &progress)? else {
            misfits.push(emptiness(range)?);
            continue;
        };
        let mut tabulator = Tabulator::default();
        let played = cursor.play(trace, |_, trace, interval| {
            writers.add(tabulator.rows(trace, interval)).with_context(failure)
        })?;
        writers.add(tabulator.last_rows(&played.trace)).with_context(failure)?;
        progress.suspend(|| played.warn(range));
        misfits.extend(played.mismatch(range, &range.name()));
    }
    progress.finish_and_clear();
    if misfits.len() == ranges.len() {
        bail!("{}", misfits[0]);
    }
    misfits.iter().for_each(|misfit| message(misfit));
    writers.finish().with_context(failure)?;
    for (draft, path) in drafts {
        draft.persist(path).with_context(failure)?;
    }
    Ok(ExitCode::SUCCESS)
}
