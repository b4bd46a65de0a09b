//! The way that a delay takes from a mount or a peer to a trainer.

use crate::model::{Access, OwnerId, WaitTarget};

const LONGEST: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Chain {
    pub target: WaitTarget,
    pub access: Access,
    /// The reader held up another reader, as one does that reads under a lock.
    pub has_lock: bool,
    /// It has come from another thread.
    pub is_indirect: bool,
    processes: [Option<OwnerId>; LONGEST],
}

impl Chain {
    pub fn new(reader: OwnerId, (target, access): (WaitTarget, Access)) -> Self {
        let mut processes = [None; LONGEST];
        processes[0] = Some(reader);
        Self { target, access, has_lock: false, is_indirect: false, processes }
    }

    /// From the one that waited on the target to the last that it has reached.
    pub fn processes(&self) -> impl DoubleEndedIterator<Item = OwnerId> {
        self.processes.into_iter().flatten()
    }

    /// A way that comes back to a process loses its loop.
    pub fn reaching(mut self, process: OwnerId) -> Self {
        let place = self.processes.iter().position(|held| held.is_none_or(|held| held == process));
        let place = place.unwrap_or(LONGEST - 1);
        self.processes[place..].fill(None);
        self.processes[place] = Some(process);
        Self { is_indirect: true, ..self }
    }
}
