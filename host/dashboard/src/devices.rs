//! Every GPU and DRA device, with its state and who has it.

use berth_engine::{Inventory, ListedDevice, NodeState, Pod};
use berth_objects::GPU_MODEL_LABEL;
use serde::Serialize;
use serde_json::{Value, json};

use crate::objects::{PageQuery, first_rows};
use crate::{DataSource, Viewer, nodes};

const FREE: &str = "Free";
const IN_USE: &str = "In use";
const UNHEALTHY: &str = "Unhealthy";
const TAINTED: &str = "Tainted";

#[derive(Serialize)]
struct Device {
    node: String,
    name: String,
    /// The model of a GPU, or the keys of a device's taints.
    detail: String,
    state: &'static str,
    /// Of a GPU, in thousandths.
    taken: Option<u16>,
    /// Only those that the viewer sees, each as its namespace and name.
    pods: Vec<(String, String)>,
    claims: Vec<String>,
}

impl Device {
    fn is_found_by(&self, query: &PageQuery) -> bool {
        let pods =
            Vec::from_iter(self.pods.iter().map(|(namespace, name)| format!("{namespace}/{name}")));
        let texts =
            [&self.node, &self.name, &self.detail].into_iter().chain(&pods).chain(&self.claims);
        query.finds(&Vec::from_iter(texts.map(String::as_str).chain([self.state])))
    }
}

fn visible<'a>(viewer: &Viewer, pods: impl Iterator<Item = &'a Pod>) -> Vec<(String, String)> {
    let seen = pods.filter(|pod| viewer.sees(&pod.namespace));
    seen.map(|pod| (pod.namespace.clone(), pod.name.clone())).collect()
}

fn gpus_on(on @ NodeState { node, residents, .. }: &NodeState, viewer: &Viewer) -> Vec<Device> {
    let gpu = |(index, taken): (usize, Option<u16>)| {
        let users = residents.values().filter(|each| each.gpus.contains(index));
        Device {
            node: node.name.clone(),
            name: format!("GPU {index}"),
            detail: node.labels.get(GPU_MODEL_LABEL).cloned().unwrap_or_default(),
            state: match taken {
                None => UNHEALTHY,
                Some(0) => FREE,
                Some(_) => IN_USE,
            },
            taken,
            pods: visible(viewer, users.map(|each| &*each.pod)),
            claims: Vec::new(),
        }
    };
    nodes::taken_of_each_gpu(on).enumerate().map(gpu).collect()
}

fn devices_on(inventory: &Inventory, on: &NodeState, viewer: &Viewer) -> Vec<Device> {
    let device = |ListedDevice { name, is_in_use, taints, claims }: ListedDevice| {
        let users =
            claims.iter().flat_map(|(_, uids)| *uids).filter_map(|uid| inventory.resident(uid));
        let keys = claims.iter().map(|(key, _)| *key);
        let keys = keys.filter(|key| key.split('/').next().is_some_and(|own| viewer.sees(own)));
        Device {
            node: on.node.name.clone(),
            name,
            detail: taints.join(", "),
            state: match is_in_use {
                _ if !taints.is_empty() => TAINTED,
                true => IN_USE,
                false => FREE,
            },
            taken: None,
            pods: visible(viewer, users.map(|each| &*each.pod)),
            claims: keys.map(String::from).collect(),
        }
    };
    inventory.devices().list_on(&on.node).into_iter().map(device).collect()
}

pub(crate) fn all(source: &dyn DataSource, query: &PageQuery) -> Value {
    let (viewer, inventory) = (source.viewer(), source.inventory());
    if !viewer.sees_nodes {
        return Value::Null;
    }
    let mut all = Vec::new();
    for (_, on) in nodes::in_order(&inventory) {
        let devices = devices_on(&inventory, on, viewer);
        // A DRA driver's GPUs are among its devices already.
        let has_own_gpus =
            !matches!(on.node.gpu_source, Some(berth_engine::GpuSource::DeviceClass(_)));
        all.extend(if has_own_gpus { gpus_on(on, viewer) } else { Vec::new() });
        all.extend(devices);
    }
    let counts = [FREE, IN_USE, UNHEALTHY, TAINTED]
        .map(|state| (state, all.iter().filter(|each| each.state == state).count()));
    all.retain(|each| each.is_found_by(query));
    json!({"counts": counts, "devices": first_rows(all, |each| each)})
}
