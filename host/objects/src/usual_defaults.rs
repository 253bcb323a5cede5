//! The defaults of Kubernetes' own kinds that rules most often read, for where no API server adds them.

use serde_json::{Value, json};

/// Leaves alone what the object sets, and any kind that it does not know.
pub fn add_usual_defaults(object: &mut Value) {
    let defaults = match (object["apiVersion"].as_str(), object["kind"].as_str()) {
        (Some("v1"), Some("Service")) => {
            json!({"spec": {"type": "ClusterIP", "sessionAffinity": "None", "ports": [{"protocol": "TCP"}]}})
        }
        (Some("v1"), Some("Secret")) => json!({"type": "Opaque"}),
        (Some("v1"), Some("PersistentVolumeClaim")) => {
            json!({"spec": {"volumeMode": "Filesystem"}})
        }
        (Some("v1"), Some("Namespace")) => {
            json!({"metadata": {"labels": {"kubernetes.io/metadata.name": object["metadata"]["name"]}}})
        }
        (Some("apps/v1"), Some("Deployment")) => {
            json!({"spec": {"replicas": 1, "revisionHistoryLimit": 10, "strategy": {"type": "RollingUpdate"}}})
        }
        (Some("apps/v1"), Some("StatefulSet")) => {
            json!({"spec": {"replicas": 1, "podManagementPolicy": "OrderedReady"}})
        }
        (Some("apps/v1"), Some("ReplicaSet")) => json!({"spec": {"replicas": 1}}),
        (Some("batch/v1"), Some("Job")) => {
            json!({"spec": {"parallelism": 1, "backoffLimit": 6, "suspend": false}})
        }
        (Some("batch/v1"), Some("CronJob")) => {
            json!({"spec": {"concurrencyPolicy": "Allow", "suspend": false}})
        }
        _ => return,
    };
    fill_in(object, &defaults);
}

/// A list's one default is for each item that is there.
fn fill_in(own: &mut Value, default: &Value) {
    match (own, default) {
        (Value::Object(fields), Value::Object(defaults)) => {
            for (name, default) in defaults {
                if fields.contains_key(name) || !default.is_array() {
                    fill_in(fields.entry(name).or_insert(Value::Null), default);
                }
            }
        }
        (Value::Array(items), Value::Array(_)) => {
            items.iter_mut().for_each(|item| fill_in(item, &default[0]))
        }
        (own @ Value::Null, Value::Object(_)) => {
            *own = json!({});
            fill_in(own, default);
        }
        (own @ Value::Null, _) if !default.is_array() => *own = default.clone(),
        _ => {}
    }
}
