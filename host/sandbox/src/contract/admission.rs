//! What `inject`, `size` and `validate` are shown, and what they answer.

use serde::{Deserialize, Serialize};

use super::types::{Amount, Context, Labels, Requirement, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum ContainerRole {
    Init,
    Sidecar,
    App,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Requirements {
    pub requests: Vec<Amount>,
    pub limits: Vec<Amount>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Container {
    pub name: String,
    pub image: String,
    pub role: ContainerRole,
    pub resources: Requirements,
}

#[derive(Clone, Debug, Serialize)]
pub struct Requester {
    pub name: String,
    pub groups: Vec<String>,
}

/// A pod on its way in, with the changes of earlier policies applied.
#[derive(Clone, Debug, Serialize)]
pub struct Review {
    pub context: Context,
    pub namespace: String,
    pub namespace_labels: Labels,
    pub name: String,
    pub workload: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub containers: Vec<Container>,
    pub pod_resources: Requirements,
    pub pod_json: String,
    pub requester: Requester,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct NewContainer {
    pub role: ContainerRole,
    pub first: bool,
    pub json: String,
}

/// Something to add to one container.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ContainerItem {
    pub container: String,
    pub json: String,
    pub overwrite: bool,
}

/// A label or an annotation.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Entry {
    pub key: String,
    pub value: String,
    pub overwrite: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Preference {
    pub weight: u8,
    pub requirements: Vec<Requirement>,
}

/// One part of the answer of `inject`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Change {
    Container(NewContainer),
    Volume(String),
    Mount(ContainerItem),
    Env(ContainerItem),
    Label(Entry),
    Annotation(Entry),
    Toleration(String),
    RequireNodes(Vec<Requirement>),
    PreferNodes(Preference),
    SchedulerName(String),
}

#[derive(Clone, Debug, Serialize)]
pub struct Run {
    pub ended_at: Timestamp,
    pub duration_ms: u64,
    pub granted: Requirements,
    pub peak: Vec<Amount>,
    pub out_of_memory: bool,
}

/// The earlier runs of one container, oldest first.
#[derive(Clone, Debug, Serialize)]
pub struct History {
    pub container: String,
    pub runs: Vec<Run>,
}

/// What one container may be given.
#[derive(Clone, Debug, Serialize)]
pub struct Bounds {
    pub min: Vec<Amount>,
    pub max: Vec<Amount>,
    pub max_ratio: Vec<(String, f64)>,
    pub largest_node: Vec<Amount>,
}

/// One part of the answer of `size`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Sizing {
    pub container: String,
    pub resources: Requirements,
    pub reason: String,
    pub advice_only: bool,
}

/// The answer of `validate`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Verdict {
    Allow,
    Warn(String),
    Refuse(String),
}
