//! The node is not booked for others at any time at which the pod could still run.

use super::{Constraint, Host, Rejection};
use crate::Pod;
use crate::snapshot::{Claimant, Snapshot};

pub(super) struct Booked<'a> {
    pub snapshot: &'a Snapshot,
    pub claimant: &'a Claimant,
}

impl Constraint for Booked<'_> {
    fn check<'a>(&self, pod: &'a Pod, host: Host<'a, '_>) -> Result<(), Rejection<'a>> {
        let mut windows = self.snapshot.bookings.on(host.id).iter();
        match windows.find(|own| own.keeps_out(self.claimant, self.snapshot.now)) {
            Some(_) if pod.is_daemon() => Ok(()),
            Some(window) if self.snapshot.now < window.start => {
                Err(Rejection::new("node(s) had a Reservation that starts before the pod must end"))
            }
            Some(_) => Err(Rejection::new("node(s) were in a Reservation")),
            None => Ok(()),
        }
    }
}
