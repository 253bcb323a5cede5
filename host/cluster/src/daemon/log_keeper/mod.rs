//! Copies each rank's log from its kubelet to the store, before the kubelet removes it.
//!
//! A kubelet does that moments after a deleted pod has stopped, whatever finalizers the pod has. So
//! the log of a pod that is on its way out is followed to its end. That of a pod that ends by itself
//! is read afterwards.

mod copy;
mod stamps;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_logs::{BETWEEN_PRUNINGS, JobKey, LogId, LogStore};
use berth_objects::Time;
use berth_objects::json::{items, text};
use berth_tasks::log_key;
use parking_lot::{Condvar, Mutex};
use serde_json::Value;
use tokio::sync::{Notify, Semaphore};

use super::Shared;
use crate::api::pod_path;

/// Of pods that have ended and stay. Those that are going cannot wait their turn.
const CALM_COPIES_AT_ONCE: usize = 8;
const WRITES_AT_ONCE: usize = 8;
/// A node that is down must not keep a Task's pods from being deleted.
const WAIT_BEFORE_DELETION: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_secs(1);
/// A new leader leaves older logs alone, as they may have been pruned on purpose.
const MAX_CATCH_UP_MS: u64 = 86_400_000;

/// The log of a rank whose first container has started.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RankLog {
    pod_uid: String,
    job: JobKey,
    id: LogId,
    path: String,
    ended_at: Option<Time>,
    is_going: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CopyState {
    Due,
    Opening,
    /// Deleting the pod can no longer lose it.
    Secured,
    Done,
}

pub(super) struct LogKeeper {
    pub store: LogStore,
    /// By the pod's uid.
    logs: Mutex<HashMap<String, (RankLog, CopyState)>>,
    has_progressed: Condvar,
    has_work: Notify,
    writes: Semaphore,
}

impl RankLog {
    fn of(pod: &Value, is_going: bool) -> Option<Self> {
        let (metadata, container) = (&pod["metadata"], &pod["spec"]["containers"][0]["name"]);
        let statuses = &pod["status"]["containerStatuses"];
        let state = &items(statuses).find(|each| each["name"] == *container)?["state"];
        let ended_at = Time::of(&state["terminated"]["finishedAt"]);
        if ended_at.is_none() && !(is_going && state["running"].is_object()) {
            return None;
        }
        let (job, id) = log_key(pod)?;
        let path = format!(
            "{}/log?timestamps=true&follow={}&container={}",
            pod_path(job.namespace(), &text(&metadata["name"])),
            ended_at.is_none(),
            text(container)
        );
        Some(Self { pod_uid: text(&metadata["uid"]), job, id, path, ended_at, is_going })
    }

    /// `None` unless the pod has ended, or is being deleted.
    pub fn if_due(pod: &Value) -> Option<Self> {
        let is_recent = |at: Time| Time(berth_policy::now()).ms_since(at) < MAX_CATCH_UP_MS;
        Self::of(pod, !pod["metadata"]["deletionTimestamp"].is_null())
            .filter(|log| log.ended_at.is_none_or(is_recent))
    }
}

impl LogKeeper {
    pub fn new(store: LogStore) -> Self {
        let (logs, has_progressed, has_work) = Default::default();
        Self { store, logs, has_progressed, has_work, writes: Semaphore::new(WRITES_AT_ONCE) }
    }

    pub fn note(&self, log: RankLog) {
        let mut logs = self.logs.lock();
        let (known, _) = logs.entry(log.pod_uid.clone()).or_insert((log.clone(), CopyState::Due));
        *known = RankLog { is_going: known.is_going || log.is_going, ..log };
        self.has_work.notify_one();
    }

    pub fn pod_is_gone(&self, uid: &str) {
        self.logs.lock().remove(uid);
        self.has_progressed.notify_all();
    }

    /// For pods that berth is about to delete.
    pub fn secure(&self, pods: &[&Value]) {
        let going = Vec::from_iter(pods.iter().filter_map(|pod| RankLog::of(pod, true)));
        going.iter().cloned().for_each(|log| self.note(log));
        let is_at_risk = |logs: &mut HashMap<String, (RankLog, CopyState)>| {
            let mut known = going.iter().filter_map(|log| logs.get(&log.pod_uid));
            known.any(|(_, progress)| *progress < CopyState::Secured)
        };
        self.has_progressed.wait_while_for(&mut self.logs.lock(), is_at_risk, WAIT_BEFORE_DELETION);
    }

    /// Returns whether the pod is still there.
    fn advance(&self, log: &RankLog, progress: CopyState) -> bool {
        let mut logs = self.logs.lock();
        let known = logs.get_mut(&log.pod_uid).map(|(_, own)| *own = progress);
        self.has_progressed.notify_all();
        self.has_work.notify_one();
        known.is_some()
    }

    fn take_due(&self) -> Vec<RankLog> {
        let (mut logs, mut due) = (self.logs.lock(), Vec::new());
        let is_under_way =
            |progress: &CopyState| matches!(progress, CopyState::Opening | CopyState::Secured);
        let mut calm =
            logs.values().filter(|(log, own)| !log.is_going && is_under_way(own)).count();
        for (log, progress) in logs.values_mut() {
            if *progress == CopyState::Due && (log.is_going || calm < CALM_COPIES_AT_ONCE) {
                calm += usize::from(!log.is_going);
                *progress = CopyState::Opening;
                due.push(log.clone());
            }
        }
        due
    }
}

/// Only the leader copies and prunes.
pub(super) async fn run(shared: Arc<Shared>, keeper: Arc<LogKeeper>) {
    let mut pruned_at: Option<Instant> = None;
    let mut leads_since = Time(berth_policy::now());
    let max_age = Duration::from_millis(keeper.store.retention().max_age_ms);
    loop {
        tokio::time::timeout(TICK, keeper.has_work.notified()).await.ok();
        if shared.state.lock().acting_term().is_none() {
            leads_since = Time(berth_policy::now());
            continue;
        }
        for log in keeper.take_due() {
            tokio::spawn(copy::run(shared.clone(), keeper.clone(), log, leads_since));
        }
        if pruned_at.is_none_or(|at| at.elapsed() > BETWEEN_PRUNINGS.min(max_age)) {
            pruned_at = Some(Instant::now());
            let store = keeper.store.clone();
            tokio::task::spawn_blocking(move || {
                if let Err(error) = store.prune(Time(berth_policy::now())) {
                    tracing::warn!("cannot remove old logs: {error}");
                }
            });
        }
    }
}
