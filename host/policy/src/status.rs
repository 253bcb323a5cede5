//! A policy's `status`, and the part of it that must outlast the daemon.

use std::collections::HashSet;
use std::sync::Arc;

use berth_objects::{Condition, Time, decode, schema};
use berth_policy_kinds::{Action, CandidateSpec, Mode, Override, Overrides, Policy, Revision};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::candidate::Counts;
use crate::fact_status::FactStatus;
use crate::learned::Learned;
use crate::{ActivePolicy, Candidate, NotReady, Problems, Reason, Scheduler, now};

const MAX_REVISIONS: usize = 10;
const MAX_HISTORY_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Kept {
    /// The last ten revisions of the policy that have served, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<schema::AnyObject>")]
    pub history: Vec<Revision>,
    /// When and why berth withdrew the canary. It stays withdrawn until the candidate changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::AnyObject>")]
    pub withdrawn: Option<Withdrawal>,
    /// The state that the plugin has saved, which berth gives back to it when it loads again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::AnyObject>")]
    pub learned: Option<Arc<Learned>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Withdrawal {
    /// A candidate with another digest gets a new chance.
    pub(crate) digest: String,
    pub(crate) sha256: Arc<str>,
    pub(crate) at: Time,
    pub(crate) message: String,
}

impl Kept {
    /// With what has happened to the policy since. `cause` is the override that holds.
    pub fn updated(&self, scheduler: &Scheduler, id: &str, cause: Option<&Override>) -> Self {
        let Some(active) = scheduler.policies().get(id).filter(|active| !active.is_loading())
        else {
            return self.clone();
        };
        let (mut history, release, sha256) =
            (self.history.clone(), active.policy.spec.release(), &*active.reference.sha256);
        if active.plugin().is_some()
            && history
                .last()
                .is_none_or(|last| (&last.release, &*last.sha256) != (&release, sha256))
        {
            let revision = history.last().map_or(1, |last| last.revision + 1);
            history.push(Revision {
                revision,
                sha256: sha256.into(),
                since: Time(now() / 1000 * 1000),
                cause: cause.map(ToString::to_string),
                release,
            });
            while history.len() > MAX_REVISIONS
                || (history.len() > 2 && json!(history).to_string().len() > MAX_HISTORY_BYTES)
            {
                history.remove(0);
            }
        }
        Self {
            history,
            withdrawn: scheduler.withdrawn(id).cloned(),
            learned: scheduler.learned(id),
        }
    }

    /// The plugins that a policy names, or that an undo may bring back.
    pub fn hashes<'a>(&self, specs: impl IntoIterator<Item = &'a Policy>) -> HashSet<String> {
        let named = specs
            .into_iter()
            .flat_map(Policy::plugins)
            .filter_map(|each| each.sha256().map(String::from));
        named.chain(self.history.iter().map(|each| each.sha256.clone())).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation of the policy that this status describes.
    pub observed_generation: u64,
    /// The Ready condition says whether the policy's spec has loaded and serves, and if not, why.
    pub conditions: Vec<Condition>,
    /// How many calls of the plugin have failed since the policy last loaded. On a cluster, only
    /// the leader's calls count.
    pub failures: u64,
    /// The message of the plugin's latest failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<String>,
    /// The SHA-256 hash of the plugin that serves now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_sha256: Option<String>,
    /// The last spec that loaded, which serves until another does.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::AnyObject>")]
    pub active_spec: Option<Value>,
    /// The hooks that the policy's plugin has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hooks: Option<Vec<String>>,
    /// The state of each of the policy's facts, with any problem in reading it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<schema::AnyObject>")]
    pub facts: Vec<Value>,
    /// The promotion or undo that is in force in place of the spec, if any.
    #[serde(rename = "override", skip_serializing_if = "Option::is_none")]
    pub order: Option<String>,
    /// How the candidate is doing: its phase, and counts of its calls, disagreements and failures.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::AnyObject>")]
    pub candidate: Option<CandidateStatus>,
    /// What the last audit found among the objects that exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<AuditSummary>,
    #[serde(flatten)]
    pub kept: Kept,
}

/// Counts of objects, by what a policy would do to them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct AuditSummary {
    /// When the audit ran.
    pub at: Time,
    /// How many objects the policy would admit as they are.
    pub passed: u64,
    /// How many objects the policy would refuse.
    pub refused: u64,
    /// How many objects the policy would change.
    pub changed: u64,
    /// How many objects would get a warning from the plugin.
    pub warned: u64,
    /// How many objects the plugin failed on.
    pub failed: u64,
    /// How many objects a PolicyException covers.
    pub excepted: u64,
    /// Why the audit left some objects out, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct CandidateStatus {
    pub phase: CandidatePhase,
    mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    percent: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sha256: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    facts: Vec<Value>,
    /// While it runs.
    #[serde(flatten)]
    pub(crate) counts: Option<Counts>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum CandidatePhase {
    #[default]
    Loading,
    Running,
    NotReady,
    Withdrawn,
}

impl PolicyStatus {
    /// Of a policy's object. It is empty if there is none, or it cannot be read.
    pub fn of(policy: &Value) -> Self {
        decode(&policy["status"]).unwrap_or_default()
    }

    pub fn is_disabled(&self) -> bool {
        self.conditions.iter().any(|each| each.reason == Reason::Disabled.name())
    }
}

pub struct Standing<'a> {
    /// As it is written.
    pub policy: &'a Policy,
    pub generation: u64,
    pub problems: &'a Problems,
    pub kept: &'a Kept,
    pub overrides: &'a Overrides,
}

impl Standing<'_> {
    pub fn status(&self, scheduler: &Scheduler) -> PolicyStatus {
        let active = scheduler.policies().get(&self.policy.id());
        let disabling = self.overrides.find(Action::Disable, Some(self.policy));
        let rollout = self.overrides.rollout(self.policy);
        let ready = match (disabling, &self.problems.own) {
            (Some(order), _) => Condition::not_ready(Reason::Disabled.name(), order),
            (None, Some(NotReady { reason, message })) => {
                Condition::not_ready(reason.name(), message)
            }
            (None, None) => {
                let mut facts =
                    active.into_iter().flat_map(|own| FactStatus::of_policy(own, scheduler));
                match facts.find_map(|fact| fact.reason_and_message()) {
                    Some((reason, message)) => Condition::ready(reason).saying(message),
                    None => Condition::ready("Loaded"),
                }
            }
        };
        let failures = active.map(|own| own.failures()).unwrap_or_default();
        let loaded = active.and_then(|active| active.loaded.as_ref().ok());
        let candidate = self
            .policy
            .spec
            .candidate
            .as_ref()
            .filter(|_| rollout.is_none() && disabling.is_none());
        PolicyStatus {
            observed_generation: self.generation,
            conditions: vec![ready],
            failures: failures.count,
            last_failure: failures.last,
            active_sha256: loaded.map(|own| own.plugin.sha256().to_string()),
            active_spec: None,
            hooks: loaded.map(|own| own.hooks.iter().map(|hook| hook.name().to_owned()).collect()),
            facts: active.map(|own| facts_of(own, scheduler)).unwrap_or_default(),
            order: rollout.map(ToString::to_string),
            candidate: candidate.map(|rules| self.candidate_status(rules, scheduler)),
            audit: None,
            kept: self.kept.clone(),
        }
    }

    fn candidate_status(&self, rules: &CandidateSpec, scheduler: &Scheduler) -> CandidateStatus {
        let mut status = CandidateStatus {
            mode: rules.mode(),
            percent: rules.percent,
            ..CandidateStatus::default()
        };
        let digest = self.policy.promoted().map(|promoted| Candidate::digest_of(&promoted, rules));
        let withdrawal =
            self.kept.withdrawn.as_ref().filter(|own| Some(&own.digest) == digest.as_ref());
        if let Some(Withdrawal { sha256, message, .. }) = withdrawal {
            status.phase = CandidatePhase::Withdrawn;
            status.sha256 = Some(sha256.clone());
            status.message = Some(message.clone());
        } else if let Some(running) = scheduler.policies().candidate(&self.policy.id()) {
            status.phase = CandidatePhase::Running;
            status.sha256 = Some(running.active.reference.sha256.clone());
            status.facts = facts_of(&running.active, scheduler);
            status.counts = Some(running.tally.lock().counts.clone());
        } else if let Some(NotReady { reason, message }) = &self.problems.candidate {
            status.phase = CandidatePhase::NotReady;
            status.reason = Some(reason.name().into());
            status.message = Some(message.clone());
        }
        status
    }
}

fn facts_of(active: &ActivePolicy, scheduler: &Scheduler) -> Vec<Value> {
    let facts = active.plugin().into_iter().flat_map(|_| FactStatus::of_policy(active, scheduler));
    facts.map(|fact| fact.to_json()).collect()
}
