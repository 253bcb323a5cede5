//! The CPU time that a team's plugins share.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use crate::Grant;

/// The CPU time that a team that has been idle may use at once.
const BURST: Duration = Duration::from_millis(250);

/// One team's CPU time. After a call, the team rests until the call was its share of a core.
#[derive(Debug)]
pub(crate) struct Pace(Mutex<(Instant, Duration)>);

impl Pace {
    pub fn new() -> Self {
        Self(Mutex::new((Instant::now(), Duration::ZERO)))
    }

    /// The CPU time that it has used ahead of its share.
    fn debt(&self, share: f64, more: Duration) -> Duration {
        let (at, debt) = &mut *self.0.lock();
        *debt = debt.saturating_sub(std::mem::replace(at, Instant::now()).elapsed().mul_f64(share))
            + more;
        *debt
    }

    pub fn rest(&self, grant: &Grant) -> Duration {
        self.debt(share(grant), Duration::ZERO).saturating_sub(BURST).div_f64(share(grant))
    }

    pub fn charge(&self, grant: &Grant, time: Duration) {
        self.debt(share(grant), time);
    }
}

fn share(grant: &Grant) -> f64 {
    grant.rules.cpu.milli().clamp(1, 1_000_000) as f64 / 1000.0
}

/// Unlike the time on a clock, it does not grow because the machine is busy.
pub(crate) fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
