//! Admits the workloads of some files, and brings them to the clock.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use berth_admission::{Admission, Admitted, Notes, Requester, Setting, workloads_after};
use berth_engine::{
    Change, Effect, Membership, NodeTerm, Pod, Requirement, Settings, Timestamp, Toleration,
};
use berth_files::Workload;
use berth_files::{Input, Replicas, Skipped};
use berth_objects::{LivePod, Sighting, add_volumes};
use berth_policy::{PolicySet, Scheduler};
use berth_policy_kinds::{BookingPlan, plan_bookings};
use berth_workloads::Declarations;

use crate::accounts::Accounts;
use crate::arrivals::{Arrival, Stage, arrivals, fill_gpus, ranks};
use crate::clock::Simulation;
use crate::facts::Feeds;
use crate::tasks::TaskIntake;
use crate::{Error, PodRecord, Progress, Report};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub settings: Settings,
    /// `None` if past use does not count towards shares.
    pub half_life_ms: Option<u64>,
    pub seed: u64,
    /// Replaces the arrivals by a random stream that asks for this percentage of the GPUs.
    pub fill_gpus: Option<u32>,
    /// The moment that the input's times count from.
    pub start: Timestamp,
    pub is_compared: bool,
    /// Whether the clock stops with the last arrival.
    pub is_instant: bool,
    /// Whether each pod that waits gets an estimate, once.
    pub estimates_starts: bool,
}

pub fn simulate(
    input: &Input,
    policies: PolicySet,
    options: Options,
    on_progress: &dyn Fn(Progress),
) -> Result<Report, Error> {
    let mut scheduler = Scheduler::around(input.engine(options.seed), options.seed, policies);
    // Nobody reads why a gang waits until the end.
    scheduler
        .apply(Change::Settings(Settings { updates_reasons: false, ..options.settings.clone() }));
    scheduler.set_tenants(input.tenants.clone());
    let mut clock = Simulation::new(scheduler, options.start, ranks(input), on_progress);
    clock.accounts =
        Accounts::new(options.half_life_ms, &input.catalogue, &mut clock.scheduler, options.start);
    clock.feeds = Feeds::new(input, clock.scheduler.policies(), options.start, &mut clock.warnings);
    clock.warnings.extend(input.warnings.iter().cloned().chain(input.notes()));
    let mut pod_intake = PodIntake { input, options, clock, gangs: HashSet::new() };
    let mut task_intake = TaskIntake::new(input, pod_intake.options.start);
    pod_intake.clock.run_until(Some(pod_intake.options.start));
    let workloads = pod_intake.admit_objects()?;
    let mut arrivals = arrivals(input, &workloads)?;
    if let Some(percent) = pod_intake.options.fill_gpus {
        arrivals = fill_gpus(arrivals, input, percent, pod_intake.options.seed)?;
    }
    pod_intake.clock.progress.total += arrivals.iter().map(Arrival::pods).sum::<usize>();
    // As a daemon does at its start, the engine hears of all that is there before it decides.
    let bound = arrivals.partition_point(|each| (each.at, each.stage) == (0, Stage::Bound));
    let skipped = pod_intake.find_stored_pods();
    arrivals[..bound].iter().try_for_each(|arrival| pod_intake.arrive(arrival))?;
    pod_intake.book_nodes();
    pod_intake.decide();
    for batch in arrivals[bound..].chunk_by(|a, b| (a.at, a.stage) == (b.at, b.stage)) {
        let at = pod_intake.options.start.saturating_add(batch[0].at);
        task_intake.serve(&mut pod_intake, at)?;
        pod_intake.clock.run_until(Some(at));
        batch.iter().try_for_each(|arrival| pod_intake.arrive(arrival))?;
        pod_intake.decide();
    }
    task_intake.serve(&mut pod_intake, Timestamp::MAX)?;
    task_intake.close(&mut pod_intake);
    if !pod_intake.options.is_instant {
        pod_intake.clock.run_until(None);
    }
    pod_intake.clock.update_reasons();
    let mut report = Report::new(pod_intake.clock, input.nodes.values(), None);
    report.summary.seed = pod_intake.options.seed;
    report.summary.skipped = [input.skipped.clone(), skipped].concat();
    Ok(report)
}

pub(crate) struct PodIntake<'a> {
    pub input: &'a Input,
    options: Options,
    pub clock: Simulation<'a>,
    /// The rows' names that gangs have taken.
    gangs: HashSet<String>,
}

impl<'a> PodIntake<'a> {
    /// Returns the workloads that are left to make pods.
    fn admit_objects(&mut self) -> Result<Cow<'a, [Workload]>, Error> {
        let invalid = |source| Error::Pod { name: "an object".into(), source };
        let objects = self
            .with_admission(|admission| admission.admit_objects(self.input, &[]))
            .map_err(invalid)?;
        let workloads = workloads_after(self.input, &objects).map_err(invalid)?;
        let refusals = objects.iter().filter_map(|each| {
            Some(format!("{} is not admitted: {}", each.workload(), each.refusal()?))
        });
        self.clock.warnings.extend(refusals);
        if self.options.is_compared {
            self.clock.admissions.extend(objects);
        }
        Ok(workloads)
    }

    fn decide(&mut self) {
        self.clock.decide();
        if self.options.estimates_starts {
            self.clock.estimate_starts();
        }
    }

    fn book_nodes(&mut self) {
        let (all, clock) = (&self.input.reservations, &mut self.clock);
        if all.is_empty() {
            return;
        }
        if self.options.start == 0
            && all.values().all(|each| each.spec.start.0 > berth_engine::HORIZON_MS)
        {
            clock.warnings.insert(
                "the clock starts in 1970; give --start to bring it near the Reservations".into(),
            );
        }
        clock.scheduler.apply(Change::Time(clock.now));
        let BookingPlan { bookings, statuses } =
            plan_bookings(all.values(), clock.scheduler.engine(), clock.now);
        clock.scheduler.apply(Change::Bookings(bookings));
        for (name, status) in statuses {
            clock.warnings.extend(status.problem().map(|problem| all[&name].warning(problem)));
        }
    }

    /// Returns those that the daemon would neither count nor queue.
    fn find_stored_pods(&mut self) -> Vec<Skipped> {
        let mut skipped = Vec::new();
        for sighting in self.input.stored_pods() {
            let mut live = match sighting {
                Sighting::Live(live) => live,
                Sighting::Ended(ended) => {
                    if let Some(change) = ended.change() {
                        self.clock.scheduler.apply(change);
                    }
                    continue;
                }
            };
            self.clock.rebase(&mut live, self.input.cluster.read_at);
            let pod = &live.pod;
            let group = pod.gang.as_ref().map_or(&pod.name, |gang| &gang.name);
            let tenant = &self.input.tenants.of_pod(pod).name;
            if self
                .clock
                .add_existing_pod(&live, PodRecord::new(pod, tenant, group, None, Vec::new()))
            {
                self.clock.progress.total += 1;
                continue;
            }
            let reason = match live.node {
                Some(_) => "its node is not in the input",
                None if pod.terminating => "it is being deleted",
                None => "it waits for another scheduler",
            };
            skipped.push(Skipped { kind: "Pod".into(), name: pod.name.clone(), reason });
        }
        // Stored pods are not admitted again, but a comparison shows what admission would change.
        let stored = self.input.workloads.iter().filter(|each| each.is_stored());
        for workload in stored.filter(|_| self.options.is_compared) {
            let admitted =
                self.with_admission(|admission| admission.admit(workload.pod().into_owned()));
            self.clock.admissions.extend(admitted);
        }
        skipped
    }

    fn with_admission<T>(&self, work: impl FnOnce(&Admission) -> T) -> T {
        work(&Admission {
            policies: self.clock.scheduler.policies(),
            surroundings: &Setting {
                inventory: self.clock.scheduler.engine().inventory(),
                tenants: &self.input.tenants,
                limits: &self.input.limits,
                usage: &self.input.usage,
                exceptions: &self.input.exceptions,
                namespace_annotations: &self.input.namespace_annotations,
            },
            requester: Requester::named("simulator"),
            cluster: None,
            notes: Notes::Trusted,
            dry_run: false,
            time: self.clock.now,
            seed: self.options.seed,
        })
    }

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
        let mut group: Vec<Arc<Pod>> = Vec::new();
        for name in names {
            if let Some(model) = group.first().filter(|_| self.admits_members_alike()) {
                let uid = self.clock.records.len().to_string();
                let record = PodRecord { name: name.clone(), ..self.clock.records[first].clone() };
                self.clock.records.push(record);
                group.push(Arc::new(Pod {
                    uid,
                    workload: format!("Pod/{name}"),
                    name,
                    ..Pod::clone(model)
                }));
                continue;
            }
            let (pod, admitted) = self.admit(arrival, name, gang.clone())?;
            let shown_as = group_name(arrival, &pod, gang.is_some());
            let tenant = &self.input.tenants.of_pod(&pod).name;
            let running = self.as_running(arrival, &pod, &admitted);
            let record = PodRecord::new(&pod, tenant, shown_as, admitted.refusal(), admitted.steps);
            if let Some(live) = running {
                self.clock.add_existing_pod(&live, record);
                return Ok(());
            }
            self.clock.records.push(record);
            group.push(alone_if_bound(pod));
        }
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
        for pod in group {
            self.submit(arrival, pod);
        }
        Ok(())
    }

    /// Only a plugin could treat the pods of one row differently, since they differ only in their names.
    fn admits_members_alike(&self) -> bool {
        let hooks = berth_admission::Stage::Both.hooks();
        let mut policies = self.clock.scheduler.policies().iter();
        !self.options.is_compared
            && !policies.any(|active| hooks.iter().any(|hook| active.has(*hook)))
    }

    fn submit(&mut self, arrival: &Arrival, pod: Arc<Pod>) {
        let stage = arrival.workload.role().map(|role| role.stage);
        let key = stage.and(Declarations::group_named_by(&pod.namespace, pod.gang.as_ref()));
        let spec = key.and_then(|key| self.input.declarations.spec(&key));
        match spec.as_ref().map(|spec| &spec.preludes).filter(|all| !all.is_empty()) {
            Some(preludes) if preludes.contains_key(pod.role()) => self.clock.submit_prelude(pod),
            Some(preludes) if stage == Some(berth_workloads::Stage::Later) => {
                let names = Vec::from_iter(preludes.keys().map(String::as_str));
                self.clock.hold_back(pod, &names.join(" and "));
            }
            _ => self.clock.scheduler.apply(Change::Submit(pod, None)),
        }
    }

    fn admit(
        &mut self,
        arrival: &Arrival,
        name: String,
        gang: Option<Membership>,
    ) -> Result<(Pod, Admitted), Error> {
        let json = arrival.workload.replica(&name, arrival.ordinal);
        let admitted = self
            .with_admission(|admission| admission.create(json, self.input))
            .map_err(|source| Error::Pod { name, source })?;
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
        pod.gang = gang.or(pod.gang);
        pod.is_movable |= arrival.workload.is_a_movable_row();
        add_volumes(&mut pod, &admitted.object);
        pod.claims.retain(|claim| {
            let will_be_made =
                claim.ephemeral || arrival.workload.makes_claim(&pod.name, &claim.key);
            self.input.cluster.volume_rules_apply_to(claim, will_be_made)
        });
        add_default_tolerations(&mut pod);
        pod.created_at = self.clock.now;
        pod.never_preempts = self.input.priority_classes.never_preempts(&admitted.view);
        if let Some(node) = arrival.node {
            // The DaemonSet controller replaces the required affinity in the same way.
            let match_fields = vec![Requirement::one_of("metadata.name", vec![node.to_owned()])];
            pod.affinity.required =
                Some(vec![NodeTerm { match_fields, match_expressions: Vec::new() }]);
        }
        self.clock.admissions.extend(self.options.is_compared.then(|| admitted.clone()));
        let part_of = self.input.kinds.part_of(&admitted.view.metadata);
        let pod = self.input.declarations.resolve(
            &Arc::new(pod),
            part_of.as_ref(),
            &self.input.priority_classes,
        );
        Ok((Arc::unwrap_or_clone(pod), admitted))
    }

    /// A Pod that names its node runs there from the start, unless the kubelet would turn it away.
    fn as_running(&self, arrival: &Arrival, pod: &Pod, admitted: &Admitted) -> Option<LivePod> {
        let engine = self.clock.scheduler.engine();
        let node = engine.inventory().id_of(pod.node_name.as_ref()?)?;
        let is_lone_pod =
            arrival.workload.is_pod() && arrival.workload.replicas == Replicas::Single;
        if !is_lone_pod || admitted.refusal().is_some() {
            return None;
        }
        let mut live = LivePod::parse(&admitted.object)?;
        if !engine.fits(pod, node, live.gpus.unwrap_or_default()) {
            return None;
        }
        self.input.cluster.daemon_sets.check(&mut live);
        let has_false_owner = live.pod.has_false_owner;
        live.pod = Arc::new(Pod {
            node_name: None,
            has_false_owner,
            bound_at: self.clock.now,
            ..pod.clone()
        });
        Some(live)
    }
}

/// What a pod's record calls its group: its row, its gang, or itself.
fn group_name<'a>(arrival: &'a Arrival, pod: &'a Pod, is_a_row: bool) -> &'a str {
    match &pod.gang {
        Some(gang) if !is_a_row => &gang.name,
        _ => &arrival.name,
    }
}

/// A pod that names its node waits for no other.
fn alone_if_bound(mut pod: Pod) -> Arc<Pod> {
    if let Some(gang) = pod.gang.as_mut().filter(|_| pod.node_name.is_some()) {
        gang.size = Some(1);
    }
    Arc::new(pod)
}

/// The API server lets every pod stay for a while on a node that has stopped answering.
fn add_default_tolerations(pod: &mut Pod) {
    let keys = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
    pod.tolerations.reserve_exact(keys.len());
    for key in keys {
        let effect = Some(Effect::NoExecute);
        pod.tolerations.push(Toleration { key: Some(key.into()), effect, ..Toleration::default() });
    }
}
