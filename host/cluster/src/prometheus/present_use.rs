//! What every pod uses at the moment, for the bill.

use berth_accounting::Samples;
use berth_engine::GPU_RESOURCE;
use berth_objects::json::{given, items};
use serde_json::json;

use super::{Prometheus, sample};

impl Prometheus {
    /// A resource whose query fails is left out, since the bill does not depend on it.
    pub async fn present_use(&self) -> Samples {
        let labels =
            self.config.labels.iter().map(|(key, value)| format!(",{key}={}", json!(value)));
        let own = String::from_iter(labels);
        let by_pod = |series: String| format!("sum by (namespace, pod) ({series})");
        // Several scrape jobs may have the same container.
        let once =
            |series: String| by_pod(format!("max by (namespace, pod, container) ({series})"));
        let containers = format!(r#"container!="",container!="POD"{own}"#);
        // Prometheus renames the labels of NVIDIA's exporter unless it is told to honour them.
        let gpus = format!(
            r#"label_replace(label_replace(DCGM_FI_DEV_GPU_UTIL{{UUID!=""{own}}}, "pod", "$1", "exported_pod", "(.+)"), "namespace", "$1", "exported_namespace", "(.+)")"#
        );
        let queries = [
            ("cpu", once(format!("rate(container_cpu_usage_seconds_total{{{containers}}}[5m])"))),
            (
                "memory",
                once(format!("container_memory_working_set_bytes{{{containers}}}")) + " / 2^30",
            ),
            (GPU_RESOURCE, by_pod(gpus) + " / 100"),
        ];
        let mut samples = Samples::new();
        for (resource, query) in queries {
            let Ok(result) = self.instant(&query).await else { continue };
            for series in items(&result) {
                let pod =
                    given(&series["metric"]["namespace"]).zip(given(&series["metric"]["pod"]));
                if let Some((pod, (_, used))) = pod.zip(sample(&series["value"])) {
                    samples.entry(pod).or_default().push((resource, used));
                }
            }
        }
        samples
    }
}
