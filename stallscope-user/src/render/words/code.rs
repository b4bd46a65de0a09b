//! A line of Python, and what it did, in words.

use std::fmt::{self, Display, Formatter};

use crate::query::{CodeRow, CodeState, FrameRow};
use crate::render::units::percent;

impl Display for FrameRow {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}, {}:{}", self.function, self.file, self.line)
    }
}

impl Display for CodeRow {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let state = match self.state {
            CodeState::Running => "running",
            CodeState::Storage => "waiting for storage",
            CodeState::Network => "waiting for the network",
            CodeState::Lock => "waiting for Python's lock",
            CodeState::Sleeping => "sleeping",
        };
        write!(out, "{} in {}, {state}", percent(self.share), self.frame)?;
        self.holder.iter().try_for_each(|holder| write!(out, ", held by {holder}"))?;
        self.caller.iter().try_for_each(|caller| write!(out, "; called from {caller}"))
    }
}
