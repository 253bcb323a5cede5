//! Adds native sidecars, with what they need in the pod and its containers.

mod skip;

use std::cell::LazyCell;
use std::collections::BTreeMap;

use berth_sdk::{
    Change, ContainerItem, ContainerRole, Inject, NewContainer, Plugin, Quantity, Review,
};
use serde::Deserialize;
use serde_json::Value;

use crate::skip::Skip;

/// Lists the sidecars that a pod asks for, separated by commas or spaces.
const REQUEST_ANNOTATION: &str = "berth.dev/sidecars";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sidecars {
    sidecars: Vec<Sidecar>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Sidecar {
    container: Value,
    #[serde(default)]
    when: When,
    /// Pods that never get it, even if they ask.
    #[serde(default)]
    skip: Vec<Skip>,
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
    /// Give `mounts` and `env` to the pod's init containers and sidecars too.
    #[serde(default)]
    init_containers: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Resources {
    requests: BTreeMap<String, Quantity>,
    limits: BTreeMap<String, Quantity>,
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
            check_container(&sidecar.container)
                .map_err(|problem| format!("sidecars[{index}].container: {problem}"))?;
            let name = &sidecar.container["name"];
            if settings.sidecars[..index].iter().any(|other| other.container["name"] == *name) {
                return Err(format!(
                    "sidecars[{index}]: the name {name} is used twice; rename one"
                ));
            }
        }
        Ok(settings)
    }
}

/// Finds at load the slips that would otherwise fail every pod.
fn check_container(container: &Value) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let name = container["name"].as_str().unwrap_or_default();
    if name.len() > 63 || !name.chars().all(is_plain) || name.trim_matches('-') != name {
        return Err(format!(
            "{name:?} is not a valid name; use lower-case letters, digits and '-'"
        ));
    }
    let list = |field: &str| container[field].as_array().into_iter().flatten();
    let texts = list("command").chain(list("args")).chain(list("env").map(|each| &each["value"]));
    if let Some(other) =
        texts.chain([&container["image"]]).find(|text| !text.is_string() && !text.is_null())
    {
        return Err(format!("expected text, found {other}; put it in quotes"));
    }
    let resources = Option::<Resources>::deserialize(&container["resources"]);
    let Resources { requests, limits } =
        resources.map_err(|error| format!("resources: {error}"))?.unwrap_or_default();
    match requests
        .iter()
        .find(|(name, request)| limits.get(*name).is_some_and(|limit| *request > limit))
    {
        Some((name, _)) => Err(format!("the {name} request is above its limit")),
        None => Ok(()),
    }
}

impl Inject for Sidecars {
    fn inject(&self, review: &Review) -> Result<Vec<Change>, String> {
        let requested = review.annotation(REQUEST_ANNOTATION).unwrap_or_default();
        let mut changes = Vec::new();
        // Most settings never need the whole pod, which is slow to parse.
        let pod = LazyCell::new(|| review.pod());
        for sidecar in &self.sidecars {
            let name = &sidecar.container["name"];
            let wanted = sidecar.when == When::Always
                || requested.split([',', ' ', '\n', '\t']).any(|asked| name == asked);
            if !wanted || review.containers.iter().any(|container| *name == *container.name) {
                continue;
            }
            if sidecar.skip.iter().any(|skip| skip.matches(&pod)) {
                continue;
            }
            changes.push(Change::Container(NewContainer {
                role: ContainerRole::Sidecar,
                first: sidecar.first,
                json: sidecar.container.to_string(),
            }));
            changes.extend(sidecar.volumes.iter().map(|volume| Change::Volume(volume.to_string())));
            for container in &review.containers {
                if container.role != ContainerRole::App && !sidecar.init_containers {
                    continue;
                }
                let item = |json: &Value| ContainerItem {
                    container: container.name.clone(),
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

    fn inject(sidecar: Value, spec: Value) -> Vec<Change> {
        let plugin = Sidecars::from_json(&json!({"sidecars": [sidecar]}).to_string()).unwrap();
        plugin.inject(&Review::of(&json!({"spec": spec}))).unwrap()
    }

    #[test]
    fn init_containers_get_the_mounts_and_variables_only_if_the_settings_say_so() {
        let receivers = |init_containers: bool| {
            let sidecar = json!({
                "container": {"name": "vault"},
                "mounts": [{"name": "keys", "mountPath": "/keys"}],
                "env": [{"name": "KEYS"}],
                "initContainers": init_containers,
            });
            let spec = json!({
                "initContainers": [{"name": "setup"}, {"name": "own", "restartPolicy": "Always"}],
                "containers": [{"name": "app"}],
            });
            let receiver = |change| match change {
                Change::Mount(item) | Change::Env(item) => Some(item.container),
                _ => None,
            };
            inject(sidecar, spec).into_iter().filter_map(receiver).collect::<Vec<_>>()
        };
        assert_eq!(receivers(false), ["app", "app"]);
        assert_eq!(receivers(true), ["setup", "setup", "own", "own", "app", "app"]);
    }

    #[test]
    fn a_sidecar_stays_out_of_only_the_kinds_of_pod_that_it_skips() {
        let is_injected = |skip: &[&str]| {
            let sidecar = json!({"container": {"name": "mesh"}, "skip": skip});
            [json!({}), json!({"hostNetwork": true}), json!({"os": {"name": "windows"}})]
                .map(|spec| !inject(sidecar.clone(), spec).is_empty())
        };
        assert_eq!(is_injected(&[]), [true, true, true]);
        assert_eq!(is_injected(&["HostNetwork"]), [true, false, true]);
        assert_eq!(is_injected(&["HostNetwork", "Windows"]), [true, false, false]);
    }

    #[test]
    fn a_container_that_no_pod_could_take_fails_at_load() {
        for (container, error) in [
            (json!({"name": "S_x"}), "not a valid name"),
            (json!({"name": "s", "args": [80]}), "found 80"),
            (json!({"name": "s", "resources": {"requests": {"memory": "1GB"}}}), "not a quantity"),
            (
                json!({"name": "s", "resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}}),
                "above its limit",
            ),
        ] {
            let settings = json!({"sidecars": [{"container": container}]}).to_string();
            assert!(Sidecars::from_json(&settings).err().unwrap().contains(error), "{error}");
        }
    }

    #[test]
    fn settings_name_the_missing_field() {
        let error = Sidecars::from_json(r#"{"sidecars": [{"container": {"image": "x"}}]}"#).err();
        assert_eq!(error.unwrap(), "sidecars[0].container: `name` is required");
    }
}
