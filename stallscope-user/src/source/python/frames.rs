//! Gives each frame an id, so that its names are recorded once.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::model::{FRAMES_IN_USE, Frame, FrameId};

#[derive(Default)]
pub struct FrameIds {
    known: FxHashMap<Frame, FrameId>,
    last: FrameId,
}

impl FrameIds {
    /// The id of the innermost, which comes last. Those that are new are added to `listed`.
    pub fn of(
        &mut self,
        stack: Vec<Frame>,
        listed: &mut BTreeMap<FrameId, Frame>,
    ) -> Option<FrameId> {
        if self.known.len() + stack.len() > FRAMES_IN_USE {
            self.known.clear();
        }
        stack.into_iter().fold(None, |caller, frame| {
            Some(*self.known.entry(Frame { caller, ..frame }).or_insert_with_key(|frame| {
                self.last += 1;
                listed.insert(self.last, frame.clone());
                self.last
            }))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_listed_once_and_again_after_too_many_others() {
        let stack = |line| [0, line].map(|line| Frame { line, ..Frame::default() }).to_vec();
        let (mut ids, mut listed) = (FrameIds::default(), BTreeMap::new());
        let found = [1, 2, 1].map(|line| ids.of(stack(line), &mut listed));
        assert_eq!((found, listed.len(), listed[&3].caller), ([2, 3, 2].map(Some), 3, Some(1)));
        (3..3 * FRAMES_IN_USE as u32).for_each(|line| _ = ids.of(stack(line), &mut listed));
        let again = ids.of(stack(1), &mut listed).unwrap();
        let outermost = listed[&again].caller.unwrap();
        assert!(ids.last - outermost < FRAMES_IN_USE as u64 && ids.known.len() <= FRAMES_IN_USE);
    }
}
