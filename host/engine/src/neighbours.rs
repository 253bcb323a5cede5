//! Rules and preferences about other pods: affinity, anti-affinity and topology spread.
//!
//! Each is worked out once for a pod, as counts by topology domain, and then looked up by node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::filter::Rule;
use crate::topology::Counts;
use crate::view::{Places, View};
use crate::{Effect, Namespaces, NodeId, Pod, Selector};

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

fn add(counts: &mut Counts, places: Places, weight: i64) {
    places.iter().for_each(|(node, pods)| counts.add(*node, weight * i64::from(*pods)));
}

/// By topology key.
#[derive(Default)]
struct Tallies(BTreeMap<String, Counts>);

impl Tallies {
    fn add(&mut self, view: &View, key: &str, places: Places, weight: i64) {
        match self.0.get_mut(key) {
            Some(counts) => add(counts, places, weight),
            None => {
                add(self.0.entry(key.into()).or_insert(view.inventory.counts(key)), places, weight)
            }
        }
    }

    /// The pods that one of the pod's own terms matches.
    fn add_matches(&mut self, view: &View, term: &PodTerm, weight: i64) {
        view.visit_matching(term.selector.as_ref(), |other, places| {
            if term.matches(other, view.inventory.namespaces()) {
                self.add(view, &term.topology_key, places, weight);
            }
        });
    }

    /// Only those that count anything.
    fn into_counts(self) -> Vec<Counts> {
        self.0.into_values().filter(|counts| counts.all.iter().any(|each| *each != 0)).collect()
    }
}

/// One constraint's matching pods in each eligible domain.
struct Spreading<'a> {
    spread: &'a Spread,
    counts: Counts,
    /// By domain.
    is_eligible: Vec<bool>,
}

impl<'a> Spreading<'a> {
    /// For each of the pod's hard or soft constraints.
    fn all(view: &View, pod: &'a Pod, hard: bool) -> Vec<Self> {
        let wanted = pod.spread.iter().filter(|spread| spread.hard == hard);
        let keys = Vec::from_iter(
            wanted.clone().map(|spread| view.inventory.counts(&spread.topology_key)),
        );
        wanted.map(|spread| Self::of(view, pod, spread, &keys)).collect()
    }

    fn of(view: &View, pod: &Pod, spread: &'a Spread, keys: &[Counts]) -> Self {
        let mut counts = view.inventory.counts(&spread.topology_key);
        let has_affinity = !pod.affinity.selector.is_empty() || pod.affinity.required.is_some();
        let heeds_affinity = spread.honours_node_affinity && has_affinity;
        let is_allowed = |id: NodeId| {
            let Some(node) = view.inventory.get(id).map(|state| &state.node) else { return false };
            let repels = || {
                node.taints
                    .iter()
                    .any(|t| t.effect != Effect::PreferNoSchedule && !pod.tolerates(t))
            };
            (!heeds_affinity || pod.affinity.allows(node)) && !(spread.honours_taints && repels())
        };
        let is_counted = |id: NodeId| {
            keys.iter().all(|key| key.domain(id).is_some())
                && (!(heeds_affinity || spread.honours_taints) || is_allowed(id))
        };
        let counted = Vec::from_iter((0..view.inventory.digests().len() as NodeId).map(is_counted));
        let mut is_eligible = vec![false; counts.all.len()];
        (0..)
            .zip(&counted)
            .filter(|(_, is)| **is)
            .filter_map(|(id, _)| counts.domain(id))
            .for_each(|domain| is_eligible[domain] = true);
        // kube-scheduler counts no pod for an empty selector.
        view.visit_matching(
            spread.selector.as_ref().filter(|selector| !selector.0.is_empty()),
            |other, places| {
                if other.namespace == pod.namespace
                    && !other.terminating
                    && selects(&spread.selector, other)
                {
                    places
                        .iter()
                        .filter(|(id, _)| counted[**id as usize])
                        .for_each(|(id, pods)| counts.add(*id, (*pods).into()));
                }
            },
        );
        Self { spread, counts, is_eligible }
    }

    fn eligible(&self) -> impl Iterator<Item = i64> {
        self.counts
            .all
            .iter()
            .zip(&self.is_eligible)
            .filter(|(_, is)| **is)
            .map(|(count, _)| *count)
    }
}

pub(crate) struct Neighbours {
    /// Each hard constraint's counts, and the most that a domain may hold before this pod.
    spread: Vec<(Counts, i64)>,
    /// For each required term, the pods that meet them all.
    attracting: Vec<Counts>,
    /// The first of a set of pods that want each other may go anywhere.
    is_first_of_its_kind: bool,
    repelling: Vec<Counts>,
    /// Other pods whose anti-affinity closes a domain to this one.
    closed: Vec<Counts>,
    has_terms: bool,
}

impl Neighbours {
    /// `None` if no such rule bears on the pod.
    pub fn of(view: &View, pod: &Pod) -> Option<Self> {
        let (namespaces, own) = (view.inventory.namespaces(), &pod.pod_affinity);
        let (mut closed, mut repelling) = (Tallies::default(), Tallies::default());
        view.visit_seeking(pod, |other, places| {
            let against =
                other.pod_affinity.forbidden.iter().filter(|term| term.matches(pod, namespaces));
            against.for_each(|term| closed.add(view, &term.topology_key, places, 1));
        });
        own.forbidden.iter().for_each(|term| repelling.add_matches(view, term, 1));
        let meets_required =
            |other: &Pod| own.required.iter().all(|term| term.matches(other, namespaces));
        let mut attracting = Vec::from_iter(
            own.required.iter().map(|term| view.inventory.counts(&term.topology_key)),
        );
        view.visit_matching(
            own.required.first().and_then(|term| term.selector.as_ref()),
            |other, places| {
                if meets_required(other) {
                    attracting.iter_mut().for_each(|counts| add(counts, places, 1));
                }
            },
        );
        let with_most = |own: Spreading| {
            let has_enough_domains = own.eligible().count() >= own.spread.min_domains as usize;
            let least = own.eligible().min().filter(|_| has_enough_domains).unwrap_or(0);
            (
                own.counts,
                least + i64::from(own.spread.max_skew)
                    - i64::from(selects(&own.spread.selector, pod)),
            )
        };
        let neighbours = Self {
            spread: Spreading::all(view, pod, true).into_iter().map(with_most).collect(),
            is_first_of_its_kind: attracting
                .iter()
                .flat_map(|counts| &counts.all)
                .all(|count| *count == 0)
                && meets_required(pod),
            attracting,
            repelling: repelling.into_counts(),
            closed: closed.into_counts(),
            has_terms: !own.required.is_empty() || !own.forbidden.is_empty(),
        };
        (neighbours.has_affinity_rules() || !neighbours.spread.is_empty()).then_some(neighbours)
    }

    pub fn has_affinity_rules(&self) -> bool {
        self.has_terms || !self.closed.is_empty()
    }

    pub fn forget_anti_affinity_of_others(&mut self) {
        self.closed.clear();
    }

    pub fn check(&self, node: NodeId) -> Result<(), Rule<'static>> {
        let broken = |words| Err(Rule::Surroundings(words));
        for (counts, most) in &self.spread {
            match counts.at(node) {
                None => {
                    return broken(
                        "node(s) didn't match pod topology spread constraints (missing required label)",
                    );
                }
                Some(count) if count > *most => {
                    return broken("node(s) didn't match pod topology spread constraints");
                }
                Some(_) => {}
            }
        }
        let has_any = |counts: &Counts| counts.at(node) > Some(0);
        if !self.attracting.iter().all(|counts| {
            counts.at(node).is_some_and(|count| self.is_first_of_its_kind || count > 0)
        }) {
            broken("node(s) didn't match pod affinity rules")
        } else if self.repelling.iter().any(has_any) {
            broken("node(s) didn't match pod anti-affinity rules")
        } else if self.closed.iter().any(has_any) {
            broken("node(s) didn't satisfy existing pods anti-affinity rules")
        } else {
            Ok(())
        }
    }
}

/// The pod's preferences for other pods and theirs for it, from 0 for the worst of these nodes to
/// 100 for the best. `None` if they do not tell the nodes apart.
pub(crate) fn affinity_scores(view: &View, pod: &Pod, nodes: &[NodeId]) -> Option<Vec<f64>> {
    let mut weights = Tallies::default();
    pod.pod_affinity
        .preferred
        .iter()
        .for_each(|(weight, term)| weights.add_matches(view, term, (*weight).into()));
    view.visit_seeking(pod, |other, places| {
        let preferred = other.pod_affinity.preferred.iter().map(|(weight, term)| (*weight, term));
        let terms = preferred.chain(other.pod_affinity.required.iter().map(|term| (1, term)));
        for (weight, term) in
            terms.filter(|(_, term)| term.matches(pod, view.inventory.namespaces()))
        {
            weights.add(view, &term.topology_key, places, weight.into());
        }
    });
    let weights = Some(weights.into_counts()).filter(|all| !all.is_empty())?;
    let totals = Vec::from_iter(
        nodes.iter().map(|node| weights.iter().filter_map(|counts| counts.at(*node)).sum::<i64>()),
    );
    let (least, most) = (*totals.iter().min()?, *totals.iter().max()?);
    (most > least).then(|| {
        totals.iter().map(|total| 100.0 * (total - least) as f64 / (most - least) as f64).collect()
    })
}

/// 100 for the least crowded of these nodes, and 0 for one that lacks a topology key.
pub(crate) fn spread_scores(view: &View, pod: &Pod, nodes: &[NodeId]) -> Option<Vec<f64>> {
    // A pod weighs more among many domains, and less where a large skew is allowed.
    let all = Vec::from_iter(
        Spreading::all(view, pod, false)
            .into_iter()
            .map(|own| ((own.eligible().count() as f64 + 2.0).ln(), own)),
    );
    let crowding = |node: &NodeId| -> Option<f64> {
        all.iter()
            .map(|(weight, own)| {
                Some(own.counts.at(*node)? as f64 * weight + f64::from(own.spread.max_skew) - 1.0)
            })
            .sum()
    };
    all.first()?;
    let crowds: Vec<Option<f64>> = nodes.iter().map(crowding).collect();
    let (least, most) = (
        crowds.iter().flatten().copied().reduce(f64::min)?,
        crowds.iter().flatten().copied().reduce(f64::max)?,
    );
    let score = |crowd: f64| if most > 0.0 { 100.0 * (most + least - crowd) / most } else { 100.0 };
    Some(crowds.iter().map(|crowd| crowd.map_or(0.0, score)).collect())
}
