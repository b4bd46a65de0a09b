//! Where a reader's results go.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result};

use crate::{recording::refuse_to_replace, render::unless_pipe_closed};

pub fn file_of(output: Option<&Path>) -> Option<&Path> {
    output.filter(|path| path.as_os_str() != "-")
}

pub fn open(output: Option<&Path>) -> Result<BufWriter<Box<dyn Write>>> {
    Ok(BufWriter::new(match file_of(output) {
        Some(path) => {
            refuse_to_replace(path)?;
            let failure = || format!("cannot write --output {}", path.display());
            Box::new(File::create(path).with_context(failure)?)
        }
        None => Box::new(io::stdout().lock()),
    }))
}

/// Opens it only now, so that a failure so far has left an earlier result alone.
pub fn write(
    output: Option<&Path>,
    results: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let mut output = open(output)?;
    unless_pipe_closed(results(&mut output).and_then(|()| output.flush()))
        .context("cannot write the results")
}
