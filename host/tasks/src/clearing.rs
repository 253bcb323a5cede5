//! Ends and removes what an attempt has left, and in the end the Task itself.

use berth_objects::{Kind, Time};
use berth_task_kinds::task::{CleanPodPolicy, Phase, owning_task};
use serde_json::json;

use crate::history::{TaskRecord, record_name};
use crate::ranks::RankPod;
use crate::reconcile::{LOOK_AGAIN_MS, Reconciler};
use crate::status_machine::{LINGER_MS, StatusMachine};
use crate::{BackendError, Resource};

/// Somebody may have deleted it.
const WAIT_FOR_RECORD_MS: u64 = 60_000;
/// Beyond a pod's grace period, for its kubelet to end it in place.
const WAIT_FOR_KUBELET_MS: u64 = 60_000;
const RETRY_REFUSALS_MS: u64 = 15_000;
/// On a pod that is being ended in place: since when.
const TOLD_TO_END_ANNOTATION: &str = "berth.dev/told-to-end";

impl Reconciler<'_> {
    pub(crate) fn clean_up(&self) -> CleanPodPolicy {
        let (status, spec) = (&self.machine.status, &self.machine.task.spec);
        let was_told_to_end =
            spec.stop || status.phase == Phase::Stopped || status.reason == "DeadlineExceeded";
        match spec.clean_pod_policy {
            _ if status.reason == "LaunchFailed" => CleanPodPolicy::All,
            _ if !status.phase.is_final() => CleanPodPolicy::Running,
            CleanPodPolicy::None if was_told_to_end => CleanPodPolicy::Running,
            // A role's pods would never end, and a waiting worker would start.
            CleanPodPolicy::None if spec.is_elastic() || !spec.roles.is_empty() => {
                CleanPodPolicy::Running
            }
            policy => policy,
        }
    }

    pub(crate) fn clear(&self, policy: CleanPodPolicy) -> Result<(), BackendError> {
        let task = self.machine.task;
        self.clear_pods(policy)?;
        for resource in Resource::launched_by(task) {
            let name = match (resource, policy) {
                (Resource::STATEFUL_SET, _) => task.manager_name(),
                (Resource::SERVICE, CleanPodPolicy::All) => task.service_name(),
                (Resource::CONFIG_MAP, CleanPodPolicy::All) => task.files_name(),
                _ => continue,
            };
            let stored = self.backend.get(resource, &task.namespace, &name)?;
            let own =
                stored.filter(|each| owning_task(each).is_some_and(|(_, uid)| uid == task.uid));
            own.iter().try_for_each(|each| self.backend.delete(resource, each))?;
        }
        Ok(())
    }

    /// Returns when to look again.
    pub(crate) fn clear_pods(&self, policy: CleanPodPolicy) -> Result<Option<Time>, BackendError> {
        let is_the_last_attempt = self.machine.status.phase != Phase::Queued;
        match policy {
            CleanPodPolicy::None => {}
            CleanPodPolicy::Running
                if is_the_last_attempt && self.backend.log_store().is_none() =>
            {
                return self.end_pods_in_place();
            }
            CleanPodPolicy::Running => self.delete_pods(RankPod::is_at_work)?,
            CleanPodPolicy::All => self.delete_pods(|_| true)?,
        }
        Ok(None)
    }

    /// Where berth keeps no logs, the pods must stay for them. A deadline that has passed makes a
    /// kubelet stop a pod gracefully, and leave it. Returns when to look again.
    fn end_pods_in_place(&self) -> Result<Option<Time>, BackendError> {
        let mut again = Vec::new();
        for pod in self.pods.iter().filter(|pod| pod.is_at_work() && !pod.is_being_deleted) {
            let told_at = match pod.rank.started_at {
                Some(_) => self.set_past_deadline(pod)?,
                None => None,
            };
            let patience = pod.grace_ms().saturating_add(WAIT_FOR_KUBELET_MS);
            match told_at.map(|at| at.plus(patience)).filter(|until| *until > self.machine.now) {
                Some(until) => again.push(until),
                None => self.backend.delete(Resource::POD, &pod.object)?,
            }
        }
        Ok(again.into_iter().min())
    }

    /// Returns when it was set, or `None` if the cluster does not let berth set it.
    fn set_past_deadline(&self, pod: &RankPod) -> Result<Option<Time>, BackendError> {
        let StatusMachine { status, now, .. } = &self.machine;
        let told_at = Time::of(&pod.object["metadata"]["annotations"][TOLD_TO_END_ANNOTATION]);
        if let Some(at) = told_at.filter(|at| at <= now) {
            return Ok(Some(at));
        }
        let patch = json!({
            "metadata": {"annotations": {TOLD_TO_END_ANNOTATION: now}},
            "spec": {"activeDeadlineSeconds": 1},
        });
        let ended_at = status.phases.last().map_or(*now, |last| last.time);
        match self.backend.amend(Resource::POD, &pod.object, patch) {
            Ok(_) => Ok(Some(*now)),
            Err(BackendError::Invalid(_)) => Ok(None),
            // A refusal may be a passing fault, so it is tried again for a while.
            Err(BackendError::Refused(_)) if now.ms_since(ended_at) > RETRY_REFUSALS_MS => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn delete_pods(
        &self,
        must_go: impl Fn(&RankPod) -> bool,
    ) -> Result<(), BackendError> {
        let doomed = self.pods.iter().filter(|pod| !pod.is_being_deleted && must_go(pod));
        let doomed = Vec::from_iter(doomed.map(|pod| &pod.object));
        self.backend.secure_logs(&doomed);
        doomed.into_iter().try_for_each(|pod| self.backend.delete(Resource::POD, pod))
    }

    /// Deletes the Task after its time to live, once the history knows how it ended.
    pub(crate) fn expire(&self) -> Result<Option<Time>, BackendError> {
        let StatusMachine { task, status, now } = &self.machine;
        let again = self.clear_pods(self.clean_up())?;
        let expiry = status
            .finished_at
            .zip(task.spec.ttl_seconds_after_finished)
            .map(|(at, seconds)| at.plus(seconds.saturating_mul(1000).max(LINGER_MS)));
        if expiry.is_none_or(|at| at > *now) {
            return Ok(expiry.into_iter().chain(again).min());
        }
        let record = self.backend.get(
            Kind::TaskRecord.into(),
            &task.namespace,
            &record_name(&task.name, &task.uid),
        )?;
        let is_recorded = record
            .as_ref()
            .and_then(TaskRecord::parse)
            .is_some_and(|own| own.status.course.phase.is_final());
        if is_recorded || expiry.is_some_and(|at| now.ms_since(at) > WAIT_FOR_RECORD_MS) {
            self.backend.delete(Kind::Task.into(), &self.object).map(|()| None)
        } else {
            Ok(Some(now.plus(LOOK_AGAIN_MS)))
        }
    }
}
