//! Why a workload does not start, and what could change that.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Explanation, Removal, Timestamp};

/// A plugin that names a time already past is asked again no sooner than this.
const MIN_RETRY_MS: u64 = 1000;

/// What could help a parked workload.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct WaitsFor {
    #[serde(alias = "room")]
    pub capacity: bool,
    pub quota: bool,
    /// The key of each flavor whose limit leaves too little, with what it leaves.
    #[serde(default)]
    pub flavors: Vec<(String, u128)>,
    /// A change of the tenants, or of their budgets.
    #[serde(default)]
    pub tenants: bool,
    pub policy: bool,
    /// Other pods, volumes, namespaces, or nodes that it does not fit.
    pub surroundings: bool,
    /// What kept pods from being its victims.
    #[serde(default)]
    pub protections: BTreeSet<Protection>,
    pub time: Option<Timestamp>,
    /// When it will have waited long enough to reserve nodes.
    pub starves_at: Option<Timestamp>,
    /// From when any pod's end is reason to look for its start time again.
    #[serde(default)]
    pub plans_ahead_at: Timestamp,
}

/// Something that protects a pod from eviction, and that can end with no change on the pod's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(crate) enum Protection {
    DisruptionBudget,
    /// Its tenant's guarantee covers it.
    Guarantee,
    /// The rest of its gang cannot go.
    Gang,
    /// Its bind has not finished.
    Unbound,
    /// Its node is reserved. When that ends, a reason that says so must change too.
    Reservation,
    /// It was to go, and was spared after all.
    Spared,
}

impl Protection {
    pub const COUNT: usize = Self::Spared as usize + 1;
}

impl WaitsFor {
    pub fn capacity_or_policy() -> Self {
        Self { capacity: true, policy: true, ..Self::default() }
    }

    /// Whether it would help if running pods left.
    pub fn departures(&self) -> bool {
        self.capacity || self.quota
    }

    pub fn is_for_a_limit(&self) -> bool {
        self.quota || !self.flavors.is_empty()
    }

    pub fn retry_by(&mut self, time: Timestamp) {
        self.time = Some(self.time.map_or(time, |earlier| earlier.min(time)));
    }

    /// For a time that a plugin has named.
    pub fn retrying_at(self, time: Option<Timestamp>, now: Timestamp) -> Self {
        Self { time: time.map(|time| time.max(now.saturating_add(MIN_RETRY_MS))), ..self }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Diagnosis {
    pub explanation: Box<Explanation>,
    pub waits_for: Box<WaitsFor>,
    /// A policy that the workload cannot do without has failed, so nothing else is tried.
    pub is_policy_failure: bool,
    pub has_exhausted_budget: bool,
    /// Whether the time limits were looked at, and do not tell when it will fit.
    pub has_no_known_start: bool,
    /// The member of a gang that found no node.
    pub blamed_uid: Option<String>,
    /// Sentences on what is short. Each change of a reason costs a write, so a lone pod that can
    /// only wait is not told them.
    pub amounts: Vec<String>,
    /// Sentences of the reason that also hold if it gives way to an earlier strategy's.
    notes: Vec<String>,
}

impl Diagnosis {
    pub fn new(explanation: Explanation, waits_for: WaitsFor) -> Self {
        Self {
            explanation: Box::new(explanation),
            waits_for: Box::new(waits_for),
            is_policy_failure: false,
            has_exhausted_budget: false,
            has_no_known_start: false,
            blamed_uid: None,
            amounts: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// For a reason that is about no node in particular.
    pub fn saying(reason: String, nodes: usize, waits_for: WaitsFor) -> Self {
        Self::new(Explanation { reason: Some(reason), nodes, ..Explanation::default() }, waits_for)
    }

    pub fn prefix(&mut self, words: &str) {
        self.explanation.reason.get_or_insert_default().insert_str(0, words);
    }

    /// Adds a sentence to the reason, unless it is there already.
    pub fn add(&mut self, sentence: &str) {
        let reason = self.explanation.reason.get_or_insert_default();
        if !reason.contains(sentence) {
            *reason = format!("{}. {sentence}", reason.trim_end_matches('.'));
        }
    }

    /// As [`Self::add`], for a sentence that [`Self::absorb`] carries over.
    pub fn note(&mut self, sentence: String) {
        self.add(&sentence);
        self.notes.push(sentence);
    }

    pub fn wait_for_cap(&mut self, until: Timestamp) {
        self.add("Preemption waits for the cap on evictions a minute.");
        self.waits_for.retry_by(until);
    }

    pub fn into_policy_failure(self) -> Self {
        Self { is_policy_failure: true, ..self }
    }

    pub fn note_exhausted_budget(&mut self) {
        self.has_exhausted_budget = true;
        self.note("The search for another way to place its pods used up its budget.".into());
    }

    /// Names the first policy in `refusal`, which is about nodes without their victims.
    pub fn note_refusal_of_victims(&mut self, refusal: &Self) {
        if let Some(Removal { reason, policy: Some(policy), .. }) =
            refusal.explanation.removed.first()
        {
            let reason = reason.trim_end_matches('.');
            self.note(format!(
                "Policy {policy} refuses the nodes where it could preempt: {reason}."
            ));
        }
    }

    /// As [`Self::absorb`], for a try with other members, which may lack something else.
    pub fn absorb_alternative(&mut self, other: Self) {
        self.waits_for.capacity |= other.waits_for.capacity;
        self.waits_for.quota |= other.waits_for.quota;
        self.absorb(other);
    }

    /// Keeps this reason, and also waits for what could help a later try that failed too.
    pub fn absorb(&mut self, later: Self) {
        self.has_exhausted_budget |= later.has_exhausted_budget;
        for sentence in later.notes {
            self.note(sentence);
        }
        let later = *later.waits_for;
        self.waits_for.policy |= later.policy;
        self.waits_for.surroundings |= later.surroundings;
        self.waits_for.protections.extend(later.protections);
        if let Some(time) = later.time {
            self.waits_for.retry_by(time);
        }
    }
}
