//! The pods, Service and ConfigMap of one attempt.

use std::path::PathBuf;

use berth_objects::json::{items, text};
use berth_objects::{
    GANG_ANNOTATION, GANG_SIZE_ANNOTATION, ROLE_ANNOTATION, ROLE_SIZE_ANNOTATION,
    SIDECARS_ANNOTATION, TIME_LIMIT_ANNOTATION, WHOLE_GANG_ANNOTATIONS, duration, topology_rules,
};
use berth_policy_kinds::usage::WORKLOAD_LABEL;
use serde_json::{Value, json};

use super::files::ENTRYPOINT;
use super::names::{FRAMEWORK_LABEL, ROLE_LABEL};
use super::placement::FLAG_LABELS_ANNOTATION;
use super::{
    ARRAY_LABEL, ARRAY_UID_LABEL, ATTEMPT_LABEL, INDEX_LABEL, MASTER, ManagerTemplate, RANK_LABEL,
    Status, TASK_UID_LABEL, Task,
};

/// Where ranks run.
#[derive(Clone, Debug)]
pub enum BackendKind {
    Cluster {
        scheduler_name: String,
    },
    /// As processes. Each Task's files are in a folder of its uid, within this one.
    Machine {
        files: PathBuf,
    },
}

impl Default for BackendKind {
    fn default() -> Self {
        Self::Cluster { scheduler_name: "berth".into() }
    }
}

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub task: &'a Task,
    pub status: &'a Status,
    pub backend_kind: &'a BackendKind,
    pub manager: Option<&'a ManagerTemplate>,
}

/// Calls `edit` on each of a checked pod's containers, init containers too.
pub(super) fn for_each_container(pod: &mut Value, mut edit: impl FnMut(&mut Value)) {
    for list in ["initContainers", "containers"] {
        pod["spec"]
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .for_each(&mut edit);
    }
}

fn default_to(field: &mut Value, value: impl Into<Value>) {
    if field.is_null() || field == "" {
        *field = value.into();
    }
}

impl Launch<'_> {
    /// What the pods need first. These last from one attempt to the next.
    pub fn supports(&self) -> Vec<Value> {
        let task = self.task;
        // Ranks must find each other before any of them is ready.
        let spec = json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {TASK_UID_LABEL: task.uid}});
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": task.own_metadata(task.service_name()), "spec": spec});
        [service].into_iter().chain(self.files_config_map()).collect()
    }

    /// With the template's labels and annotations, and the Task's own.
    pub(super) fn metadata(&self, name: String, template: &Value, role: &str) -> Value {
        let mut metadata = self.task.own_metadata(name);
        let mut labels = template["metadata"]["labels"].as_object().cloned().unwrap_or_default();
        labels.extend(metadata["labels"].as_object().cloned().unwrap_or_default());
        labels.extend([
            (ROLE_LABEL.into(), role.into()),
            (ATTEMPT_LABEL.into(), self.status.attempt.to_string().into()),
        ]);
        metadata["labels"] = labels.into();
        metadata["annotations"] =
            template["metadata"]["annotations"].as_object().cloned().unwrap_or_default().into();
        metadata
    }

    pub fn pod(&self, rank: u32) -> Value {
        let (task, spec) = (self.task, &self.task.spec);
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": self.rank_metadata(rank), "spec": spec.template_of(rank)["spec"]});
        let own = &mut pod["spec"];
        // One rank cannot start again by itself, so berth restarts them all.
        own["restartPolicy"] = "Never".into();
        (own["hostname"], own["subdomain"]) =
            (task.pod_name(rank).into(), task.service_name().into());
        if own["hostNetwork"] == true {
            default_to(&mut own["dnsPolicy"], "ClusterFirstWithHostNet");
        }
        if let BackendKind::Cluster { scheduler_name } = self.backend_kind {
            default_to(&mut own["schedulerName"], scheduler_name.as_str());
        }
        if let Some(resources) = self.resources_of(rank) {
            own["containers"][0]["resources"] = resources.clone();
        }
        if let (Some(script), None) = (&spec.entrypoint, spec.role_template(rank)) {
            let (path, names_its_shell) = (
                format!("$(BERTH_FILES)/{ENTRYPOINT}"),
                script.trim_start_matches('\u{feff}').starts_with("#!"),
            );
            own["containers"][0]["command"] =
                if names_its_shell { json!([path]) } else { json!(["sh", path]) };
        }
        if spec.role_template(rank).is_none() {
            self.work_in_folder(&mut own["containers"][0]);
        }
        let variables = self.rank_variables(rank);
        for_each_container(&mut pod, |container| {
            default_to(&mut container["terminationMessagePolicy"], "FallbackToLogsOnError");
            self.tell_rank(container, &variables);
        });
        self.mount_files(&mut pod);
        self.unpack_folder(&mut pod);
        pod
    }

    pub(super) fn resources_of(&self, rank: u32) -> Option<&Value> {
        let all = &self.task.spec.resources;
        all.get(&rank.to_string()).or(all.get(self.task.spec.role_of(rank).0))
    }

    fn rank_metadata(&self, rank: u32) -> Value {
        let (task, spec) = (self.task, &self.task.spec);
        let (role, _) = spec.role_of(rank);
        let mut metadata = self.metadata(task.pod_name(rank), spec.template_of(rank), role);
        let labels = &mut metadata["labels"];
        labels[RANK_LABEL] = rank.to_string().into();
        if let Some(framework) = spec.framework {
            labels[FRAMEWORK_LABEL] = format!("{framework:?}").into();
        }
        if let Some(workload) = task.labels.get(WORKLOAD_LABEL) {
            default_to(&mut labels[WORKLOAD_LABEL], workload.as_str());
        }
        for key in [ARRAY_LABEL, ARRAY_UID_LABEL, INDEX_LABEL] {
            if let Some(value) = task.labels.get(key) {
                labels[key] = value.as_str().into();
            }
        }
        let annotations = &mut metadata["annotations"];
        annotations[GANG_ANNOTATION] =
            task.name_of(&format!("{:.8}-{}", task.uid, self.status.attempt)).into();
        annotations[GANG_SIZE_ANNOTATION] = spec.min_pods().to_string().into();
        let of_task = task
            .annotations
            .get(TIME_LIMIT_ANNOTATION)
            .filter(|own| duration(own).is_ok_and(|ms| ms > 0));
        let of_deadline =
            spec.active_deadline_seconds.filter(|own| *own > 0).map(|own| format!("{own}s"));
        if let Some(limit) = of_task.cloned().or(of_deadline)
            && annotations.get(TIME_LIMIT_ANNOTATION).is_none()
        {
            annotations[TIME_LIMIT_ANNOTATION] = limit.into();
        }
        // A Task's annotations can change while it runs, and a wrong one must not end it.
        if topology_rules(&task.annotations, "").is_ok() {
            for (written, of_the_gang) in WHOLE_GANG_ANNOTATIONS {
                if let Some(value) = task.annotations.get(written) {
                    annotations[of_the_gang] = value.as_str().into();
                }
            }
        }
        // Where more pods exist than must start, the scheduler has to know which can be spared.
        if spec.is_elastic() || !spec.roles.is_empty() {
            annotations[ROLE_ANNOTATION] = role.into();
            let least = match spec.roles.get(role) {
                Some(own) => own.replicas(),
                None if role == MASTER => 1,
                None => spec.min_replicas().saturating_sub(1),
            };
            if least > 0 {
                annotations[ROLE_SIZE_ANNOTATION] = least.to_string().into();
            }
        }
        let flags =
            [&spec.flag_labels[..], self.manager.map_or(&[], |own| &own.flag_labels)].concat();
        if !flags.is_empty() {
            annotations[FLAG_LABELS_ANNOTATION] = flags.join(",").into();
        }
        if !spec.sidecars.is_empty() {
            let all =
                format!("{},{}", spec.sidecars.join(","), text(&annotations[SIDECARS_ANNOTATION]));
            annotations[SIDECARS_ANNOTATION] = all.trim_end_matches(',').into();
        }
        metadata
    }

    /// The first of the Task's sidecars that an admitted pod lacks.
    pub fn missing_sidecar(&self, admitted: &Value) -> Option<&String> {
        let containers = items(&admitted["spec"]["initContainers"])
            .chain(items(&admitted["spec"]["containers"]));
        self.task
            .spec
            .sidecars
            .iter()
            .find(|name| containers.clone().all(|each| each["name"] != **name))
    }
}
