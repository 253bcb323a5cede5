//! A decision with one policy's part left open, so that another plugin can be tried in its place.

use std::sync::Arc;

use super::{Column, Scoreboard, defaults, totals};
use crate::constraints::Feasible;
use crate::question::check;
use crate::snapshot::Snapshot;
use crate::{BadRanking, NodeId, Opinion, PodQuestion, Ranking};

pub struct Ballot {
    feasible: Arc<Feasible>,
    needed_gpus: u32,
    tie_ranks: Vec<u64>,
    /// The totals with every policy's part, and without that one's. `None` for a closed node.
    actual: Vec<Option<f64>>,
    others: Vec<Option<f64>>,
    /// What is added to `others` if the other plugin does not tell the nodes apart either.
    defaults: Vec<f64>,
}

/// `None` where the pod waits.
#[derive(Debug, PartialEq)]
pub struct Dissent {
    pub actual: Option<NodeId>,
    pub preferred: Option<NodeId>,
}

impl Scoreboard<'_> {
    fn open_totals(&self, columns: &[Column]) -> Vec<Option<f64>> {
        let all = if columns.is_empty() { vec![0.0; self.open.len()] } else { totals(columns) };
        self.open.iter().zip(all).map(|(open, total)| open.then_some(total)).collect()
    }
}

impl Ballot {
    /// `None` if scores do not decide this question.
    pub(crate) fn new(
        snapshot: &Snapshot,
        question: &PodQuestion,
        opinions: &[Opinion],
        policy: &str,
    ) -> Option<Self> {
        let PodQuestion { pod, feasible, .. } = question;
        if !question.is_decided_by_scores {
            return None;
        }
        let mut actual = Scoreboard::new(pod, feasible, opinions, snapshot.now).ok()?;
        let of_others = opinions.iter().filter(|each| *each.by.policy != *policy);
        let mut others = Scoreboard::new(pod, feasible, of_others, snapshot.now).ok()?;
        actual.avoid_reserved_nodes();
        others.avoid_reserved_nodes();
        let mut columns = others.policy_columns();
        let mut defaults = Vec::new();
        if !others.tells_open_nodes_apart(&columns) {
            defaults =
                totals(&defaults::in_place_of_policies(&snapshot.inventory, pod, &feasible.nodes));
        }
        columns.extend(others.host_columns(snapshot));
        let digests = snapshot.inventory.digests();
        Some(Self {
            feasible: feasible.clone(),
            needed_gpus: pod.gpus.count,
            tie_ranks: feasible.nodes.iter().map(|id| digests[*id as usize].tie_rank).collect(),
            actual: actual.open_totals(&actual.columns(snapshot)),
            others: others.open_totals(&columns),
            defaults,
        })
    }

    /// `None` if the actual node would score as well as any.
    pub fn dissent(mut self, ranking: Ranking, weight: f64) -> Result<Option<Dissent>, BadRanking> {
        let nodes = &self.feasible.nodes;
        check(&ranking, nodes, &self.feasible.gpus, self.needed_gpus)?;
        let refused = ranking.refusals.iter().flat_map(|each| &each.nodes);
        for at in refused.flat_map(|id| nodes.binary_search(id)) {
            self.others[at] = None;
        }
        let open = ranking.scores.iter().zip(&self.others).filter(|(_, total)| total.is_some());
        if super::differ(open.map(|(score, _)| weight * score)) {
            self.defaults.clear();
        }
        for (at, total) in self.others.iter_mut().enumerate() {
            let default = self.defaults.get(at).unwrap_or(&0.0);
            *total = total.map(|total| total + weight * ranking.scores[at] + default);
        }
        let best = |totals: &[Option<f64>]| {
            let open =
                (0..totals.len()).filter_map(|at| Some((totals[at]?, self.tie_ranks[at], at)));
            open.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).map(|(.., at)| at)
        };
        let (actual, preferred) = (best(&self.actual), best(&self.others));
        let agrees = actual.map(|at| self.others[at]) == preferred.map(|at| self.others[at]);
        Ok((!agrees).then(|| Dissent {
            actual: actual.map(|at| nodes[at]),
            preferred: preferred.map(|at| nodes[at]),
        }))
    }
}
