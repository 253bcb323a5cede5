//! Merges fields into an object, as server-side apply does for Kubernetes' own kinds.

use berth_sdk::Json;
use serde_json::Map;

/// Null removes a field. A list replaces the one that is there, unless its items have keys.
pub fn apply(object: &mut Json, change: Json) {
    let Json::Object(changed_fields) = change else {
        *object = change;
        return;
    };
    let mut fields = match object.take() {
        Json::Object(fields) => fields,
        _ => Map::new(),
    };
    for (name, change) in changed_fields {
        if change.is_null() {
            fields.remove(&name);
            continue;
        }
        let keys = keys_of(&name);
        match (fields.entry(name).or_insert(Json::Null), change, keys) {
            (Json::Array(items), Json::Array(changes), Some(keys)) => {
                merge_items(items, changes, keys);
            }
            (field, change, _) => apply(field, change),
        }
    }
    *object = fields.into();
}

/// The fields that identify an item of a list. With none, the whole item does.
fn keys_of(list: &str) -> Option<&'static [&'static str]> {
    Some(match list {
        "containers"
        | "initContainers"
        | "ephemeralContainers"
        | "env"
        | "volumes"
        | "imagePullSecrets"
        | "resourceClaims"
        | "claims"
        | "schedulingGates" => &["name"],
        "volumeMounts" => &["mountPath"],
        "volumeDevices" => &["devicePath"],
        "ports" => &["containerPort", "port", "protocol"],
        "hostAliases" => &["ip"],
        "topologySpreadConstraints" => &["topologyKey", "whenUnsatisfiable"],
        "ownerReferences" => &["uid"],
        "finalizers" | "tolerations" => &[],
        _ => return None,
    })
}

fn merge_items(items: &mut Vec<Json>, changes: Vec<Json>, keys: &[&str]) {
    for change in changes {
        match items.iter_mut().find(|item| is_same_item(item, &change, keys)) {
            Some(item) => apply(item, change),
            None => items.push(change),
        }
    }
}

fn is_same_item(item: &Json, change: &Json, keys: &[&str]) -> bool {
    if keys.iter().all(|key| change.get(key).is_none()) {
        return item == change;
    }
    keys.iter().all(|key| key_of(item, key) == key_of(change, key))
}

fn key_of(item: &Json, key: &str) -> Json {
    match &item[key] {
        Json::Null if key == "protocol" => "TCP".into(),
        value => value.clone(),
    }
}
