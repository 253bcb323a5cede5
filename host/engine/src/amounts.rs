//! The amounts in which tenants' guarantees, limits and use are counted.

use std::collections::{BTreeMap, BTreeSet};

use berth_quantity::Quantity;
use serde::{Deserialize, Serialize, Serializer};

use crate::{GPU_RESOURCE, Node, Pod, WHOLE_GPU_MILLI};

/// Like [`crate::Resources`], with `pods`, and with GPUs in thousandths, whoever hands them out.
/// The numbers are so wide that sums are exact, and taking a pod out undoes putting it in.
///
/// Every waiting pod has one, so it is a list sorted by name: a map would take three times the memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "BTreeMap<String, u128>")]
pub struct Amounts(Vec<(String, u128)>);

impl From<BTreeMap<String, u128>> for Amounts {
    fn from(amounts: BTreeMap<String, u128>) -> Self {
        Self(amounts.into_iter().collect())
    }
}

/// Each amount is set, so of two with one name the later stands.
impl<'a> FromIterator<(&'a str, u128)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (&'a str, u128)>>(amounts: I) -> Self {
        let mut all = Self::default();
        for (name, amount) in amounts {
            all.set(name, amount);
        }
        all
    }
}

impl Serialize for Amounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl Amounts {
    pub(crate) const NONE: Self = Self(Vec::new());

    /// What a pod counts for by itself, and for each claim that it can share, by the claim's key.
    pub fn by_claim(pod: &Pod) -> (Self, impl Iterator<Item = (&str, &Self)>) {
        let mut own = Self::default();
        own.add(own_charge(pod));
        let shared = pod.needs().iter().filter(|need| need.is_shared());
        (own, shared.map(|need| (&*need.key, &need.charge)))
    }

    /// A claim that pods share counts once, and not at all if others have paid for it.
    pub fn of<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        let mut sum = Self::default();
        let mut counted_claims = BTreeSet::new();
        for pod in pods {
            sum.add(own_charge(pod));
            for need in pod.needs().iter().filter(|need| need.is_shared() && !need.is_allocated) {
                if counted_claims.insert(&need.key) {
                    sum.add(need.charge.iter());
                }
            }
        }
        sum
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` for a resource that it does not name. As a bound, that differs from zero.
    pub fn stated(&self, name: &str) -> Option<u128> {
        self.position(name).ok().map(|at| self.0[at].1)
    }

    pub fn get(&self, name: &str) -> u128 {
        self.stated(name).unwrap_or(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u128)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        // The names are so short that a call to `memcmp` would take longer than this loop.
        self.0.binary_search_by(|(known, _)| known.bytes().cmp(name.bytes()))
    }

    fn entry(&mut self, name: &str) -> &mut u128 {
        let at = self.position(name).unwrap_or_else(|at| {
            self.0.insert(at, (name.to_owned(), 0));
            at
        });
        &mut self.0[at].1
    }

    /// Unlike `add`, it keeps a zero, which is a bound.
    pub fn set(&mut self, name: &str, amount: u128) {
        *self.entry(name) = amount;
    }

    pub fn add<'a>(&mut self, more: impl Iterator<Item = (&'a str, u128)>) {
        for (name, amount) in more.filter(|(_, amount)| *amount > 0) {
            *self.entry(name) += amount;
        }
    }

    pub fn subtract<'a>(&mut self, less: impl Iterator<Item = (&'a str, u128)>) {
        for (name, amount) in less {
            match self.position(name) {
                Ok(at) if self.0[at].1 > amount => self.0[at].1 -= amount,
                Ok(at) => drop(self.0.remove(at)),
                Err(_) => {}
            }
        }
    }

    pub(crate) fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|(name, _)| is_kept(name));
    }

    /// Whether it is no more than `other` in any resource.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.iter().all(|(name, amount)| amount <= other.get(name))
    }

    /// Takes the greater of the two amounts of each resource.
    pub(crate) fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            let own = self.entry(name);
            *own = amount.max(*own);
        }
    }

    /// The first of these bounds that `demand` would pass on top of `used`. One that it takes
    /// nothing of does not count.
    pub fn first_passed(&self, used: &Self, demand: &Self) -> Option<&str> {
        let is_passed = |(name, bound): &(&str, u128)| {
            demand.get(name) > 0 && used.get(name) + demand.get(name) > *bound
        };
        self.iter().find(is_passed).map(|(name, _)| name)
    }
}

/// What a pod counts for, apart from the claims that it can share. A name may come twice.
pub(crate) fn own_charge(pod: &Pod) -> impl Iterator<Item = (&str, u128)> {
    let requests = pod.requests.iter().filter(|(name, _)| *name != GPU_RESOURCE);
    let claims = pod.needs().iter().filter(|need| !need.is_shared());
    requests
        .chain([(GPU_RESOURCE, pod.gpus.total_milli()), ("pods", 1)])
        .map(|(name, amount)| (name, amount.into()))
        .chain(claims.flat_map(|need| need.charge.iter()))
}

/// What a pod counts for if it is the only one with its claims.
pub(crate) fn charge(pod: &Pod) -> impl Iterator<Item = (&str, u128)> {
    let shared = pod.needs().iter().filter(|need| need.is_shared());
    own_charge(pod).chain(shared.flat_map(|need| need.charge.iter()))
}

/// The same for one resource.
pub(crate) fn charge_of(pod: &Pod, resource: &str) -> u128 {
    let requested = match resource {
        GPU_RESOURCE => pod.gpus.total_milli(),
        "pods" => 1,
        _ => pod.requests.get(resource),
    };
    pod.needs().iter().fold(requested.into(), |sum, need| sum + need.charge.get(resource))
}

/// One of [`Amounts`] as a Tenant would write it, for a message.
pub(crate) fn written(resource: &str, amount: u128) -> Quantity {
    let unit = if resource == GPU_RESOURCE { "cpu" } else { resource };
    Quantity::from_amount(unit, amount.min(i64::MAX as u128) as u64)
}

/// What a node adds to the cluster's capacity.
pub(crate) fn capacity_of(node: &Node) -> impl Iterator<Item = (&str, u128)> {
    let gpus = node.allocatable.get(GPU_RESOURCE).max(node.gpus.into());
    let others = node.allocatable.iter().filter(|(name, _)| *name != GPU_RESOURCE);
    others
        .map(|(name, amount)| (name, amount.into()))
        .chain([(GPU_RESOURCE, u128::from(gpus) * u128::from(WHOLE_GPU_MILLI))])
}
