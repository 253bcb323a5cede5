//! Kueue's resource groups, as guarantees and limits.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::Labels;
use berth_files::InputError;
use berth_objects::amount_of;
use berth_quantity::Quantity;
use serde::Deserialize;

use crate::draft::{Draft, Flavor};
use crate::foreign::Foreign;

/// Each ResourceFlavor's node labels, by its name.
pub(super) type Flavors = BTreeMap<String, Labels>;

#[derive(Deserialize)]
struct ResourceGroup {
    flavors: Vec<FlavorQuotas>,
}

#[derive(Deserialize)]
struct FlavorQuotas {
    name: String,
    resources: Vec<ResourceQuota>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceQuota {
    name: String,
    nominal_quota: Quantity,
    borrowing_limit: Option<Quantity>,
    lending_limit: Option<Quantity>,
}

/// Of one resource on one set of nodes.
#[derive(Clone, Default)]
struct Share {
    flavor: String,
    nominal: u128,
    borrowing_limit: Option<u128>,
    never_lent: u128,
}

/// By resource, and then by node labels, since to berth two flavors with the same labels are one.
#[derive(Clone, Default)]
pub(super) struct Quotas(BTreeMap<String, BTreeMap<Labels, Share>>);

impl Quotas {
    pub fn take(object: &mut Foreign, flavors: &Flavors) -> Result<Self, InputError> {
        let groups: Vec<ResourceGroup> = object.take("resourceGroups")?.unwrap_or_default();
        let mut quotas = Self::default();
        for FlavorQuotas { name: flavor, resources } in
            groups.into_iter().flat_map(|own| own.flavors)
        {
            let labels = flavors.get(&flavor).cloned().unwrap_or_else(|| {
                object.note(format_args!("the ResourceFlavor {flavor} is not in the input, so its quota counts on all nodes"));
                Labels::new()
            });
            for quota in resources {
                let amount = |quantity: Quantity| amount_of(&quota.name, quantity);
                let first =
                    Share { flavor: flavor.clone(), borrowing_limit: Some(0), ..Share::default() };
                let shares = quotas.0.entry(quota.name.clone()).or_default();
                let share = shares.entry(labels.clone()).or_insert(first);
                let nominal = amount(quota.nominal_quota);
                share.nominal += nominal;
                share.never_lent +=
                    quota.lending_limit.map_or(0, |lent| nominal.saturating_sub(amount(lent)));
                let limits = share.borrowing_limit.zip(quota.borrowing_limit);
                share.borrowing_limit = limits.map(|(earlier, more)| earlier + amount(more));
            }
        }
        Ok(quotas)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add_nominal(&mut self, member: &Self) {
        for (resource, shares) in &member.0 {
            for (labels, Share { flavor, nominal, .. }) in shares {
                let first = || Share { flavor: flavor.clone(), ..Share::default() };
                let own = self.0.entry(resource.clone()).or_default();
                own.entry(labels.clone()).or_insert_with(first).nominal += nominal;
            }
        }
    }

    pub fn write_to(&self, draft: &mut Draft) {
        // At the top there is nobody to borrow from.
        let is_at_top = draft.parent.is_none();
        let limit = |share: &Share| {
            if is_at_top {
                Some(share.nominal)
            } else {
                share.borrowing_limit.map(|more| share.nominal + more)
            }
        };
        for (resource, shares) in &self.0 {
            for (labels, share) in shares.iter().filter(|(labels, _)| !labels.is_empty()) {
                let quota = &mut flavor_in(draft, &share.flavor, labels).quota;
                quota.guaranteed.set(resource, share.nominal);
                if let Some(most) = limit(share) {
                    quota.limit.set(resource, most);
                }
                if share.never_lent > 0 {
                    quota.lending_limit.set(resource, share.nominal - share.never_lent);
                }
            }
            // A Tenant's plain amounts count on all nodes, those of its flavors too.
            let quota = &mut draft.quota;
            if let Some(most) = shares.values().map(limit).sum() {
                quota.limit.set(resource, most);
            }
            if let Some(anywhere) = shares.get(&Labels::new()) {
                let total: u128 = shares.values().map(|share| share.nominal).sum();
                quota.guaranteed.set(resource, total);
                if anywhere.never_lent > 0 {
                    quota.lending_limit.set(resource, total - anywhere.never_lent);
                }
            }
        }
    }

    /// A ClusterQueue can use only the flavors that it lists, while a Tenant can use any node.
    pub fn keep_to_own_flavors(&self, draft: &mut Draft, flavors: &Flavors) {
        let own = BTreeSet::from_iter(self.0.values().flat_map(BTreeMap::keys));
        if let [only] = Vec::from_iter(own)[..] {
            draft.node_selector.clone_from(only);
            return;
        }
        for (resource, shares) in &self.0 {
            for (name, labels) in flavors {
                if shares.keys().all(|own| exclude_each_other(own, labels)) {
                    flavor_in(draft, name, labels).quota.limit.set(resource, 0);
                }
            }
        }
    }
}

fn exclude_each_other(a: &Labels, b: &Labels) -> bool {
    a.iter().any(|(key, value)| b.get(key).is_some_and(|other| other != value))
}

fn flavor_in<'a>(draft: &'a mut Draft, name: &str, labels: &Labels) -> &'a mut Flavor {
    let flavors = &mut draft.flavors;
    let at = flavors.iter().position(|own| own.node_selector == *labels).unwrap_or_else(|| {
        flavors.push(Flavor {
            name: name.into(),
            node_selector: labels.clone(),
            ..Flavor::default()
        });
        flavors.len() - 1
    });
    &mut flavors[at]
}
