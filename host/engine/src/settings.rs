//! The platform's choices on waiting, preemption and the default scores.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// Past its time by this much, a pod is not expected to go after all.
pub(crate) const OVERDUE_MS: u64 = 120_000;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Settings {
    /// How long a workload waits before nodes are reserved for it, if no time limits tell when it can start.
    /// It is also the most by which a policy can put a workload back in its line.
    pub hold_after_ms: u64,
    /// Whether time limits are used to reserve nodes from a known time.
    pub backfills: bool,
    /// How long a gang may be partly bound.
    pub gang_timeout_ms: u64,
    /// How long a gang's capacity is reserved for the replacement of a lost member, and a moved pod's new place.
    pub replacement_timeout_ms: u64,
    /// How long after a gang's last start its capacity is reserved for its later stages.
    pub stage_timeout_ms: u64,
    pub preemption: Preemption,
    /// A younger pod is no victim.
    pub min_run_ms: u64,
    /// The longest that a victim is given to end, whatever its own grace period.
    pub max_grace_ms: u64,
    pub max_evictions_a_minute: usize,
    pub preempts_other_schedulers: bool,
    /// Whether the replicas of a service prefer different hosts and zones.
    pub spreads_replicas: bool,
    pub consolidation: Consolidation,
    /// Whether a gang that a count shows to be short of places is searched all the same, for a fresh reason.
    pub updates_reasons: bool,
    /// Why nothing is placed, while that is so.
    pub pause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Preemption {
    On,
    /// Say whom it would evict.
    Report,
    Off,
}

/// Whether running pods are moved so that a waiting workload fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Consolidation {
    On,
    /// Say which moves would help.
    Report,
    Off,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            hold_after_ms: 48 * 3_600_000,
            backfills: true,
            gang_timeout_ms: 60_000,
            replacement_timeout_ms: 300_000,
            stage_timeout_ms: 1_800_000,
            preemption: Preemption::On,
            min_run_ms: 0,
            max_grace_ms: 3_600_000,
            max_evictions_a_minute: 100,
            preempts_other_schedulers: false,
            spreads_replicas: true,
            consolidation: Consolidation::Report,
            updates_reasons: true,
            pause: None,
        }
    }
}

impl Settings {
    /// Whether a grace period that ends then is longer than a victim's may be.
    pub(crate) fn is_too_far_off(&self, leaves_by: Timestamp, now: Timestamp) -> bool {
        leaves_by.saturating_sub(now) > self.max_grace_ms.saturating_add(OVERDUE_MS)
    }

    /// Whether a preemptor would wait for a terminating pod that is due to have gone by then.
    pub fn expects_to_leave(&self, leaves_by: Timestamp, now: Timestamp) -> bool {
        now < leaves_by.saturating_add(OVERDUE_MS) && !self.is_too_far_off(leaves_by, now)
    }
}
