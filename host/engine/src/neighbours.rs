//! Rules and preferences about other pods: affinity, anti-affinity and topology spread.
//!
//! Each is worked out once for a pod, as counts by topology domain, and then looked up by node.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::filter::Rule;
use crate::view::View;
use crate::{Effect, Namespaces, Node, Pod, Selector};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct PodAffinity {
    pub required: Vec<PodTerm>,
    pub forbidden: Vec<PodTerm>,
    /// A negative weight is a preferred anti-affinity.
    pub preferred: Vec<(i32, PodTerm)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct PodTerm {
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    pub namespaces: Vec<String>,
    /// Namespaces besides those listed.
    pub namespace_selector: Option<Selector>,
    pub topology_key: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Spread {
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    pub topology_key: String,
    pub max_skew: u32,
    pub min_domains: u32,
    /// A rule, and not a preference.
    pub hard: bool,
    pub honours_node_affinity: bool,
    pub honours_taints: bool,
}

/// A topology key and a value of it.
type Domain<'a> = (&'a str, &'a str);

fn domain<'a>(key: &'a str, node: &'a Node) -> Option<Domain<'a>> {
    Some((key, node.labels.get(key)?))
}

fn selects(selector: &Option<Selector>, pod: &Pod) -> bool {
    selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
}

impl PodAffinity {
    pub fn is_empty(&self) -> bool {
        self.required.is_empty() && self.forbidden.is_empty() && self.preferred.is_empty()
    }
}

impl PodTerm {
    fn matches(&self, pod: &Pod, namespaces: &Namespaces) -> bool {
        let by_labels = |selector: &Selector| selector.matches(&namespaces.labels(&pod.namespace));
        selects(&self.selector, pod)
            && (self.namespaces.contains(&pod.namespace)
                || self.namespace_selector.as_ref().is_some_and(by_labels))
    }
}

/// Whether either's required anti-affinity keeps the two off one node.
pub(crate) fn repel(pod: &Pod, other: &Pod, namespaces: &Namespaces) -> bool {
    let shuns = |one: &Pod, two: &Pod| {
        one.pod_affinity.forbidden.iter().any(|term| term.matches(two, namespaces))
    };
    shuns(pod, other) || shuns(other, pod)
}

/// Whether the coming of `other`, or its going, can change where these rules let `pod` go.
pub(crate) fn is_affected(pod: &Pod, other: &Pod, has_gone: bool) -> bool {
    let any_selects =
        |terms: &[PodTerm], pod: &Pod| terms.iter().any(|term| selects(&term.selector, pod));
    let (own, theirs) = (&pod.pod_affinity, &other.pod_affinity);
    any_selects(&own.required, other)
        || pod.spread.iter().any(|spread| spread.hard && selects(&spread.selector, other))
        || (has_gone && (any_selects(&own.forbidden, other) || any_selects(&theirs.forbidden, pod)))
}

/// For each of the pod's hard or soft constraints, the matching pods in each eligible domain.
fn spread_counts<'a>(
    view: &'a View,
    pod: &'a Pod,
    hard: bool,
) -> Vec<(&'a Spread, BTreeMap<&'a str, u32>)> {
    let wanted = pod.spread.iter().filter(|spread| spread.hard == hard);
    let mut all: Vec<_> = wanted.map(|spread| (spread, BTreeMap::new())).collect();
    let keys: Vec<&String> = all.iter().map(|(spread, _)| &spread.topology_key).collect();
    for (id, state) in view.inventory.nodes().take_while(|_| !keys.is_empty()) {
        let node = &state.node;
        if !keys.iter().all(|key| node.labels.contains_key(*key)) {
            continue;
        }
        let repels = || {
            node.taints.iter().any(|t| t.effect != Effect::PreferNoSchedule && !pod.tolerates(t))
        };
        for (spread, counts) in &mut all {
            if (spread.honours_node_affinity && !pod.affinity.allows(node))
                || (spread.honours_taints && repels())
            {
                continue;
            }
            // kube-scheduler counts no pod for an empty selector.
            let selector = spread.selector.as_ref().filter(|selector| !selector.0.is_empty());
            let peers = view
                .pods_on(id)
                .filter(|other| other.namespace == pod.namespace && !other.terminating);
            let matching = peers.filter(|other| selector.is_some_and(|s| s.matches(&other.labels)));
            *counts.entry(node.labels[&spread.topology_key].as_str()).or_default() +=
                matching.count() as u32;
        }
    }
    all
}

pub(crate) struct Neighbours<'a> {
    pod: &'a Pod,
    /// Each hard constraint, its counts, and the most that a domain may hold before this pod.
    spread: Vec<(&'a Spread, BTreeMap<&'a str, u32>, i64)>,
    /// Domains with a pod that meets every required term.
    attracting: BTreeSet<Domain<'a>>,
    /// The first of a set of pods that want each other may go anywhere.
    is_first_of_its_kind: bool,
    repelling: BTreeSet<Domain<'a>>,
    /// Domains that other pods' anti-affinity closes to this one, by key.
    closed: BTreeMap<&'a str, BTreeSet<&'a str>>,
}

impl<'a> Neighbours<'a> {
    /// `None` if no such rule bears on the pod.
    pub fn of(view: &'a View, pod: &'a Pod) -> Option<Self> {
        let (namespaces, own) = (view.inventory.namespaces(), &pod.pod_affinity);
        let mut closed: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (other, node) in view.pods_with_affinity() {
            let against =
                other.pod_affinity.forbidden.iter().filter(|term| term.matches(pod, namespaces));
            for (key, value) in against.filter_map(|term| domain(&term.topology_key, node)) {
                closed.entry(key).or_default().insert(value);
            }
        }
        let has_terms = !own.required.is_empty() || !own.forbidden.is_empty();
        let meets_required =
            |other: &Pod| own.required.iter().all(|term| term.matches(other, namespaces));
        let (mut attracting, mut repelling) = (BTreeSet::new(), BTreeSet::new());
        for (other, node) in view.pods().take_while(|_| has_terms) {
            if meets_required(other) {
                attracting.extend(
                    own.required.iter().filter_map(|term| domain(&term.topology_key, node)),
                );
            }
            let against = own.forbidden.iter().filter(|term| term.matches(other, namespaces));
            repelling.extend(against.filter_map(|term| domain(&term.topology_key, node)));
        }
        let with_most = |(spread, counts): (&'a Spread, BTreeMap<&'a str, u32>)| {
            let has_enough_domains = counts.len() >= spread.min_domains as usize;
            let least = counts.values().copied().min().filter(|_| has_enough_domains).unwrap_or(0);
            let most = i64::from(least) + i64::from(spread.max_skew)
                - i64::from(selects(&spread.selector, pod));
            (spread, counts, most)
        };
        let spread: Vec<_> = spread_counts(view, pod, true).into_iter().map(with_most).collect();
        let is_first_of_its_kind = attracting.is_empty() && meets_required(pod);
        (has_terms || !closed.is_empty() || !spread.is_empty()).then_some(Self {
            pod,
            spread,
            attracting,
            is_first_of_its_kind,
            repelling,
            closed,
        })
    }

    pub fn has_affinity_rules(&self) -> bool {
        let own = &self.pod.pod_affinity;
        !(own.required.is_empty() && own.forbidden.is_empty() && self.closed.is_empty())
    }

    pub fn forget_anti_affinity_of_others(&mut self) {
        self.closed.clear();
    }

    pub fn check(&self, node: &Node) -> Result<(), Rule<'static>> {
        let broken = |words| Err(Rule::Surroundings(words));
        for (spread, counts, most) in &self.spread {
            let Some(value) = node.labels.get(&spread.topology_key) else {
                return broken(
                    "node(s) didn't match pod topology spread constraints (missing required label)",
                );
            };
            if i64::from(counts.get(value.as_str()).copied().unwrap_or(0)) > *most {
                return broken("node(s) didn't match pod topology spread constraints");
            }
        }
        let own = &self.pod.pod_affinity;
        let mut wanted = own.required.iter().map(|term| domain(&term.topology_key, node));
        if !wanted.all(|here| {
            here.is_some_and(|here| self.is_first_of_its_kind || self.attracting.contains(&here))
        }) {
            return broken("node(s) didn't match pod affinity rules");
        }
        let mut shunned = own.forbidden.iter().filter_map(|term| domain(&term.topology_key, node));
        if shunned.any(|here| self.repelling.contains(&here)) {
            return broken("node(s) didn't match pod anti-affinity rules");
        }
        if self
            .closed
            .iter()
            .any(|(key, values)| domain(key, node).is_some_and(|(_, value)| values.contains(value)))
        {
            return broken("node(s) didn't satisfy existing pods anti-affinity rules");
        }
        Ok(())
    }
}

/// The pod's preferences for other pods and theirs for it, from 0 for the worst of these nodes to
/// 100 for the best. `None` if they do not tell the nodes apart.
pub(crate) fn affinity_scores(view: &View, pod: &Pod, nodes: &[Option<&Node>]) -> Option<Vec<f64>> {
    let namespaces = view.inventory.namespaces();
    let mut weights: BTreeMap<&str, BTreeMap<&str, i64>> = BTreeMap::new();
    let own = view.pods().take_while(|_| !pod.pod_affinity.preferred.is_empty()).flat_map(
        |(other, node)| {
            pod.pod_affinity
                .preferred
                .iter()
                .map(move |(weight, term)| (*weight, term, other, node))
        },
    );
    let theirs = view.pods_with_affinity().flat_map(|(other, node)| {
        let preferred = other.pod_affinity.preferred.iter().map(|(weight, term)| (*weight, term));
        let terms = preferred.chain(other.pod_affinity.required.iter().map(|term| (1, term)));
        terms.map(move |(weight, term)| (weight, term, pod, node))
    });
    for (weight, term, target, node) in own.chain(theirs) {
        if let Some((key, value)) =
            domain(&term.topology_key, node).filter(|_| term.matches(target, namespaces))
        {
            *weights.entry(key).or_default().entry(value).or_default() += i64::from(weight);
        }
    }
    let total = |node: &Node| -> i64 {
        weights.iter().filter_map(|(key, by)| by.get(domain(key, node)?.1)).sum()
    };
    let totals: Vec<i64> = nodes
        .iter()
        .take_while(|_| !weights.is_empty())
        .map(|node| node.map_or(0, total))
        .collect();
    let (least, most) = (*totals.iter().min()?, *totals.iter().max()?);
    (most > least).then(|| {
        totals.iter().map(|total| 100.0 * (total - least) as f64 / (most - least) as f64).collect()
    })
}

/// 100 for the least crowded of these nodes, and 0 for one that lacks a topology key.
pub(crate) fn spread_scores(view: &View, pod: &Pod, nodes: &[Option<&Node>]) -> Option<Vec<f64>> {
    let counts = spread_counts(view, pod, false);
    let crowding = |node: &Node| -> Option<f64> {
        let each = counts.iter().map(|(spread, counts)| {
            let peers = counts.get(domain(&spread.topology_key, node)?.1).copied().unwrap_or(0);
            // A pod weighs more among many domains, and less where a large skew is allowed.
            Some(
                f64::from(peers) * (counts.len() as f64 + 2.0).ln() + f64::from(spread.max_skew)
                    - 1.0,
            )
        });
        each.sum()
    };
    counts.first()?;
    let crowds: Vec<Option<f64>> = nodes.iter().map(|node| node.and_then(crowding)).collect();
    let (least, most) = (
        crowds.iter().flatten().copied().reduce(f64::min)?,
        crowds.iter().flatten().copied().reduce(f64::max)?,
    );
    let score = |crowd: f64| if most > 0.0 { 100.0 * (most + least - crowd) / most } else { 100.0 };
    Some(crowds.iter().map(|crowd| crowd.map_or(0.0, score)).collect())
}
