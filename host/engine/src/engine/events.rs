//! Takes in what happens to nodes, pods and the objects around them.

use std::sync::Arc;

use super::{Engine, waiting_pods};
use crate::diagnosis::Protection;
use crate::relations::is_affected;
use crate::snapshot::{Presence, Resident, with_share_on};
use crate::workload::Workload;
use crate::{
    Assignment, DisruptionBudget, GangSpec, GpuSet, Health, Labels, Membership, Node, NodeId,
    PastUse, Pod, StorageChange, Tenant, Timestamp,
};

impl Engine {
    /// Adds a node, or changes the one of that name.
    pub fn set_node(&mut self, node: Node) {
        let is_newly_booked = self.inventory().id_of(&node.name).is_none()
            && self.snapshot.bookings.includes_node(&node.name);
        if let Some(id) = self.snapshot.inventory.set_node(node) {
            if is_newly_booked {
                self.renumber_bookings();
            }
            self.fair_order.rank_all_again();
            self.offer_node(id);
            // It can add capacity that is lent, or take its pods out of a flavor.
            if self.snapshot.quota().tree().depends_on_nodes() {
                self.offer_quota(None);
            }
            self.reconsider_reservations_on(id);
            self.wake_for_surroundings(|_| true);
        }
    }

    /// Returns the pods that were on it, which the engine forgets.
    pub fn remove_node(&mut self, name: &str) -> Vec<Assignment> {
        let Some(id) = self.inventory().id_of(name) else { return Vec::new() };
        let gone = self.snapshot.inventory.remove_node(name);
        for resident in &gone {
            self.gangs.leave(&resident.pod.uid, resident.evicted_at.is_none());
            self.uncount_for_budgets(&resident.pod.uid);
        }
        if self.snapshot.bookings.includes_node(name) {
            self.renumber_bookings();
        }
        self.fair_order.rank_all_again();
        self.reconsider_reservations_on(id);
        self.wake_for_surroundings(|_| true);
        self.offer_quota(None);
        self.victims_changed();
        gone.into_iter().map(|resident| resident.assignment).collect()
    }

    /// Sets a namespace's labels, or with `None` forgets them.
    pub fn set_namespace(&mut self, name: &str, labels: Option<Labels>) {
        if self.inventory().namespaces().0.get(name) != labels.as_ref() {
            let other_objects = self.snapshot.inventory.change_other_objects();
            let namespaces = &mut Arc::make_mut(&mut other_objects.namespaces).0;
            namespaces.remove(name);
            namespaces.extend(labels.map(|labels| (name.to_owned(), labels)));
            self.wake_for_surroundings(|_| true);
            self.policies_changed();
        }
    }

    /// Replaces them all. A namespace that several list belongs to the first.
    pub fn set_tenants(&mut self, tenants: Vec<Tenant>) {
        let snapshot = &mut self.snapshot;
        snapshot.inventory.set_tenants(tenants);
        snapshot.mean_waits.clear();
        snapshot.reservations.renumber_tenants(snapshot.inventory.quota());
        self.renumber_bookings();
        self.sort_lines_anew();
        self.queue.wake_if(|parked| parked.waits_for.departures() || parked.waits_for.tenants);
        self.policies_changed();
    }

    /// Replaces what the engine knows of past use and spent budgets.
    pub fn set_past(&mut self, past: Arc<PastUse>) {
        let old = self.snapshot.quota().past().clone();
        let old_shares = self.snapshot.quota().past_shares().clone();
        self.snapshot.inventory.set_past(past.clone());
        let shares = self.snapshot.quota().past_shares().iter();
        if !shares.zip(old_shares.iter()).all(|(new, old)| new.has_same_order(old)) {
            self.reconsider_whom_holds_keep_out();
        }
        if old.is_fair_to_users != past.is_fair_to_users {
            self.sort_lines_anew();
        }
        self.fair_order.rank_all_again();
        if old.spent_budgets().ne(past.spent_budgets()) {
            self.queue.wake_if(|parked| parked.waits_for.departures() || parked.waits_for.tenants);
        }
    }

    fn sort_lines_anew(&mut self) {
        let quota = self.snapshot.quota();
        self.queue.set_lines(quota.tree().clone(), quota.past().is_fair_to_users);
        self.fair_order.rank_all_again();
    }

    pub fn change_storage(&mut self, changes: impl IntoIterator<Item = StorageChange>) {
        let storage = &mut self.snapshot.inventory.change_other_objects().storage;
        let mut differs = false;
        for change in changes {
            differs |= storage.apply(change);
        }
        if differs {
            self.wake_for_surroundings(|pod| !pod.claims.is_empty());
        }
    }

    /// Sets a disruption budget, or with `None` forgets it. Reasons name it by its key.
    pub fn set_budget(&mut self, key: String, budget: Option<DisruptionBudget>) {
        if self.snapshot.budgets.get(&key) != budget.as_ref() {
            self.uncounted_namespaces.extend(self.snapshot.budgets.set(key, budget));
            self.note_lapse(Protection::DisruptionBudget);
        }
    }

    /// Says what the gang `namespace/name` needs, and each `namespace/name/GROUP`. `None` forgets it.
    pub fn declare_gang(&mut self, gang: &str, spec: Option<Arc<GangSpec>>) {
        self.gangs.declare(gang, spec);
    }

    /// Queues a pod in place of any of its uid. `not_before` delays it, as after a failed bind.
    pub fn submit(&mut self, pod: Arc<Pod>, not_before: Option<Timestamp>) {
        self.take_out(&pod.uid);
        let pod = self.inventory().as_waiting(pod);
        self.count_for_budgets(&pod, Presence::Absent);
        match self.gangs.wait(&pod, not_before) {
            Some(run) => {
                self.set_reservation(&pod.uid, None);
                self.take_in_member(run, pod, not_before);
            }
            None => self.queue.put(Workload::lone(pod), not_before),
        }
    }

    /// Keeps capacity on a node for another scheduler's pod, from pods of no higher priority.
    pub fn nominate(&mut self, pod: Arc<Pod>, node: String) {
        self.withdraw_nomination(&pod.uid);
        let pod = self.inventory().with_needs(pod, false);
        let nominations = &mut self.snapshot.inventory.change_other_objects().nominations;
        nominations.insert(pod.uid.clone(), (pod, node));
    }

    /// Counts a pod that already runs, whether or not it fits. Without devices it gets some that do.
    pub fn restore(&mut self, pod: Arc<Pod>, node: NodeId, gpus: Option<GpuSet>) {
        let mut pod = self.inventory().with_needs(pod, false);
        if let Some(on) = self.inventory().get(node) {
            pod = with_share_on(pod, &on.node);
        }
        // It may have passed others on the promise of its limit.
        let limit_of =
            |pod: &Pod| self.snapshot.declared_limit(pod, self.snapshot.quota().id_of(pod));
        if let Some(promised) =
            self.inventory().resident(&pod.uid).and_then(|known| limit_of(&known.pod))
            && limit_of(&pod).is_none_or(|own| own > promised)
        {
            Arc::make_mut(&mut pod).time.declared_ms = Some(promised);
        }
        let is_same = |known: &Resident| {
            known.node == node
                && gpus.is_none_or(|gpus| gpus == known.gpus)
                && pod.claims.is_empty()
                && known.pod.differs_only_in_status(&pod)
        };
        if self.inventory().resident(&pod.uid).is_some_and(is_same) {
            return self.update_status(pod, node);
        }
        if !pod.terminating {
            self.gangs.edit(&pod);
        }
        let earlier = self.take_out(&pod.uid);
        self.set_reservation(&pod.uid, None);
        let Some(load) = self.inventory().get(node).map(|state| &state.load) else { return };
        let gpus = gpus.unwrap_or_else(|| load.fullest_gpus(&pod, load.gpus_fitting(&pod)));
        let since = pod.bound_at;
        let mut resident = Resident::new(Assignment::new(pod, node, gpus), since, true);
        if let Some(earlier) = earlier {
            resident.evicted_at = earlier.evicted_at;
            resident.spared_until = earlier.spared_until;
            if earlier.node == node {
                resident.assignment.devices = earlier.assignment.devices;
            }
        }
        self.assign(resident);
    }

    /// No capacity is freed, so no waiting pod need hear of it.
    fn update_status(&mut self, pod: Arc<Pod>, node: NodeId) {
        self.snapshot.inventory.update(&pod.uid, |resident| {
            resident.since = pod.bound_at;
            resident.assignment.pod = pod.clone();
        });
        self.snapshot.inventory.touch(node);
        self.recount_for_budgets(&pod.uid);
        self.confirm(&pod.uid);
    }

    /// Says that a placement has been carried out.
    pub fn confirm(&mut self, uid: &str) {
        let Some(resident) = self.snapshot.inventory.resident(uid) else { return };
        self.gangs.confirm(resident);
        if !resident.is_bound {
            self.check_bookings_on(resident.node);
            self.snapshot.inventory.update(uid, |resident| resident.is_bound = true);
            self.note_lapse(Protection::Unbound);
        }
    }

    /// Forgets a pod in any state, and returns where it was.
    pub fn remove_pod(&mut self, uid: &str) -> Option<Assignment> {
        let released = self.take_out(uid);
        self.set_reservation(uid, None);
        self.histories.remove(uid);
        self.snapshot.advice.remove(uid);
        self.release_place_of(uid);
        released.iter().for_each(|gone| self.note_end(gone));
        released.map(|resident| resident.assignment)
    }

    /// Counts a removed pod towards its gang's minimum.
    pub fn note_success(&mut self, uid: &str, namespace: &str, gang: &Membership) {
        self.gangs.succeed(uid, namespace, gang);
    }

    fn take_out(&mut self, uid: &str) -> Option<Resident> {
        self.queue.remove_workload_of(uid);
        self.withdraw_nomination(uid);
        self.uncount_for_budgets(uid);
        let released = self.snapshot.inventory.release(uid);
        self.gangs.leave(uid, released.as_ref().is_some_and(|own| own.evicted_at.is_none()));
        let released = released?;
        self.fair_order.rank_again(released.tenant);
        self.offer_node(released.node);
        self.offer_quota(Some(released.tenant));
        let gone = &released.pod;
        let has_volumes = |pod: &Pod| !pod.claims.is_empty() || !pod.disks.is_empty();
        self.wake_for_surroundings(|pod| {
            is_affected(pod, gone, true)
                || (has_volumes(pod) && has_volumes(gone))
                || (pod.has_devices_beyond_its_node() && gone.has_devices_beyond_its_node())
        });
        Some(released)
    }

    pub(super) fn assign(&mut self, mut resident: Resident) {
        let pod = resident.pod.clone();
        self.wake_for_surroundings(|waiting| is_affected(waiting, &pod, false));
        resident.gang = self.gangs.place(&resident, resident.is_bound);
        self.count_for_budgets(&pod, presence_of(&resident));
        self.check_bookings_on(resident.node);
        self.snapshot.inventory.assign(resident);
        let tenant = self.snapshot.quota().id_of(&pod);
        self.fair_order.rank_again(tenant);
        if self.snapshot.quota().is_past_a_guarantee(tenant) {
            self.note_lapse(Protection::Guarantee);
        }
        self.victims_changed();
    }

    pub(super) fn withdraw_nomination(&mut self, uid: &str) {
        if !self.inventory().nominations().contains_key(uid) {
            return;
        }
        let withdrawn = self.snapshot.inventory.change_other_objects().nominations.remove(uid);
        if let Some(node) = withdrawn.and_then(|(_, name)| self.inventory().id_of(&name)) {
            self.snapshot.inventory.touch(node);
            self.offer_node(node);
        }
    }

    fn count_for_budgets(&mut self, pod: &Pod, presence: Presence) {
        if self.snapshot.budgets.count(pod, presence) {
            self.note_lapse(Protection::DisruptionBudget);
        }
    }

    fn uncount_for_budgets(&mut self, uid: &str) {
        if self.snapshot.budgets.forget(uid).is_some() {
            self.note_lapse(Protection::DisruptionBudget);
        }
    }

    pub(super) fn recount_for_budgets(&mut self, uid: &str) {
        if let Some(resident) = self.inventory().resident(uid) {
            self.count_for_budgets(&resident.pod.clone(), presence_of(resident));
        }
    }

    /// It takes a pass over all pods, so it is done once for all the budgets that have changed.
    pub(super) fn count_pods_of_new_budgets(&mut self) {
        let namespaces = std::mem::take(&mut self.uncounted_namespaces);
        if namespaces.is_empty() {
            return;
        }
        let placed = self.snapshot.inventory.residents().map(|each| (&each.pod, presence_of(each)));
        let waiting = waiting_pods(&self.queue, &self.gangs).map(|pod| (pod, Presence::Absent));
        for (pod, presence) in placed.chain(waiting) {
            if namespaces.contains(&pod.namespace) {
                self.snapshot.budgets.count(pod, presence);
            }
        }
    }
}

fn presence_of(resident: &Resident) -> Presence {
    match resident.pod.health {
        _ if resident.evicted_at.is_some() => Presence::Evicted,
        Health::Ready | Health::Unknown => Presence::Staying,
        Health::Unready | Health::Pending => Presence::Absent,
    }
}
