//! Queries Prometheus: for facts, and for a container's peaks in the kubelet's series.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use berth_objects::json::items;
use berth_objects::usage::{Amounts, Span};
use futures_util::AsyncReadExt;
use http::{Request, Uri};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: u64 = 32 << 20;
/// Of a longer run, the CPU samples of only this last part are fetched.
const MAX_CPU_RANGE_MS: u64 = 7 * 86_400_000;

#[derive(Clone, Debug)]
pub struct PrometheusConfig {
    pub url: Uri,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// Labels that this cluster's series have.
    pub labels: Vec<(String, String)>,
    /// From a run's end until its last samples can be expected.
    pub delay: Duration,
}

pub(crate) struct Prometheus {
    /// It serves any HTTP API: it adds the base path, and reads the token file anew as it changes.
    client: kube::Client,
    pub config: PrometheusConfig,
}

impl Prometheus {
    pub fn new(config: PrometheusConfig) -> io::Result<Self> {
        let unusable = |error: &dyn std::fmt::Display| {
            io::Error::other(format!("cannot use Prometheus: {error}"))
        };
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
        Ok(Self { client: client.try_into().map_err(|error| unusable(&error))?, config })
    }

    pub async fn probe(&self) -> Result<(), String> {
        self.query("vector(1)", None, PROBE_TIMEOUT).await.map(drop)
    }

    /// The `result` of a query at this moment.
    pub async fn instant(&self, query: &str) -> Result<Value, String> {
        self.query(query, None, 2 * PROBE_TIMEOUT).await
    }

    pub async fn peaks(
        &self,
        namespace: &str,
        pod: &str,
        container: &str,
        span: Span,
    ) -> Result<Amounts, String> {
        let own = [("namespace", namespace), ("pod", pod), ("container", container)];
        let labels =
            own.into_iter().chain(self.config.labels.iter().map(|(key, value)| (&**key, &**value)));
        // A JSON string is a PromQL string too.
        let selector =
            Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", json!(value)))).join(",");
        // A pod's times are cut to whole seconds.
        let (end, range) = (Some(span.end + 1000), span.end.saturating_sub(span.start) + 1001);
        let memory = format!(
            "max(max_over_time(container_memory_working_set_bytes{{{selector}}}[{range}ms]))"
        );
        let cpu = format!(
            "container_cpu_usage_seconds_total{{{selector}}}[{}ms]",
            range.min(MAX_CPU_RANGE_MS)
        );
        let memory = sample(&self.query(&memory, end, TIMEOUT).await?[0]["value"])
            .map_or(0.0, |(_, bytes)| bytes);
        Ok(Amounts::measured(
            peak_rate_milli(&self.query(&cpu, end, TIMEOUT).await?),
            memory.min(2f64.powi(62)) as u64,
        ))
    }

    async fn query(
        &self,
        query: &str,
        at_ms: Option<u64>,
        timeout: Duration,
    ) -> Result<Value, String> {
        let time = at_ms.map(|at| ("time", format!("{}.{:03}", at / 1000, at % 1000)));
        let parameters = form_urlencoded::Serializer::new(String::new())
            .append_pair("query", query)
            .extend_pairs(time)
            .finish();
        let fetch = async {
            let request = Request::get(format!("/api/v1/query?{parameters}"))
                .body(Vec::new())
                .map_err(io::Error::other)?;
            let (body, mut bytes) =
                (self.client.request_stream(request).await.map_err(described)?, Vec::new());
            std::pin::pin!(body).take(MAX_ANSWER_BYTES + 1).read_to_end(&mut bytes).await?;
            if bytes.len() as u64 > MAX_ANSWER_BYTES {
                let limit = MAX_ANSWER_BYTES >> 20;
                return Err(io::Error::other(format!(
                    "its answer is over the limit of {limit} MiB; ask for fewer series or labels"
                )));
            }
            Ok::<Value, io::Error>(serde_json::from_slice(&bytes)?)
        };
        match tokio::time::timeout(timeout, fetch).await {
            Ok(Ok(answer)) if answer["status"] == "success" => Ok(answer["data"]["result"].clone()),
            Ok(Ok(_)) => Err("its answer is not that of Prometheus' query API".into()),
            Ok(Err(error)) => Err(format!("{:.300}", error.to_string())),
            Err(_) => Err(format!("no answer in {timeout:?}")),
        }
    }
}

fn described(error: kube::Error) -> io::Error {
    io::Error::other(match error {
        kube::Error::Api(status) => format!("status {}: {}", status.code, status.message.trim()),
        other => {
            std::iter::successors(Some(&other as &dyn std::error::Error), |each| each.source())
                .last()
                .map_or(String::new(), ToString::to_string)
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peak_is_the_steepest_rise_of_any_series_across_restarts_and_gaps() {
        let first = json!([[0, "100"], [10, "105"], [20, "NaN"], [30, "0"], [40, "12"]]);
        assert_eq!(
            peak_rate_milli(&json!([{"values": first}, {"values": [[0, "0"], [1, "1"]]}])),
            1200
        );
        assert_eq!(peak_rate_milli(&json!([{"values": [[0, "5"], [10, "5"]]}])), 1);
        assert_eq!(peak_rate_milli(&json!([{"values": [[0, "5"]]}, {"values": 7}])), 0);
    }
}
