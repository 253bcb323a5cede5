//! What a back end must do for Tasks.

use std::io::Read;
use std::sync::Arc;

use berth_logs::LogStore;
use berth_objects::{Kind, Time};
use berth_policy::{Scheduler, TaskPlugins};
use berth_policy_kinds::usage::UsageProfile;
use berth_task_kinds::catalogue::{Catalogue, TEAM_KINDS};
use berth_task_kinds::member::Member;
use berth_task_kinds::task::{BackendKind, SentFolder, Task};
use serde_json::Value;

/// A kind of object, by its `apiVersion` and plural.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource(pub &'static str, pub &'static str);

impl Resource {
    pub const POD: Self = Self("v1", "pods");
    pub const SERVICE: Self = Self("v1", "services");
    pub const CONFIG_MAP: Self = Self("v1", "configmaps");
    pub const STATEFUL_SET: Self = Self("apps/v1", "statefulsets");

    /// All that a Task may come to create.
    pub fn launched_by(task: &Task) -> Vec<Self> {
        let spec = &task.spec;
        let all = [
            (Self::POD, true),
            (Self::SERVICE, true),
            (
                Self::CONFIG_MAP,
                spec.has_files() || spec.algorithm.is_some() || spec.dataset.is_some(),
            ),
            (Self::STATEFUL_SET, spec.manager.is_some()),
        ];
        all.into_iter()
            .filter(|(_, is_used)| *is_used && spec.replicas() > 0)
            .map(|(each, _)| each)
            .collect()
    }
}

impl From<Kind> for Resource {
    fn from(kind: Kind) -> Self {
        Self(kind.api_version(), kind.plural())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    /// It exists already, or has changed or gone since it was read.
    #[error("{0}")]
    Conflict(String),
    /// The same call will never work.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Refused(String),
    /// No answer came, or this replica no longer leads. The call may have had its effect.
    #[error("{0}")]
    Unavailable(String),
}

impl BackendError {
    /// Says what it kept from being created.
    pub(crate) fn about(mut self, what: &str) -> Self {
        let (Self::Conflict(problem)
        | Self::Invalid(problem)
        | Self::Refused(problem)
        | Self::Unavailable(problem)) = &mut self;
        *problem = format!("cannot create {what}: {problem}");
        self
    }
}

pub struct Event<'a> {
    /// Two with one id are one event.
    pub id: &'a str,
    /// An object reference. `None` for berth itself, which its administrator watches.
    pub about: Option<Value>,
    pub is_warning: bool,
    pub reason: &'a str,
    pub note: &'a str,
}

/// Every call may block. Reads give what is stored now, never an older copy.
pub trait Store: Send + Sync {
    fn get(
        &self,
        resource: Resource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>, BackendError>;

    /// In all namespaces if that is empty, and only those with the label if one is given.
    fn list(
        &self,
        resource: Resource,
        namespace: &str,
        label: Option<(&str, &str)>,
    ) -> Result<Vec<Value>, BackendError>;

    /// For a kind that a cluster with older CRDs or roles does not serve. It then has none.
    fn list_if_served(
        &self,
        resource: Resource,
        namespace: &str,
    ) -> Result<Vec<Value>, BackendError> {
        self.list(resource, namespace, None)
    }

    /// Returns it as it is stored.
    fn create(&self, resource: Resource, object: &Value) -> Result<Value, BackendError>;

    /// Applies a JSON merge patch, only over the version that `object` is. Returns the new one.
    fn amend(
        &self,
        resource: Resource,
        object: &Value,
        patch: Value,
    ) -> Result<Value, BackendError>;

    /// Gracefully, and only the object of this uid. That it is gone already is no error.
    fn delete(&self, resource: Resource, object: &Value) -> Result<(), BackendError>;
}

/// A member cluster.
pub trait Link: Store {
    /// Of the pod's first container, with the time before each line. It may begin earlier.
    fn log(&self, pod: &Value, since: Option<Time>) -> Result<Box<dyn Read>, BackendError>;
}

pub trait TaskBackend: Store {
    fn now(&self) -> Time;

    /// A number that is new each time that this replica begins to lead. `None` while it does not.
    fn term(&self) -> Option<u64>;

    fn backend_kind(&self) -> BackendKind;

    /// Under its lock.
    fn show(&self, look: &mut dyn FnMut(&Scheduler));

    /// The pod as admission would leave it.
    fn rehearse(&self, pod: &Value) -> Result<Value, BackendError>;

    /// Only over the version that `object` is. Returns the new one.
    fn write_status(
        &self,
        kind: Kind,
        object: &Value,
        status: Value,
    ) -> Result<Value, BackendError>;

    /// The first of so many free ports in a row, where ranks share one address.
    fn free_ports(&self, _count: u32) -> Option<u16> {
        None
    }

    /// Whether all of a Task's folder has arrived. Its parts are sent in their order.
    fn has_folder(&self, namespace: &str, folder: &SentFolder) -> Result<bool, BackendError> {
        let last = folder.part_names().pop().unwrap_or_default();
        Ok(self.get(Resource::CONFIG_MAP, namespace, &last)?.is_some())
    }

    /// `None` if logs go with their pods.
    fn log_store(&self) -> Option<&LogStore> {
        None
    }

    /// Waits, for a few seconds at most, until deleting these pods can no longer lose their logs.
    fn secure_logs(&self, _pods: &[&Value]) {}

    fn connect(&self, _member: &Member) -> Result<Arc<dyn Link>, BackendError> {
        Err(BackendError::Invalid("local mode has no member clusters".into()))
    }

    fn emit(&self, event: &Event) -> Result<(), BackendError>;

    /// With its advice.
    fn profile(&self, namespace: &str, workload: &str) -> Option<UsageProfile>;
}

impl dyn TaskBackend + '_ {
    pub(crate) fn look<T>(&self, look: impl Fn(&Scheduler) -> T) -> T {
        let mut seen = None;
        self.show(&mut |scheduler| seen = Some(look(scheduler)));
        seen.expect("a site shows its scheduler")
    }

    pub(crate) fn task_plugins(&self, namespace: &str) -> TaskPlugins {
        let now = self.now();
        self.look(|scheduler| scheduler.task_plugins(namespace, now.0))
    }
}

/// As a Task in this namespace sees it.
pub(crate) fn catalogue(store: &dyn Store, namespace: &str) -> Result<Catalogue, BackendError> {
    Catalogue::read(|kind| {
        if TEAM_KINDS.contains(&kind) {
            store.list_if_served(kind.into(), namespace)
        } else {
            store.list(kind.into(), "", None)
        }
    })
}
