//! Tasks and the kinds that go with them, kept whole as a cluster would keep them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use berth_objects::json::{items, text};
use berth_objects::{Kind, Time, decode};
use berth_server::{ApiError, ApplyOutcome, ObjectName};
use berth_task_kinds::catalogue::Catalogue;
use berth_task_kinds::privacy;
use berth_task_kinds::task::{Launch, ManagerTemplate, SentFolder, Status, Task, owning_task};
use berth_tasks::{Controller, TaskBackend, check_submission};
use serde_json::{Value, json};
use uuid::Uuid;

use super::backend::outcome;
use super::pods::PodRecord;
use super::{Config, Shared, State, status};
use crate::data_dir::{create_private, write_durably};
use crate::now;
use crate::run::RunPlan;

/// Tasks come last, so that all they depend on is there.
pub(super) const KINDS: [Kind; 12] = [
    Kind::ManagerTemplate,
    Kind::Accelerator,
    Kind::Image,
    Kind::Dataset,
    Kind::Algorithm,
    Kind::TeamDataset,
    Kind::TeamAlgorithm,
    Kind::PrivacyBudget,
    Kind::PrivacyLedger,
    Kind::CreditLedger,
    Kind::TaskRecord,
    Kind::Task,
];

pub(super) struct Tasks {
    pub objects: BTreeMap<ObjectName, Value>,
    /// By uid, the pods that have gone and that a privacy ledger has yet to see, as a finalizer would
    /// keep them. A restart loses them, which leaves their charges spent.
    pub departed: BTreeMap<String, (ObjectName, Value)>,
    pub controller: Arc<Controller>,
    files: PathBuf,
}

fn is_being_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Of a Task, whose id was checked when it was stored.
fn folder_of(object: &Value) -> Option<SentFolder> {
    decode(&object["spec"]["folder"]).ok().filter(|_| object["kind"] == Kind::Task.name())
}

/// Gives an object a new version, and a new object its uid.
fn advance_version(object: &mut Value) {
    let metadata = &mut object["metadata"];
    if metadata["uid"].is_null() {
        metadata["uid"] = Uuid::new_v4().to_string().into();
        metadata["creationTimestamp"] = json!(Time(now()));
    }
    let version: u64 = text(&metadata["resourceVersion"]).parse().unwrap_or(0);
    metadata["resourceVersion"] = (version + 1).to_string().into();
}

impl Tasks {
    pub fn new(config: &Config) -> Self {
        let controller =
            Arc::new(Controller::new(config.history.clone(), config.retention.clone()));
        Self {
            objects: BTreeMap::new(),
            departed: BTreeMap::new(),
            controller,
            files: config.data_dir.task_files(),
        }
    }

    pub fn pod_changed(&self, PodRecord { admitted, .. }: &PodRecord) {
        if let Some((task, _)) = owning_task(admitted) {
            self.controller.pod_changed(&text(&admitted["metadata"]["namespace"]), task);
        }
    }

    pub fn pod_gone(&mut self, name: &ObjectName, record: &PodRecord) {
        if items(&record.admitted["metadata"]["finalizers"]).any(|each| each == privacy::MARK) {
            let mut pod = status::pod(record);
            (pod["metadata"]["deletionTimestamp"], pod["metadata"]["deletionGracePeriodSeconds"]) =
                (json!(Time(now())), 0.into());
            self.departed.insert(record.uid.clone(), (name.clone(), pod));
        }
        self.pod_changed(record);
    }

    /// False for a pod or an element of a Task that is gone or going.
    pub fn may_have(&self, object: &Value) -> bool {
        owning_task(object).is_none_or(|(name, uid)| {
            let namespace = text(&object["metadata"]["namespace"]);
            let task = self.objects.get(&ObjectName::new(Kind::Task, &namespace, name));
            task.is_some_and(|task| task["metadata"]["uid"] == uid && !is_being_deleted(task))
        })
    }

    pub fn store_folder(&self, name: &ObjectName, archive: &[u8]) -> Result<(), ApiError> {
        let task = self.objects.get(name).ok_or_else(|| name.not_found())?;
        let Some(folder) = folder_of(task).filter(|own| own.bytes == archive.len()) else {
            let bytes = archive.len();
            return Err(ApiError::Invalid(format!(
                "{name} expects no folder of {bytes} bytes; submit it again with `berth run --send-folder`"
            )));
        };
        let path = folder.local_archive(&self.files, &name.namespace);
        path.parent().map_or(Ok(()), create_private)?;
        Ok(write_durably(&path, archive)?)
    }

    fn remove_files(&self, name: &ObjectName, task: &Value) {
        if let Some(uid) = task["metadata"]["uid"].as_str() {
            let _ = std::fs::remove_dir_all(self.files.join(uid));
        }
        // An array's elements share its folder.
        if let Some(folder) = folder_of(task).filter(|_| owning_task(task).is_none()) {
            folder
                .local_archive(&self.files, &name.namespace)
                .parent()
                .map(std::fs::remove_dir_all);
        }
    }

    fn elements_of(&self, array: &Value) -> Vec<ObjectName> {
        if array["spec"]["array"].is_null() {
            return Vec::new();
        }
        let owned = self.objects.iter().filter(|(name, each)| {
            name.kind == Kind::Task
                && each["spec"]["array"].is_null()
                && owning_task(each).is_some_and(|(_, uid)| array["metadata"]["uid"] == uid)
        });
        owned.map(|(name, _)| name.clone()).collect()
    }

    fn set(&mut self, name: &ObjectName, object: Option<Value>) {
        self.controller.changed(name.kind, &name.namespace, &name.name, object.as_ref());
        self.objects.remove(name);
        self.objects.extend(object.map(|object| (name.clone(), object)));
    }
}

impl Shared {
    pub(super) fn apply_task(
        &self,
        name: &ObjectName,
        mut object: Value,
    ) -> Result<(ApplyOutcome, Vec<String>), ApiError> {
        self.change(|state| {
            let existing = state.tasks.objects.get(name);
            let warnings = match name.kind {
                _ if existing.is_some_and(is_being_deleted) => {
                    return Err(ApiError::Conflict(format!(
                        "{name} is being deleted; apply it when it is gone"
                    )));
                }
                Kind::Task => self.check_ranks(&check_submission(&object, existing)?)?,
                Kind::ManagerTemplate => ManagerTemplate::parse(&object).map(|_| Vec::new())?,
                Kind::PrivacyBudget => privacy::Budget::parse(&object).map(|_| Vec::new())?,
                kind => Catalogue::default().add(kind, &object).map(|()| Vec::new())?,
            };
            if let Some(existing) = existing {
                for field in ["uid", "creationTimestamp", "resourceVersion"].iter() {
                    object["metadata"][field] = existing["metadata"][field].clone();
                }
                if let Some(status) = existing.get("status") {
                    object["status"] = status.clone();
                }
            }
            let outcome = outcome(existing, &object);
            if outcome != ApplyOutcome::Unchanged {
                state.put_task(name, object)?;
            }
            Ok((outcome, warnings))
        })
    }

    /// Refuses at once what processes cannot do, and returns what they will skip.
    fn check_ranks(&self, task: &Task) -> Result<Vec<String>, ApiError> {
        if task.spec.cluster.is_some() {
            return Err(ApiError::Invalid(
                "spec.cluster: local mode has no member clusters".into(),
            ));
        }
        let launch = Launch {
            task,
            status: &Status::default(),
            backend_kind: &self.backend_kind(),
            manager: None,
        };
        for (.., first) in task.spec.role_starts().filter(|(_, role, _)| !role.template.is_null()) {
            RunPlan::new(&launch.pod(first), &[], &self.node, &self.folder(""))?;
        }
        let first = (task.spec.replicas() > 0 && !task.spec.uses_catalogue())
            .then(|| RunPlan::new(&launch.pod(0), &[], &self.node, &self.folder("")));
        Ok(first.transpose()?.map(|plan| plan.warnings).unwrap_or_default())
    }
}

impl State {
    pub(super) fn restore_tasks(&mut self) -> Result<(), ApiError> {
        for kind in KINDS {
            for (name, object) in self.store.all(kind)? {
                self.tasks.set(&name, Some(object));
            }
        }
        let going = self.tasks.objects.iter().filter(|(_, object)| is_being_deleted(object));
        Vec::from_iter(going.map(|(name, _)| name.clone())).iter().try_for_each(|name| {
            match self.delete_task(name, None) {
                // It has gone with its array.
                Err(ApiError::NotFound(_)) => Ok(()),
                other => other,
            }
        })
    }

    /// Returns it as it is stored.
    pub(super) fn put_task(
        &mut self,
        name: &ObjectName,
        mut object: Value,
    ) -> Result<Value, ApiError> {
        advance_version(&mut object);
        self.store.put(name, &object)?;
        self.tasks.set(name, Some(object.clone()));
        Ok(object)
    }

    /// A Task stays until its pods or its elements have gone.
    pub(super) fn delete_task(
        &mut self,
        name: &ObjectName,
        grace_seconds: Option<u64>,
    ) -> Result<(), ApiError> {
        let mut object = self.tasks.objects.get(name).cloned().ok_or_else(|| name.not_found())?;
        let (pods, elements) = (self.pods_of(&object), self.tasks.elements_of(&object));
        if pods.is_empty() && elements.is_empty() {
            return self.forget_task(name, &object);
        }
        object["metadata"]["deletionTimestamp"] = json!(Time(now()));
        advance_version(&mut object);
        // The Task's own pods may have filled the disk, so they go even if this cannot be stored.
        if let Err(error) = self.store.put(name, &object) {
            tracing::warn!("{name}: deleting its pods, although the store failed: {error}");
        }
        self.tasks.set(name, Some(object));
        for pod in pods {
            if self.delete_pod(&pod, grace_seconds).is_err() {
                // It has never started. The launcher forgets it once the others have made space.
                self.delete_pod_in_memory(&pod, grace_seconds);
            }
        }
        elements.iter().try_for_each(|element| self.delete_task(element, grace_seconds))
    }

    /// After one of its pods or elements has gone.
    pub(super) fn finish_deletion(&mut self, name: &ObjectName) -> Result<(), ApiError> {
        let task = self
            .tasks
            .objects
            .get(name)
            .filter(|task| is_being_deleted(task) && self.pods_of(task).is_empty())
            .filter(|task| self.tasks.elements_of(task).is_empty());
        task.cloned().map_or(Ok(()), |task| self.forget_task(name, &task))
    }

    fn forget_task(&mut self, name: &ObjectName, object: &Value) -> Result<(), ApiError> {
        self.tasks.remove_files(name, object);
        self.store.remove(name)?;
        self.tasks.set(name, None);
        match owning_task(object) {
            Some((array, _)) => {
                self.finish_deletion(&ObjectName::new(Kind::Task, &name.namespace, array))
            }
            None => Ok(()),
        }
    }

    fn pods_of(&self, task: &Value) -> Vec<ObjectName> {
        let owned = self.pods.iter().filter(|(_, pod)| {
            owning_task(&pod.admitted).is_some_and(|(_, uid)| task["metadata"]["uid"] == uid)
        });
        owned.map(|(name, _)| name.clone()).collect()
    }
}
