//! The virtual clock: departures, then arrivals, then every decision that is ready.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use berth_admission::Admitted;
use berth_engine::{Assignment, Cause, Change, Decision, Eviction, Pod, Settings, Timestamp};
use berth_policy::Scheduler;

use crate::PodRecord;
use crate::accounts::Accounts;
use crate::facts::Feeds;
use crate::preludes::Preludes;
use crate::report::{EstimateRecord, Meter, amounts};

/// A failing or refusing plugin can ask to be retried for ever. After this many retries in a row
/// that place nothing, the clock no longer stops for one.
const MAX_FRUITLESS_RETRIES: u32 = 20;

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// Pods that were refused or tried at least once.
    pub done: usize,
    pub total: usize,
}

pub(crate) struct Simulation<'a> {
    pub scheduler: Scheduler,
    pub start: Timestamp,
    pub now: Timestamp,
    pub feeds: Feeds,
    pub accounts: Option<Accounts<'a>>,
    pub records: Vec<PodRecord>,
    /// Each waiting or running pod's record and how long it runs, by uid. No policy sees this.
    pub live: HashMap<String, (usize, Option<u64>)>,
    departures: BTreeSet<(Timestamp, String)>,
    /// What to tell the engine once a pod has ended, by uid.
    pub farewells: HashMap<String, Change>,
    /// By `namespace/gang`.
    pub preludes: HashMap<String, Preludes>,
    pub restarts_victims: bool,
    fruitless_retries: u32,
    pub meter: Meter,
    pub failures: usize,
    /// Kept only for a comparison.
    pub admissions: Vec<Admitted>,
    pub warnings: BTreeSet<String>,
    pub progress: Progress,
    on_progress: &'a dyn Fn(Progress),
}

impl<'a> Simulation<'a> {
    pub fn new(
        scheduler: Scheduler,
        start: Timestamp,
        total: usize,
        on_progress: &'a dyn Fn(Progress),
    ) -> Self {
        let (feeds, live, departures, farewells, meter, admissions, warnings) = Default::default();
        Self {
            scheduler,
            start,
            now: start,
            feeds,
            accounts: None,
            records: Vec::with_capacity(total),
            live,
            departures,
            farewells,
            preludes: HashMap::new(),
            restarts_victims: true,
            fruitless_retries: 0,
            meter,
            failures: 0,
            admissions,
            warnings,
            progress: Progress { done: 0, total },
            on_progress,
        }
    }

    /// Leaves the decisions at `end` itself to be made together with what arrives then.
    pub fn run_until(&mut self, end: Option<Timestamp>) {
        loop {
            let departure = self.departures.first().map(|(at, _)| *at);
            let retry = self.scheduler.engine().next_action();
            let retry = retry.filter(|_| self.fruitless_retries < MAX_FRUITLESS_RETRIES);
            let renewal =
                self.accounts.as_ref().and_then(|own| own.next_renewal(&self.scheduler, self.now));
            let change = self.feeds.next_change().into_iter().chain(renewal).min();
            let reading = change.filter(|_| self.scheduler.engine().queued() > 0);
            let Some(next) = [departure, retry, reading, end].into_iter().flatten().min() else {
                return;
            };
            // A hold begins on time, but is no reason to run on.
            let next = self.scheduler.engine().next_upkeep().map_or(next, |due| due.min(next));
            self.now = self.now.max(next);
            self.fruitless_retries += u32::from(retry == Some(next));
            if let Some(accounts) = &mut self.accounts {
                accounts.count(&mut self.scheduler, self.now);
            }
            for (source, fact) in self.feeds.due(self.now) {
                self.scheduler.set_fact(source, fact);
            }
            while self.departures.first().is_some_and(|(at, _)| *at <= self.now) {
                if let Some((_, uid)) = self.departures.pop_first() {
                    self.end(&uid);
                }
            }
            if end == Some(next) {
                return;
            }
            self.decide();
        }
    }

    pub fn end(&mut self, uid: &str) {
        // One that is deleted before its turn was not refused.
        if let Some((index, _)) = self.live.get(uid) {
            self.records[*index].decision.get_or_insert_default();
        }
        if let Some(assignment) = self.release(uid) {
            self.meter.release(&assignment.pod);
            self.note_end_of(&assignment.pod);
        }
        if let Some((index, _)) = self.live.remove(uid) {
            self.records[index].end = Some(self.now);
        }
        if let Some(change) = self.farewells.remove(uid) {
            self.scheduler.apply(change);
        }
    }

    fn release(&mut self, uid: &str) -> Option<Assignment> {
        if let Some(accounts) = &mut self.accounts {
            accounts.meter.note_end(self.scheduler.engine().inventory(), uid, self.now);
        }
        self.scheduler.release(uid)
    }

    pub fn decide(&mut self) {
        loop {
            let decisions = self.scheduler.decide_inline(self.now);
            let evictions = self.scheduler.take_evictions().concat();
            if decisions.is_none() && evictions.is_empty() {
                return;
            }
            decisions.into_iter().flatten().for_each(|decision| self.carry_out(decision));
            for eviction in evictions {
                self.evict(eviction);
            }
            (self.on_progress)(self.progress);
        }
    }

    /// Tries the gangs that still wait once more, for a reason that is true now.
    pub fn update_reasons(&mut self) {
        let engine = self.scheduler.engine();
        if self.live.keys().filter_map(|uid| engine.waiting_pod(uid)).any(|pod| pod.gang.is_some())
        {
            let settings = Settings { updates_reasons: true, ..engine.settings.clone() };
            self.scheduler.apply(Change::Settings(settings));
            self.decide();
        }
    }

    /// For the waiting pods that have had no estimate yet.
    pub fn estimate_starts(&mut self) {
        let mut uids = Vec::new();
        for pod in self.scheduler.engine().pods_to_estimate() {
            if let Some((index, _)) = self.live.get(&pod.uid)
                && !std::mem::replace(&mut self.records[*index].was_estimated, true)
            {
                uids.push(pod.uid.clone());
            }
        }
        if uids.is_empty() {
            return;
        }
        for (uid, estimate) in self.scheduler.forecast(self.now).estimate(&uids, None) {
            if let Some((index, _)) = self.live.get(&uid) {
                self.records[*index].estimate =
                    Some(Box::new(EstimateRecord::new(estimate, self.start)));
            }
        }
    }

    /// The victim leaves at once, and a copy of it may queue to run from its beginning.
    fn evict(&mut self, Eviction { pod, cause, message }: Eviction) {
        if cause == Cause::WouldPreempt {
            self.warnings
                .insert(format!("{}/{} would be preempted {message}", pod.namespace, pod.name));
            return;
        }
        let Some((index, duration_ms)) = self.live.remove(&pod.uid) else { return };
        self.release(&pod.uid);
        self.meter.release(&pod);
        let (uid, record) = (self.records.len().to_string(), &mut self.records[index]);
        if let Some(end) = record.end {
            self.departures.remove(&(end, pod.uid.clone()));
        }
        let reason = match cause {
            Cause::TimeLimit | Cause::Reserved => format!("evicted, as {message}"),
            Cause::Moved => format!("moved {message}"),
            _ => format!("preempted {message}"),
        };
        let again = record.preempt(self.now, reason);
        // It would only overrun again.
        if cause == Cause::TimeLimit {
            record.has_overrun = true;
            return;
        }
        if !self.restarts_victims || pod.terminating || pod.is_foreign {
            return;
        }
        self.live.insert(uid.clone(), (self.records.len(), duration_ms));
        self.records.push(again);
        self.progress.total += 1;
        let mut copy = Pod { uid, created_at: self.now, node_name: None, ..Pod::clone(&pod) };
        for own in copy.resource_claims.iter_mut().filter(|own| own.template.is_some()) {
            own.claim = None;
        }
        self.scheduler.apply(Change::Submit(Arc::new(copy), None));
    }

    fn carry_out(&mut self, Decision { pod, assignment, explanation, .. }: Decision) {
        let Some(&(index, duration_ms)) = self.live.get(&pod.uid) else { return };
        let record = &mut self.records[index];
        self.progress.done += usize::from(record.decision.is_none());
        record.reason = explanation.reason.clone();
        self.failures += explanation.policies.iter().filter(|each| each.failure.is_some()).count();
        record.decision = Some(explanation);
        let Some(assignment) = assignment else { return };

        let state = self.scheduler.engine().inventory().get(assignment.node);
        record.node = state.map(|state| state.node.name.clone());
        record.gpus = assignment.gpus.indices().collect();
        record.start = Some(self.now);
        record.end = duration_ms.map(|duration| self.now.saturating_add(duration));
        self.departures.extend(record.end.map(|end| (end, pod.uid.clone())));
        self.fruitless_retries = 0;
        record.amounts = amounts(&assignment.pod);
        self.meter.place(&assignment.pod);
        self.scheduler.confirm(assignment);
    }
}
