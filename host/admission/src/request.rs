//! What is asked of the API server, apart from the object itself.

use berth_objects::json::text;
use berth_objects::{BuiltInKind, Kind, group_and_version};
use berth_policy_kinds::Operation;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Its form is part of the journal's.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Request {
    pub group: String,
    pub kind: String,
    pub is_namespaced: bool,
    pub operation: Operation,
    /// The stored object in an update, and otherwise null.
    pub old: Value,
    /// Kubernetes' AdmissionRequest without its objects, or null where no API server asks.
    pub details: Value,
}

/// The creation of a pod.
impl Default for Request {
    fn default() -> Self {
        Self {
            group: String::new(),
            kind: "Pod".into(),
            is_namespaced: true,
            operation: Operation::Create,
            old: Value::Null,
            details: Value::Null,
        }
    }
}

impl Request {
    /// For a manifest. A custom kind is taken to have namespaces, unless a cluster stored the object without one.
    pub fn creating(object: &Value) -> Self {
        let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let group = group_and_version(&api_version).0;
        let metadata = &object["metadata"];
        let built_in = BuiltInKind::find(group, &kind).map(|own| own.is_namespaced);
        let known = Kind::of(object).ok().flatten().map(Kind::is_namespaced);
        let seeming = metadata["namespace"].is_string() || metadata["uid"].is_null();
        Self {
            group: group.into(),
            kind,
            is_namespaced: built_in.or(known).unwrap_or(seeming),
            ..Self::default()
        }
    }

    pub fn is_for(&self, core_kind: &str) -> bool {
        self.group.is_empty() && self.kind == core_kind
    }

    /// Whether the hooks for pods see it.
    pub fn writes_a_pod(&self) -> bool {
        self.is_for("Pod") && self.operation != Operation::Delete
    }
}
