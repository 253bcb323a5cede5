//! What the API carries, and what a back end must do to stand behind it.

use std::io;
use std::sync::Arc;

use berth_admission::{HookStep, Preview};
use berth_engine::Explanation;
use berth_files::{Input, WorkloadKinds};
use berth_logs::LogStore;
use berth_objects::{Estimate, FieldError, Kind, Time};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Every method may block.
pub trait Backend: Send + Sync + 'static {
    /// Returns once the object is durable and, for a policy, once loading it has been tried.
    fn apply(&self, object: Value) -> Result<Applied, ApiError>;

    /// In all namespaces if none is given.
    fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Value>, ApiError>;

    fn get(&self, name: &ObjectName) -> Result<Value, ApiError>;

    /// Applies a JSON merge patch.
    fn merge(&self, name: &ObjectName, patch: &Value) -> Result<(), ApiError>;

    /// A running pod stays until its processes have ended.
    fn delete(&self, name: &ObjectName, grace_seconds: Option<u64>) -> Result<(), ApiError>;

    fn explain(&self, pod: &ObjectName) -> Result<PodExplanation, ApiError>;

    fn log(
        self: Arc<Self>,
        pod: &ObjectName,
        options: &LogOptions,
    ) -> Result<Box<dyn LogStream>, ApiError>;

    /// Has the logs of the ranks whose pods are gone.
    fn log_store(&self) -> &LogStore;

    /// Takes the archive that a Task's `folder` stands for.
    fn receive_folder(&self, task: &ObjectName, archive: &[u8]) -> Result<(), ApiError>;

    fn push_plugin(&self, component: &[u8]) -> Result<Pushed, ApiError>;

    /// Stores and runs nothing.
    fn preview(&self, input: &Input) -> Result<Preview, ApiError>;

    /// When a pod or a Task would start, in whole sentences. It stores and runs nothing.
    fn estimate(&self, object: Value) -> Result<String, ApiError>;
}

pub const MAX_MANIFEST_BYTES: usize = 1 << 20;
const MAX_WORKLOADS_IN_A_CALL: usize = 100;

/// The body of a call to `/api/v1/admit`, with `namespace` for the objects that name none.
pub fn manifests(
    body: &[u8],
    namespace: Option<&str>,
    kinds: WorkloadKinds,
) -> Result<Input, ApiError> {
    let input = Input::workloads(body, namespace, kinds)
        .map_err(|error| ApiError::Invalid(error.to_string()))?;
    match input.workloads.len() {
        0..=MAX_WORKLOADS_IN_A_CALL => Ok(input),
        count => Err(ApiError::Invalid(format!(
            "the body has {count} workloads; send at most {MAX_WORKLOADS_IN_A_CALL} at once"
        ))),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectName {
    pub kind: Kind,
    /// Empty for a kind that has none.
    pub namespace: String,
    pub name: String,
}

impl ObjectName {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        let namespace = if kind.is_namespaced() { namespace } else { "" };
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn not_found(&self) -> ApiError {
        ApiError::NotFound(match self.namespace.as_str() {
            "" => format!("{self} not found"),
            namespace => format!("{self} not found in namespace {namespace}"),
        })
    }
}

impl std::fmt::Display for ObjectName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind.name().to_lowercase(), self.name)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Internal(String),
}

impl From<FieldError> for ApiError {
    fn from(error: FieldError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<io::Error> for ApiError {
    fn from(error: io::Error) -> Self {
        Self::Internal(error.to_string())
    }
}

impl ApiError {
    /// For an error of the store of logs.
    pub fn of_kept_log(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidInput => Self::Invalid(error.to_string()),
            io::ErrorKind::NotFound => Self::NotFound(
                "berth has kept no such log; it may be past the limits on age and size".into(),
            ),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Applied {
    pub name: String,
    pub outcome: ApplyOutcome,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ApplyOutcome {
    Created,
    Configured,
    Unchanged,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Pushed {
    pub sha256: String,
    /// Why no policy will be able to load it.
    pub problem: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PodExplanation {
    pub namespace: String,
    pub name: String,
    pub node: Option<String>,
    pub gpus: Vec<usize>,
    pub admission: Vec<HookStep>,
    /// `None` until the pod has been tried.
    pub decision: Option<Explanation>,
    /// `None` unless it waits, and its start is known.
    pub estimate: Option<Estimate>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct LogOptions {
    pub container: Option<String>,
    pub follow: bool,
    pub previous: bool,
    pub tail: Option<usize>,
    /// On a cluster: begin each line with its time, and leave out the seconds before this one.
    #[serde(skip)]
    pub stamped_since: Option<Time>,
}

pub trait LogStream: Send {
    /// Never waits for output.
    fn next_chunk(&mut self) -> io::Result<LogChunk>;
}

pub enum LogChunk {
    Bytes(Vec<u8>),
    NothingYet,
    End,
}

/// The form that `kubectl get -o json` prints.
pub fn list(items: impl Serialize) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}
