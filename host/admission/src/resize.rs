//! The sizes that a running pod should have under the policies with `resize: InPlace`.

use std::collections::BTreeMap;

use berth_engine::Resources;
use berth_objects::json::items;
use berth_objects::{
    ASKED_ANNOTATION, ContainerRole, PodView, Qos, RESIZE_ANNOTATION, Requirements, Time,
};
use berth_policy_kinds::Resize;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::bounds::Size;
use crate::{Admission, Admitted, HookStep, Stage, record, size, steps_on};

/// The only ones that Kubernetes resizes.
const RESOURCES: [&str; 2] = ["cpu", "memory"];

/// Requests and limits, by container.
pub type Sizes = BTreeMap<String, Requirements>;

/// berth's note on a pod that it has resized, by which the next leader goes on.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResizeNote {
    pub not_before: Time,
    /// Only the resources that berth has ever resized.
    pub sizes: Sizes,
}

/// One container's new request and limit of one resource.
#[derive(Clone, Debug, PartialEq)]
pub struct Resizing {
    pub container: String,
    pub resource: &'static str,
    had: Size,
    to: Size,
}

/// A pod as the API server stores it.
pub struct RunningPod {
    stored: Admitted,
    pub note: ResizeNote,
}

impl RunningPod {
    /// `None` for one that does not run, or that Kubernetes cannot resize.
    pub fn of(pod: Value) -> Option<Self> {
        let runs =
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
        let is_linux = pod["spec"]["os"]["name"] != "windows";
        let stored = Admitted::as_is(pod).ok()?;
        let has_own_resources = stored.view.spec.resources != Requirements::default();
        let note = annotation(&stored.view, RESIZE_ANNOTATION);
        (runs && is_linux && !has_own_resources && stored.view.qos() != Qos::BestEffort)
            .then_some(Self { stored, note })
    }

    pub fn object(&self) -> &Value {
        &self.stored.object
    }

    pub fn view(&self) -> &PodView {
        &self.stored.view
    }

    /// What each container had before any policy sized it.
    pub fn asked(&self) -> Sizes {
        let mut asked: Sizes = annotation(self.view(), ASKED_ANNOTATION);
        for (_, container) in self.view().containers() {
            asked.entry(container.name.clone()).or_insert_with(|| container.resources.clone());
        }
        asked
    }

    fn size_of(&self, container: &str, resource: &str) -> Size {
        size_in(self.view(), container, resource)
    }

    fn restarts_for(&self, container: &str, resource: &str) -> bool {
        let spec = &self.object()["spec"];
        let all = items(&spec["containers"]).chain(items(&spec["initContainers"]));
        let mut rules = all
            .filter(|each| each["name"] == container)
            .flat_map(|each| items(&each["resizePolicy"]));
        rules.any(|rule| {
            rule["resourceName"] == resource && rule["restartPolicy"] == "RestartContainer"
        })
    }

    /// The pod as it would be created now: with what it asked for.
    fn as_asked(&self) -> Option<Admitted> {
        let mut pod = self.object().clone();
        record::remove(&mut pod);
        pod.as_object_mut()?.remove("status");
        let asked = self.asked();
        for (_, container) in self.view().containers() {
            for resource in RESOURCES {
                let (had, to) = (
                    Size::of(&container.resources, resource),
                    Size::of(asked.get(&container.name)?, resource),
                );
                size::write(&mut pod, &container.name, resource, had, to).ok()?;
            }
        }
        Admitted::as_is(pod).ok()
    }

    /// Kubernetes refuses a resize that changes the QoS class.
    pub fn keeps_its_class(&self, resizings: &[Resizing]) -> bool {
        self.after(resizings).qos() == self.view().qos()
    }

    /// How much more it would count for on its node.
    pub fn growth(&self, resizings: &[Resizing]) -> Resources {
        self.after(resizings).requests().less(&self.view().requests())
    }

    fn after(&self, resizings: &[Resizing]) -> PodView {
        let mut view = self.view().clone();
        for each in resizings {
            if let Some(own) = view.resources_mut(&each.container) {
                each.to.put(own, each.resource);
            }
        }
        view
    }

    /// A strategic merge patch for the `resize` subresource.
    pub fn patch(&self, resizings: &[Resizing]) -> Value {
        let mut patch = json!({"spec": {}});
        for (role, container) in self.after(resizings).containers() {
            if resizings.iter().any(|each| each.container == container.name) {
                let list = if role == ContainerRole::App { "containers" } else { "initContainers" };
                berth_objects::json::push(
                    &mut patch["spec"][list],
                    json!({"name": container.name, "resources": container.resources}),
                );
            }
        }
        patch
    }

    pub fn note_after(&self, resizings: &[Resizing], not_before: Time) -> ResizeNote {
        let mut sizes = self.note.sizes.clone();
        for each in resizings {
            each.to.put(sizes.entry(each.container.clone()).or_default(), each.resource);
        }
        ResizeNote { not_before, sizes }
    }

    /// Goes back to what the containers really have, where the spec has a size of berth's.
    pub fn withdrawal(&self) -> Vec<Resizing> {
        let status = &self.object()["status"];
        let mut all = Vec::new();
        for reported in
            items(&status["containerStatuses"]).chain(items(&status["initContainerStatuses"]))
        {
            let container = berth_objects::json::text(&reported["name"]);
            let real = berth_objects::decode::<Requirements>(&reported["resources"]);
            let (Ok(real), Some(noted)) = (real, self.note.sizes.get(&container)) else { continue };
            for resource in RESOURCES {
                let (had, to) = (self.size_of(&container, resource), Size::of(&real, resource));
                if had == Size::of(noted, resource) && had != to && to != Size::default() {
                    all.push(Resizing { container: container.clone(), resource, had, to });
                }
            }
        }
        all
    }
}

fn annotation<T: Default + serde::de::DeserializeOwned>(view: &PodView, key: &str) -> T {
    let written = view.metadata.annotations.get(key);
    written.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

fn size_in(view: &PodView, container: &str, resource: &str) -> Size {
    let own = view.containers().find(|(_, each)| each.name == container);
    own.map(|(_, each)| Size::of(&each.resources, resource)).unwrap_or_default()
}

impl Resizing {
    /// Whether the request or the limit moves by at least so many percent.
    pub fn is_at_least(&self, percent: u8) -> bool {
        [(self.had.request, self.to.request), (self.had.limit, self.to.limit)].into_iter().any(
            |pair| match pair {
                (Some(had), Some(to)) => {
                    had != to
                        && u128::from(had.abs_diff(to)) * 100
                            >= u128::from(had) * u128::from(percent)
                }
                (had, to) => had != to,
            },
        )
    }

    pub fn lowers_memory(&self) -> bool {
        let is_lower =
            |had: Option<u64>, to: Option<u64>| to.unwrap_or(u64::MAX) < had.unwrap_or(u64::MAX);
        self.resource == "memory"
            && (self.to.request < self.had.request || is_lower(self.had.limit, self.to.limit))
    }

    /// Lowers neither side below this amount.
    pub fn clamp_to_floor(&mut self, floor: u64) {
        let held = |had: Option<u64>, to: Option<u64>| {
            to.map(|to| to.max(floor.min(had.unwrap_or(u64::MAX))))
        };
        self.to = Size {
            request: held(self.had.request, self.to.request),
            limit: held(self.had.limit, self.to.limit),
        };
    }

    pub fn lines(&self, verb: &str) -> Vec<String> {
        size::differences(verb, &self.container, self.resource, self.had, self.to).collect()
    }
}

impl Admission<'_> {
    /// Sizes the pod anew from what it asked for, under all policies. It follows only the resources
    /// that a policy with `resize: InPlace` sets, or has set before.
    pub fn resizings(&self, pod: &RunningPod) -> Vec<Resizing> {
        let is_blind = self.surroundings.usage(&pod.view().metadata, self.time).is_suspended;
        let Some(mut sized) = pod.as_asked().filter(|_| !is_blind) else { return Vec::new() };
        self.run(Stage::Resize, &mut sized);
        let is_in_place = |step: &&HookStep| {
            let active = self.policies.get(&step.by.policy);
            step.exception.is_none()
                && active.is_some_and(|own| own.policy.spec.resize == Resize::InPlace)
        };
        // Without an answer, the pod would go back to what it asked for.
        let is_answered =
            sized.steps.iter().all(|step| step.failure.is_none() && step.refusal.is_none());
        if !is_answered || !sized.steps.iter().any(|step| is_in_place(&step)) {
            return Vec::new();
        }
        let at_creation = steps_on(&pod.view().metadata.annotations);
        let lines = Vec::from_iter(
            sized
                .steps
                .iter()
                .chain(&at_creation)
                .filter(is_in_place)
                .flat_map(|step| &step.changes),
        );
        let mut all = Vec::new();
        for (_, container) in
            pod.view().containers().filter(|(role, _)| *role != ContainerRole::Init)
        {
            let name = &container.name;
            for resource in RESOURCES {
                let was_resized = pod
                    .note
                    .sizes
                    .get(name)
                    .is_some_and(|own| Size::of(own, resource) != Size::default());
                let is_followed =
                    was_resized || lines.iter().any(|line| size::sets(line, name, resource));
                let (had, wanted) =
                    (pod.size_of(name, resource), size_in(&sized.view, name, resource));
                // Kubernetes removes no request or limit from a running container.
                let limit = wanted.limit.or(had.limit);
                let request =
                    wanted.request.or(had.request).map(|own| own.min(limit.unwrap_or(u64::MAX)));
                let to = Size { request, limit };
                if is_followed && to != had && !pod.restarts_for(name, resource) {
                    all.push(Resizing { container: name.clone(), resource, had, to });
                }
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(had: [u64; 2], to: [u64; 2]) -> Resizing {
        let size = |[request, limit]: [u64; 2]| Size { request: Some(request), limit: Some(limit) };
        Resizing { container: "app".into(), resource: "memory", had: size(had), to: size(to) }
    }

    #[test]
    fn a_floor_never_raises_what_the_pod_has_nor_parts_a_request_from_an_equal_limit() {
        for floor in 0..12 {
            let mut tied = memory([10, 10], [3, 3]);
            tied.clamp_to_floor(floor);
            let expected = floor.clamp(3, 10);
            assert_eq!(tied, memory([10, 10], [expected, expected]));
        }
        let mut apart = memory([4, 10], [2, 5]);
        apart.clamp_to_floor(6);
        assert_eq!(apart, memory([4, 10], [4, 6]));
    }

    #[test]
    fn a_small_difference_is_not_worth_a_resize() {
        assert!(!memory([100, 200], [91, 219]).is_at_least(10));
        assert!(memory([100, 200], [90, 200]).is_at_least(10));
        assert!(!memory([100, 200], [100, 200]).is_at_least(0));
    }
}
