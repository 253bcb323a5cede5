//! The node can serve all of the pod's ResourceClaims, and those of the holders that it needs.

use super::gpus::TOO_FEW_GPUS;
use super::{Constraint, Host, Rejection};
use crate::devices::{Lack, Need, NodeDevices, Shortage};
use crate::{GpuSource, Inventory, Pod};

#[derive(Clone, Copy)]
pub(super) struct DeviceClaims<'a>(pub &'a Inventory);

impl Constraint for DeviceClaims<'_> {
    fn check<'a>(&self, pod: &'a Pod, host: Host<'a, '_>) -> Result<(), Rejection<'a>> {
        let gpu_class = match &host.node.gpu_source {
            Some(GpuSource::DeviceClass(class)) if pod.held_slot.is_none() => Some(class),
            _ => None,
        };
        let new_holders = gpu_class.map_or(0, |_| host.load.holders_lacking(pod));
        if pod.device_needs.is_none() && new_holders == 0 {
            return Ok(());
        }
        let mut devices = NodeDevices::new(self.0, host);
        if let Some((class, held)) = gpu_class.zip(host.load.held_gpus.as_ref()) {
            devices.set_aside(class, held.awaited_holders());
            // Counts cannot tell that a GPU is tainted, or that its partitions are in use.
            let has_enough = devices.set_aside(class, new_holders);
            Rejection::unless(has_enough, TOO_FEW_GPUS)?;
        }
        devices.check(pod).map_err(|shortage| match shortage {
            Shortage::TooFewDevices(need, lack) => too_few(need, lack),
            Shortage::NoCombination => {
                Rejection::new("node(s) had no free devices that meet all requests together")
            }
            Shortage::OutOfReach(need) => {
                Rejection::about("node(s) could not reach the devices of claim ", &need.name)
            }
            Shortage::TooManyConsumers(need) => {
                Rejection::about("node(s) could not add one more pod to claim ", &need.name)
            }
            Shortage::CostlySelectors => {
                Rejection::new("node(s) had devices on which the pod's selectors cost too much")
            }
            Shortage::TooHard => Rejection::new("node(s) took too long to search for devices"),
        })
    }
}

fn too_few(need: &Need, lack: Lack) -> Rejection<'_> {
    // Its user wrote no claim.
    if let [only] = &need.spec.requests[..]
        && need.is_for_extended_resources
    {
        return Rejection::about("node(s) had too few free devices that serve ", &only.name);
    }
    let reason = match lack {
        Lack::Free => "node(s) had too few free devices that match claim ",
        Lack::Match => "node(s) had too few devices that match claim ",
        Lack::WholePool => "node(s) had an incomplete pool, and too few other devices for claim ",
        Lack::Capacity => "node(s) had too few devices with the capacity for claim ",
        Lack::Attribute => "node(s) had too few devices with the attribute that constrains claim ",
        Lack::Toleration => "node(s) had too few devices without a taint for claim ",
    };
    Rejection::about(reason, &need.name)
}
