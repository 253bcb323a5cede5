//! Gives containers default requests, and keeps requests between a floor and a cap.

use std::collections::{BTreeMap, BTreeSet};

use berth_sdk::{Amount, Bounds, History, Plugin, Quantity, Requirements, Review, Size, Sizing};
use serde::Deserialize;

type ByResource = BTreeMap<String, Quantity>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    /// The request of a container with neither a request nor a limit.
    defaults: ByResource,
    /// The least request. A limit below it rises with the request.
    floors: ByResource,
    /// The greatest request and the greatest limit.
    caps: ByResource,
}

impl Plugin for Resources {
    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        for name in settings.names() {
            if !matches!(name, "cpu" | "memory" | "ephemeral-storage") {
                return Err(format!("cannot size {name:?}; use cpu, memory or ephemeral-storage"));
            }
            let levels = [&settings.floors, &settings.defaults, &settings.caps];
            if !levels.iter().filter_map(|level| level.get(name)).is_sorted() {
                return Err(format!("{name}: the floor, default and cap must be in rising order"));
            }
        }
        Ok(settings)
    }
}

impl Resources {
    fn names(&self) -> BTreeSet<&str> {
        self.defaults
            .keys()
            .chain(self.floors.keys())
            .chain(self.caps.keys())
            .map(|n| &**n)
            .collect()
    }

    /// The request and the limit that a container should have.
    fn wanted(&self, name: &str, has: &Requirements) -> (Option<u64>, Option<u64>) {
        let level = |level: &ByResource| level.get(name).map(|quantity| quantity.amount(name));
        let (floor, cap) = (level(&self.floors), level(&self.caps));
        let clamp = |value: u64| value.clamp(floor.unwrap_or(0), cap.unwrap_or(u64::MAX));
        let limit = has.limit(name).map(clamp);
        // Kubernetes takes a lone limit as the request, so that needs no default.
        let default = level(&self.defaults).or(floor).filter(|_| limit.is_none());
        (has.request(name).map(clamp).or(default), limit)
    }
}

impl Size for Resources {
    fn size(&self, review: &Review, _: &[History], _: &Bounds) -> Result<Vec<Sizing>, String> {
        // A resource that is set for the pod as a whole is shared by its containers.
        let pod = &review.pod_resources;
        let is_above = |(name, cap): &(&String, &Quantity)| {
            pod.request(name).max(pod.limit(name)) > Some(cap.amount(name))
        };
        if let Some((name, cap)) = self.caps.iter().find(is_above) {
            return Err(format!("the pod's own {name} is above the cap of {cap}"));
        }
        let mut names = self.names();
        names.retain(|name| pod.request(name).or(pod.limit(name)).is_none());

        let sizings = review.containers.iter().map(|container| {
            let mut resources = Requirements { requests: Vec::new(), limits: Vec::new() };
            for name in &names {
                let (request, limit) = self.wanted(name, &container.resources);
                let amount = |value: u64| Amount { name: name.to_string(), value };
                resources.requests.extend(request.map(amount));
                resources.limits.extend(limit.map(amount));
            }
            let container = container.name.clone();
            Sizing { container, resources, reason: String::new(), advice_only: false }
        });
        Ok(sizings.collect())
    }
}

berth_sdk::export!(Resources: Size);

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cpu(container: Value, pod: Value) -> (Option<u64>, Option<u64>) {
        let settings =
            r#"{"floors": {"cpu": "50m"}, "defaults": {"cpu": 0.1}, "caps": {"cpu": 2}}"#;
        let pod = json!({"spec": {"resources": pod, "containers": [{"resources": container}]}});
        let plugin = Resources::from_json(settings).unwrap();
        let sized = plugin.size(&Review::of(&pod), &[], &Bounds::default()).unwrap();
        (sized[0].resources.request("cpu"), sized[0].resources.limit("cpu"))
    }

    #[test]
    fn defaults_floors_and_caps_keep_the_request_within_the_limit() {
        let both = |request, limit| json!({"requests": {"cpu": request}, "limits": {"cpu": limit}});
        for (container, expected) in [
            (json!({}), (Some(100), None)),
            (json!({"limits": {"cpu": "1"}}), (None, Some(1000))),
            (json!({"limits": {"cpu": "4"}}), (None, Some(2000))),
            (both("10m", "20m"), (Some(50), Some(50))),
            (both("3", "8"), (Some(2000), Some(2000))),
            (both("1", "1500m"), (Some(1000), Some(1500))),
        ] {
            assert_eq!(cpu(container, json!({})), expected);
        }
    }

    #[test]
    fn a_pod_level_resource_is_left_alone() {
        assert_eq!(cpu(json!({}), json!({"limits": {"cpu": "1"}})), (None, None));
    }

    #[test]
    fn a_pod_level_resource_is_no_way_round_the_cap() {
        let pod = Review::of(&json!({"spec": {"resources": {"requests": {"cpu": 3}}}}));
        let plugin = Resources::from_json(r#"{"caps": {"cpu": 2}}"#).unwrap();
        assert_eq!(
            plugin.size(&pod, &[], &Bounds::default()),
            Err("the pod's own cpu is above the cap of 2".into())
        );
    }

    #[test]
    fn a_floor_above_the_cap_fails_at_load() {
        let error = Resources::from_json(r#"{"floors": {"cpu": 2}, "caps": {"cpu": 1}}"#).err();
        assert!(error.unwrap().contains("rising order"));
    }
}
