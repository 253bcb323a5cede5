//! The pods that could make way for a workload, and the cheapest of them.

mod borrowing;
mod on_node;
mod prices;
mod ranking;
mod rights;
mod settle;

use std::cmp::{Ordering, Reverse};
use std::collections::HashSet;
use std::sync::Arc;

pub(super) use self::ranking::{NodesByCost, amount, shortfalls};
pub(crate) use self::rights::Rights;
pub(super) use self::settle::no_victims;
use crate::snapshot::{BudgetId, Resident, Snapshot};
use crate::{Assignment, Timestamp};

/// Pods that go together: one pod, or a whole gang.
#[derive(Clone, Debug)]
pub(crate) struct Victim {
    /// Never empty.
    pub members: Arc<[Resident]>,
    pub reason: EvictionReason,
    pub extent: Extent,
    /// `None` if it goes by itself, so that it costs no eviction.
    importance: Option<Importance>,
    /// What a policy says that its eviction costs.
    price: u64,
    /// Of its youngest member.
    since: Timestamp,
    /// Its dominant share of the cluster, in billionths.
    size: u64,
    /// One for each member whose eviction uses up a disruption budget.
    budgets: Arc<[BudgetId]>,
    /// The resources that the workload is short of where this is in its way.
    pub short: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EvictionReason {
    /// It is leaving already, or is expected to end.
    Leaving,
    Priority,
    /// Its tenant has borrowed what it uses.
    Reclaim,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Extent {
    Alone,
    /// A member that its gang can do without.
    Surplus,
    WholeGang,
}

/// Fields compare in this order, and the least important pod goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Importance {
    is_own: bool,
    /// For another tenant's pod: how many levels above the guarantor's parent their paths meet.
    distance: usize,
    /// For another tenant's pod: how many resources it uses that its tenant has not borrowed.
    guarantees_used: usize,
    priority: i32,
}

/// Fields compare in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    most_important: Option<Importance>,
    price: u64,
    evictions: usize,
    size: u64,
    longest_running: Reverse<Timestamp>,
}

/// Keeping the small ones makes for few victims, and keeping the large ones for small victims.
const SIZE_ORDERS: [fn(&u64, &u64) -> Ordering; 2] = [u64::cmp, |a, b| b.cmp(a)];

impl Victim {
    pub(super) fn cost<'a>(victims: impl IntoIterator<Item = &'a Self>) -> Cost {
        let mut cost = Cost {
            most_important: None,
            price: 0,
            evictions: 0,
            size: 0,
            longest_running: Reverse(Timestamp::MAX),
        };
        for victim in victims {
            cost.size = cost.size.saturating_add(victim.size);
            if victim.importance.is_some() {
                cost.most_important = cost.most_important.max(victim.importance);
                cost.price = cost.price.saturating_add(victim.price);
                cost.evictions += victim.members.len();
                cost.longest_running = cost.longest_running.max(Reverse(victim.since));
            }
        }
        cost
    }

    /// Each pod once.
    pub(super) fn pods_of<'a>(victims: impl IntoIterator<Item = &'a Self>) -> Vec<Assignment> {
        let mut seen = HashSet::new();
        let members = victims.into_iter().flat_map(|victim| victim.members.iter());
        members
            .filter(|each| seen.insert(&each.pod.uid))
            .map(|each| each.assignment.clone())
            .collect()
    }

    pub(super) fn includes(&self, resident: &Resident) -> bool {
        self.members.iter().any(|each| Arc::ptr_eq(&each.pod, &resident.pod))
    }

    /// Whether none of its pods has gone.
    fn is_whole_in(&self, state: &Snapshot) -> bool {
        self.members.iter().all(|each| state.inventory.resident(&each.pod.uid).is_some())
    }

    pub fn is_own(&self) -> bool {
        self.importance.is_some_and(|importance| importance.is_own)
    }

    /// Puts first the victim that is best kept.
    fn by_worth(&self, other: &Self, sizes: fn(&u64, &u64) -> Ordering) -> Ordering {
        let worth_of = |own: &Self| (own.importance, own.price, own.members.len());
        let worth = worth_of(other).cmp(&worth_of(self));
        worth.then(sizes(&self.size, &other.size)).then(self.since.cmp(&other.since))
    }
}
