//! One try at a workload, from its turn to its plan. Nothing is reserved while it is in flight.

use std::ops::Deref;
use std::sync::Arc;

use super::like_pods::Series;
use super::{Engine, Step};
use crate::diagnosis::{Diagnosis, WaitsFor};
use crate::planner::{Answer, Planning, Progress, Start, Strategy, Topology, strategies_after};
use crate::queue::Ticket;
use crate::snapshot::Basis;
use crate::workload::Workload;
use crate::{
    Assignment, Ballot, DeviceQuestion, GangOpinion, GangQuestion, Opinion, Pod, PodQuestion,
    Timestamp, VictimQuestion,
};

#[derive(Debug)]
pub(super) struct Attempt {
    pub ticket: Ticket,
    pub workload: Arc<Workload>,
    pub began_at: Timestamp,
    /// The state that its plan is made on. A later one shows what it has missed.
    pub basis: Basis,
    /// How often the policies had changed when it began.
    pub policy_changes: u64,
    /// How many of its plans were outdated by the time that they were ready.
    pub conflicts: u32,
    /// Whether its planner looks for running pods to move.
    pub looks_for_moves: bool,
}

/// A [`PodQuestion`], with what the engine needs to go on once it is answered.
#[derive(Debug)]
pub struct Request {
    pub(super) question: PodQuestion,
    pub(super) attempt: Attempt,
    /// `None` for a lone pod's first try, which needs no planner.
    pub(super) planning: Option<Planning>,
    pub(super) series: Option<Series>,
}

/// The same for a [`GangQuestion`].
#[derive(Debug)]
pub struct GangRequest {
    question: GangQuestion,
    attempt: Attempt,
    planning: Planning,
}

/// The same for a [`DeviceQuestion`].
#[derive(Debug)]
pub struct DeviceRanking {
    pub question: DeviceQuestion,
    attempt: Attempt,
    planning: Planning,
}

/// The same for a [`VictimQuestion`].
#[derive(Debug)]
pub struct VictimRequest {
    pub question: VictimQuestion,
    attempt: Attempt,
    planning: Planning,
}

/// A planner that has work to do. It reads only its own snapshot.
#[derive(Debug)]
pub struct Search {
    attempt: Attempt,
    planning: Planning,
}

/// A planner that has stopped, with a question or a plan.
#[derive(Debug)]
pub struct Searched {
    search: Search,
    progress: Progress,
}

impl Deref for Request {
    type Target = PodQuestion;

    fn deref(&self) -> &PodQuestion {
        &self.question
    }
}

impl Deref for GangRequest {
    type Target = GangQuestion;

    fn deref(&self) -> &GangQuestion {
        &self.question
    }
}

impl Search {
    /// The workload's first pod.
    pub fn pod(&self) -> &Arc<Pod> {
        &self.attempt.workload.pods[0]
    }

    pub fn run(mut self) -> Searched {
        Searched { progress: self.planning.advance(), search: self }
    }
}

impl Searched {
    /// Whether other workloads may be decided before this one goes on. Not if they have already
    /// outdated a plan for it, or it might never start.
    pub fn may_pause(&self) -> bool {
        self.search.attempt.conflicts == 0 && !matches!(self.progress, Progress::Done(_))
    }
}

impl Engine {
    pub(super) fn begin(&mut self, ticket: Ticket) -> Step {
        let workload = self.queue.take(ticket);
        let claimant = self.snapshot.claimant(&workload);
        let basis = self.snapshot.basis(&claimant);
        let take = std::mem::take;
        let history = self.histories.get_mut(&workload.key);
        let (was_outdated, looks_for_moves) = history
            .map(|own| (take(&mut own.was_outdated), take(&mut own.moves.is_chosen)))
            .unwrap_or_default();
        let attempt = Attempt {
            ticket,
            workload,
            began_at: self.now(),
            basis,
            policy_changes: self.policy_changes,
            conflicts: was_outdated.into(),
            looks_for_moves,
        };
        let nodes = self.inventory().node_count();
        let saying =
            |reason: &String| Diagnosis::saying(reason.clone(), nodes, WaitsFor::default());
        if let Some(pause) = self.settings.pause.as_ref().map(saying) {
            self.park(attempt, pause)
        } else if let Some(obstacle) = attempt.workload.obstacle.as_ref().map(saying) {
            self.give_up(attempt, obstacle)
        } else if let Some(split) = self.split_between_tenants(&attempt.workload) {
            self.give_up(attempt, split)
        } else if looks_for_moves || attempt.workload.gang.is_some() {
            self.search(attempt, Start::Afresh)
        } else if attempt.workload.pods[0].device_needs.is_some() {
            // Selectors are a team's code, and too slow to run on every node under the lock.
            self.search(attempt, Start::Afresh)
        } else {
            self.begin_lone_pod(attempt, claimant)
        }
    }

    /// A gang is held to one tenant's quota, so its members' labels must not lead to several.
    fn split_between_tenants(&self, workload: &Workload) -> Option<Diagnosis> {
        let (quota, (first, others)) = (self.snapshot.quota(), workload.pods.split_first()?);
        let other = others.iter().find(|pod| quota.id_of(pod) != quota.id_of(first))?;
        let [first, other] = [first, other]
            .map(|pod| format!("{} is in tenant {}", pod.name, quota.branch_of(pod).tenant.name));
        let reason = format!("the pods of a gang must be in one tenant, but {first} and {other}");
        let waits_for = WaitsFor { tenants: true, ..WaitsFor::default() };
        Some(Diagnosis::saying(reason, self.inventory().node_count(), waits_for))
    }

    /// Hands the workload to a planner, on a copy of the present snapshot.
    pub(super) fn search(&mut self, attempt: Attempt, start: Start) -> Step {
        let inventory = self.inventory();
        let workload = attempt.workload.clone();
        // If only the copy built this index, each search would build it anew.
        if inventory.pod_indexes().has_affinity()
            || workload.pods.iter().chain(workload.shapes()).any(|pod| !pod.is_self_contained())
        {
            inventory.peers();
        }
        let exhausted = self.histories.get(&workload.key).map_or(0, |own| own.exhausted_budgets);
        let topology = self.topology_of(&workload);
        let planning = Planning::new(
            self.snapshot.clone(),
            workload,
            topology,
            start,
            exhausted,
            attempt.looks_for_moves,
        );
        Step::Search(Search { attempt, planning })
    }

    pub(super) fn topology_of(&self, workload: &Workload) -> Topology {
        let run = workload.gang.as_ref().and_then(|gang| self.gangs.runs.get(gang));
        let Some(run) = run.filter(|run| !run.topology.is_empty()) else {
            return Topology::default();
        };
        let is_elastic = self.gangs.spec_of(run).is_some_and(|spec| spec.is_elastic);
        Topology {
            rules: run.topology.clone(),
            may_grow: is_elastic || run.waiting.len() > workload.size(),
        }
    }

    /// Goes on to the strategies after one that has failed, or parks the workload if none is open.
    pub(super) fn search_after(
        &mut self,
        attempt: Attempt,
        tried: Strategy,
        mut diagnosis: Diagnosis,
    ) -> Step {
        if strategies_after(tried, &self.snapshot, &attempt.workload, &mut diagnosis).is_empty() {
            return self.give_up(attempt, diagnosis);
        }
        self.search(attempt, Start::After(tried, diagnosis))
    }

    /// Returns `None` if events have overtaken the request: its pods are then gone, or ready to be
    /// tried again.
    pub fn answer(
        &mut self,
        request: Request,
        opinions: Vec<Opinion>,
        now: Timestamp,
    ) -> Option<Step> {
        let Request { question, attempt, planning, series } = request;
        let Some(mut planning) = planning else {
            if !self.may_go_on(&attempt, now) {
                return None;
            }
            return self.place_lone_pod(attempt, series, &question, &opinions);
        };
        planning.deliver(Answer::Pod(opinions));
        Some(Step::Search(Search { attempt, planning }))
    }

    /// `opinion` is `None` if no policy plans the gang.
    pub fn answer_gang(&self, request: GangRequest, opinion: Option<GangOpinion>) -> Step {
        let GangRequest { attempt, mut planning, .. } = request;
        planning.deliver(Answer::Gang(opinion));
        Step::Search(Search { attempt, planning })
    }

    pub fn answer_devices(&self, request: DeviceRanking, opinions: Vec<Opinion>) -> Step {
        let DeviceRanking { attempt, mut planning, .. } = request;
        planning.deliver(Answer::Pod(opinions));
        Step::Search(Search { attempt, planning })
    }

    /// `costs` is `None` if no policy gives any, and else has one for each victim.
    pub fn answer_victims(&self, request: VictimRequest, costs: Option<Vec<u64>>) -> Step {
        let VictimRequest { attempt, mut planning, .. } = request;
        planning.deliver(Answer::Victims(costs));
        Step::Search(Search { attempt, planning })
    }

    /// Passes the planner's question on, or applies its plan. `None` is as for [`Self::answer`].
    pub fn resume(&mut self, searched: Searched, now: Timestamp) -> Option<Step> {
        let Searched { search: Search { attempt, planning }, progress } = searched;
        if !self.may_go_on(&attempt, now) {
            return None;
        }
        // Policies see the present nodes, so a candidate must still be the node that it was.
        let began = attempt.basis.revision.inventory;
        let has_pool =
            !self.snapshot.quota().branch_of(&attempt.workload.pods[0]).pool.0.is_empty();
        if !self.inventory().has_same_ids_as(began)
            || (has_pool && !self.inventory().has_same_labels_as(began))
        {
            return self.start_over(&attempt);
        }
        let is_still_there = |each: &Assignment| self.inventory().resident(&each.pod.uid).is_some();
        match progress {
            Progress::Ask(mut question) => {
                question.removed.retain(is_still_there);
                Some(Step::Ask(Request {
                    question,
                    attempt,
                    planning: Some(planning),
                    series: None,
                }))
            }
            Progress::AskGang(mut question) => {
                question.removed.retain(is_still_there);
                Some(Step::AskGang(GangRequest { question, attempt, planning }))
            }
            Progress::AskDevices(question) => {
                Some(Step::AskDevices(DeviceRanking { question, attempt, planning }))
            }
            Progress::AskVictims(question) => {
                Some(Step::AskVictims(VictimRequest { question, attempt, planning }))
            }
            Progress::Done(plan) => self.apply_plan(attempt, *plan),
        }
    }

    /// How the request would have been decided without one policy. `None` if scores do not decide it.
    pub fn ballot(&self, request: &Request, opinions: &[Opinion], policy: &str) -> Option<Ballot> {
        Ballot::new(
            request.snapshot.as_deref().unwrap_or(&self.snapshot),
            request,
            opinions,
            policy,
        )
    }

    /// For a request whose answer will not be used. Its workload is ready to be tried again.
    pub fn abandon(&mut self, request: &Request) {
        self.start_over(&request.attempt);
    }

    pub fn abandon_gang(&mut self, request: &GangRequest) {
        self.start_over(&request.attempt);
    }

    pub fn abandon_devices(&mut self, request: &DeviceRanking) {
        self.start_over(&request.attempt);
    }

    pub fn abandon_victims(&mut self, request: &VictimRequest) {
        self.start_over(&request.attempt);
    }

    pub fn abandon_search(&mut self, searched: &Searched) {
        self.start_over(&searched.search.attempt);
    }

    fn may_go_on(&mut self, attempt: &Attempt, now: Timestamp) -> bool {
        self.catch_up(now);
        if self.settings.pause.is_some() {
            self.start_over(attempt);
            return false;
        }
        self.queue.contains(attempt.ticket)
    }

    pub(super) fn start_over(&mut self, attempt: &Attempt) -> Option<Step> {
        if self.queue.contains(attempt.ticket) {
            if attempt.looks_for_moves {
                self.review_moves_again(&attempt.workload);
            }
            self.queue.wake(attempt.ticket);
        }
        None
    }
}
