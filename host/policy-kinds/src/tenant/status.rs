//! A Tenant's status.

use std::collections::BTreeMap;

use berth_engine::{Amounts, Engine, FlavorReport, GPU_RESOURCE, TenantId, TenantReport};
use berth_objects::{Condition, written_amount, written_amounts};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DEVICES, Tenants};

/// As quantities, by resource.
type Written = BTreeMap<String, String>;

/// Its amounts include those of the tenants below it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TenantStatus {
    /// The generation of the Tenant that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<u64>,
    /// The guarantee in force: the tenant's own, or the sum of its children's if that is more.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub guaranteed: Written,
    /// What the bound pods of the tenant and of those below it request.
    pub used: Written,
    /// How much the tenant uses beyond its guarantee.
    pub borrowed: Written,
    /// The parts of `borrowed` that the guarantee of a tenant above covers, by that tenant's name.
    /// The rest is borrowed from the cluster.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub borrowed_from: BTreeMap<String, Written>,
    /// What the queued pods of the tenant and of those below it request.
    pub waiting: Written,
    /// The tenant's quota and use in each flavor.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flavors: Vec<FlavorStatus>,
    /// The tenant's fair share: the greatest part that it uses of any of the cluster's resources,
    /// in percent.
    pub share_percent: u64,
    /// The tenant's mean share in the past, in percent. It is present only with
    /// --fair-share-half-life.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub past_share_percent: Option<u64>,
    /// How much of its budget for this period the tenant has spent, in percent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_percent: Option<u64>,
    /// Ready is false if something is wrong with the Tenant. Attainable is present only if the
    /// quota cannot be met, as when guarantees add up to more than the cluster has.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FlavorStatus {
    pub name: String,
    /// The guarantee in force in this flavor: the tenant's own, or the sum of its children's if
    /// that is more.
    pub guaranteed: Written,
    /// The most that the tenant may use in this flavor.
    pub limit: Written,
    /// What the tenant's bound pods request in this flavor.
    pub used: Written,
    /// How much the tenant uses beyond its guarantee in this flavor.
    pub borrowed: Written,
    /// The parts of `borrowed` that the guarantee of a tenant above covers, by that tenant's name.
    pub borrowed_from: BTreeMap<String, Written>,
}

/// By name. The engine must have these tenants.
pub fn tenant_status(tenants: &Tenants, engine: &Engine) -> BTreeMap<String, TenantStatus> {
    let reports = engine.tenant_reports();
    let past = engine.inventory().quota().past();
    let standings = Standings { tenants, reports: &reports };
    let status = |(id, report): (TenantId, &TenantReport)| {
        let (name, total) = (&report.branch.tenant.name, &report.total);
        let percent = |share: f64| (100.0 * share).round() as u64;
        let status = TenantStatus {
            observed_generation: None,
            guaranteed: written_amounts(&total.guaranteed),
            used: written_amounts(&total.used),
            borrowed: written_amounts(&total.borrowed),
            borrowed_from: standings.lenders(id, total),
            waiting: written_amounts(&total.waiting),
            flavors: standings.flavors(id),
            share_percent: percent(report.share),
            past_share_percent: past.is_fair_to_users.then(|| percent(report.past_share)),
            budget_percent: past.tenants.get(name).and_then(|own| own.budget_percent),
            conditions: [standings.ready(id)]
                .into_iter()
                .chain(standings.unattainable(id))
                .collect(),
        };
        (name.clone(), status)
    };
    reports.iter().enumerate().map(status).collect()
}

struct Standings<'a> {
    tenants: &'a Tenants,
    /// By id.
    reports: &'a [TenantReport<'a>],
}

impl Standings<'_> {
    /// A tenant's report on the same nodes as another's.
    fn same_flavor_of(&self, id: TenantId, other: &FlavorReport) -> Option<&FlavorReport<'_>> {
        let TenantReport { total, flavors, .. } = &self.reports[id];
        flavors.iter().chain([total]).find(|own| own.id == other.id)
    }

    fn flavors(&self, id: TenantId) -> Vec<FlavorStatus> {
        let report = &self.reports[id];
        let status = |name: &str, own: &FlavorReport| FlavorStatus {
            name: name.into(),
            guaranteed: written_amounts(&own.guaranteed),
            limit: written_amounts(&own.limit),
            used: written_amounts(&own.used),
            borrowed: written_amounts(&own.borrowed),
            borrowed_from: self.lenders(id, own),
        };
        let mut all = Vec::from_iter(report.flavors.iter().map(|own| status(own.name, own)));
        for flavor in self.tenants.get(id).flavors.iter().filter(|own| own.node_selector.is_empty())
        {
            let resource = flavor.device_resource().unwrap_or_default();
            let mut own = status(&flavor.name, &report.total);
            let amounts = [&mut own.guaranteed, &mut own.limit, &mut own.used, &mut own.borrowed];
            for amounts in amounts.into_iter().chain(own.borrowed_from.values_mut()) {
                *amounts = amounts
                    .remove(&resource)
                    .map(|own| (DEVICES.into(), own))
                    .into_iter()
                    .collect();
            }
            own.borrowed_from.retain(|_, amounts| !amounts.is_empty());
            all.push(own);
        }
        all
    }

    /// What a tenant above borrows itself is divided among those below it, by what each borrows.
    fn lenders(&self, id: TenantId, own: &FlavorReport) -> BTreeMap<String, Written> {
        let (tree, mut lenders) = (self.tenants.tree(), BTreeMap::<String, Written>::new());
        for (resource, mut left) in own.borrowed.iter() {
            for above in tree.path(id).skip(1) {
                let Some(report) = self.same_flavor_of(above, own) else { continue };
                let Some(guaranteed) = report.guaranteed.stated(resource) else { continue };
                let beyond = report.used.get(resource).saturating_sub(guaranteed);
                let borrowed_below = report.borrowed_within.get(resource).max(1);
                let passed_on = left.min(left.saturating_mul(beyond) / borrowed_below);
                if passed_on < left {
                    let amounts = lenders.entry(self.tenants.get(above).name.clone()).or_default();
                    amounts.insert(resource.into(), written_amount(resource, left - passed_on));
                }
                left = passed_on;
            }
        }
        lenders
    }

    fn ready(&self, id: TenantId) -> Condition {
        match (self.tenants.get(id).check(), self.tenants.fault(id)) {
            (Err(error), _) => Condition::not_ready("InvalidSpec", error),
            (Ok(()), Some((reason, message))) => Condition::not_ready(reason, message),
            (Ok(()), None) => Condition::ready("InForce"),
        }
    }

    /// Such a Tenant is in force all the same, since its nodes may yet come.
    fn unattainable(&self, id: TenantId) -> Option<Condition> {
        let TenantReport { total, flavors, .. } = &self.reports[id];
        let (reason, message) =
            [total].into_iter().chain(flavors).find_map(|own| self.why_unattainable(id, own))?;
        Some(Condition::not_ready(reason, message).of_type("Attainable"))
    }

    fn why_unattainable(&self, id: TenantId, own: &FlavorReport) -> Option<(&'static str, String)> {
        let place = own.id.map_or(String::new(), |_| format!(" on flavor {}", own.name));
        let user_limit =
            self.reports[id].branch.tenant.user_limit.iter().filter(|_| own.id.is_none());
        let mut named = own.own_guarantee.iter().chain(own.limit.iter()).chain(user_limit);
        if let Some((resource, _)) =
            named.find(|(name, _)| *name != "pods" && own.capacity.get(name) == 0)
        {
            let is_a_model = resource != GPU_RESOURCE && resource.starts_with("nvidia.com/");
            let advice = if is_a_model { "; for one model of GPU, use a flavor" } else { "" };
            return Some(("UnknownResource", format!("no node has {resource}{place}{advice}")));
        }
        let too_much = |whose: &str, sum: &Amounts, within: &Amounts, of_what: &str| {
            let (resource, amount) = sum.iter().find(|(name, amount)| {
                own.guaranteed.get(name) > 0
                    && within.stated(name).is_some_and(|most| *amount > most)
            })?;
            let [amount, most] =
                [amount, within.get(resource)].map(|each| written_amount(resource, each));
            Some(format!("{whose} come to {amount} {resource}{place}, and {of_what} {most}"))
        };
        let parent = self.reports[id].branch.parent;
        let above = parent.and_then(|parent| {
            Some((&self.tenants.get(parent).name, self.same_flavor_of(parent, own)?))
        });
        let of_parent = above.and_then(|(name, parent)| {
            let whose = format!("the guarantees of the children of {name}");
            too_much(&whose, &parent.children_guarantee, &parent.own_guarantee, "its own is")
                .or_else(|| {
                    too_much(&whose, &parent.children_guarantee, &parent.limit, "its limit is")
                })
        });
        let of_cluster =
            || too_much("all guarantees", &own.all_guarantees, &own.capacity, "the nodes have");
        of_parent
            .map(|message| ("ExceedsParent", message))
            .or_else(|| Some(("ExceedsCluster", of_cluster()?)))
    }
}
