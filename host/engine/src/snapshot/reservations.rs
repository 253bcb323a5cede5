//! Capacity and quota that are kept for a workload that cannot use them yet. The manual and the
//! flags call this holding.

use std::ops::Range;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::load::NodeId;
use super::past_shares::Overuse;
use super::{Allowance, CRITICAL_PRIORITY, Quota, kin_of};
use crate::tenants::{TenantId, flavor_of_key};
use crate::workload::Key;
use crate::{Amounts, Pod, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Purpose {
    /// It is first in line, and has a known start or has waited too long. A tenant has one such reservation at most.
    Starving,
    /// Its victims are leaving.
    Preempting,
    /// A gang lacks members that may come: replacements, or those of its later stages.
    AbsentMembers,
    /// The replacements have come, and do not fit yet.
    Replacement,
    /// Pods are being moved. It is the place for one pod, or for any of its kin.
    Moving,
}

impl Purpose {
    /// Whether its capacity is still used by pods that have not been told to go.
    fn waits_for_pods_to_end(self) -> bool {
        matches!(self, Self::Starving | Self::Replacement)
    }
}

/// What decides whom a reservation keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Terms {
    pub purpose: Purpose,
    /// Lower for one that has stood longer.
    pub seniority: u64,
    pub tenant: TenantId,
    pub priority: i32,
    /// For a gang's absent members, and for a starving workload where past use counts: whether no
    /// guarantee covers them.
    pub is_borrowed: bool,
    #[serde(default)]
    pub overuse: Overuse,
    /// When its capacity will be free, if time limits tell.
    #[serde(default)]
    pub starts_at: Option<Timestamp>,
    /// Its workload's place in line.
    #[serde(default)]
    pub turn: Timestamp,
    #[serde(default)]
    pub kin: u64,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Reservation {
    pub terms: Terms,
    /// The first of its workload.
    pub pod: Arc<Pod>,
    pub demand: Amounts,
    pub slots: Vec<(Arc<Pod>, NodeId)>,
}

/// A workload, as far as reservations, pools and preemption care.
#[derive(Clone, Debug)]
pub(crate) struct Claimant {
    pub key: Key,
    /// The first of the workload.
    pub pod: Arc<Pod>,
    pub tenant: TenantId,
    pub priority: i32,
    /// The subtree of its *guarantor*: its tenant, or one above that, whose guarantee covers it.
    pub guaranteed_within: Option<Range<TenantId>>,
    /// `None` if flavors do not bear on it, or if its nodes are known and are judged as a whole.
    pub allowance: Option<Allowance>,
    pub is_replacement: bool,
    pub overuse: Overuse,
    /// When it would surely be gone if it started now. It is worked out only where that matters.
    pub ends_by: Option<Timestamp>,
    /// Its place in line, where a policy orders the line.
    pub turn: Option<Timestamp>,
    /// Of its own reservation.
    pub terms: Option<Terms>,
    /// Whether it keeps off even the reserved capacity that it has a right to.
    pub yields_to_all: bool,
}

impl Claimant {
    pub fn user(&self) -> &str {
        self.pod.user()
    }

    pub fn guarantor(&self) -> Option<TenantId> {
        self.guaranteed_within.as_ref().map(|subtree| subtree.start)
    }

    pub fn is_guaranteed(&self) -> bool {
        self.guaranteed_within.is_some()
    }

    /// A guarantee holds against those outside its tenant's subtree.
    pub fn is_guaranteed_against(&self, other: TenantId) -> bool {
        self.guaranteed_within.as_ref().is_some_and(|subtree| !subtree.contains(&other))
    }

    pub fn is_preempting(&self) -> bool {
        self.terms.is_some_and(|own| own.purpose == Purpose::Preempting)
    }
}

impl Terms {
    /// Whether the claimant would be gone before the capacity is needed, or is the one that needs it.
    fn is_open_to(&self, claimant: &Claimant) -> bool {
        self.starts_at.zip(claimant.ends_by).is_some_and(|(start, end)| end <= start)
            || (self.purpose == Purpose::Moving && self.kin == kin_of(&claimant.pod))
    }

    /// Whether it was made for the first in a line, before which a policy has since put the claimant.
    pub fn is_behind(&self, claimant: &Claimant) -> bool {
        self.starts_at.is_some()
            && (self.tenant, self.priority) == (claimant.tenant, claimant.priority)
            && claimant.turn.is_some_and(|turn| turn < self.turn)
    }

    /// A reservation gives way to those who could preempt its owner anyway.
    pub fn keep_out(&self, claimant: &Claimant) -> bool {
        if self.is_open_to(claimant) || self.is_behind(claimant) {
            return false;
        }
        let is_starving = self.purpose == Purpose::Starving;
        let is_outranked = if self.tenant == claimant.tenant {
            claimant.priority > self.priority
        } else {
            claimant.is_guaranteed_against(self.tenant) && (is_starving || self.is_borrowed)
        };
        let is_critical =
            claimant.priority >= CRITICAL_PRIORITY && claimant.priority > self.priority;
        // A starving workload may be waiting for the very gang that lacks a member.
        let needs_the_claimant = claimant.is_replacement && is_starving;
        // It was laid over the claimant's own reservation, and the two would block each other.
        let came_after = claimant.terms.is_some_and(|own| {
            self.purpose.waits_for_pods_to_end()
                && (!own.purpose.waits_for_pods_to_end() || own.seniority < self.seniority)
                && !own.has_had_more_than(self.tenant, self.priority, self.overuse)
        });
        let is_owed_less =
            self.has_had_more_than(claimant.tenant, claimant.priority, claimant.overuse);
        !(is_outranked || is_critical || needs_the_claimant || came_after || is_owed_less)
    }

    /// Otherwise a long queue would be first come, first served, whatever the past.
    fn has_had_more_than(&self, tenant: TenantId, priority: i32, other: Overuse) -> bool {
        let has_had_more = if self.tenant == tenant {
            self.priority == priority && self.overuse.user > other.user
        } else {
            self.is_borrowed && self.overuse.tenant > other.tenant
        };
        self.purpose == Purpose::Starving && has_had_more
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Slot {
    owner: Key,
    terms: Terms,
    pod: Arc<Pod>,
}

pub(crate) type Coming<'a> = (&'a Arc<Pod>, Option<Timestamp>);

impl Slot {
    fn coming(&self) -> Coming<'_> {
        (&self.pod, self.terms.starts_at)
    }
}

/// By the key of the workload.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Reservations {
    all: OrdMap<Key, Arc<Reservation>>,
    by_node: OrdMap<NodeId, Vec<Slot>>,
    by_tenant: OrdMap<TenantId, OrdSet<Key>>,
    #[serde(default)]
    timed_count: usize,
    changes: u64,
}

impl Reservations {
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// How many have a known start.
    pub fn timed_count(&self) -> usize {
        self.timed_count
    }

    pub fn get(&self, key: &str) -> Option<&Reservation> {
        self.all.get(key).map(|own| &**own)
    }

    pub fn purpose_of(&self, key: &str) -> Option<Purpose> {
        self.get(key).map(|own| own.terms.purpose)
    }

    pub fn of_tenants(
        &self,
        tenants: Range<TenantId>,
    ) -> impl Iterator<Item = (&Key, &Reservation)> {
        let keys = self.by_tenant.range(tenants).flat_map(|(_, keys)| keys);
        keys.filter_map(|key| Some((key, self.get(key)?)))
    }

    /// In order of id.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.by_node.keys().copied()
    }

    fn slots_on(&self, node: NodeId) -> &[Slot] {
        self.by_node.get(&node).map_or(&[], Vec::as_slice)
    }

    /// Once for each of their pods there.
    pub fn owners_on(&self, node: NodeId) -> impl Iterator<Item = &Key> {
        self.slots_on(node).iter().map(|slot| &slot.owner)
    }

    /// Those of others whose capacity the claimant would still have when it is needed.
    fn slots_against(
        &self,
        claimant: &Claimant,
        node: NodeId,
    ) -> impl Iterator<Item = &Slot> + Clone {
        self.slots_on(node)
            .iter()
            .filter(|slot| slot.owner != claimant.key && !slot.terms.is_open_to(claimant))
    }

    /// The pods that the claimant must leave capacity for on a node, each with its start if that is known.
    pub fn ahead_of(
        &self,
        claimant: &Claimant,
        node: NodeId,
    ) -> impl Iterator<Item = Coming<'_>> + Clone {
        let others = self.slots_against(claimant, node);
        others
            .filter(|slot| claimant.yields_to_all || slot.terms.keep_out(claimant))
            .map(Slot::coming)
    }

    /// Whether the claimant could use capacity on the node that is only idle until a reservation starts.
    pub fn has_gap_for(&self, claimant: &Claimant, node: NodeId) -> bool {
        self.slots_on(node)
            .iter()
            .any(|slot| slot.owner != claimant.key && slot.terms.is_open_to(claimant))
    }

    /// Whether the claimant may take capacity that another has reserved.
    pub fn any_gives_way_to(&self, claimant: &Claimant) -> bool {
        self.all.iter().any(|(key, each)| {
            *key != claimant.key
                && !each.slots.is_empty()
                && !each.terms.keep_out(claimant)
                && !each.terms.is_open_to(claimant)
        })
    }

    /// All that others have reserved on a node, whether or not it gives way to the claimant.
    pub fn of_others(
        &self,
        claimant: &Claimant,
        node: NodeId,
    ) -> impl Iterator<Item = Coming<'_>> + Clone {
        self.slots_against(claimant, node).map(Slot::coming)
    }

    /// Those of these tenants whose quota the claimant must leave.
    pub fn quota_ahead_of(
        &self,
        claimant: &Claimant,
        tenants: Range<TenantId>,
    ) -> impl Iterator<Item = &Reservation> {
        let others = self.of_tenants(tenants).filter(|(key, _)| **key != claimant.key);
        others.map(|(_, each)| each).filter(|each| each.terms.keep_out(claimant))
    }

    /// Whether the workload is starving, and a stronger reservation has some of its nodes for now.
    pub fn is_overlaid(&self, key: &str) -> bool {
        let own = self.get(key).filter(|own| own.terms.purpose == Purpose::Starving);
        let nodes = own.into_iter().flat_map(|own| &own.slots).map(|(_, node)| *node);
        nodes
            .flat_map(|node| self.slots_on(node))
            .any(|slot| slot.terms.purpose != Purpose::Starving)
    }

    pub fn starving(&self, tenant: TenantId) -> Option<(&Key, &Reservation)> {
        self.of_tenants(tenant..tenant + 1)
            .find(|(_, each)| each.terms.purpose == Purpose::Starving)
    }

    /// For a reservation of this key that is made now.
    pub fn seniority(&self, key: &str) -> u64 {
        self.get(key).map_or(self.changes, |own| own.terms.seniority)
    }

    pub fn insert(&mut self, key: Key, reservation: Reservation) {
        self.changes += 1;
        let terms = reservation.terms;
        self.timed_count += usize::from(terms.starts_at.is_some());
        for (pod, node) in &reservation.slots {
            let slot = Slot { owner: key.clone(), terms, pod: pod.clone() };
            self.by_node.entry(*node).or_default().push(slot);
        }
        self.by_tenant.entry(terms.tenant).or_default().insert(key.clone());
        self.all.insert(key, Arc::new(reservation));
    }

    pub fn remove(&mut self, key: &str) -> Option<Arc<Reservation>> {
        let old = self.all.remove(key)?;
        self.changes += 1;
        self.timed_count -= usize::from(old.terms.starts_at.is_some());
        for (_, node) in &old.slots {
            if let Some(slots) = self.by_node.get_mut(node) {
                slots.retain(|slot| *slot.owner != *key);
                if slots.is_empty() {
                    self.by_node.remove(node);
                }
            }
        }
        let keys = self.by_tenant.entry(old.terms.tenant).or_default();
        if keys.remove(key).is_some() && keys.is_empty() {
            self.by_tenant.remove(&old.terms.tenant);
        }
        Some(old)
    }

    pub fn note_overuse(&mut self, quota: &Quota) {
        let old = std::mem::replace(self, Self { changes: self.changes, ..Self::default() });
        for (key, reservation) in old.all {
            let mut reservation = Arc::unwrap_or_clone(reservation);
            reservation.terms.overuse = quota.overuse_of(&reservation.pod);
            self.insert(key, reservation);
        }
    }

    pub fn renumber_tenants(&mut self, quota: &Quota) {
        let old = std::mem::replace(self, Self { changes: self.changes, ..Self::default() });
        for (key, reservation) in old.all {
            let mut reservation = Arc::unwrap_or_clone(reservation);
            reservation.terms.tenant = quota.id_of(&reservation.pod);
            reservation.terms.overuse = quota.overuse_of(&reservation.pod);
            // Flavors have new ids too. The workload is tried again, and then reserves anew.
            reservation.demand.retain(|key| flavor_of_key(key).is_none());
            self.insert(key, reservation);
        }
    }
}
