//! What a workload is entitled to: whose guarantee covers it, and whether its limits let it start.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::bounds::Bound;
use super::load::{Assignment, Resident};
use super::reservations::{Claimant, Purpose, Reservation, Terms};
use super::{CRITICAL_PRIORITY, Snapshot};
use crate::diagnosis::{Diagnosis, WaitsFor};
use crate::tenants::TenantId;
use crate::workload::Workload;
use crate::{Amounts, SpentBudget};

/// Where a workload's members are to go, or nothing if that is not known yet.
pub(crate) type Slots<'a> = &'a [&'a Assignment];

impl Snapshot {
    /// With the lowest tenant as its guarantor that covers it on some nodes.
    pub fn claimant(&self, workload: &Workload) -> Claimant {
        self.claimant_on(workload, &[])
    }

    /// With the lowest tenant as its guarantor that covers it on these nodes.
    pub fn claimant_on(&self, workload: &Workload, slots: Slots) -> Claimant {
        self.claimant_under(workload, self.guarantors(workload, slots).next())
    }

    pub fn claimant_under(&self, workload: &Workload, guarantor: Option<TenantId>) -> Claimant {
        let (quota, pod) = (self.quota(), &workload.pods[0]);
        Claimant {
            key: workload.key.clone(),
            pod: pod.clone(),
            tenant: quota.id_of(pod),
            priority: quota.effective_priority(pod, workload.priority),
            guaranteed_within: guarantor.map(|id| quota.tree().branch(id).subtree.clone()),
            allowance: None,
            is_replacement: workload.is_replacement,
            overuse: quota.overuse_of(pod),
            ends_by: if self.reservations.timed_count() > 0 || !self.bookings.is_empty() {
                self.surely_ends_by(workload, quota.id_of(pod))
            } else {
                None
            },
            turn: self.hooks.orders.then(|| self.turn_of(workload)),
            terms: self.reservations.get(&workload.key).map(|own| own.terms),
            yields_to_all: false,
        }
    }

    /// The tenants whose guarantee covers the workload, from its own up.
    pub fn guarantors(&self, workload: &Workload, slots: Slots) -> impl Iterator<Item = TenantId> {
        let quota = self.quota();
        let path = quota.tree().path(quota.id_of(&workload.pods[0]));
        let can_be_guaranteed = quota.tree().has_guarantees && !self.has_spent_budget(path.clone());
        let placed = (can_be_guaranteed && !slots.is_empty())
            .then(|| self.with_flavors(&workload.demand, slots));
        path.filter(move |id| {
            can_be_guaranteed
                && match &placed {
                    Some(demand) => quota
                        .tree()
                        .branch(*id)
                        .covers(&self.used_and_coming(*id, workload), demand),
                    None => self.may_cover(*id, workload),
                }
        })
    }

    pub fn has_spent_budget(&self, mut path: impl Iterator<Item = TenantId>) -> bool {
        !self.quota().past().tenants.is_empty()
            && path.any(|id| self.quota().spent_budget(id).is_some())
    }

    /// Whether this tenant's guarantee covers the workload on some nodes.
    pub fn may_cover(&self, id: TenantId, workload: &Workload) -> bool {
        self.may_cover_beside(id, workload, self.quota().used(id))
            && self.may_cover_beside(id, workload, &self.used_and_coming(id, workload))
    }

    pub fn may_cover_beside(&self, id: TenantId, workload: &Workload, used: &Amounts) -> bool {
        let tree = self.quota().tree();
        let may_use = |flavor| workload.shapes().any(|pod| tree.flavors.may_host(flavor, pod));
        tree.branch(id).may_cover(used, &workload.demand, may_use)
    }

    /// What is on its way to a tenant counts, or each of its workloads would reclaim the same.
    pub fn used_and_coming(&self, id: TenantId, workload: &Workload) -> Cow<'_, Amounts> {
        let mut used = Cow::Borrowed(self.quota().used(id));
        for (key, other) in
            self.reservations.of_tenants(self.quota().tree().branch(id).subtree.clone())
        {
            if *key != workload.key
                && !matches!(other.terms.purpose, Purpose::Starving | Purpose::Moving)
            {
                used.to_mut().add(other.demand.iter());
            }
        }
        used
    }

    /// A demand with what its pods count for on the flavors of their nodes.
    fn with_flavors(&self, demand: &Amounts, slots: Slots) -> Amounts {
        let (mut all, flavors) = (demand.clone(), &self.quota().tree().flavors);
        for Assignment { pod, node, .. } in slots {
            let on = self.inventory.get(*node);
            all.add(on.into_iter().flat_map(|on| flavors.charge(pod, &on.flavors)));
        }
        all
    }

    /// What the workload would add to its tenant's use on these nodes, with some pods gone.
    pub fn further_demand(&self, workload: &Workload, slots: Slots, gone: &[&Resident]) -> Amounts {
        let account = self.quota().account(self.quota().id_of(&workload.pods[0]));
        let needs = workload.members().iter().flat_map(|pod| pod.needs());
        // The demand already leaves out a claim that had its devices when the pod came in.
        let demanded = needs.filter(|need| need.is_shared() && !need.is_allocated);
        let charged = demanded.filter(|need| account.is_charged_for(&need.key));
        let mut demand = self.with_flavors(&workload.demand, slots);
        for (key, charge) in BTreeMap::from_iter(charged.map(|need| (&need.key, &need.charge))) {
            if gone.iter().flat_map(|each| each.pod.needs()).all(|need| need.key != *key) {
                demand.subtract(charge.iter());
            }
        }
        demand
    }

    /// The limits that the workload would pass on these nodes, with some pods gone, and by how much.
    pub fn exceeded_limits(
        &self,
        workload: &Workload,
        claimant: &Claimant,
        slots: Slots,
        gone: &[&Resident],
    ) -> Vec<(Bound<'_>, u128)> {
        let limits = self.limits_of(claimant, gone);
        if limits.is_empty() || workload.names_its_node() {
            return Vec::new();
        }
        exceeded(limits, &self.further_demand(workload, slots, gone))
    }

    /// The same for its own tenant's guarantee.
    pub fn exceeded_guarantees(
        &self,
        workload: &Workload,
        claimant: &Claimant,
        slots: Slots,
        gone: &[&Resident],
    ) -> Vec<(Bound<'_>, u128)> {
        let demand = self.further_demand(workload, slots, gone);
        let mut bounds = self.guarantees_of(claimant, &demand, gone);
        if slots.is_empty() {
            // Its nodes may yet bring it under a flavor's guarantee.
            let branch = self.quota().tree().branch(claimant.tenant);
            bounds.retain(|bound| branch.flavored_guarantees(bound.key).next().is_none());
        }
        exceeded(bounds, &demand)
    }

    pub fn is_within_limit(&self, workload: &Workload, slots: Slots) -> bool {
        let claimant = self.claimant_on(workload, slots);
        self.stopping_budget(workload, &claimant).is_none()
            && self.exceeded_limits(workload, &claimant, slots, &[]).is_empty()
    }

    /// For the limits that do not depend on its nodes.
    pub fn check_limit(&self, workload: &Workload, claimant: &Claimant) -> Result<(), Diagnosis> {
        let nodes = self.inventory.node_count();
        if let Some(reason) = self.stopping_budget(workload, claimant) {
            // No pod's going would help, so it neither preempts nor holds anything.
            return Err(Diagnosis::saying(
                reason.clone(),
                nodes,
                WaitsFor { tenants: true, ..WaitsFor::default() },
            ));
        }
        let exceeded = self.exceeded_limits(workload, claimant, &[], &[]);
        let Some((bound, _)) = exceeded.first() else { return Ok(()) };
        let needed = self.further_demand(workload, &[], &[]).get(bound.key);
        let reason = bound.explain(self.quota().tree(), claimant, needed);
        Err(Diagnosis::saying(reason, nodes, WaitsFor { quota: true, ..WaitsFor::default() }))
    }

    /// A running gang may still replace its members.
    fn stopping_budget(&self, workload: &Workload, claimant: &Claimant) -> Option<&String> {
        let is_exempt = workload.is_replacement
            || workload.names_its_node()
            || claimant.priority >= CRITICAL_PRIORITY;
        if is_exempt {
            return None;
        }
        self.quota().tree().path(claimant.tenant).find_map(|id| {
            match self.quota().spent_budget(id)? {
                SpentBudget::Stops(reason) => Some(reason),
                SpentBudget::Demotes => None,
            }
        })
    }

    /// Whether some guarantee would cover the workload on these nodes, with some pods gone.
    pub fn is_covered(&self, workload: &Workload, slots: Slots, gone: &[&Resident]) -> bool {
        let (quota, claimant) = (self.quota(), self.claimant_on(workload, slots));
        let demand = self.further_demand(workload, slots, gone);
        quota.tree().path(claimant.tenant).any(|id| {
            let branch = quota.tree().branch(id);
            let mut used = quota.used(id).clone();
            let below = gone.iter().filter(|each| branch.subtree.contains(&each.tenant));
            used.subtract(below.flat_map(|each| quota.charge(each)));
            let ahead = self.reservations.quota_ahead_of(&claimant, branch.subtree.clone());
            used.add(ahead.flat_map(|each| each.demand.iter()));
            branch.covers(&used, &demand)
        })
    }

    pub fn reservation_for(
        &self,
        workload: &Workload,
        purpose: Purpose,
        slots: Slots,
    ) -> Reservation {
        let pod = &workload.pods[0];
        let may_give_way = purpose == Purpose::Replacement
            || (purpose == Purpose::Starving && self.quota().past().is_fair_to_users);
        Reservation {
            terms: Terms {
                purpose,
                seniority: self.reservations.seniority(&workload.key),
                tenant: self.quota().id_of(pod),
                priority: self.quota().effective_priority(pod, workload.priority),
                is_borrowed: may_give_way && !self.is_covered(workload, slots, &[]),
                overuse: self.quota().overuse_of(pod),
                starts_at: None,
                turn: self.turn_of(workload),
                kin: super::kin_of(pod),
            },
            pod: pod.clone(),
            demand: self.with_flavors(&workload.demand, slots),
            slots: slots.iter().map(|each| (each.pod.clone(), each.node)).collect(),
        }
    }
}

fn exceeded<'a>(bounds: Vec<Bound<'a>>, demand: &Amounts) -> Vec<(Bound<'a>, u128)> {
    let with_excess = bounds.into_iter().map(|bound| (bound.excess(demand), bound));
    with_excess.filter(|(excess, _)| *excess > 0).map(|(excess, bound)| (bound, excess)).collect()
}
