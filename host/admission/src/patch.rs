//! Applies what `mutate` asks for.

use berth_objects::json::items;
use berth_objects::{
    ADMISSION_ANNOTATION, ASKED_ANNOTATION, CHANGED_BY_ANNOTATION, REQUESTER_ANNOTATION,
    REQUESTER_PROOF_ANNOTATION, RESIZE_ANNOTATION,
};
use berth_sandbox::contract::objects::Patch;
use json_patch::PatchOperation;
use serde_json::Value;

use crate::json::{Problem, check_count, check_size};

/// What names an object, and what only the API server and controllers write.
const FIXED_FIELDS: [&str; 3] = ["apiVersion", "kind", "status"];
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
const FIXED_ANNOTATIONS: [&str; 6] = [
    RESIZE_ANNOTATION,
    ADMISSION_ANNOTATION,
    ASKED_ANNOTATION,
    CHANGED_BY_ANNOTATION,
    REQUESTER_ANNOTATION,
    REQUESTER_PROOF_ANNOTATION,
];

/// The API server works these out from each class, and refuses a pod whose values are another class's.
const DERIVED_FROM_CLASSES: [(&str, &[&str]); 2] =
    [("priorityClassName", &["priority", "preemptionPolicy"]), ("runtimeClassName", &["overhead"])];

/// The object after the patch.
pub(crate) fn apply(object: &Value, patch: &Patch) -> Result<Value, Problem> {
    let (Patch::Json(text) | Patch::Merge(text)) = patch;
    check_size("a patch", text.len())?;
    let unreadable = |error| format!("its patch cannot be read: {error}");
    let mut changed = object.clone();
    match patch {
        Patch::Merge(_) => {
            json_patch::merge(&mut changed, &serde_json::from_str(text).map_err(unreadable)?)
        }
        Patch::Json(_) => {
            let operations: Vec<PatchOperation> = serde_json::from_str(text).map_err(unreadable)?;
            check_count(&operations)?;
            for operation in operations {
                apply_operation(&mut changed, operation)?;
            }
        }
    }
    match fixed_field_changed(object, &changed) {
        Some(field) => Err(format!("its patch changes {field}, which no policy may")),
        None => Ok(changed),
    }
}

fn apply_operation(object: &mut Value, operation: PatchOperation) -> Result<(), Problem> {
    let path = operation.path().to_string();
    // Each operation could otherwise nest its value inside that of the last.
    if path.matches('/').count() > berth_objects::MAX_DEPTH {
        return Err("its patch has a path that is nested too deep".into());
    }
    match &operation {
        // A few copies would double the object again and again.
        PatchOperation::Copy(_) | PatchOperation::Move(_) => {
            return Err("its patch has a copy or a move; use add and remove".into());
        }
        PatchOperation::Add(add) => {
            let parent = path.rsplit_once('/').and_then(|(parent, _)| object.pointer(parent));
            if parent.and_then(Value::as_array).is_some_and(|list| list.contains(&add.value)) {
                return Ok(());
            }
        }
        _ => {}
    }
    json_patch::patch_unsafe(object, &[operation])
        .map_err(|error| format!("its patch does not apply at {path}: {}", error.kind))
}

fn fixed_field_changed(before: &Value, after: &Value) -> Option<String> {
    let first_changed = |fields: &[&str], parent: &str| {
        let [before, after] =
            [before, after].map(|each| each.pointer(parent).unwrap_or(&Value::Null));
        let field = fields.iter().find(|field| before[field] != after[field])?;
        Some(format!("{parent}/{field}")[1..].replacen('/', ".", parent.matches('/').count()))
    };
    first_changed(&FIXED_FIELDS, "")
        .or_else(|| first_changed(&FIXED_METADATA, "/metadata"))
        .or_else(|| first_changed(&FIXED_ANNOTATIONS, "/metadata/annotations"))
}

/// Nearly all of a pod is immutable. So of a patch to its update, only this is taken: the images
/// that the update itself changes, and the ephemeral containers that it adds.
pub(crate) fn within_a_pods_update(stored: &Value, updated: &Value, patched: &Value) -> Value {
    let mut pod = updated.clone();
    for list in ["containers", "initContainers", "ephemeralContainers"] {
        let containers = pod.get_mut("spec").and_then(|spec| spec.get_mut(list)?.as_array_mut());
        for container in containers.into_iter().flatten().filter(|each| each.is_object()) {
            let [old, wanted] = [stored, patched].map(|each| {
                items(&each["spec"][list]).find(|own| own["name"] == container["name"])
            });
            match (old, wanted) {
                (None, Some(wanted)) => *container = wanted.clone(),
                (Some(old), Some(wanted)) if old["image"] != container["image"] => {
                    container["image"] = wanted["image"].clone()
                }
                _ => {}
            }
        }
    }
    pod
}

/// The API server fills these in anew, as it runs its own admission again after a webhook's change.
pub(crate) fn drop_what_old_classes_gave(before: &Value, pod: &mut Value) {
    let Some(spec) = pod.get_mut("spec").and_then(Value::as_object_mut) else { return };
    for (class, derived) in DERIVED_FROM_CLASSES {
        if spec.get(class) != before["spec"].get(class) {
            spec.retain(|field, _| !derived.contains(&field.as_str()));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn service() -> Value {
        json!({"kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}], "unknown": 1}})
    }

    fn patched(operations: Value) -> Result<Value, Problem> {
        apply(&service(), &Patch::Json(operations.to_string()))
    }

    #[test]
    fn an_item_that_a_list_has_is_not_added_again() {
        let add = |port| json!({"op": "add", "path": "/spec/ports/-", "value": {"port": port}});
        let changed = patched(json!([add(80), add(443), add(443)])).expect("it applies");
        assert_eq!(changed["spec"], json!({"ports": [{"port": 80}, {"port": 443}], "unknown": 1}));
    }

    #[test]
    fn what_names_an_object_or_its_requester_cannot_be_changed_by_either_form() {
        for (patch, field) in [
            (json!({"metadata": {"namespace": "other"}}), "metadata.namespace"),
            (json!({"metadata": null}), "metadata.name"),
            (json!({"status": {}}), "status"),
            (
                json!({"metadata": {"annotations": {REQUESTER_ANNOTATION: "x"}}}),
                "metadata.annotations.berth.dev/requester",
            ),
            (json!([]), "kind"),
        ] {
            let problem =
                apply(&service(), &Patch::Merge(patch.to_string())).expect_err("it is refused");
            assert_eq!(problem, format!("its patch changes {field}, which no policy may"));
        }
        assert!(patched(json!([{"op": "replace", "path": "", "value": 7}])).is_err());
    }

    #[test]
    fn a_patch_cannot_grow_without_bound() {
        let copy = json!({"op": "copy", "from": "/spec", "path": "/spec/again"});
        assert!(patched(json!([copy])).expect_err("it is refused").contains("a copy or a move"));
        let add = json!({"op": "add", "path": "/spec/a", "value": 1});
        assert!(
            patched(json!(vec![add; 1001]))
                .expect_err("it is refused")
                .contains("the limit is 1000")
        );
    }
}
