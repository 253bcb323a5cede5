//! The API from the caller's side.

use std::io::Read;
use std::net::SocketAddr;

use berth_logs::{JobKey, KeptLog, LogId};
use berth_objects::{Kind, check_name};
use berth_task_kinds::member::{LogAnswer, LogQuestion};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::Response;
use ureq::{Agent, Body, RequestBuilder};

use crate::routes::MAX_OBJECT_BYTES;
use crate::{Applied, LogOptions, ObjectName, PodExplanation, Pushed};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Rejected(String),
    /// The cluster's RBAC does not allow the call.
    #[error("{0}")]
    Forbidden(String),
    #[error("cannot reach the local daemon; check that `berth serve` still runs")]
    Transport(#[from] ureq::Error),
    #[error("cannot read the daemon's answer")]
    Answer(#[from] serde_json::Error),
}

pub fn local_user() -> String {
    std::env::var("USER").unwrap_or_else(|_| "local".into())
}

/// What the command line works against: a local daemon or a cluster. See [`crate::Backend`].
pub trait Remote: Send + Sync {
    fn apply(&self, object: &Value) -> Result<Applied, ClientError>;
    fn push_plugin(&self, component: &[u8]) -> Result<Pushed, ClientError>;
    fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Value>, ClientError>;
    fn get(&self, name: &ObjectName) -> Result<Value, ClientError>;
    fn merge(&self, name: &ObjectName, patch: &Value) -> Result<(), ClientError>;
    fn delete(&self, name: &ObjectName, grace_seconds: Option<u64>) -> Result<(), ClientError>;
    fn explain(&self, pod: &ObjectName) -> Result<PodExplanation, ClientError>;
    fn log(&self, pod: &ObjectName, options: &LogOptions) -> Result<Box<dyn Read>, ClientError>;

    /// `None` if berth keeps no logs there. `task` is the job's name for as long as it exists.
    fn kept_logs(&self, job: &JobKey, task: &str) -> Result<Option<Vec<KeptLog>>, ClientError>;
    /// From `offset` to its end.
    fn kept_log(
        &self,
        job: &JobKey,
        task: &str,
        id: LogId,
        offset: u64,
    ) -> Result<Vec<u8>, ClientError>;

    /// Has a cluster's berth read logs, and waits for its answer.
    fn request_logs(
        &self,
        _namespace: &str,
        _question: &LogQuestion,
    ) -> Result<LogAnswer, ClientError> {
        Err(ClientError::Rejected("only a cluster takes a LogRequest".into()))
    }

    /// Sends the archive that the `folder` of a Task stands for, once that Task exists.
    fn send_folder(&self, task: &ObjectName, archive: &[u8]) -> Result<(), ClientError>;

    /// When a workload would start, in whole sentences, with any warnings. Nothing is created.
    fn estimate(&self, object: &Value, plural: &str) -> Result<Vec<String>, ClientError>;

    /// Whether the other side can have objects of this kind at all.
    fn stores(&self, kind: Kind) -> bool {
        !matches!(
            kind,
            Kind::DisruptionBudget | Kind::LimitRange | Kind::ResourceQuota | Kind::PyTorchJob
        )
    }

    /// Whom the other side takes the caller for.
    fn user(&self) -> Result<String, ClientError> {
        Ok(local_user())
    }

    /// Sees to it that a policy which has just been disabled refuses no more pods. Returns whether
    /// that took more than the order, because no daemon was there to carry it out.
    fn enforce_disabled(&self, _policy: &ObjectName) -> Result<bool, ClientError> {
        Ok(false)
    }

    /// Every object of a kind that only a cluster has. There are none if it lacks that kind.
    fn list_plural(
        &self,
        _api_version: &str,
        _plural: &str,
        _namespace: Option<&str>,
    ) -> Result<Vec<Value>, ClientError> {
        Ok(Vec::new())
    }

    fn labelled(
        &self,
        kind: Kind,
        namespace: &str,
        key: &str,
        value: &str,
    ) -> Result<Vec<Value>, ClientError> {
        Ok(self
            .list(kind, Some(namespace))?
            .into_iter()
            .filter(|each| each["metadata"]["labels"][key] == value)
            .collect())
    }
}

pub struct Client {
    agent: Agent,
    base: String,
    authorization: String,
}

impl Client {
    pub fn new(address: SocketAddr, token: &str) -> Self {
        // The token must not pass through a proxy that the environment names.
        let config =
            Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        Self {
            agent: config.build().into(),
            base: format!("http://{address}/api/v1"),
            authorization: format!("Bearer {token}"),
        }
    }

    /// A browser never sends the part after `#`.
    pub fn dashboard_link(&self) -> String {
        let token = self.authorization.trim_start_matches("Bearer ");
        format!("{}#token={token}", self.base.trim_end_matches("api/v1"))
    }

    fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.base)
    }

    fn signed<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        request.header("Authorization", &self.authorization)
    }

    /// A request about one object, or about a part of one.
    fn about<B>(
        &self,
        object: &ObjectName,
        part: Option<&str>,
        method: impl Fn(&Agent, String) -> RequestBuilder<B>,
    ) -> Result<RequestBuilder<B>, ClientError> {
        // A valid name needs no escaping in a path, and no object has any other.
        check_name("", &object.name).map_err(|error| ClientError::NotFound(error.to_string()))?;
        let path = match part {
            Some(part) => format!("{}/{}/{part}", object.kind.plural(), object.name),
            None => format!("objects/{}/{}", object.kind.plural(), object.name),
        };
        Ok(self.signed(method(&self.agent, self.url(&path))).query("namespace", &object.namespace))
    }
}

impl Remote for Client {
    fn apply(&self, object: &Value) -> Result<Applied, ClientError> {
        let body = object.to_string();
        if body.len() > MAX_OBJECT_BYTES {
            return Err(ClientError::Rejected(format!(
                "it is over the limit of {} MiB",
                MAX_OBJECT_BYTES >> 20
            )));
        }
        json(self.signed(self.agent.post(self.url("objects"))).send(body))
    }

    fn estimate(&self, object: &Value, _: &str) -> Result<Vec<String>, ClientError> {
        let answer: Value =
            json(self.signed(self.agent.post(self.url("estimate"))).send(object.to_string()))?;
        Ok(vec![berth_objects::json::text(&answer["message"])])
    }

    fn push_plugin(&self, component: &[u8]) -> Result<Pushed, ClientError> {
        json(self.signed(self.agent.post(self.url("plugins"))).send(component))
    }

    fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Value>, ClientError> {
        let request = self.signed(self.agent.get(self.url(&format!("objects/{}", kind.plural()))));
        let mut list: Value =
            json(request.query_pairs(namespace.map(|own| ("namespace", own))).call())?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    fn get(&self, name: &ObjectName) -> Result<Value, ClientError> {
        json(self.about(name, None, Agent::get)?.call())
    }

    fn merge(&self, name: &ObjectName, patch: &Value) -> Result<(), ClientError> {
        body(self.about(name, None, Agent::patch)?.send(patch.to_string())).map(drop)
    }

    fn delete(&self, name: &ObjectName, grace_seconds: Option<u64>) -> Result<(), ClientError> {
        let grace = grace_seconds.map(|seconds| ("gracePeriodSeconds", seconds.to_string()));
        body(self.about(name, None, Agent::delete)?.query_pairs(grace).call()).map(drop)
    }

    fn explain(&self, pod: &ObjectName) -> Result<PodExplanation, ClientError> {
        json(self.about(pod, Some("explanation"), Agent::get)?.call())
    }

    fn log(&self, pod: &ObjectName, options: &LogOptions) -> Result<Box<dyn Read>, ClientError> {
        let query = [
            ("container", options.container.clone()),
            ("follow", Some(options.follow.to_string())),
            ("previous", Some(options.previous.to_string())),
            ("tail", options.tail.map(|lines| lines.to_string())),
        ];
        let given = query.into_iter().filter_map(|(key, value)| Some((key, value?)));
        Ok(Box::new(body(self.about(pod, Some("log"), Agent::get)?.query_pairs(given).call())?))
    }

    fn kept_logs(&self, job: &JobKey, _: &str) -> Result<Option<Vec<KeptLog>>, ClientError> {
        let mut list: Value = json(self.about(&record_of(job), Some("logs"), Agent::get)?.call())?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    fn kept_log(
        &self,
        job: &JobKey,
        _: &str,
        id: LogId,
        offset: u64,
    ) -> Result<Vec<u8>, ClientError> {
        let (part, mut text) = (format!("logs/{}/{}", id.attempt, id.rank), Vec::new());
        let mut log = body(self.about(&record_of(job), Some(&part), Agent::get)?.call())?;
        log.read_to_end(&mut text).map_err(ureq::Error::Io)?;
        Ok(text.split_off(text.len().min(offset as usize)))
    }

    fn send_folder(&self, task: &ObjectName, archive: &[u8]) -> Result<(), ClientError> {
        body(self.about(task, Some("folder"), Agent::put)?.send(archive)).map(drop)
    }
}

fn record_of(job: &JobKey) -> ObjectName {
    ObjectName::new(Kind::TaskRecord, job.namespace(), job.job())
}

fn body(response: Result<Response<Body>, ureq::Error>) -> Result<impl Read + use<>, ClientError> {
    let (head, mut body) = response?.into_parts();
    if head.status.is_success() {
        return Ok(body.into_reader());
    }
    let failure: Value = serde_json::from_str(&body.read_to_string()?).unwrap_or_default();
    let message = failure["message"].as_str().map_or_else(|| head.status.to_string(), String::from);
    Err(if head.status == 404 {
        ClientError::NotFound(message)
    } else {
        ClientError::Rejected(message)
    })
}

fn json<T: DeserializeOwned>(
    response: Result<Response<Body>, ureq::Error>,
) -> Result<T, ClientError> {
    Ok(serde_json::from_reader(std::io::BufReader::new(body(response)?))?)
}
