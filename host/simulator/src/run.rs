//! The virtual clock: departures, then arrivals, then every decision that is ready.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use berth_admission::{Admission, Notes, Requester, Setting};
use berth_engine::{
    Cause, Decision, Eviction, Membership, NodeTerm, Pod, Requirement, Settings, Timestamp,
};
use berth_objects::files::Input;
use berth_policy::{Outcome, PolicySet, Scheduler};

use crate::arrivals::{Arrival, arrivals, fill_gpus};
use crate::report::Meter;
use crate::{Error, PodRecord, Report};

/// A failing or refusing plugin can ask to be retried for ever. After this many retries in a row
/// that place nothing, the clock no longer stops for one.
const MAX_FRUITLESS_RETRIES: u32 = 20;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub settings: Settings,
    pub seed: u64,
    /// Replaces the arrivals by a random stream that asks for this percentage of the GPUs.
    pub fill_gpus: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// Pods that were refused or tried at least once.
    pub done: usize,
    pub total: usize,
}

struct Simulation<'a> {
    input: &'a Input,
    seed: u64,
    scheduler: Scheduler,
    now: Timestamp,
    records: Vec<PodRecord>,
    /// Each waiting or running pod's record and how long it runs, by uid. No policy sees this.
    live: HashMap<String, (usize, Option<u64>)>,
    /// The rows' names that gangs have taken.
    gangs: HashSet<String>,
    departures: BTreeSet<(Timestamp, String)>,
    fruitless_retries: u32,
    meter: Meter,
    warnings: BTreeSet<String>,
    progress: Progress,
    on_progress: &'a dyn Fn(Progress),
}

pub fn simulate(
    input: &Input,
    policies: PolicySet,
    options: Options,
    on_progress: &dyn Fn(Progress),
) -> Result<Report, Error> {
    let mut arrivals = arrivals(input)?;
    if let Some(percent) = options.fill_gpus {
        arrivals = fill_gpus(arrivals, input, percent, options.seed)?;
    }
    let mut scheduler = Scheduler::new(options.seed, policies);
    scheduler.engine = input.engine(options.seed);
    scheduler.engine.settings = options.settings;
    scheduler.set_tenants(input.tenants.clone());
    let mut simulation = Simulation {
        input,
        seed: options.seed,
        meter: Meter::new(input.nodes.values()),
        scheduler,
        now: 0,
        records: Vec::new(),
        live: HashMap::new(),
        gangs: HashSet::new(),
        departures: BTreeSet::new(),
        fruitless_retries: 0,
        warnings: BTreeSet::new(),
        progress: Progress { done: 0, total: arrivals.iter().map(Arrival::pods).sum() },
        on_progress,
    };
    for batch in arrivals.chunk_by(|a, b| (a.at, a.stage) == (b.at, b.stage)) {
        simulation.run_until(Some(batch[0].at));
        batch.iter().try_for_each(|arrival| simulation.arrive(arrival))?;
        simulation.decide();
    }
    simulation.run_until(None);
    let Simulation { records, meter, scheduler, warnings, .. } = simulation;
    Ok(Report::new(input, records, meter, scheduler.policies(), warnings, options.seed))
}

impl Simulation<'_> {
    /// Leaves the decisions at `end` itself to be made together with what arrives then.
    fn run_until(&mut self, end: Option<Timestamp>) {
        loop {
            let departure = self.departures.first().map(|(at, _)| *at);
            let retry = self.scheduler.engine.next_action();
            let retry = retry.filter(|_| self.fruitless_retries < MAX_FRUITLESS_RETRIES);
            let Some(next) = [departure, retry, end].into_iter().flatten().min() else { return };
            self.now = self.now.max(next);
            self.fruitless_retries += u32::from(retry == Some(next));
            self.depart();
            if end == Some(next) {
                return;
            }
            self.decide();
        }
    }

    fn depart(&mut self) {
        while self.departures.first().is_some_and(|(at, _)| *at <= self.now) {
            let Some((_, uid)) = self.departures.pop_first() else { return };
            self.live.remove(&uid);
            let Some(assignment) = self.scheduler.release(&uid) else { continue };
            self.meter.release(&assignment.pod);
        }
    }

    fn arrive(&mut self, arrival: &Arrival) -> Result<(), Error> {
        let first = self.records.len();
        let names: Vec<String> = match arrival.gang_size() {
            Some(size) => (0..size).map(|rank| format!("{}-{rank}", arrival.name)).collect(),
            None => vec![arrival.name.clone()],
        };
        let gang = arrival.gang_size().map(|size| {
            // Two rows may have one name.
            let is_new = self.gangs.insert(arrival.name.clone());
            let name =
                if is_new { arrival.name.clone() } else { format!("{} ({first})", arrival.name) };
            Membership { name, size: Some(size), ..Membership::default() }
        });
        let group: Vec<Arc<Pod>> = names
            .into_iter()
            .map(|name| self.admit(arrival, name, gang.clone()))
            .collect::<Result<_, _>>()?;
        if let Some(refusal) = self.records[first..].iter().find_map(|record| record.reason.clone())
        {
            for record in &mut self.records[first..] {
                record.reason.get_or_insert_with(|| format!("another pod of its gang: {refusal}"));
            }
            self.progress.done += group.len();
            return Ok(());
        }
        let uids = group.iter().map(|pod| pod.uid.clone());
        self.live.extend(uids.zip((first..).map(|index| (index, arrival.duration_ms))));
        group.into_iter().for_each(|pod| self.scheduler.engine.submit(pod, None));
        Ok(())
    }

    fn admit(
        &mut self,
        arrival: &Arrival,
        name: String,
        gang: Option<Membership>,
    ) -> Result<Arc<Pod>, Error> {
        let mut json = arrival.workload.pod.clone();
        json["metadata"]["name"] = name.as_str().into();
        let admission = Admission {
            policies: self.scheduler.policies(),
            surroundings: &Setting {
                inventory: self.scheduler.engine.inventory(),
                tenants: &self.input.tenants,
                limits: &self.input.limits,
                usage: &self.input.usage,
            },
            requester: Requester::named("simulator"),
            cluster: None,
            notes: Notes::Trusted,
            dry_run: false,
            time: self.now,
            seed: self.seed,
        };
        let admitted = admission.admit(json).map_err(|source| Error::Pod { name, source })?;
        let about =
            |text: &dyn std::fmt::Display| format!("{}: {text}", admitted.view.metadata.workload());
        self.warnings.extend(admitted.warnings().map(|warning| about(&warning)));
        let priority =
            self.input.priority_classes.priority_of(&admitted.view).unwrap_or_else(|error| {
                self.warnings.insert(about(&format!("{}, so its priority is 0", error.problem)));
                0
            });
        let mut pod = admitted.view.to_engine(self.records.len().to_string(), priority);
        let group = pod.gang.as_ref().map_or(&arrival.name, |own| &own.name).clone();
        // A pod that is on its node already waits for no other.
        pod.gang = gang.or(pod.gang).map(|own| Membership {
            size: if pod.node_name.is_some() { Some(1) } else { own.size },
            ..own
        });
        pod.created_at = self.now;
        pod.never_preempts = self.input.priority_classes.never_preempts(&admitted.view);
        if let Some(node) = arrival.node {
            // The DaemonSet controller replaces the required affinity in the same way.
            let match_fields = vec![Requirement::one_of("metadata.name", vec![node.to_owned()])];
            pod.affinity.required =
                Some(vec![NodeTerm { match_fields, match_expressions: Vec::new() }]);
        }
        self.records.push(PodRecord::new(
            &pod,
            &self.input.tenants.of(&pod.namespace).name,
            &group,
            admitted,
        ));
        Ok(Arc::new(pod))
    }

    fn decide(&mut self) {
        loop {
            let decisions = self.scheduler.decide_inline(self.now);
            let evictions = self.scheduler.engine.take_evictions().concat();
            if decisions.is_none() && evictions.is_empty() {
                return;
            }
            decisions.into_iter().flatten().for_each(|decision| self.carry_out(decision));
            evictions.into_iter().for_each(|eviction| self.evict(eviction));
            (self.on_progress)(self.progress);
        }
    }

    /// The victim leaves at once, and a copy of it queues to run from its beginning.
    fn evict(&mut self, Eviction { pod, cause, message }: Eviction) {
        if cause == Cause::WouldPreempt {
            self.warnings
                .insert(format!("{}/{} would be preempted {message}", pod.namespace, pod.name));
            return;
        }
        let Some((index, duration_ms)) = self.live.remove(&pod.uid) else { return };
        self.scheduler.release(&pod.uid);
        self.meter.release(&pod);
        let (uid, record) = (self.records.len().to_string(), &mut self.records[index]);
        record.end.into_iter().for_each(|end| _ = self.departures.remove(&(end, pod.uid.clone())));
        let again = record.preempt(self.now, &message);
        self.live.insert(uid.clone(), (self.records.len(), duration_ms));
        self.records.push(again);
        self.progress.total += 1;
        self.scheduler.engine.submit(
            Arc::new(Pod { uid, created_at: self.now, node_name: None, ..Pod::clone(&pod) }),
            None,
        );
    }

    fn carry_out(&mut self, Decision { pod, assignment, explanation, .. }: Decision) {
        let Some(&(index, duration_ms)) = self.live.get(&pod.uid) else { return };
        let record = &mut self.records[index];
        self.progress.done += usize::from(record.decision.is_none());
        record.reason = explanation.reason.clone();
        record.decision = Some(explanation);
        let Some(assignment) = assignment else { return };

        let state = self.scheduler.engine.inventory().get(assignment.node);
        record.node = state.map(|state| state.node.name.clone());
        record.gpus = assignment.gpus.indices().collect();
        record.start = Some(self.now);
        record.end = duration_ms.map(|duration| self.now.saturating_add(duration));
        self.departures.extend(record.end.map(|end| (end, pod.uid.clone())));
        self.fruitless_retries = 0;
        self.meter.place(&pod);
        self.scheduler.report(Outcome::Placed, assignment);
    }
}
