//! Asks the policies how long a workload will run, and where in its line it goes.
//!
//! A policy can only put a workload back. So it is enough to ask when a workload's turn first comes,
//! and a bound on the delay is a bound on how long others can pass it.

use std::sync::Arc;

use super::{Engine, Step};
use crate::queue::Ticket;
use crate::snapshot::Advice;
use crate::workload::Workload;
use crate::{Hooks, WorkloadQuestion};

/// A [`WorkloadQuestion`], with what the engine needs to go on once it is answered.
#[derive(Debug)]
pub struct WorkloadRequest {
    pub question: WorkloadQuestion,
    ticket: Ticket,
    workload: Arc<Workload>,
    advisers: u64,
}

impl Engine {
    pub fn set_hooks(&mut self, hooks: Hooks) {
        self.snapshot.hooks = Arc::new(hooks);
    }

    /// Forgets what the policies have said of the waiting workloads, so that they are asked again.
    pub fn advisers_changed(&mut self) {
        self.adviser_changes += 1;
        for ticket in self.queue.tickets() {
            let workload = self.queue.workload(ticket);
            let (key, created_at) = (workload.key.clone(), workload.created_at);
            self.snapshot.advice.remove(&key);
            if !self.queue.is_in_flight(ticket) {
                self.queue.set_turn(ticket, created_at);
            }
        }
    }

    /// By how much a policy has put a waiting pod back in its line.
    pub fn delay_of(&self, uid: &str) -> Option<u64> {
        self.queue.workload_of(uid).map(|workload| self.snapshot.delay_of(workload))
    }

    /// The step that a workload must take before it is tried, if there is one.
    pub(super) fn seek_advice(&mut self, ticket: Ticket) -> Option<Step> {
        let (hooks, workload) = (&self.snapshot.hooks, self.queue.workload(ticket));
        let is_tried = workload.obstacle.is_none() && self.settings.pause.is_none();
        if !(hooks.predicts || hooks.orders) || !is_tried || workload.is_replacement {
            return None;
        }
        let advice = self.snapshot.advice.get(&workload.key);
        if advice.is_some_and(|own| own.pods == workload.size()) {
            let turn = self.snapshot.turn_of(workload);
            return (ticket.turn() < turn).then(|| {
                self.queue.set_turn(ticket, turn);
                Step::Decided(Vec::new())
            });
        }
        let workload = self.queue.take(ticket);
        let question = self.question_about(&workload);
        let request =
            WorkloadRequest { question, ticket, workload, advisers: self.adviser_changes };
        Some(Step::AskRunTime(request))
    }

    fn question_about(&self, workload: &Workload) -> WorkloadQuestion {
        let pod = &workload.pods[0];
        WorkloadQuestion {
            pod: pod.clone(),
            pods: workload.size(),
            demand: workload.demand.clone(),
            created_at: workload.created_at,
            runs_of_user: self.past_runs.of_user(pod).to_vec(),
            runs_of_workload: self.past_runs.of_workload(pod).to_vec(),
            predicted_ms: self.likely_duration(pod, workload.size(), 0),
            max_delay_ms: self.settings.hold_after_ms,
        }
    }

    /// `None` if no policy has a prediction.
    pub fn answer_run_time(&self, mut request: WorkloadRequest, predicted_ms: Option<u64>) -> Step {
        let question = &mut request.question;
        let limit = self.snapshot.quota().tree().time_limit_of(&question.pod);
        let within_limit = predicted_ms.map(|ms| ms.min(limit.unwrap_or(ms)));
        question.predicted_ms = within_limit.or(question.predicted_ms);
        Step::AskOrder(request)
    }

    /// The workload is then ready again, at its place in line.
    pub fn answer_order(&mut self, request: WorkloadRequest, delay_ms: u64) -> Step {
        let WorkloadRequest { question, ticket, workload, advisers } = request;
        if self.queue.contains(ticket) {
            if advisers == self.adviser_changes {
                let advice = Advice {
                    pods: question.pods,
                    predicted_ms: question.predicted_ms,
                    delay_ms: delay_ms.min(question.max_delay_ms),
                };
                self.snapshot.advice.insert(workload.key.clone(), advice);
            }
            self.queue.set_turn(ticket, self.snapshot.turn_of(&workload));
        }
        Step::Decided(Vec::new())
    }

    pub fn abandon_workload(&mut self, request: &WorkloadRequest) {
        if self.queue.contains(request.ticket) {
            self.queue.wake(request.ticket);
        }
    }
}
