//! Kubernetes' formula for what a pod takes from a node.

use std::collections::BTreeMap;

use berth_engine::{Amounts, GPU_RESOURCE, Resources, class_resource};
use berth_quantity::Quantity;

use super::{ContainerRole, PodView, Quantities, Requirements};

/// Kubernetes' classes of service, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Qos {
    BestEffort,
    Burstable,
    Guaranteed,
}

impl Requirements {
    /// The requests, with a limit standing in wherever there is none.
    pub fn effective_requests(&self) -> Quantities {
        self.limits.clone().into_iter().chain(self.requests.clone()).collect()
    }
}

fn add(total: &mut Quantities, more: &Quantities) {
    for (name, amount) in more {
        let sum = total.entry(name.clone()).or_default();
        *sum = *sum + *amount;
    }
}

pub(super) fn raise(peak: &mut Quantities, other: Quantities) {
    for (name, amount) in other {
        let highest = peak.entry(name).or_default();
        *highest = amount.max(*highest);
    }
}

impl PodView {
    /// The most that the containers request at any moment of the pod's life.
    pub fn container_requests(&self) -> Quantities {
        self.at_once(Requirements::effective_requests)
    }

    /// What a LimitRange takes for the pod's limits.
    pub fn limits(&self) -> Quantities {
        let mut total = self.at_once(|resources| resources.limits.clone());
        total.extend(self.spec.resources.limits.clone());
        total
    }

    /// Whether the containers stay within the pod's own amount of a resource, if it sets one.
    pub fn is_within_own(&self, resource: &str) -> bool {
        let own = &self.spec.resources;
        let within = |amount: Option<&Quantity>, bound: Option<&Quantity>| {
            amount.zip(bound).is_none_or(|(amount, bound)| amount <= bound)
        };
        within(self.container_requests().get(resource), own.effective_requests().get(resource))
            && self.containers().all(|(_, each)| {
                within(each.resources.limits.get(resource), own.limits.get(resource))
            })
    }

    pub fn qos(&self) -> Qos {
        let own = &self.spec.resources;
        let holders = if own.effective_requests().is_empty() {
            self.containers().map(|(_, each)| &each.resources).collect()
        } else {
            vec![own]
        };
        let amounts = holders.into_iter().flat_map(|holder| {
            ["cpu", "memory"].map(|name| {
                let limit = holder.limits.get(name).copied().unwrap_or_default();
                (holder.requests.get(name).copied().unwrap_or(limit).milli(), limit.milli())
            })
        });
        match Vec::from_iter(amounts) {
            all if all.iter().all(|pair| *pair == (0, 0)) => Qos::BestEffort,
            all if all.iter().all(|(request, limit)| request == limit && *limit > 0) => {
                Qos::Guaranteed
            }
            _ => Qos::Burstable,
        }
    }

    fn at_once(&self, amounts: impl Fn(&Requirements) -> Quantities) -> Quantities {
        let (mut running, mut peak) = (Quantities::new(), Quantities::new());
        for (role, container) in self.containers() {
            let mut requests = amounts(&container.resources);
            if role == ContainerRole::Init {
                // It runs beside the sidecars that come before it, and no others.
                add(&mut requests, &running);
                raise(&mut peak, requests);
            } else {
                add(&mut running, &requests);
            }
        }
        raise(&mut peak, running);
        peak
    }

    /// Sums exactly and rounds up once, at the end.
    pub fn requests(&self) -> Resources {
        let mut total = self.container_requests();
        for (name, limit) in &self.spec.resources.limits {
            // A pod-level limit stands in only where no container asks. Huge pages cannot be
            // overcommitted, so there it always does.
            if !total.contains_key(name) || name.starts_with("hugepages-") {
                total.insert(name.clone(), *limit);
            }
        }
        total.extend(self.spec.resources.requests.clone());
        add(&mut total, &self.spec.overhead);
        total.iter().map(|(name, amount)| (name.as_str(), amount.amount(name))).collect()
    }
}

pub fn amounts_of(written: &Quantities) -> Amounts {
    let mut amounts = Amounts::default();
    for (name, quantity) in written {
        // A ResourceQuota has another name for a class's devices.
        let of_class =
            name.strip_suffix(".deviceclass.resource.k8s.io/devices").map(class_resource);
        amounts.set(of_class.as_ref().unwrap_or(name), amount_of(name, *quantity));
    }
    amounts
}

/// In the unit of [`Amounts`].
pub fn amount_of(resource: &str, quantity: Quantity) -> u128 {
    if is_in_thousandths(resource) { quantity.milli() } else { quantity.units() }.into()
}

/// The reverse of [`amount_of`].
pub fn written_amount(resource: &str, amount: u128) -> String {
    let unit = if is_in_thousandths(resource) { "cpu" } else { resource };
    Quantity::from_amount(unit, amount.min(i64::MAX as u128) as u64).to_string()
}

pub fn written_amounts(amounts: &Amounts) -> BTreeMap<String, String> {
    amounts.iter().map(|(name, amount)| (name.to_owned(), written_amount(name, amount))).collect()
}

/// Whether [`Amounts`] counts this resource in thousandths.
pub fn is_in_thousandths(resource: &str) -> bool {
    resource == "cpu" || resource == GPU_RESOURCE
}
