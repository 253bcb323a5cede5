//! Adds native sidecars, with what they need in the pod and its app containers.

use berth_sdk::{Change, ContainerItem, ContainerRole, Inject, NewContainer, Plugin, Review};
use serde::Deserialize;
use serde_json::Value;

/// Lists the sidecars that a pod asks for, separated by commas or spaces.
const REQUEST_ANNOTATION: &str = "berth.dev/sidecars";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sidecars {
    sidecars: Vec<Sidecar>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sidecar {
    container: Value,
    #[serde(default)]
    when: When,
    /// Start before the pod's own init containers.
    #[serde(default)]
    first: bool,
    #[serde(default)]
    volumes: Vec<Value>,
    /// For every app container.
    #[serde(default)]
    mounts: Vec<Value>,
    /// For every app container.
    #[serde(default)]
    env: Vec<Value>,
}

#[derive(Default, Deserialize, PartialEq)]
enum When {
    #[default]
    Always,
    Requested,
}

impl Plugin for Sidecars {
    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        for (index, sidecar) in settings.sidecars.iter().enumerate() {
            let require = |field: &str, objects: &[Value], key: &str| {
                let has_key = |object: &Value| object[key].as_str().is_some_and(|v| !v.is_empty());
                let message = || format!("sidecars[{index}].{field}: `{key}` is required");
                objects.iter().all(has_key).then_some(()).ok_or_else(message)
            };
            require("container", std::slice::from_ref(&sidecar.container), "name")?;
            require("volumes", &sidecar.volumes, "name")?;
            require("mounts", &sidecar.mounts, "name")?;
            require("mounts", &sidecar.mounts, "mountPath")?;
            require("env", &sidecar.env, "name")?;
            let name = &sidecar.container["name"];
            if settings.sidecars[..index].iter().any(|other| other.container["name"] == *name) {
                return Err(format!("sidecars[{index}]: the name {name} is used twice"));
            }
        }
        Ok(settings)
    }
}

impl Inject for Sidecars {
    fn inject(&self, review: &Review) -> Result<Vec<Change>, String> {
        let requested = review.annotation(REQUEST_ANNOTATION).unwrap_or_default();
        let mut changes = Vec::new();
        for sidecar in &self.sidecars {
            let name = &sidecar.container["name"];
            let wanted = sidecar.when == When::Always
                || requested.split([',', ' ', '\n', '\t']).any(|asked| name == asked);
            if !wanted || review.containers.iter().any(|container| *name == *container.name) {
                continue;
            }
            changes.push(Change::Container(NewContainer {
                role: ContainerRole::Sidecar,
                first: sidecar.first,
                json: sidecar.container.to_string(),
            }));
            changes.extend(sidecar.volumes.iter().map(|volume| Change::Volume(volume.to_string())));
            for app in review.containers.iter().filter(|c| c.role == ContainerRole::App) {
                let item = |json: &Value| ContainerItem {
                    container: app.name.clone(),
                    json: json.to_string(),
                    overwrite: false,
                };
                changes.extend(sidecar.mounts.iter().map(item).map(Change::Mount));
                changes.extend(sidecar.env.iter().map(item).map(Change::Env));
            }
        }
        Ok(changes)
    }
}

berth_sdk::export!(Sidecars: Inject);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn changes(when: &str, requested: &str, container: &str) -> usize {
        let sidecar = json!({"container": {"name": "ship"}, "when": when, "env": [{"name": "A"}]});
        let pod = json!({
            "metadata": {"annotations": {REQUEST_ANNOTATION: requested}},
            "spec": {"containers": [{"name": container}]},
        });
        let plugin = Sidecars::from_json(&json!({"sidecars": [sidecar]}).to_string()).unwrap();
        plugin.inject(&Review::of(&pod)).unwrap().len()
    }

    #[test]
    fn a_requested_sidecar_needs_its_whole_name_in_the_annotation() {
        assert_eq!(changes("Always", "", "app"), 2);
        assert_eq!(changes("Requested", "proxy, ship", "app"), 2);
        assert_eq!(changes("Requested", "shipper", "app"), 0);
    }

    #[test]
    fn a_container_of_the_same_name_is_left_alone() {
        assert_eq!(changes("Always", "", "ship"), 0);
    }

    #[test]
    fn settings_name_the_missing_field() {
        let error = Sidecars::from_json(r#"{"sidecars": [{"container": {"image": "x"}}]}"#).err();
        assert_eq!(error.unwrap(), "sidecars[0].container: `name` is required");
    }
}
