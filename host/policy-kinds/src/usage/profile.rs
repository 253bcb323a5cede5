//! `UsageProfile`: the last runs of one workload's containers.

use std::collections::BTreeMap;

use berth_engine::{Labels, Timestamp, stable_hash};
use berth_objects::{
    API_VERSION, FieldError, Kind, Metadata, Quantities, Requirements, decode, schema,
};
use berth_quantity::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Sample;

/// For each container.
pub const MAX_RUNS: usize = 100;
pub(crate) const MAX_CONTAINERS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UsageProfile {
    #[serde(skip)]
    pub namespace: String,
    #[serde(skip)]
    pub name: String,
    /// Empty for a profile that a cluster has not stored.
    #[serde(skip)]
    pub resource_version: String,
    /// The workload whose usage this is: the Kind/name of its pods' owner, or the key=value of a
    /// label that they share.
    pub workload: String,
    /// The labels of the workload's latest pod, which decide which policies match.
    #[serde(default)]
    pub pod_labels: Labels,
    /// The usage history of each of the workload's containers.
    #[serde(default)]
    #[schemars(length(max = MAX_CONTAINERS))]
    pub containers: Vec<ContainerUsage>,
    /// The object's status.
    #[serde(skip)]
    pub advice: Advice,
}

/// What the sizing policies would give the next run.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Advice {
    /// The requests and limits that the sizing policies would give each container now, by the
    /// container's name.
    pub advised: BTreeMap<String, Requirements>,
    /// The sizing policies that the advice comes from.
    pub policies: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContainerUsage {
    /// The container's name.
    pub name: String,
    /// The container's requests and limits in the latest pod, before any policy sized it.
    #[serde(default)]
    pub asked: Requirements,
    /// The container's latest runs, oldest first. A service gives one run for each --usage-period.
    #[serde(default)]
    #[schemars(length(max = MAX_RUNS))]
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Run {
    /// An identifier that keeps the run from being recorded twice.
    #[serde(default)]
    pub id: String,
    /// When the run ended.
    #[schemars(with = "berth_objects::Time")]
    pub ended_at: jiff::Timestamp,
    /// How long the run lasted, in milliseconds.
    #[serde(default)]
    pub duration_ms: u64,
    /// The container's requests during the run.
    #[serde(default)]
    pub requests: Amounts,
    /// The container's limits during the run.
    #[serde(default)]
    pub limits: Amounts,
    /// The most CPU and memory that the container used during the run.
    pub peak: Amounts,
    /// Whether the container was killed or evicted for lack of memory; false by default.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub out_of_memory: bool,
}

// A struct is far smaller than a map, and there are three for every run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Amounts {
    /// An amount of CPU, such as 2 or 500m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::Quantity>")]
    pub cpu: Option<Quantity>,
    /// An amount of memory, such as 4Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::Quantity>")]
    pub memory: Option<Quantity>,
}

impl Amounts {
    /// Zero is an empty reading.
    pub fn measured(cpu_milli: u64, memory_bytes: u64) -> Self {
        let reading = |name, amount| (amount > 0).then(|| Quantity::from_amount(name, amount));
        Self { cpu: reading("cpu", cpu_milli), memory: reading("memory", memory_bytes) }
    }

    pub fn of(all: &Quantities) -> Self {
        Self { cpu: all.get("cpu").copied(), memory: all.get("memory").copied() }
    }

    pub fn iter(self) -> impl Iterator<Item = (&'static str, Quantity)> {
        [("cpu", self.cpu), ("memory", self.memory)]
            .into_iter()
            .filter_map(|(name, amount)| Some((name, amount?)))
    }
}

impl Run {
    pub fn end(&self) -> Timestamp {
        self.ended_at.as_millisecond().max(0) as Timestamp
    }
}

impl UsageProfile {
    pub fn new(namespace: &str, workload: &str) -> Self {
        let plain = workload.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let readable = plain[..plain.len().min(52)].trim_matches('-');
        Self {
            namespace: namespace.to_owned(),
            name: format!("{readable}-{:010x}", stable_hash(0, workload) >> 24),
            workload: workload.to_owned(),
            ..Self::default()
        }
    }

    pub fn parse(object: &Value) -> Result<Self, FieldError> {
        let metadata = Metadata::of(object)?;
        let mut spec: Self = decode(&object["spec"]).map_err(|error| error.under("spec"))?;
        if spec.containers.len() > MAX_CONTAINERS
            || spec.containers.iter().any(|each| each.runs.len() > MAX_RUNS)
        {
            let problem =
                format!("keep at most {MAX_CONTAINERS}, each with at most {MAX_RUNS} runs");
            return Err(FieldError::new("spec.containers", problem));
        }
        for each in &mut spec.containers {
            each.runs.sort_by_key(|run| run.ended_at);
        }
        Ok(Self {
            namespace: metadata.namespace().to_owned(),
            name: metadata.name,
            resource_version: berth_objects::json::text(&object["metadata"]["resourceVersion"]),
            advice: decode(&object["status"]).unwrap_or_default(),
            ..spec
        })
    }

    pub fn object(&self) -> Value {
        let mut metadata = json!({"namespace": self.namespace, "name": self.name});
        if !self.resource_version.is_empty() {
            metadata["resourceVersion"] = self.resource_version.as_str().into();
        }
        json!({"apiVersion": API_VERSION, "kind": Kind::UsageProfile.name(), "metadata": metadata, "spec": self, "status": self.advice})
    }

    /// `namespace/name`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn last_end(&self) -> Timestamp {
        self.containers.iter().filter_map(|each| each.runs.last()).map(Run::end).max().unwrap_or(0)
    }

    /// Whether this run is recorded, or is too old to be any more.
    pub fn is_past(&self, container: &str, id: &str, end: Timestamp) -> bool {
        self.containers.iter().find(|each| each.name == container).is_some_and(
            |ContainerUsage { runs, .. }| {
                runs.iter().any(|run| run.id == id)
                    || (runs.len() >= MAX_RUNS && end <= runs[0].end())
            },
        )
    }

    pub fn record(&mut self, Sample { pod_labels, container, asked, run }: Sample) {
        if self.is_past(&container, &run.id, run.end()) {
            return;
        }
        if run.end() >= self.last_end() {
            self.pod_labels = pod_labels;
        }
        let at =
            self.containers.iter().position(|each| each.name == container).unwrap_or_else(|| {
                if self.containers.len() == MAX_CONTAINERS {
                    let stalest = (0..MAX_CONTAINERS)
                        .min_by_key(|at| self.containers[*at].runs.last().map(Run::end));
                    self.containers.remove(stalest.unwrap_or(0));
                }
                self.containers
                    .push(ContainerUsage { name: container, ..ContainerUsage::default() });
                self.containers.len() - 1
            });
        let usage = &mut self.containers[at];
        let place = usage.runs.partition_point(|earlier| earlier.ended_at <= run.ended_at);
        if place == usage.runs.len() {
            usage.asked = asked;
        }
        usage.runs.insert(place, run);
        usage.runs.drain(..usage.runs.len().saturating_sub(MAX_RUNS));
    }

    /// A profile that this leaves without containers should be deleted.
    pub fn forget_before(&mut self, time: Timestamp) {
        self.containers.retain_mut(|each| {
            each.runs.retain(|run| run.end() >= time);
            !each.runs.is_empty()
        });
    }
}
