//! The engine and the placement policies, taking turns. Every input passes through here, so that
//! the journal misses none.

mod forecast;
mod policies;
mod record;
mod replay;
mod shadow;
mod unlocked;

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use berth_engine::{
    Assignment, Change, Decision, Engine, Eviction, PlannedNodes, Pod, Step, Timestamp, stable_hash,
};
use berth_objects::Namespaces;
use berth_policy_kinds::Tenants;
use berth_sandbox::Hook;
use berth_sandbox::contract::types;
use serde::{Deserialize, Serialize};

use self::record::Recorder;
use self::unlocked::Paused;
use crate::advice::AdviceRequest;
use crate::consult::{Calls, Prepared, Question, Trail, subject};
use crate::learned::Memory;
use crate::mirror::World;
use crate::status::Withdrawal;
use crate::{ActivePolicy, Answered, Consultation, Mirrored, PolicySet, to_contract};

pub use self::forecast::{Estimator, Forecast};
pub use self::record::{Decided, Entry, Opening};
pub use self::replay::{Replayed, Replayer};
pub(crate) use self::shadow::Shadowing;
pub use self::unlocked::{Work, now, work};

/// A team whose observer is this far behind misses the oldest outcomes.
const MAX_OUTCOMES_FOR_A_TEAM: usize = 10_000;

/// What the observing plugins have yet to hear, by the namespace of their policies.
type Outcomes = BTreeMap<Option<String>, VecDeque<(Outcome, Assignment)>>;

#[derive(Default)]
pub struct Scheduler {
    engine: Engine,
    policies: PolicySet,
    tenants: Arc<Tenants>,
    outcomes: Outcomes,
    /// By slot.
    memories: BTreeMap<String, Memory>,
    /// By their policy's id.
    withdrawn: BTreeMap<String, Withdrawal>,
    /// The teams whose plugins are running on another thread.
    away: HashSet<String>,
    /// What has come back from there.
    returned: VecDeque<(String, Answered)>,
    /// The long searches that have stopped to let others through, from the next to go on.
    paused: VecDeque<Paused>,
    seed: u64,
    questions: u64,
    recorder: Option<Recorder>,
}

#[expect(clippy::large_enum_variant, reason = "one exists at a time, briefly")]
pub enum Turn {
    /// Run it, and give the result to [`Scheduler::resume`].
    Consult(Consultation),
    Decided(Vec<Decision>),
}

/// What was carried out.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Outcome {
    Placed,
    Released,
}

impl Scheduler {
    pub fn new(seed: u64, policies: PolicySet) -> Self {
        let mut scheduler = Self::around(Engine::new(seed), seed, policies);
        scheduler.stop_shortlists_for_shadows();
        scheduler
    }

    pub fn around(engine: Engine, seed: u64, policies: PolicySet) -> Self {
        let mut scheduler = Self { engine, policies, seed, ..Self::default() };
        scheduler.give_memories();
        scheduler.engine.set_hooks(scheduler.policies.hooks());
        scheduler
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(crate) fn seed(&self) -> u64 {
        self.seed
    }

    pub fn namespaces(&self) -> &Namespaces {
        self.engine.inventory().namespaces()
    }

    pub fn tenants(&self) -> &Arc<Tenants> {
        &self.tenants
    }

    pub fn apply(&mut self, change: Change) {
        let inventory = self.engine.inventory();
        let is_known = match &change {
            Change::Node(node) => inventory
                .id_of(&node.name)
                .and_then(|id| inventory.get(id))
                .is_some_and(|known| *known.node == *node),
            Change::Settings(settings) => *settings == self.engine.settings,
            Change::Bookings(all) => all == self.engine.bookings(),
            _ => false,
        };
        if !is_known {
            self.note(|_| Entry::Change(change.clone()));
            self.engine.apply(change);
        }
    }

    pub fn set_tenants(&mut self, tenants: Tenants) {
        if tenants != *self.tenants {
            self.note(|_| Entry::Tenants(tenants.clone()));
            self.engine.set_tenants(tenants.for_engine());
            self.tenants = Arc::new(tenants);
        }
    }

    pub fn begin(&mut self, now: Timestamp) -> Option<Turn> {
        self.begin_without(now, &BTreeSet::new())
    }

    fn begin_without(&mut self, now: Timestamp, closed: &BTreeSet<String>) -> Option<Turn> {
        let turn = self
            .engine
            .next_among(now, |namespace| !closed.contains(namespace))
            .map(|step| self.turn(step, now));
        self.note(|own| Entry::Begin { now, closed: closed.clone(), then: own.turned(&turn) });
        turn
    }

    pub fn resume(
        &mut self,
        Answered(question, Trail { number, shadows }): Answered,
        now: Timestamp,
    ) -> Option<Turn> {
        for each in shadows {
            self.compare(each, &question);
        }
        let step = match question {
            Question::Pod(request, opinions) => self.engine.answer(request, opinions, now),
            Question::Gang(request, _, opinion) => Some(self.engine.answer_gang(request, opinion)),
            Question::Devices(request, opinions) => {
                Some(self.engine.answer_devices(request, opinions))
            }
            Question::Advice(request, advice) => Some(request.answer(&mut self.engine, advice)),
            Question::Search(search) => Some(Step::Search(search)),
            Question::Searched(searched) => self.engine.resume(searched, now),
            Question::None(_) => return None,
        };
        let turn = step.map(|step| self.turn(step, now));
        self.note(|own| Entry::Resume { now, number, then: own.turned(&turn) });
        turn
    }

    /// Tells the observers all, then decides the next workload that is ready, running the plugins on this thread.
    pub fn decide_inline(&mut self, now: Timestamp) -> Option<Vec<Decision>> {
        while let Some(notice) = self.next_notice(now, &BTreeSet::new()) {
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

    /// Each list stands or falls together.
    pub fn take_evictions(&mut self) -> Vec<Vec<Eviction>> {
        let evictions = self.engine.take_evictions();
        if !evictions.is_empty() {
            self.note(|_| {
                Entry::Evicted(evictions.iter().flatten().map(Decided::eviction).collect())
            });
        }
        evictions
    }

    /// Says that a placement has been carried out.
    pub fn confirm(&mut self, assignment: Assignment) {
        self.note(|_| Entry::Confirm(assignment.clone()));
        self.engine.confirm(&assignment.pod.uid);
        self.announce(Outcome::Placed, &assignment);
    }

    /// Forgets a pod that has ended or is gone, and returns the room that it held.
    pub fn release(&mut self, uid: &str) -> Option<Assignment> {
        self.note(|_| Entry::Release(uid.into()));
        self.engine.remove_pod(uid).inspect(|held| self.announce(Outcome::Released, held))
    }

    fn announce(&mut self, outcome: Outcome, assignment: &Assignment) {
        self.tell_shadows(outcome, assignment);
        for owner in [None, Some(&assignment.pod.namespace)] {
            if self.policies.acting().any(|active| {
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
        // A team's call may have been under way when this replica was deposed.
        while let Some((team, answered)) = self.returned.pop_front() {
            self.away.remove(&team);
            self.abandon(answered);
        }
        while let Some(paused) = self.paused.pop_front() {
            self.abandon(paused.answered);
        }
        self.rotate_journal();
        if self.engine.has_untimed_runs() {
            self.apply(Change::Time(now()));
        }
        self.note(|_| Entry::StandBy);
        self.outcomes.clear();
        self.engine.stand_by();
    }

    fn abandon(&mut self, Answered(question, trail): Answered) {
        match &question {
            Question::Pod(request, _) => self.engine.abandon(request),
            Question::Gang(request, ..) => self.engine.abandon_gang(request),
            Question::Devices(request, _) => self.engine.abandon_devices(request),
            Question::Advice(request, _) => request.abandon(&mut self.engine),
            Question::Searched(searched) => self.engine.abandon_search(searched),
            Question::None(_) | Question::Search(_) => return,
        }
        self.note(|_| Entry::Abandon(trail.number));
    }

    /// The namespaces whose own placement plugins cannot be called now, and when the first has rested.
    fn closed(&self) -> (BTreeSet<String>, Option<Duration>) {
        let (mut closed, mut rests) = (BTreeSet::new(), Vec::new());
        let is_draining = !self.away.is_empty() && self.is_rotation_due();
        for active in self.policies.acting().filter(|active| active.reads_nodes()) {
            let Some(namespace) = &active.policy.namespace else { continue };
            let rest = Some(active.rest()).filter(|rest| !rest.is_zero());
            for own in [namespace].into_iter().chain(&active.policy.namespaces_below) {
                if is_draining || rest.is_some() || self.away.contains(&self.tenants.team(own)) {
                    closed.insert(own.clone());
                }
            }
            rests.extend(rest);
        }
        (closed, rests.into_iter().min())
    }

    fn next_notice(&mut self, now: Timestamp, closed: &BTreeSet<String>) -> Option<Consultation> {
        self.outcomes.retain(|_, waiting| !waiting.is_empty());
        let (owner, waiting) = self
            .outcomes
            .iter_mut()
            .find(|(owner, _)| owner.as_ref().is_none_or(|own| !closed.contains(own)))?;
        let (is_teams, (outcome, assignment)) = (owner.is_some(), waiting.pop_front()?);
        self.note(|_| Entry::Notice { now, closed: closed.clone() });
        let calls =
            self.calls(Hook::Observe, &assignment.pod, now, &PlannedNodes::default(), |all| {
                all.retain(|each| each.policy.namespace.is_some() == is_teams)
            });
        Some(Consultation {
            question: Question::None(to_contract::event(outcome, &assignment, &self.tenants)),
            calls,
            trail: Trail::default(),
        })
    }

    fn turn(&mut self, step: Step, now: Timestamp) -> Turn {
        let (calls, question) = match step {
            Step::Decided(decisions) => return Turn::Decided(decisions),
            Step::Search(search) => {
                let pod = search.pod().clone();
                let context = self.context(&pod, now);
                let calls = Calls {
                    hook: Hook::Place,
                    pod,
                    context,
                    tenants: self.tenants.clone(),
                    each: Vec::new(),
                };
                (calls, Question::Search(search))
            }
            Step::Ask(request) => (
                self.calls(Hook::Place, &request.pod, now, &request.planned, |_| {}),
                Question::Pod(request, Vec::new()),
            ),
            Step::AskDevices(request) => {
                let pod = &request.question.pod;
                let calls =
                    self.calls(Hook::RankDevices, pod, now, &PlannedNodes::default(), |_| {});
                (calls, Question::Devices(request, Vec::new()))
            }
            Step::AskRunTime(request) => self.ask_adviser(AdviceRequest::RunTime(request), now),
            Step::AskOrder(request) => self.ask_adviser(AdviceRequest::Order(request), now),
            Step::AskVictims(request) => {
                self.ask_adviser(AdviceRequest::Victims(request.into()), now)
            }
            Step::AskGang(request) => {
                let mut planners = 0;
                let calls = self.calls(
                    Hook::PlaceGroup,
                    &request.members[0].pod,
                    now,
                    &PlannedNodes::default(),
                    |all| {
                        sort_by_precedence(all);
                        planners = all.len();
                        all.rotate_left(request.planner % planners.max(1));
                        all.truncate(1);
                    },
                );
                (calls, Question::Gang(request, planners, None))
            }
        };
        self.questions += 1;
        let trail = Trail { number: self.questions, shadows: self.ask_shadows(&calls, &question) };
        Turn::Consult(Consultation { question, calls, trail })
    }

    fn ask_adviser(&self, request: AdviceRequest, now: Timestamp) -> (Calls, Question) {
        let calls =
            self.calls(request.hook(), request.pod(), now, &PlannedNodes::default(), |all| {
                sort_by_precedence(all);
                all.truncate(1);
            });
        (calls, Question::Advice(request, None))
    }

    fn context(&self, pod: &Pod, now: Timestamp) -> types::Context {
        types::Context { time: now, seed: stable_hash(self.seed, &pod.uid) }
    }

    fn world<'a>(&'a self, active: &ActivePolicy, planned: &'a PlannedNodes) -> World<'a> {
        let memory = self.memories.get(&active.slot()).cloned().unwrap_or_default();
        World { inventory: self.engine.inventory(), planned, rest: Some((&self.policies, memory)) }
    }

    fn applies(&self, active: &ActivePolicy, hook: Hook, pod: &Pod) -> bool {
        // As in Kubernetes, a pod that names its node is not the scheduler's to place.
        (hook == Hook::Observe || pod.node_name.is_none())
            && active.has(hook)
            && active.policy.reaches(&pod.namespace)
            && active.policy.matches(
                &pod.namespace,
                &self.namespaces().labels(&pod.namespace),
                &pod.labels,
            )
    }

    fn calls(
        &self,
        hook: Hook,
        pod: &Arc<Pod>,
        now: Timestamp,
        planned: &PlannedNodes,
        select: impl FnOnce(&mut Vec<&Arc<ActivePolicy>>),
    ) -> Calls {
        let routed =
            self.policies.promoting(self.policies.canaries_for(&pod.namespace, &pod.workload));
        // Both of a policy's plugins hear of every pod.
        let mut matching = if hook == Hook::Observe {
            Vec::from_iter(self.policies.acting())
        } else {
            Vec::from_iter(routed.iter())
        };
        matching.retain(|active| self.applies(active, hook, pod));
        select(&mut matching);
        let alone = |active: &Arc<ActivePolicy>| Prepared {
            mirrored: active.ready(subject(hook, pod), now).map(|loaded| {
                active.charging(|| Mirrored::take(active, loaded, self.world(active, planned)))
            }),
            active: active.clone(),
            canary: None,
        };
        let prepare = |active: &Arc<ActivePolicy>| {
            let id = &active.reference.policy;
            let canary =
                self.policies.candidate(id).filter(|_| active.is_candidate).map(|canary| {
                    let stable = self
                        .policies
                        .get(id)
                        .filter(|own| hook != Hook::Observe && self.applies(own, hook, pod));
                    (canary.clone(), stable.map(|own| alone(own).into()))
                });
            Prepared { canary, ..alone(active) }
        };
        Calls {
            hook,
            each: matching.into_iter().map(prepare).collect(),
            context: self.context(pod, now),
            pod: pod.clone(),
            tenants: self.tenants.clone(),
        }
    }
}

/// For a hook that one policy answers: the platform's before a team's, and then the heaviest.
fn sort_by_precedence(all: &mut [&Arc<ActivePolicy>]) {
    let is_teams = |active: &ActivePolicy| active.policy.namespace.is_some();
    all.sort_by(|a, b| is_teams(a).cmp(&is_teams(b)).then(b.weight().total_cmp(&a.weight())));
}
