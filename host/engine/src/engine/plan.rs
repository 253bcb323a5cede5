//! Lets a policy choose the nodes of a whole gang, before its members are tried one by one.
//!
//! Two plans cannot be added up. So each policy in turn proposes one, until all the others accept
//! it when they are offered only its nodes.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::attempt::{Attempt, Setback};
use super::{Engine, Step};
use crate::neighbours::repel;
use crate::queue::{Group, WaitsFor};
use crate::view::View;
use crate::{Consulted, GangMember, GangOpinion, GangRequest, GangVerdict, NodeId, Pod, Timestamp};

/// A policy sees neither every hard rule nor the other policies, so its plan may not hold.
const MAX_PLANS: u32 = 8;

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// A node for each member.
    pub pins: Option<Vec<NodeId>>,
    pub by: Option<Consulted>,
    is_optional: bool,
    /// Which policy proposes, and how many have accepted its plan, itself included.
    proposer: usize,
    accepted: usize,
    /// Members, and nodes that turned out not to take them.
    barred: BTreeSet<(usize, NodeId)>,
    tries: u32,
}

impl Attempt {
    /// The node that the plan gives the next member.
    pub(super) fn pin(&self) -> Option<NodeId> {
        self.plan.pins.as_ref().map(|pins| pins[self.assumed.len()])
    }
}

impl Engine {
    /// Turns away cheaply a gang for which there are too few places of some shape.
    pub(super) fn count_places(&self, view: &View, group: &Group) -> Result<(), Box<Setback>> {
        for alike in group.pods.chunk_by(|a, b| a.has_shape_of(b)) {
            let (mut view, mut left) = (view.clone(), alike);
            for (id, _) in self.inventory.nodes() {
                while let [pod, rest @ ..] = left
                    && view.fit(pod, id).is_some()
                {
                    view.assume_anywhere_on(pod, id);
                    left = rest;
                }
            }
            if let Some(pod) = left.first() {
                self.feasible(&view, group, pod, group.pods.len() - left.len())?;
            }
        }
        Ok(())
    }

    fn members(&self, view: &View, attempt: &Attempt) -> Result<Vec<GangMember>, Box<Setback>> {
        let (group, namespaces) = (&attempt.group, self.inventory.namespaces());
        self.count_places(view, group)?;
        let mut members = Vec::new();
        let mut last: Option<(&Pod, Arc<[NodeId]>)> = None;
        for (at, pod) in group.pods.iter().enumerate() {
            let twin = last.filter(|(other, _)| {
                pod.has_shape_of(other)
                    && pod.is_self_contained()
                    && other.is_self_contained()
                    && (pod.labels == other.labels || !self.inventory.has_affinity())
            });
            let passing: Arc<[NodeId]> = match twin {
                Some((_, same)) => same,
                None => match self.feasible(view, group, pod, 0) {
                    Ok(feasible) => feasible.nodes.into(),
                    // It may be waiting to be near a fellow member.
                    Err(_) if !pod.pod_affinity.required.is_empty() => self
                        .inventory
                        .nodes()
                        .map(|(id, _)| id)
                        .filter(|id| view.fit(pod, *id).is_some())
                        .collect(),
                    Err(setback) => return Err(setback),
                },
            };
            let candidates = match attempt.plan.barred.is_empty() {
                true => passing.clone(),
                false => passing
                    .iter()
                    .copied()
                    .filter(|id| !attempt.plan.barred.contains(&(at, *id)))
                    .collect(),
            };
            if candidates.is_empty() {
                let reason = format!("policies refused every node that {} fits", pod.name);
                return Err(Box::new(self.setback(
                    reason,
                    WaitsFor { room: true, policy: true, ..WaitsFor::default() },
                )));
            }
            let shuns_a_fellow = || {
                group.pods.iter().any(|other| other.uid != pod.uid && repel(pod, other, namespaces))
            };
            let stays_apart = !pod.host_ports.is_empty()
                || (!pod.pod_affinity.forbidden.is_empty() && shuns_a_fellow());
            members.push(GangMember { pod: pod.clone(), candidates, stays_apart });
            last = Some((pod, passing));
        }
        Ok(members)
    }

    pub(super) fn ask_for_plan(&mut self, attempt: Attempt) -> Step {
        let removed =
            attempt.search.as_ref().map_or(Vec::new(), |search| search.gone_for_plan.clone());
        let view = self.view_for(&attempt.group).without(&removed);
        match self.members(&view, &attempt) {
            Err(setback) => self.fall_short(attempt, *setback),
            Ok(mut members) => {
                let Plan { pins, proposer, accepted, .. } = &attempt.plan;
                for (member, pin) in
                    members.iter_mut().zip(pins.iter().flatten()).filter(|_| *accepted > 0)
                {
                    member.candidates = [*pin].into();
                }
                let planner = proposer + accepted;
                let placed = self
                    .gang_of(&attempt.group.pods[0])
                    .filter(|each| !self.evictions.is_ordered(&each.pod.uid));
                let (placed, added) = (placed.cloned().collect(), view.held());
                Step::AskGang(GangRequest { attempt, planner, members, placed, removed, added })
            }
        }
    }

    /// `opinion` is `None` if no policy plans this gang. Returns as [`Self::answer`] does.
    pub fn answer_gang(
        &mut self,
        request: GangRequest,
        opinion: Option<GangOpinion>,
        now: Timestamp,
    ) -> Option<Step> {
        self.catch_up(now);
        let mut attempt = request.attempt;
        if !self.queue.holds(attempt.ticket) {
            return None;
        }
        let Some(GangOpinion { by, is_optional, planners, verdict }) = opinion else {
            return self.go_unplanned(attempt);
        };
        let (policy, mut consulted) = (by.policy.clone(), Consulted { by, failure: None });
        let setback = |reason: String, room, retry_at, consulted| {
            let mut setback = self.setback(
                reason,
                WaitsFor {
                    room,
                    policy: true,
                    time: self.retry_time(retry_at),
                    ..WaitsFor::default()
                },
            );
            (setback.explanation.policies, setback.explanation.lacks_a_node) =
                (vec![consulted], room && retry_at.is_none());
            setback
        };
        let (is_proposal, has_successor) =
            (attempt.plan.accepted == 0, attempt.plan.proposer + 1 < planners);
        match verdict {
            GangVerdict::Nodes(pins) => {
                if is_proposal {
                    attempt.plan =
                        Plan { pins: Some(pins), by: Some(consulted), is_optional, ..attempt.plan };
                }
                Some(self.accept_plan(attempt, planners))
            }
            GangVerdict::Failed { .. } if is_optional && !is_proposal => {
                Some(self.accept_plan(attempt, planners))
            }
            GangVerdict::Failed { .. } if is_optional && has_successor => {
                Some(self.pass_plan_on(attempt))
            }
            GangVerdict::Refused { .. } if !is_proposal && has_successor => {
                Some(self.pass_plan_on(attempt))
            }
            GangVerdict::Refused { reason, retry_at } => {
                attempt.plan = Plan { pins: None, proposer: 0, accepted: 0, ..attempt.plan };
                let setback = setback(
                    format!("policy {policy} refused the gang: {reason}"),
                    true,
                    retry_at,
                    consulted,
                );
                match attempt.search.as_mut().is_some_and(|search| search.widen()) {
                    true => Some(self.ask_for_plan(attempt)),
                    false => Some(self.fall_short(attempt, setback)),
                }
            }
            GangVerdict::Failed { cause, retry_at } => {
                consulted.failure = Some(cause.clone());
                if is_optional {
                    attempt.plan.by = Some(consulted);
                    return self.go_unplanned(attempt);
                }
                let setback =
                    setback(format!("policy {policy} failed: {cause}"), false, retry_at, consulted);
                Some(self.block(attempt, setback))
            }
        }
    }

    fn accept_plan(&mut self, mut attempt: Attempt, planners: usize) -> Step {
        attempt.plan.accepted += 1;
        if attempt.plan.accepted < planners {
            return self.ask_for_plan(attempt);
        }
        attempt.plan.accepted = 0;
        attempt.rewind();
        self.advance(attempt)
    }

    fn pass_plan_on(&mut self, mut attempt: Attempt) -> Step {
        attempt.plan =
            Plan { pins: None, proposer: attempt.plan.proposer + 1, accepted: 0, ..attempt.plan };
        self.ask_for_plan(attempt)
    }

    fn go_unplanned(&mut self, mut attempt: Attempt) -> Option<Step> {
        attempt.plan = Plan { pins: None, accepted: 0, ..attempt.plan };
        match attempt.assumed.len() == attempt.group.pods.len() {
            true => self.make_room(attempt),
            false => Some(self.advance(attempt)),
        }
    }

    /// The next member cannot go where the plan says, nor to the nodes that policies `refused`.
    pub(super) fn plan_again(&mut self, mut attempt: Attempt, refused: Vec<NodeId>) -> Step {
        let (at, pods) = (attempt.assumed.len(), &attempt.group.pods);
        let pin = attempt.pin().map(|pin| (at, pin));
        let alike = (0..pods.len()).filter(|other| pods[*other].has_shape_of(&pods[at]));
        attempt.plan.barred.extend(
            alike.flat_map(|member| refused.iter().map(move |node| (member, *node))).chain(pin),
        );
        attempt.plan.pins = None;
        attempt.plan.tries += 1;
        attempt.rewind();
        if attempt.plan.tries < MAX_PLANS {
            return self.ask_for_plan(attempt);
        }
        let Some(planner) = &mut attempt.plan.by else { return self.advance(attempt) };
        let cause =
            format!("{MAX_PLANS} of its plans for the gang broke a hard rule or another policy");
        let reason = format!("policy {} failed: {cause}", planner.by.policy);
        planner.failure = Some(cause);
        if attempt.plan.is_optional {
            return self.advance(attempt);
        }
        let setback = self.setback(
            reason,
            WaitsFor { room: true, policy: true, surroundings: true, ..WaitsFor::default() },
        );
        self.fall_short(attempt, setback)
    }
}
