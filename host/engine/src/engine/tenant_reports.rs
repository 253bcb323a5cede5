//! How each tenant stands.

use super::Engine;
use crate::tenants::{FlavorId, flavor_of_key, resource_of_key};
use crate::{Amounts, Branch, TenantId};

/// Its amounts include those of all below it.
#[derive(Debug)]
pub struct TenantReport<'a> {
    pub branch: &'a Branch,
    /// How many tenants are above it.
    pub depth: usize,
    /// On any node.
    pub total: FlavorReport<'a>,
    /// Its own flavors, and those that its children's guarantees give it.
    pub flavors: Vec<FlavorReport<'a>>,
    /// Its greatest part of any of the cluster's resources, from 0 to 1.
    pub share: f64,
    /// The same for its past use.
    pub past_share: f64,
}

#[derive(Debug)]
pub struct FlavorReport<'a> {
    /// Empty for a tenant's total.
    pub name: &'a str,
    /// Equal for two tenants' flavors that have the same nodes.
    pub id: Option<FlavorId>,
    /// With its children's, if theirs is more.
    pub guaranteed: Amounts,
    /// What it states itself, and what its children do together.
    pub own_guarantee: Amounts,
    pub children_guarantee: Amounts,
    /// Those of all tenants at the top together.
    pub all_guarantees: Amounts,
    pub limit: Amounts,
    /// What the nodes have.
    pub capacity: Amounts,
    pub used: Amounts,
    /// What it uses beyond its guarantee.
    pub borrowed: Amounts,
    /// The part of `used` that its children's guarantees do not cover.
    pub borrowed_within: Amounts,
    /// What its queued pods ask for. For a flavor, those that could run on it.
    pub waiting: Amounts,
}

/// The amounts of one flavor under their plain names, or with `None` those that count everywhere.
fn part(amounts: &Amounts, flavor: Option<FlavorId>) -> Amounts {
    let own = amounts.iter().filter(|(key, _)| flavor_of_key(key) == flavor);
    own.map(|(key, amount)| (resource_of_key(key), amount)).collect()
}

impl Engine {
    /// In order of id, so each comes just before those below it.
    pub fn tenant_reports(&self) -> Vec<TenantReport<'_>> {
        let (quota, tree) = (self.snapshot.quota(), self.snapshot.quota().tree());
        let mut all_guarantees = Amounts::default();
        let mut covered_below = vec![Amounts::default(); tree.branches().len()];
        for (id, branch) in tree.branches().iter().enumerate() {
            let covered =
                branch.guaranteed.iter().map(|(key, own)| (key, own.min(quota.used(id).get(key))));
            match branch.parent {
                Some(parent) => covered_below[parent].add(covered),
                None => all_guarantees.add(branch.guaranteed.iter()),
            }
        }
        let report = |(id, covered)| self.report_on(id, covered, &all_guarantees);
        let mut reports = Vec::from_iter(covered_below.iter().enumerate().map(report));
        for workload in self.queue.workloads() {
            let demand = Amounts::of(workload.pods.iter().map(|pod| &**pod));
            let may_use = |flavor| workload.shapes().any(|pod| tree.flavors.may_host(flavor, pod));
            for id in tree.path(quota.id_of(&workload.pods[0])) {
                let TenantReport { total, flavors, .. } = &mut reports[id];
                for report in
                    flavors.iter_mut().chain([total]).filter(|own| own.id.is_none_or(may_use))
                {
                    report.waiting.add(demand.iter());
                }
            }
        }
        reports
    }

    fn report_on(
        &self,
        id: TenantId,
        covered_below: &Amounts,
        all_guarantees: &Amounts,
    ) -> TenantReport<'_> {
        let (quota, tree) = (self.snapshot.quota(), self.snapshot.quota().tree());
        let (branch, used) = (tree.branch(id), quota.used(id));
        let (borrowed, mut borrowed_within) = (branch.borrowed(used), used.clone());
        borrowed_within.subtract(covered_below.iter());
        let report = |flavor: Option<FlavorId>| FlavorReport {
            name: flavor.map_or("", |own| tree.flavor_name(id, own)),
            id: flavor,
            guaranteed: part(&branch.guaranteed, flavor),
            own_guarantee: part(&branch.own_guarantee, flavor),
            children_guarantee: part(&branch.children_guarantee, flavor),
            all_guarantees: part(all_guarantees, flavor),
            borrowed_within: part(&borrowed_within, flavor),
            limit: part(&branch.limit, flavor),
            capacity: part(quota.capacity(), flavor),
            used: part(used, flavor),
            borrowed: part(&borrowed, flavor),
            waiting: Amounts::default(),
        };
        let mut flavors = Vec::new();
        let inherited = branch.children_guarantee.iter().filter_map(|(key, _)| flavor_of_key(key));
        for flavor in branch.flavor_ids.iter().copied().chain(inherited) {
            if !flavors.contains(&flavor) {
                flavors.push(flavor);
            }
        }
        TenantReport {
            branch,
            depth: tree.path(id).count() - 1,
            total: report(None),
            flavors: flavors.into_iter().map(Some).map(report).collect(),
            share: quota.share(used.iter()),
            past_share: quota.share(quota.past_shares()[id].in_all.iter()),
        }
    }
}
