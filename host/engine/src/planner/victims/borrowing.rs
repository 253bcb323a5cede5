//! Whether another tenant's pods are borrowed.
//!
//! They are if no guarantee covers them, from their own tenant up to where its path meets the
//! claimant's. A guarantee from there on is one that the two share.

use std::collections::BTreeMap;

use crate::snapshot::{Resident, Snapshot};
use crate::tenants::resource_of_key;
use crate::{Amounts, TenantId};

/// What some pods that are going use, for each tenant with all below it.
#[derive(Default)]
pub(super) struct Departures(BTreeMap<TenantId, Amounts>);

impl Departures {
    pub fn add(&mut self, state: &Snapshot, gone: &Resident) {
        for id in state.quota().tree().path(gone.tenant) {
            self.0.entry(id).or_default().add(state.quota().charge(gone));
        }
    }

    pub fn remove(&mut self, state: &Snapshot, gone: &Resident) {
        for id in state.quota().tree().path(gone.tenant) {
            self.0.entry(id).or_default().subtract(state.quota().charge(gone));
        }
    }

    fn get(&self, id: TenantId, key: &str) -> u128 {
        self.0.get(&id).map_or(0, |amounts| amounts.get(key))
    }
}

pub(super) struct Borrowing<'a> {
    pub state: &'a Snapshot,
    /// The claimant's tenant, or any other whose guarantee and those above it do not count.
    pub claimant: Option<TenantId>,
    /// One pod, or a gang.
    pub pods: &'a [&'a Resident],
    pub leaving: &'a Departures,
    /// Whether the claimant gives up its own lesser pods in order to reclaim. These pods could do the
    /// same in return, so their tenant's lesser pods must not count, or the two would take turns for ever.
    pub is_for_an_exchange: bool,
}

impl Borrowing<'_> {
    /// At each level they must be past some guarantee that they draw on, and past each for a
    /// resource of which the claimant is `short`. `taken` has already been reclaimed.
    pub fn is_borrowed(&self, short: &[String], taken: &Departures) -> bool {
        self.levels().all(|id| {
            let (mut is_named, mut is_past_any) = (false, false);
            for (key, is_past) in self.guarantees(id, taken) {
                if !is_past && short.iter().any(|own| own == resource_of_key(key)) {
                    return false;
                }
                is_named = true;
                is_past_any |= is_past;
            }
            is_past_any || !is_named
        })
    }

    /// How many guarantees they draw on that are not passed.
    pub fn guarantees_used(&self) -> usize {
        let none = Departures::default();
        let at_level = |id| self.guarantees(id, &none).filter(|(_, is_past)| !is_past).count();
        self.levels().map(at_level).sum()
    }

    /// A running gang can be relabelled into several tenants. Only those that have all of it protect it.
    fn levels(&self) -> impl Iterator<Item = TenantId> {
        let tree = self.state.quota().tree();
        let path = self.pods.first().into_iter().flat_map(|first| tree.path(first.tenant));
        let apart = path.take_while(|id| {
            self.claimant.is_none_or(|own| !tree.branch(*id).subtree.contains(&own))
        });
        apart.filter(|id| {
            self.pods.iter().all(|each| tree.branch(*id).subtree.contains(&each.tenant))
        })
    }

    /// The key of each guarantee of a tenant that they draw on, with whether the tenant is past it.
    fn guarantees(&self, id: TenantId, taken: &Departures) -> impl Iterator<Item = (&str, bool)> {
        let quota = self.state.quota();
        let demand = |key: &str| {
            let charges = self.pods.iter().flat_map(|each| quota.charge(each));
            charges.filter(|(own, _)| *own == key).map(|(_, amount)| amount).sum()
        };
        quota.tree().branch(id).guarantees_for(demand).map(move |(key, guaranteed)| {
            let mut going = self.leaving.get(id, key) + taken.get(id, key);
            if self.is_for_an_exchange && self.pods.iter().all(|each| each.tenant == id) {
                let highest = self.pods.iter().map(|each| each.pod.priority).max().unwrap_or(0);
                going += quota.account(id).used_below(highest, key);
            }
            (key, quota.used(id).get(key).saturating_sub(going) > guaranteed)
        })
    }
}
