//! `PolicyException`: the platform's leave for some objects to pass some policies, until a set time.

use std::collections::BTreeMap;

use berth_objects::{BuiltInKind, FieldError, Metadata, Time, check_label, decode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// By name.
pub type Exceptions = BTreeMap<String, PolicyException>;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.__namespace__) || has(self.objects) && size(self.objects) > 0",
    "message": "give a namespace, or objects of a kind that has none"
}]))]
pub struct PolicyException {
    /// The policies whose admission hooks skip the objects. Each is the NAME of a ClusterPolicy, or
    /// the NAMESPACE/NAME of a Policy.
    #[schemars(length(min = 1, max = 100))]
    pub policies: Vec<String>,
    /// The namespace of the excepted objects. Leave it out for a kind that has no namespace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The excepted objects, each with the pods that it makes; all in the namespace by default.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub objects: Vec<ExceptedObject>,
    /// The time from which the exception has no effect, such as 2030-06-30T00:00:00Z.
    pub expires: Time,
    /// Why the exception was granted, for people to read.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExceptedObject {
    /// The object's kind as in a manifest, such as Deployment.
    #[schemars(pattern(r"^[A-Z][A-Za-z0-9]*$"))]
    pub kind: String,
    /// The object's full name, with no wildcard.
    #[schemars(pattern(r"^[^*]+$"))]
    pub name: String,
}

impl PolicyException {
    pub fn parse(object: &Value) -> Result<Self, FieldError> {
        let own: Self = decode(&object["spec"]).map_err(|error| error.under("spec"))?;
        if own.policies.is_empty() {
            return Err(FieldError::new("spec.policies", "name at least one policy"));
        }
        if own.objects.is_empty() || !own.namespace.is_empty() {
            check_label("spec.namespace", &own.namespace)?;
        }
        for (at, ExceptedObject { kind, name }) in own.objects.iter().enumerate() {
            let wrong = |field: &str, problem: &str| {
                Err(FieldError::new(format!("spec.objects[{at}].{field}"), problem))
            };
            if !kind.starts_with(|first: char| first.is_ascii_uppercase()) {
                return wrong("kind", "write it as a manifest does, such as Deployment");
            } else if name.is_empty() || name.contains('*') {
                return wrong(
                    "name",
                    "give a whole name, or leave `objects` out for the whole namespace",
                );
            } else if own.namespace.is_empty()
                && BuiltInKind::all().any(|each| each.kind == kind && each.is_namespaced)
            {
                return Err(FieldError::new("spec.namespace", format!("is required for a {kind}")));
            }
        }
        Ok(own)
    }

    /// For an object in the exception's namespace.
    pub fn covers(&self, policy: &str, kind: &str, metadata: &Metadata, now: Time) -> bool {
        let mut names = vec![format!("{kind}/{}", metadata.name)];
        // These are what a workload makes on the way to its pods.
        if ["Pod", "ReplicaSet", "Job"].contains(&kind) && metadata.owner().is_some() {
            names.extend([metadata.own_workload(), metadata.workload()]);
        }
        let is_named =
            |each: &ExceptedObject| names.contains(&format!("{}/{}", each.kind, each.name));
        now < self.expires
            && self.policies.iter().any(|own| own == policy)
            && (self.objects.is_empty() || self.objects.iter().any(is_named))
    }
}
