//! The scores that a pod gets without asking for them.

use std::collections::BTreeMap;

use super::{Column, score_each};
use crate::{GPU_RESOURCE, Inventory, NodeId, NodeState, Pod, WHOLE_GPU_MILLI};

pub(super) const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// The weights for spreading replicas. A zone without a replica beats any gain from a score of
/// weight 1, and a host without one beats both of those.
const SPREAD_WEIGHTS: SpreadWeights = SpreadWeights { host: 3.0, zone: 1.3 };
/// Together these stay below the weight of a preference that the pod states itself.
const SPREAD_WEIGHTS_BESIDE_PREFERENCES: SpreadWeights = SpreadWeights { host: 1.5, zone: 0.4 };

/// This much of each counts as one unit left over. So CPU only settles ties between GPUs, and a
/// node with many cores does not make a job break into an empty one.
const UNIT_CPU_MILLI: f64 = 8_192_000.0;
const UNIT_GPU_MILLI: f64 = 8_000.0;

/// kube-scheduler's range for the images that a node already has. The top is for each container.
const MIN_IMAGE_BYTES: f64 = 23.0 * 1024.0 * 1024.0;
const MAX_IMAGE_BYTES: f64 = 1000.0 * 1024.0 * 1024.0;

struct SpreadWeights {
    host: f64,
    zone: f64,
}

/// For when no policy tells the nodes apart.
pub(super) fn in_place_of_policies(
    inventory: &Inventory,
    pod: &Pod,
    nodes: &[NodeId],
) -> Vec<Column<'static>> {
    // Spread GPU jobs would leave no node whole for the large ones.
    let is_gpu_job = (pod.gpus.count > 0 || pod.device_needs.is_some()) && !pod.is_lasting();
    let by_load = if is_gpu_job {
        Column::new("(best fit)", 1.0, score_each(inventory, nodes, |on| best_fit(pod, on)))
    } else {
        let scores = score_each(inventory, nodes, |on| least_allocated(pod, on));
        Column::new("(least allocated)", 1.0, scores)
    };
    // For a GPU job, images only settle near ties, or they would undo the packing.
    let weight = if is_gpu_job { 0.02 } else { 1.0 };
    let by_images = image_locality(inventory, pod, nodes);
    let by_images = by_images.map(|scores| Column::new("(image locality)", weight, scores));
    [by_load].into_iter().chain(by_images).collect()
}

fn least_allocated(pod: &Pod, NodeState { node, load, .. }: &NodeState) -> f64 {
    let share_left = |total: u64, used: u64, requested: u64| {
        total.saturating_sub(used.saturating_add(requested)) as f64 / total.max(1) as f64
    };
    let (total, used, requested) = (&node.allocatable, &load.requested, &pod.requests);
    50.0 * (share_left(total.cpu_milli, used.cpu_milli, requested.cpu_milli)
        + share_left(total.memory_bytes, used.memory_bytes, requested.memory_bytes))
}

fn best_fit(pod: &Pod, NodeState { node, load, .. }: &NodeState) -> f64 {
    let cpu = load.free(node, "cpu").saturating_sub(pod.requests.cpu_milli);
    let free_gpu: u64 = load.gpu_free_milli.iter().copied().map(u64::from).sum();
    let mut gpu =
        free_gpu.saturating_sub(u64::from(pod.gpus.count) * u64::from(load.gpu_share(pod)));
    if pod.device_needs.is_some() {
        let served = pod
            .requests
            .other()
            .filter(|(name, _)| node.device_resources.iter().any(|own| own == name))
            .filter(|(name, _)| node.gpus == 0 || *name != GPU_RESOURCE);
        let left = served.map(|(name, count)| load.free(node, name).saturating_sub(count));
        gpu += left.sum::<u64>() * u64::from(WHOLE_GPU_MILLI);
    }
    100.0 / (1.0 + cpu as f64 / UNIT_CPU_MILLI + gpu as f64 / UNIT_GPU_MILLI)
}

/// An image counts by the share of nodes that have it, so that pods do not all follow the first.
fn image_locality(inventory: &Inventory, pod: &Pod, nodes: &[NodeId]) -> Option<Vec<f64>> {
    let mut images =
        Vec::from_iter(pod.images.iter().map(|image| (*image, inventory.share_with_image(*image))));
    images.retain(|(_, share)| *share > 0.0);
    if images.is_empty() {
        return None;
    }
    let most = MAX_IMAGE_BYTES * pod.images.len() as f64;
    Some(score_each(inventory, nodes, |NodeState { node, .. }| {
        let weighted =
            |(image, share): &(_, f64)| Some(node.images.bytes_of(*image)? as f64 * share);
        let bytes: f64 = images.iter().filter_map(weighted).sum();
        100.0 * (bytes.clamp(MIN_IMAGE_BYTES, most) - MIN_IMAGE_BYTES) / (most - MIN_IMAGE_BYTES)
    }))
}

/// As in kube-scheduler, a pod with constraints of its own gets no default ones. A gang's members
/// get none either, since they work together and are better off close.
pub(super) fn replica_spread(
    inventory: &Inventory,
    pod: &Pod,
    nodes: &[NodeId],
    has_preferences: bool,
) -> Vec<Column<'static>> {
    let replicas = inventory.pod_indexes().replicas_of(pod);
    let Some(replicas) = replicas.filter(|_| pod.spread.is_empty() && pod.gang.is_none()) else {
        return Vec::new();
    };
    let weights = if has_preferences { SPREAD_WEIGHTS_BESIDE_PREFERENCES } else { SPREAD_WEIGHTS };
    let mut columns = vec![Column::new("(host spread)", weights.host, by_host(replicas, nodes))];
    let mut zones = inventory.counts(ZONE_LABEL);
    for (node, count) in replicas {
        zones.add(*node, (*count).into());
    }
    if !zones.is_zero() {
        let crowds = Vec::from_iter(nodes.iter().map(|node| zones.at(*node)));
        columns.push(Column::new("(zone spread)", weights.zone, favour_fewest(&crowds)));
    }
    columns
}

fn by_host(replicas: &BTreeMap<NodeId, u32>, nodes: &[NodeId]) -> Vec<f64> {
    let mut crowds = vec![Some(0); nodes.len()];
    for (node, count) in replicas {
        if let Ok(at) = nodes.binary_search(node) {
            crowds[at] = Some((*count).into());
        }
    }
    favour_fewest(&crowds)
}

/// 100 for the fewest replicas, 20 for one more, 10 for two more, and 0 for a node with no domain.
fn favour_fewest(crowds: &[Option<i64>]) -> Vec<f64> {
    let fewest = crowds.iter().flatten().copied().min().unwrap_or(0);
    let score = |crowd: i64| if crowd == fewest { 100.0 } else { 20.0 / (crowd - fewest) as f64 };
    crowds.iter().map(|crowd| crowd.map_or(0.0, score)).collect()
}
