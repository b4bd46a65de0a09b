//! The chain that holds a job up, and its steps, in words.

use std::fmt::{self, Display, Formatter};

use crate::query::{ChainRow, Link, LinkRole, StepShares, StepsRow, WaitKind, WaitsOn};
use crate::render::units::{list, percent, time_us};

impl Display for Link {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let (comm, pid) = (&self.comm, list(self.pid));
        match (self.role, self.rank) {
            (LinkRole::Trainer, _) => write!(out, "The trainer (PID {pid})"),
            _ if self.pid.is_none() => write!(out, "{comm}"),
            (LinkRole::Thread, _) => write!(out, "another of its threads"),
            (LinkRole::Rank, Some(rank)) => write!(out, "rank {rank} (PID {pid})"),
            (LinkRole::Rank, None) => write!(out, "another rank (PID {pid})"),
            (LinkRole::Worker | LinkRole::Process, _) => write!(out, "{comm} (PID {pid})"),
        }
    }
}

impl Display for ChainRow {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for (place, link) in self.links.iter().enumerate() {
            match place {
                0 => write!(out, "{link}")?,
                _ => write!(out, " waits for {link}, which")?,
            }
        }
        if self.lock {
            write!(out, " takes turns at a lock with other readers as it")?;
        }
        let WaitsOn { kind, name, access, .. } = &self.waits_on;
        let verb = match (access, *kind) {
            (WaitKind::Read, "peer") => "downloads from",
            (WaitKind::Write, "peer") => "uploads to",
            (WaitKind::Read, _) => "reads from",
            (WaitKind::Write, _) => "writes to",
            (WaitKind::Metadata, _) => "opens and looks up files on",
        };
        write!(out, " {verb} {name}.")?;
        if self.savings.len() > 1 {
            let each =
                self.savings.iter().map(|one| format!("{} {}", one.name, percent(one.saving)));
            write!(out, " Alone, each would save: {}.", Vec::from_iter(each).join(", "))?;
        }
        Ok(())
    }
}

impl StepShares {
    /// Those worth showing, each with its class in the style sheet and its name.
    pub fn parts(&self) -> Vec<(&'static str, &'static str, f64)> {
        let all = [
            ("storage", "input", self.input),
            ("filesystem", "checkpoint", self.checkpoint),
            ("cpu", "copies", self.copy.unwrap_or(0.0)),
            ("network", "other ranks", self.collective),
            ("compute", "GPU", self.gpu.unwrap_or(0.0)),
            ("other", if self.gpu.is_some() { "host" } else { "training" }, self.host),
        ];
        all.into_iter().filter(|(.., share)| *share >= 0.005).collect()
    }
}

impl Display for StepsRow {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let [p50, p99] = [self.step_us.p50, self.step_us.p99].map(time_us);
        write!(out, "Steps: {:.1} a second (p50 {p50}, p99 {p99})", self.per_s)?;
        let parts = self.shares.iter().flat_map(StepShares::parts);
        let parts =
            Vec::from_iter(parts.map(|(_, name, share)| format!("{} {name}", percent(share))));
        write!(out, "{}{}.", if parts.is_empty() { "" } else { "; " }, parts.join(", "))
    }
}
