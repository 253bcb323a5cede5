//! Lets a policy choose the nodes of a whole gang.
//!
//! Two proposals cannot be added up. So each policy in turn makes one, until all the others accept
//! it when they are offered only its nodes. A policy sees neither every hard rule nor the other
//! policies, so its proposal may not hold. After a few of those, the host searches by itself, and
//! the policies only accept or refuse what it finds.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Solution;
use super::budget::SearchBudget;
use super::next_move::AllowedNodes;
use super::trial::Trial;
use super::victims::Victim;
use crate::constraints::{Filter, Host};
use crate::diagnosis::{Diagnosis, WaitsFor};
use crate::relations::keys_keeping_apart;
use crate::snapshot::Snapshot;
use crate::{
    Assignment, Consulted, GangMember, GangOpinion, GangQuestion, GangVerdict, NodeId, Pod,
};

const MAX_PROPOSALS: u32 = 8;

enum Agreement {
    /// A node for each member, and who proposed them.
    Nodes(Vec<NodeId>, Consulted),
    /// No policy plans this gang, or only one that has failed and may be ignored.
    Unplanned(Option<Consulted>),
    Refused(Diagnosis),
}

/// What has been learned from proposals that did not hold.
struct Lessons {
    /// For each member, the nodes that did not take it.
    barred: Vec<BTreeSet<NodeId>>,
    /// For each class, whether its pods were refused a node because a fellow was there.
    keeps_apart: Vec<bool>,
    proposals: u32,
}

impl Trial<'_> {
    pub(super) async fn place_gang(
        &mut self,
        budget: &mut SearchBudget,
    ) -> Result<Solution, Diagnosis> {
        // With victims, the host's own search comes first, to show the policies who would go.
        let has_searched = self.rights.is_some();
        let mut gone = Vec::new();
        if has_searched {
            self.search(budget).await?;
            gone = Victim::pods_of(self.victims());
        }
        let mut lessons = Lessons {
            barred: vec![BTreeSet::new(); self.workload.pods.len()],
            keeps_apart: vec![false; self.classes.len()],
            proposals: 0,
        };
        let mut clearing = Clearing::default();
        let mut refusal = None;
        while lessons.proposals < MAX_PROPOSALS {
            let Some(members) = self.members(&gone, &lessons) else { break };
            match self.negotiate(members, &gone).await? {
                Agreement::Unplanned(failed) => {
                    if !has_searched || lessons.proposals > 0 || clearing.nodes.is_some() {
                        self.rewind();
                        self.search(budget).await?;
                    }
                    return Ok(Solution { is_proposed: false, ..self.solution(failed.as_ref()) });
                }
                Agreement::Nodes(nodes, proposer) => {
                    if self.follow(&nodes, &mut lessons).await? {
                        return Ok(self.solution(Some(&proposer)));
                    }
                }
                Agreement::Refused(diagnosis) => {
                    if !self.clear_more_nodes(&mut clearing, &mut gone) {
                        refusal = Some(diagnosis);
                        break;
                    }
                }
            }
        }
        // A policy may well be unable to pack pods of several shapes, but not like pods.
        let is_final = lessons.proposals == 0 && self.workload.shapes().count() == 1;
        match refusal {
            Some(refusal) if is_final || refusal.waits_for.time.is_some() => Err(refusal),
            _ => self.offer_own_solution(has_searched, refusal, budget).await,
        }
    }

    async fn offer_own_solution(
        &mut self,
        has_searched: bool,
        refusal: Option<Diagnosis>,
        budget: &mut SearchBudget,
    ) -> Result<Solution, Diagnosis> {
        if !has_searched || !self.is_complete() {
            self.rewind();
            self.search(budget).await?;
        }
        let confined = |Assignment { pod, node, .. }: &Assignment| GangMember {
            pod: pod.clone(),
            candidates: [*node].into(),
            stays_apart: false,
        };
        // A policy that hands out devices in this order finds room for the same shares together.
        let mut placed = Vec::from_iter(self.moves.iter().map(|each| &each.placement.assignment));
        placed.sort_by_key(|each| each.pod.gpus.is_share().then_some(each.gpus.0));
        let members = placed.into_iter().map(confined).collect();
        match self.negotiate(members, &Victim::pods_of(self.victims())).await? {
            Agreement::Nodes(_, by) => Ok(self.solution(Some(&by))),
            Agreement::Unplanned(failed) => {
                Ok(Solution { is_proposed: false, ..self.solution(failed.as_ref()) })
            }
            Agreement::Refused(last) => {
                let mut refusal = refusal.unwrap_or(last);
                refusal.waits_for.surroundings |=
                    self.classes.iter().any(|class| !class.example().is_self_contained());
                Err(refusal)
            }
        }
    }

    /// The members in the order of their classes, with the nodes that each could get once some pods
    /// have gone. `None` if one has none.
    fn members(&self, gone: &[Assignment], lessons: &Lessons) -> Option<Vec<GangMember>> {
        let mut state = self.base.clone();
        for each in gone {
            state.inventory.release(&each.pod.uid);
        }
        let examples = Vec::from_iter(self.classes.iter().map(|class| &**class.example()));
        let mut members = Vec::new();
        for (class, keeps_apart) in self.classes.iter().zip(&lessons.keeps_apart) {
            let mut filter = Filter::new(&state, &self.claimant, class.example()).ok()?;
            if self.workload.pods.len() > 1 {
                filter.relax_for(&examples);
            }
            let passing: Arc<[NodeId]> = filter.feasible().nodes.into();
            let stays_apart = (*keeps_apart && passing.len() >= class.pods.len())
                || self.repels_a_fellow(&state, class.example());
            for pod in &class.pods {
                let barred = &lessons.barred[members.len()];
                let candidates = if barred.is_empty() {
                    passing.clone()
                } else {
                    passing.iter().copied().filter(|id| !barred.contains(id)).collect()
                };
                candidates.first()?;
                members.push(GangMember { pod: pod.clone(), candidates, stays_apart });
            }
        }
        Some(members)
    }

    fn repels_a_fellow(&self, state: &Snapshot, pod: &Pod) -> bool {
        let namespaces = state.inventory.namespaces();
        let repels = |other: &Arc<Pod>| {
            other.uid != pod.uid && keys_keeping_apart(pod, other, namespaces).next().is_some()
        };
        !pod.host_ports.is_empty()
            || (!pod.pod_affinity.forbidden.is_empty() && self.workload.pods.iter().any(repels))
    }

    /// An error is the failure of a policy that the gang cannot do without.
    async fn negotiate(
        &self,
        members: Vec<GangMember>,
        gone: &[Assignment],
    ) -> Result<Agreement, Diagnosis> {
        let mut proposer = 0;
        loop {
            let Some(opinion) = self.ask_for_nodes(proposer, members.clone(), gone).await else {
                return Ok(Agreement::Unplanned(None));
            };
            let planners = opinion.planners;
            let outcome = match self.read(opinion)? {
                Agreement::Nodes(nodes, by) => {
                    let others = proposer + 1..proposer + planners;
                    match self.find_objection(others, &members, &nodes, gone).await? {
                        None => return Ok(Agreement::Nodes(nodes, by)),
                        Some(objection) => Agreement::Refused(objection),
                    }
                }
                refused @ Agreement::Refused(_) => return Ok(refused),
                failed => failed,
            };
            proposer += 1;
            if proposer >= planners {
                return Ok(outcome);
            }
        }
    }

    async fn find_objection(
        &self,
        planners: std::ops::Range<usize>,
        members: &[GangMember],
        nodes: &[NodeId],
        gone: &[Assignment],
    ) -> Result<Option<Diagnosis>, Diagnosis> {
        for planner in planners {
            let confine = |(member, node): (&GangMember, &NodeId)| GangMember {
                candidates: [*node].into(),
                ..member.clone()
            };
            let confined = members.iter().zip(nodes).map(confine).collect();
            if let Some(opinion) = self.ask_for_nodes(planner, confined, gone).await
                && let Agreement::Refused(objection) = self.read(opinion)?
            {
                return Ok(Some(objection));
            }
        }
        Ok(None)
    }

    async fn ask_for_nodes(
        &self,
        planner: usize,
        members: Vec<GangMember>,
        gone: &[Assignment],
    ) -> Option<GangOpinion> {
        let running = self.workload.gang.iter();
        let placed = running.flat_map(|gang| self.base.inventory.pod_indexes().members_of(gang));
        let question = GangQuestion {
            planner,
            members,
            placed: placed.cloned().collect(),
            removed: [gone, self.base.ended()].concat(),
            added: [&self.reserved_ahead(), self.base.begun()].concat(),
        };
        self.policies.ask_about_gang(question).await
    }

    /// The pods that the gang must leave capacity for, as they would be placed.
    fn reserved_ahead(&self) -> Vec<Assignment> {
        let Snapshot { inventory, reservations, .. } = self.base;
        let mut reserved = Vec::new();
        for host in reservations.nodes().filter_map(|id| Host::of(inventory, id)) {
            let mut load = host.load.clone();
            for (pod, _) in reservations.ahead_of(&self.claimant, host.id) {
                reserved.push(Assignment::new(pod.clone(), host.id, load.promise(pod)));
            }
        }
        reserved
    }

    fn read(&self, opinion: GangOpinion) -> Result<Agreement, Diagnosis> {
        let GangOpinion { by, is_optional, verdict, .. } = opinion;
        let policy = by.policy.clone();
        let diagnose = |reason: String, waits_for: WaitsFor, retry_at, consulted| {
            let waits_for = waits_for.retrying_at(retry_at, self.base.now);
            let mut diagnosis =
                Diagnosis::saying(reason, self.base.inventory.node_count(), waits_for);
            diagnosis.explanation.policies = vec![consulted];
            diagnosis
        };
        match verdict {
            GangVerdict::Nodes(nodes) => {
                Ok(Agreement::Nodes(nodes, Consulted { by, failure: None }))
            }
            GangVerdict::Refused { reason, retry_at } => {
                let reason = format!("policy {policy} refused the gang: {reason}");
                let consulted = Consulted { by, failure: None };
                let mut refusal =
                    diagnose(reason, WaitsFor::capacity_or_policy(), retry_at, consulted);
                refusal.explanation.lacks_a_node = retry_at.is_none();
                Ok(Agreement::Refused(refusal))
            }
            GangVerdict::Failed { cause, .. } if is_optional => {
                Ok(Agreement::Unplanned(Some(Consulted { by, failure: Some(cause) })))
            }
            GangVerdict::Failed { cause, retry_at } => {
                let reason = format!("policy {policy} failed: {cause}");
                let waits_for = WaitsFor { policy: true, ..WaitsFor::default() };
                let failure =
                    diagnose(reason, waits_for, retry_at, Consulted { by, failure: Some(cause) });
                Err(failure.into_policy_failure())
            }
        }
    }

    /// Places each member where a proposal says. Returns whether all went there.
    async fn follow(&mut self, nodes: &[NodeId], lessons: &mut Lessons) -> Result<bool, Diagnosis> {
        self.rewind();
        for class in 0..self.classes.len() {
            let first = self.moves.len();
            let members = first..first + self.classes[class].pods.len();
            for member in members.clone() {
                let node = nodes[member];
                match self.extend(class, Some(&AllowedNodes::from([(node, 1)]))).await {
                    Ok(_) => continue,
                    Err(failure) if failure.is_policy_failure => return Err(failure),
                    Err(_) => {}
                }
                let refused = &self.refused[class];
                lessons.proposals += 1;
                let is_crowded_out = nodes[first..member].contains(&node)
                    && !refused.contains_key(&node)
                    && !self.classes[class].example().is_self_contained();
                if is_crowded_out && !lessons.keeps_apart[class] {
                    lessons.keeps_apart[class] = true;
                } else {
                    lessons.barred[member].insert(node);
                }
                // A node that was refused with no fellow on it is refused to the whole class.
                for (id, after) in refused {
                    let from =
                        if nodes[..member].contains(id) { (*after).max(first) } else { first };
                    for barred in &mut lessons.barred[from..members.end] {
                        barred.insert(*id);
                    }
                }
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Counts the victims of twice as many nodes as gone, the cheapest nodes first. Returns whether
    /// there were more.
    fn clear_more_nodes(&mut self, clearing: &mut Clearing, gone: &mut Vec<Assignment>) -> bool {
        if self.rights.is_some() && clearing.nodes.is_none() {
            self.rewind();
        }
        let Some(rights) = &mut self.rights else { return false };
        let nodes = clearing.nodes.get_or_insert_with(|| rights.by_cost_of_node(self.base));
        let more = nodes.iter().skip(clearing.cleared).take(clearing.cleared + 1);
        let mut known = BTreeSet::from_iter(gone.iter().map(|each| each.pod.uid.clone()));
        let pods = Victim::pods_of(more.flatten());
        gone.extend(pods.into_iter().filter(|each| known.insert(each.pod.uid.clone())));
        let had_more = clearing.cleared < nodes.len();
        clearing.cleared = 2 * clearing.cleared + 1;
        had_more
    }
}

/// How many nodes have been cleared for a policy that refused the host's own victims.
#[derive(Default)]
struct Clearing {
    /// All the victims of each node that has any, from the cheapest node.
    nodes: Option<Vec<Vec<Victim>>>,
    cleared: usize,
}
