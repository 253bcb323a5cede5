//! A decision with one policy's part left open, so that another plugin can be tried in its place.

use super::Engine;
use crate::request::check;
use crate::score::totals;
use crate::{BadRanking, GpuSet, NodeId, Opinion, Ranking, Request, Verdict};

pub struct Ballot {
    nodes: Vec<NodeId>,
    gpus: Vec<GpuSet>,
    needed_gpus: u32,
    tie_ranks: Vec<u64>,
    /// With every policy's part, and without that one's. `None` for a refused node.
    actual: Vec<Option<f64>>,
    others: Vec<Option<f64>>,
}

/// `None` where the pod waits.
#[derive(Debug, PartialEq)]
pub struct Dissent {
    pub actual: Option<NodeId>,
    pub preferred: Option<NodeId>,
}

impl Engine {
    /// `None` if scores do not decide this request.
    pub fn ballot(&self, request: &Request, opinions: &[Opinion], policy: &str) -> Option<Ballot> {
        let is_blocked =
            opinions.iter().any(|each| matches!(each.verdict, Verdict::Blocked { .. }));
        if is_blocked || request.attempt.pin().is_some() || request.attempt.search.is_some() {
            return None;
        }
        let view = request.attempt.assuming(self.view_for(&request.attempt.group));
        Some(Ballot {
            nodes: request.candidates().to_vec(),
            gpus: request.feasible.gpus.clone(),
            needed_gpus: request.pod().gpus.count,
            tie_ranks: request
                .candidates()
                .iter()
                .map(|id| self.inventory.digests()[*id as usize].tie_rank)
                .collect(),
            actual: totals(&view, request, opinions, None),
            others: totals(&view, request, opinions, Some(policy)),
        })
    }
}

impl Ballot {
    /// `None` if the actual node would score as well as any.
    pub fn dissent(mut self, ranking: Ranking, weight: f64) -> Result<Option<Dissent>, BadRanking> {
        check(&ranking, &self.nodes, &self.gpus, self.needed_gpus)?;
        for (total, score) in self.others.iter_mut().zip(&ranking.scores) {
            *total = total.map(|total| total + weight * score);
        }
        for at in ranking
            .refusals
            .iter()
            .flat_map(|each| &each.nodes)
            .flat_map(|id| self.nodes.binary_search(id))
        {
            self.others[at] = None;
        }
        let best = |totals: &[Option<f64>]| {
            let open =
                (0..totals.len()).filter_map(|at| Some((totals[at]?, self.tie_ranks[at], at)));
            open.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).map(|(.., at)| at)
        };
        let (actual, preferred) = (best(&self.actual), best(&self.others));
        let agrees = actual.map(|at| self.others[at]) == preferred.map(|at| self.others[at]);
        Ok((!agrees).then(|| Dissent {
            actual: actual.map(|at| self.nodes[at]),
            preferred: preferred.map(|at| self.nodes[at]),
        }))
    }
}
