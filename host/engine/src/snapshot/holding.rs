//! Which waiting workload may have room held for it.

use super::{Purpose, Snapshot};
use crate::workload::Workload;
use crate::{TenantId, Timestamp};

/// A tenant's mean wait follows about this many of its last starts.
const STARTS_IN_THE_MEAN: u64 = 300;
/// Where every workload waits long, holding for each in turn would be first come, first served.
const TIMES_THE_MEAN_WAIT: u64 = 2;

impl Snapshot {
    /// For what purpose the workload may reserve capacity with no known start, until it comes free.
    pub fn may_reserve(&self, workload: &Workload) -> Option<Purpose> {
        if workload.is_replacement {
            return Some(Purpose::Replacement);
        }
        let own = self.reservations.get(&workload.key).map(|own| own.terms);
        let holds_already =
            own.is_some_and(|own| own.purpose == Purpose::Starving && own.starts_at.is_none());
        let is_due = holds_already || self.now >= self.starves_at(workload);
        (is_due && self.may_have_the_hold(workload)).then_some(Purpose::Starving)
    }

    /// Whether it may reserve capacity from a known time. That need not wait, since others can use it until then.
    pub fn may_plan_ahead(&self, workload: &Workload) -> bool {
        self.knows_time_limits() && !workload.is_replacement && self.may_have_the_hold(workload)
    }

    pub fn starves_at(&self, workload: &Workload) -> Timestamp {
        let mean_wait =
            self.mean_waits.get(&self.quota().id_of(&workload.pods[0])).copied().unwrap_or(0);
        workload.created_at.saturating_add(
            self.settings.hold_after_ms.max(mean_wait.saturating_mul(TIMES_THE_MEAN_WAIT)),
        )
    }

    pub fn note_wait(&mut self, tenant: TenantId, ms: u64) {
        let mean = self.mean_waits.get(&tenant).copied().unwrap_or(0);
        let next = mean - mean / STARTS_IN_THE_MEAN + ms / STARTS_IN_THE_MEAN;
        if next != mean {
            self.mean_waits.insert(tenant, next);
        }
    }

    /// A tenant has one, which its workloads try for in their order.
    fn may_have_the_hold(&self, workload: &Workload) -> bool {
        let (quota, pod) = (self.quota(), &workload.pods[0]);
        let (tenant, priority) =
            (quota.id_of(pod), quota.effective_priority(pod, workload.priority));
        let goes_first = self.reservations.starving(tenant).is_none_or(|(key, rival)| {
            // One with a known start may have got the hold while one before it had none.
            let has_jumped_the_line =
                rival.terms.starts_at.is_some() && rival.terms.turn > self.turn_of(workload);
            *key == workload.key
                || rival.terms.priority < priority
                || (rival.terms.priority == priority && has_jumped_the_line)
        });
        goes_first && !self.has_spent_budget(quota.tree().path(tenant))
    }
}
