//! What a simulation found. Its JSON form is a public interface; times in it are seconds.

use std::collections::{BTreeMap, HashMap, HashSet};

use berth_admission::{Admitted, HookStep};
use berth_engine::{Explanation, Node, Pod, PolicyRef, Resources, Timestamp, WHOLE_GPU_MILLI};
use berth_files::Skipped;
use berth_objects::{Estimate, GPU_RESOURCE};
use serde::{Serialize, Serializer};

use crate::clock::Simulation;
use crate::shares::{self, Moment, Tally, TenantSummary};

#[derive(Debug, Serialize)]
pub struct Report {
    pub pods: Vec<PodRecord>,
    pub summary: Summary,
    #[serde(skip)]
    pub(crate) admissions: Vec<Admitted>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PodRecord {
    pub namespace: String,
    pub name: String,
    /// The gang's name; a lone pod's own.
    pub group: String,
    pub tenant: String,
    /// From 1. A pod that is preempted gets a further record.
    pub attempt: u32,
    pub node: Option<String>,
    pub gpus: Vec<usize>,
    #[serde(serialize_with = "seconds")]
    pub submit: Timestamp,
    #[serde(serialize_with = "optional_seconds")]
    pub start: Option<Timestamp>,
    #[serde(serialize_with = "optional_seconds")]
    pub end: Option<Timestamp>,
    /// Why it was never placed, or was preempted.
    pub reason: Option<String>,
    pub preempted: bool,
    /// After admission; `cpu` is in millicores.
    #[serde(serialize_with = "by_name")]
    pub requests: Resources,
    /// Thousandths of each of its GPUs.
    pub gpu_milli: u16,
    #[serde(skip)]
    pub(crate) amounts: [u64; 3],
    pub admission: Vec<HookStep>,
    /// The last attempt to place it. `None` if admission turned it away.
    pub decision: Option<Explanation>,
    /// What it was told when it began to wait, if estimates were asked for and one was known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Box<EstimateRecord>>,
    #[serde(skip)]
    pub(crate) was_estimated: bool,
    /// Whether it was evicted for running past its time limit, and so does not run again.
    #[serde(skip)]
    pub(crate) has_overrun: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct EstimateRecord {
    #[serde(serialize_with = "seconds")]
    pub likely_start: Timestamp,
    #[serde(serialize_with = "optional_seconds")]
    pub latest_start: Option<Timestamp>,
    pub waits_behind: Option<String>,
}

impl EstimateRecord {
    /// Its times count from `start`.
    pub(crate) fn new(estimate: Estimate, start: Timestamp) -> Self {
        Self {
            likely_start: estimate.likely_start.0.saturating_sub(start),
            latest_start: estimate.latest_start.map(|own| own.0.saturating_sub(start)),
            waits_behind: estimate.waits_behind,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub seed: u64,
    pub nodes: usize,
    pub nodes_used: usize,
    pub pods: usize,
    pub placed: usize,
    pub pending: usize,
    pub refused: usize,
    pub preemptions: usize,
    /// Calls to plugins that gave no answer.
    pub failures: usize,
    pub cpu_milli: Usage,
    pub memory_bytes: Usage,
    pub gpu_milli: Usage,
    /// Of the GPUs, at the end.
    pub gpu_allocated_percent: f64,
    /// Over the groups that started.
    #[serde(serialize_with = "seconds")]
    pub mean_wait: u64,
    #[serde(serialize_with = "seconds")]
    pub longest_wait: u64,
    /// The last start or end.
    #[serde(serialize_with = "seconds")]
    pub end: Timestamp,
    pub tenants: Vec<TenantSummary>,
    pub timeline: Vec<Moment>,
    pub policies: Vec<PolicySummary>,
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct PolicySummary {
    #[serde(flatten)]
    pub reference: PolicyRef,
    pub failures: u64,
    pub last_failure: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Usage {
    pub capacity: u128,
    /// At the end.
    pub allocated: u128,
    pub peak: u128,
}

impl Usage {
    pub fn percent(&self, amount: u128) -> f64 {
        100.0 * amount as f64 / self.capacity.max(1) as f64
    }
}

pub(crate) fn seconds<S: Serializer>(ms: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    match ms % 1000 {
        0 => serializer.serialize_u64(ms / 1000),
        _ => serializer.serialize_f64(*ms as f64 / 1000.0),
    }
}

fn optional_seconds<S: Serializer>(ms: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
    match ms {
        Some(ms) => seconds(ms, serializer),
        None => serializer.serialize_none(),
    }
}

fn by_name<S: Serializer>(requests: &Resources, serializer: S) -> Result<S::Ok, S::Error> {
    BTreeMap::from_iter(requests.iter()).serialize(serializer)
}

impl PodRecord {
    pub(crate) fn new(
        pod: &Pod,
        tenant: &str,
        group: &str,
        refusal: Option<String>,
        admission: Vec<HookStep>,
    ) -> Self {
        Self {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            group: group.to_owned(),
            node: None,
            gpus: Vec::new(),
            submit: pod.created_at,
            tenant: tenant.to_owned(),
            attempt: 1,
            preempted: false,
            amounts: amounts(pod),
            start: None,
            end: None,
            reason: refusal,
            requests: pod.requests.clone(),
            gpu_milli: pod.gpus.milli_each,
            admission,
            decision: None,
            estimate: None,
            was_estimated: false,
            has_overrun: false,
        }
    }

    pub fn is_last_attempt(&self) -> bool {
        !self.preempted || self.has_overrun
    }

    /// Ends this attempt, and returns the next.
    pub(crate) fn preempt(&mut self, now: Timestamp, reason: String) -> Self {
        let (node, gpus, start, end, decision) = Default::default();
        let next = Self {
            attempt: self.attempt + 1,
            submit: now,
            node,
            gpus,
            start,
            end,
            decision,
            estimate: None,
            ..self.clone()
        };
        (self.end, self.preempted, self.reason) = (Some(now), true, Some(reason));
        next
    }
}

/// Follows the cluster's CPU, memory and GPU, in that order.
#[derive(Default)]
pub(crate) struct Meter {
    usage: [Usage; 3],
    /// What each pod counted for when it was placed, by uid. A change of its claims can change that.
    placed: HashMap<String, [u64; 3]>,
}

impl Meter {
    fn add_node(&mut self, Node { allocatable, gpus, .. }: &Node) {
        let gpus = allocatable.get(GPU_RESOURCE).max(u64::from(*gpus));
        let gpu_milli = gpus.saturating_mul(WHOLE_GPU_MILLI.into());
        self.each([allocatable.cpu_milli, allocatable.memory_bytes, gpu_milli], |usage, amount| {
            usage.capacity += amount
        });
    }

    pub fn place(&mut self, pod: &Pod) {
        self.placed.insert(pod.uid.clone(), amounts(pod));
        self.each(amounts(pod), |usage, amount| {
            usage.allocated += amount;
            usage.peak = usage.peak.max(usage.allocated);
        });
    }

    pub fn release(&mut self, pod: &Pod) {
        let placed = self.placed.remove(&pod.uid).unwrap_or_default();
        self.each(placed, |usage, amount| usage.allocated -= amount);
    }

    fn each(&mut self, amounts: [u64; 3], change: impl Fn(&mut Usage, u128)) {
        self.usage.iter_mut().zip(amounts).for_each(|(usage, amount)| change(usage, amount.into()));
    }
}

pub(crate) fn amounts(pod: &Pod) -> [u64; 3] {
    [pod.requests.cpu_milli, pod.requests.memory_bytes, pod.gpu_milli_with_claims()]
}

impl Report {
    /// With a `horizon`, the run is cut off there.
    pub(crate) fn new<'a>(
        simulation: Simulation,
        nodes: impl ExactSizeIterator<Item = &'a Node>,
        horizon: Option<Timestamp>,
    ) -> Self {
        let Simulation {
            records: mut pods,
            mut meter,
            scheduler,
            warnings,
            start,
            failures,
            admissions,
            ..
        } = simulation;
        let (node_count, policies) = (nodes.len(), scheduler.policies());
        // The engine's copy of a node also offers its DRA devices.
        let inventory = scheduler.engine().inventory();
        for node in nodes {
            let counted = inventory.id_of(&node.name).and_then(|id| inventory.get(id));
            meter.add_node(counted.map_or(node, |on| &on.node));
        }
        let [cpu_milli, memory_bytes, gpu_milli] = meter.usage;
        for pod in &mut pods {
            pod.end.take_if(|end| horizon.is_some_and(|last| *end > last));
            [&mut pod.submit]
                .into_iter()
                .chain(&mut pod.start)
                .chain(&mut pod.end)
                .for_each(|time| *time = time.saturating_sub(start));
        }
        let failures = failures
            + pods
                .iter()
                .filter(|pod| pod.attempt == 1)
                .flat_map(|pod| &pod.admission)
                .filter(|step| step.failure.is_some())
                .count();
        let Tally { pods: count, placed, pending, refused, preemptions, mean_wait, longest_wait } =
            Tally::of(pods.iter());
        let end = pods
            .iter()
            .filter_map(|pod| pod.end.or(pod.start))
            .chain(horizon.map(|last| last.saturating_sub(start)))
            .max()
            .unwrap_or(0);
        let (tenants, timeline) = shares::over_time(
            &pods,
            [cpu_milli, memory_bytes, gpu_milli].map(|each| each.capacity),
            end,
        );
        let policies = policies.iter().map(|active| {
            let failures = active.failures();
            let reference = active.reference.clone();
            PolicySummary { reference, failures: failures.count, last_failure: failures.last }
        });
        let summary = Summary {
            seed: 0,
            failures,
            nodes: node_count,
            nodes_used: pods
                .iter()
                .filter_map(|pod| pod.node.as_ref())
                .collect::<HashSet<_>>()
                .len(),
            pods: count,
            placed,
            pending,
            preemptions,
            refused,
            cpu_milli,
            memory_bytes,
            gpu_milli,
            gpu_allocated_percent: gpu_milli.percent(gpu_milli.allocated),
            mean_wait,
            longest_wait,
            end,
            tenants,
            timeline,
            policies: policies.collect(),
            skipped: Vec::new(),
            warnings: Vec::from_iter(warnings),
        };
        Self { pods, summary, admissions }
    }
}
