//! Chooses the device for a member's share of a GPU, so that the rest of a layout still fits its node.
//!
//! The fullest device is nearly always right, but not always. Two GPUs hold two shares of 0.4 and
//! four of 0.3 only if the shares of 0.4 are apart.
//!
//! This is a guide, and the search still checks every move. So it may count a later pod's shares of
//! several GPUs as if they could share one.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::problem::Layout;
use super::trial::Trial;
use crate::{Assignment, GpuSet};

/// All the devices that one member could take share this budget. Past it, the first choice stands.
const MAX_SHARES_TRIED: u32 = 1000;

impl Trial<'_> {
    /// Changes the device of the last move, if that is needed. `layout` no longer has that move.
    pub(super) fn leave_devices_for(&mut self, layout: &Layout) {
        if let Some(gpus) = self.better_device(layout)
            && let Some(mut last) = self.pop()
        {
            last.placement.assignment.gpus = gpus;
            self.push(last);
        }
    }

    fn better_device(&self, layout: &Layout) -> Option<GpuSet> {
        let last = self.moves.last()?;
        let Assignment { pod, node, gpus, .. } = &last.placement.assignment;
        if !pod.gpus.is_share() || pod.gpus.count > 1 || last.possible_gpus.is_subset(*gpus) {
            return None;
        }
        let load = &self.state.inventory.get(*node)?.load;
        let mut coming = Vec::new();
        for (class, pods) in layout.classes_on(*node) {
            let like = self.classes[class].example();
            coming.extend(std::iter::repeat_n(
                load.gpu_share(like),
                (pods * like.gpus.count) as usize,
            ));
        }
        coming.sort_by_key(|share| Reverse(*share));

        let present = gpus.indices().next()?;
        let mut free = load.gpu_free_milli.clone();
        *free.get_mut(present)? += load.gpu_share(pod);
        let mut tries = MAX_SHARES_TRIED;
        let others = last.possible_gpus.indices().filter(|device| *device != present);
        let mut devices = [present].into_iter().chain(others);
        let device = devices.find(|device| {
            fit_after(&mut free, *device, load.gpu_share(pod), &coming, &mut tries)
        })?;
        (device != present).then(|| GpuSet::from_iter([device]))
    }
}

/// Whether the `later` shares all fit, once `share` is on this device. `free` is left as it was.
fn fit_after(free: &mut [u16], device: usize, share: u16, later: &[u16], tries: &mut u32) -> bool {
    if *tries == 0 || free[device] < share {
        return false;
    }
    *tries -= 1;
    let Some((next, rest)) = later.split_first() else { return true };
    free[device] -= share;
    let mut amounts_tried = BTreeSet::new();
    let fits = (0..free.len()).any(|other| {
        amounts_tried.insert(free[other]) && fit_after(free, other, *next, rest, tries)
    });
    free[device] += share;
    fits
}
