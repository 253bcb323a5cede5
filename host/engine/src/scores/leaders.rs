//! Nodes in the order of their totals, so that the best are found without a look at the rest.

use std::collections::BTreeSet;

use super::NODES_EXPLAINED;
use crate::NodeId;

/// Totals that are this close, as a share, could become equal when the host's scores are added.
const ROUNDING: f64 = 1e-9;

#[derive(Debug, Default)]
pub(super) struct Leaders {
    /// By the policies' totals, which decide if they tell any two nodes apart.
    by_policies: BTreeSet<SortKey>,
    /// By a digest of the policies' scores, and then by the totals with the default scores. If the
    /// policies tell nodes apart, the first and the last show that. If not, the last are the best.
    with_defaults: BTreeSet<SortKey>,
    pub refused: BTreeSet<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey {
    digest: u64,
    /// The bits of a number that is not negative, which sort as the numbers do.
    total: u64,
    tie_rank: u64,
    node: NodeId,
}

impl SortKey {
    pub fn new(digest: u64, total: f64, tie_rank: u64, node: NodeId) -> Self {
        Self { digest, total: total.abs().to_bits(), tie_rank, node }
    }
}

impl Leaders {
    pub fn insert(&mut self, [by_policies, with_defaults]: [SortKey; 2]) {
        self.by_policies.insert(by_policies);
        self.with_defaults.insert(with_defaults);
    }

    pub fn remove(&mut self, [by_policies, with_defaults]: [SortKey; 2]) {
        self.by_policies.remove(&by_policies);
        self.with_defaults.remove(&with_defaults);
    }

    pub fn is_empty(&self) -> bool {
        self.by_policies.is_empty() && self.refused.is_empty()
    }

    /// Adds the nodes that stand for all of these in a decision, some perhaps twice.
    pub fn list(&self, nodes: &mut Vec<NodeId>) {
        list_best(&self.by_policies, nodes);
        list_best(&self.with_defaults, nodes);
        nodes.extend(self.with_defaults.first().map(|key| key.node));
        nodes.extend(self.refused.first());
    }
}

/// As many as an explanation has, and those that rounding could put ahead of them.
fn list_best(order: &BTreeSet<SortKey>, nodes: &mut Vec<NodeId>) {
    let Some(best) = order.last() else { return };
    let (mut next, mut listed, mut least) = (Some(best), 0, 0.0);
    while let Some(top) = next.filter(|top| top.digest == best.digest) {
        let total = f64::from_bits(top.total);
        if listed < NODES_EXPLAINED {
            least = total - ROUNDING * (1.0 + total);
        } else if total < least {
            return;
        }
        let bottom = SortKey { tie_rank: 0, node: 0, ..*top };
        for key in order.range(bottom..=*top).rev().take(NODES_EXPLAINED) {
            nodes.push(key.node);
            listed += 1;
        }
        next = order.range(..bottom).next_back();
    }
}
