//! Pod affinity and topology spread, as written and as the engine takes them.

use berth_engine::{Operator, PodAffinity, PodTerm, Requirement, Selector, Spread};
use serde::Deserialize;

use crate::{LabelSelector, Metadata};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Terms {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<Term>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<WeightedTerm>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WeightedTerm {
    weight: u8,
    pod_affinity_term: Term,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Term {
    topology_key: String,
    label_selector: Option<LabelSelector>,
    namespace_selector: Option<LabelSelector>,
    #[serde(default)]
    namespaces: Vec<String>,
    #[serde(default)]
    match_label_keys: Vec<String>,
    #[serde(default)]
    mismatch_label_keys: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Constraint {
    topology_key: String,
    max_skew: std::num::NonZeroU32,
    when_unsatisfiable: WhenUnsatisfiable,
    label_selector: Option<LabelSelector>,
    min_domains: Option<u32>,
    node_affinity_policy: Option<Inclusion>,
    node_taints_policy: Option<Inclusion>,
    #[serde(default)]
    match_label_keys: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum Inclusion {
    Honor,
    Ignore,
}

/// Adds the pod's own values of some label keys, unless the API server already has.
fn narrowed(
    written: &Option<LabelSelector>,
    pod: &Metadata,
    keys: &[(&[String], Operator)],
) -> Option<Selector> {
    let mut selector = written.as_ref()?.selector();
    for (key, operator) in
        keys.iter().flat_map(|(keys, operator)| keys.iter().map(|key| (key, *operator)))
    {
        let is_merged = selector.0.iter().any(|each| each.key == *key && each.operator == operator);
        let own = pod.labels.get(key).filter(|_| !is_merged);
        selector.0.extend(own.map(|value| Requirement {
            key: key.clone(),
            operator,
            values: vec![value.clone()],
        }));
    }
    Some(selector)
}

impl Term {
    fn to_engine(&self, pod: &Metadata) -> PodTerm {
        let keys = [
            (&self.match_label_keys[..], Operator::In),
            (&self.mismatch_label_keys, Operator::NotIn),
        ];
        // The API server merges these once, when it gives the pod its uid.
        let keys = if pod.uid.is_empty() { &keys[..] } else { &[] };
        let is_own_namespace = self.namespaces.is_empty() && self.namespace_selector.is_none();
        PodTerm {
            selector: narrowed(&self.label_selector, pod, keys),
            namespaces: if is_own_namespace {
                vec![pod.namespace().to_owned()]
            } else {
                self.namespaces.clone()
            },
            namespace_selector: self.namespace_selector.as_ref().map(LabelSelector::selector),
            topology_key: self.topology_key.clone(),
        }
    }
}

pub(super) fn pod_affinity(wanted: &Terms, shunned: &Terms, pod: &Metadata) -> PodAffinity {
    let required = |terms: &Terms| terms.required.iter().map(|term| term.to_engine(pod)).collect();
    let preferred = [(wanted, 1), (shunned, -1)].into_iter().flat_map(|(terms, sign)| {
        terms
            .preferred
            .iter()
            .map(move |each| (sign * i32::from(each.weight), each.pod_affinity_term.to_engine(pod)))
    });
    PodAffinity {
        required: required(wanted),
        forbidden: required(shunned),
        preferred: preferred.collect(),
    }
}

impl Constraint {
    pub fn to_engine(&self, pod: &Metadata) -> Spread {
        Spread {
            selector: narrowed(
                &self.label_selector,
                pod,
                &[(&self.match_label_keys, Operator::In)],
            ),
            topology_key: self.topology_key.clone(),
            max_skew: self.max_skew.get(),
            min_domains: self.min_domains.unwrap_or(1),
            hard: self.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule,
            honours_node_affinity: self.node_affinity_policy != Some(Inclusion::Ignore),
            honours_taints: self.node_taints_policy == Some(Inclusion::Honor),
        }
    }
}
