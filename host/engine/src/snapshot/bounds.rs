//! The limits that a workload must stay within, at every level of the tree, and by how much it would not.

use super::reservations::{Claimant, Purpose, Reservation};
use super::{Resident, Snapshot};
use crate::amounts::written;
use crate::tenants::{TenantId, flavor_of_key, resource_of_key};
use crate::workload::Key;
use crate::{Amounts, TenantTree};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BoundKind {
    Limit(TenantId),
    UserLimit(TenantId),
    /// The cluster's capacity, less what other tenants do not lend.
    Unlent,
    /// Only a workload that evicts its tenant's own pods, in order to reclaim, is held to this.
    Guarantee(TenantId),
}

impl BoundKind {
    /// `None` for the whole cluster.
    pub fn tenant(self) -> Option<TenantId> {
        match self {
            Self::Limit(id) | Self::UserLimit(id) | Self::Guarantee(id) => Some(id),
            Self::Unlent => None,
        }
    }
}

/// One amount that a claimant's pods count against.
#[derive(Clone, Debug)]
pub(crate) struct Bound<'a> {
    pub kind: BoundKind,
    pub key: &'a str,
    amount: u128,
    used: u128,
    /// For workloads that are ahead of the claimant.
    reserved: u128,
    /// Idle, and kept by tenants that do not lend it.
    unlent: u128,
}

impl Bound<'_> {
    pub fn remaining(&self) -> u128 {
        self.amount.saturating_sub(self.taken())
    }

    fn taken(&self) -> u128 {
        self.used + self.reserved + self.unlent
    }

    /// By how much a demand would pass it. One that takes nothing of it never does.
    pub fn excess(&self, demand: &Amounts) -> u128 {
        match demand.get(self.key) {
            0 => 0,
            needed => (self.taken() + needed).saturating_sub(self.amount),
        }
    }

    /// How much it frees if a pod goes.
    pub fn freed_by(&self, state: &Snapshot, claimant: &Claimant, gone: &Resident) -> u128 {
        let quota = state.quota();
        let is_below = |id: TenantId| quota.tree().branch(id).subtree.contains(&gone.tenant);
        let is_counted = match self.kind {
            BoundKind::Limit(id) | BoundKind::Guarantee(id) => is_below(id),
            BoundKind::UserLimit(id) => is_below(id) && gone.pod.user() == claimant.user(),
            BoundKind::Unlent => true,
        };
        let charged = quota.charge(gone).filter(|(key, _)| is_counted && *key == self.key);
        charged.map(|(_, amount)| amount).sum()
    }

    /// Why a workload that needs so much cannot have it.
    pub fn explain(&self, tree: &TenantTree, claimant: &Claimant, needed: u128) -> String {
        let resource = resource_of_key(self.key);
        let shown = |amount| written(resource, amount);
        let (id, user) = match self.kind {
            BoundKind::Limit(id) | BoundKind::Guarantee(id) => (id, String::new()),
            BoundKind::UserLimit(id) => (id, format!("user {} in ", claimant.user())),
            BoundKind::Unlent => (claimant.tenant, String::new()),
        };
        let who = format!("{user}tenant {}", tree.branch(id).tenant.name);
        let what = match flavor_of_key(self.key) {
            Some(flavor) => format!("{resource} on flavor {}", tree.flavor_name(id, flavor)),
            None => resource.to_owned(),
        };
        let (amount, used, unlent) = (shown(self.amount), shown(self.used), shown(self.unlent));
        let held = match self.reserved {
            0 => String::new(),
            reserved => format!(" and holds {}", shown(reserved)),
        };
        if self.kind == BoundKind::Unlent {
            return format!(
                "other tenants do not lend {unlent} {what}: the cluster uses {used}{held} of {amount}, and this needs {}",
                shown(needed)
            );
        }
        // A gang may put some of its members on other flavors.
        if needed > self.amount
            && (flavor_of_key(self.key).is_none() || claimant.pod.gang.is_none())
        {
            return format!(
                "it asks for more {what} than the whole limit of {who}: {} of {amount}",
                shown(needed)
            );
        }
        let kept = match self.unlent {
            0 => String::new(),
            _ => format!(", other teams in it do not lend {unlent}"),
        };
        format!(
            "{who} would pass its limit of {what}: it uses {used}{held} of {amount}{kept}, and this needs {}",
            shown(needed)
        )
    }
}

impl Snapshot {
    /// From the claimant's own tenant up, with some pods gone.
    pub fn limits_of(&self, claimant: &Claimant, gone: &[&Resident]) -> Vec<Bound<'_>> {
        let (quota, tree) = (self.quota(), self.quota().tree());
        let mut bounds = Vec::new();
        let mut unlent = quota.account(claimant.tenant).kept_idle_below.clone();
        for id in tree.path(claimant.tenant) {
            let (branch, account) = (tree.branch(id), quota.account(id));
            for (key, amount) in branch.limit.iter() {
                let bound = self.bound(BoundKind::Limit(id), claimant, key, amount);
                // A plain limit counts what is kept on flavors too.
                let on_flavors =
                    unlent.iter().filter(|(own, _)| *own != key && resource_of_key(own) == key);
                bounds.push(Bound {
                    used: account.used.get(key),
                    unlent: unlent.get(key).max(on_flavors.map(|(_, amount)| amount).sum()),
                    ..bound
                });
            }
            for (key, amount) in branch.tenant.user_limit.iter() {
                let bound = self.bound(BoundKind::UserLimit(id), claimant, key, amount);
                bounds.push(Bound { used: account.used_by(claimant.user()).get(key), ..bound });
            }
            // A workload that could reclaim from this tenant's siblings borrows nothing of theirs.
            let is_covered_here =
                claimant.guarantor().is_some_and(|own| branch.subtree.contains(&own));
            if tree.has_lending_limits && !is_covered_here {
                let above = branch.parent.map_or(quota.cluster(), |parent| quota.account(parent));
                unlent.add(above.kept_idle_below.iter());
                unlent.subtract(account.kept_idle.iter());
            }
        }
        for (key, capacity) in quota.capacity().iter().filter(|(key, _)| unlent.get(key) > 0) {
            let bound = self.bound(BoundKind::Unlent, claimant, key, capacity);
            bounds.push(Bound {
                used: quota.cluster().used.get(key),
                unlent: unlent.get(key),
                ..bound
            });
        }
        self.take_away(&mut bounds, claimant, gone);
        bounds
    }

    /// Those of the claimant's own tenant that a demand draws on, with some pods gone.
    pub fn guarantees_of(
        &self,
        claimant: &Claimant,
        demand: &Amounts,
        gone: &[&Resident],
    ) -> Vec<Bound<'_>> {
        let (id, quota) = (claimant.tenant, self.quota());
        let drawn_on = quota.tree().branch(id).guarantees_for(|key| demand.get(key));
        let mut bounds = Vec::from_iter(drawn_on.map(|(key, amount)| Bound {
            used: quota.used(id).get(key),
            ..self.bound(BoundKind::Guarantee(id), claimant, key, amount)
        }));
        self.take_away(&mut bounds, claimant, gone);
        bounds
    }

    /// With what is reserved, and nothing else counted yet.
    fn bound<'a>(
        &self,
        kind: BoundKind,
        claimant: &Claimant,
        key: &'a str,
        amount: u128,
    ) -> Bound<'a> {
        let tree = self.quota().tree();
        let tenants = kind.tenant().map_or(0..TenantId::MAX, |id| tree.branch(id).subtree.clone());
        let is_counted = |other: &&Reservation| {
            !matches!(kind, BoundKind::UserLimit(_)) || other.pod.user() == claimant.user()
        };
        // What a lesser pod has reclaimed from other teams is not for its fellows to borrow.
        let is_shared = kind.tenant() != Some(claimant.tenant);
        let is_ahead = |(key, other): &(&Key, &Reservation)| {
            **key != claimant.key
                && (other.terms.keep_out(claimant)
                    || (is_shared
                        && other.terms.purpose == Purpose::Preempting
                        && !claimant.is_guaranteed()))
        };
        let ahead = self.reservations.of_tenants(tenants).filter(is_ahead);
        let ahead = ahead.map(|(_, other)| other).filter(is_counted);
        let reserved = ahead.map(|other| other.demand.get(key)).sum();
        Bound { kind, key, amount, used: 0, reserved, unlent: 0 }
    }

    fn take_away(&self, bounds: &mut [Bound], claimant: &Claimant, gone: &[&Resident]) {
        for bound in bounds {
            let freed = gone.iter().map(|each| bound.freed_by(self, claimant, each)).sum();
            bound.used = bound.used.saturating_sub(freed);
        }
    }
}
