//! Admits the workloads of some files, and brings them to the clock.

use std::collections::HashSet;
use std::sync::Arc;

use berth_admission::{Admission, Notes, Requester, Setting};
use berth_engine::{Change, Membership, NodeTerm, Pod, Requirement, Settings, Timestamp};
use berth_objects::files::Input;
use berth_policy::{PolicySet, Scheduler};

use crate::arrivals::{Arrival, arrivals, fill_gpus, ranks};
use crate::clock::Simulation;
use crate::facts::Feeds;
use crate::tasks::Desk;
use crate::{Error, PodRecord, Progress, Report};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub settings: Settings,
    pub seed: u64,
    /// Replaces the arrivals by a random stream that asks for this percentage of the GPUs.
    pub fill_gpus: Option<u32>,
    /// The moment that the input's times count from.
    pub start: Timestamp,
    pub is_compared: bool,
    /// Whether the clock stops with the last arrival.
    pub is_instant: bool,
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
    let mut scheduler = Scheduler::around(input.engine(options.seed), options.seed, policies);
    scheduler.tell(Change::Settings(options.settings.clone()));
    scheduler.set_tenants(input.tenants.clone());
    let mut clock = Simulation::new(
        scheduler,
        options.start,
        arrivals.iter().map(Arrival::pods).sum::<usize>() + ranks(input),
        on_progress,
    );
    clock.feeds = Feeds::new(input, clock.scheduler.policies(), options.start, &mut clock.warnings);
    clock.warnings.extend(input.warnings.iter().cloned().chain(input.notes()));
    let mut door = Door { input, options, clock, gangs: HashSet::new() };
    let mut desk = Desk::new(input, door.options.start);
    for batch in arrivals.chunk_by(|a, b| (a.at, a.stage) == (b.at, b.stage)) {
        let at = door.options.start.saturating_add(batch[0].at);
        desk.serve(&mut door, at)?;
        door.clock.run_until(Some(at));
        batch.iter().try_for_each(|arrival| door.arrive(arrival))?;
        door.clock.decide();
    }
    desk.serve(&mut door, Timestamp::MAX)?;
    desk.close(&mut door);
    if !door.options.is_instant {
        door.clock.run_until(None);
    }
    let mut report = Report::new(door.clock, input.nodes.values(), None);
    (report.summary.seed, report.summary.skipped) = (door.options.seed, input.skipped.clone());
    Ok(report)
}

pub(crate) struct Door<'a> {
    pub input: &'a Input,
    options: Options,
    pub clock: Simulation<'a>,
    /// The rows' names that gangs have taken.
    gangs: HashSet<String>,
}

impl Door<'_> {
    pub fn arrive(&mut self, arrival: &Arrival) -> Result<(), Error> {
        let first = self.clock.records.len();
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
        if let Some(refusal) =
            self.clock.records[first..].iter().find_map(|record| record.reason.clone())
        {
            for record in &mut self.clock.records[first..] {
                record.reason.get_or_insert_with(|| format!("another pod of its gang: {refusal}"));
            }
            self.clock.progress.done += group.len();
            return Ok(());
        }
        let uids = group.iter().map(|pod| pod.uid.clone());
        self.clock.live.extend(uids.zip((first..).map(|index| (index, arrival.duration_ms))));
        group.into_iter().for_each(|pod| self.clock.scheduler.tell(Change::Submit(pod, None)));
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
            policies: self.clock.scheduler.policies(),
            surroundings: &Setting {
                inventory: self.clock.scheduler.engine().inventory(),
                tenants: &self.input.tenants,
                limits: &self.input.limits,
                usage: &self.input.usage,
            },
            requester: Requester::named("simulator"),
            cluster: None,
            notes: Notes::Trusted,
            dry_run: false,
            time: self.clock.now,
            seed: self.options.seed,
        };
        let admitted = admission.admit(json).map_err(|source| Error::Pod { name, source })?;
        let about =
            |text: &dyn std::fmt::Display| format!("{}: {text}", admitted.view.metadata.workload());
        self.clock.warnings.extend(admitted.warnings().map(|warning| about(&warning)));
        let priority =
            self.input.priority_classes.priority_of(&admitted.view).unwrap_or_else(|error| {
                self.clock
                    .warnings
                    .insert(about(&format!("{}, so its priority is 0", error.problem)));
                0
            });
        let mut pod = admitted.view.to_engine(self.clock.records.len().to_string(), priority);
        let group = pod.gang.as_ref().map_or(&arrival.name, |own| &own.name).clone();
        // A pod that is on its node already waits for no other.
        pod.gang = gang.or(pod.gang).map(|own| Membership {
            size: if pod.node_name.is_some() { Some(1) } else { own.size },
            ..own
        });
        pod.created_at = self.clock.now;
        pod.never_preempts = self.input.priority_classes.never_preempts(&admitted.view);
        if let Some(node) = arrival.node {
            // The DaemonSet controller replaces the required affinity in the same way.
            let match_fields = vec![Requirement::one_of("metadata.name", vec![node.to_owned()])];
            pod.affinity.required =
                Some(vec![NodeTerm { match_fields, match_expressions: Vec::new() }]);
        }
        self.clock.admissions.extend(self.options.is_compared.then(|| admitted.clone()));
        self.clock.records.push(PodRecord::new(
            &pod,
            &self.input.tenants.of(&pod.namespace).name,
            &group,
            admitted.refusal(),
            admitted.steps,
        ));
        Ok(Arc::new(pod))
    }
}
