//! Past use, added up along the tree, and who has had more than their due by it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use crate::tenants::{TenantId, TenantTree};
use crate::{Amounts, PastUse};

/// How far a tenant, and a user within it, are ahead of others. Each is a place in an order, and is 0 for
/// one that has had less than its due. One that waits while others run gets there in the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Overuse {
    pub tenant: usize,
    pub user: usize,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct PastShare {
    /// Of the tenant's own pods.
    pub directly: Amounts,
    /// With all below it.
    pub in_all: Amounts,
    overuse: usize,
    overuse_of_users: BTreeMap<String, usize>,
}

impl PastShare {
    pub fn overuse(&self, user: &str) -> Overuse {
        Overuse {
            tenant: self.overuse,
            user: self.overuse_of_users.get(user).copied().unwrap_or(0),
        }
    }

    pub fn has_same_order(&self, other: &Self) -> bool {
        (self.overuse, &self.overuse_of_users) == (other.overuse, &other.overuse_of_users)
    }

    /// By id. `share` gives the dominant share of some amounts.
    pub(super) fn of_all(
        past: &PastUse,
        tree: &TenantTree,
        share: impl Fn(&Amounts) -> f64,
    ) -> Vec<Self> {
        let mut all = vec![Self::default(); tree.branches().len()];
        for (name, history) in &past.tenants {
            let Some(own) = tree.id_named(name) else { continue };
            for used in history.users.values() {
                all[own].directly.add(used.iter());
                tree.path(own).for_each(|id| all[id].in_all.add(used.iter()));
            }
            let shares = Vec::from_iter(history.users.values().map(&share));
            let due = shares.iter().sum::<f64>() / shares.len() as f64;
            let keys = Vec::from_iter(shares.into_iter().map(|own| overuse_key(own, due)));
            let users = history.users.keys().cloned().zip(dense_ranks(&keys));
            all[own].overuse_of_users = users.filter(|(_, place)| *place > 0).collect();
        }
        let shares = Vec::from_iter(all.iter().map(|own| share(&own.in_all)));
        for (own, place) in all.iter_mut().zip(dense_ranks(&keys_along_paths(tree, &shares))) {
            own.overuse = place;
        }
        all
    }
}

/// 0 if the share is below its due. Otherwise the share's bits, which sort as the share does.
fn overuse_key(share: f64, due: f64) -> u64 {
    if share >= due { share.to_bits() } else { 0 }
}

/// For each tenant, its key among its siblings, after the keys of all above it.
fn keys_along_paths(tree: &TenantTree, shares: &[f64]) -> Vec<Vec<u64>> {
    let mut of_siblings: HashMap<Option<TenantId>, (f64, f64)> = HashMap::new();
    for (branch, share) in tree.branches().iter().zip(shares) {
        let (all_shares, all_weights) = of_siblings.entry(branch.parent).or_default();
        *all_shares += share;
        *all_weights += branch.tenant.weight;
    }
    let mut paths: Vec<Vec<u64>> = Vec::new();
    for (branch, share) in tree.branches().iter().zip(shares) {
        let (all_shares, all_weights) = of_siblings[&branch.parent];
        let mut path = branch.parent.map_or(Vec::new(), |parent| paths[parent].clone());
        path.push(overuse_key(share / branch.tenant.weight, all_shares / all_weights));
        paths.push(path);
    }
    // Depth alone makes no difference.
    for path in &mut paths {
        while path.pop_if(|key| *key == 0).is_some() {}
    }
    paths
}

/// Each one's place in their order. The least key has the place 0.
fn dense_ranks<T: Default + Ord>(keys: &[T]) -> Vec<usize> {
    let none = T::default();
    let order = Vec::from_iter(BTreeSet::from_iter(keys.iter().chain([&none])));
    keys.iter().map(|own| order.partition_point(|other| *other < own)).collect()
}
