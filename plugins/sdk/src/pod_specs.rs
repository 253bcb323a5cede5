//! Finds the pod specs in an object of any kind, and the images in a pod spec.

use serde_json::Value;

/// Where an object has pod specs, as JSON Pointers for [`Value::pointer`] and for a JSON Patch.
///
/// A pod spec is known by its list of `containers`, so those of custom kinds are found too. The
/// object's `status` is not searched.
///
/// ```
/// let job = serde_json::json!({"spec": {"template": {"spec": {"containers": [{"name": "a"}]}}}});
/// assert_eq!(berth_sdk::pod_spec_pointers(&job), ["/spec/template/spec"]);
/// ```
pub fn pod_spec_pointers(object: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for (field, value) in object.as_object().into_iter().flatten() {
        if field != "status" {
            search_field("", field, value, &mut found);
        }
    }
    found
}

fn search_field(parent: &str, field: &str, value: &Value, found: &mut Vec<String>) {
    // Metadata holds no pods, and its `managedFields` can be most of an object.
    if field == "metadata" || !(value.is_object() || value.is_array()) {
        return;
    }
    let escaped = field.replace('~', "~0").replace('/', "~1");
    search(format!("{parent}/{escaped}"), value, found);
}

fn search(pointer: String, value: &Value, found: &mut Vec<String>) {
    if is_pod_spec(value) {
        found.push(pointer);
    } else if let Value::Object(fields) = value {
        for (field, inner) in fields {
            search_field(&pointer, field, inner, found);
        }
    } else if let Value::Array(items) = value {
        for (index, item) in items.iter().enumerate() {
            search(format!("{pointer}/{index}"), item, found);
        }
    }
}

fn is_pod_spec(value: &Value) -> bool {
    value["containers"].as_array().is_some_and(|containers| containers.iter().all(Value::is_object))
}

/// Where an object's pod specs name images, as JSON Pointers to those names. They are in app, init
/// and ephemeral containers, and in `image` volumes.
pub fn image_pointers(object: &Value) -> Vec<String> {
    const PLACES: [(&str, &str); 4] = [
        ("initContainers", "/image"),
        ("containers", "/image"),
        ("ephemeralContainers", "/image"),
        ("volumes", "/image/reference"),
    ];
    let mut found = Vec::new();
    for spec in pod_spec_pointers(object) {
        for (list, field) in PLACES {
            let items = object.pointer(&spec).and_then(|spec| spec[list].as_array());
            for (index, item) in items.into_iter().flatten().enumerate() {
                if item.pointer(field).is_some_and(Value::is_string) {
                    found.push(format!("{spec}/{list}/{index}{field}"));
                }
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn pod_specs_are_found_at_any_depth_but_not_in_the_status() {
        let spec = json!({"containers": [{"name": "app"}]});
        let object = json!({
            "spec": {
                "groups": [{"size": 1}, {"template": {"spec": spec}}],
                "roles": {"a/b~": {"podSpec": spec}},
                "watch": {"containers": ["app"]},
            },
            "status": {"template": {"spec": spec}},
        });
        assert_eq!(
            pod_spec_pointers(&object),
            ["/spec/groups/1/template/spec", "/spec/roles/a~1b~0/podSpec"]
        );
        assert!(pod_spec_pointers(&Value::Null).is_empty());
    }

    #[test]
    fn only_images_from_registries_are_found() {
        let pod = json!({"spec": {
            "containers": [{"name": "without"}, {"image": "app"}],
            "volumes": [{"rbd": {"image": "disk"}}, {"image": {"reference": "weights"}}],
        }});
        assert_eq!(
            image_pointers(&pod),
            ["/spec/containers/1/image", "/spec/volumes/1/image/reference"]
        );
    }
}
