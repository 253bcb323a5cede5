//! When pods will have ended, as far as their time limits tell.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Coverage, Resident, Snapshot};
use crate::settings::OVERDUE_MS;
use crate::time_limit::earlier;
use crate::workload::Workload;
use crate::{Assignment, NodeId, Pod, Preemption, TenantId, Timestamp, Version};

/// An end that is further off than this says no more than none at all.
pub const HORIZON_MS: u64 = 366 * 86_400_000;

/// How a snapshot of a later time differs from the present one.
#[derive(Clone, Debug)]
pub(crate) struct Elapsed {
    pub ended: Vec<Assignment>,
    pub begun: Vec<Assignment>,
    /// Those that the ended pods were on.
    pub nodes: BTreeSet<NodeId>,
    /// The present inventory.
    pub version: Version,
}

impl Snapshot {
    pub fn knows_time_limits(&self) -> bool {
        self.settings.backfills
            && (self.inventory.pod_indexes().has_time_limits()
                || self.quota().tree().has_time_limits)
    }

    pub fn declared_limit(&self, pod: &Pod, tenant: TenantId) -> Option<u64> {
        let limit = self.quota().tree().branch(tenant).time_limit.applied_to(pod);
        limit.map(|own| own.max(self.settings.min_run_ms))
    }

    /// Whether berth can count on evicting the pod whenever it must. A disruption budget may forbid that by then.
    fn can_enforce_limit(&self, pod: &Pod) -> bool {
        self.settings.preemption == Preemption::On
            && !self.is_never_a_victim(pod)
            && matches!(self.budgets.coverage_of(pod), Coverage::Free)
    }

    pub fn grace_of(&self, pod: &Pod) -> u64 {
        pod.time.grace_ms.min(self.settings.max_grace_ms)
    }

    /// When all its pods would surely be gone if it started now.
    pub fn surely_ends_by(&self, workload: &Workload, tenant: TenantId) -> Option<Timestamp> {
        // Members that come later have no known start.
        if !workload.expected.is_empty() {
            return None;
        }
        let mut longest = 0;
        for pod in &workload.pods {
            let declared = self.declared_limit(pod, tenant).filter(|_| self.can_enforce_limit(pod));
            let by_eviction = declared.map(|own| own.saturating_add(self.grace_of(pod)));
            let by_deadline = pod.time.deadline_ms.map(|own| own.saturating_add(pod.time.grace_ms));
            longest = longest.max(earlier(by_eviction, by_deadline).filter(|_| !pod.is_expected)?);
        }
        Some(self.now.saturating_add(longest))
    }

    /// From when berth may evict a pod for running past its limit. `None` if it never may.
    pub fn overruns_at(&self, resident: &Resident) -> Option<Timestamp> {
        let limit = self.declared_limit(&resident.pod, resident.tenant)?;
        let may_be_evicted = resident.is_bound
            && !self.is_leaving(resident)
            && self.can_enforce_limit(&resident.pod);
        may_be_evicted.then(|| resident.since.saturating_add(limit).max(resident.spared_until))
    }

    /// The latest that a pod can be evicted in order to be gone by `time`, and not before its limit.
    pub fn eviction_due(&self, resident: &Resident, time: Timestamp) -> Option<Timestamp> {
        Some(self.overruns_at(resident)?.max(time.saturating_sub(self.grace_of(&resident.pod))))
    }

    /// It is never before now. A pod that has outlasted all that is known of it has no end.
    pub fn expected_end(&self, resident: &Resident) -> Option<Timestamp> {
        let pod = &resident.pod;
        let unless_overdue = |end: Timestamp| {
            (self.now < end.saturating_add(OVERDUE_MS)).then_some(end.max(self.now))
        };
        if self.is_leaving(resident) {
            let evicted = resident.evicted_at.map(|at| at.saturating_add(self.grace_of(pod)));
            return unless_overdue(earlier(pod.leaves_by, evicted)?);
        }
        let after = |ms: u64| resident.since.saturating_add(ms).saturating_add(pod.time.grace_ms);
        let by_limit = match self.overruns_at(resident) {
            Some(at) => Some(at.max(self.now).saturating_add(self.grace_of(pod))),
            None => {
                self.declared_limit(pod, resident.tenant).map(after).filter(|end| *end > self.now)
            }
        };
        let by_deadline = pod.time.deadline_ms.map(after).and_then(unless_overdue);
        earlier(by_limit, by_deadline).filter(|end| end.saturating_sub(self.now) <= HORIZON_MS)
    }

    /// The cluster at a later time, by which these pods have ended.
    pub fn at(&self, time: Timestamp, ended: &[&Resident]) -> Self {
        let mut later = Self { now: time, ..self.clone() };
        for resident in ended {
            later.inventory.release(&resident.pod.uid);
        }
        let (version, none) = (self.inventory.version(), Vec::new);
        let first =
            || Elapsed { ended: none(), begun: none(), nodes: BTreeSet::new(), version }.into();
        let elapsed = Arc::make_mut(later.elapsed.get_or_insert_with(first));
        elapsed.nodes.extend(ended.iter().map(|each| each.node));
        elapsed.ended.extend(ended.iter().map(|each| each.assignment.clone()));
        later
    }

    /// Places a pod in a snapshot that [`Self::at`] has made.
    pub fn begin(&mut self, assignment: Assignment) {
        self.inventory.assign(Resident::planned(assignment.clone()));
        if let Some(elapsed) = &mut self.elapsed {
            Arc::make_mut(elapsed).begun.push(assignment);
        }
    }

    /// The pods that policies do not see, and must be told to count as placed.
    pub fn begun(&self) -> &[Assignment] {
        self.elapsed.as_ref().map_or(&[], |own| &own.begun)
    }

    /// The pods that policies still see, and must be told to count as gone.
    pub fn ended(&self) -> &[Assignment] {
        self.elapsed.as_ref().map_or(&[], |own| &own.ended)
    }
}
