//! What `doctor` prints.

use std::io::{self, Write};

use super::{fabric, units::printable};
use crate::model::{CheckStatus, DeviceKind};
use crate::query::{DoctorReport, Stack};

impl Stack<'_> {
    fn add_lines(&self, depth: usize, lines: &mut Vec<String>) {
        let description = match (self.kind, self.nvme) {
            (DeviceKind::Path, Some(facts)) => fabric::connection(self.transport, facts),
            _ => fabric::description(self.device),
        };
        lines.push(format!("{}└ {}  {}", "  ".repeat(depth), self.name, description.join(", ")));
        self.lower.iter().for_each(|lower| lower.add_lines(depth + 1, lines));
    }
}

pub fn write_text(output: &mut dyn Write, report: &DoctorReport) -> io::Result<()> {
    let mut lines = vec![format!("{} (Linux {})", report.host, report.kernel), String::new()];
    for check in report.checks {
        let status = match check.status {
            CheckStatus::Ok => "ok",
            CheckStatus::Missing => "missing",
            CheckStatus::Failed => "FAILED",
            CheckStatus::Unknown => "unknown",
        };
        lines.push(format!("{status:<8} {:<14} {}", check.name, check.finding));
        for (label, text) in [("Costs", check.cost), ("Fix", check.fix.as_deref())] {
            lines.extend(text.map(|text| format!("{:24}{label}: {text}", "")));
        }
    }
    lines.extend([String::new(), "Mounts".into()]);
    for mount in &report.mounts {
        lines.push(format!("{}  {}", mount.path, mount.filesystem));
        match &mount.device {
            Some(stack) => stack.add_lines(1, &mut lines),
            None => lines.push(format!(
                "  └ {}  not a block device: its waits are traced, but no requests",
                mount.source
            )),
        }
    }
    if !report.unmounted.is_empty() {
        lines.push("Not mounted".into());
        report.unmounted.iter().for_each(|stack| stack.add_lines(1, &mut lines));
    }
    lines.iter().try_for_each(|line| writeln!(output, "{}", printable(line.trim_end())))
}
