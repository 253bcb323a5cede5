//! Ways to find some of the placed pods without looking at them all.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use imbl::{HashMap, OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::load::{Assignment, NodeId, Resident};
use super::peers::Peers;
use crate::workload::Key;
use crate::{Pod, stable_hash};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct PodIndexes {
    /// The members of each gang that have not been told to go, by uid.
    gangs: HashMap<Key, OrdMap<String, Assignment>>,
    /// How many replicas of each service are on each node.
    replicas: HashMap<u64, Arc<BTreeMap<NodeId, u32>>>,
    /// The uids of the pods that are terminating, or have been told to go.
    departing: OrdSet<String>,
    /// How many pods have affinity that bears on other pods.
    with_affinity: usize,
    #[serde(default)]
    with_time_limits: usize,
    #[serde(default)]
    movable: usize,
    /// How often the pods' required anti-affinity names each label key.
    shunned_keys: HashMap<String, usize>,
    #[serde(skip)]
    peers: OnceLock<Peers>,
}

/// As in kube-scheduler, each revision of a Deployment is spread by itself.
fn service_of(pod: &Pod) -> Option<u64> {
    if !pod.is_replica() || pod.terminating {
        return None;
    }
    let revision = pod.labels.get("pod-template-hash").map_or("", String::as_str);
    Some([&pod.namespace, &pod.workload, revision].into_iter().fold(0, stable_hash))
}

fn shunned_keys(pod: &Pod) -> impl Iterator<Item = &String> {
    let selectors = pod.pod_affinity.forbidden.iter().flat_map(|term| &term.selector);
    selectors.flat_map(|selector| &selector.0).map(|requirement| &requirement.key)
}

impl PodIndexes {
    pub fn members_of(&self, gang: &str) -> impl Iterator<Item = &Assignment> {
        self.gangs.get(gang).into_iter().flat_map(OrdMap::values)
    }

    /// How many of the pod's fellow replicas are on each node that has any.
    pub fn replicas_of(&self, pod: &Pod) -> Option<&BTreeMap<NodeId, u32>> {
        self.replicas.get(&service_of(pod)?).map(|counts| &**counts)
    }

    pub fn departing(&self) -> impl Iterator<Item = &String> {
        self.departing.iter()
    }

    pub fn has_time_limits(&self) -> bool {
        self.with_time_limits > 0
    }

    pub fn has_movable_pods(&self) -> bool {
        self.movable > 0
    }

    pub fn has_affinity(&self) -> bool {
        self.with_affinity > 0
    }

    /// Whether a placed pod's required anti-affinity looks at this label of other pods.
    pub fn is_shunned_key(&self, key: &str) -> bool {
        self.shunned_keys.contains_key(key)
    }

    pub(super) fn peers<'a, I>(&self, residents: impl FnOnce() -> I) -> &Peers
    where
        I: Iterator<Item = &'a Resident>,
    {
        self.peers.get_or_init(|| {
            let mut peers = Peers::default();
            for resident in residents() {
                peers.add(resident);
            }
            peers
        })
    }

    pub(super) fn add(&mut self, resident: &Resident) {
        let pod = &resident.pod;
        self.list(resident);
        if let Some(service) = service_of(pod) {
            let counts = Arc::make_mut(self.replicas.entry(service).or_default());
            *counts.entry(resident.node).or_default() += 1;
        }
        self.movable += usize::from(pod.is_movable && !pod.is_foreign);
        self.with_time_limits += usize::from(pod.time.has_any());
        self.with_affinity += usize::from(!pod.pod_affinity.is_empty());
        for key in shunned_keys(pod) {
            *self.shunned_keys.entry(key.clone()).or_default() += 1;
        }
        if let Some(peers) = self.peers.get_mut() {
            peers.add(resident);
        }
    }

    pub(super) fn remove(&mut self, resident: &Resident) {
        let pod = &resident.pod;
        self.unlist(resident);
        if let Some(service) = service_of(pod) {
            let counts = Arc::make_mut(self.replicas.entry(service).or_default());
            match counts.get_mut(&resident.node) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(counts.remove(&resident.node)),
            }
            if counts.is_empty() {
                self.replicas.remove(&service);
            }
        }
        self.movable -= usize::from(pod.is_movable && !pod.is_foreign);
        self.with_time_limits -= usize::from(pod.time.has_any());
        self.with_affinity -= usize::from(!pod.pod_affinity.is_empty());
        for key in shunned_keys(pod) {
            match self.shunned_keys.get_mut(key) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.shunned_keys.remove(key)),
            }
        }
        if let Some(peers) = self.peers.get_mut() {
            peers.remove(resident);
        }
    }

    /// For a pod that keeps its node, labels and rules.
    pub(super) fn replace(&mut self, old: &Resident, new: &Resident) {
        self.unlist(old);
        self.list(new);
    }

    fn list(&mut self, resident: &Resident) {
        let uid = &resident.pod.uid;
        if resident.pod.terminating || resident.evicted_at.is_some() {
            self.departing.insert(uid.clone());
        } else if let Some(gang) = &resident.gang {
            let members = self.gangs.entry(gang.clone()).or_default();
            members.insert(uid.clone(), resident.assignment.clone());
        }
    }

    fn unlist(&mut self, resident: &Resident) {
        let uid = &resident.pod.uid;
        self.departing.remove(uid);
        if let Some(gang) = &resident.gang
            && let Some(members) = self.gangs.get_mut(gang)
        {
            members.remove(uid);
            if members.is_empty() {
                self.gangs.remove(gang);
            }
        }
    }
}
