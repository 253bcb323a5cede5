//! A policy's candidate, and the part of its spec that a rollout changes.

use berth_engine::stable_hash;
use berth_objects::{FieldError, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::facts::{self, Declared};
use crate::policy::{MAX_WEIGHT, plain_number};
use crate::{PluginRef, PolicySpec};

/// What it leaves out of a [`Release`] is the policy's own.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.mode) || self.mode != 'Canary' || has(self.percent)",
    "message": "a Canary needs a percent"
}]))]
pub struct CandidateSpec {
    /// The plugin to try; the policy's own by default.
    pub plugin: Option<PluginRef>,
    /// The settings to try; the policy's own by default.
    settings: Option<Map<String, Value>>,
    /// The outside data that berth reads for the candidate; the policy's own facts by default.
    #[schemars(length(max = crate::facts::MAX_FACTS))]
    facts: Option<Vec<Declared>>,
    /// The number by which the candidate's scores are multiplied; the policy's weight by default.
    #[schemars(range(min = 0, max = MAX_WEIGHT as u64))]
    weight: Option<f64>,
    /// How the candidate runs. A Shadow, the default, only has its answers compared with the
    /// policy's, and a Canary decides for `percent` of the workloads.
    mode: Option<Mode>,
    /// The percentage of workloads for which a canary decides. A canary must have one.
    #[schemars(range(max = 100))]
    pub percent: Option<u8>,
    /// berth withdraws a canary if more than this percentage of its last 100 calls failed; 1 by
    /// default.
    #[serde(default = "default_failures")]
    #[schemars(range(max = 100))]
    pub max_failure_percent: u8,
    /// berth withdraws a canary if more than this percentage of its last 100 calls refused
    /// something that the policy would have accepted; 10 by default.
    #[serde(default = "default_refusals")]
    #[schemars(range(max = 100))]
    pub max_refusal_percent: u8,
}

fn default_failures() -> u8 {
    1
}

fn default_refusals() -> u8 {
    10
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Mode {
    #[default]
    Shadow,
    Canary,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Release {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<PluginRef>,
    #[serde(default)]
    pub settings: Map<String, Value>,
    #[serde(default)]
    facts: Vec<Declared>,
    #[serde(serialize_with = "plain_number")]
    weight: f64,
}

/// A release that has served, in a policy's status.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Revision {
    pub revision: u64,
    pub sha256: String,
    pub since: Time,
    /// The override that brought it in, if the spec did not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    pub release: Release,
}

pub fn digest(value: &impl Serialize) -> String {
    format!("{:016x}", stable_hash(0, &json!(value).to_string()))
}

impl Release {
    pub(crate) fn check(&self, path: &str, namespace: Option<&str>) -> Result<(), FieldError> {
        if !(0.0..=MAX_WEIGHT).contains(&self.weight) {
            return Err(FieldError::new(
                format!("{path}.weight"),
                format!("must be from 0 to {MAX_WEIGHT}"),
            ));
        }
        facts::check(&self.facts, &format!("{path}.facts"), namespace)
    }
}

impl CandidateSpec {
    pub fn mode(&self) -> Mode {
        self.mode.unwrap_or_default()
    }

    pub(crate) fn check(&self, policy_has_plugin: bool) -> Result<(), FieldError> {
        let wrong = |field: &str, problem: &str| {
            Err(FieldError::new(format!("spec.candidate{field}"), problem))
        };
        if self.plugin.is_none() && !policy_has_plugin {
            wrong(".plugin", "is required, as the policy has none")
        } else if self.mode.is_none() && self.percent.is_some() {
            wrong(".mode", "write Canary for a share of the workloads; a Shadow sees them all")
        } else if self.mode() == Mode::Canary && self.percent.is_none() {
            wrong(".percent", "is required for a Canary")
        } else if self
            .percent
            .unwrap_or(0)
            .max(self.max_failure_percent)
            .max(self.max_refusal_percent)
            > 100
        {
            wrong("", "a percentage must be from 0 to 100")
        } else {
            Ok(())
        }
    }

    /// A greater percentage only adds workloads.
    pub fn takes(&self, namespace: &str, workload: &str) -> bool {
        self.mode() == Mode::Canary
            && stable_hash(stable_hash(0, namespace), workload) % 100
                < self.percent.unwrap_or(0).into()
    }
}

impl PolicySpec {
    pub fn release(&self) -> Release {
        Release {
            plugin: self.plugin.clone(),
            settings: self.settings.clone(),
            facts: self.facts.clone(),
            weight: self.weight,
        }
    }

    pub fn candidate_release(&self) -> Option<Release> {
        let (CandidateSpec { plugin, settings, facts, weight, .. }, own) =
            (self.candidate.clone()?, self.release());
        Some(Release {
            plugin: plugin.or(own.plugin),
            settings: settings.unwrap_or(own.settings),
            facts: facts.unwrap_or(own.facts),
            weight: weight.unwrap_or(own.weight),
        })
    }

    /// With no candidate.
    pub fn serving(&self, Release { plugin, settings, facts, weight }: Release) -> Self {
        Self { plugin, settings, facts, weight, candidate: None, ..self.clone() }
    }

    /// A promotion or an undo holds for as long as this stays the same.
    pub fn basis(&self) -> String {
        digest(&(self.release(), self.candidate_release()))
    }
}

/// The `plugin` of a stored policy. After a promotion or an undo, that is not the one in its spec.
pub fn serving_plugin(policy: &serde_json::Value) -> &serde_json::Value {
    let status = &policy["status"];
    let last = status["history"].as_array().and_then(|all| all.last());
    let overriding = last.filter(|_| status["override"].is_string());
    &overriding.map_or(&policy["spec"], |own| &own["release"])["plugin"]
}
