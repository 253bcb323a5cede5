//! Each node's load, with its zone and pool.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{
    Assignment, Effect, Engine, Inventory, Node, NodeId, NodeState, WHOLE_GPU_MILLI,
};
use berth_objects::GPU_MODEL_LABEL;
use berth_policy::now;
use serde::Serialize;
use serde_json::{Value, json};

use crate::DataSource;
use crate::objects::PageQuery;

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// Unless the viewer names a label, a node's pool is the first of these that it has.
const POOL_LABELS: [&str; 7] = [
    "pool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
    "karpenter.sh/nodepool",
    GPU_MODEL_LABEL,
    "node.kubernetes.io/instance-type",
];

const LOST_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Tile {
    name: String,
    zone: String,
    pool: String,
    /// These three are what is requested and what there is.
    cpu: [u64; 2],
    memory: [u64; 2],
    pods: [u32; 2],
    /// The thousandths of each that are taken. `None` for one that is unhealthy.
    gpus: Vec<Option<u16>>,
    /// For each DRA driver, how many devices are in use and how many there are.
    devices: BTreeMap<String, [usize; 2]>,
    tainted_devices: usize,
    /// Why it takes no new pods, or keeps capacity from them. Empty if it is open.
    state: &'static str,
    /// Those that keep pods away.
    taints: Vec<String>,
    /// Whether it is open and healthy, and nothing occupies it. It may have taints.
    is_free: bool,
}

/// What tiles are drawn from, without the daemon's lock.
struct Cluster {
    inventory: Inventory,
    held: BTreeSet<String>,
    booked: BTreeSet<String>,
}

impl Cluster {
    fn of(engine: &Engine) -> Self {
        let begun = engine.bookings().iter().filter(|own| (own.start..own.end).contains(&now()));
        Self {
            inventory: engine.inventory().clone(),
            held: engine.reserved_nodes().into_iter().map(String::from).collect(),
            booked: begun.flat_map(|own| own.nodes.iter().cloned()).collect(),
        }
    }

    fn state_of(&self, node: &Node) -> &'static str {
        let states = [
            (node.taints.iter().any(|each| LOST_TAINTS.contains(&each.key.as_str())), "not ready"),
            (node.cordoned, "cordoned"),
            (node.backed_off, "backing off"),
            (self.booked.contains(&node.name), "booked by a Reservation"),
            (self.held.contains(&node.name), "held for a waiting workload"),
        ];
        states.into_iter().find(|(holds, _)| *holds).map_or("", |(_, name)| name)
    }

    /// Whether it would be wholly free without its pods.
    fn is_open_and_healthy(&self, node: &Node) -> bool {
        self.state_of(node).is_empty()
            && node.unhealthy_gpus.is_empty()
            && self.inventory.devices().tainted_on(node) == 0
    }

    fn tile(&self, on @ NodeState { node, load, .. }: &NodeState, query: &PageQuery) -> Tile {
        let gpus = Vec::from_iter(taken_of_each_gpu(on));
        let devices = self.inventory.devices().use_by_driver(node);
        let is_idle = on.occupants().next().is_none()
            && gpus.iter().all(|each| *each == Some(0))
            && devices.values().all(|[used, _]| *used == 0);
        // A taint that is named after a resource is tolerated by every pod that asks for that.
        let taints = node.taints.iter().filter(|each| {
            each.effect != Effect::PreferNoSchedule && node.allocatable.get(&each.key) == 0
        });
        Tile {
            name: node.name.clone(),
            zone: node.labels.get(ZONE_LABEL).cloned().unwrap_or_default(),
            pool: pool_of(node, query).into(),
            cpu: [load.requested.cpu_milli, node.allocatable.cpu_milli],
            memory: [load.requested.memory_bytes, node.allocatable.memory_bytes],
            pods: [load.pods, node.max_pods],
            gpus,
            devices,
            tainted_devices: self.inventory.devices().tainted_on(node),
            state: self.state_of(node),
            taints: taints.map(|each| format!("{}:{:?}", each.key, each.effect)).collect(),
            is_free: is_idle && self.is_open_and_healthy(node),
        }
    }
}

/// In thousandths. `None` for a GPU that is unhealthy.
pub(crate) fn taken_of_each_gpu(on: &NodeState) -> impl Iterator<Item = Option<u16>> {
    on.load.gpu_free_milli.iter().enumerate().map(|(index, free)| {
        (!on.node.unhealthy_gpus.contains(index)).then(|| WHOLE_GPU_MILLI.saturating_sub(*free))
    })
}

pub(crate) fn pool_of<'a>(node: &'a Node, query: &PageQuery) -> &'a str {
    let pool = match &query.pool {
        Some(key) => node.labels.get(key),
        None => POOL_LABELS.iter().find_map(|key| node.labels.get(*key)),
    };
    pool.map_or("", String::as_str)
}

/// So that n2 comes before n10.
pub(crate) fn in_order(inventory: &Inventory) -> Vec<(NodeId, &NodeState)> {
    let mut all = Vec::from_iter(inventory.nodes());
    all.sort_by_key(|(_, on)| (on.node.name.len(), &on.node.name));
    all
}

pub(crate) fn all(source: &dyn DataSource, query: &PageQuery) -> Value {
    let viewer = source.viewer();
    if !viewer.sees_nodes {
        return Value::Null;
    }
    let cluster = source.read(|scheduler| Cluster::of(scheduler.engine()));
    let tiles = in_order(&cluster.inventory).into_iter().map(|(_, on)| cluster.tile(on, query));
    // The moves name pods of every namespace.
    let shows_moves = query.show.as_deref() == Some("free") && viewer.namespaces.is_none();
    json!({"nodes": Vec::from_iter(tiles), "nodesToFree": shows_moves.then(|| nodes_to_free(&source.engine(), &cluster))})
}

fn nodes_to_free(engine: &Engine, cluster: &Cluster) -> Vec<Value> {
    let name_of = |id| engine.inventory().get(id).map(|on| &on.node.name);
    let describe = |Assignment { pod, node, .. }: &Assignment| json!({"namespace": pod.namespace, "name": pod.name, "to": name_of(*node)});
    let all = engine.nodes_to_free(|node| cluster.is_open_and_healthy(node)).into_iter();
    all.map(|(node, moves)| json!({"node": name_of(node), "moves": Value::from_iter(moves.iter().map(describe))})).collect()
}

pub(crate) fn one(source: &dyn DataSource, query: &PageQuery) -> Option<Tile> {
    let name = query.node.as_ref().filter(|_| source.viewer().sees_nodes)?;
    let cluster = source.read(|scheduler| Cluster::of(scheduler.engine()));
    Some(cluster.tile(cluster.inventory.get(cluster.inventory.id_of(name)?)?, query))
}
