//! A plugin's copy of the nodes, and what `place`, `place-group` and `observe` exchange.

use serde::{Deserialize, Serialize};

use super::types::{
    Assignment, GpuDemand, GpuSet, Labels, NodeId, Pod, Refusal, Resources, Timestamp,
};

/// What rarely changes about a node.
#[derive(Clone, Debug, Serialize)]
pub struct Shape {
    pub id: NodeId,
    pub name: String,
    pub labels: Labels,
    pub allocatable: Resources,
    pub max_pods: u32,
}

/// A pod on a node.
#[derive(Clone, Debug, Serialize)]
pub struct Resident {
    pub uid: String,
    pub namespace: String,
    pub workload: String,
    pub gang: String,
    pub role: String,
    pub labels: Labels,
    pub priority: i32,
    pub requests: Resources,
    pub demand: GpuDemand,
    pub gpus: GpuSet,
    pub since: Timestamp,
    pub ends_by: Option<Timestamp>,
}

/// What changes about a node with every pod.
#[derive(Clone, Debug, Serialize)]
pub struct Load {
    pub id: NodeId,
    pub requested: Resources,
    pub pods: u32,
    pub gpu_free_milli: Vec<u16>,
    pub residents: Vec<Resident>,
    pub busy_until: Option<Timestamp>,
}

/// What has changed about the nodes since an instance last heard.
#[derive(Clone, Debug, Default)]
pub struct NodesUpdate {
    pub removed: Vec<NodeId>,
    pub shapes: Vec<Shape>,
    pub loads: Vec<Load>,
}

/// Candidates that are turned down for one reason.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Refused {
    pub refusal: Refusal,
    pub nodes: Vec<NodeId>,
}

/// The answer of `place`, before it is checked.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Ranking {
    pub scores: Vec<f64>,
    pub gpus: Vec<GpuSet>,
    pub refused: Vec<Refused>,
    pub is_local: bool,
}

/// One pod of a gang.
#[derive(Clone, Debug, Serialize)]
pub struct Member {
    pub pod: Pod,
    pub candidates: Vec<NodeId>,
    pub stays_apart: bool,
}

#[derive(Clone, Debug, Serialize)]
pub enum Event {
    Placed(Assignment),
    Released(Assignment),
}
