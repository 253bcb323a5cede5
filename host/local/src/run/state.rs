//! What a supervisor reports, and what it can be asked.

use berth_engine::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PodState {
    pub phase: Phase,
    /// Why berth ended the pod, if it did.
    pub reason: Option<String>,
    pub started_at: Timestamp,
    /// In the plan's order.
    pub containers: Vec<ContainerState>,
}

impl PodState {
    pub fn is_starting(&self) -> bool {
        self.containers
            .iter()
            .any(|each| matches!(each.status, Status::Running { is_starting: true, .. }))
    }

    pub fn has_processes(&self) -> bool {
        self.containers.iter().any(|container| matches!(container.status, Status::Running { .. }))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl Phase {
    /// A pod gets here only once all its processes are gone.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ContainerState {
    pub status: Status,
    /// Also the number of its current run and log.
    pub restarts: u32,
    pub previous: Option<Ended>,
    /// Its last few runs that count as usage, for the daemon to record.
    #[serde(default)]
    pub readings: Vec<super::Reading>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Status {
    #[default]
    NotStarted,
    Running {
        started_at: Timestamp,
        /// Whether it has passed its startup probe, if it has one.
        ready: bool,
        /// Its first process, for a later supervisor to clean up after this one.
        leader: Option<ProcessId>,
        /// Its start is on record, and has yet to be tried.
        #[serde(default)]
        is_starting: bool,
    },
    /// It will run again.
    BackingOff(Ended),
    Ended(Ended),
}

/// A pid alone may have been given to another process since.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProcessId {
    pub pid: i32,
    pub start_seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ended {
    /// 128 plus the signal's number, if one ended it.
    pub exit_code: i32,
    pub reason: String,
    pub message: Option<String>,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stop {
    /// The pod's own grace period if `None`.
    pub grace_seconds: Option<u64>,
    /// Whether the pod goes on later as its restart policy allows, as it does when berth restarts.
    pub resumable: bool,
}
