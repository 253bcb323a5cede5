//! Nodes that are booked from one time to another. Users know a booking as a `Reservation`.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Claimant, Inventory};
use crate::{NodeId, TenantId, Timestamp};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Booking {
    pub name: String,
    /// `None` if the nodes are for nobody.
    pub tenant: Option<String>,
    pub start: Timestamp,
    pub end: Timestamp,
    pub nodes: Vec<String>,
    /// Whether the pods that are in its way go by its start, even within their time limits.
    pub evicts: bool,
}

/// A booking, as it bears on one node.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Window {
    pub name: String,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The tenant and all below it.
    pub tenants: Range<TenantId>,
    pub evicts: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Bookings {
    pub all: Vec<Booking>,
    by_node: BTreeMap<NodeId, Vec<Window>>,
}

impl Booking {
    pub(crate) fn window(&self, inventory: &Inventory) -> Window {
        let tree = inventory.quota().tree();
        let tenant = self.tenant.as_ref().and_then(|name| tree.id_named(name));
        Window {
            name: self.name.clone(),
            start: self.start,
            end: self.end,
            tenants: tenant.map_or(0..0, |id| tree.branch(id).subtree.clone()),
            evicts: self.evicts,
        }
    }
}

impl Window {
    fn lets_backfill(&self, claimant: &Claimant) -> bool {
        claimant.ends_by.is_some_and(|end| end <= self.start)
    }

    pub fn keeps_out(&self, claimant: &Claimant, now: Timestamp) -> bool {
        now < self.end && !self.tenants.contains(&claimant.tenant) && !self.lets_backfill(claimant)
    }

    /// Whether the claimant can use what few others can, and so had better leave them the other nodes.
    pub fn is_a_gap_for(&self, claimant: &Claimant, now: Timestamp) -> bool {
        let is_on = (self.start..self.end).contains(&now);
        (is_on && self.tenants.contains(&claimant.tenant)) || self.lets_backfill(claimant)
    }
}

impl Bookings {
    /// It holds ids, so it is made anew when the nodes or the tenants change.
    pub fn new(all: Vec<Booking>, inventory: &Inventory) -> Self {
        let mut by_node: BTreeMap<NodeId, Vec<Window>> = BTreeMap::new();
        for booking in &all {
            for id in booking.nodes.iter().filter_map(|name| inventory.id_of(name)) {
                by_node.entry(id).or_default().push(booking.window(inventory));
            }
        }
        Self { all, by_node }
    }

    pub fn is_empty(&self) -> bool {
        self.by_node.is_empty()
    }

    pub fn includes_node(&self, node: &str) -> bool {
        self.all.iter().any(|booking| booking.nodes.iter().any(|name| name == node))
    }

    /// In order of id.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.by_node.keys().copied()
    }

    pub fn on(&self, node: NodeId) -> &[Window] {
        self.by_node.get(&node).map_or(&[], Vec::as_slice)
    }

    pub fn ends_after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        self.all.iter().map(|booking| booking.end).filter(move |end| *end > time)
    }
}
