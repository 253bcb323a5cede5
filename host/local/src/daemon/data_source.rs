//! What the dashboard sees. The one user sees everything.

use std::sync::{Arc, LazyLock};

use berth_accounting::Books;
use berth_dashboard::{DataSource, LOG_LINES, ListedPod, LogEnd, Viewer};
use berth_logs::LogStore;
use berth_objects::{Kind, pod_status};
use berth_policy::Scheduler;
use berth_server::{
    ApiError, Backend, LogChunk, LogOptions, ObjectName, PodExplanation, local_user,
};
use berth_workloads::WorkloadKinds;
use serde_json::Value;

use super::Shared;

pub(super) struct LocalSource(Arc<Shared>, Viewer);

impl LocalSource {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self(
            shared,
            Viewer { user: local_user(), namespaces: None, sees_nodes: true, sees_tenants: true },
        )
    }
}

impl DataSource for LocalSource {
    fn viewer(&self) -> &Viewer {
        &self.1
    }

    fn workload_kinds(&self) -> &WorkloadKinds {
        static BUILT_IN: LazyLock<WorkloadKinds> = LazyLock::new(WorkloadKinds::default);
        &BUILT_IN
    }

    fn books(&self) -> Books {
        self.0.state.lock().billing.books.clone()
    }

    fn scheduler(&self, look: &mut dyn FnMut(&Scheduler)) {
        look(&self.0.state.lock().scheduler);
    }

    fn pods(&self, look: &mut dyn FnMut(ListedPod)) {
        for record in self.0.state.lock().pods.values() {
            let Ok(pod) = &record.to_engine() else { continue };
            look(ListedPod {
                pod,
                node: record.binding.as_ref().map(|own| own.node.as_str()),
                is_queued: record.binding.is_none() && !record.has_ended(),
                waits_for: record.decision.as_ref().and_then(|own| own.reason.as_deref()),
                estimate: record.estimate.as_ref(),
                has_ended: record.has_ended(),
                status: Some(pod_status(&super::status::pod(record))),
            });
        }
    }

    fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Value>, ApiError> {
        Backend::list(&*self.0, kind, namespace)
    }

    fn get(&self, name: &ObjectName) -> Result<Value, ApiError> {
        Backend::get(&*self.0, name)
    }

    fn explain(&self, pod: &ObjectName) -> Result<PodExplanation, ApiError> {
        self.0.explain(pod)
    }

    fn log_store(&self, _: &str) -> Result<Option<&LogStore>, ApiError> {
        Ok(Some(&self.0.log_store))
    }

    fn log(&self, pod: &ObjectName, container: &str) -> Result<LogEnd, ApiError> {
        let options = LogOptions {
            container: Some(container.into()),
            tail: Some(LOG_LINES),
            ..LogOptions::default()
        };
        let (mut stream, mut end) = (self.0.clone().log(pod, &options)?, LogEnd::default());
        while let LogChunk::Bytes(more) = stream.next_chunk()? {
            end.push(&more)?;
        }
        Ok(end)
    }
}
