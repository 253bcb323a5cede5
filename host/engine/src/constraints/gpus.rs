//! Enough of the node's GPUs each have the pod's share free.

use super::{Constraint, Host, Rejection};
use crate::{Node, Pod};

pub(super) const TOO_FEW_GPUS: &str = "node(s) had too few GPUs with enough room";

pub(super) struct Gpus;

/// A device plugin may offer more GPUs than are told apart. Their count alone then decides.
pub(super) fn needs_devices(pod: &Pod, node: &Node) -> bool {
    pod.gpus.count > 0 && (node.gpus > 0 || pod.gpus.managed)
}

impl Constraint for Gpus {
    fn check<'a>(&self, pod: &'a Pod, host: Host<'a, '_>) -> Result<(), Rejection<'a>> {
        if pod.gpus.managed {
            check_for_shares(pod, host)?;
        }
        let has_enough =
            !needs_devices(pod, host.node) || host.load.gpus_fitting(pod).len() >= pod.gpus.count;
        Rejection::unless(has_enough, TOO_FEW_GPUS)
    }
}

fn check_for_shares<'a>(pod: &Pod, Host { node, load, .. }: Host) -> Result<(), Rejection<'a>> {
    Rejection::unless(node.serves_shares(), "node(s) had no GPUs that berth can share")?;
    Rejection::unless(!node.has_failed_holder, "node(s) had just failed to start a GPU holder")?;
    let is_size_known = pod.gpus.memory_mib == 0 || node.gpu_memory_mib > 0;
    Rejection::unless(is_size_known, "node(s) did not report their GPUs' memory")?;
    let is_large_enough = pod.gpus.milli_of(node.gpu_memory_mib) <= pod.gpus.milli_each;
    Rejection::unless(is_large_enough, "node(s) had GPUs with too little memory")?;
    let awaited = load.held_gpus.as_ref().map_or(0, |held| held.awaited_holders());
    let has_places = load.pods + awaited + load.holders_lacking(pod) < node.max_pods;
    Rejection::unless(has_places, "node(s) had too many pods to add a GPU holder")
}
