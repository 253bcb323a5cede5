//! A cluster as a site for Tasks.

use std::sync::Arc;

use berth_objects::json::text;
use berth_objects::task::Ground;
use berth_objects::usage::UsageProfile;
use berth_objects::{Kind, Time, check_name};
use berth_tasks::{Event, Resource, Site, SiteError};
use http::Method;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::binder::LEASE_LOST;
use super::{Shared, events};
use crate::api::{ApiError, path, status_patch};

/// A misspelt field in a template would otherwise be dropped without a word.
const STRICT: &str = "fieldValidation=Strict";

pub(super) struct ClusterSite {
    pub shared: Arc<Shared>,
    pub runtime: Handle,
}

impl From<ApiError> for SiteError {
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
    fn write<T>(&self, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        self.term().ok_or_else(|| ApiError::Unreachable(LEASE_LOST.into()))?;
        self.runtime.block_on(call)
    }
}

impl Site for ClusterSite {
    fn now(&self) -> Time {
        Time(berth_policy::now())
    }

    fn term(&self) -> Option<u64> {
        self.shared.state.lock().acting_term()
    }

    fn ground(&self) -> Ground {
        Ground::Cluster { scheduler_name: self.shared.config.scheduler_name.clone() }
    }

    fn get(
        &self,
        Resource(version, plural): Resource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>, SiteError> {
        // The name may be a user's text, and goes into a path.
        if check_name("", name).is_err() {
            return Ok(None);
        }
        match self
            .runtime
            .block_on(self.shared.api.get(&format!("{}/{name}", path(version, namespace, plural))))
        {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => Ok(Some(other?)),
        }
    }

    fn list(
        &self,
        Resource(version, plural): Resource,
        namespace: &str,
        label: Option<(&str, &str)>,
    ) -> Result<Vec<Value>, SiteError> {
        Ok(self.runtime.block_on(self.shared.api.list(&path(version, namespace, plural), label))?)
    }

    fn create(&self, resource: Resource, object: &Value) -> Result<Value, SiteError> {
        Ok(self.write(self.shared.api.send(
            Method::POST,
            &format!("{}?{STRICT}", collection(resource, object)),
            object,
        ))?)
    }

    fn rehearse(&self, pod: &Value) -> Result<Value, SiteError> {
        Ok(self.write(self.shared.api.send(
            Method::POST,
            &format!("{}?{STRICT}&dryRun=All", collection(Resource::POD, pod)),
            pod,
        ))?)
    }

    fn delete(&self, resource: Resource, object: &Value) -> Result<(), SiteError> {
        let options = json!({"preconditions": {"uid": object["metadata"]["uid"]}, "propagationPolicy": "Background"});
        match self.write(self.shared.api.send(
            Method::DELETE,
            &own_path(resource, object),
            &options,
        )) {
            Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn write_status(&self, kind: Kind, object: &Value, status: Value) -> Result<Value, SiteError> {
        let path = own_path(kind.into(), object) + if kind == Kind::Task { "/status" } else { "" };
        match self.write(self.shared.api.patch(
            &path,
            "json",
            &status_patch(&object["metadata"]["resourceVersion"], &status),
        )) {
            Err(error) if error.code() == Some(404) => Err(SiteError::Conflict(error.to_string())),
            other => Ok(other?),
        }
    }

    fn emit(&self, Event { id, about, is_warning, reason, note }: &Event) -> Result<(), SiteError> {
        let config = &self.shared.config;
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "namespace": config.system_namespace, "name": config.scheduler_name});
        let kind = if *is_warning { "Warning" } else { "Normal" };
        match self.write(events::record(
            &self.shared,
            about.as_ref().unwrap_or(&lease),
            id,
            kind,
            reason,
            note,
        )) {
            Err(error) if error.is_transient() => Err(SiteError::Unavailable(error.to_string())),
            Err(error) if error.code() != Some(409) => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn profile(&self, namespace: &str, workload: &str) -> Option<UsageProfile> {
        self.shared.state.lock().usage.find(namespace, workload).map(|own| UsageProfile::clone(own))
    }
}
