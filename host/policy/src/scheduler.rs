//! The engine and the placement policies, taking turns.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Assignment, Decision, Engine, Pod, Step, Timestamp, stable_hash};
use berth_objects::{Namespaces, Tenants};
use berth_sandbox::Hook;
use berth_sandbox::wit::{observe, types};

use crate::consult::{Calls, Question, subject};
use crate::{ActivePolicy, Answered, Consultation, Mirrored, PolicySet, to_wit};

/// A team whose observer is this far behind misses the oldest outcomes.
const MAX_OUTCOMES_FOR_A_TEAM: usize = 10_000;

pub struct Scheduler {
    pub engine: Engine,
    policies: PolicySet,
    tenants: Arc<Tenants>,
    /// What the observing plugins have yet to hear, by the namespace of their policies.
    outcomes: BTreeMap<Option<String>, VecDeque<(Outcome, Assignment)>>,
    /// The teams whose plugins are running on another thread.
    pub(crate) away: HashSet<String>,
    /// What has come back from there.
    pub(crate) returned: VecDeque<(String, Answered)>,
    seed: u64,
}

#[expect(clippy::large_enum_variant, reason = "one exists at a time, briefly")]
pub enum Turn {
    /// Run it, and give the result to [`Scheduler::resume`].
    Consult(Consultation),
    Decided(Vec<Decision>),
}

/// What was carried out.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Placed,
    Released,
}

impl Scheduler {
    pub fn new(seed: u64, policies: PolicySet) -> Self {
        let (tenants, outcomes, away, returned) = Default::default();
        Self { engine: Engine::new(seed), policies, tenants, outcomes, away, returned, seed }
    }

    pub fn policies(&self) -> &PolicySet {
        &self.policies
    }

    pub fn namespaces(&self) -> &Namespaces {
        self.engine.inventory().namespaces()
    }

    pub fn tenants(&self) -> &Arc<Tenants> {
        &self.tenants
    }

    pub fn set_tenants(&mut self, tenants: Tenants) {
        if tenants != *self.tenants {
            self.engine.set_tenants(tenants.for_engine());
            self.tenants = Arc::new(tenants);
        }
    }

    /// The swap. A call that is under way ends with the policies that it began with.
    pub fn change_policies(&mut self, change: impl FnOnce(&mut PolicySet)) {
        change(&mut self.policies);
        self.engine.policies_changed();
    }

    pub fn begin(&mut self, now: Timestamp) -> Option<Turn> {
        self.begin_without(now, &HashSet::new())
    }

    pub(crate) fn begin_without(
        &mut self,
        now: Timestamp,
        closed: &HashSet<String>,
    ) -> Option<Turn> {
        self.engine
            .next_among(now, |namespace| !closed.contains(namespace))
            .map(|step| self.turn(step, now))
    }

    pub fn resume(&mut self, Answered(question): Answered, now: Timestamp) -> Option<Turn> {
        let step = match question {
            Question::Pod(request, opinions) => self.engine.answer(request, &opinions, now),
            Question::Gang(request, _, opinion) => self.engine.answer_gang(request, opinion, now),
            Question::None(_) => None,
        };
        step.map(|step| self.turn(step, now))
    }

    /// Tells the observers all, then decides the next group that is ready, running the plugins on this thread.
    pub fn decide_inline(&mut self, now: Timestamp) -> Option<Vec<Decision>> {
        while let Some(notice) = self.next_notice(now, &HashSet::new()) {
            notice.run();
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

    /// Tells the engine, and queues the outcome for the plugins that observe.
    pub fn report(&mut self, outcome: Outcome, assignment: Assignment) {
        if let Outcome::Placed = outcome {
            self.engine.confirm(&assignment.pod.uid);
        }
        for owner in [None, Some(&assignment.pod.namespace)] {
            if self.policies.iter().any(|active| {
                active.has(Hook::Observe) && active.policy.namespace.as_ref() == owner
            }) {
                let waiting = self.outcomes.entry(owner.cloned()).or_default();
                waiting.push_back((outcome, assignment.clone()));
                if owner.is_some() && waiting.len() > MAX_OUTCOMES_FOR_A_TEAM {
                    waiting.pop_front();
                }
            }
        }
    }

    /// For a scheduler that takes no turns, so that nothing piles up.
    pub fn stand_by(&mut self) {
        self.outcomes.clear();
        self.engine.forget_empty_gangs();
    }

    /// Forgets a pod, and reports the room that it held.
    pub fn release(&mut self, uid: &str) -> Option<Assignment> {
        self.engine.remove_pod(uid).inspect(|held| self.report(Outcome::Released, held.clone()))
    }

    /// The namespaces whose own placement plugins cannot be called now, and when the first has rested.
    pub(crate) fn closed(&self) -> (HashSet<String>, Option<Duration>) {
        let (mut closed, mut rests) = (HashSet::new(), Vec::new());
        for active in self
            .policies
            .iter()
            .filter(|active| Hook::ALL.iter().any(|hook| hook.reads_nodes() && active.has(*hook)))
        {
            let Some(namespace) = &active.policy.namespace else { break };
            let rest = Some(active.rest()).filter(|rest| !rest.is_zero());
            closed.extend(
                (rest.is_some() || self.away.contains(&self.tenants.team(namespace)))
                    .then(|| namespace.clone()),
            );
            rests.extend(rest);
        }
        (closed, rests.into_iter().min())
    }

    pub(crate) fn next_notice(
        &mut self,
        now: Timestamp,
        closed: &HashSet<String>,
    ) -> Option<Consultation> {
        self.outcomes.retain(|_, waiting| !waiting.is_empty());
        let (owner, waiting) = self
            .outcomes
            .iter_mut()
            .find(|(owner, _)| owner.as_ref().is_none_or(|own| !closed.contains(own)))?;
        let (is_teams, (outcome, assignment)) = (owner.is_some(), waiting.pop_front()?);
        let about = to_wit::assignment(&assignment, &self.tenants, 1);
        let event = match outcome {
            Outcome::Placed => observe::Event::Placed(about),
            Outcome::Released => observe::Event::Released(about),
        };
        let calls = self.calls(Hook::Observe, &assignment.pod, now, |all| {
            all.retain(|each| each.policy.namespace.is_some() == is_teams)
        });
        Some(Consultation { question: Question::None(event), calls })
    }

    fn turn(&self, step: Step, now: Timestamp) -> Turn {
        Turn::Consult(match step {
            Step::Decided(decisions) => return Turn::Decided(decisions),
            Step::Ask(request) => Consultation {
                calls: self.calls(Hook::Place, request.pod(), now, |_| {}),
                question: Question::Pod(request, Vec::new()),
            },
            Step::AskGang(request) => {
                // The platform's propose before a team's, and then the heaviest.
                let mut planners = 0;
                let calls = self.calls(Hook::PlaceGroup, &request.members[0].pod, now, |all| {
                    all.sort_by(|a, b| {
                        a.policy
                            .namespace
                            .is_some()
                            .cmp(&b.policy.namespace.is_some())
                            .then(b.weight().total_cmp(&a.weight()))
                    });
                    planners = all.len();
                    all.rotate_left(request.planner % planners.max(1));
                    all.truncate(1);
                });
                Consultation { question: Question::Gang(request, planners, None), calls }
            }
        })
    }

    fn calls(
        &self,
        hook: Hook,
        pod: &Arc<Pod>,
        now: Timestamp,
        select: impl FnOnce(&mut Vec<&Arc<ActivePolicy>>),
    ) -> Calls {
        let namespace_labels = self.namespaces().labels(&pod.namespace);
        // As in Kubernetes, a pod that names its node is not the scheduler's to place.
        let is_ours = hook == Hook::Observe || pod.node_name.is_none();
        let mut matching = Vec::from_iter(
            self.policies
                .matching(hook, &pod.namespace, &namespace_labels, &pod.labels)
                .filter(|_| is_ours),
        );
        select(&mut matching);
        let prepare = |active: &Arc<ActivePolicy>| {
            let loaded = active.ready(subject(hook, pod), now);
            (
                active.clone(),
                loaded.map(|loaded| Mirrored::take(active, loaded, self.engine.inventory())),
            )
        };
        Calls {
            hook,
            each: matching.into_iter().map(prepare).collect(),
            context: types::Context { time: now, seed: stable_hash(self.seed, &pod.uid) },
            pod: pod.clone(),
            tenants: self.tenants.clone(),
        }
    }
}
