//! What the engine asks of placement policies, and the check on what they answer.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;

use crate::constraints::Feasible;
use crate::snapshot::Snapshot;
use crate::{
    Amounts, Assignment, DeviceOffer, GpuSet, NodeId, NodeState, PastRun, Pod, PolicyRef, Resident,
    Timestamp,
};

/// Asks for opinions on the nodes for one pod.
#[derive(Debug)]
pub struct PodQuestion {
    pub pod: Arc<Pod>,
    /// How many pods start with it, itself included.
    pub gang_size: usize,
    /// Pods to count as gone: the victims so far, and on each candidate those that this pod needs.
    pub removed: Vec<Assignment>,
    /// Pods to count as placed: the gang's earlier members.
    pub added: Vec<Assignment>,
    /// For a large plan, this takes the place of its earlier members and victims in those two lists.
    pub planned: PlannedNodes,
    pub(crate) feasible: Arc<Feasible>,
    /// What the planner will score the answer on. `None` for a lone pod, which is scored on the present.
    pub(crate) snapshot: Option<Box<Snapshot>>,
    /// Whether the candidates are free only once pods have gone.
    pub needs_victims: bool,
    /// Whether the pod simply gets the candidate with the best total.
    pub(crate) is_decided_by_scores: bool,
}

/// The nodes that a plan has changed so far, as they would be.
///
/// To list a large gang's earlier members with each question would take time that grows with the
/// square of its size. Two of these tell their difference in time that grows with the difference.
#[derive(Clone, Debug, Default)]
pub struct PlannedNodes(OrdMap<NodeId, Planned>);

#[derive(Clone, Debug)]
struct Planned(Arc<NodeState>);

impl PartialEq for Planned {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl PlannedNodes {
    pub fn get(&self, id: NodeId) -> Option<&NodeState> {
        self.0.get(&id).map(|planned| &*planned.0)
    }

    /// The nodes that only one of the two has, or that they have in different states.
    pub fn differing_from(&self, other: &Self) -> Vec<NodeId> {
        if self.0.is_empty() && other.0.is_empty() {
            return Vec::new();
        }
        let id_of = |item| match item {
            DiffItem::Add(&id, _) | DiffItem::Remove(&id, _) => id,
            DiffItem::Update { new: (&id, _), .. } => id,
        };
        self.0.diff(&other.0).map(id_of).collect()
    }

    pub(crate) fn set(&mut self, id: NodeId, state: Arc<NodeState>) {
        self.0.insert(id, Planned(state));
    }
}

/// Asks one policy for a node for each member of a gang.
#[derive(Debug)]
pub struct GangQuestion {
    /// Which of the policies that plan this gang is asked, counted round from the first.
    pub planner: usize,
    pub members: Vec<GangMember>,
    /// The members that already have a node.
    pub placed: Vec<Assignment>,
    pub removed: Vec<Assignment>,
    /// The pods for which capacity is reserved.
    pub added: Vec<Assignment>,
}

#[derive(Clone, Debug)]
pub struct GangMember {
    pub pod: Arc<Pod>,
    /// In order of id, and never empty.
    pub candidates: Arc<[NodeId]>,
    /// Whether it cannot share a node with another such member.
    pub stays_apart: bool,
}

#[derive(Debug)]
pub struct GangOpinion {
    pub by: PolicyRef,
    /// Whether the gang may go ahead without this policy.
    pub is_optional: bool,
    /// How many policies plan this gang.
    pub planners: usize,
    pub verdict: GangVerdict,
}

#[derive(Debug)]
pub enum GangVerdict {
    /// One for each member, which [`GangQuestion::check`] has passed.
    Nodes(Vec<NodeId>),
    Refused {
        reason: String,
        retry_at: Option<Timestamp>,
    },
    Failed {
        cause: String,
        retry_at: Option<Timestamp>,
    },
}

impl GangQuestion {
    pub fn check(&self, nodes: Vec<NodeId>) -> Result<GangVerdict, BadRanking> {
        if nodes.len() != self.members.len() {
            return Err(BadRanking::Members { given: nodes.len(), members: self.members.len() });
        }
        match self
            .members
            .iter()
            .zip(&nodes)
            .find(|(member, node)| member.candidates.binary_search(node).is_err())
        {
            Some((_, node)) => Err(BadRanking::Node(*node)),
            None => Ok(GangVerdict::Nodes(nodes)),
        }
    }
}

/// Asks for a score for each device that a pod could get on its node.
#[derive(Clone, Debug)]
pub struct DeviceQuestion {
    pub pod: Arc<Pod>,
    pub gang_size: usize,
    pub node: NodeId,
    pub offer: Arc<DeviceOffer>,
}

impl DeviceQuestion {
    pub fn check(&self, scores: Vec<f64>) -> Result<CheckedRanking, BadRanking> {
        let ranking = Ranking { scores, ..Ranking::default() };
        let devices = Vec::from_iter(0..self.offer.devices.len() as NodeId);
        check(&ranking, &devices, &[], 0).map(|()| CheckedRanking(ranking))
    }

    /// The sum of each device's scores, by their policies' weights.
    pub fn totals<'a>(&self, opinions: impl IntoIterator<Item = &'a Opinion>) -> Vec<f64> {
        let mut totals = vec![0.0; self.offer.devices.len()];
        for opinion in opinions {
            if let Verdict::Ranked(CheckedRanking(ranking)) = &opinion.verdict {
                for (total, score) in totals.iter_mut().zip(&ranking.scores) {
                    *total += opinion.weight * score;
                }
            }
        }
        totals
    }
}

/// Asks how long a waiting workload will run, or how far it is to be put back in its line.
#[derive(Clone, Debug)]
pub struct WorkloadQuestion {
    /// Its first.
    pub pod: Arc<Pod>,
    /// How many start together.
    pub pods: usize,
    pub demand: Amounts,
    pub created_at: Timestamp,
    /// Within its namespace, the latest first.
    pub runs_of_user: Vec<PastRun>,
    pub runs_of_workload: Vec<PastRun>,
    /// The engine's own prediction, until a policy has made one.
    pub predicted_ms: Option<u64>,
    pub max_delay_ms: u64,
}

/// Asks what it would cost to evict each of some pods for a waiting one.
#[derive(Clone, Debug)]
pub struct VictimQuestion {
    pub pod: Arc<Pod>,
    pub gang_size: usize,
    /// Never empty.
    pub victims: Vec<Resident>,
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

/// A plugin's answer, as the contract's `placement.wit` defines it.
#[derive(Debug, Default)]
pub struct Ranking {
    pub scores: Vec<f64>,
    pub gpus: Vec<GpuSet>,
    pub refusals: Vec<Refusal>,
    /// Whether its part for a node holds for a like pod, until that node or the policies change.
    pub is_local: bool,
}

#[derive(Debug)]
pub struct Refusal {
    pub reason: String,
    pub retry_at: Option<Timestamp>,
    pub nodes: Vec<NodeId>,
}

/// A ranking that stays within what its question offered.
#[derive(Debug)]
pub struct CheckedRanking(pub(crate) Ranking);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadRanking {
    #[error("{given} {what} for {candidates} candidates")]
    Length { what: &'static str, given: usize, candidates: usize },
    #[error("{given} nodes for {members} members")]
    Members { given: usize, members: usize },
    #[error("the score {0} is not from 0 to 100")]
    Score(f64),
    #[error("node {0} was not offered")]
    Node(NodeId),
    #[error("GPUs [{chosen}] were chosen where the pod needs {needed} of [{offered}]")]
    Gpus { chosen: GpuSet, needed: u32, offered: GpuSet },
}

impl PodQuestion {
    /// In order of id, and never empty.
    pub fn candidates(&self) -> &[NodeId] {
        &self.feasible.nodes
    }

    pub fn check(&self, ranking: Ranking) -> Result<CheckedRanking, BadRanking> {
        check(&ranking, self.candidates(), &self.feasible.gpus, self.pod.gpus.count)
            .map(|()| CheckedRanking(ranking))
    }

    /// One of its reasons, if the ranking leaves the pod no node, in a try that no victims depend on.
    pub fn refusal_of_all<'a>(
        &self,
        CheckedRanking(ranking): &'a CheckedRanking,
    ) -> Option<&'a str> {
        let refused = BTreeSet::from_iter(ranking.refusals.iter().flat_map(|each| &each.nodes));
        ranking
            .refusals
            .first()
            .map(|first| &*first.reason)
            .filter(|_| !self.needs_victims && refused.len() == self.candidates().len())
    }
}

pub(crate) fn check(
    ranking: &Ranking,
    nodes: &[NodeId],
    gpus: &[GpuSet],
    needed: u32,
) -> Result<(), BadRanking> {
    let candidates = nodes.len();
    let length = |what, given| Err(BadRanking::Length { what, given, candidates });
    if ranking.scores.len() != candidates {
        return length("scores", ranking.scores.len());
    }
    if ![0, candidates].contains(&ranking.gpus.len()) {
        return length("choices of GPUs", ranking.gpus.len());
    }
    let is_wrong = |score: &&f64| !(0.0..=100.0).contains(*score);
    // Counting has no branch, and so is several times quicker than a search.
    if ranking.scores.iter().filter(is_wrong).count() > 0
        && let Some(score) = ranking.scores.iter().find(is_wrong)
    {
        return Err(BadRanking::Score(*score));
    }
    let mut refused = ranking.refusals.iter().flat_map(|refusal| &refusal.nodes);
    if let Some(node) = refused.find(|node| nodes.binary_search(node).is_err()) {
        return Err(BadRanking::Node(*node));
    }
    for (&chosen, &offered) in
        ranking.gpus.iter().zip(gpus.iter().chain(std::iter::repeat(&GpuSet(0))))
    {
        if !chosen.is_empty() && (chosen.len() != needed || !chosen.is_subset(offered)) {
            return Err(BadRanking::Gpus { chosen, needed, offered });
        }
    }
    Ok(())
}
