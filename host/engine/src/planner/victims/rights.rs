//! Who may evict whom.
//!
//! Within a tenant, a higher priority evicts a lower one. Between tenants, a workload within a
//! guarantee evicts what others have borrowed, and priority counts only for the cluster's own pods.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::borrowing::{Borrowing, Departures};
use super::{EvictionReason, Extent, Importance, Victim};
use crate::diagnosis::{Diagnosis, Protection};
use crate::planner::Strategy;
use crate::snapshot::{BudgetId, CRITICAL_PRIORITY, Claimant, Coverage, Resident, Snapshot};
use crate::workload::{Key, Workload};
use crate::{Pod, TenantId, Timestamp};

const BUDGETS_NAMED: usize = 3;

/// One workload's rights under one strategy, less what its victims so far have used up.
pub(crate) struct Rights {
    claimant: Claimant,
    strategy: Strategy,
    own_gang: Option<Key>,
    /// The pods that are leaving anyway.
    leaving: Departures,
    spent: BTreeMap<BudgetId, u32>,
    gangs: HashMap<Key, Arc<GangSummary>>,
    /// Each gang as one victim. `None` for one that cannot go whole.
    whole_gangs: HashMap<Key, Option<Victim>>,
    /// What has kept pods from being victims.
    protections: BTreeSet<Protection>,
    budgets_in_the_way: BTreeSet<BudgetId>,
    /// When a pod that is too young, or was spared, can next be one.
    ripe_at: Option<Timestamp>,
}

#[derive(Clone)]
struct GangSummary {
    /// How many members it can lose, in all and of each role that has a minimum.
    surplus: u32,
    surplus_of_role: BTreeMap<String, u32>,
    /// A gang is as old as its oldest member, or replacing one would keep it young for ever.
    started_at: Timestamp,
}

impl GangSummary {
    fn can_lose<'a>(&self, pods: impl Iterator<Item = &'a Pod> + Clone) -> bool {
        let of_role = |role: &str| pods.clone().filter(|pod| pod.role() == role).count();
        pods.clone().count() <= self.surplus as usize
            && self.surplus_of_role.iter().all(|(role, most)| of_role(role) <= *most as usize)
    }

    fn lose(&mut self, pod: &Pod) {
        self.surplus = self.surplus.saturating_sub(1);
        if let Some(surplus) = self.surplus_of_role.get_mut(pod.role()) {
            *surplus = surplus.saturating_sub(1);
        }
    }
}

/// The least that it would cost to be rid of one pod.
#[derive(Clone, Copy)]
pub(super) struct Glance {
    pub reason: EvictionReason,
    pub extent: Extent,
    pub importance: Option<Importance>,
    /// How many pods go with it, itself included.
    pub pods: usize,
    pub since: Timestamp,
    /// Of all those pods.
    pub size: u64,
    pub price: u64,
}

fn size_of(state: &Snapshot, pod: &Pod) -> u64 {
    (state.quota().share_of(pod) * 1e9) as u64
}

impl Rights {
    pub fn new(
        snapshot: &Snapshot,
        workload: &Workload,
        claimant: &Claimant,
        strategy: Strategy,
    ) -> Self {
        let mut leaving = Departures::default();
        if snapshot.quota().tree().has_guarantees && strategy != Strategy::Reserve {
            let departing = snapshot.inventory.pod_indexes().departing();
            for resident in departing.filter_map(|uid| snapshot.inventory.resident(uid)) {
                if snapshot.is_leaving(resident) {
                    leaving.add(snapshot, resident);
                }
            }
        }
        let mut claimant = claimant.clone();
        if strategy == Strategy::Exchange {
            let own = snapshot.quota().tree().branch(claimant.tenant);
            claimant.guaranteed_within = Some(own.subtree.clone());
        }
        Self {
            claimant,
            strategy,
            own_gang: workload.gang.clone(),
            leaving,
            spent: BTreeMap::new(),
            gangs: HashMap::new(),
            whole_gangs: HashMap::new(),
            protections: BTreeSet::new(),
            budgets_in_the_way: BTreeSet::new(),
            ripe_at: None,
        }
    }

    /// Whether the pod could go, taken by itself.
    pub fn may_take(&mut self, state: &Snapshot, resident: &Resident) -> bool {
        self.glance(state, resident).is_some()
    }

    /// All that could go, of the pods that count against any of the claimant's limits.
    pub fn all_for_quota<'a>(&mut self, state: &'a Snapshot) -> Vec<&'a Resident> {
        let own = self.claimant.tenant;
        let related =
            state.inventory.residents().filter(|each| state.quota().are_related(own, each.tenant));
        related.filter(|each| self.may_take(state, each)).collect()
    }

    pub(super) fn glance(&mut self, state: &Snapshot, resident: &Resident) -> Option<Glance> {
        let pod = &*resident.pod;
        let is_fellow = resident.gang.is_some() && resident.gang == self.own_gang;
        let by_itself = |size| Glance {
            reason: EvictionReason::Leaving,
            extent: Extent::Alone,
            importance: None,
            pods: 1,
            since: Timestamp::MAX,
            price: 0,
            size,
        };
        if resident.is_planned() {
            return None;
        }
        if self.strategy == Strategy::Reserve {
            let will_end = pod.terminating || !(pod.is_lasting() || is_fellow);
            let size = || if pod.terminating { 0 } else { size_of(state, pod) };
            return (will_end && !state.is_stuck(resident)).then(|| by_itself(size()));
        }
        let right = self.right_over(state, &[resident]);
        if state.is_leaving(resident) {
            // Once its victims are going, it keeps their capacity although its right may lapse. Its
            // own tenant's pods that are going anyway spare a victim, whatever their priority.
            let is_awaited = resident.tenant == self.claimant.tenant
                || self.claimant.is_preempting()
                || (right.is_some() && !state.is_never_a_victim(pod));
            return (is_awaited && !state.is_stuck(resident)).then(|| by_itself(0));
        }
        let (reason, importance) = right.filter(|_| !is_fellow && !state.is_never_a_victim(pod))?;
        let gang_key = state.gang_going_with(resident);
        let gang = gang_key.map(|key| self.summary_of(state, key));
        let started_at = gang.as_ref().map_or(resident.since, |gang| gang.started_at);
        let may_go_alone = gang.as_ref().is_none_or(|gang| gang.can_lose([pod].into_iter()))
            && (reason != EvictionReason::Reclaim
                || self.is_borrowed(state, &[resident], &[], &Departures::default()))
            && self.is_unprotected(state, resident, started_at);
        if may_go_alone {
            let extent = if gang.is_some() { Extent::Surplus } else { Extent::Alone };
            let (importance, since) = (Some(importance), resident.since);
            return Some(Glance {
                reason,
                extent,
                importance,
                pods: 1,
                since,
                size: size_of(state, pod),
                price: state.price_of(pod),
            });
        }
        let Some(Victim { members, reason, extent, importance, since, size, price, .. }) =
            self.whole_gang(state, gang_key?)
        else {
            self.protections.insert(Protection::Gang);
            return None;
        };
        Some(Glance { reason, extent, importance, pods: members.len(), since, size, price })
    }

    /// The victims that these pods are or belong to, each once. `is_by_gang` takes a gang whole
    /// even where it could lose the pod alone.
    pub(super) fn victims_among<'a>(
        &mut self,
        state: &Snapshot,
        residents: impl IntoIterator<Item = &'a Resident>,
        is_by_gang: bool,
    ) -> Vec<Victim> {
        let mut whole_gangs = BTreeSet::new();
        let mut victims = Vec::new();
        for resident in residents {
            let Some(victim) = self.victim_for(state, resident, is_by_gang) else { continue };
            if victim.extent != Extent::WholeGang || whole_gangs.insert(&resident.gang) {
                victims.push(victim);
            }
        }
        // A gang is offered either in parts or whole, and in parts first.
        let in_parts = victims.iter().filter(|each| each.extent == Extent::Surplus);
        let in_parts = BTreeSet::from_iter(in_parts.map(|each| each.members[0].gang.clone()));
        victims.retain(|each| {
            each.extent != Extent::WholeGang || !in_parts.contains(&each.members[0].gang)
        });
        victims
    }

    pub fn victim_for(
        &mut self,
        state: &Snapshot,
        resident: &Resident,
        is_by_gang: bool,
    ) -> Option<Victim> {
        let Glance { reason, extent, importance, since, size, price, .. } =
            self.glance(state, resident)?;
        if extent == Extent::WholeGang || (extent == Extent::Surplus && is_by_gang) {
            let whole = self.whole_gang(state, resident.gang.as_ref()?);
            if whole.is_some() {
                return whole;
            }
        }
        let budget = importance.and_then(|_| budget_of(state, &resident.pod));
        Some(Victim {
            members: [resident.clone()].into(),
            reason,
            extent,
            importance,
            since,
            size,
            price,
            budgets: budget.into_iter().collect(),
            short: Vec::new(),
        })
    }

    /// All the victims of each node that has any, from the node that is cheapest to clear.
    pub fn by_cost_of_node(&mut self, state: &Snapshot) -> Vec<Vec<Victim>> {
        let nodes = state.inventory.nodes();
        let mut all = Vec::from_iter(
            nodes.map(|(_, on)| self.victims_among(state, on.residents.values(), true)),
        );
        all.retain(|victims| !victims.is_empty());
        all.sort_by_cached_key(|victims| Victim::cost(victims));
        all
    }

    /// On what ground the claimant could evict these pods together, which are of one namespace.
    fn right_over(
        &self,
        state: &Snapshot,
        pods: &[&Resident],
    ) -> Option<(EvictionReason, Importance)> {
        let highest = pods.iter().max_by_key(|each| each.pod.priority)?;
        let priority = state.quota().effective_priority(&highest.pod, highest.pod.priority);
        let is_own = pods.iter().all(|each| each.tenant == self.claimant.tenant);
        let is_outside = |each: &&Resident| self.claimant.is_guaranteed_against(each.tenant);
        let mut importance = Importance { is_own, distance: 0, guarantees_used: 0, priority };
        if priority < self.claimant.priority
            && (is_own || self.claimant.priority >= CRITICAL_PRIORITY)
        {
            return Some((EvictionReason::Priority, importance));
        }
        if priority >= CRITICAL_PRIORITY || !pods.iter().any(is_outside) {
            return None;
        }
        let tree = state.quota().tree();
        let apart = |id: &usize| !tree.branch(*id).subtree.contains(&highest.tenant);
        importance.distance =
            tree.path(self.claimant.guarantor()?).skip(1).take_while(apart).count();
        importance.guarantees_used = self.borrowing(state, pods).guarantees_used();
        Some((EvictionReason::Reclaim, importance))
    }

    fn borrowing<'a>(&'a self, state: &'a Snapshot, pods: &'a [&'a Resident]) -> Borrowing<'a> {
        let is_for_an_exchange = self.strategy == Strategy::Exchange;
        Borrowing {
            state,
            claimant: Some(self.claimant.tenant),
            pods,
            leaving: &self.leaving,
            is_for_an_exchange,
        }
    }

    fn is_unprotected(
        &mut self,
        state: &Snapshot,
        resident: &Resident,
        started_at: Timestamp,
    ) -> bool {
        if !resident.is_bound {
            self.protections.insert(Protection::Unbound);
            return false;
        }
        let ripe_at =
            resident.spared_until.max(started_at.saturating_add(state.settings.min_run_ms));
        if ripe_at > state.now {
            self.ripe_at = Some(self.ripe_at.map_or(ripe_at, |earlier| earlier.min(ripe_at)));
            return false;
        }
        match state.budgets.coverage_of(&resident.pod) {
            Coverage::Free => true,
            Coverage::By(budget) => self.is_within_budgets(state, &[budget]),
            Coverage::Ambiguous(budget) => {
                self.note_budget(budget);
                false
            }
        }
    }

    fn note_budget(&mut self, budget: BudgetId) {
        self.protections.insert(Protection::DisruptionBudget);
        self.budgets_in_the_way.insert(budget);
    }

    /// `budgets` has one entry for each eviction, and is sorted.
    fn is_within_budgets(&mut self, state: &Snapshot, budgets: &[BudgetId]) -> bool {
        let passed = budgets.chunk_by(|a, b| a == b).find(|same| {
            let spent = self.spent.get(&same[0]).copied().unwrap_or(0);
            spent + same.len() as u32 > state.budgets.allowance(same[0])
        });
        if let Some(same) = passed {
            self.note_budget(same[0]);
        }
        passed.is_none()
    }

    fn is_borrowed(
        &mut self,
        state: &Snapshot,
        pods: &[&Resident],
        short: &[String],
        taken: &Departures,
    ) -> bool {
        let is_borrowed = self.borrowing(state, pods).is_borrowed(short, taken);
        if !is_borrowed {
            self.protections.insert(Protection::Guarantee);
        }
        is_borrowed
    }

    /// Whether no guarantee covers a victim below this tenant, or with `None` anywhere.
    pub(super) fn is_borrowed_below(
        &self,
        state: &Snapshot,
        victim: &Victim,
        tenant: Option<TenantId>,
    ) -> bool {
        let pods = Vec::from_iter(&*victim.members);
        Borrowing { claimant: tenant, ..self.borrowing(state, &pods) }
            .is_borrowed(&[], &Departures::default())
    }

    fn summary_of(&mut self, state: &Snapshot, key: &Key) -> Arc<GangSummary> {
        if let Some(known) = self.gangs.get(key) {
            return known.clone();
        }
        let members = staying_members(state, key);
        let started_at = members.iter().map(|each| each.since).min().unwrap_or(0);
        let running = state.gangs.get(key).filter(|gang| gang.has_started);
        let minimum = running.and_then(|gang| gang.minimum.as_ref());
        let surplus_of = |role: &String, least: u32| {
            (members.iter().filter(|each| each.pod.role() == role).count() as u32)
                .saturating_sub(least)
        };
        let summary = Arc::new(GangSummary {
            surplus: minimum.map_or(0, |least| members.len().saturating_sub(least.count()) as u32),
            surplus_of_role: minimum
                .iter()
                .flat_map(|least| &least.roles)
                .map(|(role, least)| (role.clone(), surplus_of(role, *least)))
                .collect(),
            started_at,
        });
        self.gangs.insert(key.clone(), summary.clone());
        summary
    }

    fn whole_gang(&mut self, state: &Snapshot, key: &Key) -> Option<Victim> {
        if let Some(known) = self.whole_gangs.get(key) {
            return known.clone();
        }
        let whole = self.judge_whole_gang(state, key);
        self.whole_gangs.insert(key.clone(), whole.clone());
        whole
    }

    fn judge_whole_gang(&mut self, state: &Snapshot, key: &Key) -> Option<Victim> {
        let members = staying_members(state, key);
        let started_at = self.summary_of(state, key).started_at;
        let pods = members.iter().map(|each| &*each.pod);
        let (reason, importance) = self.right_over(state, &members)?;
        let mut budgets = Vec::from_iter(pods.clone().filter_map(|pod| budget_of(state, pod)));
        budgets.sort_unstable();
        let may_go = (reason != EvictionReason::Reclaim
            || self.is_borrowed(state, &members, &[], &Departures::default()))
            && members.iter().all(|each| self.is_unprotected(state, each, started_at))
            && self.is_within_budgets(state, &budgets);
        may_go.then(|| Victim {
            members: members.iter().copied().cloned().collect(),
            reason,
            extent: Extent::WholeGang,
            importance: Some(importance),
            since: members.iter().map(|each| each.since).max().unwrap_or(0),
            price: pods.clone().map(|pod| state.price_of(pod)).fold(0, u64::saturating_add),
            size: pods.map(|pod| size_of(state, pod)).sum(),
            budgets: budgets.into(),
            short: Vec::new(),
        })
    }

    /// Whether all of these may go: the budgets let them, no gang falls below its minimum unless it
    /// goes whole, and each is borrowed when its turn comes. The smallest go first.
    pub fn allow<'a>(
        &mut self,
        state: &Snapshot,
        victims: impl IntoIterator<Item = &'a Victim>,
    ) -> bool {
        let mut victims = Vec::from_iter(victims);
        victims.sort_by_key(|victim| victim.size);
        let mut budgets =
            Vec::from_iter(victims.iter().flat_map(|each| each.budgets.iter().copied()));
        budgets.sort_unstable();
        if !self.is_within_budgets(state, &budgets) {
            return false;
        }
        let mut taken = Departures::default();
        let mut losses: BTreeMap<&Key, Vec<&Pod>> = BTreeMap::new();
        for victim in victims {
            let first = &victim.members[0];
            if victim.reason == EvictionReason::Reclaim {
                if !self.is_borrowed(
                    state,
                    &Vec::from_iter(&*victim.members),
                    &victim.short,
                    &taken,
                ) {
                    return false;
                }
                victim.members.iter().for_each(|member| taken.add(state, member));
            }
            if let Some(gang) = first.gang.as_ref().filter(|_| victim.extent == Extent::Surplus) {
                losses.entry(gang).or_default().push(&first.pod);
            }
        }
        losses
            .into_iter()
            .all(|(gang, pods)| self.summary_of(state, gang).can_lose(pods.into_iter()))
    }

    /// Takes a victim out of a planner's state.
    pub fn evict(&mut self, state: &mut Snapshot, victim: &Victim) {
        for member in victim.members.iter() {
            if state.is_leaving(member) {
                self.leaving.remove(state, member);
            }
            state.inventory.release(&member.pod.uid);
        }
        for budget in victim.budgets.iter() {
            *self.spent.entry(*budget).or_default() += 1;
        }
        let first = &victim.members[0];
        let Some(gang) = &first.gang else { return };
        self.whole_gangs.remove(gang);
        // Counting a large gang anew for each member that it loses would take quadratic time.
        match self.gangs.get_mut(gang) {
            Some(summary) if victim.extent == Extent::Surplus => {
                Arc::make_mut(summary).lose(&first.pod);
            }
            _ => _ = self.gangs.remove(gang),
        }
    }

    pub fn restore(&mut self, state: &mut Snapshot, victim: &Victim) {
        for member in victim.members.iter() {
            if state.is_leaving(member) {
                self.leaving.add(state, member);
            }
            state.inventory.assign(member.clone());
        }
        for budget in victim.budgets.iter() {
            *self.spent.entry(*budget).or_default() -= 1;
        }
        self.gangs.clear();
        self.whole_gangs.clear();
    }

    /// Adds to a diagnosis what has kept pods from being victims.
    pub fn explain(&self, state: &Snapshot, diagnosis: &mut Diagnosis) {
        diagnosis.waits_for.protections.extend(&self.protections);
        if let Some(time) = self.ripe_at {
            diagnosis.waits_for.retry_by(time);
        }
        let mut budgets = Vec::from_iter(
            self.budgets_in_the_way.iter().map(|id| (state.budgets.key_of(*id), *id)),
        );
        if budgets.is_empty() {
            return;
        }
        budgets.sort_unstable();
        let named = budgets.iter().take(BUDGETS_NAMED);
        let mut list = Vec::from_iter(
            named.map(|(key, id)| format!("{key} allows {}", state.budgets.allowance(*id))),
        );
        if budgets.len() > BUDGETS_NAMED {
            list.push(format!("and {} more are in the way", budgets.len() - BUDGETS_NAMED));
        }
        diagnosis.note(format!(
            "A disruption budget protects pods that it could preempt: {}.",
            list.join(", ")
        ));
    }
}

fn staying_members<'a>(state: &'a Snapshot, gang: &Key) -> Vec<&'a Resident> {
    let members = state.inventory.pod_indexes().members_of(gang);
    let members = members.filter_map(|each| state.inventory.resident(&each.pod.uid));
    members.filter(|each| state.gang_going_with(each).is_some()).collect()
}

fn budget_of(state: &Snapshot, pod: &Pod) -> Option<BudgetId> {
    match state.budgets.coverage_of(pod) {
        Coverage::By(budget) => Some(budget),
        Coverage::Free | Coverage::Ambiguous(_) => None,
    }
}
