//! Amounts that count only on some nodes.
//!
//! In [`Amounts`], what a pod takes on a flavor's nodes has the *key* `RESOURCE@ID`, beside the plain
//! `RESOURCE` that counts everywhere. So flavors are added up and compared like any other amount.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::amounts::charge_of;
use crate::{Amounts, Labels, Pod, Requirement, Selector};

/// Flavors with the same selector have one id, whatever each tenant calls them.
pub(crate) type FlavorId = usize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Flavor {
    pub name: String,
    pub nodes: Selector,
    pub guaranteed: Amounts,
    pub limit: Amounts,
    pub lending_limit: Amounts,
}

pub(crate) fn resource_of_key(key: &str) -> &str {
    key.split_once('@').map_or(key, |(resource, _)| resource)
}

pub(crate) fn flavor_of_key(key: &str) -> Option<FlavorId> {
    key.split_once('@')?.1.parse().ok()
}

/// Those of all tenants, by id.
#[derive(Clone, Debug, Default)]
pub(crate) struct Flavors(Vec<KnownFlavor>);

#[derive(Clone, Debug)]
struct KnownFlavor {
    nodes: Selector,
    /// By resource, for each that some tenant names.
    keys: BTreeMap<String, String>,
}

impl Flavors {
    pub(super) fn id_for(&mut self, nodes: &Selector) -> FlavorId {
        self.0.iter().position(|known| known.nodes == *nodes).unwrap_or_else(|| {
            self.0.push(KnownFlavor { nodes: nodes.clone(), keys: BTreeMap::new() });
            self.0.len() - 1
        })
    }

    /// Adds a flavor's amounts to `all`, under their keys.
    pub(super) fn add_to(&mut self, all: &mut Amounts, id: FlavorId, amounts: &Amounts) {
        for (resource, amount) in amounts.iter() {
            let keys = &mut self.0[id].keys;
            all.set(keys.entry(resource.into()).or_insert(format!("{resource}@{id}")), amount);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of_node(&self, labels: &Labels) -> Vec<FlavorId> {
        (0..self.0.len()).filter(|id| self.0[*id].nodes.matches(labels)).collect()
    }

    /// Each resource that these flavors count, with its key.
    pub fn keys<'a>(&'a self, ids: &'a [FlavorId]) -> impl Iterator<Item = (&'a str, &'a str)> {
        let keys = ids.iter().filter_map(|id| self.0.get(*id)).flat_map(|known| &known.keys);
        keys.map(|(resource, key)| (resource.as_str(), key.as_str()))
    }

    /// What a pod counts for under the keys of a node's flavors.
    pub fn charge<'a>(
        &'a self,
        pod: &'a Pod,
        ids: &'a [FlavorId],
    ) -> impl Iterator<Item = (&'a str, u128)> {
        self.keys(ids).map(|(resource, key)| (key, charge_of(pod, resource)))
    }

    /// False only if the pod's node affinity contradicts the flavor's labels.
    pub fn may_host(&self, id: FlavorId, pod: &Pod) -> bool {
        let agrees = |wanted: &Requirement| {
            let on_key = self.0[id].nodes.0.iter().filter(|own| own.key == wanted.key);
            on_key
                .flat_map(|own| own.values.first())
                .all(|value| wanted.matches(&Labels::from([(wanted.key.clone(), value.clone())])))
        };
        let required = pod.affinity.required.as_ref();
        pod.affinity.selector.iter().all(agrees)
            && required.is_none_or(|terms| {
                terms.iter().any(|term| term.match_expressions.iter().all(agrees))
            })
    }
}
