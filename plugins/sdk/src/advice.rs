//! The hooks that predict run times, order the queue and put a cost on victims.

use crate::bindings::{types, victim_cost};
use crate::{Assignment, Context, Nodes, PastRun, Plugin, Pod};

/// Pods that wait to start together: a gang, or a pod by itself.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct WaitingWorkload {
    /// Its first pod, whose `gang_size` says how many there are.
    pub pod: Pod,
    /// Thousandths of a core for all its pods together.
    pub cpu_milli: u64,
    /// Bytes of memory for all its pods together.
    pub memory_bytes: u64,
    /// Thousandths of a GPU for all its pods together.
    pub gpu_milli: u64,
    /// When it began to wait, in Unix milliseconds.
    pub created_at: u64,
    /// Up to 16 runs in its namespace with the same [`Pod::user`], the latest first.
    pub runs_of_user: Vec<PastRun>,
    /// Up to 16 runs in its namespace with the same [`Pod::workload`], the latest first.
    pub runs_of_workload: Vec<PastRun>,
    /// How long it will probably run: by [`Predict`] once that has answered, and else by the host.
    pub predicted_ms: Option<u64>,
}

impl WaitingWorkload {
    /// As many such pods as their `gang_size`, with no past, for tests.
    pub fn of(pod: Pod) -> Self {
        let count = u64::from(pod.gang_size);
        Self {
            cpu_milli: count * pod.requests.cpu_milli,
            memory_bytes: count * pod.requests.memory_bytes,
            gpu_milli: count * pod.gpu_milli(),
            created_at: 0,
            runs_of_user: Vec::new(),
            runs_of_workload: Vec::new(),
            predicted_ms: pod.time_limit_ms(),
            pod,
        }
    }
}

/// A running pod that could make way.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Victim {
    /// The pod.
    pub pod: Pod,
    /// The id of its node.
    pub node: u32,
    /// When it was placed, in Unix milliseconds.
    pub since: u64,
}

impl Victim {
    /// A pod on node 0, for tests.
    pub fn new(pod: Pod, since: u64) -> Self {
        Self { pod, node: 0, since }
    }
}

/// Says how long a workload will run. Only the platform's policies may.
pub trait Predict: Plugin {
    /// In milliseconds. With `None`, the host's own prediction stands.
    fn predict(&self, context: &Context, workload: &WaitingWorkload) -> Option<u64>;
}

/// Orders the waiting workloads of one tenant and priority.
pub trait OrderQueue: Plugin {
    /// The workload goes as if it had been created this many milliseconds later, up to `max_delay_ms`.
    fn delay(
        &self,
        context: &Context,
        workload: &WaitingWorkload,
        max_delay_ms: u64,
        nodes: &Nodes,
    ) -> u64;
}

/// Says what is lost if a pod is evicted or moved. Only the platform's policies may.
pub trait VictimCost: Plugin {
    /// In any one unit. Among victims that are equally fit to go, the cheapest go.
    fn cost(&self, context: &Context, waiting: &Pod, victim: &Victim, nodes: &Nodes) -> u64;
}

impl From<types::WaitingWorkload> for WaitingWorkload {
    fn from(given: types::WaitingWorkload) -> Self {
        Self {
            pod: given.pod.into(),
            cpu_milli: given.cpu_milli,
            memory_bytes: given.memory_bytes,
            gpu_milli: given.gpu_milli,
            created_at: given.created_at,
            runs_of_user: given.runs_of_user,
            runs_of_workload: given.runs_of_workload,
            predicted_ms: given.predicted_ms,
        }
    }
}

impl From<victim_cost::Victim> for Victim {
    fn from(given: victim_cost::Victim) -> Self {
        let Assignment { pod, node, .. } = given.assignment.into();
        Self { pod, node, since: given.since }
    }
}
