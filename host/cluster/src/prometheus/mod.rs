//! Queries Prometheus: for facts, and for a container's peaks in the kubelet's series.

mod headers;
mod present_use;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use berth_objects::json::{items, text};
use berth_policy_kinds::usage::{Amounts, Span};
use futures_util::AsyncReadExt;
use http::{Request, Uri};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

pub use self::headers::Header;

const TIMEOUT: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const BETWEEN_LOGGED_WARNINGS: Duration = Duration::from_secs(300);
const MAX_ANSWER_BYTES: u64 = 32 << 20;
/// Of a longer run, the CPU samples of only this last part are fetched.
const MAX_CPU_RANGE_MS: u64 = 7 * 86_400_000;

#[derive(Clone, Debug, Default)]
pub struct PrometheusConfig {
    pub url: Uri,
    pub token_file: Option<PathBuf>,
    pub basic_auth: Option<BasicAuth>,
    pub headers: Vec<Header>,
    /// More headers, one on each line, for those that are secret.
    pub headers_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// Labels that this cluster's series have.
    pub labels: Vec<(String, String)>,
    /// From a run's end until its last samples can be expected.
    pub delay: Duration,
}

#[derive(Clone, Debug)]
pub struct BasicAuth {
    pub username: String,
    pub password_file: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum QueryError {
    /// Series may be missing from it, as when Thanos cannot reach one of its stores.
    #[error("its answer may be partial: {0}")]
    Partial(String),
    #[error("{0}")]
    Failed(String),
}

/// What a successful query gives.
struct Answer {
    result: Value,
    /// The first warning. Thanos and Prometheus' remote read report missing data this way.
    warning: Option<String>,
}

pub(crate) struct Prometheus {
    /// It serves any HTTP API: it adds the base path, and reads the token file anew as it changes.
    client: kube::Client,
    pub config: PrometheusConfig,
    /// A fact is read every few seconds, and its warning should not fill the log.
    warning_logged_at: Mutex<Option<Instant>>,
}

impl Prometheus {
    pub fn new(config: PrometheusConfig) -> io::Result<Self> {
        let unusable = |error: &dyn std::fmt::Display| {
            io::Error::other(format!("cannot use Prometheus: {error}"))
        };
        headers::for_query(&config).map_err(|problem| unusable(&problem))?;
        let mut client = kube::Config::new(config.url.clone());
        client.default_retry = false;
        client.auth_info.token_file =
            config.token_file.as_ref().map(|file| file.display().to_string());
        // Otherwise it wants the system's certificates, which a small image may lack.
        client.root_cert = (config.url.scheme_str() == Some("http")).then(Vec::new);
        if let Some(file) = &config.ca_file {
            let pem = fs::read(file)
                .map_err(|error| unusable(&format!("{}: {error}", file.display())))?;
            let roots = CertificateDer::pem_slice_iter(&pem).flatten().map(|each| each.to_vec());
            client.root_cert = Some(roots.collect());
        }
        let client = client.try_into().map_err(|error| unusable(&error))?;
        Ok(Self { client, config, warning_logged_at: Mutex::default() })
    }

    pub async fn probe(&self) -> Result<(), QueryError> {
        match self.query(&[("query", "vector(1)")], PROBE_TIMEOUT).await {
            Ok(_) | Err(QueryError::Partial(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The `result` of a fact's query at this moment.
    pub async fn instant(&self, query: &str) -> Result<Value, QueryError> {
        let timeout = 2 * PROBE_TIMEOUT;
        let answer = self.query(&[("query", query)], timeout).await?;
        let Some(warning) = answer.warning else { return Ok(answer.result) };
        // PromQL also warns of harmless things in a query, such as the rate of a gauge. Thanos tells
        // the two apart when it is forbidden to answer in part. The first query goes without that
        // parameter, which is no part of Prometheus' own API.
        let strict = [("query", query), ("partial_response", "false")];
        let Ok(answer) = self.query(&strict, timeout).await else {
            return Err(QueryError::Partial(warning));
        };
        if let Some(warning) = answer.warning {
            self.log_warning(query, &warning);
        }
        Ok(answer.result)
    }

    fn log_warning(&self, query: &str, warning: &str) {
        let mut logged_at = self.warning_logged_at.lock();
        if logged_at.is_none_or(|at| at.elapsed() >= BETWEEN_LOGGED_WARNINGS) {
            *logged_at = Some(Instant::now());
            tracing::warn!(query, "Prometheus warns about a fact's query: {warning}");
        }
    }

    /// Any warning is an error here: the missing samples may hold the peak, and a run is read once.
    pub async fn peaks(
        &self,
        namespace: &str,
        pod: &str,
        container: &str,
        span: Span,
    ) -> Result<Amounts, QueryError> {
        let selector = self.selector(namespace, pod, container);
        // A pod's times are cut to whole seconds.
        let end_ms = span.end + 1000;
        let range = span.end.saturating_sub(span.start) + 1001;
        let memory = format!(
            "max(max_over_time(container_memory_working_set_bytes{{{selector}}}[{range}ms]))"
        );
        let cpu = format!(
            "container_cpu_usage_seconds_total{{{selector}}}[{}ms]",
            range.min(MAX_CPU_RANGE_MS)
        );
        let memory = self.complete_result(&memory, end_ms).await?;
        let cpu = self.complete_result(&cpu, end_ms).await?;
        let memory_bytes = sample(&memory[0]["value"]).map_or(0.0, |(_, bytes)| bytes);
        Ok(Amounts::measured(peak_rate_milli(&cpu), memory_bytes.min(2f64.powi(62)) as u64))
    }

    /// In bytes: the most in the last two minutes. `None` if there is no sample as recent, or no whole answer.
    pub async fn memory_now(&self, namespace: &str, pod: &str, container: &str) -> Option<u64> {
        let selector = self.selector(namespace, pod, container);
        let query =
            format!("max(max_over_time(container_memory_working_set_bytes{{{selector}}}[2m]))");
        let result = self.complete_result(&query, berth_policy::now()).await.ok()?;
        sample(&result[0]["value"])
            .map(|(_, bytes)| bytes.min(2f64.powi(62)) as u64)
            .filter(|bytes| *bytes > 0)
    }

    fn selector(&self, namespace: &str, pod: &str, container: &str) -> String {
        let own = [("namespace", namespace), ("pod", pod), ("container", container)];
        let labels =
            own.into_iter().chain(self.config.labels.iter().map(|(key, value)| (&**key, &**value)));
        // A JSON string is a PromQL string too.
        Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", json!(value)))).join(",")
    }

    async fn complete_result(&self, query: &str, at_ms: u64) -> Result<Value, QueryError> {
        let time = format!("{}.{:03}", at_ms / 1000, at_ms % 1000);
        let answer = self.query(&[("query", query), ("time", &time)], TIMEOUT).await?;
        match answer.warning {
            Some(warning) => Err(QueryError::Partial(warning)),
            None => Ok(answer.result),
        }
    }

    async fn query(
        &self,
        parameters: &[(&str, &str)],
        timeout: Duration,
    ) -> Result<Answer, QueryError> {
        let body = tokio::time::timeout(timeout, self.fetch(parameters))
            .await
            .map_err(|_| QueryError::Failed(format!("no answer in {timeout:?}")))?
            .map_err(|error| QueryError::Failed(format!("{:.300}", error.to_string())))?;
        if body["status"] != "success" {
            return Err(QueryError::Failed(
                "its answer is not that of Prometheus' query API; check --prometheus-url".into(),
            ));
        }
        // VictoriaMetrics has a field of its own for this.
        if body["isPartial"] == true {
            return Err(QueryError::Partial("a storage node did not answer".into()));
        }
        let warning = items(&body["warnings"]).next().map(|first| format!("{:.300}", text(first)));
        Ok(Answer { result: body["data"]["result"].clone(), warning })
    }

    async fn fetch(&self, parameters: &[(&str, &str)]) -> io::Result<Value> {
        let parameters =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        let mut request = Request::get(format!("/api/v1/query?{parameters}"))
            .body(Vec::new())
            .map_err(io::Error::other)?;
        *request.headers_mut() = headers::for_query(&self.config).map_err(io::Error::other)?;
        let body = self.client.request_stream(request).await.map_err(described)?;
        let mut bytes = Vec::new();
        // `read_to_end` would clear all of its spare room again for each chunk that arrives.
        futures_util::io::copy_buf(body.take(MAX_ANSWER_BYTES + 1), &mut bytes).await?;
        if bytes.len() as u64 > MAX_ANSWER_BYTES {
            let limit = MAX_ANSWER_BYTES >> 20;
            return Err(io::Error::other(format!(
                "its answer is over the limit of {limit} MiB; ask for fewer series or labels"
            )));
        }
        Ok(serde_json::from_slice(&bytes)?)
    }
}

fn described(error: kube::Error) -> io::Error {
    io::Error::other(match error {
        kube::Error::Api(status) => format!("status {}: {}", status.code, status.message.trim()),
        other => crate::api::root_cause(&other),
    })
}

/// Seconds, and a finite value.
fn sample(pair: &Value) -> Option<(f64, f64)> {
    Some((
        pair[0].as_f64()?,
        pair[1].as_str()?.parse().ok().filter(|value: &f64| value.is_finite())?,
    ))
}

/// The steepest rise between two samples. `rate` would average it away, and finds nothing in a short run.
fn peak_rate_milli(series: &Value) -> u64 {
    let rates = items(series).flat_map(|each| {
        let samples: Vec<(f64, f64)> = items(&each["values"]).filter_map(sample).collect();
        let steps = samples.windows(2).map(|pair| (pair[1].0 - pair[0].0, pair[1].1 - pair[0].1));
        // A fall is a restart. An idle stretch is a reading, and so not zero.
        let rising = steps.filter(|(seconds, used)| *seconds > 0.0 && *used >= 0.0);
        Vec::from_iter(
            rising.map(|(seconds, used)| {
                ((1000.0 * used / seconds).round() as u64).clamp(1, 1 << 40)
            }),
        )
    });
    rates.max().unwrap_or(0)
}
