//! Everything that a plan depends on, as one value.
//!
//! The engine keeps the present snapshot. A clone costs a few reference counts and shares all of
//! its parts with the original, until either side changes one. So a planner can read its own clone
//! without the engine, and can try a placement or an eviction by making it there.

mod advice;
mod allowance;
mod bookings;
mod bounds;
mod budgets;
mod counts_by_key;
mod departures;
mod digest;
mod ends;
mod entitlement;
mod eviction_cap;
mod gpu_shares;
mod growth;
mod held_gpus;
mod holding;
mod inventory;
mod label_index;
mod load;
mod mobility;
mod past_shares;
mod peers;
mod pod_indexes;
mod quota;
mod reservations;
mod revision;
mod topology;

use std::ops::Range;
use std::sync::Arc;

use imbl::HashMap;
use serde::{Deserialize, Serialize};

pub use self::advice::Hooks;
pub(crate) use self::advice::{Advice, Prices};
pub(crate) use self::allowance::Allowance;
pub use self::bookings::Booking;
pub(crate) use self::bookings::{Bookings, Window};
pub(crate) use self::bounds::Bound;
pub(crate) use self::budgets::{BudgetId, Budgets, Coverage, Presence};
pub(crate) use self::counts_by_key::CountsByKey;
pub(crate) use self::digest::Digest;
pub use self::ends::HORIZON_MS;
pub(crate) use self::entitlement::Slots;
pub(crate) use self::eviction_cap::EvictionCap;
pub(crate) use self::gpu_shares::with_share_on;
pub use self::inventory::{Inventory, NodeState, Version};
pub use self::load::{Assignment, Load, NodeId, Resident};
pub(crate) use self::mobility::{REST_AFTER_A_MOVE_MS, kin_of};
pub(crate) use self::quota::CRITICAL_PRIORITY;
pub use self::quota::Quota;
pub(crate) use self::reservations::{Claimant, Coming, Purpose, Reservation, Reservations};
pub(crate) use self::revision::Basis;
use self::revision::Lapses;
pub(crate) use self::topology::Counts;
use crate::workload::Key;
use crate::{Minimum, Settings, TenantId, Timestamp};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Snapshot {
    /// Of the last call that told the engine the time.
    pub now: Timestamp,
    pub settings: Arc<Settings>,
    pub inventory: Inventory,
    pub reservations: Reservations,
    pub budgets: Budgets,
    /// The gangs that have members on nodes.
    pub gangs: HashMap<Key, Arc<RunningGang>>,
    pub eviction_cap: Arc<EvictionCap>,
    pub eviction_batches: u64,
    pub lapses: Lapses,
    /// How long each tenant's last workloads have waited, in ms.
    #[serde(default)]
    pub mean_waits: HashMap<TenantId, u64>,
    #[serde(default)]
    pub bookings: Arc<Bookings>,
    #[serde(default)]
    pub hooks: Arc<Hooks>,
    /// For the workloads that wait or run.
    #[serde(default)]
    pub advice: HashMap<Key, Advice>,
    /// For each kin that has had places held, the time in which its new pods are not moved.
    #[serde(default)]
    pub recent_moves: HashMap<u64, Range<Timestamp>>,
    /// Only in the snapshot of a planner that has asked for them.
    #[serde(skip)]
    pub prices: Option<Arc<Prices>>,
    /// Only in a planner's snapshot of a later time.
    #[serde(skip)]
    pub elapsed: Option<Arc<ends::Elapsed>>,
}

/// What preemption needs to know of a gang besides its members.
#[derive(Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct RunningGang {
    /// How many must run, not counting those that have succeeded. `None` if its PodGroup is gone.
    pub minimum: Option<Minimum>,
    pub has_started: bool,
}

impl Snapshot {
    pub fn new(seed: u64) -> Self {
        Self { inventory: Inventory::new(seed), ..Self::default() }
    }

    pub fn quota(&self) -> &Quota {
        self.inventory.quota()
    }
}
