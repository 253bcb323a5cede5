//! What the journal holds: an opening with the scheduler's whole state, then each input and its result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::{
    Assignment, Change, Decision, Engine, EngineV1, Eviction, Explanation, GpuSet, Timestamp,
};
use berth_journal::{Segment, Writer};
use berth_policy_kinds::facts::Source;
use berth_policy_kinds::{CandidateSpec, Policy, Tenants};
use serde::{Deserialize, Serialize};

use super::{Outcomes, Scheduler, Turn, now};
use crate::active::Unloaded;
use crate::backoff::Backoff;
use crate::learned::Learned;
use crate::{ActivePolicy, Fact, Grant, PolicySet};

pub(super) struct Recorder {
    writer: Writer,
    /// Tells this daemon's segments from those before a restart.
    started_at: Timestamp,
    /// Whether or not they were kept.
    entries: u64,
}

#[derive(Deserialize, Serialize)]
pub struct Opening<E = Engine> {
    pub time: Timestamp,
    /// When the daemon started, and how many entries it had made. They show whether any are missing.
    pub(super) position: (Timestamp, u64),
    #[serde(rename = "engine_v2", default)]
    pub engine: E,
    /// What 0.1.0 wrote in place of `engine`. [`Opening::read`] converts it.
    #[serde(rename = "engine", default, skip_serializing)]
    engine_v1: Option<EngineV1>,
    #[serde(skip)]
    pub(super) is_from_another_release: bool,
    pub(super) tenants: Arc<Tenants>,
    pub(super) seed: u64,
    pub(super) edition: u64,
    pub(super) policies: Vec<Definition>,
    pub(super) facts: Arc<BTreeMap<Source, Fact>>,
    pub(super) learned: BTreeMap<String, Option<Arc<Learned>>>,
    pub(super) outcomes: Outcomes,
}

/// Each is written with the time at which it was made.
#[derive(Deserialize, Serialize)]
pub enum Entry {
    Change(Change),
    Tenants(Tenants),
    Policies(Changed),
    Fact(Source, Fact),
    Learned(String, Option<Arc<Learned>>),
    Confirm(Assignment),
    Release(String),
    StandBy,
    /// The answer to the question of this number was not used.
    Abandon(u64),
    Notice {
        now: Timestamp,
        closed: BTreeSet<String>,
    },
    Begin {
        now: Timestamp,
        closed: BTreeSet<String>,
        then: Turned,
    },
    Resume {
        now: Timestamp,
        number: u64,
        then: Turned,
    },
    Evicted(Vec<Decided>),
    /// One pod's admission, under this edition of the policies.
    Admission(u64, #[serde(with = "serde_bytes")] Vec<u8>),
}

#[derive(Deserialize, Serialize)]
pub struct Changed {
    /// The ids of the policies that are gone, and then those of the canaries. The format is released.
    pub(super) gone: [Vec<String>; 2],
    pub(super) new: Vec<Definition>,
}

#[derive(Deserialize, Serialize)]
pub enum Turned {
    Nothing,
    Asked(u64),
    Decided(Vec<Decided>),
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Decided {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub node: Option<String>,
    pub gpus: GpuSet,
    pub explanation: Explanation,
}

/// A policy or a canary, as it was loaded.
#[derive(Deserialize, Serialize)]
pub struct Definition {
    pub(super) policy: Policy,
    pub(super) grant: Option<Grant>,
    pub(super) canary: Option<CandidateSpec>,
    pub(super) plugin: Result<Running, Unloaded>,
    pub(super) backoff: Backoff,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Running {
    pub sha256: Arc<str>,
    pub fuel: u64,
    pub fuel_per_node: u64,
    pub memory_bytes: usize,
}

impl Opening {
    /// The first record of a segment, as this release or an earlier one wrote it.
    pub fn read(segment: &mut Segment) -> std::io::Result<Self> {
        let mut opening: Self =
            segment.read()?.ok_or_else(|| std::io::Error::other("a segment is empty"))?;
        if let Some(engine) = opening.engine_v1.take() {
            opening.engine = engine.into();
            opening.is_from_another_release = true;
        }
        Ok(opening)
    }

    /// The entries that would bring an empty scheduler to the same cluster and policies.
    pub fn into_entries(self) -> Vec<Entry> {
        let facts =
            self.facts.iter().map(|(source, fact)| Entry::Fact(source.clone(), fact.clone()));
        [
            Entry::Tenants(Tenants::clone(&self.tenants)),
            Entry::Policies(Changed { gone: Default::default(), new: self.policies }),
        ]
        .into_iter()
        .chain(facts)
        .chain(self.learned.into_iter().map(|(slot, learned)| Entry::Learned(slot, learned)))
        .chain(self.engine.describe().into_iter().map(Entry::Change))
        .collect()
    }
}

impl Decided {
    pub(super) fn eviction(Eviction { pod, cause, message }: &Eviction) -> Self {
        let explanation = Explanation {
            reason: Some(format!("{} {message}", cause.words())),
            ..Explanation::default()
        };
        Self {
            uid: pod.uid.clone(),
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            node: None,
            gpus: GpuSet::default(),
            explanation,
        }
    }
}

impl Scheduler {
    /// Starts a journal, or with `None` writes the rest of it and ends it.
    pub fn record_in(&mut self, writer: Option<Writer>) {
        self.recorder = writer.map(|writer| Recorder { writer, started_at: now(), entries: 0 });
        self.rotate_journal();
    }

    /// `case` is what admission has to put on record, having run under `policies`. Returns whether
    /// the scheduling thread may now have work.
    pub fn admitted(&mut self, policies: &PolicySet, case: Option<Vec<u8>>) -> bool {
        if let Some(case) = case {
            self.note(|_| Entry::Admission(policies.edition, case));
        }
        let edition = self.policies.edition;
        self.withdraw_failing_canaries();
        self.policies.edition != edition || self.is_rotation_due()
    }

    pub(super) fn note(&mut self, entry: impl FnOnce(&Self) -> Entry) {
        let entry = self.recorder.is_some().then(|| entry(self));
        if let Some((recorder, entry)) = self.recorder.as_mut().zip(entry) {
            recorder.entries += 1;
            recorder.writer.append(&(now(), entry));
        }
    }

    pub(super) fn turned(&self, turn: &Option<Turn>) -> Turned {
        let decided = |Decision { pod, assignment, explanation, .. }: &Decision| Decided {
            uid: pod.uid.clone(),
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            node: assignment
                .as_ref()
                .and_then(|on| self.engine.inventory().get(on.node))
                .map(|state| state.node.name.clone()),
            gpus: assignment.as_ref().map(|on| on.gpus).unwrap_or_default(),
            explanation: Explanation { lacks_a_node: false, ..explanation.clone() },
        };
        match turn {
            None => Turned::Nothing,
            Some(Turn::Consult(consultation)) => Turned::Asked(consultation.trail.number),
            Some(Turn::Decided(decisions)) => {
                Turned::Decided(decisions.iter().map(decided).collect())
            }
        }
    }

    pub(super) fn note_policies(&mut self, before: &PolicySet) {
        if self.recorder.is_none() {
            return;
        }
        let lacking = |set: &PolicySet, other: &PolicySet| {
            let known = BTreeSet::from_iter(other.acting().map(Arc::as_ptr));
            Vec::from_iter(set.acting().filter(|each| !known.contains(&Arc::as_ptr(each))).cloned())
        };
        let (gone, new) = (lacking(before, &self.policies), lacking(&self.policies, before));
        let gone = [false, true].map(|is| {
            gone.iter()
                .filter(|each| each.is_candidate == is)
                .map(|each| each.reference.policy.to_string())
                .collect()
        });
        self.keep_plugins(&new);
        self.note(|own| {
            Entry::Policies(Changed {
                gone,
                new: new.iter().map(|each| own.define(each)).collect(),
            })
        });
    }

    fn define(&self, active: &ActivePolicy) -> Definition {
        let plugin = active.loaded.clone().map(|loaded| Running {
            sha256: loaded.plugin.sha256().clone(),
            fuel: loaded.limits.fuel,
            fuel_per_node: loaded.limits.fuel_per_node,
            memory_bytes: loaded.limits.memory_bytes,
        });
        let canary = self
            .policies
            .candidate(&active.reference.policy)
            .filter(|_| active.is_candidate)
            .map(|each| each.rules.clone());
        Definition {
            policy: active.policy.clone(),
            grant: active.grant.clone(),
            canary,
            plugin,
            backoff: active.backoff.lock().clone(),
        }
    }

    fn keep_plugins(&mut self, all: &[Arc<ActivePolicy>]) {
        for plugin in all.iter().filter_map(|each| each.plugin()) {
            if let Some(own) = &mut self.recorder {
                own.writer.keep_plugin(plugin.sha256(), &plugin.bytes);
            }
        }
    }

    pub fn is_journal_failing(&self) -> bool {
        self.recorder.as_ref().is_some_and(|own| own.writer.is_failing())
    }

    pub(super) fn is_rotation_due(&self) -> bool {
        self.recorder.as_ref().is_some_and(|own| own.writer.wants_a_segment())
    }

    /// Opens a segment if one is due. A question that is under way is in no opening, so it waits for those.
    pub(super) fn rotate_journal(&mut self) {
        if !(self.away.is_empty() && self.paused.is_empty() && self.is_rotation_due()) {
            return;
        }
        self.engine.forget_like_pods();
        let acting = Vec::from_iter(self.policies.acting().cloned());
        let policies = acting.iter().map(|each| self.define(each)).collect();
        let learned = self
            .memories
            .iter()
            .map(|(slot, memory)| (slot.clone(), memory.lock().clone()))
            .collect();
        if let Some(Recorder { writer, started_at, entries }) = &mut self.recorder {
            writer.open_segment(&Opening {
                time: now(),
                position: (*started_at, *entries),
                engine: &self.engine,
                engine_v1: None,
                is_from_another_release: false,
                tenants: self.tenants.clone(),
                seed: self.seed,
                edition: self.policies.edition,
                policies,
                facts: self.policies.facts.clone(),
                learned,
                outcomes: self.outcomes.clone(),
            });
        }
        self.keep_plugins(&acting);
    }
}
