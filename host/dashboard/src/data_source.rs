//! What a back end shows to one viewer.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_accounting::Books;
use berth_admission::Finding;
use berth_engine::{Change, Engine, Inventory, Pod};
use berth_logs::LogStore;
use berth_objects::{Estimate, Kind};
use berth_policy::{Scheduler, now};
use berth_server::{ApiError, ObjectName, PodExplanation};
use berth_workloads::WorkloadKinds;
use serde::Serialize;
use serde_json::Value;

use crate::LogEnd;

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

pub struct ListedPod<'a> {
    pub pod: &'a Arc<Pod>,
    pub node: Option<&'a str>,
    pub is_queued: bool,
    pub waits_for: Option<&'a str>,
    pub estimate: Option<&'a Estimate>,
    pub has_ended: bool,
    /// Its [`berth_objects::pod_status`]. A cluster's daemon keeps that only for a pod in trouble.
    pub status: Option<String>,
}

/// Every method may block.
pub trait DataSource {
    fn viewer(&self) -> &Viewer;

    /// A sentence for each reason why what the daemon knows may be old or incomplete.
    fn staleness_notices(&self) -> Vec<String> {
        Vec::new()
    }

    fn workload_kinds(&self) -> &WorkloadKinds;

    /// These three take the daemon's lock, and show everything.
    fn books(&self) -> Books;
    fn scheduler(&self, look: &mut dyn FnMut(&Scheduler));
    fn pods(&self, look: &mut dyn FnMut(ListedPod));

    /// These give [`ApiError::Refused`] for what the viewer may not read.
    fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Value>, ApiError>;
    fn get(&self, name: &ObjectName) -> Result<Value, ApiError>;
    fn explain(&self, pod: &ObjectName) -> Result<PodExplanation, ApiError>;
    /// The last [`crate::LOG_LINES`] of a container's log.
    fn log(&self, pod: &ObjectName, container: &str) -> Result<LogEnd, ApiError>;
    /// For a viewer who may read the logs of this namespace's pods. `None` if berth keeps none.
    fn log_store(&self, namespace: &str) -> Result<Option<&LogStore>, ApiError>;

    /// Every object of a kind that only a cluster has.
    fn list_plural(
        &self,
        _api_version: &str,
        _plural: &str,
        _namespace: Option<&str>,
    ) -> Result<Vec<Value>, ApiError> {
        Ok(Vec::new())
    }

    /// What the last audit found in objects that the viewer may list. `None` if the daemon audits nothing.
    fn findings(&self) -> Result<Option<Vec<Finding>>, ApiError> {
        Ok(None)
    }
}

/// A page does without a kind that the viewer may not list, or that the cluster lacks.
pub(crate) fn if_listable(listed: Result<Vec<Value>, ApiError>) -> Result<Vec<Value>, ApiError> {
    match listed {
        Err(ApiError::Refused(_) | ApiError::NotFound(_)) => Ok(Vec::new()),
        other => other,
    }
}

impl dyn DataSource + '_ {
    /// A copy as of now, which can be searched without the daemon's lock.
    pub(crate) fn engine(&self) -> Engine {
        let mut engine = self.read(|scheduler| scheduler.engine().fork());
        engine.apply(Change::Time(now()));
        engine
    }

    /// A copy, which costs next to nothing.
    pub(crate) fn inventory(&self) -> Inventory {
        self.read(|scheduler| scheduler.engine().inventory().clone())
    }

    pub(crate) fn read<T>(&self, mut read: impl FnMut(&Scheduler) -> T) -> T {
        let mut result = None;
        self.scheduler(&mut |scheduler| result = Some(read(scheduler)));
        result.expect("a data source shows its scheduler")
    }
}
