//! `ClusterPolicy` and `Policy`: which plugin runs, with what settings, for which pods.

use berth_engine::Labels;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{FieldError, Kind, LabelSelector, Metadata, PluginRef, decode};

pub(crate) const MAX_WEIGHT: f64 = 1e6;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub name: String,
    /// `None` for a `ClusterPolicy`.
    pub namespace: Option<String>,
    pub spec: PolicySpec,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PolicySpec {
    pub plugin: PluginRef,
    #[serde(default)]
    pub settings: Map<String, Value>,
    #[serde(default, rename = "match")]
    pub selectors: Selectors,
    #[serde(default = "default_weight")]
    pub weight: f64,
    #[serde(default)]
    pub failure_policy: FailurePolicy,
    #[serde(default)]
    pub validation_action: ValidationAction,
    candidate: Option<Value>,
}

fn default_weight() -> f64 {
    1.0
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Selectors {
    pub namespace_selector: LabelSelector,
    pub pod_selector: LabelSelector,
}

/// What becomes of a pod that the `validate` hook refuses or fails on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum ValidationAction {
    #[default]
    Refuse,
    Warn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}

impl Policy {
    pub fn parse(kind: Kind, object: &Value) -> Result<Self, FieldError> {
        #[derive(Deserialize)]
        struct Object {
            spec: PolicySpec,
        }

        let metadata = Metadata::of(object)?;
        let Object { spec } = decode(object)?;
        if !(0.0..=MAX_WEIGHT).contains(&spec.weight) {
            return Err(FieldError::new("spec.weight", format!("must be from 0 to {MAX_WEIGHT}")));
        }
        spec.selectors.namespace_selector.check("spec.match.namespaceSelector")?;
        spec.selectors.pod_selector.check("spec.match.podSelector")?;
        let namespace = (kind == Kind::Policy).then(|| metadata.namespace().to_owned());
        Ok(Self { name: metadata.name, namespace, spec })
    }

    /// A cluster-wide policy with every default.
    pub fn for_plugin(name: &str, plugin: PluginRef) -> Self {
        let spec = PolicySpec {
            plugin,
            settings: Map::new(),
            selectors: Selectors::default(),
            weight: default_weight(),
            failure_policy: FailurePolicy::default(),
            validation_action: ValidationAction::default(),
            candidate: None,
        };
        Self { name: name.to_owned(), namespace: None, spec }
    }

    /// `name`, or `namespace/name` for a team's policy.
    pub fn id(&self) -> String {
        self.namespace.as_ref().map_or(self.name.clone(), |space| format!("{space}/{}", self.name))
    }

    pub fn matches(&self, namespace: &str, namespace_labels: &Labels, pod_labels: &Labels) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
            && self.spec.selectors.namespace_selector.matches(namespace_labels)
            && self.spec.selectors.pod_selector.matches(pod_labels)
    }

    /// Says so if part of the spec has no effect.
    pub fn warning(&self) -> Option<&'static str> {
        self.spec.candidate.as_ref().map(|_| "spec.candidate is not run; only spec.plugin is")
    }
}
