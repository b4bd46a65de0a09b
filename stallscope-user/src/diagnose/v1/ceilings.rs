//! The most that the loader can have held the trainer up.

use crate::diagnose::sums::{Delays, additive};

additive! {
    Ceilings {
        /// The time that these are of. It is 0 where there is a replay.
        length: f64,
        by_delay: Delays,
        all: f64,
        /// Part of `by_delay.storage`.
        writes: f64,
    }
}

impl Ceilings {
    pub fn hold_to(&mut self, most: f64) {
        let Delays { storage, network, cpu, .. } = &mut self.by_delay;
        for ceiling in [storage, network, cpu, &mut self.all, &mut self.writes] {
            *ceiling = ceiling.min(most);
        }
    }
}
