//! Keeps the edits of an update away from the fields that the API server would not let change.

use std::collections::BTreeSet;

use berth_sdk::ObjectReview;
use serde_json::{Map, Value};

const APPARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";

/// The fields of a built-in kind's `spec` that are fixed once it exists.
enum Fixed {
    All,
    Only(&'static [&'static str]),
}

fn fixed_in_spec(group: &str, kind: &str) -> Fixed {
    match (group, kind) {
        ("", "Pod" | "PersistentVolumeClaim") => Fixed::All,
        ("batch", "Job") => Fixed::Only(&[
            "backoffLimitPerIndex",
            "completionMode",
            "completions",
            "managedBy",
            "podFailurePolicy",
            "selector",
            "successPolicy",
            "template",
        ]),
        ("apps", "DaemonSet" | "Deployment" | "ReplicaSet") => Fixed::Only(&["selector"]),
        ("apps", "StatefulSet") => {
            Fixed::Only(&["podManagementPolicy", "selector", "serviceName", "volumeClaimTemplates"])
        }
        _ => Fixed::Only(&[]),
    }
}

/// `requested` is the object before the edits, and `edited` is the same after them.
pub fn undo_forbidden_changes(review: &ObjectReview, requested: &Value, edited: &mut Value) {
    let stored = review.old_object();
    let spec = match fixed_in_spec(&review.group, &review.kind) {
        Fixed::All => only_restored(&requested["spec"], &edited["spec"], &stored["spec"]),
        Fixed::Only(fields) => {
            let mut spec = edited["spec"].clone();
            for field in fields {
                let kept =
                    only_restored(&requested["spec"][field], &spec[field], &stored["spec"][field]);
                put(&mut spec, field, kept);
            }
            spec
        }
    };
    put(edited, "spec", spec);

    // Whoever takes a finalizer or a gate away has finished with it, so it must not come back.
    undo(requested, edited, "/metadata", "finalizers");
    if review.group.is_empty() && review.kind == "Pod" {
        undo(requested, edited, "/spec", "schedulingGates");
        let annotations = [requested, &*edited].map(|pod| &pod["metadata"]["annotations"]);
        for key in keys_of(annotations) {
            if key.starts_with(APPARMOR_ANNOTATION) {
                undo(requested, edited, "/metadata/annotations", &key);
            }
        }
    }
}

/// The requested value, with only those edits that lead back to the stored one.
///
/// A manifest that is applied again lacks what this plugin did at its creation. The API server would
/// refuse that as a change, unless the same edits are made again.
fn only_restored(requested: &Value, edited: &Value, stored: &Value) -> Value {
    if edited == stored || edited == requested {
        return edited.clone();
    }
    match (requested, edited, stored) {
        (Value::Object(_) | Value::Null, Value::Object(_), Value::Object(_)) => {
            let mut kept = requested.clone();
            for key in keys_of([requested, edited]) {
                put(&mut kept, &key, only_restored(&requested[&key], &edited[&key], &stored[&key]));
            }
            kept
        }
        (Value::Array(requested), Value::Array(edited), Value::Array(stored))
            if requested.len() == edited.len() && edited.len() == stored.len() =>
        {
            let items = requested.iter().zip(edited).zip(stored);
            items
                .map(|((requested, edited), stored)| only_restored(requested, edited, stored))
                .collect()
        }
        _ => requested.clone(),
    }
}

/// Gives a field of the object at the pointer `parent` its requested value again.
fn undo(requested: &Value, edited: &mut Value, parent: &str, field: &str) {
    let original = requested.pointer(parent).map_or(Value::Null, |parent| parent[field].clone());
    let Some((grandparent, name)) = parent.rsplit_once('/') else { return };
    if let Some(grandparent) = edited.pointer_mut(grandparent) {
        // The edits may have removed the parent too.
        let mut parent = grandparent[name].clone();
        put(&mut parent, field, original);
        put(grandparent, name, parent);
    }
}

fn keys_of(objects: [&Value; 2]) -> BTreeSet<String> {
    objects.into_iter().filter_map(Value::as_object).flat_map(Map::keys).cloned().collect()
}

/// Null removes the field. A missing object is created only to hold a value.
fn put(object: &mut Value, field: &str, value: Value) {
    if object[field] == value {
        return;
    }
    if object.is_null() {
        *object = Map::new().into();
    }
    let Some(fields) = object.as_object_mut() else { return };
    if value.is_null() {
        fields.remove(field);
    } else {
        fields.insert(field.into(), value);
    }
}
