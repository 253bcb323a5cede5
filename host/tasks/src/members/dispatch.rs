//! A Task that runs in a member cluster, as a copy there.
//!
//! The member's name is stored before the copy is made, and changes only once that copy is gone, so
//! the Task cannot run in two. The copy's uid is stored once it is seen, and no other is made there.

use berth_engine::stable_hash;
use berth_objects::json::{items, text};
use berth_objects::{API_VERSION, Kind, TIME_LIMIT_ANNOTATION, Time};
use berth_task_kinds::task::{
    CleanPodPolicy, FOLDER_PART_KEY, PARENTS_ANNOTATION, Phase, SentFolder, Status, TaskStep,
    Transition,
};
use serde_json::{Map, Value, json};

use super::{ORIGIN_ANNOTATION, Reach, Reached, SENT_BY_LABEL};
use crate::admission_checks::RETRY_MS;
use crate::chain::Lead;
use crate::history::NOTIFY_ANNOTATION;
use crate::reconcile::Reconciler;
use crate::submission::CHANGEABLE;
use crate::{BackendError, Resource};

/// Keeps a Task until its copy is deleted.
pub const FINALIZER: &str = "berth.dev/member";
/// These are carried out here.
const NOT_SENT: [&str; 4] = ["cluster", "after", "parents", "ttlSecondsAfterFinished"];
/// Polls tell of changes. This is in case they do not.
const LOOK_AGAIN_MS: u64 = 30_000;
const LOOK_FOR_ROOM_MS: u64 = 5000;

impl Reconciler<'_> {
    /// `None` while it cannot be reached, which makes the Task unknown.
    fn member(&mut self) -> Option<Reached> {
        let name = self.machine.status.cluster.clone().unwrap_or_default();
        let message = match self.controller.members.reach(&name) {
            Reach::Up(member) => return Some(member),
            Reach::NotAskedYet => return None,
            Reach::Down(cause) => format!(
                "cluster {name} does not answer, and it may still be running there: {cause:.300}"
            ),
            Reach::Unlisted => {
                format!("MemberCluster {name} is gone, and it may still be running there")
            }
        };
        if self.machine.status.phase < Phase::Unknown {
            self.machine.enter(Phase::Unknown, "Unreachable", message);
        }
        None
    }

    fn is_own(&self, copy: &Value) -> bool {
        copy["metadata"]["annotations"][ORIGIN_ANNOTATION] == self.machine.task.uid
    }

    pub(crate) fn follow_copy(&mut self, lead: &Lead) -> Result<Option<Time>, BackendError> {
        let again = self.member().map(|member| self.keep_in_step(&member, lead)).transpose()?;
        self.store()?;
        Ok(Some(self.machine.now.plus(again.unwrap_or(LOOK_AGAIN_MS))))
    }

    /// Returns how soon to look again.
    fn keep_in_step(&mut self, member: &Reached, lead: &Lead) -> Result<u64, BackendError> {
        let (task, kind) = (self.machine.task, Kind::Task.into());
        let mut spec = self.object["spec"].as_object().cloned().unwrap_or_default();
        spec.retain(|field, _| !NOT_SENT.contains(&field.as_str()));
        spec.extend(matches!(lead, Lead::Stops { .. }).then(|| ("stop".into(), true.into())));
        spec.extend(self.folder_there().map(|folder| ("folder".into(), json!(folder))));
        let (found, cluster) = (
            member.link.get(kind, &task.namespace, &task.name)?,
            self.machine.status.cluster.clone().unwrap_or_default(),
        );
        if self.machine.status.moving_to.is_some() {
            let is_called_off = task.spec.suspend || spec.get("stop") == Some(&true.into());
            let own = found.as_ref().filter(|copy| self.is_own(copy));
            if self.move_on(member, own, is_called_off)? {
                return Ok(RETRY_MS / 4);
            }
        }
        let copy = match (found, &self.machine.status.member_uid) {
            (Some(copy), known)
                if self.is_own(&copy)
                    && known.iter().all(|uid| copy["metadata"]["uid"] == **uid) =>
            {
                copy
            }
            (_, Some(_)) => {
                return Ok(self.end(
                    Phase::Stopped,
                    "Deleted",
                    format!("it was deleted in cluster {cluster}"),
                ));
            }
            _ if self.machine.status.not_before.is_some_and(|at| at > self.machine.now) => {
                return Ok(RETRY_MS / 2);
            }
            _ => match member.link.create(kind, &self.copy(member, &spec)) {
                Ok(copy) => copy,
                Err(error @ BackendError::Unavailable(_)) => return Err(error),
                Err(error) => {
                    self.machine.launch_failed(
                        format!("cluster {cluster} refuses it: {error}"),
                        matches!(error, BackendError::Invalid(_)),
                    );
                    let is_hopeless = self.machine.status.step == TaskStep::RollingBack;
                    return Ok(if is_hopeless {
                        self.end(Phase::Failed, "LaunchFailed", self.machine.status.message.clone())
                    } else {
                        RETRY_MS / 2
                    });
                }
            },
        };
        if self.machine.status.member_uid.is_none() {
            self.send_folder(member, &copy)?;
        }
        self.mirror(&copy);
        if let (Lead::Stops { by, .. }, Phase::Stopped) = (lead, self.machine.status.phase) {
            self.machine.status.stopped_by = Some(by.clone());
        }
        self.store()?;
        let wanted = |field: &str| spec.get(field).cloned().unwrap_or_default();
        let changes = Map::from_iter(
            CHANGEABLE
                .into_iter()
                .filter(|field| wanted(field) != copy["spec"][field])
                .map(|field| (field.into(), wanted(field))),
        );
        if !changes.is_empty() || copy["metadata"]["labels"][SENT_BY_LABEL] != member.uid {
            member.link.amend(
                kind,
                &copy,
                json!({"metadata": {"labels": {SENT_BY_LABEL: member.uid}}, "spec": changes}),
            )?;
        }
        if !self.may_move() {
            return Ok(if self.machine.status.phase.is_final() { 0 } else { LOOK_AGAIN_MS });
        }
        self.consider_moving();
        Ok(if self.machine.status.moving_to.is_some() { 0 } else { LOOK_FOR_ROOM_MS })
    }

    /// Each copy owns its folder, so the elements of an array cannot share one there.
    fn folder_there(&self) -> Option<SentFolder> {
        let (task, status) = (self.machine.task, &self.machine.status);
        let sending = format!("{}/{}/{}", task.uid, status.revivals, status.moves);
        let id = format!("{:016x}", stable_hash(0, &sending));
        task.spec.folder.as_ref().map(|own| SentFolder { id, bytes: own.bytes })
    }

    fn send_folder(&self, member: &Reached, copy: &Value) -> Result<(), BackendError> {
        let task = self.machine.task;
        let Some((here, there)) = task.spec.folder.as_ref().zip(self.folder_there()) else {
            return Ok(());
        };
        for (number, name) in here.part_names().iter().enumerate() {
            let Some(part) = self.backend.get(Resource::CONFIG_MAP, &task.namespace, name)? else {
                break;
            };
            let content = text(&part["binaryData"][FOLDER_PART_KEY]);
            match member.link.create(Resource::CONFIG_MAP, &there.part(copy, number, content)) {
                Ok(_) | Err(BackendError::Conflict(_)) => {}
                Err(error @ BackendError::Unavailable(_)) => return Err(error),
                // The copy then fails, and says that its folder is missing.
                Err(error) => {
                    tracing::warn!(namespace = task.namespace, task = task.name, "{error}");
                    break;
                }
            }
        }
        Ok(())
    }

    /// A copy that has failed under `cleanPodPolicy: None` may still have ranks at work.
    pub(crate) fn stop_ended_copy(&self) -> Result<(), BackendError> {
        let spec = &self.machine.task.spec;
        let is_needed = spec.stop && spec.clean_pod_policy == CleanPodPolicy::None;
        let cluster = self.machine.status.cluster.as_ref().filter(|_| is_needed);
        if let Some(Reach::Up(member)) = cluster.map(|name| self.controller.members.reach(name))
            && let Some(copy) = self.copy_in(&member)?.filter(|copy| copy["spec"]["stop"] != true)
        {
            member.link.amend(Kind::Task.into(), &copy, json!({"spec": {"stop": true}}))?;
        }
        Ok(())
    }

    fn copy_in(&self, member: &Reached) -> Result<Option<Value>, BackendError> {
        let task = self.machine.task;
        let found = member.link.get(Kind::Task.into(), &task.namespace, &task.name)?;
        Ok(found.filter(|copy| self.is_own(copy)))
    }

    /// Returns whether the member is known to have no copy of the Task left.
    pub(crate) fn delete_copy(&mut self) -> Result<bool, BackendError> {
        let Some(cluster) = &self.machine.status.cluster else { return Ok(true) };
        if matches!(self.controller.members.reach(cluster), Reach::Unlisted) {
            return Ok(true);
        }
        let Some(member) = self.member() else { return Ok(false) };
        if let Some(copy) = self.copy_in(&member)? {
            member.link.delete(Kind::Task.into(), &copy)?;
        }
        Ok(true)
    }

    fn end(&mut self, phase: Phase, reason: &str, message: String) -> u64 {
        self.machine.finish(phase, reason, message);
        0
    }

    /// Its owners hear from this cluster alone.
    fn copy(&self, member: &Reached, spec: &Map<String, Value>) -> Value {
        let task = self.machine.task;
        let mut metadata = json!({"name": task.name, "namespace": task.namespace, "labels": task.labels, "annotations": {ORIGIN_ANNOTATION: task.uid, NOTIFY_ANNOTATION: "None"}});
        metadata["labels"][SENT_BY_LABEL] = member.uid.as_str().into();
        if let Some(report) = task.parents_report(&self.machine.status) {
            metadata["annotations"][PARENTS_ANNOTATION] = report.into();
        }
        if let Some(limit) = task.annotations.get(TIME_LIMIT_ANNOTATION) {
            metadata["annotations"][TIME_LIMIT_ANNOTATION] = limit.as_str().into();
        }
        json!({"apiVersion": API_VERSION, "kind": Kind::Task.name(), "metadata": metadata, "spec": spec})
    }

    fn mirror(&mut self, copy: &Value) {
        let (theirs, heard_until) = (Status::of(copy), self.machine.status.heard_until);
        for Transition { phase, reason, message, .. } in theirs
            .phases
            .iter()
            .filter(|each| Some(each.time) > heard_until && each.reason != "Submitted")
        {
            self.machine.enter(*phase, reason, message.clone());
        }
        if self.machine.status.phase != theirs.phase {
            self.machine.enter(theirs.phase, "Reachable", theirs.message.clone());
        }
        let (own, has_ended) = (std::mem::take(&mut self.machine.status), theirs.phase.is_final());
        self.machine.status = Status {
            step: if has_ended { TaskStep::Done } else { TaskStep::Waiting },
            finished_at: has_ended.then_some(self.machine.now),
            member_uid: Some(text(&copy["metadata"]["uid"])),
            heard_until: theirs.phases.last().map(|last| last.time),
            cluster: own.cluster,
            reason: own.reason,
            phases: own.phases,
            leader_uid: own.leader_uid,
            has_followed: own.has_followed,
            parents: own.parents,
            revivals: own.revivals,
            moves: own.moves,
            // The member acts on these, and must be the only one to.
            not_before: None,
            waits_for: None,
            account: None,
            template: None,
            files: None,
            ..theirs
        };
    }

    /// Deletes the copy of a Task that is being deleted, and then lets the Task go.
    pub(crate) fn recall(&mut self) -> Result<Option<Time>, BackendError> {
        let finalizers = self.object["metadata"]["finalizers"].clone();
        if !items(&finalizers).any(|each| each == FINALIZER) {
            return Ok(None);
        }
        if !self.delete_copy()? && !self.machine.status.phase.is_final() {
            return self.store().map(|()| Some(self.machine.now.plus(RETRY_MS)));
        }
        let rest = Value::from_iter(items(&finalizers).filter(|each| *each != FINALIZER).cloned());
        self.backend
            .amend(Kind::Task.into(), &self.object, json!({"metadata": {"finalizers": rest}}))
            .map(|_| None)
    }
}
