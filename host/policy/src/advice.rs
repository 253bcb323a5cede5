//! The questions that one policy answers with numbers: a run time, a delay, and victims' costs.

use std::sync::Arc;

use berth_engine::{
    Engine, GPU_RESOURCE, PastRun, Pod, Resident, Step, VictimRequest, WorkloadQuestion,
    WorkloadRequest,
};
use berth_policy_kinds::Tenants;
use berth_sandbox::Hook;
use berth_sandbox::contract::advice::{self, Advice, AdviceCall};

use crate::to_contract;

pub(crate) enum AdviceRequest {
    RunTime(WorkloadRequest),
    Order(WorkloadRequest),
    Victims(Box<VictimRequest>),
}

impl AdviceRequest {
    pub fn hook(&self) -> Hook {
        match self {
            Self::RunTime(_) => Hook::Predict,
            Self::Order(_) => Hook::OrderQueue,
            Self::Victims(_) => Hook::VictimCost,
        }
    }

    /// The one that waits.
    pub fn pod(&self) -> &Arc<Pod> {
        match self {
            Self::RunTime(request) | Self::Order(request) => &request.question.pod,
            Self::Victims(request) => &request.question.pod,
        }
    }

    pub fn to_call(&self, tenants: &Tenants) -> AdviceCall {
        match self {
            Self::RunTime(request) => {
                AdviceCall::Predict(waiting_workload(&request.question, tenants))
            }
            Self::Order(request) => AdviceCall::OrderQueue {
                workload: waiting_workload(&request.question, tenants),
                max_delay_ms: request.question.max_delay_ms,
            },
            Self::Victims(request) => {
                let question = &request.question;
                let victim = |resident: &Resident| advice::Victim {
                    assignment: to_contract::assignment(resident, tenants, 1),
                    since: resident.since,
                };
                AdviceCall::VictimCost {
                    pod: to_contract::pod(&question.pod, tenants, question.gang_size),
                    victims: question.victims.iter().map(victim).collect(),
                }
            }
        }
    }

    /// `advice` is `None` if no policy has the hook, or if it failed.
    pub fn answer(self, engine: &mut Engine, advice: Option<Advice>) -> Step {
        match (self, advice) {
            (Self::RunTime(request), Some(Advice::RunTimeMs(ms))) => {
                engine.answer_run_time(request, ms)
            }
            (Self::RunTime(request), _) => engine.answer_run_time(request, None),
            (Self::Order(request), Some(Advice::DelayMs(ms))) => engine.answer_order(request, ms),
            (Self::Order(request), _) => engine.answer_order(request, 0),
            (Self::Victims(request), Some(Advice::Costs(costs))) => {
                engine.answer_victims(*request, Some(costs))
            }
            (Self::Victims(request), _) => engine.answer_victims(*request, None),
        }
    }

    pub fn abandon(&self, engine: &mut Engine) {
        match self {
            Self::RunTime(request) | Self::Order(request) => engine.abandon_workload(request),
            Self::Victims(request) => engine.abandon_victims(request),
        }
    }
}

fn waiting_workload(question: &WorkloadQuestion, tenants: &Tenants) -> advice::WaitingWorkload {
    let total = |resource| u64::try_from(question.demand.get(resource)).unwrap_or(u64::MAX);
    let past_run = |run: &PastRun| advice::PastRun {
        duration_ms: run.duration_ms,
        time_limit_ms: run.limit_ms,
        pods: run.pods,
    };
    advice::WaitingWorkload {
        pod: to_contract::pod(&question.pod, tenants, question.pods),
        cpu_milli: total("cpu"),
        memory_bytes: total("memory"),
        gpu_milli: total(GPU_RESOURCE),
        created_at: question.created_at,
        runs_of_user: question.runs_of_user.iter().map(past_run).collect(),
        runs_of_workload: question.runs_of_workload.iter().map(past_run).collect(),
        predicted_ms: question.predicted_ms,
    }
}

/// What a shadow would have done otherwise, in words. `None` if it agrees.
pub(crate) fn disagreement(own: &Advice, actual: Option<&Advice>) -> Option<String> {
    let words = |advice: &Advice| match advice {
        Advice::RunTimeMs(Some(ms)) => format!("a run time of {} s", ms / 1000),
        Advice::RunTimeMs(None) => "no run time".into(),
        Advice::DelayMs(ms) => format!("a delay of {} s", ms / 1000),
        Advice::Costs(costs) => format!(
            "costs from {} to {}",
            costs.iter().min().unwrap_or(&0),
            costs.iter().max().unwrap_or(&0)
        ),
    };
    (Some(own) != actual).then(|| {
        format!(
            "it would give {} instead of {}",
            words(own),
            actual.map_or("nothing".into(), words)
        )
    })
}
