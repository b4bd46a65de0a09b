//! One time base for requests, processes and GPU samples.

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::model::{SECOND_NS, Sample, Signal};

pub fn read_ns(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}

/// As the time daemon has told the kernel. None if there is none.
pub fn wall_clock_error_ns() -> Option<u64> {
    // SAFETY: zeroes are a valid `timex`, and with no mode set the call only fills it in.
    let (state, found) = unsafe {
        let mut found: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&mut found), found)
    };
    (state >= 0 && state != libc::TIME_ERROR).then(|| found.maxerror as u64 * 1000)
}

/// The start of a trace, on each of the kernel's clocks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Clock {
    pub monotonic_ns: u64,
    pub boot_ns: u64,
    pub unix_ns: u64,
}

impl Clock {
    pub fn now() -> Self {
        Self {
            monotonic_ns: read_ns(ClockId::Monotonic),
            boot_ns: read_ns(ClockId::Boottime),
            unix_ns: read_ns(ClockId::Realtime),
        }
    }

    pub fn elapsed_ns(self) -> u64 {
        self.since_start(read_ns(ClockId::Monotonic))
    }

    #[inline]
    pub fn since_start(self, monotonic_ns: u64) -> u64 {
        monotonic_ns.saturating_sub(self.monotonic_ns)
    }

    /// A gauge's reading as of now.
    pub fn gauge(self, signal: Signal, value: u64) -> Sample {
        let end_ns = self.elapsed_ns();
        Sample { signal, start_ns: end_ns.saturating_sub(SECOND_NS), end_ns, value }
    }

    pub fn step_ms(self) -> i64 {
        let offset_ns = |clock: Self| clock.unix_ns.wrapping_sub(clock.monotonic_ns);
        offset_ns(Self::now()).wrapping_sub(offset_ns(self)).cast_signed() / 1_000_000
    }

    pub fn boot_to_unix(self, boot_ns: u64) -> u64 {
        (self.unix_ns + boot_ns).saturating_sub(self.boot_ns)
    }
}
