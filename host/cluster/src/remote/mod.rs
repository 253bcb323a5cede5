//! The command line's calls, made straight to the API server with the user's own credentials.

mod access;
mod tasks;

use std::io::{self, Read};
use std::pin::Pin;
use std::sync::Arc;

use berth_admission::steps_on;
use berth_engine::Explanation;
use berth_logs::{JobKey, KeptLog, LogId};
use berth_objects::{
    ESTIMATE_LABEL, EXPLANATION_ANNOTATION, Estimate, Kind, LivePod, Metadata, Time, check_label,
    check_name, decode,
};
use berth_policy_kinds::health::Finding;
use berth_policy_kinds::{KindRule, PluginRef};
use berth_sandbox::{Sandbox, sha256_hex};
use berth_server::{
    Applied, ApplyOutcome, ClientError, LogOptions, ObjectName, PodExplanation, Pushed, Remote,
};
use berth_task_kinds::member::{LogAnswer, LogQuestion};
use futures_util::{AsyncRead, AsyncReadExt};
use http::Method;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::api::{Api, ApiError, path};
use crate::{Access, Uninstalled, disable, discovery, doctor, plugins, uninstall};

pub struct ClusterRemote {
    runtime: Arc<Runtime>,
    api: Api,
    system_namespace: String,
}

impl From<ApiError> for ClientError {
    fn from(error: ApiError) -> Self {
        match error.code() {
            Some(403) => Self::Forbidden(error.to_string()),
            Some(404) => Self::NotFound(error.to_string()),
            _ => rejected(error),
        }
    }
}

fn rejected(error: impl ToString) -> ClientError {
    ClientError::Rejected(error.to_string())
}

/// Valid names need no escaping.
fn collection(kind: Kind, namespace: &str) -> Result<String, ClientError> {
    let namespace = if kind.is_namespaced() { namespace } else { "" };
    if !namespace.is_empty() {
        check_label("namespace", namespace).map_err(rejected)?;
    }
    Ok(path(kind.api_version(), namespace, kind.plural()))
}

fn object_path(object: &ObjectName) -> Result<String, ClientError> {
    check_name("", &object.name).map_err(rejected)?;
    Ok(format!("{}/{}", collection(object.kind, &object.namespace)?, object.name))
}

/// What berth left on a pod when it last decided about it.
pub(crate) fn explanation(pod: &Value) -> Result<PodExplanation, &'static str> {
    let live = LivePod::parse(pod).ok_or("berth cannot read this pod's requests")?;
    let written = pod["metadata"]["annotations"][EXPLANATION_ANNOTATION].as_str();
    let untried =
        format!("berth has not decided on it; its schedulerName is {}", live.scheduler_name);
    let held = Some(Explanation {
        reason: live.pod.held.clone().or(Some(untried)),
        ..Explanation::default()
    });
    Ok(PodExplanation {
        decision: written
            .and_then(|json| serde_json::from_str(json).ok())
            .or(held.filter(|_| live.node.is_none())),
        gpus: live.gpus.iter().flat_map(|gpus| gpus.indices()).collect(),
        admission: steps_on(&decode(&pod["metadata"]["annotations"]).unwrap_or_default()),
        namespace: live.pod.namespace.clone(),
        name: live.pod.name.clone(),
        node: live.node,
        estimate: Estimate::on(pod),
    })
}

impl ClusterRemote {
    pub fn connect(access: &Access, system_namespace: &str) -> io::Result<Self> {
        check_label("--system-namespace", system_namespace).map_err(io::Error::other)?;
        let runtime = Arc::new(tokio::runtime::Builder::new_current_thread().enable_all().build()?);
        let api = runtime.block_on(Api::connect(access)).map_err(io::Error::other)?;
        Ok(Self { runtime, api, system_namespace: system_namespace.to_owned() })
    }

    pub fn examine(&self, scheduler_name: &str) -> Result<Vec<Finding>, ApiError> {
        self.runtime.block_on(doctor::examine(&self.api, &self.system_namespace, scheduler_name))
    }

    pub fn uninstall(&self, scheduler_name: &str) -> Result<Uninstalled, ApiError> {
        self.runtime.block_on(uninstall::run(&self.api, &self.system_namespace, scheduler_name))
    }

    /// The objects of any kind, in one namespace or in all. `None` if the cluster has no such kind.
    pub fn list_kind(
        &self,
        rule: &KindRule,
        namespace: Option<&str>,
    ) -> Result<Option<Vec<Value>>, ClientError> {
        namespace.iter().try_for_each(|name| check_label("namespace", name)).map_err(rejected)?;
        let listing = async {
            match discovery::find(&self.api, rule).await? {
                Some(served) => {
                    served.list(&self.api, namespace.unwrap_or_default()).await.map(Some)
                }
                None => Ok(None),
            }
        };
        Ok(self.runtime.block_on(listing)?)
    }

    /// A pushed or a pinned plugin, if the cluster keeps it.
    pub fn kept_plugin(&self, reference: &PluginRef) -> Result<Option<Vec<u8>>, ClientError> {
        let Some(name) = plugins::name(reference) else { return Ok(None) };
        Ok(self.runtime.block_on(plugins::fetch(&self.api, &self.system_namespace, &name))?)
    }

    fn select(
        &self,
        kind: Kind,
        namespace: &str,
        label: Option<(&str, &str)>,
    ) -> Result<Vec<Value>, ClientError> {
        let mut items =
            self.runtime.block_on(self.api.list(&collection(kind, namespace)?, label))?;
        for item in &mut items {
            (item["apiVersion"], item["kind"]) = (kind.api_version().into(), kind.name().into());
            tidy(item);
        }
        Ok(items)
    }
}

impl Remote for ClusterRemote {
    fn stores(&self, _: Kind) -> bool {
        true
    }

    fn user(&self) -> Result<String, ClientError> {
        Ok(self.runtime.block_on(self.api.user())?)
    }

    fn enforce_disabled(&self, policy: &ObjectName) -> Result<bool, ClientError> {
        Ok(self.runtime.block_on(disable::enforce(&self.api, &self.system_namespace, policy))?)
    }

    fn list_plural(
        &self,
        api_version: &str,
        plural: &str,
        namespace: Option<&str>,
    ) -> Result<Vec<Value>, ClientError> {
        namespace.iter().try_for_each(|name| check_label("namespace", name)).map_err(rejected)?;
        let collection = path(api_version, namespace.unwrap_or_default(), plural);
        match self.runtime.block_on(self.api.list(&collection, None)) {
            Err(error) if error.code() == Some(404) => Ok(Vec::new()),
            listed => Ok(listed?),
        }
    }

    fn apply(&self, object: &Value) -> Result<Applied, ClientError> {
        let kind = Kind::of(object).map_err(rejected)?;
        let kind =
            kind.ok_or_else(|| rejected("berth does not know this kind; apply it with kubectl"))?;
        let metadata = Metadata::of(object).map_err(rejected)?;
        let mut name = ObjectName::new(kind, metadata.namespace(), &metadata.name);
        const OPTIONS: &str = "fieldManager=berth&fieldValidation=Strict";
        let (before, method, path, content_type) = if name.name.is_empty() {
            let path = format!("{}?{OPTIONS}", collection(kind, &name.namespace)?);
            (None, Method::POST, path, "application/json")
        } else {
            // As with kubectl's own apply, the file wins over whoever set a field before.
            let path = format!("{}?{OPTIONS}&force=true", object_path(&name)?);
            (self.get(&name).ok(), Method::PATCH, path, "application/apply-patch+yaml")
        };
        let (after, warnings) =
            self.runtime.block_on(self.api.send_for_warnings(method, &path, content_type, object));
        let after = after?;
        name.name = after["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let outcome = match before.map(as_written) {
            None => ApplyOutcome::Created,
            Some(before) if before == as_written(after) => ApplyOutcome::Unchanged,
            Some(_) => ApplyOutcome::Configured,
        };
        Ok(Applied { name: name.to_string(), outcome, warnings })
    }

    fn estimate(&self, object: &Value, plural: &str) -> Result<Vec<String>, ClientError> {
        let metadata = Metadata::of(object).map_err(rejected)?;
        check_label("namespace", metadata.namespace()).map_err(rejected)?;
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let is_a_workload = plural != Kind::Reservation.plural();
        let namespace = if is_a_workload { metadata.namespace() } else { "" };
        let path = format!("{}?dryRun=All", path(api_version, namespace, plural));
        let mut object = object.clone();
        object["metadata"]["labels"][ESTIMATE_LABEL] = "true".into();
        let (answer, warnings) = self.runtime.block_on(self.api.send_for_warnings(
            Method::POST,
            &path,
            "application/json",
            &object,
        ));
        match answer {
            // The webhooks have answered before a namesake is found.
            Err(error) if error.code() != Some(409) => Err(error.into()),
            _ if warnings.is_empty() && !is_a_workload => {
                Ok(vec!["It is valid, and berth gave no warning.".into()])
            }
            _ if warnings.is_empty() => {
                Ok(vec![Estimate::unknown_as("berth's webhook did not answer")])
            }
            _ => Ok(warnings),
        }
    }

    fn push_plugin(&self, component: &[u8]) -> Result<Pushed, ClientError> {
        let sha256 = sha256_hex(component);
        let name = plugins::name(&PluginRef::Pushed(sha256.clone())).unwrap_or_default();
        self.runtime.block_on(plugins::push(
            &self.api,
            &self.system_namespace,
            &name,
            component,
        ))?;
        Ok(Pushed {
            sha256,
            problem: Sandbox::check_header(component).err().map(|error| error.to_string()),
        })
    }

    fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Value>, ClientError> {
        self.select(kind, namespace.unwrap_or_default(), None)
    }

    fn labelled(
        &self,
        kind: Kind,
        namespace: &str,
        key: &str,
        value: &str,
    ) -> Result<Vec<Value>, ClientError> {
        self.select(kind, namespace, Some((key, value)))
    }

    fn merge(&self, name: &ObjectName, patch: &Value) -> Result<(), ClientError> {
        Ok(self.runtime.block_on(self.api.patch(&object_path(name)?, "merge", patch)).map(drop)?)
    }

    fn get(&self, name: &ObjectName) -> Result<Value, ClientError> {
        let mut object = self.runtime.block_on(self.api.get(&object_path(name)?))?;
        tidy(&mut object);
        Ok(object)
    }

    fn delete(&self, name: &ObjectName, grace_seconds: Option<u64>) -> Result<(), ClientError> {
        let options =
            json!({"gracePeriodSeconds": grace_seconds, "propagationPolicy": "Background"});
        Ok(self
            .runtime
            .block_on(self.api.send(Method::DELETE, &object_path(name)?, &options))
            .map(drop)?)
    }

    fn explain(&self, pod: &ObjectName) -> Result<PodExplanation, ClientError> {
        explanation(&self.get(pod)?).map_err(rejected)
    }

    fn kept_logs(&self, job: &JobKey, task: &str) -> Result<Option<Vec<KeptLog>>, ClientError> {
        tasks::kept_logs(self, job, task)
    }

    fn kept_log(
        &self,
        job: &JobKey,
        task: &str,
        id: LogId,
        offset: u64,
    ) -> Result<Vec<u8>, ClientError> {
        tasks::kept_log(self, job, task, id, offset)
    }

    fn request_logs(
        &self,
        namespace: &str,
        question: &LogQuestion,
    ) -> Result<LogAnswer, ClientError> {
        tasks::request_logs(self, namespace, question)
    }

    fn send_folder(&self, task: &ObjectName, archive: &[u8]) -> Result<(), ClientError> {
        tasks::send_folder(self, task, archive)
    }

    fn log(&self, pod: &ObjectName, options: &LogOptions) -> Result<Box<dyn Read>, ClientError> {
        let spec = self.get(pod)?["spec"].take();
        if spec["nodeName"].is_null() {
            return Err(rejected(format!("{pod} has no node yet; `berth explain` says why")));
        }
        let first = || spec["containers"][0]["name"].as_str().unwrap_or_default().to_owned();
        let container = options.container.clone().unwrap_or_else(first);
        check_label("container", &container).map_err(rejected)?;
        let LogOptions { follow, previous, tail, stamped_since, .. } = options;
        let since = stamped_since.map_or(String::new(), |at| {
            format!("&timestamps=true&sinceTime={}", Time(at.0 / 1000 * 1000))
        });
        let tail = tail.map_or(String::new(), |lines| format!("&tailLines={lines}"));
        let path = format!(
            "{}/log?container={container}&follow={follow}&previous={previous}{tail}{since}",
            object_path(pod)?
        );
        Ok(Box::new(Log {
            runtime: self.runtime.clone(),
            stream: self.runtime.block_on(self.api.stream(&path))?,
        }))
    }
}

/// kubectl leaves these out too.
fn tidy(object: &mut Value) {
    object["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
}

/// Without what a controller's write of the status changes, which can come at any time.
fn as_written(mut object: Value) -> Value {
    tidy(&mut object);
    object["metadata"]["resourceVersion"].take();
    object["status"].take();
    object
}

struct Log {
    runtime: Arc<Runtime>,
    stream: Pin<Box<dyn AsyncRead>>,
}

impl Read for Log {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.runtime.block_on(self.stream.read(buffer))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_write_of_the_status_is_no_change_by_an_apply() {
        let policy = |version: &str, weight: u32| {
            let metadata =
                json!({"resourceVersion": version, "managedFields": [{"time": version}]});
            as_written(
                json!({"metadata": metadata, "spec": {"weight": weight}, "status": {"calls": version}}),
            )
        };
        assert_eq!(policy("1", 1), policy("2", 1));
        assert_ne!(policy("1", 1), policy("2", 2));
    }
}
