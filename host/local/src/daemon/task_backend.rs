//! This machine as a site for Tasks. A StatefulSet is its one pod, a ConfigMap is a folder, and
//! ranks need no Service.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicU32, Ordering};

use berth_logs::LogStore;
use berth_objects::json::text;
use berth_objects::{Kind, Time};
use berth_policy::Scheduler;
use berth_policy_kinds::usage::UsageProfile;
use berth_server::{ApiError, Backend, ObjectName};
use berth_task_kinds::task::{BackendKind, SentFolder, Status, owning_task};
use berth_tasks::{BackendError, Event, Resource, Store, TaskBackend};
use serde_json::{Value, json};

use super::{Shared, status};
use crate::data_dir::{create_private, write_durably};

/// Below those that the system hands out to connections.
const PORTS: std::ops::Range<u32> = 10_000..20_000;

pub(super) fn run(shared: &Shared) {
    let controller = shared.state.lock().tasks.controller.clone();
    controller.run(shared);
}

fn failed(error: impl Into<ApiError>) -> BackendError {
    match error.into() {
        ApiError::Invalid(problem) => BackendError::Invalid(problem),
        ApiError::Refused(problem) => BackendError::Refused(problem),
        ApiError::NotFound(problem) | ApiError::Conflict(problem) => {
            BackendError::Conflict(problem)
        }
        ApiError::Internal(problem)
        | ApiError::Unavailable(problem)
        | ApiError::Unauthenticated(problem) => BackendError::Unavailable(problem),
    }
}

/// `None` for what is not stored.
fn kind_of(resource: Resource) -> Option<Kind> {
    Kind::from_word(resource.1).map(|kind| if kind == Kind::StatefulSet { Kind::Pod } else { kind })
}

fn name_of(kind: Kind, object: &Value) -> ObjectName {
    ObjectName::new(
        kind,
        &text(&object["metadata"]["namespace"]),
        &text(&object["metadata"]["name"]),
    )
}

impl Shared {
    fn write_files(&self, config_map: &Value) -> std::io::Result<()> {
        let (name, uid) = owning_task(config_map).unwrap_or_default();
        // Held throughout, so that a deletion cannot miss the folder.
        let state = self.state.lock();
        let task = state.tasks.objects.get(&ObjectName::new(
            Kind::Task,
            &text(&config_map["metadata"]["namespace"]),
            name,
        ));
        if task.is_none_or(|task| task["metadata"]["uid"] != uid) {
            return Ok(());
        }
        let folder = self.config.data_dir.task_files().join(uid);
        create_private(&folder)?;
        for (name, content) in config_map["data"].as_object().into_iter().flatten() {
            folder.join(name).parent().map_or(Ok(()), create_private)?;
            write_durably(&folder.join(name), text(content).as_bytes())?;
            fs::set_permissions(folder.join(name), Permissions::from_mode(0o500))?;
        }
        Ok(())
    }

    fn create_pod(&self, pod: Value) -> Result<Value, ApiError> {
        let name = name_of(Kind::Pod, &pod);
        if self.state.lock().pods.contains_key(&name) {
            return Err(ApiError::Conflict(format!("{name} exists")));
        }
        self.apply_pod(&name, pod.clone()).map(|_| pod)
    }

    fn create_whole(&self, kind: Kind, object: &Value) -> Result<Value, ApiError> {
        let (name, mut state) = (name_of(kind, object), self.state.lock());
        if state.tasks.objects.contains_key(&name) {
            Err(ApiError::Conflict(format!("{name} exists")))
        } else if !state.tasks.may_have(object) {
            Err(ApiError::Conflict(format!("the array of {name} is gone")))
        } else {
            state.put_task(&name, object.clone())
        }
    }

    /// Only over the version that `object` is. Returns the new one.
    fn update(
        &self,
        kind: Kind,
        object: &Value,
        change: impl FnOnce(&mut Value),
    ) -> Result<Value, BackendError> {
        let (name, mut state) = (name_of(kind, object), self.state.lock());
        let is_same = |stored: &&Value| {
            ["uid", "resourceVersion"]
                .iter()
                .all(|field| stored["metadata"][field] == object["metadata"][field])
        };
        let mut stored = state
            .tasks
            .objects
            .get(&name)
            .filter(is_same)
            .cloned()
            .ok_or_else(|| BackendError::Conflict(format!("{name} has changed")))?;
        change(&mut stored);
        state.put_task(&name, stored).map_err(failed)
    }
}

impl Store for Shared {
    fn get(
        &self,
        resource: Resource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>, BackendError> {
        let Some(kind) = kind_of(resource) else { return Ok(None) };
        let name = ObjectName::new(
            kind,
            namespace,
            &if resource == Resource::STATEFUL_SET { format!("{name}-0") } else { name.into() },
        );
        Ok(self.select(kind, &|each| *each == name).map_err(failed)?.pop())
    }

    fn list(
        &self,
        resource: Resource,
        namespace: &str,
        label: Option<(&str, &str)>,
    ) -> Result<Vec<Value>, BackendError> {
        let is_wanted = |name: &ObjectName, object: &Value| {
            Some(name.kind) == kind_of(resource)
                && (namespace.is_empty() || name.namespace == namespace)
                && label.is_none_or(|(key, value)| object["metadata"]["labels"][key] == value)
        };
        let state = self.state.lock();
        let pods = state
            .pods
            .iter()
            .filter(|(name, pod)| is_wanted(name, &pod.admitted))
            .map(|(_, pod)| status::pod(pod));
        let departed = state.tasks.departed.values().map(|(name, pod)| (name, pod));
        let others = state
            .tasks
            .objects
            .iter()
            .chain(departed)
            .filter(|(name, object)| is_wanted(name, object));
        Ok(pods.chain(others.map(|(_, object)| object.clone())).collect())
    }

    fn create(&self, resource: Resource, object: &Value) -> Result<Value, BackendError> {
        match resource {
            Resource::SERVICE => Ok(object.clone()),
            Resource::CONFIG_MAP => self.write_files(object).map(|()| object.clone()).map_err(ApiError::from),
            Resource::POD => self.create_pod(object.clone()),
            Resource::STATEFUL_SET => {
                let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": object["metadata"], "spec": object["spec"]["template"]["spec"]});
                pod["metadata"]["name"] = format!("{}-0", text(&object["metadata"]["name"])).into();
                self.create_pod(pod)
            }
            _ => self.create_whole(kind_of(resource).unwrap_or(Kind::TaskRecord), object),
        }
        .map_err(failed)
    }

    fn amend(
        &self,
        resource: Resource,
        object: &Value,
        patch: Value,
    ) -> Result<Value, BackendError> {
        if resource != Resource::POD {
            return self.update(Kind::Task, object, |stored| json_patch::merge(stored, &patch));
        }
        self.change(|state| {
            state.amend_pod(&name_of(Kind::Pod, object), &text(&object["metadata"]["uid"]), &patch)
        })
        .map(|()| object.clone())
        .map_err(failed)
    }

    fn delete(&self, resource: Resource, object: &Value) -> Result<(), BackendError> {
        let Some(name) = kind_of(resource).map(|kind| name_of(kind, object)) else { return Ok(()) };
        let uid = &object["metadata"]["uid"];
        let deleted = self.change(|state| match name.kind {
            Kind::Pod if state.pods.get(&name).is_some_and(|pod| *uid == *pod.uid) => {
                state.delete_pod(&name, None)
            }
            _ if state
                .tasks
                .objects
                .get(&name)
                .is_some_and(|own| own["metadata"]["uid"] == *uid) =>
            {
                state.delete_task(&name, None)
            }
            _ => Ok(()),
        });
        deleted.map_err(failed)
    }
}

impl TaskBackend for Shared {
    fn now(&self) -> Time {
        Time(crate::now())
    }

    fn term(&self) -> Option<u64> {
        (!self.state.lock().shutting_down).then_some(1)
    }

    fn backend_kind(&self) -> BackendKind {
        BackendKind::Machine { files: self.config.data_dir.task_files() }
    }

    fn show(&self, look: &mut dyn FnMut(&Scheduler)) {
        look(&self.state.lock().scheduler);
    }

    fn rehearse(&self, pod: &Value) -> Result<Value, BackendError> {
        let admitted =
            self.admitting(true, |admission| admission.admit(pod.clone())).map_err(failed)?;
        admitted
            .refusal()
            .map_or(Ok(admitted.object), |refusal| Err(BackendError::Refused(refusal)))
    }

    fn write_status(
        &self,
        kind: Kind,
        object: &Value,
        status: Value,
    ) -> Result<Value, BackendError> {
        self.update(kind, object, |stored| stored["status"] = status)
    }

    fn has_folder(&self, namespace: &str, folder: &SentFolder) -> Result<bool, BackendError> {
        Ok(folder.local_archive(&self.config.data_dir.task_files(), namespace).exists())
    }

    fn log_store(&self) -> Option<&LogStore> {
        Some(&self.log_store)
    }

    fn free_ports(&self, count: u32) -> Option<u16> {
        static HANDED_OUT: AtomicU32 = AtomicU32::new(0);
        let taken = Vec::from_iter(self.state.lock().tasks.objects.values().filter_map(|task| {
            let status = Some(Status::of(task)).filter(|status| !status.phase.is_final())?;
            status.first_port.map(|first| {
                u32::from(first)
                    ..u32::from(first) + task["spec"]["replicas"].as_u64().unwrap_or(1) as u32
            })
        }));
        let is_free = |port: u32| {
            taken.iter().all(|each| !each.contains(&port))
                && TcpListener::bind((Ipv4Addr::UNSPECIFIED, port as u16)).is_ok()
        };
        // Another daemon on this machine begins elsewhere.
        let next = || {
            PORTS.start
                + HANDED_OUT
                    .fetch_add(count, Ordering::Relaxed)
                    .wrapping_add(std::process::id().wrapping_mul(997))
                    % PORTS.len() as u32
        };
        std::iter::repeat_with(next)
            .take(100)
            .find(|first| (*first..first + count).all(is_free))
            .map(|first| first as u16)
    }

    fn emit(&self, Event { reason, note, .. }: &Event) -> Result<(), BackendError> {
        tracing::info!(reason, "{note:?}");
        Ok(())
    }

    fn profile(&self, namespace: &str, workload: &str) -> Option<UsageProfile> {
        let name = self.state.lock().usage.find(namespace, workload)?.name.clone();
        UsageProfile::parse(
            &Backend::get(self, &ObjectName::new(Kind::UsageProfile, namespace, &name)).ok()?,
        )
        .ok()
    }
}
