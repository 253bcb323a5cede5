//! Calls to the API server, as JSON.

mod typed;
mod warnings;

use std::path::PathBuf;
use std::pin::Pin;
use std::time::Duration;

use futures_util::AsyncRead;
use http::{HeaderValue, Method, Request, header};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::{proxy, stored_json};

pub(crate) use self::typed::{action, collection_of, named, path_of};

const TIMEOUT: Duration = Duration::from_secs(15);

/// How to reach the cluster.
#[derive(Clone, Debug)]
pub enum Access {
    Kubeconfig(PathBuf),
    InCluster,
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// The server answered, and did not do it.
    #[error("{message}")]
    Status { code: u16, message: String },
    /// The call may or may not have had its effect.
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("cannot use the cluster's configuration: {0}")]
    Config(String),
}

impl ApiError {
    fn refusal(code: u16, mut message: String) -> Self {
        // The server's words for a kind that it does not have.
        if message.starts_with("404 page not found") {
            message = "the cluster lacks this kind; for berth's own, run `berth crds | kubectl apply -f -`".into();
        }
        Self::Status { code, message }
    }

    fn timed_out() -> Self {
        Self::Unreachable(format!("no answer in {TIMEOUT:?}"))
    }

    pub(crate) fn code(&self) -> Option<u16> {
        if let Self::Status { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether the same call may work in a moment.
    pub(crate) fn is_transient(&self) -> bool {
        self.code().is_none_or(|code| code == 429 || code >= 500)
    }
}

/// The client's own words, such as "client error (Connect)", do not say what went wrong.
pub(crate) fn root_cause(error: &kube::Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |each| each.source());
    chain.last().map_or(String::new(), ToString::to_string)
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::refusal(status.code, status.message),
            other => Self::Unreachable(root_cause(&other)),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Api {
    pub client: kube::Client,
    /// Another's token, on a client that has no credentials of its own.
    authorization: Option<HeaderValue>,
}

/// The path of a collection, in one namespace or, for an empty one, in none.
pub(crate) fn path(api_version: &str, namespace: &str, plural: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    match namespace {
        "" => format!("/{root}/{api_version}/{plural}"),
        _ => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
    }
}

pub(crate) fn pod_path(namespace: &str, name: &str) -> String {
    format!("{}/{name}", path("v1", namespace, "pods"))
}

/// In the form of a Lease's and an Event's times.
pub(crate) fn timestamp() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

/// A JSON patch that replaces `status`, if the object is still at this version.
pub(crate) fn status_patch(version: &Value, status: &Value) -> Value {
    serde_json::json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        {"op": "add", "path": "/status", "value": status},
    ])
}

fn unusable(error: impl ToString) -> ApiError {
    ApiError::Config(error.to_string())
}

async fn config_from(file: Kubeconfig) -> Result<kube::Config, String> {
    let options = KubeConfigOptions::default();
    let read = kube::Config::from_custom_kubeconfig(file.clone(), &options).await;
    let mut config = read.map_err(|error| error.to_string())?;
    // The URL may hold a password, so no message quotes it.
    let proxy = proxy::choose(&file, &config.cluster_url).map(|url| url.parse());
    config.proxy_url = proxy.transpose().map_err(
        |_| "the proxy's address is not a URL; check the kubeconfig's proxy-url, and HTTPS_PROXY",
    )?;
    Ok(config)
}

impl Access {
    async fn config(&self) -> Result<kube::Config, ApiError> {
        match self {
            Self::InCluster => kube::Config::incluster().map_err(unusable),
            Self::Kubeconfig(file) => {
                let named = |error: &dyn std::fmt::Display| {
                    unusable(format!("{}: {error}", file.display()))
                };
                let read = Kubeconfig::read_from(file).map_err(|error| match error {
                    KubeconfigError::ReadConfig(cause, _) => named(&cause),
                    other => named(&other),
                })?;
                config_from(read).await.map_err(|error| named(&error))
            }
        }
    }
}

impl Api {
    pub async fn connect(access: &Access) -> Result<Self, ApiError> {
        Self::with(access.config().await?)
    }

    /// To the same server, without berth's credentials.
    pub async fn anonymous(access: &Access) -> Result<Self, ApiError> {
        let mut config = access.config().await?;
        config.auth_info = Default::default();
        Self::with(config)
    }

    /// For one that is [`Self::anonymous`].
    pub fn bearing(&self, token: &str) -> Result<Self, ApiError> {
        let mut value = HeaderValue::try_from(format!("Bearer {token}")).map_err(unusable)?;
        value.set_sensitive(true);
        Ok(Self { client: self.client.clone(), authorization: Some(value) })
    }

    /// Whoever wrote it must not get to run a program here, or to send this machine's files away.
    pub async fn of_member(kubeconfig: &str) -> Result<Self, ApiError> {
        // A parser's message may quote a credential.
        let file =
            Kubeconfig::from_yaml(kubeconfig).map_err(|_| unusable("it is not a kubeconfig"))?;
        for user in file.auth_infos.iter().flat_map(|each| &each.auth_info) {
            if user.exec.is_some()
                || user.auth_provider.is_some()
                || [&user.token_file, &user.client_certificate, &user.client_key]
                    .iter()
                    .any(|path| path.is_some())
            {
                return Err(unusable(
                    "a member's kubeconfig must hold its token or key itself, and name no file or program for it",
                ));
            }
        }
        Self::with(config_from(file).await.map_err(unusable)?)
    }

    fn with(mut config: kube::Config) -> Result<Self, ApiError> {
        // A hidden retry could start a bind after the lease has run out.
        config.default_retry = false;
        Ok(Self { client: kube::Client::try_from(config).map_err(unusable)?, authorization: None })
    }

    fn request(&self, method: Method, path: &str) -> http::request::Builder {
        let request = Request::builder().method(method).uri(path);
        self.authorization
            .iter()
            .fold(request, |request, value| request.header(header::AUTHORIZATION, value))
    }

    fn request_with(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &impl Serialize,
    ) -> Result<Request<Vec<u8>>, ApiError> {
        let mut body = serde_json::to_vec(body).map_err(unusable)?;
        if body == b"null" {
            body.clear();
        }
        self.request(method, path)
            .header(header::CONTENT_TYPE, content_type)
            .body(body)
            .map_err(unusable)
    }

    pub async fn stream(&self, path: &str) -> Result<Pin<Box<dyn AsyncRead + Send>>, ApiError> {
        Ok(Box::pin(
            self.client
                .request_stream(self.request(Method::GET, path).body(Vec::new()).map_err(unusable)?)
                .await?,
        ))
    }

    pub async fn get(&self, path: &str) -> Result<Value, ApiError> {
        self.send(Method::GET, path, &Value::Null).await
    }

    /// A collection's objects, read in pages.
    pub async fn list(
        &self,
        collection: &str,
        label: Option<(&str, &str)>,
    ) -> Result<Vec<Value>, ApiError> {
        let (mut all, mut next) = (Vec::new(), None);
        loop {
            let selector = label.map(|(key, value)| ("labelSelector", format!("{key}={value}")));
            // With a limit, the API server would sift a selection in etcd and not in its cache.
            let limit = label.is_none().then(|| ("limit", "500".to_owned()));
            let query = form_urlencoded::Serializer::new(String::new())
                .extend_pairs([selector, limit, next].into_iter().flatten())
                .finish();
            let mut page = self.get(&format!("{collection}?{query}")).await?;
            if let Some(items) = page["items"].as_array_mut() {
                all.append(items);
            }
            next = berth_objects::json::given(&page["metadata"]["continue"])
                .map(|token| ("continue", token));
            if next.is_none() {
                return Ok(all);
            }
        }
    }

    /// Only the `metadata` of the objects that have this label.
    pub async fn list_metadata(
        &self,
        collection: &str,
        label: &str,
    ) -> Result<Vec<Value>, ApiError> {
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("labelSelector", label)
            .finish();
        let request = self.request(Method::GET, &format!("{collection}?{query}"));
        let partial = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
        let request = request.header(header::ACCEPT, partial).body(Vec::new()).map_err(unusable)?;
        let list: Value = self.answer_to(request).await?;
        Ok(berth_objects::json::items(&list["items"]).map(|own| own["metadata"].clone()).collect())
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<Value, ApiError> {
        self.send_as(method, path, "application/json", body).await
    }

    /// For a caller that has no use for the answer.
    pub async fn create(&self, collection: &str, object: &impl Serialize) -> Result<(), ApiError> {
        self.send_as::<IgnoredAny>(Method::POST, collection, "application/json", object)
            .await
            .map(drop)
    }

    /// Merges the object into the one of this name, or creates it if there is none.
    pub async fn merge_or_create(
        &self,
        collection: &str,
        name: &str,
        object: &Value,
    ) -> Result<(), ApiError> {
        match self.patch(&format!("{collection}/{name}"), "merge", object).await {
            Err(error) if error.code() == Some(404) => self.create(collection, object).await,
            other => other.map(drop),
        }
    }

    /// Replaces `status`, if the object is still at this version. That it has moved on or gone is no error.
    pub async fn replace_status(&self, path: &str, version: &Value, status: &Value) {
        let patch = status_patch(version, status);
        let written = match self.patch(&format!("{path}/status"), "json", &patch).await {
            // Not every version of Volcano's PodGroup has the subresource.
            Err(error) if error.code() == Some(404) && path.contains("/podgroups/") => {
                self.patch(path, "json", &patch).await
            }
            other => other,
        };
        if let Some(error) = written.err().filter(|error| !matches!(error.code(), Some(404 | 409)))
        {
            tracing::warn!("cannot write the status of {path}: {error}");
        }
    }

    /// `style` is `merge`, `strategic-merge` or `json`.
    pub async fn patch(&self, path: &str, style: &str, body: &Value) -> Result<Value, ApiError> {
        self.send_as(Method::PATCH, path, &format!("application/{style}-patch+json"), body).await
    }

    pub async fn send_as<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &impl Serialize,
    ) -> Result<T, ApiError> {
        self.answer_to(self.request_with(method, path, content_type, body)?).await
    }

    async fn answer_to<T: DeserializeOwned>(
        &self,
        request: Request<Vec<u8>>,
    ) -> Result<T, ApiError> {
        let answer = tokio::time::timeout(TIMEOUT, self.client.request_text(request)).await;
        let text = answer.map_err(|_| ApiError::timed_out())??;
        stored_json::parse(&text).map_err(|error| ApiError::Unreachable(error.to_string()))
    }
}
