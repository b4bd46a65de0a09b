//! The child's main loop.

use std::{
    io::{self, BufRead, Write},
    panic::{AssertUnwindSafe, catch_unwind},
};

use rustix::{process::Resource, time::ClockId};

use super::{
    interpreters::Interpreters,
    protocol::{Failure, Reply},
};
use crate::source::{clock::read_ns, helpers::limit_self};

/// Parsing the largest build of Python takes under a fifth of this.
const MOST_MEMORY_BYTES: u64 = 256 << 20;

pub fn serve() -> io::Result<()> {
    limit_self(&[(Resource::Data, MOST_MEMORY_BYTES)]);
    let mut interpreters = Interpreters::default();
    for line in io::stdin().lock().lines() {
        let pid = line?.parse().map_err(io::Error::other)?;
        // A stack that changes while it is read can make py-spy panic.
        let stacks = catch_unwind(AssertUnwindSafe(|| interpreters.read(pid)));
        let stacks = stacks.unwrap_or(Err(Failure::Unreadable));
        let reply = Reply { stacks, cpu_ns: read_ns(ClockId::ProcessCPUTime) };
        let mut text = serde_json::to_vec(&reply)?;
        text.push(b'\n');
        io::stdout().write_all(&text)?;
    }
    Ok(())
}
