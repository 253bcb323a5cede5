//! `Task`: a job of one or more ranks, and the objects that it launches.

mod check;
mod contract;
mod launch;
mod manager;
mod names;
mod placement;
mod status;

use std::collections::BTreeMap;

use berth_engine::Labels;
use serde::Deserialize;
use serde_json::Value;

pub use self::check::MAX_RANKS;
pub use self::launch::{Ground, Launch};
pub use self::manager::ManagerTemplate;
pub use self::names::*;
pub use self::placement::*;
pub use self::status::{Phase, Rank, RankPhase, Slice, Status, Step, Transition};
use crate::{FieldError, Metadata, Time, decode};

#[derive(Clone, Debug, Default)]
pub struct Task {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    pub created_at: Time,
    pub spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    replicas: Option<u32>,
    pub framework: Option<Framework>,
    pub user: String,
    /// Of a pod.
    pub template: Value,
    /// For the first container, by `master`, `worker` or a rank.
    pub resources: BTreeMap<String, Value>,
    pub port: Option<u16>,
    pub flag_labels: Vec<String>,
    pub files: BTreeMap<String, String>,
    pub entrypoint: Option<String>,
    pub sidecars: Vec<String>,
    /// The name of a `ManagerTemplate`.
    pub manager: Option<String>,
    pub after: Option<String>,
    pub slices: Option<Slices>,
    pub backoff_limit: u32,
    pub clean_pod_policy: CleanPodPolicy,
    pub active_deadline_seconds: Option<u64>,
    pub ttl_seconds_after_finished: Option<u64>,
    pub suspend: bool,
    pub stop: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Framework {
    PyTorch,
    TensorFlow,
}

/// Which pods are deleted when it ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum CleanPodPolicy {
    None,
    #[default]
    Running,
    All,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Slices {
    pub epochs: u32,
    pub epochs_each: u32,
    pub checkpoint_path: String,
    pub summary_path: String,
}

impl Slices {
    /// Of the slice that begins with this epoch.
    pub fn length(&self, first: u32) -> u32 {
        self.epochs_each.min(self.epochs.saturating_sub(first))
    }
}

impl Spec {
    pub fn replicas(&self) -> u32 {
        self.replicas.unwrap_or(u32::from(!self.template.is_null()))
    }

    pub fn has_files(&self) -> bool {
        !self.files.is_empty() || self.entrypoint.is_some()
    }
}

impl Task {
    /// With an empty spec.
    pub fn named_by(object: &Value) -> Result<Self, FieldError> {
        let metadata = Metadata::of(object)?;
        Ok(Self {
            namespace: metadata.namespace().to_owned(),
            name: metadata.name_or_prefix().to_owned(),
            uid: metadata.uid,
            labels: metadata.labels,
            created_at: Time::of(&object["metadata"]["creationTimestamp"]).unwrap_or_default(),
            spec: Spec::default(),
        })
    }

    pub fn parse(object: &Value) -> Result<Self, FieldError> {
        let named = Self::named_by(object)?;
        let task =
            Self { spec: decode(&object["spec"]).map_err(|error| error.under("spec"))?, ..named };
        task.check().map(|()| task).map_err(|error| error.under("spec"))
    }
}
