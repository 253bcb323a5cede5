//! Works out a plan for one workload on a snapshot. It changes nothing: the applier carries a plan
//! out, or finds it outdated.
//!
//! ```text
//! Fit ──no──▶ Preempt ──no──▶ Exchange ──no──▶ Reserve ──no──▶ wait
//! ```
//!
//! Each strategy runs the same stages for each choice of members: quota, a count of places, the
//! gang policies' proposals, and the search that filters and scores for one member after another.
//!
//! | Files | Job |
//! | --- | --- |
//! | `selections`, `classes` | Which members start, and which of them are alike |
//! | `topology`, `subgroups`, `domains` | The zones and racks that members are confined to |
//! | `trial`, `next_move` | The plan so far, and the best node for one more member |
//! | `places`, `proposals`, `search` | The stages, in that order |
//! | `order` | Which classes the search interleaves |
//! | `look_ahead`, `dimensions`, `problem`, `guesses`, `packing` | A layout for the members that are left |
//! | `shares` | The device for a share of a GPU, given that layout |
//! | `device_choice` | The devices that the policies prefer, once all members have nodes |
//! | `victims` | Who may be evicted, and who costs least |
//! | `ahead` | The earliest start that time limits promise |
//! | `moves` | The running pods whose move would make room |
//! | `recheck` | Whether a plan still holds on a later snapshot |
//! | `dialogue`, `budget` | How a planner asks a policy, and when it gives up |

mod ahead;
mod budget;
mod classes;
mod device_choice;
mod dialogue;
mod dimensions;
mod domains;
mod guesses;
mod look_ahead;
mod moves;
mod next_move;
mod order;
mod packing;
mod places;
mod problem;
mod proposals;
mod recheck;
mod search;
mod selections;
mod shares;
mod subgroups;
mod topology;
mod trial;
mod victims;

use std::sync::Arc;

pub(crate) use self::ahead::TimedPlan;
use self::budget::SearchBudget;
use self::dialogue::Policies;
pub(crate) use self::dialogue::{Answer, Planning, Progress};
pub(crate) use self::moves::{MovePlan, PodMove};
pub(crate) use self::recheck::{Devices, recheck};
use self::search::unless_policy_failed;
pub(crate) use self::topology::{Topology, confine_without_policies};
use self::trial::Trial;
use self::victims::no_victims;
pub(crate) use self::victims::{EvictionReason, Extent, Rights, Victim};
use crate::constraints::Host;
use crate::devices::NodeDevices;
use crate::diagnosis::Diagnosis;
use crate::snapshot::{CRITICAL_PRIORITY, Claimant, Snapshot};
use crate::workload::Workload;
use crate::{Amounts, Assignment, ClaimBinding, Explanation, Preemption, TenantId, Timestamp};

/// The ways for a workload to get capacity, in the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Strategy {
    /// Use what is free.
    Fit,
    /// Evict pods of a lower priority, or pods that another tenant has borrowed for.
    Preempt,
    /// Also evict the tenant's own lesser pods, so that its guarantee covers the workload.
    Exchange,
    /// Reserve nodes, and wait for the pods there to end.
    Reserve,
}

/// One try under a strategy.
#[derive(Clone, Copy, Debug)]
struct Approach {
    strategy: Strategy,
    /// The tenant whose guarantee the workload stays within, and reclaims for.
    guarantor: Option<TenantId>,
}

/// Where a planner begins.
pub(crate) enum Start {
    Afresh,
    /// An earlier plan to start was outdated for some members. The others keep their nodes.
    Repair(Solution),
    /// This strategy and those before it have failed.
    After(Strategy, Diagnosis),
}

#[derive(Clone, Debug)]
pub(crate) struct Placement {
    pub assignment: Assignment,
    /// What must be done for the pod's claims on that node.
    pub claims: Vec<ClaimBinding>,
    pub explanation: Explanation,
}

/// A node for each member.
#[derive(Debug)]
pub(crate) struct Solution {
    /// With exactly the members that were chosen.
    pub workload: Arc<Workload>,
    /// In an order in which each passes the hard rules.
    pub placements: Vec<Placement>,
    /// Who must go first, in an order in which each may.
    pub victims: Vec<Victim>,
    /// Whether a policy chose the nodes as a whole.
    pub is_proposed: bool,
}

impl Solution {
    pub fn slots(&self) -> Vec<&Assignment> {
        self.placements.iter().map(|each| &each.assignment).collect()
    }
}

#[derive(Debug)]
pub(crate) enum Plan {
    Start(Solution),
    /// It does not fit now, for the reason given, and would once the victims have gone.
    MakeWay(Strategy, Solution, Diagnosis),
    /// It does not fit now, and will once some pods have reached their time limits.
    StartLater(TimedPlan, Diagnosis),
    /// Moves were looked for, and these were found. The second plan does without them.
    Move(Option<MovePlan>, Box<Plan>),
    Wait(Diagnosis),
}

impl Plan {
    /// Why the workload does not start now.
    pub fn diagnosis(&self) -> Option<&Diagnosis> {
        match self {
            Self::Start(_) => None,
            Self::MakeWay(.., diagnosis)
            | Self::StartLater(_, diagnosis)
            | Self::Wait(diagnosis) => Some(diagnosis),
            Self::Move(_, otherwise) => otherwise.diagnosis(),
        }
    }

    /// Whether the workload would only wait for capacity, and not be sure of it by this time.
    fn waits_beyond(&self, time: Timestamp) -> bool {
        match self {
            Self::StartLater(plan, _) => plan.starts_at > time,
            Self::MakeWay(strategy, ..) => *strategy == Strategy::Reserve,
            Self::Wait(diagnosis) => diagnosis.waits_for.capacity && !diagnosis.is_policy_failure,
            Self::Start(_) | Self::Move(..) => false,
        }
    }
}

/// The strategies after `tried` that are open to a workload. Notes in the diagnosis if only the
/// cap on evictions closes one.
pub(crate) fn strategies_after(
    tried: Strategy,
    snapshot: &Snapshot,
    workload: &Workload,
    diagnosis: &mut Diagnosis,
) -> Vec<Strategy> {
    // A policy that names a time wants no capacity made.
    let waits_for_its_time = tried == Strategy::Fit && diagnosis.waits_for.time.is_some();
    if waits_for_its_time || !diagnosis.waits_for.departures() || workload.names_its_node() {
        return Vec::new();
    }
    let mut open =
        if tried < Strategy::Exchange { evicting(snapshot, workload) } else { Vec::new() };
    if !open.is_empty()
        && let Some(until) = capped_until(snapshot, workload)
    {
        diagnosis.wait_for_cap(until);
        open.clear();
    }
    if snapshot.may_plan_ahead(workload) || snapshot.may_reserve(workload).is_some() {
        open.push(Strategy::Reserve);
    }
    open.retain(|strategy| *strategy > tried);
    open
}

/// The strategies that evict, as far as the workload may have a right to any running pod.
pub(crate) fn evicting(snapshot: &Snapshot, workload: &Workload) -> Vec<Strategy> {
    let models = workload.expected.iter().map(|each| &each.model);
    let never_preempts = workload.members().iter().chain(models).any(|pod| pod.never_preempts);
    if snapshot.settings.preemption == Preemption::Off || never_preempts {
        return Vec::new();
    }
    let claimant = snapshot.claimant(workload);
    let account = snapshot.quota().account(claimant.tenant);
    let outranks_own = account.has_pod_below(claimant.priority);
    let mut open = Vec::new();
    if outranks_any(snapshot, &claimant) || claimant.is_guaranteed() || claimant.is_preempting() {
        open.push(Strategy::Preempt);
    }
    let could_be_covered = || {
        snapshot.may_cover_beside(claimant.tenant, workload, &Amounts::default())
            && !snapshot.has_spent_budget(snapshot.quota().tree().path(claimant.tenant))
    };
    // With flavors, it may be guaranteed only on nodes that it cannot have.
    let is_covered =
        claimant.guarantor() == Some(claimant.tenant) && !snapshot.has_flavors(&claimant);
    if outranks_own && !is_covered && could_be_covered() {
        open.push(Strategy::Exchange);
    }
    open
}

/// In the order in which they are tried. A workload goes where its own tenant is guaranteed before it
/// borrows. It reclaims from outside its department before it does from its siblings.
fn approaches(snapshot: &Snapshot, workload: &Workload, strategy: Strategy) -> Vec<Approach> {
    let mut guarantors = Vec::from_iter(snapshot.guarantors(workload, &[]).map(Some));
    let plain = snapshot.claimant_under(workload, None);
    let has_flavors = snapshot.has_flavors(&plain);
    match strategy {
        Strategy::Exchange if has_flavors => guarantors.clear(),
        Strategy::Preempt => guarantors.reverse(),
        _ if has_flavors => {}
        _ => guarantors.truncate(1),
    }
    let may_evict_anyway = || outranks_any(snapshot, &plain) || plain.is_preempting();
    if guarantors.is_empty()
        || (has_flavors && (strategy != Strategy::Preempt || may_evict_anyway()))
    {
        guarantors.push(None);
    }
    guarantors.into_iter().map(|guarantor| Approach { strategy, guarantor }).collect()
}

/// Whether its priority lets it evict any running pod.
fn outranks_any(snapshot: &Snapshot, Claimant { tenant, priority, .. }: &Claimant) -> bool {
    snapshot.quota().account(*tenant).has_pod_below(*priority)
        || (*priority >= CRITICAL_PRIORITY && snapshot.quota().has_pod_below(*priority))
}

/// Spares the search while not one pod could be evicted.
fn capped_until(snapshot: &Snapshot, workload: &Workload) -> Option<Timestamp> {
    let claimant = snapshot.claimant(workload);
    let cap = snapshot.settings.max_evictions_a_minute;
    let until = snapshot.eviction_cap.blocks_until(1, claimant.is_guaranteed(), cap, snapshot.now);
    until.filter(|_| !claimant.is_preempting())
}

struct Planner {
    snapshot: Snapshot,
    policies: Policies,
    budget: SearchBudget,
    topology: Topology,
}

impl Planner {
    async fn plan(mut self, workload: Arc<Workload>, start: Start, looks_for_moves: bool) -> Plan {
        let workload = workload.with_placeholders();
        let mut plan = self.find_nodes(workload.clone(), start).await;
        if let Plan::Start(solution) = &mut plan
            && let Err(failure) = self.choose_devices(solution).await
        {
            return Plan::Wait(failure);
        }
        if !looks_for_moves {
            return plan;
        }
        // Moves may take that long themselves.
        let soon = self.snapshot.now.saturating_add(self.snapshot.settings.replacement_timeout_ms);
        let moves = if plan.waits_beyond(soon) { self.plan_moves(&workload).await } else { None };
        Plan::Move(moves, Box::new(plan))
    }

    async fn find_nodes(&mut self, workload: Arc<Workload>, start: Start) -> Plan {
        let (tried, mut diagnosis) = match start {
            Start::After(tried, diagnosis) => (tried, diagnosis),
            Start::Afresh | Start::Repair(_) => {
                if let Start::Repair(outdated) = start
                    && let Some(solution) = self.repair(outdated).await
                {
                    return Plan::Start(solution);
                }
                match self.try_strategy(Strategy::Fit, &workload).await {
                    Ok(solution) => return Plan::Start(solution),
                    Err(diagnosis) => (Strategy::Fit, diagnosis),
                }
            }
        };
        if diagnosis.waits_for.capacity {
            self.note_devices(&workload, &mut diagnosis);
            self.snapshot.note_short_flavors(&workload, &mut diagnosis);
        }
        if workload.pods.len() > 1 || !evicting(&self.snapshot, &workload).is_empty() {
            for sentence in std::mem::take(&mut diagnosis.amounts) {
                diagnosis.add(&sentence);
            }
        }
        let strategies = strategies_after(tried, &self.snapshot, &workload, &mut diagnosis);
        if let Some(widest) = strategies.iter().rfind(|each| **each != Strategy::Reserve) {
            self.price_victims(&workload, *widest).await;
        }
        for strategy in strategies {
            if strategy == Strategy::Reserve && self.snapshot.may_plan_ahead(&workload) {
                // A policy that has had a say may now refuse the nodes of an earlier plan.
                match self.plan_ahead(&workload, !diagnosis.waits_for.policy).await {
                    Ok(Some(plan)) => return Plan::StartLater(plan, diagnosis),
                    Ok(None) => diagnosis.has_no_known_start = true,
                    Err(failure) => return Plan::Wait(failure),
                }
                if self.snapshot.may_reserve(&workload).is_none() {
                    break;
                }
            }
            match self.try_strategy(strategy, &workload).await {
                Ok(solution)
                    if solution.victims.is_empty()
                        && self.snapshot.is_within_limit(&solution.workload, &solution.slots()) =>
                {
                    return Plan::Start(solution);
                }
                Ok(solution) => return Plan::MakeWay(strategy, solution, diagnosis),
                Err(later) if later.is_policy_failure => return Plan::Wait(later),
                Err(later) => diagnosis.absorb(later),
            }
        }
        Plan::Wait(diagnosis)
    }

    fn note_devices(&self, workload: &Workload, diagnosis: &mut Diagnosis) {
        let inventory = &self.snapshot.inventory;
        for pod in workload.shapes().filter(|pod| pod.device_needs.is_some()) {
            diagnosis.waits_for.surroundings |= pod.has_devices_beyond_its_node();
            let mut hosts = inventory.nodes().filter_map(|(id, _)| Host::of(inventory, id));
            if let Some(error) =
                hosts.find_map(|on| NodeDevices::new(inventory, on).selector_error(pod))
            {
                diagnosis.add(&error);
            }
        }
    }

    /// Tries the preferred members, and then others that would meet the minimum too.
    async fn try_strategy(
        &mut self,
        strategy: Strategy,
        workload: &Arc<Workload>,
    ) -> Result<Solution, Diagnosis> {
        self.budget.refill();
        if workload.pods.len() == workload.members().len() {
            let mut all = self.budget.clone();
            return self.try_members(strategy, workload.clone(), &mut all).await;
        }
        let preferred = Arc::new(workload.with_members(workload.members().to_vec()));
        let mut diagnosis = match self.try_one_choice(strategy, preferred).await {
            Err(diagnosis) if !diagnosis.is_policy_failure => diagnosis,
            result => return result,
        };
        // Stand-ins that have no place now are not tried, so their lack goes unnoticed below.
        diagnosis.waits_for.capacity |= workload.has_unlike_stand_ins();
        for members in selections::alternatives(&self.snapshot, workload, strategy) {
            let chosen = Arc::new(workload.with_members(members));
            let is_open = match strategy {
                Strategy::Fit => true,
                Strategy::Preempt | Strategy::Exchange => {
                    evicting(&self.snapshot, &chosen).contains(&strategy)
                }
                Strategy::Reserve => self.snapshot.may_reserve(&chosen).is_some(),
            };
            if !is_open {
                continue;
            }
            if !self.budget.spend_steps(chosen.pods.len()) {
                diagnosis.note_exhausted_budget();
                break;
            }
            match self.try_one_choice(strategy, chosen).await {
                Err(other) if !other.is_policy_failure => diagnosis.absorb_alternative(other),
                result => return result,
            }
        }
        Err(diagnosis)
    }

    /// A hopeless choice of members must leave some of the budget for the others.
    async fn try_one_choice(
        &mut self,
        strategy: Strategy,
        workload: Arc<Workload>,
    ) -> Result<Solution, Diagnosis> {
        let mut share = self.budget.split();
        let result = self.try_members(strategy, workload, &mut share).await;
        self.budget.take_back(share);
        result
    }

    async fn try_members(
        &self,
        strategy: Strategy,
        workload: Arc<Workload>,
        budget: &mut SearchBudget,
    ) -> Result<Solution, Diagnosis> {
        let approaches = approaches(&self.snapshot, &workload, strategy);
        let mut failure: Option<Diagnosis> = None;
        for (at, approach) in approaches.iter().enumerate() {
            let mut share = (at + 1 < approaches.len()).then(|| budget.split());
            let own_budget = share.as_mut().unwrap_or(&mut *budget);
            let result = if self.topology.rules.is_empty() {
                self.try_anywhere(*approach, workload.clone(), own_budget).await
            } else {
                self.try_in_domains(*approach, workload.clone(), own_budget).await
            };
            share.into_iter().for_each(|share| budget.take_back(share));
            match result {
                // The last approach has the most nodes, and so the plainest reason.
                Err(mut later) if !later.is_policy_failure => {
                    failure.into_iter().for_each(|earlier| later.absorb(earlier));
                    failure = Some(later);
                }
                result => return result,
            }
        }
        Err(failure.unwrap_or_else(|| no_victims(&self.snapshot)))
    }

    async fn try_anywhere(
        &self,
        approach: Approach,
        workload: Arc<Workload>,
        budget: &mut SearchBudget,
    ) -> Result<Solution, Diagnosis> {
        if approach.strategy == Strategy::Fit
            && let Some(solution) =
                self.fit_beside_reservations(approach, &workload, budget).await?
        {
            return Ok(solution);
        }
        let mut trial = Trial::new(&self.snapshot, &self.policies, workload, approach);
        let mut result = trial.place_all(budget).await;
        if let Ok(solution) = &mut result
            && let Err(diagnosis) = trial.settle_victims(solution, budget)
        {
            result = Err(diagnosis);
        }
        result.map_err(|diagnosis| trial.with_hindrances(diagnosis))
    }

    /// Tries to leave alone even the reservations that would give way. The scores see to that for one
    /// pod at a time, but a layout or a policy's proposal does not. An error is a policy's failure.
    async fn fit_beside_reservations(
        &self,
        approach: Approach,
        workload: &Arc<Workload>,
        budget: &mut SearchBudget,
    ) -> Result<Option<Solution>, Diagnosis> {
        if !self.snapshot.reservations.any_gives_way_to(&self.snapshot.claimant(workload)) {
            return Ok(None);
        }
        let mut trial = Trial::new(&self.snapshot, &self.policies, workload.clone(), approach);
        trial.claimant.yields_to_all = true;
        let mut share = budget.split();
        let result = trial.place_all(&mut share).await;
        budget.take_back(share);
        unless_policy_failed(result)
    }

    async fn repair(&mut self, outdated: Solution) -> Option<Solution> {
        self.budget.refill();
        // What it keeps would have to be counted against each flavor first.
        let claimant = self.snapshot.claimant(&outdated.workload);
        if self.snapshot.has_flavors(&claimant) {
            return None;
        }
        self.snapshot.check_limit(&outdated.workload, &claimant).ok()?;
        let mut trial = Trial::keeping(&self.snapshot, &self.policies, outdated);
        trial.count_places().ok()?;
        trial.search(&mut self.budget).await.ok()?;
        Some(trial.solution(None))
    }
}

impl Trial<'_> {
    async fn place_all(&mut self, budget: &mut SearchBudget) -> Result<Solution, Diagnosis> {
        self.check_quota()?;
        if self.workload.gang.is_none() {
            self.search(budget).await?;
            return Ok(self.solution(None));
        }
        self.count_places()?;
        self.place_gang(budget).await
    }
}
