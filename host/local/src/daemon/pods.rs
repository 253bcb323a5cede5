//! Pods' records: admitting, queueing and deleting them.

use std::sync::Arc;

use berth_admission::HookStep;
use berth_engine::{Change, Explanation, Labels, Pod, Timestamp};
use berth_objects::{FieldError, GPU_INDICES_ANNOTATION, Kind, PodView};
use berth_policy::Scheduler;
use berth_server::{ApiError, ApplyOutcome, ObjectName};
use berth_task_kinds::task::owning_task;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::backend::outcome;
use super::{Shared, State};
use crate::gpus::Gpu;
use crate::now;
use crate::run::{Phase, PodState, RunPlan};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PodRecord {
    pub uid: String,
    pub created_at: Timestamp,
    /// As it was applied, to tell whether applying it again is a change.
    pub submitted: Value,
    pub admitted: Value,
    pub priority: i32,
    #[serde(default)]
    pub never_preempts: bool,
    pub admission: Vec<HookStep>,
    pub decision: Option<Explanation>,
    #[serde(skip)]
    pub estimate: Option<berth_objects::Estimate>,
    pub binding: Option<Binding>,
    /// The supervisor's last report.
    pub run: Option<PodState>,
    pub deletion: Option<Deletion>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Binding {
    pub node: String,
    /// Positions among the GPUs that the node offers.
    pub gpus: Vec<usize>,
    /// The devices that those stood for when the pod was placed. berth 0.1.0 stored none.
    #[serde(default)]
    pub devices: Vec<Gpu>,
    /// What a Task's rank is told.
    #[serde(default)]
    pub annotations: Labels,
}

impl Binding {
    /// Finds a stored pod's devices among those that are offered now, and leaves out the others.
    pub fn renumber_gpus(&mut self, offered: &[Gpu]) {
        // berth 0.1.0 offered every device, so its positions are the devices' own indices.
        if self.devices.is_empty() {
            self.devices = self.gpus.iter().copied().map(Gpu::at).collect();
        }
        let position = |device: &Gpu| offered.iter().position(|gpu| gpu.is_same(device));
        self.gpus = self.devices.iter().filter_map(position).collect();
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Deletion {
    pub at: Timestamp,
    pub grace_seconds: Option<u64>,
}

impl Deletion {
    /// Deleting a pod again can only shorten its grace period.
    pub fn after(earlier: Option<Self>, grace_seconds: Option<u64>) -> Self {
        let earlier_grace = earlier.and_then(|earlier| earlier.grace_seconds);
        Self {
            at: earlier.map_or_else(now, |earlier| earlier.at),
            grace_seconds: earlier_grace.into_iter().chain(grace_seconds).min(),
        }
    }
}

impl PodRecord {
    pub fn has_ended(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.phase.is_final())
    }

    /// A member that has succeeded still counts towards its gang's size.
    pub fn note_end(&self, scheduler: &mut Scheduler) -> Result<(), FieldError> {
        let pod = self.to_engine()?;
        if let Some(gang) = pod
            .gang
            .as_ref()
            .filter(|_| self.run.as_ref().is_some_and(|run| run.phase == Phase::Succeeded))
        {
            scheduler.apply(Change::Success {
                uid: pod.uid.clone(),
                namespace: pod.namespace.clone(),
                gang: gang.clone(),
            });
        }
        Ok(())
    }

    /// It may be waiting again, if the machine has shrunk since.
    fn was_placed(&self) -> bool {
        self.binding.is_some() || self.run.is_some()
    }

    /// The admitted pod with its uid and what placement added.
    pub fn object(&self) -> Value {
        let mut pod = self.admitted.clone();
        pod["metadata"]["uid"] = self.uid.as_str().into();
        if let Some(Binding { node, gpus, annotations, .. }) = &self.binding {
            for (key, value) in annotations.iter() {
                pod["metadata"]["annotations"][key] = value.as_str().into();
            }
            pod["spec"]["nodeName"] = node.as_str().into();
            if !gpus.is_empty() {
                let indices = gpus.iter().copied().collect::<berth_engine::GpuSet>().to_string();
                pod["metadata"]["annotations"][GPU_INDICES_ANNOTATION] = indices.into();
            }
        }
        pod
    }

    pub fn to_engine(&self) -> Result<Arc<Pod>, FieldError> {
        Ok(Arc::new(Pod {
            created_at: self.created_at,
            bound_at: self.run.as_ref().map_or(self.created_at, |run| run.started_at),
            never_preempts: self.never_preempts,
            user: berth_server::local_user(),
            ..PodView::parse(&self.admitted)?.to_engine(self.uid.clone(), self.priority)
        }))
    }
}

impl Shared {
    pub(super) fn plan(&self, record: &PodRecord) -> Result<RunPlan, FieldError> {
        let devices = record.binding.iter().flat_map(|binding| &binding.devices);
        let gpus = Vec::from_iter(devices.map(|gpu| gpu.id.as_str()));
        RunPlan::new(&record.object(), &gpus, &self.node, &self.folder(&record.uid))
    }

    pub(super) fn apply_pod(
        &self,
        name: &ObjectName,
        submitted: Value,
    ) -> Result<(ApplyOutcome, Vec<String>), ApiError> {
        let state = self.state.lock();
        if state.pod_outcome(name, &submitted)? == ApplyOutcome::Unchanged {
            return Ok((ApplyOutcome::Unchanged, Vec::new()));
        }
        let priority_classes = state.priority_classes.clone();
        drop(state);

        let admitted = self.admitting(false, |admission| admission.admit(submitted.clone()))?;
        if let Some(refusal) = admitted.refusal() {
            return Err(ApiError::Refused(refusal));
        }
        let mut warnings: Vec<String> = admitted.warnings().collect();
        let record = PodRecord {
            uid: Uuid::new_v4().to_string(),
            created_at: now(),
            estimate: None,
            submitted,
            priority: priority_classes.priority_of(&admitted.view)?,
            never_preempts: priority_classes.never_preempts(&admitted.view),
            admitted: admitted.object,
            admission: admitted.steps,
            decision: None,
            binding: None,
            run: None,
            deletion: None,
        };
        warnings.extend(self.plan(&record)?.warnings);
        self.change(|state| {
            if !state.tasks.may_have(&record.admitted) {
                return Err(ApiError::Conflict(format!("the Task of {name} is gone")));
            }
            // The name may have been taken while the plugins ran.
            let outcome = state.pod_outcome(name, &record.submitted)?;
            if outcome != ApplyOutcome::Unchanged {
                state.store.put(name, &record)?;
                state.track_pod(name.clone(), record)?;
            }
            Ok((outcome, warnings))
        })
    }
}

impl State {
    /// A pod that has no node yet can be replaced.
    fn pod_outcome(&self, name: &ObjectName, submitted: &Value) -> Result<ApplyOutcome, ApiError> {
        let existing = self.pods.get(name);
        let outcome = outcome(existing.map(|record| &record.submitted), submitted);
        let problem = match existing {
            Some(PodRecord { deletion: Some(_), .. }) => {
                "is being deleted; apply it when it is gone"
            }
            Some(record) if record.was_placed() && outcome != ApplyOutcome::Unchanged => {
                let mut as_shown = submitted.clone();
                as_shown["metadata"]["uid"] = record.uid.as_str().into();
                if as_shown == record.object() {
                    return Ok(ApplyOutcome::Unchanged);
                }
                "has been placed and cannot be changed; delete it first"
            }
            _ => return Ok(outcome),
        };
        Err(ApiError::Conflict(format!("{name} {problem}")))
    }

    /// Takes in a stored record, new or from before a restart.
    pub(super) fn track_pod(
        &mut self,
        name: ObjectName,
        record: PodRecord,
    ) -> Result<(), ApiError> {
        let scheduler = &mut self.scheduler;
        match &record.binding {
            _ if record.has_ended() => record.note_end(scheduler)?,
            Some(binding) => {
                // The machine may have another name by now.
                let node = scheduler
                    .engine()
                    .inventory()
                    .nodes()
                    .map(|(_, own)| own.node.name.clone())
                    .collect();
                scheduler.apply(Change::Restore(
                    record.to_engine()?,
                    node,
                    Some(binding.gpus.iter().copied().collect()),
                ));
            }
            None if record.deletion.is_some() => {}
            None => scheduler.apply(Change::Submit(record.to_engine()?, None)),
        }
        if let Some(replaced) = self.pods.insert(name, record) {
            scheduler.apply(Change::Remove(replaced.uid));
        }
        Ok(())
    }

    /// Whether the machine, as it is now, still has the room that a pod was given.
    pub(super) fn still_fits(&self, record: &PodRecord) -> Result<bool, FieldError> {
        let (engine, pod) = (self.scheduler.engine(), record.to_engine()?);
        Ok(record.binding.as_ref().is_some_and(|Binding { node, gpus, devices, .. }| {
            let are_all_offered = gpus.len() == devices.len();
            are_all_offered
                && engine
                    .inventory()
                    .id_of(node)
                    .is_some_and(|id| engine.fits(&pod, id, gpus.iter().copied().collect()))
        }))
    }

    /// Stores the change, then makes it.
    pub(super) fn update_pod(
        &mut self,
        name: &ObjectName,
        change: impl FnOnce(&mut PodRecord),
    ) -> Result<(), ApiError> {
        let record = self.pods.get_mut(name).ok_or_else(|| name.not_found())?;
        let mut changed = record.clone();
        change(&mut changed);
        self.store.put(name, &changed)?;
        *record = changed;
        self.tasks.pod_changed(record);
        Ok(())
    }

    /// Takes away a gate or a finalizer.
    pub(super) fn amend_pod(
        &mut self,
        name: &ObjectName,
        uid: &str,
        patch: &Value,
    ) -> Result<(), ApiError> {
        if let Some((_, pod)) = self.tasks.departed.get(uid) {
            let task = owning_task(pod).map(|(task, _)| task.to_owned());
            if patch["metadata"]["finalizers"].is_array() {
                self.tasks.departed.remove(uid);
            }
            for task in task.iter() {
                self.tasks.controller.pod_changed(&name.namespace, task);
            }
            return Ok(());
        }
        self.pods.get(name).filter(|record| record.uid == uid).ok_or_else(|| name.not_found())?;
        self.update_pod(name, |record| json_patch::merge(&mut record.admitted, patch))?;
        let record = &self.pods[name];
        if !record.was_placed() {
            self.scheduler.apply(Change::Submit(record.to_engine()?, None));
        }
        Ok(())
    }

    pub(super) fn delete_pod(
        &mut self,
        name: &ObjectName,
        grace_seconds: Option<u64>,
    ) -> Result<(), ApiError> {
        let record = self.pods.get(name).ok_or_else(|| name.not_found())?;
        if !record.was_placed() {
            return self.forget_pod(name);
        }
        // The launcher stops it, removes its folder and then forgets it.
        let deletion = Deletion::after(record.deletion, grace_seconds);
        let folder = self.data_dir.pod(&record.uid);
        if record.binding.is_none() {
            self.release(&record.uid.clone());
        }
        let Err(error) = self.update_pod(name, |record| record.deletion = Some(deletion)) else {
            return Ok(());
        };
        // This may be the very pod that has filled the disk.
        if folder.mark_deleted(deletion.grace_seconds).is_err() {
            return Err(error);
        }
        tracing::warn!(
            "{name}: its deletion is recorded in its folder, since the store failed: {error}"
        );
        self.delete_pod_in_memory(name, grace_seconds);
        Ok(())
    }

    /// For when the store cannot take the deletion.
    pub(super) fn delete_pod_in_memory(&mut self, name: &ObjectName, grace_seconds: Option<u64>) {
        let Some(record) = self.pods.get_mut(name) else { return };
        record.deletion = Some(Deletion::after(record.deletion, grace_seconds));
        self.tasks.pod_changed(record);
        if record.binding.is_none() {
            let uid = record.uid.clone();
            self.release(&uid);
        }
    }

    pub(super) fn forget_pod(&mut self, name: &ObjectName) -> Result<(), ApiError> {
        self.store.remove(name)?;
        if let Some(record) = self.pods.remove(name) {
            self.release(&record.uid);
            self.tasks.pod_gone(name, &record);
            owning_task(&record.admitted).map_or(Ok(()), |(task, _)| {
                self.finish_deletion(&ObjectName::new(Kind::Task, &name.namespace, task))
            })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gpus_of_a_binding_from_0_1_0_are_the_devices_own_indices() {
        let stored = r#"{"node": "here", "gpus": [0, 3], "annotations": {}}"#;
        let mut binding: Binding = serde_json::from_str(stored).unwrap();
        binding.renumber_gpus(&[Gpu::at(2), Gpu::at(3)]);
        assert_eq!(binding.gpus, [1]);
        assert_eq!(binding.devices, [Gpu::at(0), Gpu::at(3)]);
    }
}
