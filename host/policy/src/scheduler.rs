//! The engine and the placement policies, taking turns.

use std::collections::VecDeque;
use std::sync::Arc;

use berth_engine::{
    Assignment, Decision, Engine, GpuSet, NodeId, Opinion, Pod, Ranking, Refusal, Request, Step,
    Timestamp, Verdict, stable_hash,
};
use berth_objects::{FailurePolicy, Namespaces};
use berth_sandbox::wit::{observe, place, types};
use berth_sandbox::{Failure, Hook, printable};

use crate::{ActivePolicy, Mirrored, PolicySet, Subject, Unanswered, to_wit};

pub struct Scheduler {
    pub engine: Engine,
    policies: PolicySet,
    /// What the observing plugins have yet to hear.
    outcomes: VecDeque<(Outcome, Assignment)>,
    seed: u64,
}

#[expect(clippy::large_enum_variant, reason = "one exists at a time, briefly")]
pub enum Turn {
    /// Run it, and give the result to [`Scheduler::resume`].
    Consult(Consultation),
    Decided(Vec<Decision>),
}

/// The calls to one hook for one pod, ready to run.
struct Calls {
    hook: Hook,
    pod: Arc<Pod>,
    context: types::Context,
    each: Vec<(Arc<ActivePolicy>, Result<Mirrored, Unanswered>)>,
}

pub struct Consultation {
    request: Request,
    calls: Calls,
}

pub struct Answered {
    request: Request,
    opinions: Vec<Opinion>,
}

/// What was carried out.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Placed,
    Released,
}

/// An outcome on its way to the plugins that observe.
pub struct Notice {
    event: observe::Event,
    calls: Calls,
}

fn subject(hook: Hook, pod: &Pod) -> Subject<'_> {
    Subject { hook, namespace: &pod.namespace, workload: &pod.workload }
}

impl Scheduler {
    pub fn new(seed: u64, policies: PolicySet) -> Self {
        Self { engine: Engine::new(seed), policies, outcomes: VecDeque::new(), seed }
    }

    pub fn policies(&self) -> &PolicySet {
        &self.policies
    }

    pub fn namespaces(&self) -> &Namespaces {
        self.engine.inventory().namespaces()
    }

    /// The swap. A call that is under way ends with the policies that it began with.
    pub fn change_policies(&mut self, change: impl FnOnce(&mut PolicySet)) {
        change(&mut self.policies);
        self.engine.policies_changed();
    }

    pub fn begin(&mut self, now: Timestamp) -> Option<Turn> {
        self.engine.next(now).map(|step| self.turn(step, now))
    }

    pub fn resume(
        &mut self,
        Answered { request, opinions }: Answered,
        now: Timestamp,
    ) -> Option<Turn> {
        self.engine.answer(request, &opinions, now).map(|step| self.turn(step, now))
    }

    /// Tells the observers all, then decides the next group that is ready, running the plugins on this thread.
    pub fn decide_inline(&mut self, now: Timestamp) -> Option<Vec<Decision>> {
        while let Some(notice) = self.next_notice(now) {
            notice.deliver();
        }
        let mut turn = self.begin(now)?;
        loop {
            turn = match turn {
                Turn::Decided(decisions) => return Some(decisions),
                Turn::Consult(consultation) => {
                    self.resume(consultation.run(), now).or_else(|| self.begin(now))?
                }
            };
        }
    }

    /// Queues an outcome for the plugins that observe.
    pub fn report(&mut self, outcome: Outcome, assignment: Assignment) {
        if self.policies.any_has(Hook::Observe) {
            self.outcomes.push_back((outcome, assignment));
        }
    }

    /// For a scheduler that stands by, and so calls no plugin.
    pub fn drop_outcomes(&mut self) {
        self.outcomes.clear();
    }

    /// Forgets a pod, and reports the room that it held.
    pub fn release(&mut self, uid: &str) -> Option<Assignment> {
        self.engine.remove_pod(uid).inspect(|held| self.report(Outcome::Released, held.clone()))
    }

    pub fn next_notice(&mut self, now: Timestamp) -> Option<Notice> {
        let (outcome, assignment) = self.outcomes.pop_front()?;
        let about = to_wit::assignment(&assignment, 1);
        let event = match outcome {
            Outcome::Placed => observe::Event::Placed(about),
            Outcome::Released => observe::Event::Released(about),
        };
        Some(Notice { event, calls: self.calls(Hook::Observe, &assignment.pod, now) })
    }

    fn turn(&self, step: Step, now: Timestamp) -> Turn {
        match step {
            Step::Decided(decisions) => Turn::Decided(decisions),
            Step::Ask(request) => {
                let calls = self.calls(Hook::Place, request.pod(), now);
                Turn::Consult(Consultation { request, calls })
            }
        }
    }

    fn calls(&self, hook: Hook, pod: &Arc<Pod>, now: Timestamp) -> Calls {
        let namespace_labels = self.namespaces().labels(&pod.namespace);
        let prepare = |active: &Arc<ActivePolicy>| {
            let loaded = active.ready(subject(hook, pod), now);
            (
                active.clone(),
                loaded.map(|loaded| Mirrored::take(active, loaded, self.engine.inventory())),
            )
        };
        // As in Kubernetes, a pod that names its node is not the scheduler's to place.
        let is_ours = hook != Hook::Place || pod.node_name.is_none();
        let matching = self.policies.matching(hook, &pod.namespace, &namespace_labels, &pod.labels);
        Calls {
            hook,
            each: matching.filter(|_| is_ours).map(prepare).collect(),
            context: types::Context { time: now, seed: stable_hash(self.seed, &pod.uid) },
            pod: pod.clone(),
        }
    }
}

impl Calls {
    fn run<T>(
        self,
        call: impl Fn(&mut berth_sandbox::Instance, types::Context) -> Result<T, Failure>,
    ) -> Vec<(Arc<ActivePolicy>, Result<T, Unanswered>)> {
        let Self { hook, pod, context, each } = self;
        let run = |(active, prepared): (Arc<ActivePolicy>, Result<Mirrored, Unanswered>)| {
            let answer = prepared.and_then(|mirrored| {
                let result = mirrored.call(|instance| call(instance, context));
                active.record(subject(hook, &pod), context.time, result)
            });
            (active, answer)
        };
        each.into_iter().map(run).collect()
    }
}

impl Consultation {
    pub fn candidates(&self) -> &[NodeId] {
        self.request.candidates()
    }

    /// Calls each plugin once, and checks its answer.
    pub fn run(self) -> Answered {
        let Self { request, calls } = self;
        let size = request.group_size();
        let pod = to_wit::pod(request.pod(), size);
        let added = request.assumed().iter().map(|member| to_wit::assignment(member, size));
        let what_if = place::WhatIf { removed: Vec::new(), added: added.collect() };
        let answers = calls.run(|instance, context| {
            let answer = instance.place(context, &pod, request.candidates(), &what_if)?;
            request.check(ranking(answer)).map_err(Failure::bad_answer)
        });
        let opinions = answers.into_iter().map(|(active, answer)| {
            let spec = &active.policy.spec;
            let verdict = match (answer, spec.failure_policy) {
                (Ok(ranking), _) => Verdict::Ranked(ranking),
                (Err(Unanswered { cause, .. }), FailurePolicy::Ignore) => Verdict::Ignored(cause),
                (Err(Unanswered { cause, retry_at }), FailurePolicy::Fail) => {
                    Verdict::Blocked { cause, retry_at }
                }
            };
            Opinion { by: active.reference.clone(), weight: spec.weight, verdict }
        });
        Answered { opinions: opinions.collect(), request }
    }
}

impl Notice {
    /// A failure is recorded against the plugin, and changes nothing for the pod.
    pub fn deliver(self) {
        self.calls.run(|instance, context| instance.observe(context, &self.event));
    }
}

fn ranking(place::Ranking { scores, gpus, refused }: place::Ranking) -> Ranking {
    let refusal = |place::Refused { refusal, nodes }| Refusal {
        reason: printable(&refusal.reason),
        retry_at: refusal.retry_at,
        nodes,
    };
    let gpus = gpus.into_iter().map(GpuSet).collect();
    Ranking { scores, gpus, refusals: refused.into_iter().map(refusal).collect() }
}
