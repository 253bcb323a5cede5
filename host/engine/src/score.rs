//! Combines the policies' opinions and the pod's own preferences, and picks a node and devices.

use std::borrow::Cow;
use std::sync::Arc;

use crate::neighbours;
use crate::view::View;
use crate::{
    Assignment, Consulted, Effect, Explanation, Load, NodeId, NodeScore, NodeState, Opinion,
    Ranking, Removal, Request, Resources, ScorePart, Timestamp, Verdict,
};

/// kube-scheduler's default weights.
const AFFINITY_WEIGHT: f64 = 2.0;
const SPREAD_WEIGHT: f64 = 2.0;
const TAINT_WEIGHT: f64 = 3.0;

const NODES_EXPLAINED: usize = 3;
/// A plugin may word each node's refusal differently; the record stays short all the same.
const REASONS_EXPLAINED: usize = 8;

pub(crate) enum Choice {
    Node(Assignment),
    /// Policies turned down every candidate.
    Refused {
        retry_at: Option<Timestamp>,
    },
    Blocked {
        retry_at: Option<Timestamp>,
    },
    /// The candidates that were left changed while the policies were being asked.
    Stale,
    /// Policies turned down these candidates, and with them all that `narrow` would have left.
    Unsuitable(Vec<NodeId>),
}

struct Column<'a> {
    by: Arc<str>,
    weight: f64,
    scores: Cow<'a, [f64]>,
}

impl<'a> Column<'a> {
    fn of(opinion: &Opinion, ranking: &'a Ranking) -> Self {
        Self {
            by: opinion.by.policy.clone(),
            weight: opinion.weight,
            scores: Cow::Borrowed(&ranking.scores),
        }
    }
}

/// `narrow` may close more of the candidates that the policies have left open.
pub(crate) fn choose(
    view: &View,
    request: &Request,
    opinions: &[Opinion],
    narrow: impl FnOnce(&mut [bool]),
) -> (Choice, Explanation) {
    let mut explanation = Explanation {
        nodes: request.node_count,
        removed: request.feasible.removed.clone(),
        policies: opinions.iter().map(consulted).collect(),
        ..Explanation::default()
    };
    let mut rankings = Vec::new();
    for opinion in opinions {
        match &opinion.verdict {
            Verdict::Ranked(checked) => rankings.push((opinion, &checked.0)),
            Verdict::Ignored(_) => {}
            Verdict::Blocked { cause, retry_at } => {
                explanation.reason = Some(format!("policy {} failed: {cause}", opinion.by.policy));
                return (Choice::Blocked { retry_at: *retry_at }, explanation);
            }
        }
    }

    let mut open = vec![true; request.candidates().len()];
    for (opinion, ranking) in &rankings {
        explanation.removed.extend(strike_refused(request, opinion, ranking, &mut open));
    }
    if !open.contains(&true) {
        explanation.reason = Some(explanation.no_nodes_available());
        let refusals = rankings.iter().flat_map(|(_, ranking)| &ranking.refusals);
        let retry_at = refusals.filter_map(|refusal| refusal.retry_at).min();
        explanation.lacks_a_node = retry_at.is_none();
        return (Choice::Refused { retry_at }, explanation);
    }
    let unrefused = open.clone();
    narrow(&mut open);
    if !open.contains(&true) {
        let refused =
            request.candidates().iter().zip(unrefused).filter(|(_, open)| !open).map(|(id, _)| *id);
        return (Choice::Unsuitable(refused.collect()), explanation);
    }
    // Among equal weights the first policy chooses the devices.
    let chosen_gpus = |at: usize| {
        let choices = rankings.iter().rev().filter_map(|(opinion, ranking)| {
            ranking.gpus.get(at).filter(|gpus| !gpus.is_empty()).map(|gpus| (opinion.weight, *gpus))
        });
        choices.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, gpus)| gpus)
    };
    let pod = request.pod();
    for (id, state) in view.inventory.changes_since(request.version) {
        if let Some(at) = request.position(id) {
            // After a change of shape the policies' opinions are about another node.
            open[at] &= state.is_some_and(|state| state.shape_version <= request.version)
                && view.fits_on(pod, id, chosen_gpus(at).unwrap_or_default());
        }
    }

    let mut columns: Vec<Column> =
        rankings.iter().map(|(opinion, ranking)| Column::of(opinion, ranking)).collect();
    add_host_scores(view, request, &mut columns);
    let best = best_nodes(view, request, &columns, &open);
    explanation.best = best.iter().map(|ranked| ranked.explain(&columns)).collect();
    let choice = best.first().and_then(|Ranked { at, state, .. }| {
        let node = request.candidates()[*at];
        let fitting = view.fit(pod, node)?;
        let gpus =
            chosen_gpus(*at).unwrap_or_else(|| view.load(node, state).fullest_gpus(pod, fitting));
        Some(Choice::Node(Assignment { pod: pod.clone(), node, gpus }))
    });
    (choice.unwrap_or(Choice::Stale), explanation)
}

/// Each candidate's total, or `None` if it is refused. `absent` is a policy whose part is added later.
pub(crate) fn totals(
    view: &View,
    request: &Request,
    opinions: &[Opinion],
    absent: Option<&str>,
) -> Vec<Option<f64>> {
    let mut open = vec![true; request.candidates().len()];
    let mut columns = Vec::from_iter(absent.map(|by| Column {
        by: by.into(),
        weight: 0.0,
        scores: vec![0.0; open.len()].into(),
    }));
    for opinion in opinions.iter().filter(|each| absent != Some(&each.by.policy)) {
        if let Verdict::Ranked(checked) = &opinion.verdict {
            strike_refused(request, opinion, &checked.0, &mut open);
            columns.push(Column::of(opinion, &checked.0));
        }
    }
    add_host_scores(view, request, &mut columns);
    open.into_iter().zip(sums(&columns)).map(|(open, total)| open.then_some(total)).collect()
}

/// There is always a column.
fn sums(columns: &[Column]) -> Vec<f64> {
    let mut totals =
        Vec::from_iter(columns[0].scores.iter().map(|score| columns[0].weight * score));
    for Column { weight, scores, .. } in &columns[1..] {
        totals.iter_mut().zip(&**scores).for_each(|(total, score)| *total += weight * score);
    }
    totals
}

fn consulted(opinion: &Opinion) -> Consulted {
    let failure = match &opinion.verdict {
        Verdict::Ranked(_) => None,
        Verdict::Ignored(cause) | Verdict::Blocked { cause, .. } => Some(cause.clone()),
    };
    Consulted { by: opinion.by.clone(), failure }
}

fn strike_refused(
    request: &Request,
    opinion: &Opinion,
    ranking: &Ranking,
    open: &mut [bool],
) -> Vec<Removal> {
    let removal = |reason: &str, nodes| Removal {
        reason: reason.to_owned(),
        policy: Some(opinion.by.policy.clone()),
        nodes,
    };
    let (mut removals, mut unexplained) = (Vec::new(), 0);
    for refusal in &ranking.refusals {
        let positions = refusal.nodes.iter().filter_map(|node| request.position(*node));
        match positions.filter(|at| std::mem::take(&mut open[*at])).count() as u32 {
            0 => {}
            nodes if removals.len() < REASONS_EXPLAINED => {
                removals.push(removal(&refusal.reason, nodes));
            }
            nodes => unexplained += nodes,
        }
    }
    removals.extend((unexplained > 0).then(|| removal("other reasons", unexplained)));
    removals
}

/// Adds the scores that bear on this pod. With no policy's score, the emptiest node is best.
fn add_host_scores(view: &View, request: &Request, columns: &mut Vec<Column>) {
    let pod = request.pod();
    let states = || request.candidates().iter().map(|id| (*id, view.inventory.get(*id)));
    let column = |by: &str, weight: f64, score: &dyn Fn(&NodeState, &Load) -> f64| Column {
        by: by.into(),
        weight,
        scores: states().map(|(id, s)| s.map_or(0.0, |s| score(s, view.load(id, s)))).collect(),
    };
    if columns.is_empty() {
        columns.push(column("(least allocated)", 1.0, &|state, load| {
            let left = |amount: fn(&Resources) -> u64| {
                let (total, used) = (
                    amount(&state.node.allocatable),
                    amount(&load.requested).saturating_add(amount(&pod.requests)),
                );
                total.saturating_sub(used) as f64 / total.max(1) as f64
            };
            50.0 * (left(|all| all.cpu_milli) + left(|all| all.memory_bytes))
        }));
    }
    let preferred = &pod.affinity.preferred;
    let all_weights: f64 = preferred.iter().map(|(weight, _)| f64::from(*weight)).sum();
    if all_weights > 0.0 {
        columns.push(column("(node affinity)", AFFINITY_WEIGHT, &|state, _| {
            let met = preferred.iter().filter(|(_, term)| term.matches(&state.node));
            100.0 * met.fold(0.0, |sum, (weight, _)| sum + f64::from(*weight)) / all_weights
        }));
    }
    let nodes = request.candidates();
    for (by, weight, scores) in [
        ("(pod affinity)", AFFINITY_WEIGHT, neighbours::affinity_scores(view, pod, nodes)),
        ("(topology spread)", SPREAD_WEIGHT, neighbours::spread_scores(view, pod, nodes)),
    ] {
        columns.extend(scores.map(|scores| Column {
            by: by.into(),
            weight,
            scores: scores.into(),
        }));
    }
    let soft_taints = |state: &NodeState| {
        let soft = state.node.taints.iter().filter(|t| t.effect == Effect::PreferNoSchedule);
        soft.filter(|taint| !pod.tolerates(taint)).count()
    };
    if view.inventory.has_soft_taints()
        && states().any(|(_, state)| state.is_some_and(|state| soft_taints(state) > 0))
    {
        columns.push(column("(taints)", TAINT_WEIGHT, &|state, _| {
            100.0 / (1 + soft_taints(state)) as f64
        }));
    }
}

struct Ranked<'a> {
    at: usize,
    total: f64,
    state: &'a NodeState,
}

impl Ranked<'_> {
    fn explain(&self, columns: &[Column]) -> NodeScore {
        let part = |column: &Column| ScorePart {
            by: column.by.clone(),
            score: column.scores[self.at],
            weight: column.weight,
        };
        let scores = columns.iter().map(part).collect();
        NodeScore { node: self.state.node.name.clone(), total: self.total, scores }
    }
}

fn best_nodes<'a>(
    view: &View<'a>,
    request: &Request,
    columns: &[Column],
    open: &[bool],
) -> Vec<Ranked<'a>> {
    let mut best: Vec<Ranked> = Vec::with_capacity(NODES_EXPLAINED + 1);
    let (digests, mut to_beat) = (view.inventory.digests(), (f64::NEG_INFINITY, 0));
    for (at, (total, id)) in sums(columns).into_iter().zip(request.candidates()).enumerate() {
        if total < to_beat.0
            || (total == to_beat.0 && digests[*id as usize].tie_rank < to_beat.1)
            || !open[at]
        {
            continue;
        }
        let Some(state) = view.inventory.get(*id) else { continue };
        let place = best.partition_point(|r| (r.total, r.state.tie_rank) > (total, state.tie_rank));
        best.insert(place, Ranked { at, total, state });
        best.truncate(NODES_EXPLAINED);
        to_beat =
            best.get(NODES_EXPLAINED - 1).map_or(to_beat, |last| (last.total, last.state.tie_rank));
    }
    best
}
