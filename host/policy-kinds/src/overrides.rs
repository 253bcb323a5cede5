//! `Override`: an order that stands beside the specs, where a tool that syncs them leaves it alone.

use std::collections::BTreeMap;

use berth_engine::{Consolidation, Preemption, Settings};
use berth_objects::{API_VERSION, FieldError, Kind, Metadata, Time, decode, schema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Policy, Release};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Action {
    Disable,
    Promote,
    Undo,
    Pause,
    PausePreemption,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Override {
    /// What the Override does: disable a policy, promote its candidate, undo its rollout, pause all
    /// placement, or pause only preemption.
    pub action: Action,
    /// The policy to act on, as clusterpolicy/NAME or policy/NAME. A pause has no target.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target: String,
    /// The user who created the Override.
    pub by: String,
    /// When the Override was created.
    pub at: Time,
    /// Why the Override was created, for people to read.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub reason: String,
    /// The plugin and settings that serve after a promotion or an undo. They hold until the
    /// policy's own plugin, settings, facts, weight or candidate change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::AnyObject>")]
    pub serve: Option<Substitute>,
    /// Of the policy that owns a promotion or an undo, which ends with it.
    #[serde(skip)]
    pub policy_uid: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Substitute {
    pub release: Release,
    /// Of the policy when the order was given.
    pub basis: String,
    pub generation: u64,
}

impl Action {
    /// Of its object. A promotion and an undo replace each other.
    pub fn name(self, target: &str) -> String {
        let word = match self {
            Self::Disable => "disable",
            Self::Promote | Self::Undo => "rollout",
            Self::Pause => return "pause".into(),
            Self::PausePreemption => return "pause-preemption".into(),
        };
        format!("{word}.{}", target.replace('/', "."))
    }
}

impl Override {
    pub fn parse(object: &Value) -> Result<Self, FieldError> {
        let own: Self = decode(&object["spec"]).map_err(|error| error.under("spec"))?;
        let metadata = Metadata::of(object)?;
        let team = own.target.starts_with("policy/").then(|| metadata.namespace());
        own.serve.iter().try_for_each(|serve| serve.release.check("spec.serve.release", team))?;
        match own.action.name(&own.target) {
            name if name == metadata.name => {
                Ok(Self { policy_uid: metadata.owner().map(|owner| owner.uid.clone()), ..own })
            }
            name => Err(FieldError::new("metadata.name", format!("must be {name}"))),
        }
    }

    /// The kind and the name of its target.
    pub fn policy(&self) -> Option<(Kind, &str)> {
        match self.target.split_once('/')? {
            ("policy", name) => Some((Kind::Policy, name)),
            ("clusterpolicy", name) => Some((Kind::ClusterPolicy, name)),
            _ => None,
        }
    }

    pub fn object(&self, namespace: &str) -> Value {
        let mut metadata = json!({"name": self.action.name(&self.target), "namespace": namespace});
        if let Some(((kind, name), uid)) = self.policy().zip(self.policy_uid.as_ref()) {
            metadata["ownerReferences"] =
                json!([{"apiVersion": API_VERSION, "kind": kind.name(), "name": name, "uid": uid}]);
        }
        json!({"apiVersion": API_VERSION, "kind": Kind::Override.name(), "metadata": metadata, "spec": self})
    }
}

impl std::fmt::Display for Override {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let done = match self.action {
            Action::Disable => "disabled",
            Action::Promote => "promoted",
            Action::Undo => "undone",
            Action::Pause => "scheduling was paused",
            Action::PausePreemption => "preemption was paused",
        };
        let colon = if self.reason.is_empty() { "" } else { ": " };
        write!(f, "{done} by {} at {}{colon}{}", self.by, self.at, self.reason)
    }
}

#[derive(Clone, Debug)]
pub struct Overrides {
    /// Only those here bear on the platform's policies and on the scheduler.
    pub system_namespace: String,
    /// By `namespace/name`.
    pub all: BTreeMap<String, Override>,
}

impl Policy {
    /// How an override names it.
    pub fn target(&self) -> String {
        format!(
            "{}/{}",
            if self.namespace.is_some() { "policy" } else { "clusterpolicy" },
            self.name
        )
    }
}

impl Overrides {
    pub fn new(system_namespace: &str) -> Self {
        Self { system_namespace: system_namespace.into(), all: BTreeMap::new() }
    }

    /// Of the object that would hold this order.
    pub fn key(&self, action: Action, policy: Option<&Policy>) -> String {
        let namespace =
            policy.and_then(|own| own.namespace.as_ref()).unwrap_or(&self.system_namespace);
        format!("{namespace}/{}", action.name(&policy.map(Policy::target).unwrap_or_default()))
    }

    pub fn find(&self, action: Action, policy: Option<&Policy>) -> Option<&Override> {
        self.all.get(&self.key(action, policy))
    }

    /// The promotion or undo that holds for this spec.
    pub fn rollout(&self, policy: &Policy) -> Option<&Override> {
        self.find(Action::Promote, Some(policy)).filter(|own| {
            own.serve.as_ref().is_some_and(|serve| serve.basis == policy.spec.basis())
        })
    }

    /// The key of one that a later spec has ended. Left there, it would hold again after a revert.
    pub fn lapsed(&self, policy: &Policy, generation: u64) -> Option<String> {
        let serve = self.find(Action::Promote, Some(policy))?.serve.as_ref()?;
        (generation > serve.generation && self.rollout(policy).is_none())
            .then(|| self.key(Action::Promote, Some(policy)))
    }

    pub fn applied_to(&self, policy: Policy) -> Policy {
        match self.rollout(&policy).and_then(|own| own.serve.as_ref()) {
            Some(serve) => Policy { spec: policy.spec.serving(serve.release.clone()), ..policy },
            None => policy,
        }
    }

    pub fn settings(&self, usual: &Settings) -> Settings {
        let pause = self.find(Action::Pause, None).map(ToString::to_string);
        let mut settings = Settings { pause, ..usual.clone() };
        if self.find(Action::PausePreemption, None).is_some() {
            settings.preemption = Preemption::Off;
            if settings.consolidation == Consolidation::On {
                settings.consolidation = Consolidation::Report;
            }
        }
        settings
    }
}
