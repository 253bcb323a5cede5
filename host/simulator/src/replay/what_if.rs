//! The recorded cluster on the virtual clock. berth's pods arrive when they did, go where the
//! policies now send them, and run for as long as they did. All other pods stay where they were.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use berth_admission::{Case, Stage};
use berth_engine::{Change, Explanation, Node, Pod, Timestamp};
use berth_files::Input;
use berth_policy::{Entry, Opening, PolicySet, Replayer, Scheduler};

use super::{Recording, opening, pods_in};
use crate::clock::Simulation;
use crate::facts::Feeds;
use crate::{Alteration, Error, PodRecord, Progress, Report};

struct WhatIf<'a> {
    recording: &'a Recording<'a>,
    replayer: Replayer<'a>,
    alteration: &'a Alteration,
    clock: Simulation<'a>,
    /// The policies as they really were by now, with every recorded fact.
    recorded: PolicySet,
    /// Every node that there has been.
    nodes: BTreeMap<String, Node>,
    /// The uids of the pods that berth was asked to place.
    own: HashSet<String>,
    /// The latest of each namespace and workload. A pod has no uid when it is admitted.
    admitted: HashMap<(String, String), AdmissionResult>,
}

struct AdmissionResult {
    is_refused: bool,
    /// The pod as it was admitted, and as it would have been.
    change: Option<[Pod; 2]>,
    awaits_validation: bool,
}

impl Recording<'_> {
    /// `files` may hold facts that the journal lacks.
    pub fn what_if(
        &self,
        alteration: &Alteration,
        files: &Input,
        on_progress: &dyn Fn(Progress),
    ) -> Result<Report, Error> {
        let (start, end) = (self.reproduction.from.0, self.reproduction.until.0);
        let mut clock = Simulation::new(Scheduler::default(), start, 0, on_progress);
        let (added, mut unfed) = (alteration.applied_to(&PolicySet::default()), Default::default());
        // A victim's replacement is in the journal if there was one.
        (clock.restarts_victims, clock.feeds) =
            (false, Feeds::new(files, &added, start, &mut unfed));
        let (recorded, nodes, own, admitted) = Default::default();
        let mut run = WhatIf {
            recording: self,
            replayer: Replayer::new(self.journal, self.loader),
            alteration,
            clock,
            recorded,
            nodes,
            own,
            admitted,
        };
        for (id, begins_a_run) in &self.segments {
            let (opening, mut segment) = opening(self.journal, *id)?;
            if *begins_a_run {
                run.restart(opening)?;
            }
            while let Some((time, entry)) = segment.read()? {
                run.take(time, entry)?;
            }
        }
        run.advance(end);
        run.clock.decide();
        let WhatIf { mut clock, nodes, .. } = run;
        let lacks_a_fact = added
            .wanted_facts()
            .keys()
            .any(|source| clock.scheduler.policies().fact(source).read_at.is_none());
        clock.warnings.extend(unfed.into_iter().filter(|_| lacks_a_fact));
        let mut report = Report::new(clock, nodes.values(), Some(end));
        report.summary.refused =
            report.admissions.iter().filter(|each| each.refusal().is_some()).count();
        report.summary.failures += report
            .admissions
            .iter()
            .flat_map(|each| &each.steps)
            .filter(|step| step.failure.is_some())
            .count();
        Ok(report)
    }
}

impl WhatIf<'_> {
    fn advance(&mut self, time: Timestamp) {
        if time > self.clock.now {
            self.clock.decide();
            self.clock.run_until(Some(time));
        }
    }

    fn restart(&mut self, opening: Opening) -> Result<(), Error> {
        let (time, described) = (opening.time, opening.engine.describe());
        self.advance(time);
        let (present, inventory) = (pods_in(&described), opening.engine.inventory());
        let mut gone = Vec::from_iter(
            self.clock.live.keys().filter(|uid| !present.contains(uid.as_str())).cloned(),
        );
        gone.sort();
        for uid in gone.iter() {
            self.leave(uid);
        }
        let lost = Vec::from_iter(
            self.nodes.keys().filter(|name| inventory.id_of(name).is_none()).cloned(),
        );
        for name in lost {
            self.change(Change::NodeGone(name));
        }
        self.recorded = PolicySet::default();
        // What this run has learned is its own.
        let is_first = time == self.clock.start;
        opening
            .into_entries()
            .into_iter()
            .filter(|entry| is_first || !matches!(entry, Entry::Learned(..)))
            .try_for_each(|entry| match entry {
                Entry::Learned(slot, learned) => {
                    self.clock.scheduler.restore_learned(&slot, learned);
                    Ok(())
                }
                entry => self.take(time, entry),
            })
    }

    fn take(&mut self, time: Timestamp, entry: Entry) -> Result<(), Error> {
        self.advance(time);
        match entry {
            Entry::Change(change) => self.change(change),
            Entry::Tenants(tenants) => self.clock.scheduler.set_tenants(tenants),
            Entry::Policies(change) => {
                self.replayer.change(&mut self.recorded, change)?;
                let mut altered = self.alteration.applied_to(&self.recorded);
                self.clock
                    .scheduler
                    .policies()
                    .facts()
                    .for_each(|(source, fact)| altered.set_fact(source.clone(), fact.clone()));
                self.clock.scheduler.change_policies(|policies| *policies = altered);
                self.clock.run_until(Some(self.clock.now));
            }
            Entry::Fact(source, fact) => {
                self.recorded.set_fact(source.clone(), fact.clone());
                self.clock.scheduler.set_fact(source, fact);
            }
            Entry::Release(uid) => self.leave(&uid),
            Entry::Admission(_, case) => self.admit(&berth_journal::decode(&case)?)?,
            _ => {}
        }
        Ok(())
    }

    /// One of berth's that ran leaves in its own time.
    fn leave(&mut self, uid: &str) {
        if self.clock.live.get(uid).is_none_or(|(_, duration)| duration.is_none()) {
            self.clock.end(uid);
        }
    }

    fn change(&mut self, change: Change) {
        match &change {
            Change::Submit(pod, _) => return self.submit(pod),
            Change::Remove(uid) if self.own.contains(uid) => return self.leave(uid),
            Change::Remove(uid) => self.clock.end(uid),
            Change::Spare(..) => return,
            Change::Success { uid, .. } if self.own.contains(uid) => return,
            Change::Restore(pod, ..) if self.own.contains(&pod.uid) => return,
            Change::Restore(pod, node, _) => {
                return self.find_running(pod.clone(), node.clone(), change);
            }
            Change::Node(node) => drop(self.nodes.insert(node.name.clone(), node.clone())),
            Change::NodeGone(name) => {
                let inventory = self.clock.scheduler.engine().inventory();
                let residents = Vec::from_iter(
                    inventory
                        .id_of(name)
                        .and_then(|id| inventory.get(id))
                        .into_iter()
                        .flat_map(|on| on.residents.keys().cloned()),
                );
                for uid in residents.iter() {
                    self.clock.end(uid);
                }
            }
            _ => {}
        }
        self.clock.scheduler.apply(change);
    }

    fn record(&mut self, pod: &Pod) -> PodRecord {
        let group = pod.gang.as_ref().map_or(&pod.name, |gang| &gang.name);
        PodRecord {
            submit: self.clock.now,
            ..PodRecord::new(
                pod,
                &self.clock.scheduler.tenants().of_pod(pod).name,
                group,
                None,
                Vec::new(),
            )
        }
    }

    fn find_running(&mut self, pod: Arc<Pod>, node: String, restore: Change) {
        let inventory = self.clock.scheduler.engine().inventory();
        let known = inventory
            .id_of(&node)
            .and_then(|id| inventory.get(id))
            .map(|on| on.residents.get(&pod.uid).map(|old| old.pod.clone()));
        match known {
            None => return,
            Some(Some(old)) => self.clock.meter.release(&old),
            Some(None) => {
                // It is no attempt of this run, and has no wait to count.
                let record = PodRecord {
                    attempt: 0,
                    node: Some(node),
                    start: Some(self.clock.now),
                    decision: Some(Explanation::default()),
                    ..self.record(&pod)
                };
                self.clock.live.insert(pod.uid.clone(), (self.clock.records.len(), None));
                self.clock.records.push(record);
            }
        }
        self.clock.meter.place(&pod);
        self.clock.scheduler.apply(restore);
    }

    fn submit(&mut self, real: &Arc<Pod>) {
        let verdict = self.admitted.get(&(real.namespace.clone(), real.workload.clone()));
        let is_refused = verdict.is_some_and(|own| own.is_refused);
        let pod = verdict
            .and_then(|own| own.change.as_ref())
            .map_or_else(|| real.clone(), |[was, is]| changed(real, was, is).into());
        if self.own.insert(pod.uid.clone()) && !is_refused {
            let (life, record) = (
                self.recording.lives.get(&pod.uid).cloned().unwrap_or_default(),
                self.record(&pod),
            );
            let duration = life
                .ended_at
                .zip(life.placed_at)
                .map(|(ended, placed)| ended.saturating_sub(placed));
            self.clock.live.insert(pod.uid.clone(), (self.clock.records.len(), duration));
            self.clock.farewells.extend(life.success.map(|change| (pod.uid.clone(), change)));
            self.clock.records.push(record);
            self.clock.progress.total += 1;
        }
        if self
            .clock
            .live
            .get(&pod.uid)
            .is_some_and(|(index, _)| self.clock.records[*index].node.is_none())
        {
            self.clock.scheduler.apply(Change::Submit(pod, None));
        }
    }

    fn admit(&mut self, case: &Case) -> Result<(), Error> {
        // The journal has each resize as a change to the pod.
        if case.stage == Stage::Resize {
            return Ok(());
        } else if !case.request.writes_a_pod() {
            let judged = case.run(case.stage, self.clock.scheduler.policies());
            self.clock.admissions.push(
                judged.map_err(|source| Error::Pod { name: "a recorded object".into(), source })?,
            );
            return Ok(());
        }
        // Other policies may validate where the recorded ones did not.
        let stage = if case.stage == Stage::Mutate { Stage::Both } else { case.stage };
        let run = |policies| {
            case.run(stage, policies)
                .map_err(|source| Error::Pod { name: "a recorded pod".into(), source })
        };
        let (was, is) = (run(&self.recorded)?, run(self.clock.scheduler.policies())?);
        let key = (was.view.metadata.namespace().to_owned(), was.view.metadata.workload());
        if case.stage == Stage::Validate
            && self.admitted.get(&key).is_some_and(|own| own.awaits_validation)
        {
            return Ok(());
        }
        let change = Some([&was, &is].map(|each| each.view.to_engine(String::new(), 0)))
            .filter(|[was, is]| was != is);
        self.admitted.insert(
            key,
            AdmissionResult {
                is_refused: is.refusal().is_some(),
                change,
                awaits_validation: case.stage == Stage::Mutate,
            },
        );
        self.clock.admissions.push(is);
        Ok(())
    }
}

/// Keeps what other webhooks did to the real pod.
fn changed(real: &Pod, was: &Pod, is: &Pod) -> Pod {
    fn pick<T: Clone + PartialEq>(real: &T, was: &T, is: &T) -> T {
        if was == is { real } else { is }.clone()
    }
    Pod {
        requests: real.requests.less(&was.requests).iter().chain(is.requests.iter()).collect(),
        gpus: pick(&real.gpus, &was.gpus, &is.gpus),
        labels: pick(&real.labels, &was.labels, &is.labels),
        affinity: pick(&real.affinity, &was.affinity, &is.affinity),
        tolerations: pick(&real.tolerations, &was.tolerations, &is.tolerations),
        ..real.clone()
    }
}
