//! `ClusterPolicy` and `Policy`: which plugin runs, with what settings, for which objects.

use berth_engine::Labels;
use berth_objects::{FieldError, Kind, Metadata, decode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::facts::{Declared, Source};
use crate::{CandidateSpec, PluginRef, Selectors};

pub(crate) const MAX_WEIGHT: f64 = 1e6;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Policy {
    pub name: String,
    /// `None` for a `ClusterPolicy`.
    pub namespace: Option<String>,
    pub spec: PolicySpec,
    /// For a team's policy, the namespaces of the tenants below its own, on which it acts too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces_below: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.plugin) || has(self.candidate) && has(self.candidate.plugin)",
    "message": "give a plugin, or a candidate with one"
}]))]
pub struct PolicySpec {
    /// The plugin to run. A policy that has only a candidate leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<PluginRef>,
    /// The plugin's own settings, which the plugin checks when it loads.
    #[serde(default)]
    pub settings: Map<String, Value>,
    /// The pods or other objects that the policy acts on; all pods by default.
    #[serde(default, rename = "match")]
    pub selectors: Selectors,
    /// The number by which the plugin's scores for nodes are multiplied; 1 by default.
    #[serde(default = "default_weight", serialize_with = "plain_number")]
    #[schemars(range(min = 0, max = MAX_WEIGHT as u64))]
    pub weight: f64,
    /// What happens when the plugin fails. With Fail, the default, the request is refused or the
    /// pod waits; with Ignore, berth goes on without this policy.
    #[serde(default)]
    pub failure_policy: FailurePolicy,
    /// What happens to a request that the plugin would refuse or patch. Refuse, the default,
    /// enforces the answer, Warn only warns the requester, and Record only logs it.
    #[serde(default)]
    pub validation_action: ValidationAction,
    /// When the plugin's size hook acts on a pod. AtCreation, the default, sizes only new pods, and
    /// InPlace resizes running pods too.
    #[serde(default, skip_serializing_if = "Resize::is_at_creation")]
    pub resize: Resize,
    /// Outside data that berth reads for the plugin, such as each node's load.
    #[serde(default)]
    #[schemars(length(max = crate::facts::MAX_FACTS))]
    pub facts: Vec<Declared>,
    /// A new plugin or new settings that run on trial until they are promoted. The candidate takes
    /// whatever it leaves out from the policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate: Option<CandidateSpec>,
}

/// As an API server would give it back.
pub(crate) fn plain_number<S: serde::Serializer>(
    number: &f64,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    if number.fract() == 0.0 {
        serializer.serialize_i64(*number as i64)
    } else {
        serializer.serialize_f64(*number)
    }
}

fn default_weight() -> f64 {
    1.0
}

/// What comes of a policy's objection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ValidationAction {
    #[default]
    Refuse,
    /// The requester hears what it would refuse or patch. Its `inject` and `size` hooks still act.
    Warn,
    /// None of its admission hooks acts, and the requester hears nothing.
    Record,
}

/// When the `size` hook acts on a pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Resize {
    #[default]
    AtCreation,
    InPlace,
}

impl Resize {
    fn is_at_creation(&self) -> bool {
        *self == Self::AtCreation
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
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
        spec.selectors.check().map_err(|error| error.under("spec.match"))?;
        let namespace = (kind == Kind::Policy).then(|| metadata.namespace().to_owned());
        spec.release().check("spec", namespace.as_deref())?;
        spec.candidate_release()
            .iter()
            .try_for_each(|release| release.check("spec.candidate", namespace.as_deref()))?;
        match &spec.candidate {
            Some(candidate) => candidate.check(spec.plugin.is_some())?,
            None if spec.plugin.is_none() => {
                return Err(FieldError::new("spec.plugin", "is required"));
            }
            None => {}
        }
        Ok(Self { name: metadata.name, namespace, spec, namespaces_below: Vec::new() })
    }

    /// Stands in for a stored one that cannot be parsed. Its plugin cannot load, so its
    /// `failurePolicy` applies to every object of its kinds that is in its reach.
    pub fn for_invalid(object: &Value) -> Self {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let mut policy =
            Self::for_plugin(metadata["name"].as_str().unwrap_or_default(), PluginRef::bundled(""));
        policy.namespace = metadata["namespace"].as_str().map(String::from);
        policy.spec.failure_policy = decode(&spec["failurePolicy"]).unwrap_or_default();
        policy.spec.validation_action = decode(&spec["validationAction"]).unwrap_or_default();
        let selectors = Selectors::widest_reading(&spec["match"]);
        let has_only_a_candidate = spec["plugin"].is_null() && spec["candidate"].is_object();
        policy.spec.plugin.take_if(|_| has_only_a_candidate || selectors.is_none());
        policy.spec.selectors = selectors.unwrap_or_default();
        policy
    }

    /// A cluster-wide policy with every default.
    pub fn for_plugin(name: &str, plugin: PluginRef) -> Self {
        let spec = PolicySpec {
            plugin: Some(plugin),
            facts: Vec::new(),
            settings: Map::new(),
            selectors: Selectors::default(),
            weight: default_weight(),
            failure_policy: FailurePolicy::default(),
            validation_action: ValidationAction::default(),
            resize: Resize::default(),
            candidate: None,
        };
        Self { name: name.to_owned(), namespace: None, spec, namespaces_below: Vec::new() }
    }

    /// `name`, or `namespace/name` for a team's policy.
    pub fn id(&self) -> String {
        self.namespace.as_ref().map_or(self.name.clone(), |space| format!("{space}/{}", self.name))
    }

    pub fn reaches(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
            || self.namespaces_below.iter().any(|own| own == namespace)
    }

    /// Whether it acts on a pod, apart from its operations and conditions, which only admission reads.
    pub fn matches(&self, namespace: &str, namespace_labels: &Labels, pod_labels: &Labels) -> bool {
        let selectors = &self.spec.selectors;
        self.reaches(namespace)
            && selectors.names_pods()
            && selectors.namespace_selector.matches(namespace_labels)
            && selectors.pod_selector.matches(pod_labels)
            && selectors.object_selector.matches(pod_labels)
    }

    pub fn facts(&self) -> impl Iterator<Item = (&Declared, Source)> {
        self.spec.facts.iter().map(|fact| (fact, fact.source(self.namespace.as_deref())))
    }

    /// As it would be with its candidate promoted, if it has one.
    pub fn promoted(&self) -> Option<Self> {
        self.spec
            .candidate_release()
            .map(|release| Self { spec: self.spec.serving(release), ..self.clone() })
    }

    /// Its own and its candidate's.
    pub fn all_sources(&self) -> Vec<Source> {
        [self]
            .into_iter()
            .chain(&self.promoted())
            .flat_map(Self::facts)
            .map(|(_, source)| source)
            .collect()
    }

    /// Its own plugin and its candidate's.
    pub fn plugins(&self) -> impl Iterator<Item = &PluginRef> {
        self.spec.plugin.iter().chain(self.spec.candidate.iter().flat_map(|each| &each.plugin))
    }
}
