//! Lets the planner stop wherever it needs a policy's answer, and go on from there later.
//!
//! The planner is an `async` function only so that the compiler keeps its place. No runtime is
//! involved: [`Planning::advance`] runs it on the caller's thread until it asks or ends.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use super::budget::SearchBudget;
use super::{Plan, Planner, Start, Topology};
use crate::snapshot::Snapshot;
use crate::workload::Workload;
use crate::{DeviceQuestion, GangOpinion, GangQuestion, Opinion, PodQuestion, VictimQuestion};

/// How far a planner has come.
#[derive(Debug)]
pub(crate) enum Progress {
    Ask(PodQuestion),
    AskGang(GangQuestion),
    AskDevices(DeviceQuestion),
    AskVictims(VictimQuestion),
    Done(Box<Plan>),
}

#[derive(Debug)]
pub(crate) enum Answer {
    Pod(Vec<Opinion>),
    /// `None` if no policy plans the gang.
    Gang(Option<GangOpinion>),
    /// `None` if no policy gives costs.
    Victims(Option<Vec<u64>>),
}

#[derive(Default)]
struct Mailbox {
    question: Option<Progress>,
    answer: Option<Answer>,
}

/// The planner's side.
#[derive(Clone, Default)]
pub(super) struct Policies(Arc<Mutex<Mailbox>>);

impl Policies {
    fn mailbox(&self) -> MutexGuard<'_, Mailbox> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn ask(&self, question: Progress) -> Answer {
        self.mailbox().question = Some(question);
        poll_fn(|_| self.mailbox().answer.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    pub async fn ask_about_pod(&self, question: PodQuestion) -> Vec<Opinion> {
        self.ask_for_opinions(Progress::Ask(question)).await
    }

    pub async fn ask_about_devices(&self, question: DeviceQuestion) -> Vec<Opinion> {
        self.ask_for_opinions(Progress::AskDevices(question)).await
    }

    async fn ask_for_opinions(&self, question: Progress) -> Vec<Opinion> {
        match self.ask(question).await {
            Answer::Pod(opinions) => opinions,
            _ => unreachable!("only opinions can answer this question"),
        }
    }

    pub async fn ask_about_gang(&self, question: GangQuestion) -> Option<GangOpinion> {
        match self.ask(Progress::AskGang(question)).await {
            Answer::Gang(opinion) => opinion,
            _ => unreachable!("only a `GangRequest` can answer this question"),
        }
    }

    pub async fn ask_about_victims(&self, question: VictimQuestion) -> Option<Vec<u64>> {
        match self.ask(Progress::AskVictims(question)).await {
            Answer::Victims(costs) => costs,
            _ => unreachable!("only a `VictimRequest` can answer this question"),
        }
    }
}

/// The engine's side: a planner that has not ended.
pub(crate) struct Planning {
    planner: Pin<Box<dyn Future<Output = Plan> + Send + Sync>>,
    policies: Policies,
}

impl Planning {
    /// `exhausted` is how often earlier searches for the workload have used up their budget.
    pub fn new(
        snapshot: Snapshot,
        workload: Arc<Workload>,
        topology: Topology,
        start: Start,
        exhausted: u32,
        looks_for_moves: bool,
    ) -> Self {
        let policies = Policies::default();
        let budget = SearchBudget::new(workload.size(), snapshot.inventory.node_count(), exhausted);
        let planner = Planner { snapshot, policies: policies.clone(), budget, topology };
        Self { planner: Box::pin(planner.plan(workload, start, looks_for_moves)), policies }
    }

    pub fn deliver(&mut self, answer: Answer) {
        self.policies.mailbox().answer = Some(answer);
    }

    pub fn advance(&mut self) -> Progress {
        match self.planner.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(plan) => Progress::Done(Box::new(plan)),
            Poll::Pending => self.policies.mailbox().question.take().expect("it stops only to ask"),
        }
    }
}

impl fmt::Debug for Planning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Planning")
    }
}
