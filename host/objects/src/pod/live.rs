//! A pod as a cluster reports it: with its status and its volumes, and never refused.

use std::sync::Arc;

use berth_engine::{ClaimRef, Disk, GpuSet, Health, Pod};
use serde::Deserialize;
use serde_json::{Value, json};

use super::daemons::{DaemonSetClaim, seems_false};
use super::gpus::{HeldGpu, take_assigned_gpus};
use super::{ContainerRole, PodView, Quantities, Requirements};
use crate::json::{given, items, text, time};
use crate::{FieldError, decode};

#[derive(Clone, Debug, PartialEq)]
pub struct LivePod {
    pub pod: Arc<Pod>,
    pub scheduler_name: String,
    pub node: Option<String>,
    /// The managed devices that it was given.
    pub gpus: Option<GpuSet>,
    /// The same, if it has them through holders.
    pub held_gpus: Vec<HeldGpu>,
    pub nominated_node: Option<String>,
    /// The API server keeps the condition of such a pod itself.
    pub gated: bool,
    /// Whether its status names a claim for its extended resources.
    pub has_extended_claim: bool,
    /// How long it takes to end at most, once it is deleted.
    pub grace_seconds: u64,
    /// Why a container fails or cannot start, such as `CrashLoopBackOff`.
    pub trouble: Option<Box<str>>,
    pub(super) daemon_set: Option<DaemonSetClaim>,
}

/// Of a container, or of a pod.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceStatus {
    name: String,
    resources: Option<Requirements>,
    allocated_resources: Quantities,
}

impl ResourceStatus {
    fn most(self, wanted: Quantities, is_infeasible: bool) -> Quantities {
        let mut requests = if is_infeasible { Quantities::new() } else { wanted };
        super::requests::raise(&mut requests, self.resources.unwrap_or_default().requests);
        super::requests::raise(&mut requests, self.allocated_resources);
        requests
    }
}

impl LivePod {
    /// The API server has accepted the pod, so it takes its room even if berth cannot read all of it.
    pub fn parse(object: &Value) -> Option<Self> {
        let (mut view, problem) = PodView::read(object).ok()?;
        view.apply_resizes(&object["status"]);
        let mut pod = view.to_engine(view.metadata.uid.clone(), view.spec.priority.unwrap_or(0));
        pod.held =
            pod.held.or(problem.map(|problem| format!("berth cannot read the pod: {problem}")));
        pod.terminating = !object["metadata"]["deletionTimestamp"].is_null();
        pod.leaves_by = pod.terminating.then(|| time(&object["metadata"]["deletionTimestamp"]));
        pod.created_at = time(&object["metadata"]["creationTimestamp"]);
        if pod.node_name.is_some() {
            let scheduled =
                items(&object["status"]["conditions"]).find(|each| each["type"] == "PodScheduled");
            pod.bound_at =
                scheduled.map_or(0, |each| time(&each["lastTransitionTime"])).max(pod.created_at);
            pod.health = health(&object["status"]);
        }
        add_volumes(&mut pod, object);
        name_made_claims(&mut pod, &object["status"]);
        let owner = view.metadata.owner();
        pod.has_false_owner = owner.is_some_and(|owner| seems_false(&pod, owner));
        let grace_seconds = object["metadata"]["deletionGracePeriodSeconds"]
            .as_u64()
            .or(object["spec"]["terminationGracePeriodSeconds"].as_u64());
        let (gpus, held_gpus) = take_assigned_gpus(&mut pod.annotations, pod.gpus);
        Some(Self {
            scheduler_name: text(&object["spec"]["schedulerName"]),
            node: pod.node_name.take(),
            gpus,
            held_gpus,
            nominated_node: given(&object["status"]["nominatedNodeName"]),
            gated: !view.spec.scheduling_gates.is_empty(),
            has_extended_claim: object["status"]["extendedResourceClaimStatus"].is_object(),
            grace_seconds: grace_seconds.unwrap_or(0),
            trouble: super::status::container_trouble(&object["status"]).map(Box::from),
            daemon_set: owner.and_then(|owner| DaemonSetClaim::of(&pod, owner)),
            pod: Arc::new(pod),
        })
    }
}

/// Kubernetes makes a claim from each of a pod's templates, and then names it in the pod's status.
fn name_made_claims(pod: &mut Pod, status: &Value) {
    let is_waiting = pod.node_name.is_none();
    pod.resource_claims.retain_mut(|own| {
        let Some(template) = &own.template else { return true };
        let Some(made) =
            items(&status["resourceClaimStatuses"]).find(|made| made["name"] == *own.name)
        else {
            let reason = || {
                format!("waiting for a claim to be made from resourceclaimtemplate {template:?}")
            };
            pod.held = pod.held.take().or(is_waiting.then(reason));
            return true;
        };
        // Without a name, no claim was needed.
        own.claim = given(&made["resourceClaimName"]);
        own.claim.is_some()
    });
}

/// A pod that no kubelet has taken up yet keeps the protection of its disruption budget.
fn health(status: &Value) -> Health {
    let ready = items(&status["conditions"]).find(|each| each["type"] == "Ready");
    match (ready.map(|own| own["status"] == "True"), status["phase"].as_str()) {
        (Some(false), Some("Pending")) => Health::Pending,
        (Some(false), _) => Health::Unready,
        (None, Some("Running")) => Health::Unknown,
        (Some(true) | None, _) => Health::Ready,
    }
}

/// Only what says how much room the pod takes.
fn essentials(pod: &Value) -> Value {
    let spec = &pod["spec"];
    let amounts = |of: &Value| json!({"requests": of["resources"]["requests"], "limits": of["resources"]["limits"]});
    let containers = |list: &str| -> Vec<Value> {
        let bare = |each: &Value| {
            let restart_policy = (each["restartPolicy"] == "Always").then_some("Always");
            json!({"name": each["name"], "image": each["image"], "resources": amounts(each), "restartPolicy": restart_policy})
        };
        items(&spec[list]).map(bare).collect()
    };
    json!({"metadata": pod["metadata"], "spec": {
        "containers": containers("containers"),
        "initContainers": containers("initContainers"),
        "resources": amounts(spec),
        "overhead": spec["overhead"],
        "resourceClaims": spec["resourceClaims"],
        "nodeName": spec["nodeName"],
        "priority": spec["priority"],
        "schedulerName": spec["schedulerName"],
    }})
}

impl PodView {
    /// Reads a pod that is the API server's to judge, with what kept berth from reading it whole.
    pub fn read(object: &Value) -> Result<(Self, Option<FieldError>), FieldError> {
        match decode::<Self>(object) {
            Ok(view) => {
                let problem = view.gpu_demand().err().or(view.membership().err());
                Ok((view, problem))
            }
            Err(error) => match decode(&essentials(object)) {
                Ok(view) => Ok((view, Some(error))),
                Err(_) => Err(error),
            },
        }
    }

    /// During a resize a container, or the pod as a whole, holds the most of what it wants, was granted and has.
    fn apply_resizes(&mut self, status: &Value) {
        let is_infeasible = items(&status["conditions"])
            .any(|each| each["type"] == "PodResizePending" && each["reason"] == "Infeasible");
        let reports =
            items(&status["containerStatuses"]).chain(items(&status["initContainerStatuses"]));
        for report in reports
            .filter(|each| each["resources"].is_object())
            .filter_map(|each| decode::<ResourceStatus>(each).ok())
        {
            if !self
                .containers()
                .any(|(role, each)| each.name == report.name && role != ContainerRole::Init)
            {
                continue;
            }
            let Some(resources) = self.resources_mut(&report.name) else { continue };
            let requests = report.most(resources.effective_requests(), is_infeasible);
            *resources = Requirements { requests, ..Requirements::default() };
        }
        let own = &mut self.spec.resources.requests;
        if !own.is_empty()
            && status["resources"].is_object()
            && let Ok(report) = decode::<ResourceStatus>(status)
        {
            let mut requests = report.most(own.clone(), is_infeasible);
            requests.retain(|name, _| {
                name == "cpu" || name == "memory" || name.starts_with("hugepages-")
            });
            own.extend(requests);
        }
    }
}

/// Gives the pod the claims and the disks that its object names.
pub fn add_volumes(pod: &mut Pod, object: &Value) {
    for volume in items(&object["spec"]["volumes"]) {
        pod.claims.extend(claim(pod, volume));
        pod.disks.extend(disks(volume));
    }
}

fn claim(pod: &Pod, volume: &Value) -> Option<ClaimRef> {
    let ephemeral = volume["ephemeral"].is_object();
    let name = if ephemeral {
        format!("{}-{}", pod.name, volume["name"].as_str()?)
    } else {
        given(&volume["persistentVolumeClaim"]["claimName"])?
    };
    Some(ClaimRef { key: format!("{}/{name}", pod.namespace), ephemeral })
}

fn disks(volume: &Value) -> Vec<Disk> {
    let disk = |kind: &str, parts: &[&Value]| Disk {
        id: format!("{kind} {}", json!(parts)),
        shareable: kind != "awsElasticBlockStore" && volume[kind]["readOnly"] == true,
    };
    let named =
        [("gcePersistentDisk", "pdName"), ("awsElasticBlockStore", "volumeID"), ("iscsi", "iqn")];
    let named = named.into_iter().filter(|(kind, _)| volume[kind].is_object());
    let rbd = &volume["rbd"];
    let by_monitor =
        items(&rbd["monitors"]).map(|monitor| disk("rbd", &[monitor, &rbd["pool"], &rbd["image"]]));
    named.map(|(kind, field)| disk(kind, &[&volume[kind][field]])).chain(by_monitor).collect()
}
