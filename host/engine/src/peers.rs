//! Finds the placed pods that a selector may match without looking at them all.
//!
//! Pods that no rule about neighbours can tell apart are one class, with a count for each node.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{Assignment, NodeId, Operator, Pod, Requirement, Selector, stable_hash};

/// Stands for the selectors that name no value.
const ANY: u64 = 0;

#[derive(Debug, Default)]
pub(crate) struct Peers {
    ids: HashMap<Likeness, u64>,
    classes: HashMap<u64, Class>,
    next_id: u64,
    /// Classes by a hash of each of their labels, and of each label that their own terms look for.
    having: HashMap<u64, BTreeSet<u64>>,
    seeking: HashMap<u64, BTreeSet<u64>>,
}

#[derive(Debug)]
pub(crate) struct Class {
    pub example: Arc<Pod>,
    pub nodes: BTreeMap<NodeId, i32>,
}

#[derive(Debug)]
struct Likeness(Arc<Pod>);

impl PartialEq for Likeness {
    fn eq(&self, Self(other): &Self) -> bool {
        let own = &self.0;
        (&own.namespace, &own.labels, own.terminating, &own.pod_affinity)
            == (&other.namespace, &other.labels, other.terminating, &other.pod_affinity)
    }
}

impl Eq for Likeness {}

impl Hash for Likeness {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.0.namespace, &self.0.labels).hash(state);
    }
}

fn label(key: &str, value: &str) -> u64 {
    stable_hash(stable_hash(0, key), value)
}

fn labels(pod: &Pod) -> impl Iterator<Item = u64> {
    pod.labels.iter().map(|(key, value)| label(key, value))
}

fn listed(Requirement { key, values, .. }: &Requirement) -> impl Iterator<Item = u64> {
    values.iter().map(move |value| label(key, value))
}

/// Those that a matching pod must have one of the values of.
fn narrowing(selector: &Selector) -> impl Iterator<Item = &Requirement> {
    selector.0.iter().filter(|each| each.operator == Operator::In)
}

fn sought(pod: &Pod) -> Vec<u64> {
    let own = &pod.pod_affinity;
    let terms =
        own.required.iter().chain(&own.forbidden).chain(own.preferred.iter().map(|(_, term)| term));
    let one =
        |selector| narrowing(selector).next().map_or(vec![ANY], |first| listed(first).collect());
    terms.flat_map(|term| &term.selector).flat_map(one).collect()
}

impl Peers {
    /// `change` is 1 for a pod that comes, and -1 for one that goes.
    pub fn count(&mut self, Assignment { pod, node, .. }: &Assignment, change: i32) {
        let id = *self.ids.entry(Likeness(pod.clone())).or_insert(self.next_id);
        let (is_new, class) = (
            id == self.next_id,
            self.classes
                .entry(id)
                .or_insert_with(|| Class { example: pod.clone(), nodes: BTreeMap::new() }),
        );
        self.next_id += u64::from(is_new);
        let count = class.nodes.entry(*node).or_default();
        *count += change;
        if *count == 0 {
            class.nodes.remove(node);
        }
        let is_gone = class.nodes.is_empty();
        if is_gone {
            self.classes.remove(&id);
            self.ids.remove(&Likeness(pod.clone()));
        } else if !is_new {
            return;
        }
        for (index, keys) in
            [(&mut self.having, labels(pod).collect()), (&mut self.seeking, sought(pod))]
        {
            for key in keys {
                let ids = index.entry(key).or_default();
                if is_gone {
                    ids.remove(&id)
                } else {
                    ids.insert(id)
                };
                if ids.is_empty() {
                    index.remove(&key);
                }
            }
        }
    }

    fn under(
        &self,
        index: &HashMap<u64, BTreeSet<u64>>,
        keys: impl Iterator<Item = u64>,
    ) -> Vec<&Class> {
        let mut ids = Vec::from_iter(keys.filter_map(|key| index.get(&key)).flatten());
        ids.sort_unstable();
        ids.dedup();
        ids.into_iter().map(|id| &self.classes[id]).collect()
    }

    /// At least the classes that match, each once, in no order.
    pub fn matching(&self, selector: &Selector) -> Vec<&Class> {
        let size = |each: &&Requirement| {
            listed(each).filter_map(|key| self.having.get(&key)).map(BTreeSet::len).sum::<usize>()
        };
        match narrowing(selector).min_by_key(size) {
            Some(narrowest) => self.under(&self.having, listed(narrowest)),
            None => self.classes.values().collect(),
        }
    }

    /// At least those with a term that matches the pod.
    pub fn seeking(&self, pod: &Pod) -> Vec<&Class> {
        self.under(&self.seeking, labels(pod).chain([ANY]))
    }
}
