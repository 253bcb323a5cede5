//! Which of a tenant's guarantees a demand draws on, and whether they cover it.
//!
//! The same test lets a workload reclaim and, once it runs, shields it from being reclaimed, so two
//! tenants cannot take turns.

use super::{Branch, FlavorId, flavor_of_key, resource_of_key};
use crate::Amounts;

impl Branch {
    /// The key and the amount of each guarantee that a demand draws on. `demand` gives its amount for a key.
    ///
    /// On a flavor's nodes, the flavor's guarantee stands in place of the plain one. A resource that is
    /// guaranteed only in flavors has a guarantee of 0 elsewhere.
    pub(crate) fn guarantees_for(
        &self,
        demand: impl Fn(&str) -> u128,
    ) -> impl Iterator<Item = (&str, u128)> {
        let unguaranteed = self.only_in_flavors.iter().map(|resource| (resource.as_str(), 0));
        self.guaranteed.iter().chain(unguaranteed).filter(move |(key, _)| {
            let in_flavors = self.flavored_guarantees(key).map(|(key, ..)| demand(key));
            demand(key) > in_flavors.sum()
        })
    }

    /// The key, the flavor and the amount of each guarantee of a resource in a flavor.
    pub(crate) fn flavored_guarantees<'a>(
        &'a self,
        resource: &str,
    ) -> impl Iterator<Item = (&'a str, FlavorId, u128)> {
        let all = self.guaranteed.iter().filter(|_| self.has_flavors);
        let of_resource = all.filter(move |(key, _)| resource_of_key(key) == resource);
        of_resource.filter_map(|(key, amount)| Some((key, flavor_of_key(key)?, amount)))
    }

    /// For a demand with the keys of its nodes' flavors. It must draw on some guarantee.
    pub(crate) fn covers(&self, used: &Amounts, demand: &Amounts) -> bool {
        let mut drawn_on = self.guarantees_for(|key| demand.get(key)).peekable();
        drawn_on.peek().is_some()
            && drawn_on.all(|(key, amount)| used.get(key) + demand.get(key) <= amount)
    }

    /// Whether there is any way to place a plain demand on the flavors that it `may_use`, so that it
    /// is covered. Without flavors this is [`Self::covers`].
    pub(crate) fn may_cover(
        &self,
        used: &Amounts,
        demand: &Amounts,
        may_use: impl Fn(FlavorId) -> bool,
    ) -> bool {
        let mut drawn_on = self.guarantees_for(|key| demand.get(key)).peekable();
        drawn_on.peek().is_some()
            && drawn_on.all(|(resource, amount)| {
                let usable = self.flavored_guarantees(resource).filter(|(_, id, _)| may_use(*id));
                let in_flavors = usable.map(|(key, _, own)| own.saturating_sub(used.get(key)));
                let needed = demand.get(resource);
                used.get(resource) + needed <= amount || needed <= in_flavors.sum()
            })
    }

    /// What it uses beyond its guarantee, by key. That is all that it uses if it has none.
    pub fn borrowed(&self, used: &Amounts) -> Amounts {
        if self.guaranteed.is_empty() {
            return used.iter().filter(|(key, _)| *key != "pods").collect();
        }
        let beyond = self.guarantees_for(|key| used.get(key)).map(|(key, amount)| {
            let in_flavors: u128 =
                self.flavored_guarantees(key).map(|(own, ..)| used.get(own)).sum();
            (key, used.get(key).saturating_sub(amount.max(in_flavors)))
        });
        beyond.filter(|(_, amount)| *amount > 0).collect()
    }
}
