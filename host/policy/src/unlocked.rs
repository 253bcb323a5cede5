//! Drives a scheduler that lives behind a lock, which is released whenever a plugin runs.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use berth_engine::{Decision, Timestamp};
use parking_lot::MutexGuard;

use crate::{Scheduler, Turn};

/// The wall clock can jump, so a far-off retry is looked at again this often.
const LONGEST_WAIT_MS: u64 = 60_000;

pub enum Work {
    /// Carry these out before releasing the lock. There are none after a call that decided nothing.
    Done(Vec<Decision>),
    /// Nothing is due for this long, unless something changes.
    Idle(Duration),
}

pub fn now() -> Timestamp {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// Tells the observers of one outcome, or else decides one group.
pub fn work<S: AsMut<Scheduler>>(state: &mut MutexGuard<S>) -> Work {
    if let Some(notice) = state.as_mut().next_notice(now()) {
        MutexGuard::unlocked(state, || notice.deliver());
        return Work::Done(Vec::new());
    }
    let Some(mut turn) = state.as_mut().begin(now()) else {
        let until_retry = state.as_mut().engine.next_retry().map(|due| due.saturating_sub(now()));
        return Work::Idle(Duration::from_millis(
            until_retry.unwrap_or(u64::MAX).min(LONGEST_WAIT_MS),
        ));
    };
    loop {
        let consultation = match turn {
            Turn::Decided(decisions) => return Work::Done(decisions),
            Turn::Consult(consultation) => consultation,
        };
        let answered = MutexGuard::unlocked(state, || consultation.run());
        let Some(next) = state.as_mut().resume(answered, now()) else {
            return Work::Done(Vec::new());
        };
        turn = next;
    }
}
