//! The Pod Security Standards, as Kubernetes 1.34 enforces them at the version `latest`.
//!
//! That release, with its default feature gates, makes no exception for a pod with
//! `hostUsers: false`, so neither do these checks.

mod baseline;
mod faults;
mod restricted;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use serde_json::Value;

use self::faults::{Faults, Subject};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Baseline,
    Restricted,
}

/// What the pod must change to meet the level.
pub fn faults(pod: &Value, level: Level) -> Vec<String> {
    let pod = Pod::new(pod);
    let mut faults = Faults::default();
    baseline::check_common(&pod, &mut faults);
    match level {
        Level::Baseline => baseline::check_replaceable(&pod, &mut faults),
        Level::Restricted => restricted::check(&pod, &mut faults),
    }
    faults.into_texts()
}

/// The parts of a pod that the checks read.
struct Pod<'a> {
    annotations: &'a Value,
    spec: &'a Value,
    /// Init, app and ephemeral containers alike.
    containers: Vec<(Subject<'a>, &'a Value)>,
}

impl<'a> Pod<'a> {
    fn new(pod: &'a Value) -> Self {
        let spec = &pod["spec"];
        let mut containers = Vec::new();
        for list in ["initContainers", "containers", "ephemeralContainers"] {
            for container in items(&spec[list]) {
                containers.push((Subject::Container(text(&container["name"])), container));
            }
        }
        Self { annotations: &pod["metadata"]["annotations"], spec, containers }
    }

    fn container_contexts(&self) -> impl Iterator<Item = (Subject<'a>, &'a Value)> {
        self.containers.iter().map(|(subject, container)| (*subject, &container["securityContext"]))
    }

    /// The pod's own `securityContext`, and then each container's.
    fn all_contexts(&self) -> impl Iterator<Item = (Subject<'a>, &'a Value)> {
        std::iter::once((Subject::Pod, &self.spec["securityContext"]))
            .chain(self.container_contexts())
    }

    fn volumes(&self) -> impl Iterator<Item = (Subject<'a>, &'a Value)> {
        items(&self.spec["volumes"]).map(|volume| (Subject::Volume(text(&volume["name"])), volume))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Kubernetes does not tell an empty text from a missing one in most fields.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
