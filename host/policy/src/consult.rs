//! Calls to the placement plugins, prepared under the scheduler's lock and run without it.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::{
    Assignment, CheckedRanking, DeviceRanking, GangOpinion, GangRequest, GangVerdict, GpuSet,
    NodeId, Opinion, Pod, Ranking, Refusal, Request, Search, Searched, Verdict,
};
use berth_policy_kinds::{FailurePolicy, Tenants};
use berth_sandbox::contract::advice::Advice;
use berth_sandbox::contract::{placement, types};
use berth_sandbox::{Failure, Hook, Instance, printable};

use crate::advice::AdviceRequest;
use crate::scheduler::Shadowing;
use crate::{ActivePolicy, Call, Candidate, Mirrored, Subject, Unanswered, to_contract};

/// Each pod that a failure holds back costs a write, even if no plugin ran.
const COST_OF_A_FAILURE: Duration = Duration::from_millis(20);

/// The calls to one hook for one pod.
pub(crate) struct Calls {
    pub hook: Hook,
    pub pod: Arc<Pod>,
    pub context: types::Context,
    pub tenants: Arc<Tenants>,
    /// A team's come first.
    pub each: Vec<Prepared>,
}

pub(crate) struct Prepared {
    pub active: Arc<ActivePolicy>,
    pub mirrored: Result<Mirrored, Unanswered>,
    /// For a canary: its tally, and the policy's own plugin if that has the hook too.
    pub canary: Option<(Arc<Candidate>, Option<Box<Prepared>>)>,
}

type Answer<T> = (Arc<ActivePolicy>, Result<T, Unanswered>);

pub(crate) fn subject(hook: Hook, pod: &Pod) -> Subject<'_> {
    Subject { hook, namespace: &pod.namespace, workload: &pod.workload }
}

impl Calls {
    fn teams(&self) -> usize {
        self.each.iter().take_while(|each| each.active.policy.namespace.is_some()).count()
    }

    /// Runs those from `first` on. `refusal` gives the reason of an answer that leaves the pod no node.
    fn run<T>(
        &mut self,
        first: usize,
        call: impl Fn(&ActivePolicy, &mut Instance) -> Result<T, Failure>,
        refusal: impl Fn(&T) -> Option<String>,
    ) -> Vec<Answer<T>> {
        let Self { hook, pod, context, each, .. } = self;
        let ask = |active: Arc<ActivePolicy>, mirrored: Result<Mirrored, Unanswered>| {
            let answer = mirrored.and_then(|mirrored| {
                let result = active.timing(|| {
                    mirrored.call(*hook == Hook::Observe, |instance| call(&active, instance))
                });
                active.record(subject(*hook, pod), context.time, result)
            });
            if answer.is_err() && active.policy.spec.failure_policy == FailurePolicy::Fail {
                active.charge(COST_OF_A_FAILURE);
            }
            (active, answer)
        };
        let run = |Prepared { active, mirrored, canary }| {
            let own = ask(active, mirrored);
            let Some((canary, stable)) = canary else { return Some(own) };
            let count = |call| canary.count(&pod.namespace, &pod.name, call);
            match own.1.as_ref().map(&refusal) {
                Err(Unanswered { cause, .. }) => {
                    count(Call::Failed(cause.clone()));
                    return stable.map(|stable| ask(stable.active, stable.mirrored));
                }
                Ok(Some(reason)) => {
                    let other =
                        stable.and_then(|stable| ask(stable.active, stable.mirrored).1.ok());
                    count(if other.as_ref().and_then(&refusal).is_some() {
                        Call::Agreed
                    } else {
                        Call::Refused(reason)
                    });
                }
                Ok(None) => {
                    stable.map(|own| *own).and_then(|Prepared { active, mirrored, .. }| {
                        active.charging(|| mirrored.ok()?.catch_up().ok())
                    });
                    // Outcomes would thin out its share of bad calls.
                    (*hook != Hook::Observe).then(|| count(Call::Agreed));
                }
            }
            Some(own)
        };
        each.drain(first..).filter_map(run).collect()
    }
}

/// Work for one workload that needs no lock: calls to plugins, or a stretch of its planner's search.
pub struct Consultation {
    pub(crate) question: Question,
    pub(crate) calls: Calls,
    pub(crate) trail: Trail,
}

/// What the scheduler keeps with a question until its answer.
#[derive(Default)]
pub(crate) struct Trail {
    /// Names it in the journal.
    pub number: u64,
    pub shadows: Vec<Shadowing>,
}

pub(crate) enum Question {
    Pod(Request, Vec<Opinion>),
    /// With the number of policies that plan it.
    Gang(GangRequest, usize, Option<GangOpinion>),
    Devices(DeviceRanking, Vec<Opinion>),
    Advice(AdviceRequest, Option<Advice>),
    /// Tells of an outcome, and needs no answer.
    None(placement::Event),
    /// These two call no plugin.
    Search(Search),
    Searched(Searched),
}

/// Give it to [`crate::Scheduler::resume`].
pub struct Answered(pub(crate) Question, pub(crate) Trail);

impl Consultation {
    pub fn candidates(&self) -> &[NodeId] {
        if let Question::Pod(request, _) = &self.question { request.candidates() } else { &[] }
    }

    /// The first of a team's policies that are yet to be called.
    pub(crate) fn team_policy(&self) -> Option<&Arc<ActivePolicy>> {
        self.calls.each[..self.calls.teams()].first().map(|each| &each.active)
    }

    /// Does all but the calls to a team's policies.
    pub(crate) fn run_platform(mut self) -> Self {
        if let Question::Search(search) = self.question {
            return Self { question: Question::Searched(search.run()), ..self };
        }
        self.run_from(self.calls.teams());
        self
    }

    /// Calls each plugin that is left once, and checks its answer.
    pub fn run(self) -> Answered {
        let mut rest = self.run_platform();
        rest.run_from(0);
        Answered(rest.question, rest.trail)
    }

    fn run_from(&mut self, first: usize) {
        let (context, tenants, calls) =
            (self.calls.context, self.calls.tenants.clone(), &mut self.calls);
        if first == calls.each.len() {
            return;
        }
        let what_if = |active: &ActivePolicy,
                       removed: &[Assignment],
                       added: &[Assignment],
                       size| {
            to_contract::what_if(removed, added, size, &tenants, active.policy.namespace.as_deref())
        };
        match &mut self.question {
            Question::Search(_) | Question::Searched(_) => {}
            // A failure is recorded against the plugin, and changes nothing for the pod.
            Question::None(event) => drop(calls.run(
                first,
                |_, instance| instance.observe(context, event.clone()),
                |()| None,
            )),
            Question::Pod(request, opinions) => {
                let pod = to_contract::pod(&request.pod, &tenants, request.gang_size);
                let answers = calls.run(
                    first,
                    |active, instance| {
                        let what_if =
                            what_if(active, &request.removed, &request.added, request.gang_size);
                        let mut answer =
                            instance.place(context, pod.clone(), request.candidates(), what_if)?;
                        // An observer's scores change with no node changing. A canary's could be
                        // mixed with its policy's, which may have the same hash.
                        answer.is_local &= !active.has(Hook::Observe) && !active.is_candidate;
                        request.check(ranking(answer)).map_err(Failure::bad_answer)
                    },
                    |ranking| request.refusal_of_all(ranking).map(String::from),
                );
                opinions.splice(..0, answers.into_iter().map(opinion));
            }
            Question::Devices(DeviceRanking { question, .. }, opinions) => {
                let pod = to_contract::pod(&question.pod, &tenants, question.gang_size);
                let rank = |_: &ActivePolicy, instance: &mut Instance| {
                    let scores = instance.rank_devices(
                        context,
                        pod.clone(),
                        to_contract::device_offer(question),
                    )?;
                    question.check(scores).map_err(Failure::bad_answer)
                };
                opinions.splice(..0, calls.run(first, rank, |_| None).into_iter().map(opinion));
            }
            Question::Advice(request, advice) => {
                let call = request.to_call(&tenants);
                let advise = |_: &ActivePolicy, instance: &mut Instance| {
                    instance.advise(context, call.clone())
                };
                *advice =
                    calls.run(first, advise, |_| None).pop().and_then(|(_, answer)| answer.ok());
            }
            Question::Gang(request, planners, opinion) => {
                let (members, placed) = to_contract::gang_of(request, &tenants);
                let mut answers = calls.run(
                    first,
                    |active, instance| match instance.place_group(
                        context,
                        members.clone(),
                        placed.clone(),
                        what_if(active, &request.removed, &request.added, 1),
                    )? {
                        Ok(nodes) => request.check(nodes).map_err(Failure::bad_answer),
                        Err(types::Refusal { reason, retry_at }) => {
                            Ok(GangVerdict::Refused { reason: printable(&reason), retry_at })
                        }
                    },
                    |verdict| {
                        if let GangVerdict::Refused { reason, .. } = verdict {
                            Some(reason.clone())
                        } else {
                            None
                        }
                    },
                );
                *opinion = answers.pop().map(|(active, answer)| GangOpinion {
                    by: active.reference.clone(),
                    is_optional: active.policy.spec.failure_policy == FailurePolicy::Ignore,
                    planners: *planners,
                    verdict: answer.unwrap_or_else(|Unanswered { cause, retry_at }| {
                        GangVerdict::Failed { cause, retry_at }
                    }),
                });
            }
        }
    }
}

fn opinion((active, answer): Answer<CheckedRanking>) -> Opinion {
    let verdict = answer.map(Verdict::Ranked).unwrap_or_else(|Unanswered { cause, retry_at }| {
        match active.policy.spec.failure_policy {
            FailurePolicy::Ignore => Verdict::Ignored(cause),
            FailurePolicy::Fail => Verdict::Blocked { cause, retry_at },
        }
    });
    Opinion { by: active.reference.clone(), weight: active.weight(), verdict }
}

pub(crate) fn ranking(answer: placement::Ranking) -> Ranking {
    let placement::Ranking { scores, gpus, refused, is_local } = answer;
    let refusal = |placement::Refused { refusal, nodes }| Refusal {
        reason: printable(&refusal.reason),
        retry_at: refusal.retry_at,
        nodes,
    };
    let gpus = gpus.into_iter().map(GpuSet).collect();
    Ranking { scores, gpus, refusals: refused.into_iter().map(refusal).collect(), is_local }
}
