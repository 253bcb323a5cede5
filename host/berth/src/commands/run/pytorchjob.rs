//! A Task as Kubeflow's PyTorchJob.

use anyhow::{Result, ensure};
use berth_objects::json::push;
use berth_objects::{GANG_ANNOTATION, GANG_SIZE_ANNOTATION, Kind, SIDECARS_ANNOTATION};
use berth_policy_kinds::usage::WORKLOAD_LABEL;
use berth_task_kinds::task::{Framework, Task, plain_name};
use berth_tasks::history::USER_ANNOTATION;
use serde_json::{Value, json};

use crate::cli::SCHEDULER_NAME;
use crate::commands::jobs::KUBEFLOW_JOB_LABEL;

const RUN_POLICY: [&str; 5] = [
    "backoffLimit",
    "cleanPodPolicy",
    "activeDeadlineSeconds",
    "ttlSecondsAfterFinished",
    "suspend",
];

pub(super) fn of(object: &Value, restart_policy: Option<&str>) -> Result<Value> {
    let task = Task::parse(object)?;
    let spec = &task.spec;
    for (what, is_used) in [
        ("files or an entrypoint", spec.has_files()),
        ("a manager", spec.manager.is_some()),
        ("a job to follow", spec.after.is_some() || !spec.parents.is_empty()),
        ("a sent folder", spec.folder.is_some()),
        ("an array or a grid", spec.array.is_some()),
        ("an idle time", spec.idle_seconds.is_some()),
        ("`stop`", spec.stop),
        ("slices", spec.slices.is_some()),
        ("flagLabels", !spec.flag_labels.is_empty()),
        ("resources for one rank", spec.resources.keys().any(|key| key.parse::<u32>().is_ok())),
        ("TensorFlow's variables", spec.framework == Some(Framework::TensorFlow)),
        ("a privacy budget", !spec.privacy.is_empty()),
        ("parts of the catalogue", spec.uses_catalogue()),
        ("a member cluster", spec.cluster.is_some()),
        ("roles or a minimum of ranks", spec.is_elastic() || !spec.roles.is_empty()),
        ("0 ranks", spec.replicas() == 0),
    ] {
        ensure!(!is_used, "a PyTorchJob cannot have {what}; submit it as a Task");
    }
    // The pods of an earlier run of this name may still be there.
    let gang = task.name_of(&format!("{:.8}", uuid::Uuid::new_v4().to_string()));
    let restart =
        restart_policy.unwrap_or(if spec.backoff_limit > 0 { "OnFailure" } else { "Never" });
    let role = |rank: u32, replicas: u32| json!({"replicas": replicas, "restartPolicy": restart, "template": template(&task, rank, &gang)});
    let mut roles = json!({"Master": role(0, 1)});
    if spec.replicas() > 1 {
        roles["Worker"] = role(1, spec.replicas() - 1);
    }
    let given = RUN_POLICY
        .into_iter()
        .filter_map(|field| Some((field, object["spec"].get(field)?.clone())));
    // Kubeflow's own default would leave the other ranks running after a failure.
    let given = [("cleanPodPolicy", json!("Running"))].into_iter().chain(given);
    let mut metadata = object["metadata"].clone();
    metadata["name"] = plain_name(&task.name).into();
    if !spec.user.is_empty() {
        metadata["annotations"][USER_ANNOTATION] = spec.user.as_str().into();
    }
    let (kind, spec) = (
        Kind::PyTorchJob,
        json!({"pytorchReplicaSpecs": roles, "runPolicy": Value::from_iter(given)}),
    );
    Ok(
        json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec}),
    )
}

fn template(task: &Task, rank: u32, gang: &str) -> Value {
    let (spec, name, mut template) =
        (&task.spec, plain_name(&task.name), task.spec.template.clone());
    let pod = &mut template["spec"];
    pod.as_object_mut().map(|fields| fields.remove("restartPolicy"));
    let apart = json!({"labelSelector": {"matchLabels": {KUBEFLOW_JOB_LABEL: name}}, "topologyKey": "kubernetes.io/hostname"});
    push(
        &mut pod["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"],
        json!({"weight": 100, "podAffinityTerm": apart}),
    );
    if pod["schedulerName"].is_null() {
        pod["schedulerName"] = SCHEDULER_NAME.into();
    }
    let container = &mut pod["containers"][0];
    // Kubeflow looks for this name.
    container["name"] = "pytorch".into();
    let resources = spec.resources.get(spec.role_of(rank).0).unwrap_or(&container["resources"]);
    let amounts = Value::from_iter(
        ["requests", "limits"]
            .iter()
            .filter_map(|part| resources[part].as_object())
            .flatten()
            .map(|(key, amount)| (key, amount.clone())),
    );
    container["resources"] = json!({"requests": amounts, "limits": amounts});
    if let Some(port) = &spec.port {
        push(&mut container["ports"], json!({"name": "pytorchjob-port", "containerPort": port}));
    }

    let metadata = &mut template["metadata"];
    if let Some(workload) = task.labels.get(WORKLOAD_LABEL) {
        metadata["labels"][WORKLOAD_LABEL] = workload.as_str().into();
    }
    metadata["annotations"][GANG_ANNOTATION] = gang.into();
    metadata["annotations"][GANG_SIZE_ANNOTATION] = spec.replicas().to_string().into();
    if !spec.sidecars.is_empty() {
        metadata["annotations"][SIDECARS_ANNOTATION] = spec.sidecars.join(",").into();
    }
    template
}
