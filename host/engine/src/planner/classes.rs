//! Sorts a gang's pods into classes of like pods, which the search need not try in every order.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::{Inventory, Labels, Pod};

/// A label or an annotation with more values than this names members, and not kinds of member.
const MAX_KINDS: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct Class {
    /// Never empty, and in the workload's order.
    pub pods: Vec<Arc<Pod>>,
}

impl Class {
    pub fn example(&self) -> &Arc<Pod> {
        &self.pods[0]
    }
}

/// In the order of their first pods.
///
/// Pods of one class are alike to the hard rules. They are taken to be alike to policies too, as
/// they differ only in labels and annotations that number them.
pub(super) fn classify(pods: &[Arc<Pod>], inventory: &Inventory) -> Vec<Class> {
    if let [_] = pods {
        return vec![Class { pods: pods.to_vec() }];
    }
    let selected = BTreeSet::from_iter(pods.iter().flat_map(|pod| selected_keys(pod)));
    let mut numbering_labels = numbering_keys(pods, |pod| &pod.labels);
    numbering_labels
        .retain(|key| !selected.contains(key) && !inventory.pod_indexes().is_shunned_key(key));
    let numbering_annotations = numbering_keys(pods, |pod| &pod.annotations);

    let mut classes: Vec<Class> = Vec::new();
    let likenesses = Vec::from_iter(pods.iter().map(|pod| {
        (
            (pod.role(), pod.priority, pod.shape()),
            (&pod.pod_affinity, &pod.spread, &pod.claims, &pod.disks),
            without(&pod.labels, &numbering_labels),
            without(&pod.annotations, &numbering_annotations),
        )
    }));
    let (mut positions, mut previous) = (HashMap::new(), None);
    for (pod, likeness) in pods.iter().zip(&likenesses) {
        // Like pods mostly come in a row, and comparing is quicker than hashing.
        let at = match previous {
            Some((known, at)) if known == likeness => at,
            _ => *positions.entry(likeness).or_insert(classes.len()),
        };
        previous = Some((likeness, at));
        match classes.get_mut(at) {
            Some(class) => class.pods.push(pod.clone()),
            None => classes.push(Class { pods: vec![pod.clone()] }),
        }
    }
    classes
}

/// The label keys that the pod's hard rules look at on other pods.
pub(super) fn selected_keys(pod: &Pod) -> impl Iterator<Item = &str> {
    let terms = pod.pod_affinity.required.iter().chain(&pod.pod_affinity.forbidden);
    let spreads = pod.spread.iter().filter(|spread| spread.hard);
    let selectors =
        terms.flat_map(|term| &term.selector).chain(spreads.flat_map(|own| &own.selector));
    selectors.flat_map(|selector| &selector.0).map(|requirement| requirement.key.as_str())
}

/// The keys whose values are indices, the pods' own names, or too many to be kinds.
fn numbering_keys(pods: &[Arc<Pod>], of: fn(&Pod) -> &Labels) -> BTreeSet<&str> {
    let mut values: HashMap<&str, BTreeSet<&str>> = HashMap::new();
    let mut numbering = BTreeSet::new();
    for pod in pods {
        for (key, value) in of(pod) {
            let seen = values.entry(key).or_default();
            if seen.len() <= MAX_KINDS {
                seen.insert(value);
            }
            if seen.len() > MAX_KINDS || *value == pod.name {
                numbering.insert(key.as_str());
            }
        }
    }
    numbering.extend(values.iter().filter(|(_, seen)| are_indices(seen)).map(|(key, _)| *key));
    numbering
}

/// Whether they count up from 0 or 1. Other numbers, such as amounts, may matter to a policy.
fn are_indices(values: &BTreeSet<&str>) -> bool {
    let counts_from = |first: usize| {
        (first..first + values.len()).all(|index| values.contains(index.to_string().as_str()))
    };
    counts_from(0) || counts_from(1)
}

fn without<'a>(all: &'a Labels, keys: &BTreeSet<&str>) -> Vec<(&'a String, &'a String)> {
    all.iter().filter(|(key, _)| !keys.contains(key.as_str())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_does_not_tell_pods_apart_and_an_amount_does() {
        for (values, count) in [(["0", "1", "2"], 1), (["1", "2", "1"], 1), (["80", "40", "80"], 2)]
        {
            let pods = values.map(|value| {
                Arc::new(Pod { labels: [("key".into(), value.into())].into(), ..Pod::default() })
            });
            assert_eq!(classify(&pods, &Inventory::default()).len(), count, "{values:?}");
        }
    }
}
