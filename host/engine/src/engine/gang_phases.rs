//! Takes each run of a gang through its phases, and undoes a start that does not finish.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Engine;
use super::gang_stages::without_later_roles;
use crate::diagnosis::Protection;
use crate::gangs::{Intake, Phase, Run, digest, owner_of};
use crate::snapshot::RunningGang;
use crate::workload::{Key, Workload};
use crate::{Amounts, Cause, Eviction, GangSpec, Minimum, Pod, Timestamp};

/// Gangs that are still changed after this many rounds are regrouped at the next turn.
const MAX_REGROUPING_ROUNDS: usize = 4;

impl Engine {
    pub(super) fn regroup_changed_gangs(&mut self) {
        let due = self.gangs.timers.iter().take_while(|(due, _)| *due <= self.snapshot.now);
        self.gangs.changed.extend(due.map(|(_, key)| key.clone()));
        // A gang can change others by the capacity that it lets go.
        for _ in 0..MAX_REGROUPING_ROUNDS {
            for key in std::mem::take(&mut self.gangs.changed) {
                self.regroup(key);
            }
        }
        self.gangs.has_adopted_existing = true;
    }

    /// For an engine that takes no turns while another leads. It forgets what is over, so that it
    /// does not grow.
    pub fn stand_by(&mut self) {
        if std::mem::take(&mut self.gangs.has_adopted_existing) {
            // The next leader may finish a start, or begin another, without this engine's knowing.
            for (key, run) in &mut self.gangs.runs {
                run.phase = Phase::Pending;
                self.gangs.changed.insert(key.clone());
            }
        }
        let is_over = |key: &&Key| self.gangs.runs.get(*key).is_none_or(Run::is_empty);
        for key in Vec::from_iter(self.gangs.changed.iter().filter(is_over).cloned()) {
            self.gangs.changed.remove(&key);
            self.regroup(key);
        }
        self.count_pods_of_new_budgets();
        self.queue.take_moved_heads();
        self.fair_order.rank_all_again();
    }

    /// Returns what names this start: 0 for members that join a gang that has started.
    pub(super) fn note_start(&mut self, workload: &Workload) -> Option<u64> {
        let key = workload.gang.as_ref()?;
        let is_running = self.snapshot.inventory.pod_indexes().members_of(key).next().is_some();
        let members = Vec::from_iter(workload.pods.iter().filter(|pod| !pod.is_expected));
        if is_running || workload.key != *key || members.is_empty() {
            return Some(0);
        }
        let run = self.gangs.runs.get_mut(key)?;
        run.phase = Phase::Assumed;
        run.start_size = members.len();
        run.start = Some(digest(members));
        run.start
    }

    fn regroup(&mut self, key: Key) {
        let Some(mut run) = self.gangs.runs.remove(&key) else { return };
        let placed = self.inventory().pod_indexes().members_of(&key);
        let mut running = Vec::from_iter(placed.map(|each| each.pod.clone()));
        let spec = self.gangs.spec_of(&run);
        let minimum = run.stated_minimum(spec.as_deref());
        self.note_topology(&mut run, spec.as_deref());
        let spec = spec.unwrap_or_default();
        run.forget_old_successes(minimum.as_ref().map_or(0, Minimum::count));
        run.forget_old_owners();
        let wanted = minimum.as_ref().map(|minimum| run.wanted(minimum));
        let missing_beside = |running: &[Arc<Pod>]| {
            wanted.as_ref().map(|wanted| wanted.less(running.iter().map(|pod| pod.role())))
        };
        run.minimum = minimum;

        let is_adopted = run.phase == Phase::Pending && !running.is_empty();
        if run.placed.is_empty() {
            run.phase = Phase::Pending;
            run.start = None;
            run.peak = Amounts::default();
        } else if is_adopted {
            let missing = missing_beside(&running).unwrap_or_default();
            self.adopt(&mut run, &running, &missing, &spec);
            if !self.gangs.has_adopted_existing {
                self.recall_expected(&key, &mut run, &spec, &missing, &running);
            }
        }
        let is_new = is_adopted || run.phase == Phase::Assumed;
        let deadline =
            self.watch_start(&mut run, &mut running, wanted.as_ref().map_or(0, Minimum::count));
        let missing = missing_beside(&running);
        let missing_count = missing.as_ref().map_or(0, Minimum::count);
        let next_run = if is_new && missing_count == 0 {
            self.split_off_next_run(&mut run, &running)
        } else {
            None
        };

        let vacancies = if running.is_empty() { 0 } else { missing_count };
        run.lost.retain(|each| !spec.is_prelude(&each.pod));
        run.lost.drain(..run.lost.len().saturating_sub(vacancies));
        self.trim_expected(&mut run, &spec, missing.as_ref().unwrap_or(&Minimum::default()));
        let (preludes, lasting): (Vec<_>, Vec<_>) =
            running.iter().cloned().partition(|pod| spec.is_prelude(pod));
        let absent = run.lost.iter().chain(&run.expected).map(|each| &each.pod);
        run.used = Amounts::of(lasting.iter().chain(absent).map(|pod| &**pod));
        run.peak.raise_to(&run.used);

        run.intake = self.queue_waiting(&key, &run, &spec, missing, &running);
        let expiry = self.reserve_for_absent_members(&key, &mut run, &preludes);
        self.gangs.set_timer(&key, &mut run, deadline.into_iter().chain(expiry).min());
        self.publish(&key, &run, wanted);
        if run.is_empty() {
            self.histories.remove(&key);
            self.snapshot.advice.remove(&key);
            self.gangs.end_run(&key, &run);
        } else {
            self.gangs.runs.insert(key, run);
        }
        if let Some(next_run) = next_run {
            self.regroup(next_run);
        }
    }

    fn queue_waiting(
        &mut self,
        key: &Key,
        run: &Run,
        spec: &GangSpec,
        missing: Option<Minimum>,
        running: &[Arc<Pod>],
    ) -> Intake {
        if let Some(missing) = &missing {
            if !spec.later_roles.is_empty()
                && let Some(intake) = self.queue_stage(key, run, spec, missing, running)
            {
                return intake;
            }
            if !spec.units.is_empty() {
                return self.queue_units(key, run, spec, missing, running);
            }
        }
        self.queue_members(key, run, missing, running)
    }

    /// Members that were tried under other rules are queued anew.
    fn note_topology(&mut self, run: &mut Run, spec: Option<&GangSpec>) {
        let topology = run.stated_topology(spec);
        if topology != run.topology {
            run.topology = topology;
            run.waiting.keys().for_each(|uid| self.queue.remove_workload_of(uid));
        }
    }

    /// Tells planners what they need to know of the run, in order to evict from it.
    fn publish(&mut self, key: &Key, run: &Run, minimum: Option<Minimum>) {
        if run.placed.is_empty() {
            self.snapshot.gangs.remove(key);
            return;
        }
        let gang = RunningGang { minimum, has_started: run.phase == Phase::Started };
        let is_short_of_capacity = self.gangs.short_of_capacity.contains(key);
        let old = self.snapshot.gangs.insert(key.clone(), Arc::new(gang));
        // One that is short of capacity is regrouped whenever any pod ends, with no change of its own.
        if !is_short_of_capacity || old.as_ref() != self.snapshot.gangs.get(key) {
            self.note_lapse(Protection::Gang);
        }
    }

    /// For a run that is found whole. Waiting pods whose owners have no part in it are another
    /// run, if they came after its start or are enough for one.
    fn split_off_next_run(&mut self, run: &mut Run, running: &[Arc<Pod>]) -> Option<Key> {
        let owners = run.owners_yet_to_run();
        let pods = run.waiting.values().map(|each| &each.pod);
        let pods = Vec::from_iter(pods.filter(|pod| owners.contains(owner_of(pod))));
        let last_bound = running.iter().map(|pod| pod.bound_at).max()?;
        let came_later = last_bound > 0 && pods.iter().all(|pod| pod.created_at > last_bound);
        let roles = Vec::from_iter(pods.iter().map(|pod| pod.role()));
        if pods.is_empty() || !(came_later || run.minimum.as_ref()?.select(&roles).is_some()) {
            return None;
        }
        let owners = BTreeSet::from_iter(owners.into_iter().map(String::from));
        Some(self.gangs.split_off(run, owners))
    }

    /// Works out the phase of a run whose running members this engine did not place.
    fn adopt(&self, run: &mut Run, running: &[Arc<Pod>], missing: &Minimum, spec: &GangSpec) {
        run.phase = Phase::Started;
        let lacking = missing.less(run.waiting.values().map(|each| each.pod.role()));
        let missing = &without_later_roles(missing, &lacking, spec);
        let start = running.iter().find_map(|pod| pod.gang.as_ref()?.start);
        // All that were to start together still run, so it is the size that has grown.
        let is_whole = start == Some(digest(running));
        if self.gangs.has_adopted_existing || missing.count() == 0 || is_whole {
            return;
        }
        let waiting = run.in_order(usize::MAX);
        let roles = Vec::from_iter(waiting.iter().map(|each| each.pod.role()));
        let selected = missing.select(&roles).unwrap_or_else(|| Vec::from_iter(0..roles.len()));
        let next = Vec::from_iter(selected.into_iter().map(|at| &waiting[at].pod));
        let were_left_behind = match start {
            Some(start) => start == digest(running.iter().chain(next.iter().copied())),
            None if spec.is_inferred => false,
            // Somebody else bound them. A replacement would be younger than the bindings.
            None => {
                let last_bound = running.iter().map(|pod| pod.bound_at).max().unwrap_or(0);
                last_bound > 0 && next.iter().any(|pod| pod.created_at <= last_bound)
            }
        };
        if were_left_behind {
            let all = Vec::from_iter(running.iter().chain(next).map(|pod| &**pod));
            (run.start_size, run.peak) = (all.len(), Amounts::of(all));
            run.phase = Phase::Binding(self.now());
        } else if missing.count() <= running.len() {
            // With more missing than running, the size may be made up, so nothing is owed.
            let like_the_lost = running.iter().take(missing.count());
            run.peak.raise_to(&Amounts::of(running.iter().chain(like_the_lost).map(|pod| &**pod)));
            run.recall_losses(missing.count());
        }
    }

    /// Returns when the start must have finished. Past that, it evicts the members that have a node.
    fn watch_start(
        &mut self,
        run: &mut Run,
        running: &mut Vec<Arc<Pod>>,
        wanted: usize,
    ) -> Option<Timestamp> {
        let since = match run.phase {
            Phase::Pending | Phase::Started => return None,
            Phase::Assumed => self.now(),
            Phase::Binding(since) => since,
        };
        let bound = running.iter().filter(|pod| !run.unbound.contains(&pod.uid)).count();
        let wanted = wanted.min(run.start_size);
        let deadline = since.saturating_add(self.settings.gang_timeout_ms);
        if bound == 0 {
            run.phase = Phase::Assumed;
        } else if bound >= wanted {
            run.phase = Phase::Started;
        } else if deadline > self.now() {
            run.phase = Phase::Binding(since);
            return Some(deadline);
        } else {
            let message =
                format!("only {bound} of the {wanted} pods of its gang were bound in time");
            let eviction =
                |pod| Eviction { pod, cause: Cause::UnfinishedGang, message: message.clone() };
            self.evict(running.drain(..).map(eviction).collect());
            run.phase = Phase::Assumed;
        }
        None
    }
}
