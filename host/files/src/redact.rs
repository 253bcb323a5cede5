//! Copies the fields that it lists and no others, so that no new field can leak a secret.

use std::collections::BTreeSet;

use berth_objects::devices::DeviceKind;
use berth_objects::json::items;
use berth_objects::{
    ADMISSION_ANNOTATION, ASKED_ANNOTATION, EXPLANATION_ANNOTATION, Kind, MIRROR_ANNOTATION,
};
use berth_workloads::WorkloadKind;
use serde_json::{Map, Value, json};

use crate::SupportingKind;

const TOP: &str = "apiVersion kind spec value globalDefault preemptionPolicy";
const METADATA: &str = "name generateName namespace uid generation labels ownerReferences creationTimestamp deletionTimestamp deletionGracePeriodSeconds";
const POD_SPEC: &str = "nodeName nodeSelector affinity tolerations topologySpreadConstraints schedulerName schedulingGates resourceClaims priority priorityClassName preemptionPolicy runtimeClassName overhead resources hostNetwork hostUsers os restartPolicy schedulingGroup workloadRef activeDeadlineSeconds terminationGracePeriodSeconds";
const CONTAINER: &str =
    "name image resources ports restartPolicy restartPolicyRules securityContext";
/// The sources of a volume that scheduling reads, each with the fields that name its disk.
const VOLUME_SOURCES: [(&str, &str); 7] = [
    ("persistentVolumeClaim", "claimName"),
    ("ephemeral", ""),
    ("image", "reference"),
    ("gcePersistentDisk", "pdName readOnly"),
    ("awsElasticBlockStore", "volumeID readOnly"),
    ("iscsi", "iqn readOnly"),
    ("rbd", "monitors pool image readOnly"),
];
/// What a claim and a volume both have.
const STORAGE_SPEC: &str = "storageClassName volumeAttributesClassName accessModes volumeMode";
/// How the keys begin of the annotations that berth reads.
const ANNOTATIONS: [&str; 17] = [
    "berth.dev/",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "karpenter.sh/do-not-disrupt",
    "alpha.jobset.sigs.k8s.io/",
    "kai.scheduler/",
    "kueue.x-k8s.io/",
    "leaderworkerset.sigs.k8s.io/",
    "pod-group-name",
    "volcano.sh/job-version",
    "volcano.sh/network-topology-",
    "volcano.sh/task-spec",
    "scheduling.k8s.io/",
    "scheduling.volcano.sh/",
    "pv.kubernetes.io/bind-completed",
    "volume.kubernetes.io/selected-node",
    "volume.beta.kubernetes.io/storage-class",
    MIRROR_ANNOTATION,
];
/// The fields of operators' workloads whose text says how many pods there are, how large and when.
const WORKLOAD_TEXTS: &str = "name groupName action type status state phase mode completionMode failedIndexes podManagementPolicy startupPolicy startupPolicyOrder subGroupPolicyType launcherCreationPolicy submissionMode jobDeploymentStatus schedulerName batchScheduler priorityClassName highestTierName image memory memoryOverhead memoryOverheadFactor coreRequest coreLimit";
/// Those that are kept whole.
const WORKLOAD_PARTS: &str =
    "labels nodeSelector affinity tolerations resources dependsOn uncountedTerminatedPods";
/// How the keys of `sparkConf` end that size or count pods.
const SPARK_SETTINGS: &str = ".cores .memory .memoryOverhead .memoryOverheadFactor .instances Executors .enabled .offHeap.size .gpu.amount .gpu.vendor .scheduler.name";
/// These tell of the past, and may quote a plugin.
const NOTES: [&str; 3] = [ADMISSION_ANNOTATION, ASKED_ANNOTATION, EXPLANATION_ANNOTATION];

fn only(object: &Value, fields: &str) -> Value {
    fields
        .split(' ')
        .filter(|field| !object[field].is_null())
        .map(|field| (field, object[field].clone()))
        .collect()
}

/// With its whole spec. Besides the annotations that berth reads, it keeps these `annotations`.
pub fn outline(object: &Value, annotations: &BTreeSet<String>) -> Value {
    let mut copy = only(object, TOP);
    copy["metadata"] = only(&object["metadata"], METADATA);
    let is_kept = |key: &str| {
        annotations.contains(key)
            || (ANNOTATIONS.iter().any(|start| key.starts_with(start)) && !NOTES.contains(&key))
    };
    let all = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let kept = Map::from_iter(
        all.filter(|(key, _)| is_kept(key)).map(|(key, value)| (key.clone(), value.clone())),
    );
    if !kept.is_empty() {
        copy["metadata"]["annotations"] = kept.into();
    }
    if object["kind"] == Kind::Node.name() {
        copy["spec"] = only(&object["spec"], "taints unschedulable");
        copy["status"] = only(&object["status"], "allocatable capacity declaredFeatures images");
    } else if object["kind"] == Kind::DisruptionBudget.name() {
        copy["status"] = only(&object["status"], "observedGeneration disruptionsAllowed");
    } else if object["kind"] == Kind::Reservation.name() {
        copy["status"] = only(&object["status"], "nodes");
    }
    copy
}

fn part(object: &Value, spec_fields: &str) -> Value {
    let mut copy = outline(object, &BTreeSet::new());
    copy["spec"] = only(&object["spec"], spec_fields);
    copy
}

pub fn pod(object: &Value) -> Value {
    let (mut copy, spec) = (part(object, POD_SPEC), &object["spec"]);
    for list in ["initContainers", "containers"].into_iter().filter(|list| spec[list].is_array()) {
        copy["spec"][list] = items(&spec[list]).map(|each| only(each, CONTAINER)).collect();
    }
    let volumes = Vec::from_iter(items(&spec["volumes"]).filter_map(volume));
    if !volumes.is_empty() {
        copy["spec"]["volumes"] = volumes.into();
    }
    copy["status"] = pod_status(&object["status"]);
    copy
}

fn volume(volume: &Value) -> Option<Value> {
    let (source, fields) = VOLUME_SOURCES.iter().find(|(source, _)| volume[source].is_object())?;
    Some(json!({"name": volume["name"], *source: only(&volume[source], fields)}))
}

/// When the pod was bound, where it is nominated, whether it is ready, and what it holds during a resize.
fn pod_status(status: &Value) -> Value {
    let mut copy =
        only(status, "phase nominatedNodeName resourceClaimStatuses resources allocatedResources");
    let is_read = |each: &&Value| {
        matches!(each["type"].as_str(), Some("PodScheduled" | "PodResizePending" | "Ready"))
    };
    let conditions = items(&status["conditions"]).filter(is_read);
    copy["conditions"] =
        conditions.map(|each| only(each, "type status reason lastTransitionTime")).collect();
    for list in ["initContainerStatuses", "containerStatuses"] {
        if status[list].is_array() {
            let amounts = |each| only(each, "name resources allocatedResources");
            copy[list] = items(&status[list]).map(amounts).collect();
        }
    }
    copy
}

/// Enough to tell which gang a workload of any kind stands for.
pub fn workload(kind: &WorkloadKind, object: &Value) -> Value {
    let mut copy = outline(object, &BTreeSet::new());
    copy["apiVersion"] = kind.api_version.as_str().into();
    copy["kind"] = kind.kind.as_str().into();
    for part in ["spec", "status"] {
        copy[part] = counts_and_templates(kind, part, &object[part]).unwrap_or_default();
    }
    copy
}

/// Keeps the numbers and flags of a field, and of its texts only those that are listed.
fn counts_and_templates(kind: &WorkloadKind, field: &str, json: &Value) -> Option<Value> {
    let is_in = |list: &str| list.split(' ').any(|each| each == field);
    match json {
        _ if is_in(WORKLOAD_PARTS) => Some(json.clone()),
        _ if ["env", "envVars", "envFrom", "args", "command", "arguments"].contains(&field) => None,
        Value::String(_) => {
            let is_spark_setting = field.starts_with("spark.")
                && SPARK_SETTINGS.split(' ').any(|end| field.ends_with(end));
            (is_in(WORKLOAD_TEXTS)
                || is_spark_setting
                || (!field.is_empty() && kind.has_role_names_in(field)))
            .then(|| json.clone())
        }
        Value::Array(all) => {
            Some(all.iter().filter_map(|each| counts_and_templates(kind, "", each)).collect())
        }
        Value::Object(_) if field == "metadata" => {
            Some(outline(&json!({"metadata": json}), &BTreeSet::new())["metadata"].take())
        }
        Value::Object(_) if json["containers"].is_array() => {
            Some(pod(&json!({"spec": json}))["spec"].take())
        }
        Value::Object(fields) => {
            let kept = fields
                .iter()
                .filter_map(|(key, own)| Some((key, counts_and_templates(kind, key, own)?)));
            Some(kept.collect())
        }
        _ => Some(json.clone()),
    }
}

/// Enough to tell which pods are its own.
pub fn daemon_set(object: &Value) -> Value {
    let mut copy = part(object, "selector");
    copy["apiVersion"] = Kind::DaemonSet.api_version().into();
    copy["kind"] = Kind::DaemonSet.name().into();
    copy
}

pub fn supporting(kind: SupportingKind, object: &Value) -> Value {
    let (top_fields, spec_fields) = match kind {
        SupportingKind::RuntimeClass => ("handler overhead scheduling", String::new()),
        SupportingKind::Claim => ("", format!("{STORAGE_SPEC} resources selector volumeName")),
        SupportingKind::Volume => ("", format!("{STORAGE_SPEC} capacity claimRef nodeAffinity")),
        SupportingKind::StorageClass => {
            ("provisioner volumeBindingMode allowedTopologies", String::new())
        }
        SupportingKind::CsiDriver => ("", "storageCapacity preventPodSchedulingIfMissing".into()),
        SupportingKind::CsiNode => ("", "drivers".into()),
        SupportingKind::StorageCapacity => {
            ("storageClassName nodeTopology capacity maximumVolumeSize", String::new())
        }
        SupportingKind::VolumeAttachment => ("", "nodeName attacher".into()),
    };
    let (api_version, name, _) = kind.names();
    let mut copy = only(object, top_fields);
    copy["apiVersion"] = api_version.into();
    copy["kind"] = name.into();
    copy["metadata"] = outline(object, &BTreeSet::new())["metadata"].take();
    let spec = &object["spec"];
    if spec.is_object() {
        copy["spec"] = only(spec, &spec_fields);
        copy["status"] = only(&object["status"], "phase");
    }
    for (field, parts) in [("csi", "driver volumeHandle"), ("source", "persistentVolumeName")] {
        if spec[field].is_object() {
            copy["spec"][field] = only(&spec[field], parts);
        }
    }
    copy
}

/// A driver's configuration, and what it reports of a device, may hold anything.
pub fn device_object(kind: DeviceKind, api_version: &str, object: &Value) -> Value {
    let mut copy = outline(object, &BTreeSet::new());
    copy["apiVersion"] = api_version.into();
    copy["kind"] = kind.names().0.into();
    let claim_spec =
        |spec: &Value| json!({"devices": only(&spec["devices"], "requests constraints")});
    match kind {
        DeviceKind::Slice | DeviceKind::TaintRule => {}
        DeviceKind::Class => copy["spec"] = only(&object["spec"], "selectors extendedResourceName"),
        DeviceKind::Template => copy["spec"] = json!({"spec": claim_spec(&object["spec"]["spec"])}),
        DeviceKind::Claim => {
            copy["spec"] = claim_spec(&object["spec"]);
            copy["status"] = only(&object["status"], "reservedFor");
            let allocation = &object["status"]["allocation"];
            if allocation.is_object() {
                copy["status"]["allocation"] = only(allocation, "nodeSelector");
                copy["status"]["allocation"]["devices"] = only(&allocation["devices"], "results");
            }
        }
    }
    copy
}

pub fn algorithm(object: &Value) -> Value {
    part(object, "name framework dataset accelerator image")
}

/// Its volume may say how to log in to a server.
pub fn dataset(object: &Value) -> Value {
    let mut copy = part(object, "mountPath algorithm");
    copy["spec"]["volume"] = json!({"emptyDir": {}});
    copy
}

/// A plugin's settings may hold variables and whole containers.
pub fn blank(settings: &mut Value) {
    match settings {
        Value::Array(all) => all.iter_mut().for_each(blank),
        Value::Object(fields) => {
            fields.retain(|key, _| {
                !(["command", "args", "envFrom", "lifecycle"].contains(&key.as_str())
                    || key.ends_with("Probe"))
            });
            for (key, value) in fields {
                let is_secret = ["token", "secret", "password"]
                    .iter()
                    .any(|word| key.to_lowercase().ends_with(word));
                match value {
                    Value::Object(variables) if key == "env" => {
                        variables.values_mut().for_each(|value| *value = "".into())
                    }
                    Value::Array(variables) if key == "env" => variables
                        .iter_mut()
                        .for_each(|each| *each = json!({"name": each["name"], "value": ""})),
                    Value::String(text) if is_secret => text.clear(),
                    other => blank(other),
                }
            }
        }
        _ => {}
    }
}
