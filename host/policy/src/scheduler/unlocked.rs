//! Drives a scheduler that lives behind a lock, which is released whenever a plugin runs.
//!
//! The platform's plugins run on this thread. A team's run on another, one call at a time, while
//! other teams' pods go on being placed.

use std::thread::Scope;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use berth_engine::{Decision, Timestamp};
use parking_lot::{Condvar, MutexGuard};

use crate::active::LONGEST_REST;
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

/// Tells the observers of one outcome, or else takes one group as far as it can. `changed` is
/// signalled when a team's answer is back. Take the evictions after every call.
pub fn work<'scope, 'env, S: AsMut<Scheduler> + Send>(
    state: &mut MutexGuard<'env, S>,
    changed: &'env Condvar,
    scope: &'scope Scope<'scope, 'env>,
) -> Work {
    let scheduler = state.as_mut();
    scheduler.withdraw_failing_canaries();
    scheduler.turn_page();
    let mut turn = if let Some((team, answered)) = scheduler.returned.pop_front() {
        scheduler.away.remove(&team);
        scheduler.resume(answered, now())
    } else {
        let (closed, rest) = scheduler.closed();
        let notice = scheduler.next_notice(now(), &closed).map(Turn::Consult);
        let Some(turn) = notice.or_else(|| scheduler.begin_without(now(), &closed)) else {
            let until_retry =
                scheduler.engine.next_retry().map_or(u64::MAX, |due| due.saturating_sub(now()));
            return Work::Idle(
                Duration::from_millis(until_retry.min(LONGEST_WAIT_MS))
                    .min(rest.unwrap_or(Duration::MAX)),
            );
        };
        Some(turn)
    };
    loop {
        let mut consultation = match turn {
            None => return Work::Done(Vec::new()),
            Some(Turn::Decided(decisions)) => return Work::Done(decisions),
            Some(Turn::Consult(consultation)) => consultation,
        };
        MutexGuard::unlocked(state, || consultation.run_platform());
        let Some(first) = consultation.team_policy().cloned() else {
            turn = state.as_mut().resume(consultation.run(), now());
            continue;
        };
        let (mutex, team) = (
            MutexGuard::mutex(state),
            state.as_mut().tenants().team(&consultation.calls.pod.namespace),
        );
        state.as_mut().away.insert(team.clone());
        scope.spawn(move || {
            // A gang's later members do not wait for a turn in the queue.
            std::thread::sleep(first.rest().min(LONGEST_REST));
            let answered = consultation.run();
            mutex.lock().as_mut().returned.push_back((team, answered));
            changed.notify_all();
        });
        return Work::Done(Vec::new());
    }
}
