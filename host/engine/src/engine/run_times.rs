//! Learns how long runs take, and says when a pod will end. Only estimates and the order use a prediction.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::queue::Parked;
use crate::time_limit::earlier;
use crate::{Consolidation, PastRun, Pod, Resident, Timestamp};

/// A run whose last pod has gone. It is timed when the engine next hears the time.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct EndedRun {
    last: Resident,
    pods: u32,
}

impl Engine {
    /// For a pod that has just left its node.
    pub(super) fn note_end(&mut self, gone: &Resident) {
        let indexes = self.inventory().pod_indexes();
        let has_fellows = gone.gang.iter().any(|gang| indexes.members_of(gang).next().is_some());
        let ran_to_its_end = gone.is_bound
            && gone.evicted_at.is_none()
            && !gone.pod.terminating
            && !gone.pod.is_lasting();
        if ran_to_its_end && !has_fellows && !gone.pod.is_foreign && !self.is_a_forecast {
            self.ended_runs
                .push(EndedRun { last: gone.clone(), pods: self.size_of_run(gone) as u32 });
        }
    }

    /// Whether it needs the time, which an engine that takes no turns does not hear otherwise.
    pub fn has_untimed_runs(&self) -> bool {
        !self.ended_runs.is_empty()
    }

    pub(super) fn time_ended_runs(&mut self, now: Timestamp) {
        for EndedRun { last, pods } in std::mem::take(&mut self.ended_runs) {
            let limit_ms = self.snapshot.quota().tree().time_limit_of(&last.pod);
            let run = PastRun { duration_ms: now.saturating_sub(last.since), limit_ms, pods };
            self.past_runs.add(&last.pod, run);
        }
    }

    fn size_of_run(&self, member: &Resident) -> usize {
        let gang = member.gang.as_ref().and_then(|key| self.snapshot.gangs.get(key));
        gang.and_then(|own| own.minimum.as_ref()).map_or(1, |least| least.count())
    }

    /// How long a run takes in all, going by earlier ones, if it has lasted so long already.
    pub(super) fn likely_duration(&self, pod: &Pod, pods: usize, elapsed_ms: u64) -> Option<u64> {
        let limit_ms = self.snapshot.quota().tree().time_limit_of(pod);
        let so_far = PastRun { duration_ms: elapsed_ms, limit_ms, pods: pods as u32 };
        earlier(self.past_runs.likely_duration(pod, so_far), limit_ms)
    }

    /// By its time limit. `None` if that is unknown.
    pub fn latest_end(&self, resident: &Resident) -> Option<Timestamp> {
        self.snapshot.expected_end(resident)
    }

    /// By a policy's prediction or by earlier runs, and no later than its latest end.
    pub fn likely_end(&self, resident: &Resident) -> Option<Timestamp> {
        let (pod, latest) = (&resident.pod, self.latest_end(resident));
        if pod.is_lasting() || self.snapshot.is_leaving(resident) {
            return latest;
        }
        let elapsed_ms = self.now().saturating_sub(resident.since);
        let advice = self.snapshot.advice.get(resident.gang.as_deref().unwrap_or(&pod.uid));
        let predicted = advice.and_then(|own| own.predicted_ms).filter(|ms| *ms > elapsed_ms);
        let duration =
            predicted.or_else(|| self.likely_duration(pod, self.size_of_run(resident), elapsed_ms));
        let end = duration.map(|ms| resident.since.saturating_add(ms));
        earlier(end.filter(|end| *end > self.now()), latest)
    }

    /// The waiting pods that have been tried, and whose start a [`Self::fork`] could tell.
    pub fn pods_to_estimate(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let foresees_ends = self.snapshot.knows_time_limits()
            || self.snapshot.hooks.predicts
            || !self.past_runs.is_empty()
            || !self.snapshot.bookings.is_empty();
        let all = (foresees_ends && self.settings.pause.is_none()).then(|| self.queue.all_parked());
        // A team's own plugins are not run ahead, so nothing tells when one will relent.
        let is_foreseeable = |own: &&Parked| {
            let has_own_placement =
                self.snapshot.hooks.with_own_placement.contains(own.workload.namespace());
            own.workload.obstacle.is_none() && !(own.waits_for.policy && has_own_placement)
        };
        all.into_iter()
            .flatten()
            .map(|(_, own)| own)
            .filter(is_foreseeable)
            .flat_map(|own| &own.workload.pods)
    }

    /// A copy to run ahead. What is in flight here is ready there.
    pub fn fork(&self) -> Self {
        let mut copy = Self { is_a_forecast: true, evictions: Vec::new(), ..self.clone() };
        copy.settings.updates_reasons = false;
        if copy.settings.consolidation == Consolidation::Report {
            copy.settings.consolidation = Consolidation::Off;
        }
        for ticket in copy.queue.tickets() {
            if copy.queue.is_in_flight(ticket) {
                copy.queue.wake(ticket);
            }
        }
        copy
    }
}
