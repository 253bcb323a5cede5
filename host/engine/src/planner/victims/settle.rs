//! Settles a solution's victims: adds those that only quota needs, and spares those
//! that later ones have made needless.

use std::collections::{BTreeSet, HashMap};

use super::{EvictionReason, Extent, SIZE_ORDERS, Victim};
use crate::diagnosis::{Diagnosis, WaitsFor};
use crate::planner::budget::SearchBudget;
use crate::planner::trial::Trial;
use crate::planner::{Devices, Solution, Strategy, recheck};
use crate::snapshot::{Bound, Claimant, Resident, Slots, Snapshot};
use crate::tenants::resource_of_key;
use crate::workload::Workload;
use crate::{Assignment, NodeId};

/// Each bound that is passed, and by how much.
type Excess<'a> = Vec<(Bound<'a>, u128)>;

fn pods_of<'a>(victims: impl IntoIterator<Item = &'a Victim>) -> Vec<&'a Resident> {
    victims.into_iter().flat_map(|victim| victim.members.iter()).collect()
}

/// Its words are never shown, since the reason for waiting is that of the first strategy.
pub(in crate::planner) fn no_victims(state: &Snapshot) -> Diagnosis {
    let waits_for = WaitsFor { quota: true, ..WaitsFor::default() };
    Diagnosis::saying("no victims would do".into(), state.inventory.node_count(), waits_for)
}

impl Snapshot {
    /// What a workload would pass if it started by this strategy, with some pods gone.
    pub fn exceeded_bounds(
        &self,
        strategy: Strategy,
        workload: &Workload,
        claimant: &Claimant,
        slots: Slots,
        gone: &[&Resident],
    ) -> Excess<'_> {
        let mut passed = self.exceeded_limits(workload, claimant, slots, gone);
        if strategy == Strategy::Exchange {
            passed.extend(self.exceeded_guarantees(workload, claimant, slots, gone));
        }
        passed
    }
}

impl<'a> Trial<'a> {
    fn excess(&self, slots: Slots, gone: &[&Resident]) -> Excess<'a> {
        self.base.exceeded_bounds(self.strategy, &self.workload, &self.claimant, slots, gone)
    }

    /// Whether the tenant's quota lets the workload start, once all have gone that may.
    pub(in crate::planner) fn check_quota(&mut self) -> Result<(), Diagnosis> {
        if self.rights.is_none() {
            return self.base.check_limit(&self.workload, &self.claimant);
        }
        let base = self.base;
        let is_past_bounds = !self.excess(&[], &[]).is_empty();
        let is_gang = self.workload.pods.len() > 1;
        let Some(rights) = &mut self.rights else { return Ok(()) };
        if is_past_bounds {
            let gone = rights.all_for_quota(base);
            if !self.excess(&[], &gone).is_empty() {
                return Err(no_victims(base));
            }
        } else if is_gang && !base.inventory.residents().any(|each| rights.may_take(base, each)) {
            // The search would only fail as it has before.
            return Err(no_victims(base));
        }
        Ok(())
    }

    pub(in crate::planner) fn with_hindrances(&self, mut diagnosis: Diagnosis) -> Diagnosis {
        if let Some(rights) = &self.rights {
            rights.explain(self.base, &mut diagnosis);
        }
        diagnosis
    }

    /// The trial's moves must be those of the solution.
    pub(in crate::planner) fn settle_victims(
        &mut self,
        solution: &mut Solution,
        budget: &SearchBudget,
    ) -> Result<(), Diagnosis> {
        if !matches!(self.strategy, Strategy::Preempt | Strategy::Exchange) {
            return Ok(());
        }
        let members = Vec::from_iter(solution.placements.iter().map(|each| &each.assignment));
        let excess = self.excess(&members, &pods_of(&solution.victims));
        let is_for_quota = !excess.is_empty();
        if is_for_quota {
            let mut more = self.victims_for_quota(&excess, false);
            let gone = pods_of(solution.victims.iter().chain(more.iter().flatten()));
            if self.shares_any(&excess) && !self.base.is_covered(&self.workload, &members, &gone) {
                more = self.victims_for_quota(&excess, true);
            }
            solution.victims.extend(more.ok_or_else(|| no_victims(self.base))?);
        }
        let suspects = suspects(solution, is_for_quota);
        if suspects.is_empty() && !is_for_quota {
            return Ok(());
        }
        let mut cleared = self.base.clone();
        for gone in pods_of(&solution.victims) {
            cleared.inventory.release(&gone.pod.uid);
        }
        if !self.all_fit(&cleared, &members) {
            return Err(no_victims(self.base));
        }
        let is_local = !cleared.inventory.pod_indexes().has_affinity()
            && members.iter().all(|each| each.pod.is_self_contained());
        let mut spared = BTreeSet::new();
        let mut budget = budget.clone();
        budget.refill();
        for at in suspects {
            let victim = &solution.victims[at];
            let nodes = BTreeSet::from_iter(victim.members.iter().map(|each| each.node));
            let concerned =
                members.iter().copied().filter(|each| !is_local || nodes.contains(&each.node));
            let concerned = Vec::from_iter(concerned);
            if !budget.spend_steps(1 + concerned.len() / 64) {
                break;
            }
            let mut with_it = cleared.clone();
            for member in victim.members.iter() {
                with_it.inventory.assign(member.clone());
            }
            let others = solution.victims.iter().enumerate();
            let others = others.filter(|(other, _)| *other != at && !spared.contains(other));
            if self.all_fit(&with_it, &concerned)
                && self.excess(&members, &pods_of(others.map(|(_, each)| each))).is_empty()
            {
                spared.insert(at);
                cleared = with_it;
            }
        }
        for at in spared.into_iter().rev() {
            solution.victims.remove(at);
        }
        Ok(())
    }

    fn all_fit(&self, state: &Snapshot, members: &[&Assignment]) -> bool {
        // Its allowance is what these very members have left.
        let claimant = Claimant { allowance: None, ..self.claimant.clone() };
        recheck(state, &claimant, members, Devices::Any).iter().all(Option::is_some)
    }

    /// Whether other teams count against any of these bounds too.
    fn shares_any(&self, excess: &Excess) -> bool {
        excess.iter().any(|(bound, _)| bound.kind.tenant() != Some(self.claimant.tenant))
    }

    /// The cheapest pods that free these amounts.
    ///
    /// A workload that `borrows` under a shared bound spares its tenant's guaranteed pods. They would
    /// reclaim from the other teams in turn, which could do the same, for ever.
    fn victims_for_quota(&mut self, excess: &Excess, borrows: bool) -> Option<Vec<Victim>> {
        let (state, claimant) = (&self.state, &self.claimant);
        let rights = self.rights.as_mut()?;
        let all_short = Vec::from_iter(excess.iter().map(|(_, amount)| *amount));
        let after = |short: &[u128], gone: &[Resident]| {
            let freed =
                |bound: &Bound| gone.iter().map(|each| bound.freed_by(state, claimant, each)).sum();
            Vec::from_iter(
                excess.iter().zip(short).map(|((bound, _), own)| own.saturating_sub(freed(bound))),
            )
        };
        let is_met = |short: &[u128]| short.iter().all(|amount| *amount == 0);
        let helps = |each: &&Resident| {
            excess.iter().any(|(bound, _)| bound.freed_by(state, claimant, each) > 0)
        };
        let resources = BTreeSet::from_iter(excess.iter().map(|(own, _)| resource_of_key(own.key)));
        let mut options: Vec<Vec<Victim>> = Vec::new();
        for is_by_gang in [false, true] {
            let mut victims =
                rights.victims_among(state, state.inventory.residents().filter(helps), is_by_gang);
            for victim in victims.iter_mut().filter(|each| each.reason == EvictionReason::Reclaim) {
                victim.short = resources.iter().map(|name| (*name).to_owned()).collect();
            }
            victims.retain(|victim| {
                let is_borrowed = |(bound, _): &(Bound, u128)| {
                    rights.is_borrowed_below(state, victim, bound.kind.tenant())
                };
                (!borrows || !victim.is_own() || excess.iter().all(is_borrowed))
                    && rights.allow(state, [victim])
            });
            let enough =
                victims.iter().filter(|victim| is_met(&after(&all_short, &victim.members)));
            let alone = enough.min_by_key(|victim| Victim::cost([*victim]));
            options.extend(alone.map(|victim| vec![victim.clone()]));
            for sizes in SIZE_ORDERS {
                victims.sort_by(|a, b| a.by_worth(b, sizes));
                let (mut taken, mut short) = (Vec::new(), all_short.clone());
                for victim in victims.iter().rev() {
                    let less = after(&short, &victim.members);
                    if less != short && rights.allow(state, taken.iter().chain([victim])) {
                        short = less;
                        taken.push(victim.clone());
                    }
                }
                options.extend(is_met(&short).then_some(taken));
            }
            if victims.iter().all(|victim| victim.extent != Extent::Surplus) {
                break;
            }
        }
        options.into_iter().min_by_key(|victims| Victim::cost(victims))
    }
}

/// The positions of the victims that may be needless, from the one that is best kept.
fn suspects(solution: &Solution, is_for_quota: bool) -> Vec<usize> {
    let victims = &solution.victims;
    let mut members_on: HashMap<NodeId, usize> = HashMap::new();
    for placement in &solution.placements {
        *members_on.entry(placement.assignment.node).or_default() += 1;
    }
    let gangs_gone = victims.iter().filter(|each| each.extent == Extent::WholeGang);
    let gangs_gone = BTreeSet::from_iter(gangs_gone.map(|each| &each.members[0].gang));
    let is_suspect = |victim: &Victim| {
        let first = &victim.members[0];
        // A member cannot stay if the rest of its gang goes.
        let goes_with_its_gang =
            victim.extent == Extent::Surplus && gangs_gone.contains(&first.gang);
        // The victims of one member were the fewest for it, unless others elsewhere help too.
        let was_needed = !is_for_quota
            && (solution.placements.len() == 1
                || (gangs_gone.is_empty() && members_on.get(&first.node) == Some(&1)));
        victim.importance.is_some() && !goes_with_its_gang && !was_needed
    };
    let mut suspects = Vec::from_iter((0..victims.len()).filter(|at| is_suspect(&victims[*at])));
    suspects.sort_by(|a, b| victims[*a].by_worth(&victims[*b], u64::cmp));
    suspects
}
