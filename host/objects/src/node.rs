//! Node objects.

use berth_engine::{
    Effect, GPU_RESOURCE, GpuSet, GpuSource, ImageId, Labels, MAX_GPUS, Node, Taint,
};
use berth_quantity::Quantity;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::pod::{FEATURES_FOR_SCHEDULING, check_resource_names};
use crate::{FieldError, Metadata, Quantities, decode};

pub const GPU_MODEL_LABEL: &str = "nvidia.com/gpu.product";
/// How many GPUs berth hands out on this node, whole or in shares.
pub const MANAGED_GPUS_LABEL: &str = "berth.dev/managed-gpus";
/// Keeps other schedulers' pods off a booked node. berth goes by the Reservation instead.
pub const RESERVED_TAINT: &str = "berth.dev/reserved";
/// Each GPU's memory in MiB, from NVIDIA's feature discovery.
const GPU_MEMORY_LABEL: &str = "nvidia.com/gpu.memory";
/// Indices of devices that get no new pods.
const UNHEALTHY_GPUS_ANNOTATION: &str = "berth.dev/unhealthy-gpus";

/// The kubelet's default, for a node that was written by hand without `pods`.
const DEFAULT_MAX_PODS: u64 = 110;

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeView {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<TaintView>,
}

#[derive(Deserialize)]
struct TaintView {
    key: String,
    #[serde(default)]
    value: String,
    effect: Effect,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    declared_features: Vec<String>,
    allocatable: Option<Quantities>,
    capacity: Quantities,
    images: Vec<Image>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Image {
    names: Option<Vec<String>>,
    size_bytes: i64,
}

impl Image {
    fn by_each_name(&self) -> impl Iterator<Item = (ImageId, u64)> {
        self.names.iter().flatten().map(|name| (ImageId::of(name), self.size_bytes.max(0) as u64))
    }
}

/// A node that a person wrote, with their slips named.
pub fn parse_node(object: &Value) -> Result<Node, FieldError> {
    let mut view: NodeView = decode(object)?;
    let offered = view.status.allocatable.get_or_insert_with(|| view.status.capacity.clone());
    offered.entry("pods".into()).or_insert(Quantity::from_amount("pods", DEFAULT_MAX_PODS));
    let mut resources = offered.clone();
    resources.retain(|name, _| name != "pods" && !name.starts_with("attachable-volumes-"));
    check_resource_names("status.allocatable", &resources)?;
    convert(view)
}

/// A node of a cluster. A mistake in berth's own label or annotation costs it only its managed GPUs.
pub fn live_node(object: &Value) -> Result<(Node, Option<FieldError>), FieldError> {
    convert(decode(object)?).map(|node| (node, None)).or_else(|problem| {
        let mut view: NodeView = decode(object)?;
        view.metadata.labels.remove(MANAGED_GPUS_LABEL);
        Ok((convert(view)?, Some(problem)))
    })
}

fn convert(NodeView { metadata, spec, status }: NodeView) -> Result<Node, FieldError> {
    let mut offered = status.allocatable.unwrap_or(status.capacity);
    let max_pods = offered.remove("pods").map_or(0, Quantity::units);

    let managed = metadata.labels.get(MANAGED_GPUS_LABEL).map(|count| {
        count.parse().ok().filter(|count| usize::from(*count) <= MAX_GPUS).ok_or_else(|| {
            let problem = format!("{count:?} is not a number of GPUs from 0 to {MAX_GPUS}");
            FieldError::new(format!("metadata.labels.{MANAGED_GPUS_LABEL}"), problem)
        })
    });
    let managed: Option<u8> = managed.transpose()?;
    let advertised = offered.get(GPU_RESOURCE).map_or(0, |count| count.units());
    let told_apart = if advertised <= MAX_GPUS as u64 { advertised as u8 } else { 0 };

    let mut features = status.declared_features;
    features.retain(|name| FEATURES_FOR_SCHEDULING.contains(&name.as_str()));

    let taint = |TaintView { key, value, effect }| Taint { key, value, effect };
    Ok(Node {
        taints: spec
            .taints
            .into_iter()
            .filter(|own| own.key != RESERVED_TAINT)
            .map(taint)
            .collect(),
        cordoned: spec.unschedulable,
        backed_off: false,
        allocatable: offered.iter().map(|(name, amount)| (&**name, amount.amount(name))).collect(),
        max_pods: max_pods.try_into().unwrap_or(u32::MAX),
        gpus: managed.unwrap_or(told_apart),
        manages_gpus: managed.is_some(),
        gpu_source: (managed.is_none() && told_apart > 0).then_some(GpuSource::DevicePlugin),
        refuses_holders: refuses_holders(&metadata.labels),
        has_failed_holder: false,
        gpu_memory_mib: metadata
            .labels
            .get(GPU_MEMORY_LABEL)
            .and_then(|own| own.parse().ok())
            .unwrap_or(0),
        unhealthy_gpus: managed
            .map_or(Ok(GpuSet::default()), |_| unhealthy_gpus(&metadata.annotations))?,
        images: status.images.iter().flat_map(Image::by_each_name).collect(),
        features,
        device_resources: Vec::new(),
        name: metadata.name,
        labels: metadata.labels,
    })
}

/// Whether both berth and a device plugin hand out a cluster node's GPUs.
pub fn is_doubly_managed(node: &Node) -> bool {
    node.manages_gpus && node.allocatable.get(GPU_RESOURCE) > 0
}

/// Whether its owner says so, or what its device plugin calls a GPU is a time slice or a MIG partition.
fn refuses_holders(labels: &Labels) -> bool {
    labels.iter().any(|(key, value)| match key.as_str() {
        "berth.dev/share-gpus" => value.eq_ignore_ascii_case("false"),
        "nvidia.com/gpu.replicas" => value.parse().is_ok_and(|replicas: u32| replicas > 1),
        "nvidia.com/gpu.sharing-strategy" => value != "none",
        GPU_MODEL_LABEL => value.contains("-MIG-") || value.ends_with("-SHARED"),
        "cloud.google.com/gke-gpu-sharing-strategy" | "cloud.google.com/gke-gpu-partition-size" => {
            true
        }
        _ => false,
    })
}

fn unhealthy_gpus(annotations: &Labels) -> Result<GpuSet, FieldError> {
    let listed = annotations.get(UNHEALTHY_GPUS_ANNOTATION).map_or("", String::as_str);
    let indices = listed.split([',', ' ']).filter(|index| !index.is_empty());
    indices.map(str::parse).collect::<Result<GpuSet, _>>().map_err(|_| {
        let path = format!("metadata.annotations.{UNHEALTHY_GPUS_ANNOTATION}");
        FieldError::new(path, format!("{listed:?} is not a list of indices like \"0,3\""))
    })
}

/// The Node object of a machine whose GPUs can be asked for both as a resource and by annotation.
pub fn machine_node(
    name: &str,
    cpu_milli: u64,
    memory_bytes: u64,
    gpus: u64,
    max_pods: u32,
) -> Value {
    let mut node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", MANAGED_GPUS_LABEL: gpus.to_string()},
        },
        "status": {"allocatable": {
            "cpu": Quantity::from_amount("cpu", cpu_milli).to_string(),
            "memory": Quantity::from_amount("memory", memory_bytes).to_string(),
            "pods": max_pods.to_string(),
        }},
    });
    if gpus > 0 {
        node["status"]["allocatable"][GPU_RESOURCE] = gpus.to_string().into();
    }
    node
}
