//! The sets of movable pods whose going would let a pod onto one node.

use std::cmp::Reverse;

use crate::constraints::{Filter, Host};
use crate::planner::victims::{amount, shortfalls};
use crate::snapshot::Resident;
use crate::{Load, NodeId, NodeState};

/// For each node and size of set. It is all of them for up to ten movable pods.
const MAX_SETS_TRIED: usize = 256;

pub(super) struct Room<'a> {
    pub id: NodeId,
    on: &'a NodeState,
    /// Those that free most come first.
    movable: Vec<&'a Resident>,
    /// No smaller set could do.
    pub fewest: usize,
    /// No set of that size could cost less.
    pub least_price: u64,
}

impl<'a> Room<'a> {
    /// For a node that the pod does not fit. `None` if no moves could help.
    pub fn new(
        filter: &Filter,
        id: NodeId,
        on: &'a NodeState,
        mut movable: Vec<&'a Resident>,
        price_of: impl Fn(&Resident) -> u64,
    ) -> Option<Self> {
        let (pod, host) = (filter.pod(), Host { id, node: &on.node, load: &on.load });
        if movable.is_empty() || !filter.node_rules.allow_if_empty(pod, host) {
            return None;
        }
        let (mut fewest, mut scarcest) = (1, None);
        for (measure, short) in shortfalls(pod, host, &filter.node_rules) {
            movable.sort_by_key(|each| Reverse(amount(&each.pod, measure)));
            let mut freed: u64 = 0;
            let last = movable.iter().position(|each| {
                freed = freed.saturating_add(amount(&each.pod, measure));
                freed >= short
            })?;
            if last + 1 >= fewest {
                (fewest, scarcest) = (last + 1, Some(measure));
            }
        }
        if let Some(measure) = scarcest {
            movable.sort_by_key(|each| Reverse(amount(&each.pod, measure)));
        }
        let cheapest = movable.iter().map(|each| price_of(each)).min().unwrap_or(0);
        Some(Self { id, on, movable, fewest, least_price: cheapest.saturating_mul(fewest as u64) })
    }

    /// The sets of up to `most` pods that are enough, and from which no pod could be left out.
    /// `work` counts the pods that are looked at.
    pub fn sets(
        &self,
        filter: &mut Filter<'a>,
        most: usize,
        work: &mut usize,
    ) -> Vec<Vec<&'a Resident>> {
        let mut found: Vec<Vec<usize>> = Vec::new();
        for size in self.fewest..=most.min(self.movable.len()) {
            let mut set = Vec::from_iter(0..size);
            for _ in 0..MAX_SETS_TRIED {
                *work += self.on.residents.len();
                let is_within = |smaller: &Vec<usize>| smaller.iter().all(|at| set.contains(at));
                if !found.iter().any(is_within) && self.fits_without(filter, &set) {
                    found.push(set.clone());
                }
                if !advance(&mut set, self.movable.len()) {
                    break;
                }
            }
        }
        found.iter().map(|set| set.iter().map(|at| self.movable[*at]).collect()).collect()
    }

    fn fits_without(&self, filter: &mut Filter<'a>, set: &[usize]) -> bool {
        let gone = || set.iter().map(|at| self.movable[*at]);
        let staying =
            self.on.residents.values().filter(|each| gone().all(|own| own.pod.uid != each.pod.uid));
        let load = Load::of(&self.on.node, staying);
        gone().for_each(|each| filter.follow(&each.pod, self.id, -1));
        let fits = filter.check(Host { id: self.id, node: &self.on.node, load: &load }).is_ok();
        gone().for_each(|each| filter.follow(&each.pod, self.id, 1));
        fits
    }
}

/// Steps to the next rising list of positions below `count`. Returns whether there was one.
fn advance(set: &mut [usize], count: usize) -> bool {
    let size = set.len();
    let Some(at) = (0..size).rfind(|at| set[*at] < count - size + at) else { return false };
    let first = set[at] + 1;
    for (offset, position) in set[at..].iter_mut().enumerate() {
        *position = first + offset;
    }
    true
}
