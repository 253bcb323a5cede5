//! The pod fits beside the pods for which the node is reserved.

use super::device_claims::DeviceClaims;
use super::gpus::Gpus;
use super::host_ports::HostPorts;
use super::resources::Resources;
use super::{Constraint, Host, Rejection};
use crate::snapshot::{Claimant, Coming, Snapshot};
use crate::{Load, Pod};

pub(super) struct Reserved<'a> {
    pub snapshot: &'a Snapshot,
    pub claimant: &'a Claimant,
    pub devices: DeviceClaims<'a>,
}

impl Reserved<'_> {
    /// The load with the pods that the claimant must leave capacity for. `None` if there are none.
    pub fn load_ahead(&self, host: Host) -> Option<Load> {
        self.load_with(host, self.snapshot.reservations.ahead_of(self.claimant, host.id))
    }

    /// Whether the pod would take capacity from a reservation, even one that gives way to it.
    pub fn is_intruded_on(&self, pod: &Pod, host: Host) -> bool {
        let load =
            self.load_with(host, self.snapshot.reservations.of_others(self.claimant, host.id));
        load.is_some_and(|load| !self.fits(pod, Host { load: &load, ..host }))
    }

    fn fits(&self, pod: &Pod, host: Host) -> bool {
        HostPorts.check(pod, host).is_ok()
            && Resources.check(pod, host).is_ok()
            && Gpus.check(pod, host).is_ok()
            && self.devices.check(pod, host).is_ok()
    }

    /// The most that the node has from now on. Pods that end before the coming ones start make room for them.
    fn load_with<'a>(
        &self,
        host: Host,
        coming: impl Iterator<Item = Coming<'a>> + Clone,
    ) -> Option<Load> {
        // An unknown start sorts first.
        let first_start = coming.clone().map(|(_, start)| start).min()?;
        let mut load = host.load.clone();
        // A load without some victims may lack those very pods.
        let on = self.snapshot.inventory.get(host.id).filter(|on| on.load.pods <= host.load.pods);
        if let Some((start, on)) = first_start.zip(on) {
            for resident in on.residents.values() {
                if self.snapshot.expected_end(resident).is_some_and(|end| end <= start) {
                    load.discount(resident);
                }
            }
        }
        for (pod, _) in coming {
            load.promise(pod);
        }
        load.raise_to(host.load);
        Some(load)
    }
}

impl Constraint for Reserved<'_> {
    fn check<'a>(&self, pod: &'a Pod, host: Host<'a, '_>) -> Result<(), Rejection<'a>> {
        let passes =
            self.load_ahead(host).is_none_or(|load| self.fits(pod, Host { load: &load, ..host }));
        if passes { Ok(()) } else { Err(Rejection::by_reservation()) }
    }
}
