//! One input under two sets of policies. Its JSON form is a public interface.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use berth_admission::{Admitted, Difference};
use berth_engine::{Explanation, GpuSet, Removal};
use berth_policy::{ActivePolicy, PolicySet};
use berth_sandbox::Hook;
use serde::Serialize;

use crate::{Moment, PodRecord, Report, Summary};

/// How the second set of policies comes from the first.
#[derive(Default)]
pub struct Alteration {
    /// Each replaces the policy of its name, if there is one.
    pub policies: Vec<Arc<ActivePolicy>>,
    /// Each replaces the platform's policies that it shares a hook with.
    pub plugins: Vec<Arc<ActivePolicy>>,
    pub without: Vec<String>,
}

impl Alteration {
    pub fn applied_to(&self, first: &PolicySet) -> PolicySet {
        let mut second = first.clone();
        for active in first.iter() {
            let shares_a_hook = |new: &Arc<ActivePolicy>| {
                Hook::ALL.iter().any(|hook| new.has(*hook) && active.has(*hook))
            };
            let id = active.policy.id();
            if self.without.contains(&id)
                || self.policies.iter().any(|new| new.policy.id() == id)
                || (active.policy.namespace.is_none() && self.plugins.iter().any(shares_a_hook))
            {
                second.remove(&id);
            }
        }
        self.policies.iter().chain(&self.plugins).for_each(|active| second.insert(active.clone()));
        second
    }
}

/// Waits are in seconds, and the last three are mean percentages.
pub const FIGURES: [&str; 12] = [
    "changed",
    "placed",
    "pending",
    "refused",
    "failures",
    "preemptions",
    "mean_wait",
    "longest_wait",
    "nodes_used",
    "cpu",
    "memory",
    "gpu",
];

#[derive(Debug, Serialize)]
pub struct Figure {
    pub name: &'static str,
    pub before: f64,
    pub after: f64,
}

#[derive(Debug, Serialize)]
pub struct Changed {
    pub namespace: String,
    pub name: String,
    /// `about` may be `placement` too.
    #[serde(flatten)]
    pub difference: Difference,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub why: String,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub figures: Vec<Figure>,
    pub changes: Vec<Changed>,
    pub before: Summary,
    pub after: Summary,
}

pub fn figures(before: &Summary, after: &Summary, changed: usize) -> Vec<Figure> {
    let [before, after] = [(before, 0), (after, changed)].map(|(own, changed)| {
        let mean = |percent: fn(&Moment) -> f64| {
            (100.0 * own.timeline.iter().map(percent).sum::<f64>()
                / own.timeline.len().max(1) as f64)
                .round()
                / 100.0
        };
        let counts = [changed, own.placed, own.pending, own.refused, own.failures, own.preemptions]
            .map(|count| count as f64);
        let rest = [
            own.mean_wait as f64 / 1000.0,
            own.longest_wait as f64 / 1000.0,
            own.nodes_used as f64,
        ];
        [
            &counts[..],
            &rest,
            &[mean(|at| at.cpu_percent), mean(|at| at.memory_percent), mean(|at| at.gpu_percent)],
        ]
        .concat()
    });
    FIGURES
        .into_iter()
        .zip(before)
        .zip(after)
        .map(|((name, before), after)| Figure { name, before, after })
        .collect()
}

/// That is among the admissions' changes.
fn is_refused_by_a_policy(pod: &PodRecord) -> bool {
    pod.decision.is_none() && !pod.admission.is_empty()
}

fn place(pod: &PodRecord) -> String {
    match &pod.node {
        None if pod.decision.is_none() => "refused".into(),
        None => "pending".into(),
        Some(node) if pod.gpus.is_empty() => node.clone(),
        Some(node) => format!("{node}, GPUs {}", GpuSet::from_iter(pod.gpus.iter().copied())),
    }
}

fn why(decision: &Explanation, earlier_node: Option<&String>) -> String {
    let Some(best) = decision.best.first().filter(|_| decision.reason.is_none()) else {
        return decision.reason.clone().unwrap_or_default();
    };
    let parts = Vec::from_iter(
        best.scores.iter().map(|part| format!("{} {:.2}", part.by, part.score * part.weight)),
    )
    .join(" + ");
    let earlier = decision.best[1..]
        .iter()
        .find(|each| Some(&each.node) == earlier_node)
        .map(|each| format!("; {} scores {:.2}", each.node, each.total));
    let refusals = decision.removed.iter().filter_map(|Removal { reason, policy, nodes }| {
        Some(format!("; {} refuses {nodes} node(s): {reason}", policy.as_ref()?))
    });
    let total = if best.scores.len() > 1 { format!(" = {:.2}", best.total) } else { String::new() };
    format!("it scores {parts}{total}{}", String::from_iter(earlier.into_iter().chain(refusals)))
}

impl Comparison {
    pub fn of(before: Report, after: Report) -> Self {
        let mut changes = Vec::new();
        let mut admitted: HashMap<(&str, &str), VecDeque<&Admitted>> = HashMap::new();
        for each in &after.admissions {
            let own = &each.view.metadata;
            admitted.entry((own.namespace(), own.name_or_prefix())).or_default().push_back(each);
        }
        for old in &before.admissions {
            let own = &old.view.metadata;
            let Some(new) = admitted
                .get_mut(&(own.namespace(), own.name_or_prefix()))
                .and_then(VecDeque::pop_front)
            else {
                continue;
            };
            let changed = |difference| Changed {
                namespace: own.namespace().into(),
                name: own.name_or_prefix().into(),
                difference,
                why: String::new(),
            };
            changes.extend(old.differences(new).into_iter().map(changed));
        }
        let mut earlier: HashMap<(&str, &str), VecDeque<&PodRecord>> = HashMap::new();
        before
            .pods
            .iter()
            .filter(|pod| pod.attempt == 1)
            .for_each(|pod| earlier.entry((&pod.namespace, &pod.name)).or_default().push_back(pod));
        for new in after.pods.iter().filter(|pod| pod.attempt == 1) {
            let old = earlier
                .get_mut(&(&*new.namespace, &*new.name))
                .and_then(VecDeque::pop_front)
                .filter(|old| !is_refused_by_a_policy(old) && !is_refused_by_a_policy(new));
            if let Some(old) = old.filter(|old| place(old) != place(new)) {
                let difference =
                    Difference { about: "placement", before: place(old), after: place(new) };
                changes.push(Changed {
                    namespace: new.namespace.clone(),
                    name: new.name.clone(),
                    difference,
                    why: new
                        .decision
                        .as_ref()
                        .map(|own| why(own, old.node.as_ref()))
                        .or(new.reason.clone())
                        .unwrap_or_default(),
                });
            }
        }
        Self {
            figures: figures(&before.summary, &after.summary, changes.len()),
            changes,
            before: before.summary,
            after: after.summary,
        }
    }
}
