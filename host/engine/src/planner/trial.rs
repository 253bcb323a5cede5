//! A plan in the making: a copy of the snapshot in which members are placed and victims evicted,
//! one move at a time, and in which moves can be taken back.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::classes::{Class, classify};
use super::dialogue::Policies;
use super::victims::{NodesByCost, Rights, Victim};
use super::{Approach, Devices, Placement, Solution, Strategy, recheck};
use crate::constraints::{Filter, Host};
use crate::devices::Choice;
use crate::diagnosis::Diagnosis;
use crate::snapshot::{Claimant, Resident, Snapshot};
use crate::workload::Workload;
use crate::{Allocations, Assignment, Consulted, GpuSet, NodeId, PlannedNodes, Pod, Version};

pub(super) struct Move {
    pub class: usize,
    pub placement: Placement,
    pub victims: Vec<Victim>,
    /// The devices that the pod could have had. Empty if a policy chose them.
    pub possible_gpus: GpuSet,
}

pub(super) struct Trial<'a> {
    pub base: &'a Snapshot,
    pub policies: &'a Policies,
    pub workload: Arc<Workload>,
    pub claimant: Claimant,
    pub strategy: Strategy,
    /// The members to place, with the most constrained class first.
    pub classes: Vec<Class>,
    /// `base` after the moves.
    pub state: Snapshot,
    pub moves: Vec<Move>,
    /// How many pods of each class have been placed.
    pub placed: Vec<usize>,
    /// The members of an outdated plan that keep their nodes.
    kept: Vec<Placement>,
    /// Whom it may count as gone. `None` under [`Strategy::Fit`].
    pub rights: Option<Rights>,
    /// The nodes by the cost of their victims, for one class.
    pub ranking: Option<(usize, NodesByCost)>,
    /// For each class, the nodes that a policy has refused it, and after how many moves.
    pub refused: Vec<BTreeMap<NodeId, usize>>,
    /// Whether any move so far had a share on devices that the search could not choose.
    pub has_fixed_shares: bool,
    /// Names the set of moves, in any order.
    position: u64,
    /// The positions from which no solution was found.
    dead_ends: HashSet<u64>,
    /// The nodes that the moves have changed, as of this version of `state`.
    pub planned: (PlannedNodes, Version),
}

impl<'a> Trial<'a> {
    pub fn new(
        base: &'a Snapshot,
        policies: &'a Policies,
        workload: Arc<Workload>,
        approach: Approach,
    ) -> Self {
        let mut trial = Self::without_classes(base, policies, workload, approach);
        trial.set_classes(classify(&trial.workload.pods, &base.inventory));
        trial
    }

    fn without_classes(
        base: &'a Snapshot,
        policies: &'a Policies,
        workload: Arc<Workload>,
        Approach { strategy, guarantor }: Approach,
    ) -> Self {
        let mut claimant = base.claimant_under(&workload, guarantor);
        let mut rights =
            (strategy != Strategy::Fit).then(|| Rights::new(base, &workload, &claimant, strategy));
        if base.has_flavors(&claimant) {
            let may_go = rights.as_mut().map_or(Vec::new(), |rights| rights.all_for_quota(base));
            claimant.allowance = base.allowance(&workload, &claimant, &may_go, strategy);
        }
        Self {
            base,
            policies,
            rights,
            workload,
            claimant,
            strategy,
            classes: Vec::new(),
            state: base.clone(),
            moves: Vec::new(),
            placed: Vec::new(),
            kept: Vec::new(),
            ranking: None,
            refused: Vec::new(),
            has_fixed_shares: false,
            position: 0,
            dead_ends: HashSet::new(),
            planned: (
                PlannedNodes::default(),
                base.elapsed.as_ref().map_or(base.inventory.version(), |own| own.version),
            ),
        }
    }

    /// Keeps those of an outdated solution's placements that still hold, and is to place the rest.
    pub fn keeping(base: &'a Snapshot, policies: &'a Policies, outdated: Solution) -> Self {
        let guarantor = base.claimant(&outdated.workload).guarantor();
        let approach = Approach { strategy: Strategy::Fit, guarantor };
        let mut trial = Self::without_classes(base, policies, outdated.workload, approach);
        let assignments = Vec::from_iter(outdated.placements.iter().map(|each| &each.assignment));
        let verdicts = recheck(base, &trial.claimant, &assignments, Devices::AsPlanned);
        for (placement, claims) in outdated.placements.into_iter().zip(verdicts) {
            if let Some(claims) = claims {
                let placement = Placement { claims, ..placement };
                trial.add_to_state(&placement);
                trial.kept.push(placement);
            }
        }
        let kept: HashSet<&str> = trial.kept.iter().map(|each| &*each.assignment.pod.uid).collect();
        let displaced = trial.workload.pods.iter().filter(|pod| !kept.contains(&*pod.uid));
        let displaced = Vec::from_iter(displaced.cloned());
        trial.set_classes(classify(&displaced, &base.inventory));
        trial
    }

    pub fn set_classes(&mut self, classes: Vec<Class>) {
        self.placed = vec![0; classes.len()];
        self.refused = vec![BTreeMap::new(); classes.len()];
        self.classes = classes;
    }

    pub fn is_complete(&self) -> bool {
        self.placed_count() == self.workload.pods.len()
    }

    pub fn placed_count(&self) -> usize {
        self.kept.len() + self.moves.len()
    }

    /// The classes that have pods left to place, in order.
    pub fn open_classes(&self) -> impl Iterator<Item = usize> {
        (0..self.classes.len()).filter(|class| self.left_of(*class) > 0)
    }

    pub fn left_of(&self, class: usize) -> usize {
        self.classes[class].pods.len() - self.placed[class]
    }

    pub fn next_pod(&self, class: usize) -> &Arc<Pod> {
        &self.classes[class].pods[self.placed[class]]
    }

    pub fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.kept.iter().chain(self.moves.iter().map(|each| &each.placement))
    }

    pub fn victims(&self) -> impl Iterator<Item = &Victim> {
        self.moves.iter().flat_map(|each| &each.victims)
    }

    /// `proposer` is the policy that was asked to choose the gang's nodes, if there is one.
    pub fn solution(&self, proposer: Option<&Consulted>) -> Solution {
        let mut placements = Vec::from_iter(self.placements().cloned());
        for placement in &mut placements {
            placement.explanation.policies.extend(proposer.cloned());
        }
        Solution {
            workload: self.workload.clone(),
            placements,
            victims: self.victims().cloned().collect(),
            is_proposed: proposer.is_some(),
        }
    }

    /// Says in a diagnosis how many members fit, and which is the first that does not.
    pub fn blame(&self, mut diagnosis: Diagnosis, pod: &Pod, fitting: usize) -> Diagnosis {
        let size = self.workload.pods.len();
        if size == 1 {
            return diagnosis;
        }
        diagnosis.blamed_uid = Some(pod.uid.clone());
        if self.classes.len() > 1 && !pod.is_expected {
            diagnosis.explanation.blocked_by = Some(pod.name.clone());
        }
        if !pod.role().is_empty() {
            diagnosis.prefix(&format!("for role {}, ", pod.role()));
        } else if self.classes.len() > 1 {
            diagnosis.prefix(&format!("for {}, ", pod.name));
        }
        diagnosis.prefix(&format!("only {fitting} of the gang's {size} pods fit: "));
        // Another policy might put the earlier members elsewhere.
        diagnosis.waits_for.policy |= fitting > 0 && !self.moves.is_empty();
        diagnosis
    }

    fn add_to_state(&mut self, Placement { assignment, claims, .. }: &Placement) {
        self.state.inventory.assign(Resident::planned(assignment.clone()));
        self.state.inventory.plan_claims(&assignment.pod.uid, claims);
    }

    pub fn push(&mut self, mut made: Move) {
        if let Some(rights) = &mut self.rights {
            for victim in &made.victims {
                rights.evict(&mut self.state, victim);
            }
        }
        let assignment = &mut made.placement.assignment;
        if assignment.pod.device_needs.is_some() {
            assignment.devices = self.allocate(assignment).unwrap_or_default();
        }
        // The first change copies the table of nodes, which a workload of one pod can do without.
        if self.workload.pods.len() > 1 || self.rights.is_some() {
            self.add_to_state(&made.placement);
        }
        let Assignment { pod, node, .. } = &made.placement.assignment;
        if let Some((allowance, on)) =
            self.claimant.allowance.as_mut().zip(self.base.inventory.get(*node))
        {
            allowance.take(pod, &on.flavors);
        }
        let gpus = pod.gpus;
        self.has_fixed_shares |=
            gpus.is_share() && (made.possible_gpus.is_empty() || gpus.count > 1);
        self.position = self.position.wrapping_add(made.mark());
        self.placed[made.class] += 1;
        self.moves.push(made);
    }

    /// Only once the move's victims have gone is it known which devices they free.
    fn allocate(&self, Assignment { pod, node, .. }: &Assignment) -> Option<Allocations> {
        let filter = Filter::new(&self.state, &self.claimant, pod).ok()?;
        filter.allocate(Host::of(&self.state.inventory, *node)?, Choice::Default)
    }

    pub fn pop(&mut self) -> Option<Move> {
        let last = self.moves.pop()?;
        self.placed[last.class] -= 1;
        self.position = self.position.wrapping_sub(last.mark());
        let Assignment { pod, node, .. } = &last.placement.assignment;
        self.state.inventory.release(&pod.uid);
        if let Some((allowance, on)) =
            self.claimant.allowance.as_mut().zip(self.base.inventory.get(*node))
        {
            allowance.give_back(pod, &on.flavors);
        }
        if let Some(rights) = &mut self.rights {
            for victim in last.victims.iter().rev() {
                rights.restore(&mut self.state, victim);
            }
        }
        self.ranking = None;
        Some(last)
    }

    /// A refusal holds only while the moves before it stand.
    fn forget_later_refusals(&mut self) {
        let depth = self.moves.len();
        for refused in &mut self.refused {
            refused.retain(|_, after| *after <= depth);
        }
    }

    pub fn rewind(&mut self) {
        while self.pop().is_some() {}
        self.forget_later_refusals();
        self.dead_ends.clear();
    }

    pub fn is_at_dead_end(&self) -> bool {
        self.dead_ends.contains(&self.position)
    }

    /// Takes the last move back, never to come here again. Returns whether there was one.
    pub fn back_out(&mut self) -> bool {
        self.dead_ends.insert(self.position);
        let Some(last) = self.pop() else { return false };
        let node = last.placement.assignment.node;
        self.dead_ends.insert(self.position.wrapping_add(mark(last.class, node, 0)));
        self.forget_later_refusals();
        true
    }

    pub fn has_dead_ends(&self) -> bool {
        !self.dead_ends.is_empty()
    }

    pub fn leads_to_dead_end(&self, class: usize, node: NodeId) -> bool {
        self.has_dead_ends()
            && self.dead_ends.contains(&self.position.wrapping_add(mark(class, node, 0)))
    }
}

impl Move {
    fn mark(&self) -> u64 {
        let Assignment { pod, node, gpus, .. } = &self.placement.assignment;
        // Whole GPUs are alike, but it matters which device a share is on.
        mark(self.class, *node, if pod.gpus.is_share() { gpus.0 } else { 0 })
    }
}

/// What a move adds to a position.
fn mark(class: usize, node: NodeId, gpus: u64) -> u64 {
    let mix = |seed: u64| fastrand::Rng::with_seed(seed).u64(..);
    mix(mix((class as u64) << 32 | u64::from(node)) ^ gpus)
}
