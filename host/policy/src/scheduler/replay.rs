//! Gives a scheduler the journal's inputs again, with the plugins that were recorded.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use berth_engine::Timestamp;
use berth_journal::Reader;
use berth_sandbox::{Limits, LoadError, Plugin};

use super::record::{Changed, Decided, Definition, Running, Turned};
use super::{Entry, Opening, Scheduler, Turn};
use crate::{ActivePolicy, Answered, Candidate, Loader, PolicyError, PolicySet};

/// An admission can end after the policies that it began with have been replaced.
const EDITIONS_KEPT: usize = 1024;

pub struct Replayer<'a> {
    journal: &'a Reader,
    loader: &'a Loader,
    plugins: HashMap<Arc<str>, Arc<Plugin>>,
    pub scheduler: Scheduler,
    position: Option<(u64, u64)>,
    /// By their numbers in the journal.
    answers: HashMap<u64, Answered>,
    /// Decisions that were reached in fewer steps than the journal has for them, by the same numbers.
    early: HashMap<u64, Vec<Decided>>,
    editions: VecDeque<PolicySet>,
    /// Another release words its explanations in its own way, so only the outcomes are compared.
    is_from_another_release: bool,
}

pub enum Replayed {
    /// Both are empty for an entry that decides nothing.
    Decisions { recorded: Vec<Decided>, now: Vec<Decided> },
    /// With its policies, unless they were replaced before the replay began.
    Admission(Option<PolicySet>, Vec<u8>),
}

impl<'a> Replayer<'a> {
    pub fn new(journal: &'a Reader, loader: &'a Loader) -> Self {
        Self {
            journal,
            loader,
            plugins: HashMap::new(),
            scheduler: Scheduler::default(),
            position: None,
            answers: HashMap::new(),
            early: HashMap::new(),
            editions: VecDeque::new(),
            is_from_another_release: false,
        }
    }

    pub fn is_continued_by(&self, opening: &Opening) -> bool {
        self.position == Some(opening.position)
    }

    /// In place of [`Self::open`], for a segment that continues the last.
    pub fn cross_into_next_segment(&mut self) {
        self.scheduler.engine.forget_like_pods();
    }

    pub fn open(&mut self, opening: Opening) -> Result<(), PolicyError> {
        let mut policies = PolicySet::default();
        self.change(&mut policies, Changed { gone: Default::default(), new: opening.policies })?;
        (policies.facts, policies.edition) = (opening.facts, opening.edition);
        let mut scheduler = Scheduler::around(opening.engine, opening.seed, policies);
        (scheduler.tenants, scheduler.outcomes) = (opening.tenants, opening.outcomes);
        for (slot, learned) in opening.learned {
            scheduler.restore_learned(&slot, learned);
        }
        self.scheduler = scheduler;
        self.position = Some(opening.position);
        self.is_from_another_release = opening.is_from_another_release;
        self.answers.clear();
        self.early.clear();
        self.editions.clear();
        Ok(())
    }

    pub fn change(
        &mut self,
        policies: &mut PolicySet,
        Changed { gone: [gone, withdrawn], new }: Changed,
    ) -> Result<(), PolicyError> {
        for id in withdrawn.iter() {
            policies.set_candidate(id, None);
        }
        // One that is only replaced keeps its canary.
        gone.iter()
            .filter(|id| new.iter().all(|each| each.policy.id() != **id))
            .for_each(|id| policies.remove(id));
        for Definition { policy, grant, canary, plugin, backoff } in new {
            let mut active = match plugin {
                Err(unloaded) => ActivePolicy::new(policy, Err(unloaded)).granted(grant, None),
                Ok(Running { sha256, fuel, fuel_per_node, memory_bytes }) => {
                    let plugin = match self.plugins.get(&sha256) {
                        Some(known) => known.clone(),
                        None => self.loader.compile(
                            &self
                                .journal
                                .plugin(&sha256)
                                .map_err(|_| LoadError::Missing(sha256.to_string()))?,
                        )?,
                    };
                    self.plugins.insert(sha256, plugin.clone());
                    let limits =
                        Limits { fuel, fuel_per_node, memory_bytes, ..plugin.limits.clone() };
                    self.loader.start(policy, grant.as_ref(), plugin, limits)?
                }
            };
            (active.is_candidate, active.backoff) = (canary.is_some(), backoff.into());
            match canary {
                Some(rules) => policies.set_candidate(
                    &active.policy.id(),
                    Some(Candidate::new(active.into(), rules).into()),
                ),
                None => policies.insert(active.into()),
            }
        }
        Ok(())
    }

    pub fn apply(&mut self, entry: Entry) -> Result<Replayed, PolicyError> {
        let mut replayed = self.apply_exactly(entry)?;
        if self.is_from_another_release
            && let Replayed::Decisions { recorded, now } = &mut replayed
        {
            for (recorded, now) in recorded.iter().zip(now) {
                if (&recorded.uid, &recorded.node) == (&now.uid, &now.node) {
                    now.explanation = recorded.explanation.clone();
                }
            }
        }
        Ok(replayed)
    }

    fn apply_exactly(&mut self, entry: Entry) -> Result<Replayed, PolicyError> {
        if let Some((_, entries)) = &mut self.position {
            *entries += 1;
        }
        if matches!(entry, Entry::Policies(_) | Entry::Fact(..)) {
            self.editions.truncate(EDITIONS_KEPT);
            self.editions.push_front(self.scheduler.policies.clone());
        }
        let scheduler = &mut self.scheduler;
        match entry {
            Entry::Change(change) => scheduler.apply(change),
            Entry::Tenants(tenants) => scheduler.set_tenants(tenants),
            Entry::Policies(change) => {
                let mut changed = scheduler.policies.clone();
                self.change(&mut changed, change)?;
                self.scheduler.change_recorded_policies(|policies| *policies = changed);
            }
            Entry::Fact(source, fact) => scheduler.set_fact(source, fact),
            Entry::Learned(slot, learned) => scheduler.restore_learned(&slot, learned),
            Entry::Confirm(assignment) => scheduler.confirm(assignment),
            Entry::Release(uid) => drop(scheduler.release(&uid)),
            Entry::StandBy => scheduler.stand_by(),
            Entry::Abandon(number) => {
                if let Some(answered) = self.answers.remove(&number) {
                    scheduler.abandon(answered);
                }
            }
            Entry::Notice { now, closed } => {
                drop(scheduler.next_notice(now, &closed).map(|notice| notice.run()))
            }
            Entry::Begin { now, closed, then } => {
                let turn = scheduler.begin_without(now, &closed);
                return Ok(self.follow(turn, Vec::new(), then, now));
            }
            Entry::Resume { now, number, then } => {
                let turn = self
                    .answers
                    .remove(&number)
                    .and_then(|answered| scheduler.resume(answered, now));
                let early = self.early.remove(&number).unwrap_or_default();
                return Ok(self.follow(turn, early, then, now));
            }
            Entry::Evicted(recorded) => {
                return Ok(Replayed::Decisions {
                    recorded,
                    now: scheduler
                        .take_evictions()
                        .iter()
                        .flatten()
                        .map(Decided::eviction)
                        .collect(),
                });
            }
            Entry::Admission(edition, case) => {
                let mut sets = [&scheduler.policies].into_iter().chain(&self.editions);
                return Ok(Replayed::Admission(
                    sets.find(|each| each.edition == edition).cloned(),
                    case,
                ));
            }
        }
        Ok(Replayed::Decisions { recorded: Vec::new(), now: Vec::new() })
    }

    /// A policy's calls never overlap, so one that runs at once sees what it saw then.
    ///
    /// Another release may have taken more steps to a decision than this one does, or fewer. So the
    /// decisions are compared where the journal has them.
    fn follow(
        &mut self,
        mut turn: Option<Turn>,
        mut decided: Vec<Decided>,
        then: Turned,
        now: Timestamp,
    ) -> Replayed {
        while let Some(Turn::Consult(consultation)) = turn {
            let answered = consultation.run();
            if let Turned::Asked(number) = then {
                self.answers.insert(number, answered);
                return Replayed::Decisions { recorded: Vec::new(), now: Vec::new() };
            }
            turn = self.scheduler.resume(answered, now);
        }
        if let Turned::Decided(reached) = self.scheduler.turned(&turn) {
            decided = reached;
        }
        let recorded = match then {
            Turned::Decided(recorded) => recorded,
            Turned::Nothing => Vec::new(),
            Turned::Asked(number) => {
                self.early.insert(number, std::mem::take(&mut decided));
                Vec::new()
            }
        };
        Replayed::Decisions { recorded, now: decided }
    }
}
