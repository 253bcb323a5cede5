//! Combines the policies' opinions, the pod's own preferences and the defaults, and picks a node
//! and its devices.

mod ballot;
mod defaults;
mod leaders;
mod preferences;
mod standings;

use std::borrow::Cow;
use std::sync::Arc;

pub use self::ballot::{Ballot, Dissent};
pub(crate) use self::preferences::compares_nodes;
pub(crate) use self::standings::Standings;
use crate::constraints::Feasible;
use crate::diagnosis::{Diagnosis, WaitsFor};
use crate::snapshot::Snapshot;
use crate::{
    Assignment, Consulted, Explanation, GpuSet, Inventory, NodeId, NodeScore, NodeState, Opinion,
    Pod, PolicyRef, Ranking, Removal, ScorePart, Timestamp, Verdict,
};

const NODES_EXPLAINED: usize = 3;
/// A plugin may word each node's refusal differently; the record stays short all the same.
const REASONS_EXPLAINED: usize = 8;

/// One score for each candidate, from 0 to 100.
struct Column<'a> {
    by: Arc<str>,
    weight: f64,
    scores: Cow<'a, [f64]>,
}

impl Column<'_> {
    /// One of the host's own.
    fn new(by: &str, weight: f64, scores: Vec<f64>) -> Self {
        Self { by: by.into(), weight, scores: scores.into() }
    }
}

/// The candidates for one pod, with what the policies have said about them.
pub(crate) struct Scoreboard<'a> {
    pod: &'a Arc<Pod>,
    feasible: &'a Feasible,
    rankings: Vec<(&'a Opinion, &'a Ranking)>,
    /// For each candidate, whether it may still be chosen.
    open: Vec<bool>,
    explanation: Explanation,
}

impl<'a> Scoreboard<'a> {
    /// The policies' refusals close their nodes. An error is the failure of a policy that is needed.
    pub fn new(
        pod: &'a Arc<Pod>,
        feasible: &'a Feasible,
        opinions: impl IntoIterator<Item = &'a Opinion>,
        now: Timestamp,
    ) -> Result<Self, Diagnosis> {
        let mut board = Self {
            pod,
            feasible,
            rankings: Vec::new(),
            open: vec![true; feasible.nodes.len()],
            explanation: Explanation {
                nodes: feasible.node_count,
                removed: feasible.rejected.removed.clone(),
                ..Explanation::default()
            },
        };
        let mut blocked = None;
        for opinion in opinions {
            let failure = match &opinion.verdict {
                Verdict::Ranked(checked) => {
                    board.rankings.push((opinion, &checked.0));
                    None
                }
                Verdict::Ignored(cause) => Some(cause.clone()),
                Verdict::Blocked { cause, retry_at } => {
                    blocked.get_or_insert((&opinion.by.policy, cause, *retry_at));
                    Some(cause.clone())
                }
            };
            board.explanation.policies.push(Consulted { by: opinion.by.clone(), failure });
        }
        if let Some((policy, cause, retry_at)) = blocked {
            board.explanation.reason = Some(format!("policy {policy} failed: {cause}"));
            let waits_for = WaitsFor { policy: true, ..WaitsFor::default() };
            let diagnosis = Diagnosis::new(board.explanation, waits_for.retrying_at(retry_at, now));
            return Err(diagnosis.into_policy_failure());
        }
        for (opinion, ranking) in board.rankings.clone() {
            board.close_refused(opinion, ranking);
        }
        Ok(board)
    }

    fn close_refused(&mut self, opinion: &Opinion, ranking: &Ranking) {
        let mut counts = Vec::new();
        for refusal in &ranking.refusals {
            let nodes = refusal.nodes.iter().filter(|node| self.close(**node)).count() as u32;
            counts.extend((nodes > 0).then_some((refusal.reason.as_str(), nodes)));
        }
        self.explanation.removed.extend(refusal_removals(&opinion.by, counts.into_iter()));
    }

    /// Whether every policy has answered, in a way that holds for the next like pod.
    pub fn is_local(&self) -> bool {
        let lasts = |ranking: &Ranking| ranking.refusals.iter().all(|own| own.retry_at.is_none());
        self.rankings.len() == self.explanation.policies.len()
            && self.rankings.iter().all(|(_, ranking)| ranking.is_local && lasts(ranking))
    }

    fn position(&self, node: NodeId) -> Option<usize> {
        self.feasible.nodes.binary_search(&node).ok()
    }

    pub fn is_open(&self, node: NodeId) -> bool {
        self.position(node).is_some_and(|at| self.open[at])
    }

    pub fn has_open_nodes(&self) -> bool {
        self.open.contains(&true)
    }

    pub fn closed_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.feasible.nodes.iter().zip(&self.open).filter(|(_, open)| !**open).map(|(id, _)| *id)
    }

    /// Returns whether it was open.
    pub fn close(&mut self, node: NodeId) -> bool {
        self.position(node).is_some_and(|at| std::mem::take(&mut self.open[at]))
    }

    /// Closes the nodes that are not wanted.
    pub fn retain(&mut self, mut is_wanted: impl FnMut(NodeId) -> bool) {
        for (open, id) in self.open.iter_mut().zip(&self.feasible.nodes) {
            *open = *open && is_wanted(*id);
        }
    }

    /// The same, unless that would leave none.
    pub fn prefer(&mut self, mut is_wanted: impl FnMut(NodeId) -> bool) {
        if self.feasible.nodes.iter().zip(&self.open).any(|(id, open)| *open && is_wanted(*id)) {
            self.retain(is_wanted);
        }
    }

    /// For when the policies have refused every candidate.
    pub fn diagnose(&self, now: Timestamp) -> Diagnosis {
        let refusals = self.rankings.iter().flat_map(|(_, ranking)| &ranking.refusals);
        let retry_at = refusals.filter_map(|refusal| refusal.retry_at).min();
        let explanation = Explanation {
            reason: Some(self.explanation.no_nodes_available()),
            lacks_a_node: retry_at.is_none(),
            ..self.explanation.clone()
        };
        let surroundings = self.feasible.depends_on_surroundings;
        let waits_for = WaitsFor { surroundings, ..WaitsFor::capacity_or_policy() };
        Diagnosis::new(explanation, waits_for.retrying_at(retry_at, now))
    }

    /// Whether a policy has chosen devices on any candidate.
    pub fn has_chosen_gpus(&self) -> bool {
        self.rankings.iter().flat_map(|(_, ranking)| &ranking.gpus).any(|gpus| !gpus.is_empty())
    }

    /// The devices that the heaviest policy chose on a candidate. Among equals the first one wins.
    pub fn chosen_gpus(&self, node: NodeId) -> Option<GpuSet> {
        let at = self.position(node)?;
        let choices = self.rankings.iter().rev().filter_map(|(opinion, ranking)| {
            ranking.gpus.get(at).filter(|gpus| !gpus.is_empty()).map(|gpus| (opinion.weight, *gpus))
        });
        choices.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, gpus)| gpus)
    }

    /// A pod takes capacity from a reservation only if it can go nowhere else.
    fn avoid_reserved_nodes(&mut self) {
        let reserved = &self.feasible.reserved;
        if !reserved.is_empty() {
            self.prefer(|id| reserved.binary_search(&id).is_err());
        }
        // Only a short pod can use a gap, so it leaves the other nodes to long ones.
        let gaps = &self.feasible.gaps;
        if !gaps.is_empty() {
            self.prefer(|id| gaps.binary_search(&id).is_ok());
        }
    }

    fn policy_columns(&self) -> Vec<Column<'a>> {
        let column = |(opinion, ranking): &(&Opinion, &'a Ranking)| Column {
            by: opinion.by.policy.clone(),
            weight: opinion.weight,
            scores: Cow::Borrowed(&ranking.scores),
        };
        self.rankings.iter().map(column).collect()
    }

    /// The host's scores that apply under any policy.
    fn host_columns(&self, snapshot: &Snapshot) -> Vec<Column<'a>> {
        let (inventory, nodes) = (&snapshot.inventory, &self.feasible.nodes);
        let mut columns = Vec::from_iter(preferences::all(inventory, self.pod, nodes));
        if snapshot.settings.spreads_replicas {
            let has_preferences = self.tells_open_nodes_apart(&columns);
            columns.extend(defaults::replica_spread(inventory, self.pod, nodes, has_preferences));
        }
        columns
    }

    fn columns(&self, snapshot: &Snapshot) -> Vec<Column<'a>> {
        let mut columns = self.policy_columns();
        if !self.tells_open_nodes_apart(&columns) {
            let nodes = &self.feasible.nodes;
            columns.extend(defaults::in_place_of_policies(&snapshot.inventory, self.pod, nodes));
        }
        columns.extend(self.host_columns(snapshot));
        columns
    }

    fn tells_open_nodes_apart(&self, columns: &[Column]) -> bool {
        columns.iter().any(|column| {
            let open = column.scores.iter().zip(&self.open).filter(|(_, open)| **open);
            differ(open.map(|(score, _)| column.weight * score))
        })
    }

    /// The open node with the highest total. `None` if no node is open.
    pub fn choose(mut self, snapshot: &Snapshot) -> Option<(Assignment, Explanation)> {
        self.avoid_reserved_nodes();
        let columns = self.columns(snapshot);
        let best = self.best(snapshot, &totals(&columns));
        let (winner, _) = *best.first()?;
        let node = self.feasible.nodes[winner];
        let free_gpus = self.feasible.gpus.get(winner).copied().unwrap_or_default();
        let load = &snapshot.inventory.get(node)?.load;
        let gpus = self.chosen_gpus(node);
        let gpus = gpus.unwrap_or_else(|| load.fullest_gpus(self.pod, free_gpus));
        for (at, total) in best {
            let part = |column: &Column| ScorePart {
                by: column.by.clone(),
                score: column.scores[at],
                weight: column.weight,
            };
            self.explanation.best.push(NodeScore {
                node: snapshot.inventory.get(self.feasible.nodes[at])?.node.name.clone(),
                total,
                scores: columns.iter().map(part).collect(),
            });
        }
        Some((Assignment::new(self.pod.clone(), node, gpus), self.explanation))
    }

    /// The positions and totals of the few best open nodes, the best first.
    fn best(&self, snapshot: &Snapshot, totals: &[f64]) -> Vec<(usize, f64)> {
        let digests = snapshot.inventory.digests();
        let tie_rank = |at: usize| digests[self.feasible.nodes[at] as usize].tie_rank;
        let mut best: Vec<(usize, f64)> = Vec::with_capacity(NODES_EXPLAINED + 1);
        let mut to_beat = (f64::NEG_INFINITY, 0);
        for (at, total) in totals.iter().copied().enumerate() {
            let is_beaten = total < to_beat.0 || (total == to_beat.0 && tie_rank(at) < to_beat.1);
            if is_beaten || !self.open[at] {
                continue;
            }
            let place = best
                .partition_point(|(other, sum)| (*sum, tie_rank(*other)) > (total, tie_rank(at)));
            best.insert(place, (at, total));
            best.truncate(NODES_EXPLAINED);
            if let Some((last, sum)) = best.get(NODES_EXPLAINED - 1) {
                to_beat = (*sum, tie_rank(*last));
            }
        }
        best
    }
}

/// One policy's reasons, each with its number of nodes.
fn refusal_removals<'a>(
    by: &PolicyRef,
    mut counts: impl Iterator<Item = (&'a str, u32)>,
) -> Vec<Removal> {
    let removal = |(reason, nodes): (&str, u32)| Removal {
        reason: reason.to_owned(),
        policy: Some(by.policy.clone()),
        nodes,
    };
    let mut removals = Vec::from_iter(counts.by_ref().take(REASONS_EXPLAINED).map(removal));
    let unexplained = counts.map(|(_, nodes)| nodes).sum();
    removals.extend((unexplained > 0).then(|| removal(("other reasons", unexplained))));
    removals
}

fn differ(mut scores: impl Iterator<Item = f64>) -> bool {
    let first = scores.next();
    scores.any(|score| Some(score) != first)
}

/// There is always a column.
fn totals(columns: &[Column]) -> Vec<f64> {
    let mut totals =
        Vec::from_iter(columns[0].scores.iter().map(|score| columns[0].weight * score));
    for Column { weight, scores, .. } in &columns[1..] {
        for (total, score) in totals.iter_mut().zip(&**scores) {
            *total += weight * score;
        }
    }
    totals
}

/// The host's score of each of these nodes. One that has been removed meanwhile gets 0.
fn score_each(
    inventory: &Inventory,
    nodes: &[NodeId],
    score: impl Fn(&NodeState) -> f64,
) -> Vec<f64> {
    nodes.iter().map(|id| inventory.get(*id).map_or(0.0, &score)).collect()
}
