//! The series of like pods that have come lately, with the nodes' standings for the long ones.

use std::sync::Arc;

use crate::scores::{Scoreboard, Standings};
use crate::{Inventory, Pod};

const SERIES_KEPT: usize = 16;
/// Pods that are all unlike get only so many places, and do not push out a long series.
const SINGLE_PODS_KEPT: usize = 8;
/// By then, full decisions have cost about as much as it does to set up standings.
const PODS_BEFORE_STANDINGS: usize = 16;
/// With fewer, a shortlist would have most of them.
const FEWEST_NODES: usize = 100;

/// It changes how many nodes the policies are asked about, and no decision.
#[derive(Debug, Default)]
pub(super) struct LikePods {
    /// The latest is the last.
    series: Vec<Series>,
}

/// A copy of an engine starts with none, since they can be large.
impl Clone for LikePods {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// Lone pods that differ only in name. While one is decided, its request has the series. A series
/// that is not put back has ended, and the next such pod begins another.
#[derive(Debug)]
pub(super) struct Series {
    example: Arc<Pod>,
    conditions: Conditions,
    /// How many of its pods the policies have scored locally.
    length: usize,
    pub standings: Option<Box<Standings>>,
}

/// What scores depend on, and the inventory's log of changed nodes does not show.
#[derive(Debug, PartialEq)]
struct Conditions {
    policy_changes: u64,
    /// For each of the pod's images, the share of the nodes that have it and a digest of which do.
    images: Vec<(f64, u64)>,
}

impl Series {
    /// Whether the pod's candidates were only a shortlist.
    pub fn is_shortlisted(&self) -> bool {
        self.standings.as_ref().is_some_and(|own| own.is_partial())
    }
}

impl LikePods {
    pub fn take(
        &mut self,
        pod: &Arc<Pod>,
        inventory: &Inventory,
        policy_changes: u64,
    ) -> Option<Series> {
        if inventory.node_count() < FEWEST_NODES {
            return None;
        }
        let spread =
            |image: &_| (inventory.share_with_image(*image), inventory.image_digest(*image));
        let conditions =
            Conditions { policy_changes, images: pod.images.iter().map(spread).collect() };
        let known = self.series.iter().position(|own| own.example.differs_only_in_name(pod));
        let mut series = match known.map(|at| self.series.remove(at)) {
            Some(series) if series.conditions == conditions => series,
            _ => Series { example: pod.clone(), conditions, length: 0, standings: None },
        };
        if series.length >= PODS_BEFORE_STANDINGS {
            series.standings.get_or_insert_default();
        }
        Some(series)
    }

    /// Returns false if the policies' answers end the series.
    pub fn put_back(
        &mut self,
        mut series: Series,
        inventory: &Inventory,
        board: &mut Scoreboard,
    ) -> bool {
        let goes_on = match &mut series.standings {
            Some(standings) => standings.take_in(inventory, board),
            None => board.is_local(),
        };
        if goes_on {
            self.make_room();
            self.series.push(Series { length: series.length + 1, ..series });
        }
        goes_on
    }

    fn make_room(&mut self) {
        let is_single = |own: &Series| own.length == 1;
        if self.series.iter().filter(|own| is_single(own)).count() >= SINGLE_PODS_KEPT {
            let oldest = self.series.iter().position(is_single);
            self.series.remove(oldest.unwrap_or(0));
        } else if self.series.len() >= SERIES_KEPT {
            self.series.remove(0);
        }
    }
}
