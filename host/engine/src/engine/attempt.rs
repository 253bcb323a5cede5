//! One try at placing a group, member by member. Nothing is reserved until the last has a node.

use std::sync::Arc;

use super::plan::Plan;
use super::room::Search;
use super::{Decision, Engine, Step};
use crate::filter::{Feasible, Rules};
use crate::holds::Purpose;
use crate::queue::{Group, Ticket, WaitsFor};
use crate::score::{Choice, choose};
use crate::view::View;
use crate::{Assignment, ClaimBinding, Explanation, Opinion, Pod, Request, Timestamp, Version};

/// A plugin that names a time already past is asked again no sooner than this.
const MIN_RETRY_MS: u64 = 1000;

#[derive(Debug)]
pub(crate) struct Attempt {
    pub(super) ticket: Ticket,
    pub group: Arc<Group>,
    pub(super) began: Version,
    policy_changes: u64,
    pub assumed: Vec<Assignment>,
    pub(super) explanations: Vec<Explanation>,
    /// For the claims of the assumed members.
    planned: Vec<ClaimBinding>,
    pub(super) plan: Plan,
    /// Set once the group has not fitted, and room is being looked for.
    pub(super) search: Option<Box<Search>>,
}

/// Why a group does not start, and what could change that.
#[derive(Clone, Debug)]
pub(super) struct Setback {
    pub explanation: Explanation,
    pub waits_for: WaitsFor,
}

impl Attempt {
    pub(super) fn new(
        ticket: Ticket,
        group: Arc<Group>,
        began: Version,
        policy_changes: u64,
    ) -> Self {
        let (assumed, explanations, planned) = Default::default();
        Self {
            ticket,
            group,
            began,
            policy_changes,
            assumed,
            explanations,
            planned,
            plan: Plan::default(),
            search: None,
        }
    }

    pub fn pod(&self) -> &Arc<Pod> {
        &self.group.pods[self.assumed.len()]
    }

    /// Goes back to the first member.
    pub(super) fn rewind(&mut self) {
        (self.assumed, self.explanations, self.planned) = Default::default();
        self.search.iter_mut().for_each(|search| search.rewind());
    }

    /// With the earlier members placed.
    pub(super) fn assuming<'a>(&self, mut view: View<'a>) -> View<'a> {
        self.assumed.iter().for_each(|each| view.assume(each));
        view.planned.clone_from(&self.planned);
        view
    }
}

impl Setback {
    /// `fitting` of the group's pods had a node.
    pub fn new(
        group: &Group,
        fitting: usize,
        mut explanation: Explanation,
        waits_for: WaitsFor,
    ) -> Self {
        if let (Some(reason), size @ 2..) = (&mut explanation.reason, group.pods.len()) {
            *reason = format!("only {fitting} of the gang's {size} pods fit: {reason}");
        }
        Self { explanation, waits_for }
    }
}

impl Engine {
    pub(super) fn setback(&self, reason: String, waits_for: WaitsFor) -> Setback {
        Setback {
            explanation: Explanation {
                reason: Some(reason),
                nodes: self.inventory.node_count(),
                ..Explanation::default()
            },
            waits_for,
        }
    }

    pub(super) fn retry_time(&self, due: Option<Timestamp>) -> Option<Timestamp> {
        due.map(|due| due.max(self.now.saturating_add(MIN_RETRY_MS)))
    }

    pub(super) fn begin(&mut self, attempt: Attempt) -> Step {
        let group = &attempt.group;
        if let Some(pause) = &self.settings.pause {
            let setback = self.setback(pause.clone(), WaitsFor::default());
            return self.wait(attempt, setback);
        }
        if let Some(obstacle) = &group.obstacle {
            let setback = self.setback(obstacle.clone(), WaitsFor::default());
            return self.park(attempt, setback);
        }
        if let Some(resource) = self.excess(group, []).0.keys().next() {
            let tenant = self.inventory.ledger().tenant_of(group.namespace());
            let reason = match group.demand.get(resource) > tenant.limit.get(resource) {
                true => format!(
                    "it asks for more {resource} than the whole limit of tenant {}",
                    tenant.name
                ),
                false => format!("tenant {} would pass its limit of {resource}", tenant.name),
            };
            let setback = self.setback(reason, WaitsFor { quota: true, ..WaitsFor::default() });
            return self.fall_short(attempt, setback);
        }
        if group.pods[0].gang.is_some() {
            self.ask_for_plan(attempt)
        } else {
            self.advance(attempt)
        }
    }

    /// The nodes that pass the hard rules for the member after the first `fitting`, if any do.
    pub(super) fn feasible(
        &self,
        view: &View,
        group: &Group,
        pod: &Pod,
        fitting: usize,
    ) -> Result<Feasible, Box<Setback>> {
        let nodes = self.inventory.node_count();
        let mut explanation = Explanation { nodes, ..Explanation::default() };
        let waits_for = match view.filter(pod) {
            Ok(feasible) if !feasible.nodes.is_empty() => return Ok(feasible),
            Ok(Feasible { removed, depends_on_surroundings, .. }) => {
                (explanation.removed, explanation.lacks_a_node) = (removed, true);
                explanation.reason = Some(explanation.no_nodes_available());
                // Another policy might put a gang's earlier members elsewhere.
                WaitsFor {
                    room: true,
                    policy: fitting > 0,
                    surroundings: depends_on_surroundings,
                    ..WaitsFor::default()
                }
            }
            Err(reason) => {
                explanation.reason = Some(format!("0/{nodes} nodes are available: {reason}."));
                WaitsFor { surroundings: true, ..WaitsFor::default() }
            }
        };
        Err(Box::new(Setback::new(group, fitting, explanation, waits_for)))
    }

    /// Applies the hard rules to the attempt's next member, and asks about the nodes that pass.
    pub(super) fn advance(&mut self, mut attempt: Attempt) -> Step {
        let removed = self.find_victims(&mut attempt);
        let view = attempt.assuming(self.view_for(&attempt.group).without(&removed));
        match self.feasible(&view, &attempt.group, attempt.pod(), attempt.assumed.len()) {
            Err(setback) if attempt.plan.pins.is_none() => self.look_further(attempt, *setback),
            Ok(feasible) if attempt.pin().is_none_or(|pin| feasible.nodes.contains(&pin)) => {
                Step::Ask(Request {
                    attempt,
                    feasible,
                    removed,
                    version: self.inventory.version(),
                    node_count: self.inventory.node_count(),
                })
            }
            _ => self.plan_again(attempt, Vec::new()),
        }
    }

    /// Takes the best candidate that is still valid. Returns `None` if events overtook the request:
    /// its pods are then gone, or ready to be tried again.
    pub fn answer(
        &mut self,
        request: Request,
        opinions: &[Opinion],
        now: Timestamp,
    ) -> Option<Step> {
        self.catch_up(now);
        if !self.queue.holds(request.attempt.ticket) {
            return None;
        }
        if self.settings.pause.is_some() {
            return self.start_over(&request.attempt);
        }
        let view = request
            .attempt
            .assuming(self.view_for(&request.attempt.group).without(&request.removed));
        let (choice, mut explanation) = choose(&view, &request, opinions, |open| {
            if let Some(pin) = request.attempt.pin() {
                open.iter_mut()
                    .zip(request.candidates())
                    .for_each(|(open, id)| *open &= *id == pin);
            }
            self.keep_cheapest(&request, open);
        });
        let planned = match &choice {
            Choice::Node(Assignment { pod, node, .. }) if !pod.claims.is_empty() => {
                claims_on(&view, pod, *node).unwrap_or_default()
            }
            _ => Vec::new(),
        };
        explanation.policies.extend(request.attempt.plan.by.clone());
        let Request { mut attempt, feasible, .. } = request;
        let setback = |room: bool, retry_at, explanation| {
            let surroundings = room && feasible.depends_on_surroundings;
            let waits_for = WaitsFor {
                room,
                policy: true,
                surroundings,
                time: self.retry_time(retry_at),
                ..WaitsFor::default()
            };
            Setback::new(&attempt.group, attempt.assumed.len(), explanation, waits_for)
        };
        match choice {
            Choice::Node(assignment) => {
                attempt.search.iter_mut().for_each(|search| search.choose(assignment.node));
                attempt.assumed.push(assignment);
                attempt.explanations.push(explanation);
                attempt.planned.extend(planned);
                match &attempt.search {
                    _ if attempt.assumed.len() < attempt.group.pods.len() => {
                        Some(self.advance(attempt))
                    }
                    Some(_) => self.conclude_search(attempt),
                    None => self.reserve(attempt),
                }
            }
            Choice::Unsuitable(refused) if attempt.pin().is_some() => {
                Some(self.plan_again(attempt, refused))
            }
            Choice::Unsuitable(_) => {
                let setback = setback(true, None, explanation);
                Some(self.look_further(attempt, setback))
            }
            Choice::Refused { .. } if attempt.search.is_some() && attempt.pin().is_some() => {
                Some(self.plan_again(attempt, feasible.nodes))
            }
            Choice::Refused { retry_at } => {
                let setback = setback(true, retry_at, explanation);
                Some(self.look_further(attempt, setback))
            }
            Choice::Blocked { retry_at } => {
                let setback = setback(false, retry_at, explanation);
                Some(self.block(attempt, setback))
            }
            Choice::Stale => self.start_over(&attempt),
        }
    }

    pub(super) fn start_over(&mut self, attempt: &Attempt) -> Option<Step> {
        self.queue.wake(attempt.ticket);
        None
    }

    /// Rechecks every member against the inventory as it is now, and takes all the room or none.
    fn reserve(&mut self, attempt: Attempt) -> Option<Step> {
        let view = self.view_for(&attempt.group);
        let Some(claims) =
            self.recheck(view, &attempt).filter(|_| self.is_within_limit(&attempt.group, []))
        else {
            return self.start_over(&attempt);
        };
        self.queue.finish(attempt.ticket);
        let gang_start = self.note_start(&attempt.group);
        let members = attempt.assumed.into_iter().zip(attempt.explanations).zip(claims);
        let decisions = members.map(|((assignment, explanation), claims)| {
            let pod = assignment.pod.clone();
            self.withdraw_nomination(&pod.uid);
            self.assign(assignment.clone(), self.now, false);
            if !claims.is_empty() {
                self.inventory
                    .change_surroundings()
                    .storage
                    .planned
                    .insert(pod.uid.clone(), claims.clone());
            }
            Decision {
                pod,
                assignment: Some(assignment),
                nominated: None,
                gang_start,
                claims,
                explanation,
            }
        });
        let decisions = decisions.collect();
        self.set_hold(&attempt.group.key, None);
        self.evictions.forget(&attempt.group.key);
        Some(Step::Decided(decisions))
    }

    /// Each member's claim bindings, if every member's place is still valid.
    pub(super) fn recheck(
        &self,
        mut view: View,
        attempt: &Attempt,
    ) -> Option<Vec<Vec<ClaimBinding>>> {
        let is_current = self.inventory.version() == attempt.began && attempt.search.is_none();
        let each = attempt.assumed.iter().map(|assignment| {
            let Assignment { pod, node, gpus } = assignment;
            let state = self.inventory.get(*node).filter(|s| s.shape_version <= attempt.began)?;
            // Devices are chosen anew once the victims have gone.
            let fitting = view
                .fit(pod, *node)
                .filter(|fitting| attempt.search.is_some() || gpus.is_subset(*fitting))?;
            // A new nomination is rare, and the filter knows how to weigh one.
            if !is_current
                && self.inventory.nominations().values().any(|(_, name)| *name == state.node.name)
            {
                view.filter(pod).ok()?.nodes.binary_search(node).ok()?;
            }
            let claims = if is_current && pod.claims.is_empty() {
                Vec::new()
            } else {
                claims_on(&view, pod, *node)?
            };
            match gpus.is_subset(fitting) {
                true => view.assume(assignment),
                false => drop(view.assume_anywhere_on(pod, *node)),
            }
            view.planned.extend(claims.iter().cloned());
            Some(claims)
        });
        each.collect()
    }

    /// After a policy's failure.
    pub(super) fn block(&mut self, mut attempt: Attempt, setback: Setback) -> Step {
        // Failures can be slow, and their retries must not keep newer pods from a first try.
        attempt.ticket = self.queue.send_to_back(attempt.ticket, &attempt.group, self.now);
        self.park(attempt, setback)
    }

    /// Gives up what was held for the group too.
    pub(super) fn park(&mut self, attempt: Attempt, setback: Setback) -> Step {
        if self.holds.get(&attempt.group.key).is_some_and(|hold| hold.purpose != Purpose::Vacancy) {
            self.set_hold(&attempt.group.key, None);
        }
        self.wait(attempt, setback)
    }

    pub(super) fn wait(
        &mut self,
        attempt: Attempt,
        Setback { explanation, mut waits_for }: Setback,
    ) -> Step {
        let Attempt { mut ticket, group, began, .. } = attempt;
        // Such a group may be woken often and in vain, which must not starve newer ones.
        if waits_for.surroundings {
            ticket = self.queue.send_to_back(ticket, &group, self.now);
        }
        let starves_at = group.created_at.saturating_add(self.settings.hold_after_ms);
        waits_for.starves_at =
            Some(starves_at).filter(|at| *at > self.now && (waits_for.room || waits_for.quota));
        // An event during the flight would have woken the group if it had been parked.
        let has_missed_something = self.has_gained(&group, waits_for, began)
            || (waits_for.policy && attempt.policy_changes != self.policy_changes)
            || (waits_for.surroundings && began != self.inventory.version());
        match has_missed_something {
            true => self.queue.wake(ticket),
            false => self.queue.park(ticket, group.clone(), waits_for),
        }
        let slots = self
            .holds
            .get(&group.key)
            .filter(|hold| hold.purpose == Purpose::Preempting)
            .map_or(&[][..], |hold| &hold.slots);
        let decisions = group.pods.iter().enumerate().map(|(at, pod)| Decision {
            pod: pod.clone(),
            assignment: None,
            gang_start: None,
            nominated: slots.get(at).map(|(_, node)| *node),
            claims: Vec::new(),
            explanation: explanation.clone(),
        });
        Step::Decided(decisions.collect())
    }
}

/// `None` if a rule about volumes or other pods keeps the pod off the node.
pub(super) fn claims_on(view: &View, pod: &Pod, node: crate::NodeId) -> Option<Vec<ClaimBinding>> {
    Rules::new(view, pod).ok()?.check_surroundings(node, &view.inventory.get(node)?.node).ok()
}
