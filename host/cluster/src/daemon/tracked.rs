//! What a replica keeps of each pod that has not ended.

use std::time::Instant;

use berth_engine::{GpuSet, Timestamp};
use berth_objects::LivePod;

use super::reporter::Report;

/// A pod that has not ended, as the watch last showed it.
pub(super) struct Seen {
    pub live: LivePod,
    pub resource_version: String,
    /// What its condition says while it waits.
    pub shown: Option<Report>,
}

pub(super) struct Tracked {
    pub seen: Seen,
    /// The node and devices of a bind that the watch has not shown yet.
    pub assumed: Option<(String, GpuSet)>,
    /// What its condition should say.
    pub wanted: Option<Report>,
    /// When its estimate was last changed.
    pub estimated_at: Option<Instant>,
    pub is_being_reported: bool,
    pub failed_binds: u32,
    /// When it may be tried again after the last of those.
    pub retry_at: Option<Timestamp>,
    /// Its last bind was refused, so its victims would go for nothing.
    pub is_unbindable: bool,
    /// By this replica, and not by its author naming a node.
    pub was_placed: bool,
}

impl Tracked {
    /// What it says, or is about to.
    pub fn report(&self) -> Option<&Report> {
        self.wanted.as_ref().or(self.seen.shown.as_ref())
    }
}
