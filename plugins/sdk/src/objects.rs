//! The hooks for objects of any kind.

use serde_json::{Map, Value, json};

use crate::{Context, ObjectOperation, ObjectReview, Patch, Plugin, Requester, Verdict};

/// Changes any field of any kind.
pub trait Mutate: Plugin {
    /// Returns the change to make, if any. An error refuses the object.
    ///
    /// Asked about its own result, it must change nothing more.
    fn mutate(&self, review: &ObjectReview) -> Result<Option<Patch>, String>;
}

/// Judges an object of any kind, after every change.
pub trait ValidateObject: Plugin {
    /// Allows, warns or refuses.
    fn validate_object(&self, review: &ObjectReview) -> Verdict;
}

impl ObjectReview {
    /// The whole object. It is null in a deletion.
    pub fn object(&self) -> Value {
        parse(&self.object_json)
    }

    /// The stored object. It is null in a creation.
    pub fn old_object(&self) -> Value {
        parse(&self.old_object_json)
    }

    /// The object's Namespace, with its name, labels and annotations. It is null if there is none.
    pub fn namespace_object(&self) -> Value {
        parse(&self.namespace_json)
    }

    /// Kubernetes' AdmissionRequest, without its objects.
    pub fn request(&self) -> Value {
        parse(&self.request_json)
    }

    /// The review of an object's creation by the user `test`, for tests.
    pub fn of(object: &Value) -> Self {
        let text = |json: &Value| json.as_str().unwrap_or_default().to_owned();
        let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let name = text(&object["metadata"]["name"]);
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let request = json!({
            "kind": {"group": group, "version": version, "kind": kind},
            "name": name,
            "namespace": namespace,
            "operation": "CREATE",
            "userInfo": {"username": "test", "groups": []},
            "dryRun": false,
        });
        Self {
            context: Context { time: 0, seed: 0 },
            operation: ObjectOperation::Create,
            group: group.into(),
            namespace: namespace.into(),
            workload: format!("{kind}/{name}"),
            kind,
            name,
            object_json: object.to_string(),
            old_object_json: "null".into(),
            namespace_json: json!({"metadata": {"name": namespace}}).to_string(),
            request_json: request.to_string(),
            requester: Requester { name: "test".into(), groups: Vec::new() },
            dry_run: false,
        }
    }
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).expect("the host sends valid JSON")
}

impl Patch {
    /// The patch that turns one object into the other, or `None` if they are equal.
    pub fn between(before: &Value, after: &Value) -> Option<Self> {
        (before != after).then(|| Self::Merge(merge_patch(before, after).to_string()))
    }
}

fn merge_patch(before: &Value, after: &Value) -> Value {
    let (Value::Object(before), Value::Object(after)) = (before, after) else {
        return after.clone();
    };
    let mut patch = Map::new();
    for key in before.keys().filter(|key| !after.contains_key(*key)) {
        patch.insert(key.clone(), Value::Null);
    }
    for (key, new) in after {
        let old = before.get(key).unwrap_or(&Value::Null);
        if old != new {
            patch.insert(key.clone(), merge_patch(old, new));
        }
    }
    patch.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_has_only_what_differs() {
        let before = json!({"a": {"kept": 1, "gone": 2, "list": [1]}, "b": 1});
        let after = json!({"a": {"kept": 1, "list": [1, 2], "new": {"x": 1}}, "b": 1});
        let expected = json!({"a": {"gone": null, "list": [1, 2], "new": {"x": 1}}});
        let Some(Patch::Merge(patch)) = Patch::between(&before, &after) else { panic!() };
        assert_eq!(parse(&patch), expected);
        assert_eq!(Patch::between(&after, &after), None);
    }
}
