//! Changes to what is in force: swaps, facts, what was learned, and the withdrawal of a canary.

use std::sync::Arc;

use berth_engine::{Change, Timestamp};
use berth_objects::Time;
use berth_policy_kinds::facts::{FactKind, Readings, Source};

use super::{Entry, Scheduler, now};
use crate::active::CANDIDATE;
use crate::learned::{Learned, Memory};
use crate::status::Withdrawal;
use crate::{Fact, Kept, PolicySet, Swap};

impl Scheduler {
    pub fn policies(&self) -> &PolicySet {
        &self.policies
    }

    /// A call that is under way ends with the policies that it began with.
    pub fn change_policies(&mut self, change: impl FnOnce(&mut PolicySet)) {
        self.change_recorded_policies(change);
        self.stop_shortlists_for_shadows();
    }

    /// A shadow may prefer any node. The journal has no shadows, so it has this as a change.
    pub(super) fn stop_shortlists_for_shadows(&mut self) {
        let has_shadows = self.policies.candidates().any(|each| each.is_shadow());
        if has_shadows != self.engine.asks_about_every_node() {
            self.apply(Change::AskAboutEveryNode(has_shadows));
        }
    }

    /// All of a change that a replay repeats.
    pub(super) fn change_recorded_policies(&mut self, change: impl FnOnce(&mut PolicySet)) {
        let before = self.policies.clone();
        change(&mut self.policies);
        self.policies.forget_unwanted_facts();
        self.policies.edition = before.edition + 1;
        self.note_policies(&before);
        self.give_memories();
        self.engine.set_hooks(self.policies.hooks());
        if !self.policies.has_same_advisers(&before) {
            self.engine.advisers_changed();
        }
        self.engine.policies_changed();
    }

    /// A candidate starts with what its policy has learned.
    pub(super) fn give_memories(&mut self) {
        let candidates = Vec::from_iter(self.policies.candidates().map(|each| &each.active));
        self.memories.retain(|slot, _| {
            !slot.ends_with(CANDIDATE) || candidates.iter().any(|each| each.slot() == *slot)
        });
        for active in
            self.policies.iter().chain(candidates).filter(|active| active.plugin().is_some())
        {
            let inherited = self.learned(&active.reference.policy);
            self.memories.entry(active.slot()).or_insert_with(|| Memory::new(inherited.into()));
        }
    }

    /// `kept` is from before this daemon started, or from another replica.
    pub fn swap(&mut self, Swap { active, candidate, facts, .. }: Swap, kept: &Kept) {
        let id = active.reference.policy.clone();
        if self.learned(&id).is_none() {
            self.restore_learned(&id, kept.learned.clone());
        }
        let known = self.withdrawn.remove(&*id).into_iter().chain(kept.withdrawn.clone());
        let withdrawal = known
            .into_iter()
            .find(|own| candidate.as_ref().is_some_and(|each| each.digest == own.digest));
        self.change_policies(|policies| {
            policies.insert(active);
            policies.set_candidate(&id, candidate.filter(|_| withdrawal.is_none()));
        });
        for (source, fact) in facts {
            self.set_fact(source, fact);
        }
        self.withdrawn.extend(withdrawal.map(|own| (id.to_string(), own)));
    }

    /// With all that it has learned.
    pub fn delete_policy(&mut self, id: &str) {
        self.change_policies(|policies| policies.remove(id));
        self.restore_learned(id, None);
        self.memories.remove(id);
        self.withdrawn.remove(id);
    }

    pub(crate) fn learned(&self, slot: &str) -> Option<Arc<Learned>> {
        self.memories.get(slot)?.lock().clone()
    }

    pub fn restore_learned(&mut self, slot: &str, learned: Option<Arc<Learned>>) {
        if self.learned(slot) != learned {
            self.note(|_| Entry::Learned(slot.into(), learned.clone()));
            // A call that is under way keeps the old one, and so cannot undo this.
            self.memories.insert(slot.into(), Memory::new(learned.into()));
        }
    }

    pub fn take_readings(
        &mut self,
        source: Source,
        read: Result<Readings, String>,
        now: Timestamp,
    ) {
        let fact = self.policies.fact(&source).after(read, now);
        if let Some(problem) =
            fact.problem.as_ref().filter(|_| fact.problem != self.policies.fact(&source).problem)
        {
            tracing::warn!("cannot read a fact: {problem}");
        }
        self.set_fact(source, fact);
    }

    pub fn set_fact(&mut self, source: Source, fact: Fact) {
        self.note(|_| Entry::Fact(source.clone(), fact.clone()));
        let old = self.policies.fact(&source);
        // A measurement is news by its age alone.
        let is_news = (old.read_at.is_some(), &old.readings)
            != (fact.read_at.is_some(), &fact.readings)
            || (source.kind() == FactKind::Prometheus && old.read_at != fact.read_at);
        self.policies.set_fact(source, fact);
        self.policies.edition += 1;
        if is_news {
            self.engine.policies_changed();
        }
    }

    pub(crate) fn withdrawn(&self, id: &str) -> Option<&Withdrawal> {
        self.withdrawn.get(id)
    }

    /// Does nothing unless that very candidate is running.
    pub fn withdraw(&mut self, id: &str, withdrawal: &Withdrawal) {
        if self.policies.candidate(id).is_some_and(|each| each.digest == withdrawal.digest) {
            tracing::warn!(policy = id, "its canary is withdrawn: {}", withdrawal.message);
            self.withdrawn.insert(id.into(), withdrawal.clone());
            self.change_policies(|policies| policies.set_candidate(id, None));
        }
    }

    pub(super) fn withdraw_failing_canaries(&mut self) {
        let failing = self.policies.candidates().filter_map(|each| {
            let (message, reference) =
                (each.tally.lock().verdict.clone()?, each.active.reference.clone());
            Some((
                reference.policy,
                Withdrawal {
                    digest: each.digest.clone(),
                    sha256: reference.sha256,
                    at: Time(now()),
                    message,
                },
            ))
        });
        for (id, withdrawal) in Vec::from_iter(failing).iter() {
            self.withdraw(id, withdrawal);
        }
    }
}
