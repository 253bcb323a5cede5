//! Turns the input into an engine, and into the pods that a daemon would find running.

use berth_engine::{DisruptionRule, Engine, Share};
use berth_objects::{Sighting, decode};
use serde_json::Value;

use super::Input;
use crate::Workload;

impl Input {
    /// The pods that a cluster already has, as the daemon would see them. If no pod at all names
    /// berth, this is a trial of it, and every pod is taken for its own.
    pub fn stored_pods(&self) -> Vec<Sighting> {
        self.sightings(self.is_berth_in_use())
    }

    pub(crate) fn is_berth_in_use(&self) -> bool {
        let manifests = self
            .workloads
            .iter()
            .filter(|each| each.role().is_some() || each.written_pod().is_some());
        let names_berth = |pod: &Value| {
            pod["spec"]["schedulerName"].as_str().is_some_and(|name| self.kinds.answers_to(name))
        };
        self.cluster.pods.iter().any(names_berth)
            || manifests.map(Workload::pod).any(|pod| names_berth(&pod))
    }

    /// Unless it `tells_schedulers_apart`, it takes every pod for berth's.
    fn sightings(&self, tells_schedulers_apart: bool) -> Vec<Sighting> {
        let is_foreign = |name: &str| tells_schedulers_apart && !self.kinds.answers_to(name);
        let resolve = |object: &Value, sighting: &mut Sighting| {
            let part_of = decode(&object["metadata"]).ok().and_then(|own| self.kinds.part_of(&own));
            match sighting {
                Sighting::Live(live) => {
                    live.pod = self.declarations.resolve(
                        &live.pod,
                        part_of.as_ref(),
                        &self.priority_classes,
                    );
                }
                Sighting::Ended(ended) => {
                    ended.gang = self.declarations.gang_of_success(
                        &ended.namespace,
                        ended.gang.as_ref(),
                        part_of.as_ref(),
                    );
                }
            }
        };
        self.cluster.sightings(&is_foreign, &self.priority_classes, &resolve)
    }

    /// With the pods that have a node, for what admission asks about the cluster.
    pub fn occupied_engine(&self, seed: u64) -> Engine {
        let mut engine = self.engine(seed);
        for sighting in self.sightings(false) {
            if let Sighting::Live(live) = sighting {
                for change in live.changes(engine.inventory(), None) {
                    engine.apply(change);
                }
            }
        }
        engine
    }

    /// With everything but the pods.
    pub fn engine(&self, seed: u64) -> Engine {
        let mut engine = Engine::new(seed);
        for (name, labels) in &self.namespaces.0 {
            engine.set_namespace(name, Some(labels.clone()));
        }
        engine.change_devices(self.cluster.devices.clone());
        self.nodes.values().for_each(|node| engine.set_node(node.clone()));
        engine.set_tenants(self.tenants.for_engine());
        self.declarations.describe().for_each(|change| engine.apply(change));
        engine.change_storage(self.cluster.storage.clone());
        for (key, budget) in &self.budgets {
            engine.set_budget(key.clone(), Some(budget.clone()));
        }
        engine
    }

    /// No controller counts here, so what a budget allowed becomes a number of pods that must stay.
    pub(super) fn fix_allowances(&mut self) {
        if !self.budgets.values().any(|budget| matches!(budget.rule, DisruptionRule::Allowed(1..)))
        {
            return;
        }
        let sightings = self.sightings(false);
        let running = Vec::from_iter(sightings.iter().filter_map(|sighting| match sighting {
            Sighting::Live(live) if live.node.is_some() && !live.pod.terminating => Some(&live.pod),
            _ => None,
        }));
        for budget in self.budgets.values_mut() {
            let DisruptionRule::Allowed(allowed @ 1..) = budget.rule else { continue };
            let selected = running.iter().filter(|pod| budget.selects(pod)).count() as u32;
            budget.rule =
                DisruptionRule::MinAvailable(Share::Pods(selected.saturating_sub(allowed)));
        }
    }
}
