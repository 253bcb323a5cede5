//! The devices that one node offers at some load, which need not be its real one.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::allocator::{Allocator, Order, PoolView, Shortage};
use super::needs::MAX_CONSUMERS;
use super::{Allocation, Allocations, DeviceNeeds, DeviceOffer, DeviceState, Need};
use crate::constraints::Host;
use crate::{Inventory, Node, Pod};

/// A pod with claims, as a part of a load.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct DeviceUser {
    pub uid: String,
    needs: Arc<DeviceNeeds>,
}

impl DeviceUser {
    pub fn of(pod: &Pod) -> Option<Self> {
        Some(Self { needs: pod.device_needs.clone()?, uid: pod.uid.clone() })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Choice<'a> {
    Default,
    /// With a score for each of the offer's devices.
    Ranked(&'a DeviceOffer, &'a [f64]),
    /// No devices but those of an earlier plan.
    Only(&'a Allocations),
}

pub(crate) struct NodeDevices<'a> {
    state: &'a DeviceState,
    node: &'a Node,
    pools: Vec<PoolView<'a>>,
    /// The keys of the claims that would be free once the pods that the load leaves out have gone.
    freed: Vec<&'a String>,
    /// What the shared claims of the pods that the load adds would get.
    added: Allocations,
}

impl<'a> NodeDevices<'a> {
    pub fn new(inventory: &'a Inventory, host: Host<'a, '_>) -> Self {
        let state = inventory.devices();
        let on = inventory.get(host.id);
        let differs = on.is_none_or(|on| !std::ptr::eq(&on.load, host.load));
        let has_idle_holder = host.load.held_gpus.as_ref().is_some_and(|own| own.has_idle_claim());
        let freed =
            if differs || has_idle_holder { freed_claims(inventory, host) } else { Vec::new() };
        let pools = state.pools_for(host.node).map(|own| {
            let usage = if freed.iter().any(|key| own.claims.contains(*key)) {
                Cow::Owned(state.usage_without(own, &freed))
            } else {
                Cow::Borrowed(state.usage_of(own))
            };
            PoolView { pool: &own.pool, usage }
        });
        let pools = pools.collect();
        let mut devices = Self { state, node: host.node, pools, freed, added: Vec::new() };
        for user in host.load.device_users.iter().filter(|_| differs) {
            if on.is_none_or(|on| !on.residents.contains_key(&user.uid)) {
                devices.promise(user);
            }
        }
        devices
    }

    /// Counts a pod that may come. If it lacks some devices, all that it could use count as taken.
    fn promise(&mut self, DeviceUser { uid, needs }: &DeviceUser) {
        if self.take(uid, &needs.claims) {
            return;
        }
        let Ok(open) = self.unallocated(uid, &needs.claims) else { return };
        let wanted = self.allocator(&open).map(|own| own.all_candidates()).unwrap_or_default();
        for (pool, device) in wanted {
            self.pools[pool].usage.to_mut().devices[device].whole += 1;
        }
    }

    /// Returns whether the claims found devices.
    fn take(&mut self, uid: &str, needs: &[Need]) -> bool {
        let Ok(open) = self.unallocated(uid, needs) else { return false };
        let Ok(allocations) = self.search(&open, Order::Default) else { return false };
        for (need, allocation) in open.into_iter().zip(allocations) {
            for PoolView { pool, usage } in &mut self.pools {
                usage.to_mut().add(pool, &allocation);
            }
            if need.is_shared() {
                self.added.push((need.key.clone(), Arc::new(allocation)));
            }
        }
        true
    }

    pub fn check<'p>(&self, pod: &'p Pod) -> Result<(), Shortage<'p>> {
        let open = self.unallocated(&pod.uid, pod.needs())?;
        self.allocator(&open)?.search(Order::First)
    }

    /// Takes so many devices of the class, for claims that do not exist yet. Returns whether it could.
    pub fn set_aside(&mut self, class: &str, count: u32) -> bool {
        count == 0 || self.take("", &[Need::of_class(class, count)])
    }

    /// How many pods like this one fit, up to `most`.
    pub fn copies(mut self, pod: &Pod, most: u32) -> u32 {
        // Its own claims may have devices already, but those of its copies would not.
        let uid = |copy: u32| if copy == 0 { pod.uid.as_str() } else { "" };
        (0..most).find(|copy| !self.take(uid(*copy), pod.needs())).unwrap_or(most)
    }

    /// The devices for each of the pod's claims, including those that have theirs already.
    pub fn allocate(&self, pod: &Pod, choice: Choice) -> Option<Allocations> {
        let open = self.unallocated(&pod.uid, pod.needs()).ok()?;
        let found = match choice {
            Choice::Default => self.search(&open, Order::Default),
            Choice::Ranked(offer, scores) => self.search(&open, Order::Ranked(offer, scores)),
            Choice::Only(planned) => {
                let planned_for = |need: &&Need| {
                    let key = need.key_for(&pod.uid);
                    planned.iter().find(|(own, _)| *own == key).map(|(_, own)| &**own)
                };
                self.search(&open, Order::Only(&Vec::from_iter(open.iter().map(planned_for))))
            }
        };
        let mut chosen = found.ok()?.into_iter().map(Arc::new);
        let mut all = Vec::new();
        for need in pod.needs() {
            let allocation = self.existing(&pod.uid, need).cloned().or_else(|| chosen.next())?;
            // Device plugins serve all of its extended resources here.
            if !(need.is_for_extended_resources && allocation.grants.is_empty()) {
                all.push((need.key_for(&pod.uid).into_owned(), allocation));
            }
        }
        Some(all)
    }

    /// `None` if the pod has no devices here.
    pub fn offer(&self, pod: &Pod) -> Option<DeviceOffer> {
        let open = self.unallocated(&pod.uid, pod.needs()).ok()?;
        let mut allocator = self.allocator(&open).ok()?;
        allocator.search(Order::First).ok()?;
        Some(allocator.into_offer())
    }

    /// The first failure of one of the pod's selectors on this node's devices.
    pub fn selector_error(&self, pod: &Pod) -> Option<String> {
        let open = self.unallocated(&pod.uid, pod.needs()).ok()?;
        self.allocator(&open).ok()?.selector_error()
    }

    fn existing(&self, uid: &str, need: &Need) -> Option<&Arc<Allocation>> {
        let key = need.key_for(uid);
        let added = self.added.iter().find(|(own, _)| *own == key).map(|(_, own)| own);
        let is_freed = self.freed.iter().any(|own| **own == key);
        added.or_else(|| self.state.allocation_of(&key).filter(|_| !is_freed))
    }

    /// The claims that have no devices yet. An error is about one that has.
    fn unallocated<'p>(&self, uid: &str, needs: &'p [Need]) -> Result<Vec<&'p Need>, Shortage<'p>> {
        let mut open = Vec::new();
        for need in needs {
            match self.existing(uid, need) {
                None => open.push(need),
                Some(own) if !own.reaches(self.node) => return Err(Shortage::OutOfReach(need)),
                Some(_) if need.is_shared() && self.is_full_for(uid, need) => {
                    return Err(Shortage::TooManyConsumers(need));
                }
                Some(_) => {}
            }
        }
        Ok(open)
    }

    fn is_full_for(&self, uid: &str, need: &Need) -> bool {
        let users = || self.state.users_of(&need.key);
        users().nth(MAX_CONSUMERS - 1).is_some()
            && users().all(|own| own != uid)
            && HashSet::<&String>::from_iter(users()).len() >= MAX_CONSUMERS
    }

    fn allocator<'s, 'p: 's>(
        &'s self,
        needs: &[&'p Need],
    ) -> Result<Allocator<'s, 'p>, Shortage<'p>> {
        Allocator::new(self.state, self.node, &self.pools, needs)
    }

    fn search<'p>(
        &self,
        needs: &[&'p Need],
        order: Order,
    ) -> Result<Vec<Allocation>, Shortage<'p>> {
        let mut allocator = self.allocator(needs)?;
        let mut outcome = allocator.search(order);
        // The filter passed the node on a search in the plain order, which may be the shorter one.
        if matches!(outcome, Err(Shortage::TooHard)) && !matches!(order, Order::Only(_)) {
            allocator = self.allocator(needs)?;
            outcome = allocator.search(Order::First);
        }
        outcome.map(|()| allocator.allocations())
    }
}

/// The claims whose users are all residents of the node that its load leaves out.
fn freed_claims<'a>(inventory: &'a Inventory, host: Host) -> Vec<&'a String> {
    let state = inventory.devices();
    let residents = inventory.get(host.id).into_iter().flat_map(|on| on.residents.values());
    let is_in_load = |uid: &String| {
        host.load.device_users.iter().any(|user| user.uid == *uid)
            || host.load.held_gpus.as_ref().is_some_and(|held| held.needs_holder(uid))
    };
    let gone =
        residents.filter(|each| each.pod.device_needs.is_some() && !is_in_load(&each.pod.uid));
    let gone = Vec::from_iter(gone);
    let mut keys = Vec::new();
    for resident in &gone {
        keys.extend(resident.devices.iter().map(|(key, _)| key));
        keys.extend(state.reserved_for(&resident.pod.uid));
    }
    keys.retain(|key| state.users_of(key).all(|uid| gone.iter().any(|each| each.pod.uid == *uid)));
    keys
}
