//! Reserves capacity and quota for the members that a running gang has lost, or has yet to get.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Engine;
use crate::constraints::{Host, NodeRules};
use crate::gangs::Run;
use crate::snapshot::Purpose;
use crate::workload::{Key, Workload};
use crate::{Assignment, Load, Minimum, NodeId, Pod, Timestamp};

impl Engine {
    /// Returns when some of the reservation ends. `preludes` will have ended before it is needed.
    pub(super) fn reserve_for_absent_members(
        &mut self,
        key: &Key,
        run: &mut Run,
        preludes: &[Arc<Pod>],
    ) -> Option<Timestamp> {
        let lost_at = *run.lost_at.get_or_insert(self.now());
        let loss_expiry = lost_at.saturating_add(self.settings.replacement_timeout_ms);
        let purpose = self.snapshot.reservations.purpose_of(key);
        let is_superseded = purpose.is_some_and(|purpose| purpose != Purpose::AbsentMembers);
        self.gangs.short_of_capacity.remove(key);
        if run.lost.is_empty() || loss_expiry <= self.now() || is_superseded {
            run.lost.clear();
            run.lost_at = None;
        }
        if is_superseded {
            return None;
        }
        let absent = Vec::from_iter(run.lost.iter().chain(&run.expected).cloned());
        if absent.is_empty() {
            self.set_reservation(key, None);
            return None;
        }
        let pods = Vec::from_iter(absent.iter().map(|each| each.pod.clone()));
        let mut workload = Workload::of_gang(key, pods, Minimum::of(absent.len() as u32));
        workload.is_replacement = true;
        // A lost member that is still terminating must not count twice.
        let gone = run.lost.iter().map(|each| &each.pod).chain(preludes);
        let gone = Vec::from_iter(gone.filter_map(|pod| self.inventory().resident(&pod.uid)));
        let (snapshot, claimant) = (&self.snapshot, self.snapshot.claimant(&workload));
        let is_within_limit = |slots: &[&Assignment]| {
            snapshot.exceeded_limits(&workload, &claimant, slots, &gone).is_empty()
        };
        let places =
            is_within_limit(&[]).then(|| self.places_for_absent(&workload, &absent, preludes));
        let slots = places.as_ref().map(Vec::from_iter).filter(|slots| is_within_limit(slots));
        let reservation = slots.map(|slots| {
            let mut reservation =
                snapshot.reservation_for(&workload, Purpose::AbsentMembers, &slots);
            reservation.terms.is_borrowed = !snapshot.is_covered(&workload, &slots, &gone);
            reservation
        });
        if reservation.as_ref().is_none_or(|own| own.slots.len() < absent.len()) {
            self.gangs.short_of_capacity.insert(key.clone());
        }
        self.set_reservation(key, reservation);
        let stage_expiry = (!run.expected.is_empty()).then(|| self.stage_deadline(run));
        run.lost_at.map(|_| loss_expiry).into_iter().chain(stage_expiry).min()
    }

    /// Each gets the node that it had if it can, or else the first that has a place.
    pub(super) fn places_for_absent(
        &self,
        workload: &Workload,
        absent: &[Assignment],
        preludes: &[Arc<Pod>],
    ) -> Vec<Assignment> {
        let inventory = self.inventory();
        let claimant = self.snapshot.claimant(workload);
        let rules = NodeRules::new(&self.snapshot, &claimant);
        let mut loads = self.loads_without(preludes);
        let all_nodes = LazyCell::new(|| Vec::from_iter(inventory.nodes().map(|(id, _)| id)));
        // For each shape, how many of those are known to be full.
        let mut full_nodes = HashMap::new();
        let mut slots = Vec::new();
        for Assignment { pod, node, .. } in absent {
            let place_on = |id: NodeId| {
                let on = inventory.get(id)?;
                let host = Host { id, node: &on.node, load: loads.get(&id).unwrap_or(&on.load) };
                rules.check(pod, host).ok().map(|()| (id, on, rules.default_gpus(pod, host)))
            };
            let mut place = place_on(*node);
            let full = full_nodes.entry(pod.shape()).or_insert(0);
            while place.is_none() && *full < all_nodes.len() {
                place = place_on(all_nodes[*full]);
                *full += usize::from(place.is_none());
            }
            if let Some((node, on, gpus)) = place {
                loads.entry(node).or_insert_with(|| on.load.clone()).add(pod, gpus);
                slots.push(Assignment::new(pod.clone(), node, gpus));
            }
        }
        slots
    }

    /// Of the nodes that these pods run on.
    fn loads_without(&self, pods: &[Arc<Pod>]) -> HashMap<NodeId, Load> {
        let inventory = self.inventory();
        let uids: HashSet<&str> = pods.iter().map(|pod| &*pod.uid).collect();
        let load_of = |pod: &Arc<Pod>| {
            let node = inventory.resident(&pod.uid)?.node;
            let on = inventory.get(node)?;
            let staying = on.residents.values().filter(|each| !uids.contains(&*each.pod.uid));
            Some((node, Load::of(&on.node, staying)))
        };
        pods.iter().filter_map(load_of).collect()
    }
}
