//! A cluster as a site for Tasks.

use std::io::{self, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use berth_logs::LogStore;
use berth_objects::json::text;
use berth_objects::{Kind, Time, check_name};
use berth_policy::Scheduler;
use berth_policy_kinds::usage::UsageProfile;
use berth_task_kinds::member::Member;
use berth_task_kinds::task::BackendKind;
use berth_tasks::{BackendError, Event, Link, Resource, Store, TaskBackend};
use futures_util::{AsyncRead, AsyncReadExt};
use http::Method;
use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::lease::LEASE_LOST;
use super::{Shared, events};
use crate::api::{Api, ApiError, path, status_patch};

/// A misspelt field in a template would otherwise be dropped without a word.
const STRICT: &str = "fieldValidation=Strict";

const SECRET_KEY: &str = "kubeconfig";
const MEMBER_PATIENCE: Duration = Duration::from_secs(5);

/// This cluster, or a member.
#[derive(Clone)]
pub(super) struct ClusterSite {
    pub shared: Arc<Shared>,
    pub runtime: Handle,
    pub api: Api,
    pub patience: Option<Duration>,
}

impl From<ApiError> for BackendError {
    fn from(error: ApiError) -> Self {
        let kind = match error.code() {
            None | Some(401 | 429 | 503 | 504) => Self::Unavailable,
            Some(409) => Self::Conflict,
            Some(400 | 413 | 422) => Self::Invalid,
            Some(_) => Self::Refused,
        };
        kind(error.to_string())
    }
}

fn collection(Resource(version, plural): Resource, object: &Value) -> String {
    path(version, &text(&object["metadata"]["namespace"]), plural)
}

fn own_path(resource: Resource, object: &Value) -> String {
    format!("{}/{}", collection(resource, object), text(&object["metadata"]["name"]))
}

impl ClusterSite {
    fn call<T>(&self, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        let Some(patience) = self.patience else { return self.runtime.block_on(call) };
        let late = |_| ApiError::Unreachable(format!("no answer in {patience:?}"));
        self.runtime.block_on(async { tokio::time::timeout(patience, call).await.map_err(late)? })
    }

    fn write<T>(&self, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        self.term().ok_or_else(|| ApiError::Unreachable(LEASE_LOST.into()))?;
        self.call(call)
    }

    fn patch(&self, path: &str, style: &str, patch: &Value) -> Result<Value, BackendError> {
        match self.write(self.api.patch(path, style, patch)) {
            Err(error) if error.code() == Some(404) => {
                Err(BackendError::Conflict(error.to_string()))
            }
            other => Ok(other?),
        }
    }
}

impl Store for ClusterSite {
    fn get(
        &self,
        Resource(version, plural): Resource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>, BackendError> {
        // The name may be a user's text, and goes into a path.
        if check_name("", name).is_err() {
            return Ok(None);
        }
        match self.call(self.api.get(&format!("{}/{name}", path(version, namespace, plural)))) {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => Ok(Some(other?)),
        }
    }

    fn list_if_served(
        &self,
        Resource(version, plural): Resource,
        namespace: &str,
    ) -> Result<Vec<Value>, BackendError> {
        match self.call(self.api.list(&path(version, namespace, plural), None)) {
            Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(Vec::new()),
            listed => Ok(listed?),
        }
    }

    fn list(
        &self,
        Resource(version, plural): Resource,
        namespace: &str,
        label: Option<(&str, &str)>,
    ) -> Result<Vec<Value>, BackendError> {
        Ok(self.call(self.api.list(&path(version, namespace, plural), label))?)
    }

    fn create(&self, resource: Resource, object: &Value) -> Result<Value, BackendError> {
        Ok(self.write(self.api.send(
            Method::POST,
            &format!("{}?{STRICT}", collection(resource, object)),
            object,
        ))?)
    }

    fn amend(
        &self,
        resource: Resource,
        object: &Value,
        mut patch: Value,
    ) -> Result<Value, BackendError> {
        patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        self.patch(&own_path(resource, object), "merge", &patch)
    }

    fn delete(&self, resource: Resource, object: &Value) -> Result<(), BackendError> {
        let options = json!({"preconditions": {"uid": object["metadata"]["uid"]}, "propagationPolicy": "Background"});
        match self.write(self.api.send(Method::DELETE, &own_path(resource, object), &options)) {
            Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

impl Link for ClusterSite {
    fn log(&self, pod: &Value, since: Option<Time>) -> Result<Box<dyn Read>, BackendError> {
        let since =
            since.map_or(String::new(), |at| format!("&sinceTime={}", Time(at.0 / 1000 * 1000)));
        let path = format!(
            "{}/log?timestamps=true&container={}{since}",
            own_path(Resource::POD, pod),
            text(&pod["spec"]["containers"][0]["name"])
        );
        Ok(Box::new(Log { stream: self.call(self.api.stream(&path))?, site: self.clone() }))
    }
}

struct Log {
    site: ClusterSite,
    stream: Pin<Box<dyn AsyncRead>>,
}

impl Read for Log {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.site.call(async { Ok(self.stream.read(buffer).await) }).map_err(io::Error::other)?
    }
}

impl TaskBackend for ClusterSite {
    fn now(&self) -> Time {
        Time(berth_policy::now())
    }

    fn term(&self) -> Option<u64> {
        self.shared.state.lock().acting_term()
    }

    fn backend_kind(&self) -> BackendKind {
        BackendKind::Cluster { scheduler_name: self.shared.config.scheduler_name.clone() }
    }

    fn show(&self, look: &mut dyn FnMut(&Scheduler)) {
        look(&self.shared.state.lock().scheduler);
    }

    fn rehearse(&self, pod: &Value) -> Result<Value, BackendError> {
        Ok(self.write(self.api.send(
            Method::POST,
            &format!("{}?{STRICT}&dryRun=All", collection(Resource::POD, pod)),
            pod,
        ))?)
    }

    fn write_status(
        &self,
        kind: Kind,
        object: &Value,
        status: Value,
    ) -> Result<Value, BackendError> {
        let path =
            own_path(kind.into(), object) + if kind.is_written_whole() { "" } else { "/status" };
        self.patch(&path, "json", &status_patch(&object["metadata"]["resourceVersion"], &status))
    }

    fn log_store(&self) -> Option<&LogStore> {
        self.shared.config.log_store.as_ref()
    }

    fn secure_logs(&self, pods: &[&Value]) {
        if let Some(keeper) = &self.shared.log_keeper {
            keeper.secure(pods);
        }
    }

    fn connect(
        &self,
        Member { kubeconfig_secret: name, .. }: &Member,
    ) -> Result<Arc<dyn Link>, BackendError> {
        let namespace = &self.shared.config.system_namespace;
        let secret = self.call(self.api.find::<Secret>(namespace, name))?;
        let content = secret.and_then(|secret| Some(secret.data?.remove(SECRET_KEY)?.0));
        let content = content.ok_or_else(|| {
            BackendError::Invalid(format!(
                "there is no Secret {namespace}/{name} with the key {SECRET_KEY}; create it from the member cluster's kubeconfig"
            ))
        })?;
        let api = self.call(Api::of_member(&String::from_utf8_lossy(&content)))?;
        Ok(Arc::new(Self { api, patience: Some(MEMBER_PATIENCE), ..self.clone() }))
    }

    fn emit(
        &self,
        Event { id, about, is_warning, reason, note }: &Event,
    ) -> Result<(), BackendError> {
        let config = &self.shared.config;
        let lease = || ObjectReference {
            api_version: Some("coordination.k8s.io/v1".into()),
            kind: Some("Lease".into()),
            namespace: Some(config.system_namespace.clone()),
            name: Some(config.scheduler_name.clone()),
            ..ObjectReference::default()
        };
        let about =
            about.as_ref().and_then(|own| berth_objects::decode(own).ok()).unwrap_or_else(lease);
        let kind = if *is_warning { "Warning" } else { "Normal" };
        match self.write(events::record(&self.shared, about, id, kind, reason, note)) {
            Err(error) if error.is_transient() => Err(BackendError::Unavailable(error.to_string())),
            Err(error) if error.code() != Some(409) => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn profile(&self, namespace: &str, workload: &str) -> Option<UsageProfile> {
        self.shared.state.lock().usage.find(namespace, workload).map(|own| UsageProfile::clone(own))
    }
}
