//! Catches settings that would load, and then do nothing or make every object invalid.

use berth_sdk::ObjectReview;
use serde_json::{Map, Value};

use crate::Target;

/// The host refuses a patch to any of these.
const FIXED: [&str; 3] = ["apiVersion", "kind", "status"];
const FIXED_METADATA: [&str; 10] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generateName",
    "generation",
    "managedFields",
    "name",
    "namespace",
    "resourceVersion",
    "uid",
];

/// Fields that are often written without their parent, and that no built-in kind has at its top.
fn parent_of(field: &str) -> Option<&'static str> {
    match field {
        "labels" | "annotations" => Some("metadata"),
        "affinity"
        | "containers"
        | "initContainers"
        | "nodeSelector"
        | "priorityClassName"
        | "runtimeClassName"
        | "securityContext"
        | "tolerations"
        | "topologySpreadConstraints"
        | "volumes" => Some("spec"),
        _ => None,
    }
}

pub fn check_top_level(
    path: &str,
    piece: &Map<String, Value>,
    target: Target,
) -> Result<(), String> {
    for (field, value) in piece {
        if FIXED.contains(&field.as_str()) {
            return Err(format!("{path}.{field}: a policy cannot change this; leave it out"));
        }
        if let Some(parent) = parent_of(field) {
            return Err(format!("{path}.{field}: put this under `{parent}`, as the object has it"));
        }
        let is_in_a_pod = field == "metadata" || field == "spec";
        if target == Target::Pod && !is_in_a_pod {
            return Err(format!("{path}.{field}: put this under a pod's `metadata` or `spec`"));
        }
        if is_in_a_pod && (!value.is_object() || value.get("$patch").is_some()) {
            return Err(format!("{path}.{field}: name the fields inside it that should change"));
        }
    }
    // A pod is found by this list, so a second call must find it still there.
    let containers = piece.get("spec").and_then(|spec| spec.get("containers"));
    if target == Target::Pod && containers.is_some_and(|containers| !containers.is_array()) {
        return Err(format!("{path}.spec.containers: write a list, like [{{env: [...]}}]"));
    }
    let metadata = piece.get("metadata").unwrap_or(&Value::Null);
    if let Some(field) = FIXED_METADATA.iter().find(|field| metadata.get(field).is_some()) {
        return Err(format!("{path}.metadata.{field}: a policy cannot change this; leave it out"));
    }
    Ok(())
}

/// The API server would silently drop a pod's field from the `spec` of one of its own workloads.
pub fn check_workload(review: &ObjectReview, edited: &Value) -> Result<(), String> {
    let is_a_workload = review.group == "apps" || review.group == "batch";
    let mut fields = edited["spec"].as_object().into_iter().flat_map(Map::keys);
    match fields.find(|field| parent_of(field) == Some("spec") || *field == "imagePullSecrets") {
        Some(field) if is_a_workload => Err(format!(
            "a {} has no spec.{field}; add `target: Pod` to the policy's settings",
            review.kind
        )),
        _ => Ok(()),
    }
}

/// `kubectl apply` drops nulls, which leaves only the parent of what was to be removed.
pub fn check_for_lost_nulls(set: &Map<String, Value>) -> Result<(), String> {
    let set = Value::from(set.clone());
    for pointer in ["/spec", "/metadata", "/metadata/labels", "/metadata/annotations"] {
        if set.pointer(pointer).and_then(Value::as_object).is_some_and(Map::is_empty) {
            return Err(format!(
                "set{}: this is empty; `kubectl apply` drops nulls, so write {{$patch: delete}} to \
                 remove a field",
                pointer.replace('/', ".")
            ));
        }
    }
    Ok(())
}

/// YAML reads `true` and `1` as other types, which Kubernetes refuses where it wants text.
pub fn check_texts(path: &str, field: &str, value: &Value) -> Result<(), String> {
    match (field, value) {
        ("labels" | "annotations" | "matchLabels" | "nodeSelector", Value::Object(entries)) => {
            for (key, entry) in entries {
                check_text(&format!("{path}.{key}"), entry)?;
            }
        }
        ("env" | "tolerations" | "sysctls", Value::Array(items)) => {
            for (index, item) in items.iter().enumerate() {
                check_text(&format!("{path}[{index}].value"), &item["value"])?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn check_text(path: &str, value: &Value) -> Result<(), String> {
    if value.is_number() || value.is_boolean() {
        return Err(format!("{path}: expected text, found {value}; put it in quotes"));
    }
    Ok(())
}
