//! What the source needs.

use rustix::thread::{CapabilitySet, capabilities};

use crate::model::Source;
use crate::source::bpf::needs::Needs;

pub const PYTHON: Needs = Needs {
    source: Source::Python,
    title: "Python stacks",
    cost: "the lines of Python that hold a job up",
    extends: Some(Source::Sched),
    fields: |_, _| Ok(()),
    probes: &[],
};

/// For `doctor`.
pub fn finding() -> Result<String, String> {
    if capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE)) {
        return Ok("the memory of processes may be read".into());
    }
    Err("the memory of other users' processes cannot be read. Use sudo, or add CAP_SYS_PTRACE"
        .into())
}
