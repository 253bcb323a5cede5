//! A branch-and-bound search for the fewest moves, and then the cheapest.
//!
//! It places one pod after another. A pod may displace movable pods, which are then placed next, and
//! may displace others in turn. The first round allows each member only its fewest displacements, and
//! the displaced pods none. Each further round allows one *detour* more, until the work is used up.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::PodMove;
use super::room::Room;
use crate::constraints::{Filter, Host};
use crate::planner::Strategy;
use crate::snapshot::{Claimant, Coverage, Resident, Snapshot};
use crate::workload::Workload;
use crate::{Assignment, NodeId, Pod, Subgroups, TopologyRule};

const MAX_MOVES: usize = 64;
/// Counted in nodes and pods that are looked at.
const MAX_WORK: usize = 1_000_000;
const WORK_OF_A_STEP: usize = 20;
/// With more movable pods than this, no budget would let the search try all ways. It then gets
/// only enough steps for the first rounds, so that a hopeless search ends soon.
const FEW_PODS: usize = 16;
const STEPS_AMONG_MANY_PODS: usize = 1000;

#[derive(Clone, Default)]
pub(super) struct Layout {
    pub moves: Vec<PodMove>,
    pub members: Vec<Assignment>,
}

/// Fields compare in this order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    moves: usize,
    price: u64,
    /// The pods' dominant shares of the cluster, in billionths.
    size: u64,
}

/// A layout in the making.
#[derive(Clone)]
struct Position<'a> {
    state: Snapshot,
    layout: Layout,
    /// These have lost their place, and have no new one yet.
    displaced: Vec<&'a Resident>,
    cost: Cost,
    detours_left: usize,
}

pub(super) struct MoveSearch<'a> {
    base: &'a Snapshot,
    workload: &'a Workload,
    topology: &'a [TopologyRule],
    movable: BTreeMap<NodeId, Vec<&'a Resident>>,
    /// The nodes that each movable pod may not go to, by uid. The members share the entry for no uid.
    bars: HashMap<String, BTreeSet<NodeId>>,
    best: Option<(Cost, Layout)>,
    /// Whether more detours would have opened more ways in this round.
    wants_detours: bool,
    work: usize,
    max_work: usize,
}

impl<'a> MoveSearch<'a> {
    pub fn new(
        base: &'a Snapshot,
        workload: &'a Workload,
        topology: &'a [TopologyRule],
        pods: &[&'a Resident],
    ) -> Self {
        let mut movable: BTreeMap<NodeId, Vec<&Resident>> = BTreeMap::new();
        for resident in pods {
            movable.entry(resident.node).or_default().push(resident);
        }
        let step = WORK_OF_A_STEP + base.inventory.node_count();
        let for_detours = if pods.len() <= FEW_PODS {
            MAX_WORK
        } else {
            MAX_WORK.min(STEPS_AMONG_MANY_PODS * step)
        };
        let max_work = for_detours + workload.pods.len() * (4 * step + pods.len());
        let (bars, best, wants_detours, work) = Default::default();
        Self { base, workload, topology, movable, bars, best, wants_detours, work, max_work }
    }

    fn bar_key<'p>(&self, pod: &'p Pod) -> &'p str {
        if self.base.inventory.resident(&pod.uid).is_some() { &pod.uid } else { "" }
    }

    pub fn has_bars_for(&self, pod: &Pod) -> bool {
        self.bars.contains_key(self.bar_key(pod))
    }

    pub fn bar(&mut self, pod: &Pod, nodes: impl IntoIterator<Item = NodeId>) {
        self.bars.entry(self.bar_key(pod).to_owned()).or_default().extend(nodes);
    }

    /// Half of the work of the earlier runs counts against this one.
    pub fn run(&mut self) -> Option<Layout> {
        self.work /= 2;
        for detours_left in 0..MAX_MOVES {
            self.wants_detours = false;
            let (layout, displaced, cost) = Default::default();
            self.place_next(Position {
                state: self.base.clone(),
                layout,
                displaced,
                cost,
                detours_left,
            });
            let is_proven = self.best.as_ref().is_some_and(|(cost, _)| cost.moves <= detours_left);
            if is_proven || !self.wants_detours || self.is_spent() {
                break;
            }
        }
        self.best.take().map(|(_, layout)| layout)
    }

    fn is_spent(&self) -> bool {
        self.work > self.max_work
    }

    fn is_promising(&self, cost: Cost) -> bool {
        !self.is_spent()
            && cost.moves <= MAX_MOVES
            && self.best.as_ref().is_none_or(|(best, _)| cost < *best)
    }

    fn place_next(&mut self, mut at: Position<'a>) {
        let mover = at.displaced.pop();
        let member = self.workload.pods.get(at.layout.members.len());
        let Some(pod) = mover.map(|own| &own.pod).or(member) else {
            self.best = Some((at.cost, at.layout));
            return;
        };
        let claimant = self.claimant_for(&at.state, mover);
        let Ok(mut filter) = Filter::new(&at.state, &claimant, pod) else { return };
        self.work += WORK_OF_A_STEP + at.state.inventory.node_count();
        let fitting = filter.feasible().nodes;
        let mut free =
            Vec::from_iter(fitting.iter().copied().filter(|id| self.is_open(&at, pod, mover, *id)));
        // The fullest nodes come first, since the emptiest are the easiest to clear.
        free.sort_by_cached_key(|id| free_amounts(&at.state, *id));
        for id in &free {
            if !self.is_promising(at.cost) {
                return;
            }
            self.step(&at, &claimant, (pod, mover), *id, &[], 0);
        }
        // A member that fits nowhere cannot help displacing some pods, so those are no detour.
        let must_displace = mover.is_none() && free.is_empty();
        if !must_displace && at.detours_left == 0 {
            self.wants_detours = true;
            return;
        }
        let rooms = self.rooms(&at, &filter, mover, &fitting);
        let unavoidable = rooms.first().filter(|_| must_displace).map_or(0, |own| own.fewest);
        let most = unavoidable + at.detours_left;
        self.wants_detours |= !rooms.is_empty();
        for room in rooms.iter().take_while(|room| room.fewest <= most) {
            let price = at.cost.price.saturating_add(room.least_price);
            if !self.is_promising(Cost { moves: at.cost.moves + room.fewest, price, ..at.cost }) {
                return;
            }
            let mut sets = room.sets(&mut filter, most, &mut self.work);
            sets.sort_by_cached_key(|set| self.cost_with(at.cost, set));
            for set in sets {
                if self.is_promising(self.cost_with(at.cost, &set)) {
                    let detours = set.len().saturating_sub(unavoidable);
                    self.step(&at, &claimant, (pod, mover), room.id, &set, detours);
                }
            }
        }
    }

    fn claimant_for(&self, state: &Snapshot, mover: Option<&Resident>) -> Claimant {
        let alone = mover.map(|own| Workload::lone(own.pod.clone()));
        let workload = alone.as_ref().unwrap_or(self.workload);
        let mut claimant = state.claimant_under(workload, None);
        let counted_on = if mover.is_some() { state } else { self.base };
        claimant.allowance = counted_on.allowance(workload, &claimant, &[], Strategy::Fit);
        claimant.yields_to_all = true;
        claimant
    }

    /// Whether the pod may go to the node, as far as the bars and the gang's topology tell.
    fn is_open(&self, at: &Position, pod: &Pod, mover: Option<&Resident>, id: NodeId) -> bool {
        if self.bars.get(self.bar_key(pod)).is_some_and(|barred| barred.contains(&id)) {
            return false;
        }
        if let Some(mover) = mover {
            return mover.node != id;
        }
        // The check by the planner sees to the rules with subgroups.
        let whole = |rule: &&TopologyRule| rule.is_required && rule.subgroups == Subgroups::One;
        self.topology.iter().filter(whole).filter(|rule| rule.covers(pod)).all(|rule| {
            let domain = |id| at.state.inventory.get(id)?.node.labels.get(&rule.key);
            let first = at.layout.members.iter().find(|each| rule.covers(&each.pod));
            domain(id).is_some() && first.is_none_or(|first| domain(first.node) == domain(id))
        })
    }

    /// The nodes where moves could make room, from those that need the fewest.
    fn rooms<'s>(
        &mut self,
        at: &'s Position,
        filter: &Filter,
        mover: Option<&Resident>,
        fitting: &[NodeId],
    ) -> Vec<Room<'s>> {
        let mut rooms = Vec::new();
        for (id, pods) in &self.movable {
            let Some(on) = at.state.inventory.get(*id) else { continue };
            if fitting.binary_search(id).is_err() && self.is_open(at, filter.pod(), mover, *id) {
                self.work += pods.len();
                let still_there = pods.iter().filter_map(|each| on.residents.get(&each.pod.uid));
                let price_of = |each: &Resident| self.base.price_of(&each.pod);
                rooms.extend(Room::new(filter, *id, on, still_there.collect(), price_of));
            }
        }
        rooms.sort_by_key(|room| (room.fewest, room.least_price));
        rooms
    }

    fn cost_with(&self, mut cost: Cost, pods: &[&Resident]) -> Cost {
        for Resident { assignment: Assignment { pod, .. }, .. } in pods {
            cost.moves += 1;
            cost.price = cost.price.saturating_add(self.base.price_of(pod));
            cost.size += (self.base.quota().share_of(pod) * 1e9) as u64;
        }
        cost
    }

    /// Puts a pod on a node in place of some others, and goes on from there.
    fn step(
        &mut self,
        from: &Position<'a>,
        claimant: &Claimant,
        (pod, mover): (&Arc<Pod>, Option<&Resident>),
        node: NodeId,
        displaced: &[&Resident],
        detours: usize,
    ) {
        let mut next = from.clone();
        next.cost = self.cost_with(from.cost, displaced);
        next.detours_left -= detours;
        for gone in displaced {
            next.state.inventory.release(&gone.pod.uid);
            next.displaced.extend(self.base.inventory.resident(&gone.pod.uid));
        }
        let Some(host) = Host::of(&next.state.inventory, node) else { return };
        let gpus =
            crate::constraints::NodeRules::new(&next.state, claimant).default_gpus(pod, host);
        let placed = Assignment::new(pod.clone(), node, gpus);
        next.state.inventory.assign(Resident::planned(placed.clone()));
        match mover {
            Some(own) => next.layout.moves.push(PodMove { from: own.clone(), to: placed }),
            None => next.layout.members.push(placed),
        }
        let moved = next.layout.moves.iter().map(|each| &each.from);
        if self.base.budgets_allow(moved.chain(next.displaced.iter().copied())) {
            self.place_next(next);
        }
    }
}

impl Snapshot {
    pub(crate) fn budgets_allow<'a>(&self, evicted: impl Iterator<Item = &'a Resident>) -> bool {
        let mut spent = BTreeMap::new();
        evicted.into_iter().all(|each| match self.budgets.coverage_of(&each.pod) {
            Coverage::Free => true,
            Coverage::Ambiguous(_) => false,
            Coverage::By(budget) => {
                let count = spent.entry(budget).or_insert(0);
                *count += 1;
                *count <= self.budgets.allowance(budget)
            }
        })
    }
}

pub(super) fn free_amounts(state: &Snapshot, id: NodeId) -> Option<(u64, u64)> {
    let on = state.inventory.get(id)?;
    let shares: u64 = on.load.gpu_free_milli.iter().copied().map(u64::from).sum();
    let whole = on.load.free(&on.node, crate::GPU_RESOURCE).saturating_mul(1000);
    Some((if on.node.manages_gpus { shares } else { whole }, on.load.free(&on.node, "cpu")))
}
