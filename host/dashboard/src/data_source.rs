//! What a back end shows to one viewer.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_engine::Pod;
use berth_logs::LogStore;
use berth_objects::{Estimate, Kind};
use berth_policy::Scheduler;
use berth_server::{ApiError, ObjectName, PodExplanation};
use serde::Serialize;
use serde_json::Value;

pub const LOG_LINES: usize = 500;
pub const LOG_BYTES: usize = 1 << 20;

/// Takes a bearer token. It may block.
pub type Authenticator = Arc<dyn Fn(&str) -> Result<Box<dyn DataSource>, ApiError> + Send + Sync>;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Viewer {
    pub user: String,
    /// Those whose pods it may list. `None` for all.
    pub namespaces: Option<BTreeSet<String>>,
    pub sees_nodes: bool,
    pub sees_tenants: bool,
}

impl Viewer {
    pub fn sees(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|all| all.contains(namespace))
    }
}

pub struct Sighting<'a> {
    pub pod: &'a Arc<Pod>,
    pub node: Option<&'a str>,
    pub is_queued: bool,
    pub waits_for: Option<&'a str>,
    pub estimate: Option<&'a Estimate>,
    pub has_ended: bool,
}

/// Every method may block.
pub trait DataSource {
    fn viewer(&self) -> &Viewer;

    /// These two run under the daemon's lock, and show everything.
    fn scheduler(&self, look: &mut dyn FnMut(&Scheduler));
    fn pods(&self, look: &mut dyn FnMut(Sighting));

    /// These give [`ApiError::Refused`] for what the viewer may not read.
    fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Value>, ApiError>;
    fn get(&self, name: &ObjectName) -> Result<Value, ApiError>;
    fn explain(&self, pod: &ObjectName) -> Result<PodExplanation, ApiError>;
    /// The last [`LOG_LINES`], cut to [`LOG_BYTES`].
    fn log(&self, pod: &ObjectName, container: &str) -> Result<Vec<u8>, ApiError>;
    /// For a viewer who may read the logs of this namespace's pods. `None` if berth keeps none.
    fn log_store(&self, namespace: &str) -> Result<Option<&LogStore>, ApiError>;
}

impl dyn DataSource {
    pub(crate) fn read<T: Default>(&self, mut read: impl FnMut(&Scheduler) -> T) -> T {
        let mut result = T::default();
        self.scheduler(&mut |scheduler| result = read(scheduler));
        result
    }
}
