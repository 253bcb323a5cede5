//! The kinds of lone pod that have come lately, with the nodes' standings for those that come often.

use std::sync::Arc;

use crate::scores::{Standings, UPKEEP};
use crate::{Inventory, Pod};

const KINDS_KEPT: usize = 8;
/// With fewer, a shortlist would have most of them.
const FEWEST_NODES: usize = 100;

/// It changes how many nodes the policies are asked about, and no decision.
#[derive(Debug, Default)]
pub(super) struct LikePods {
    /// The latest is the last.
    kinds: Vec<Kind>,
}

/// A copy of an engine starts with none, since they can be large.
impl Clone for LikePods {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// While a pod is decided, its request has its kind.
#[derive(Debug)]
pub(super) struct Kind {
    example: Arc<Pod>,
    basis: Basis,
    /// How many of its pods in a row the policies have scored locally.
    run: usize,
    pub standings: Option<Box<Standings>>,
}

/// What every node's scores depend on.
#[derive(Debug, PartialEq)]
struct Basis {
    policy_changes: u64,
    /// For each of the pod's images, the share of the nodes that have it.
    image_shares: Vec<f64>,
}

impl LikePods {
    pub fn take(
        &mut self,
        pod: &Arc<Pod>,
        inventory: &Inventory,
        policy_changes: u64,
    ) -> Option<Kind> {
        if inventory.node_count() < FEWEST_NODES {
            return None;
        }
        let image_shares =
            pod.images.iter().map(|image| inventory.share_with_image(*image)).collect();
        let basis = Basis { policy_changes, image_shares };
        let known = self.kinds.iter().position(|kind| kind.example.differs_only_in_name(pod));
        let mut kind = match known.map(|at| self.kinds.remove(at)) {
            Some(kind) if kind.basis == basis => kind,
            _ => Kind { example: pod.clone(), basis, run: 0, standings: None },
        };
        // By then, full decisions have cost as much as standings do.
        if kind.run >= UPKEEP {
            kind.standings.get_or_insert_default();
        }
        Some(kind)
    }

    pub fn put_back(&mut self, mut kind: Kind) {
        kind.run += 1;
        if self.kinds.len() == KINDS_KEPT {
            // Pods that are all unlike must not push out a kind that comes often.
            let rarest = self.kinds.iter().position(|kind| kind.run == 1);
            self.kinds.remove(rarest.unwrap_or(0));
        }
        self.kinds.push(kind);
    }
}
