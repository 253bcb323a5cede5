//! The hook that chooses among a node's DRA devices, and what such a plugin usually needs.

use std::collections::BTreeMap;

use crate::{Amount, Attribute, Context, Device, DeviceRequest, Node, Plugin, Pod, Supply};

/// The attribute by which drivers of all makes name a device's PCIe root complex.
pub const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";

/// A pod's claims count in its requests, and a node's devices in its resources, under this and the class.
const CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";
const GPU: &str = "nvidia.com/gpu";

/// Ranks the devices for a pod's ResourceClaims, on the node that it has been given.
pub trait RankDevices: Plugin {
    /// One score for each of `offer.devices`, from 0 to 100. Higher is better.
    fn rank_devices(
        &self,
        context: &Context,
        pod: &Pod,
        node: &Node,
        offer: &DeviceOffer,
    ) -> Vec<f64>;
}

/// What a pod asks for, and the devices that it could get.
#[derive(Clone, Debug, Default)]
pub struct DeviceOffer {
    /// Each matches some request, and is free.
    pub devices: Vec<Device>,
    /// Those of all the pod's claims that have no devices yet.
    pub requests: Vec<DeviceRequest>,
}

/// How many DRA devices a node has of the kinds that a pod asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceCount {
    /// In all.
    pub total: u64,
    /// Those that would stay free with the pod there.
    pub left: u64,
}

impl Node {
    /// Zero for a pod that asks for none, or that a device plugin serves here.
    #[inline]
    pub fn devices_for(&self, pod: &Pod) -> DeviceCount {
        if pod.requests.other.is_empty() { DeviceCount::default() } else { self.count_devices(pod) }
    }

    /// Kept out of the loops that score nodes, which it would slow for every pod.
    #[inline(never)]
    fn count_devices(&self, pod: &Pod) -> DeviceCount {
        let mut count = DeviceCount::default();
        for Amount { name, value: wanted } in &pod.requests.other {
            if name.starts_with(CLASS_PREFIX) || (self.gpu_free_milli.is_empty() && name == GPU) {
                let total = self.allocatable.get(name);
                count.total += total;
                count.left +=
                    total.saturating_sub(self.requested.get(name).saturating_add(*wanted));
            }
        }
        count
    }
}

impl Device {
    /// By its full name.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    /// The same, for one that is text.
    pub fn text(&self, name: &str) -> Option<&str> {
        match self.attribute(name)? {
            Attribute::Text(text) => Some(text),
            _ => None,
        }
    }

    /// For a partition, how much of its card is taken, from 0 to 1.
    pub fn card_fullness(&self) -> f64 {
        fullness(&self.counters)
    }

    /// For a device that claims share, how much of it is taken, from 0 to 1.
    pub fn fullness(&self) -> f64 {
        fullness(&self.capacity)
    }
}

fn fullness(supplies: &[Supply]) -> f64 {
    let taken = supplies
        .iter()
        .map(|own| own.total.saturating_sub(own.free) as f64 / own.total.max(1) as f64);
    taken.fold(0.0, |sum, part| sum + part) / supplies.len().max(1) as f64
}

impl DeviceOffer {
    /// Scores that keep all requests' devices on as few PCIe roots as possible, such as a GPU and its
    /// NIC on one. `liking`, from 0 to 1, settles which root that is, and which devices on it.
    pub fn near_each_other(&self, liking: impl Fn(&Device) -> f64) -> Vec<f64> {
        let likings = Vec::from_iter(self.devices.iter().map(liking));
        let roots = Vec::from_iter(self.devices.iter().map(|own| own.text(PCIE_ROOT)));
        let chosen = self.roots_in_order(&roots, &likings);
        let levels = chosen.len() as f64 + 1.0;
        let score = |(root, liking): (&Option<&str>, &f64)| {
            let rank = chosen.iter().position(|own| own == root).unwrap_or(chosen.len());
            100.0 * (levels - 1.0 - rank as f64 + 0.9 * liking) / levels
        };
        roots.iter().zip(&likings).map(score).collect()
    }

    /// Takes the best root for what is still lacking, until nothing is.
    fn roots_in_order<'a>(
        &self,
        roots: &[Option<&'a str>],
        likings: &[f64],
    ) -> Vec<Option<&'a str>> {
        let mut open: BTreeMap<Option<&str>, Root> = BTreeMap::new();
        for (number, request) in self.requests.iter().enumerate() {
            for at in request.candidates.iter().map(|at| *at as usize) {
                let root = open.entry(roots[at]).or_default();
                root.free.resize(self.requests.len(), 0);
                root.free[number] += 1;
                root.liking = root.liking.max(likings[at]);
            }
        }
        let mut lacking = Vec::from_iter(self.requests.iter().map(|request| request.count));
        let mut chosen = Vec::new();
        while lacking.iter().any(|count| *count > 0) {
            let best = open.iter().rev().max_by_key(|(_, root)| root.merit(&lacking));
            let Some((name, root)) =
                best.map(|(name, _)| *name).and_then(|name| open.remove_entry(&name))
            else {
                break;
            };
            for (count, free) in lacking.iter_mut().zip(root.free) {
                *count = count.saturating_sub(free);
            }
            chosen.push(name);
        }
        chosen
    }
}

#[derive(Default)]
struct Root {
    /// How many candidates each request has on it.
    free: Vec<u32>,
    /// Of its best device.
    liking: f64,
}

impl Root {
    /// In order: the requests that it serves, the devices that it gives, its liking, and how few
    /// devices it leaves over.
    fn merit(&self, lacking: &[u32]) -> impl Ord + use<> {
        let given = self.free.iter().zip(lacking).map(|(free, count)| *free.min(count));
        let served = given.clone().filter(|count| *count > 0).count();
        let free: u32 = self.free.iter().sum();
        (served, given.sum::<u32>(), (self.liking * 1e6) as u32, std::cmp::Reverse(free))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One request for each list of roots, and the root of the device that each would take first.
    fn first_roots(requests: &[&[&str]]) -> Vec<String> {
        let mut offer = DeviceOffer::default();
        for roots in requests {
            let first = offer.devices.len() as u32;
            offer.devices.extend(roots.iter().map(|root| Device {
                attributes: vec![(PCIE_ROOT.into(), Attribute::Text((*root).into()))],
                driver: String::new(),
                pool: String::new(),
                name: (*root).into(),
                capacity: Vec::new(),
                counters: Vec::new(),
            }));
            let candidates = (first..offer.devices.len() as u32).collect();
            offer.requests.push(DeviceRequest {
                claim: String::new(),
                name: String::new(),
                count: 1,
                candidates,
            });
        }
        let scores = offer.near_each_other(Device::fullness);
        let best = |request: &DeviceRequest| {
            let at = request.candidates.iter().max_by_key(|at| scores[**at as usize] as u32);
            offer.devices[*at.unwrap() as usize].name.clone()
        };
        offer.requests.iter().map(best).collect()
    }

    #[test]
    fn requests_meet_on_one_root_and_a_lone_one_leaves_whole_roots_whole() {
        assert_eq!(first_roots(&[&["a", "b", "c"], &["d", "b"]]), ["b", "b"]);
        assert_eq!(first_roots(&[&["a", "a", "b"]]), ["b"]);
        assert_eq!(first_roots(&[&["a"], &["b"]]), ["a", "b"]);
    }
}
