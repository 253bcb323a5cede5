//! What the engine asks of placement policies, and the check on what they answer.

use std::sync::Arc;

use crate::filter::Feasible;
use crate::queue::{Group, Ticket};
use crate::{Assignment, Explanation, GpuSet, NodeId, Pod, PolicyRef, Timestamp, Version};

/// Asks for opinions on one pod. Its group is in flight until [`crate::Engine::answer`] has it.
#[derive(Debug)]
pub struct Request {
    pub(crate) attempt: Attempt,
    pub(crate) feasible: Feasible,
    /// The inventory that the candidates come from.
    pub(crate) version: Version,
    pub(crate) node_count: usize,
}

/// One try at placing a group, member by member. Nothing is reserved until the last has a node.
#[derive(Debug)]
pub(crate) struct Attempt {
    pub ticket: Ticket,
    pub group: Group,
    pub began: Version,
    pub policy_changes: u64,
    pub assumed: Vec<Assignment>,
    pub explanations: Vec<Explanation>,
}

impl Attempt {
    pub fn pod(&self) -> &Arc<Pod> {
        &self.group[self.assumed.len()]
    }
}

/// One policy's part in a decision.
#[derive(Debug)]
pub struct Opinion {
    pub by: PolicyRef,
    pub weight: f64,
    pub verdict: Verdict,
}

#[derive(Debug)]
pub enum Verdict {
    Ranked(CheckedRanking),
    /// The policy failed, and the decision goes on without it.
    Ignored(String),
    /// The policy failed, and the pod waits.
    Blocked {
        cause: String,
        retry_at: Option<Timestamp>,
    },
}

/// A plugin's answer, as `wit/placement.wit` defines it.
#[derive(Debug, Default)]
pub struct Ranking {
    pub scores: Vec<f64>,
    pub gpus: Vec<GpuSet>,
    pub refusals: Vec<Refusal>,
}

#[derive(Debug)]
pub struct Refusal {
    pub reason: String,
    pub retry_at: Option<Timestamp>,
    pub nodes: Vec<NodeId>,
}

/// A ranking that stays within what its request offered.
#[derive(Debug)]
pub struct CheckedRanking(pub(crate) Ranking);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadRanking {
    #[error("{given} {what} for {candidates} candidates")]
    Length { what: &'static str, given: usize, candidates: usize },
    #[error("the score {0} is not from 0 to 100")]
    Score(f64),
    #[error("node {0} was not offered")]
    Node(NodeId),
    #[error("GPUs [{chosen}] were chosen where the pod needs {needed} of [{offered}]")]
    Gpus { chosen: GpuSet, needed: u32, offered: GpuSet },
}

impl Request {
    pub fn pod(&self) -> &Arc<Pod> {
        self.attempt.pod()
    }

    pub fn group_size(&self) -> usize {
        self.attempt.group.len()
    }

    /// In order of id, and never empty.
    pub fn candidates(&self) -> &[NodeId] {
        &self.feasible.nodes
    }

    /// The gang's earlier members, which are not in the inventory yet.
    pub fn assumed(&self) -> &[Assignment] {
        &self.attempt.assumed
    }

    pub fn check(&self, ranking: Ranking) -> Result<CheckedRanking, BadRanking> {
        let candidates = self.candidates().len();
        let length = |what, given| Err(BadRanking::Length { what, given, candidates });
        if ranking.scores.len() != candidates {
            return length("scores", ranking.scores.len());
        }
        if ![0, candidates].contains(&ranking.gpus.len()) {
            return length("choices of GPUs", ranking.gpus.len());
        }
        if let Some(score) = ranking.scores.iter().find(|score| !(0.0..=100.0).contains(*score)) {
            return Err(BadRanking::Score(*score));
        }
        let mut refused = ranking.refusals.iter().flat_map(|refusal| &refusal.nodes);
        if let Some(node) = refused.find(|node| self.position(**node).is_none()) {
            return Err(BadRanking::Node(*node));
        }
        let needed = self.pod().gpus.count;
        for (&chosen, &offered) in ranking.gpus.iter().zip(&self.feasible.gpus) {
            if !chosen.is_empty() && (chosen.len() != needed || !chosen.is_subset(offered)) {
                return Err(BadRanking::Gpus { chosen, needed, offered });
            }
        }
        Ok(CheckedRanking(ranking))
    }

    pub(crate) fn position(&self, node: NodeId) -> Option<usize> {
        self.candidates().binary_search(&node).ok()
    }
}
