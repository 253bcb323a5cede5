//! How much a workload may take on each flavor. Unlike its other bounds, that depends on where its members
//! go, so it is a rule about nodes.

use super::reservations::Claimant;
use super::{Resident, Snapshot};
use crate::amounts::charge_of;
use crate::diagnosis::Diagnosis;
use crate::planner::Strategy;
use crate::tenants::{FlavorId, TenantId, flavor_of_key, resource_of_key};
use crate::workload::Workload;
use crate::{NodeState, Pod, tolerates_and_matches};

#[derive(Clone, Debug, Default)]
pub(crate) struct Allowance {
    caps: Vec<Cap>,
    /// For each resource that is guaranteed only on some flavors, those flavors.
    only_on: Vec<(String, Vec<FlavorId>)>,
}

#[derive(Clone, Debug)]
struct Cap {
    flavor: FlavorId,
    resource: String,
    left: u128,
}

impl Allowance {
    pub fn allows(&self, pod: &Pod, flavors: &[FlavorId]) -> bool {
        let is_within =
            |cap: &Cap| !flavors.contains(&cap.flavor) || charge_of(pod, &cap.resource) <= cap.left;
        let is_where_it_must_be = |(resource, allowed): &(String, Vec<FlavorId>)| {
            allowed.iter().any(|own| flavors.contains(own)) || charge_of(pod, resource) == 0
        };
        self.caps.iter().all(is_within) && self.only_on.iter().all(is_where_it_must_be)
    }

    /// For a member that it allows on a node with these flavors.
    pub fn take(&mut self, pod: &Pod, flavors: &[FlavorId]) {
        for cap in self.caps.iter_mut().filter(|cap| flavors.contains(&cap.flavor)) {
            cap.left = cap.left.saturating_sub(charge_of(pod, &cap.resource));
        }
    }

    pub fn give_back(&mut self, pod: &Pod, flavors: &[FlavorId]) {
        for cap in self.caps.iter_mut().filter(|cap| flavors.contains(&cap.flavor)) {
            cap.left += charge_of(pod, &cap.resource);
        }
    }

    fn cap(&mut self, key: &str, left: u128) {
        let resource = resource_of_key(key).to_owned();
        self.caps.extend(flavor_of_key(key).map(|flavor| Cap { flavor, resource, left }));
    }
}

impl Snapshot {
    pub fn has_flavors(&self, claimant: &Claimant) -> bool {
        self.quota().tree().branch(claimant.tenant).has_flavors
    }

    /// How much the workload may take on each flavor. The pods in `may_go` count as gone for limits. In
    /// an exchange they also count as gone for its own tenant's guarantee.
    pub fn allowance(
        &self,
        workload: &Workload,
        claimant: &Claimant,
        may_go: &[&Resident],
        strategy: Strategy,
    ) -> Option<Allowance> {
        if !self.has_flavors(claimant) || workload.names_its_node() {
            return None;
        }
        let mut allowance = Allowance::default();
        for bound in self.limits_of(claimant, may_go) {
            allowance.cap(bound.key, bound.remaining());
        }
        if strategy == Strategy::Exchange {
            self.keep_within_guarantee(&mut allowance, claimant.tenant, workload, may_go);
        } else if let Some(guarantor) = claimant.guarantor() {
            self.keep_within_guarantee(&mut allowance, guarantor, workload, &[]);
        }
        Some(allowance)
    }

    fn keep_within_guarantee(
        &self,
        allowance: &mut Allowance,
        id: TenantId,
        workload: &Workload,
        gone: &[&Resident],
    ) {
        let (quota, demand) = (self.quota(), &workload.demand);
        let branch = quota.tree().branch(id);
        let mut used = self.used_and_coming(id, workload).into_owned();
        let below = gone.iter().filter(|each| branch.subtree.contains(&each.tenant));
        used.subtract(below.flat_map(|each| quota.charge(each)));
        for (resource, anywhere) in branch.guarantees_for(|key| demand.get(key)) {
            let mut flavors = Vec::new();
            for (key, flavor, amount) in branch.flavored_guarantees(resource) {
                allowance.cap(key, amount.saturating_sub(used.get(key)));
                flavors.push(flavor);
            }
            if !flavors.is_empty() && used.get(resource) + demand.get(resource) > anywhere {
                allowance.only_on.push((resource.to_owned(), flavors));
            }
        }
    }

    /// The room under each flavor's limit that has too little for the whole workload, by key.
    pub fn short_flavors(&self, workload: &Workload) -> Vec<(super::Bound<'_>, u128)> {
        let claimant = self.claimant_under(workload, None);
        let flavors = &self.quota().tree().flavors;
        let with_need = self.limits_of(&claimant, &[]).into_iter().filter_map(|bound| {
            let flavor = flavor_of_key(bound.key)?;
            let needed = workload.demand.get(resource_of_key(bound.key));
            let could_use = workload.shapes().any(|pod| flavors.may_host(flavor, pod));
            (could_use && needed > bound.remaining()).then_some((bound, needed))
        });
        with_need.collect()
    }

    /// Gives the figures of the flavors whose limits are in the workload's way.
    pub fn note_short_flavors(&self, workload: &Workload, diagnosis: &mut Diagnosis) {
        let claimant = self.claimant_under(workload, None);
        let short = self.short_flavors(workload);
        for (bound, needed) in &short {
            let mut sentence = bound.explain(self.quota().tree(), &claimant, *needed);
            sentence[..1].make_ascii_uppercase();
            diagnosis.add(&format!("{sentence}."));
            diagnosis.waits_for.flavors.push((bound.key.to_owned(), bound.remaining()));
        }
        let flavors = Vec::from_iter(short.iter().filter_map(|(own, _)| flavor_of_key(own.key)));
        let pool = &self.quota().tree().branch(claimant.tenant).pool;
        let could_host = |on: &NodeState, pod: &Pod| {
            on.flavors.iter().all(|own| !flavors.contains(own))
                && pod.requests.fits_in(&on.node.allocatable)
                && tolerates_and_matches(pod, &on.node)
                && pool.matches(&on.node.labels)
        };
        let has_other_nodes = |pod: &Pod| self.inventory.nodes().any(|(_, on)| could_host(on, pod));
        // An autoscaler would only add more of the flavor.
        if !flavors.is_empty() && !workload.shapes().all(|pod| has_other_nodes(pod)) {
            diagnosis.explanation.lacks_a_node = false;
        }
    }
}
