//! Finds the earliest time at which a workload is sure to fit, and its nodes then.
//!
//! A count of places gives the first time that could do. The ordinary search then runs on a snapshot
//! of that time, so every rule, policy and limit has its say.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::{Devices, Placement, Planner, Solution, Strategy, recheck};
use crate::constraints::{Host, NodeRules};
use crate::diagnosis::Diagnosis;
use crate::snapshot::{Claimant, Resident, Snapshot};
use crate::workload::Workload;
use crate::{Assignment, Explanation, Load, NodeId, Pod, Timestamp};

/// While the pods in its way are overdue, a workload looks again this often.
const OVERDUE_RETRY_MS: u64 = 10_000;

#[derive(Debug)]
pub(crate) struct TimedPlan {
    pub solution: Solution,
    pub starts_at: Timestamp,
    /// The uids of the pods that are past their limits, and must go now to be out of its way by then.
    pub overrunning: Vec<String>,
    /// When another pod could next be such a one.
    pub check_at: Timestamp,
}

/// The pods whose end could help a workload, in the order in which they end.
struct Timeline<'a> {
    times: Vec<Timestamp>,
    pods: Vec<&'a Resident>,
}

impl<'a> Timeline<'a> {
    fn new(snapshot: &'a Snapshot, workload: &Workload, claimant: &Claimant) -> Self {
        let rules = NodeRules::new(snapshot, claimant);
        let has_limits = !snapshot.limits_of(claimant, &[]).is_empty();
        let reads_other_nodes = workload.shapes().any(|pod| !pod.is_self_contained());
        let mut ends = Vec::new();
        for (id, on) in snapshot.inventory.nodes() {
            let host = Host { id, node: &on.node, load: &on.load };
            let is_usable = workload.shapes().any(|pod| rules.allow_if_empty(pod, host));
            for resident in on.residents.values() {
                let frees_quota =
                    has_limits && snapshot.quota().are_related(claimant.tenant, resident.tenant);
                let is_fellow = resident.gang.is_some() && resident.gang == workload.gang;
                if (is_usable || frees_quota || reads_other_nodes) && !is_fellow {
                    ends.extend(snapshot.expected_end(resident).map(|at| (at, resident)));
                }
            }
        }
        ends.sort_by_key(|(at, _)| *at);
        let (times, pods) = ends.into_iter().unzip();
        Self { times, pods }
    }

    fn ended_by(&self, time: Timestamp) -> &[&'a Resident] {
        &self.pods[..self.times.partition_point(|at| *at <= time)]
    }

    /// The position of the first end that leaves enough places for so many such pods.
    fn enough_places(
        &self,
        snapshot: &Snapshot,
        rules: &NodeRules,
        pod: &Pod,
        needed: usize,
    ) -> Option<usize> {
        let mut places = HashMap::new();
        for (id, on) in snapshot.inventory.nodes() {
            places.insert(
                id,
                rules.copies(pod, Host { id, node: &on.node, load: &on.load }) as usize,
            );
        }
        let (mut total, mut gone) = (places.values().sum::<usize>(), HashSet::new());
        self.pods.iter().position(|ended| {
            gone.insert(&ended.pod.uid);
            if let Some(on) = snapshot.inventory.get(ended.node) {
                let load = Load::of(
                    &on.node,
                    on.residents.values().filter(|each| !gone.contains(&each.pod.uid)),
                );
                let now = rules.copies(pod, Host { id: ended.node, node: &on.node, load: &load })
                    as usize;
                total = total + now - places.insert(ended.node, now).unwrap_or(0);
            }
            total >= needed
        })
    }

    /// The position of the first end after which the workload could fit, as far as counts tell.
    fn first_chance(
        &self,
        snapshot: &Snapshot,
        workload: &Workload,
        claimant: &Claimant,
    ) -> Option<usize> {
        let rules = NodeRules::new(snapshot, claimant);
        let mut first = 0;
        for pod in workload.shapes() {
            let needed = workload.members().iter().filter(|own| own.shape() == pod.shape()).count();
            first = first.max(self.enough_places(snapshot, &rules, pod, needed)?);
        }
        let later = Vec::from_iter(first..self.pods.len());
        let is_past_a_limit = |at: &usize| {
            !snapshot.exceeded_limits(workload, claimant, &[], &self.pods[..=*at]).is_empty()
        };
        later.get(later.partition_point(is_past_a_limit)).copied()
    }
}

impl Planner {
    /// `None` if the known ends are not enough. An error is a policy's failure.
    pub(super) async fn plan_ahead(
        &mut self,
        workload: &Arc<Workload>,
        may_keep_nodes: bool,
    ) -> Result<Option<TimedPlan>, Diagnosis> {
        let present = self.snapshot.clone();
        let claimant = present.claimant_under(workload, None);
        // A booking ends too, so the counts leave bookings out, and their ends are times to try.
        let unbooked = Snapshot { bookings: Arc::default(), ..present.clone() };
        let timeline = Timeline::new(&unbooked, workload, &claimant);
        let first = timeline.first_chance(&unbooked, workload, &claimant);
        let mut times = first.map_or(Vec::new(), |at| timeline.times[at..].to_vec());
        times.extend(present.bookings.ends_after(present.now));
        times.sort_unstable();
        times.dedup();
        // Where another rule is in the way, the steps double until a time will do, and then halve.
        let (mut best, mut low, mut high, mut step) = (None, 0, times.len(), 0);
        while low < high {
            let position =
                if best.is_some() { low.midpoint(high - 1) } else { (low + step).min(high - 1) };
            let (starts_at, ended) = (times[position], timeline.ended_by(times[position]));
            self.snapshot = present.at(starts_at, ended);
            let result = self.fit_then(&present, workload, may_keep_nodes).await;
            let later = std::mem::replace(&mut self.snapshot, present.clone());
            match result {
                Ok(solution) => {
                    best = Some(timed_plan(&present, later, solution, ended));
                    high = position;
                }
                Err(failure) if failure.is_policy_failure => return Err(failure),
                Err(_) => low = position + 1,
            }
            step = 2 * step + 1;
        }
        Ok(best)
    }

    async fn fit_then(
        &mut self,
        present: &Snapshot,
        workload: &Arc<Workload>,
        may_keep_nodes: bool,
    ) -> Result<Solution, Diagnosis> {
        if may_keep_nodes
            && self.topology.rules.is_empty()
            && let Some(earlier) = self.nodes_worth_keeping(present, workload)
            && let Some(solution) = self.repair(earlier).await
        {
            return Ok(solution);
        }
        self.try_strategy(Strategy::Fit, workload).await
    }

    /// Every early end brings a new plan, so a gang keeps most of its last one. It trades idle nodes
    /// for those that are busy until its start, which leaves the idle ones to others.
    fn nodes_worth_keeping(
        &self,
        present: &Snapshot,
        workload: &Arc<Workload>,
    ) -> Option<Solution> {
        let slots = &present.reservations.get(&workload.key)?.slots;
        let members = HashMap::<_, _>::from_iter(workload.pods.iter().map(|pod| (&pod.uid, pod)));
        // A reservation does not say which devices its pods would get.
        let needs_devices =
            workload.shapes().any(|pod| pod.gpus.managed || pod.device_needs.is_some());
        if needs_devices || members.len() != workload.members().len() {
            return None;
        }
        let busy = &self.snapshot.elapsed.as_ref()?.nodes;
        let held = BTreeSet::from_iter(slots.iter().map(|(_, node)| *node));
        let mut trades = busy.difference(&held).count();
        let mut placements = Vec::new();
        for (pod, node) in slots {
            if trades > 0 && !busy.contains(node) {
                trades -= 1;
                continue;
            }
            let assignment =
                Assignment::new(Arc::clone(members.get(&pod.uid)?), *node, Default::default());
            placements.push(Placement {
                assignment,
                claims: Vec::new(),
                explanation: Explanation::default(),
            });
        }
        Some(Solution {
            workload: workload.clone(),
            placements,
            victims: Vec::new(),
            is_proposed: false,
        })
    }
}

fn timed_plan(
    present: &Snapshot,
    mut later: Snapshot,
    solution: Solution,
    ended: &[&Resident],
) -> TimedPlan {
    let (starts_at, slots) = (later.now, solution.slots());
    let nodes: HashSet<NodeId> = slots.iter().map(|each| each.node).collect();
    let claimant = later.claimant_on(&solution.workload, &slots);
    let has_limits = !later.limits_of(&claimant, &[]).is_empty();
    let is_local = !has_limits && solution.workload.shapes().all(|pod| pod.is_self_contained());
    let mut check_at = if starts_at > present.now {
        starts_at
    } else {
        present.now.saturating_add(OVERDUE_RETRY_MS)
    };
    let mut overrunning = Vec::new();
    for resident in ended.iter().filter(|each| !is_local || nodes.contains(&each.node)) {
        let Some(due) = present.eviction_due(resident, starts_at) else { continue };
        if due > present.now {
            check_at = check_at.min(due);
            continue;
        }
        later.inventory.assign(Resident::clone(resident));
        let concerned =
            slots.iter().copied().filter(|each| !is_local || each.node == resident.node);
        let verdicts = recheck(&later, &claimant, &Vec::from_iter(concerned), Devices::Any);
        if verdicts.contains(&None) || !later.is_within_limit(&solution.workload, &slots) {
            later.inventory.release(&resident.pod.uid);
            overrunning.push(resident.pod.uid.clone());
        }
    }
    TimedPlan { solution, starts_at, overrunning, check_at }
}
