//! What a helper process runs in place of a command.

use std::{env, ffi::OsStr, fs::File, io, process::ExitCode};

use anyhow::{Context, Result};
use rustix::process::{Resource, Signal};
use serde_json::{Value, json};

use super::{
    cuda::{call_sites, elf},
    helpers::{PYTHON_HELPER, Question, is_helper, limit_self, take_role},
    python,
};

/// A library can claim tables of any size. This is twice what the check of a call site may read.
const PARSING_BYTES: u64 = 512 << 20;
const PARSING_CPU_SECONDS: u64 = 10;

/// None unless this process was started as a helper.
pub fn help_if_asked() -> Option<ExitCode> {
    let name = env::args_os().nth(1)?.into_string().ok().filter(|name| is_helper(name))?;
    Some(help(&name).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn help(name: &str) -> Result<()> {
    // If the tracer has died already, the input or the output has ended.
    take_role(name, Signal::KILL)?;
    if name == PYTHON_HELPER {
        return Ok(python::serve::serve()?);
    }
    let [question, argument] = [2, 3].map(|place| env::args_os().nth(place).unwrap_or_default());
    let answer = answer(question.to_string_lossy().parse()?, &argument);
    Ok(serde_json::to_writer(io::stdout(), &answer.map_err(|error| format!("{error:#}")))?)
}

fn answer(question: Question, argument: &OsStr) -> Result<Value> {
    let (given, text) = (|| File::open("/proc/self/fd/0"), || argument.to_str().context("no text"));
    if !matches!(question, Question::Read) {
        limit_self(&[(Resource::Data, PARSING_BYTES), (Resource::Cpu, PARSING_CPU_SECONDS)]);
    }
    Ok(match question {
        Question::Read => {
            let file = File::open(argument)?;
            // A device could be read for ever.
            let mut content = io::Read::take(&file, file.metadata()?.len());
            json!(io::copy(&mut content, &mut io::sink())?)
        }
        Question::Entries => json!(elf::entries(&given()?, text()?)?),
        Question::IsCallSite => json!(call_sites::check(&given()?, text()?.parse()?).is_ok()),
    })
}
