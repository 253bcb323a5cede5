//! Bounds the memory of teams' warm instances, each of which holds a copy of the nodes.
//!
//! Only an instance that is quickly made anew, and that learns nothing, is ever let go.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::active::Loaded;

/// Of linear memory. A Rust plugin's first MiB is its stack, which it hardly touches.
const BUDGET_BYTES: usize = 192 << 20;
/// To make an instance and send it all nodes.
pub(crate) const QUICK: Duration = Duration::from_millis(20);
/// One that is in use keeps its place, or teams that take turns would all lose theirs.
const IDLE: Duration = Duration::from_secs(30);

static KEPT: Mutex<Budget<Loaded>> = Mutex::new(Budget(Vec::new()));

/// The least recently used is the first.
struct Budget<T>(Vec<Entry<T>>);

struct Entry<T> {
    owner: Weak<T>,
    bytes: usize,
    used_at: Instant,
}

/// Whether to keep the policy's instance after a call. It may drop idle ones to make room.
pub(crate) fn has_room(loaded: &Arc<Loaded>, bytes: usize) -> bool {
    let mut idle = Vec::new();
    let has_room = KEPT.lock().admit(loaded, bytes, Instant::now(), &mut idle);
    for other in idle {
        other.warm.lock().take();
    }
    has_room
}

impl<T> Budget<T> {
    fn admit(
        &mut self,
        owner: &Arc<T>,
        bytes: usize,
        now: Instant,
        dropped: &mut Vec<Arc<T>>,
    ) -> bool {
        let owner = Arc::downgrade(owner);
        self.0.retain(|other| other.owner.strong_count() > 0 && !other.owner.ptr_eq(&owner));
        let mut total = bytes + self.0.iter().map(|other| other.bytes).sum::<usize>();
        while total > BUDGET_BYTES {
            if self.0.first().is_none_or(|oldest| now.duration_since(oldest.used_at) < IDLE) {
                return false;
            }
            let oldest = self.0.remove(0);
            total -= oldest.bytes;
            dropped.extend(oldest.owner.upgrade());
        }
        self.0.push(Entry { owner, bytes, used_at: now });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newcomer_gets_the_room_of_an_idle_or_a_deleted_policy_only() {
        let (mut budget, began, mut dropped) = (Budget(Vec::new()), Instant::now(), Vec::new());
        let [first, second, third] = [1, 2, 3].map(Arc::new);
        let mut admit =
            |owner, after| budget.admit(owner, BUDGET_BYTES / 2, began + after, &mut dropped);
        assert!(admit(&first, Duration::ZERO) && admit(&second, Duration::ZERO));
        assert!(!admit(&third, IDLE / 2) && admit(&first, IDLE / 2));
        assert!(admit(&third, IDLE) && !admit(&second, IDLE));
        assert_eq!(dropped, std::slice::from_ref(&second));
        drop(first);
        assert!(budget.admit(&second, BUDGET_BYTES / 2, began + IDLE, &mut dropped));
    }
}
