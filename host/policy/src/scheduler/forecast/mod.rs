//! Estimates starts by running a copy of the scheduler ahead, as if nothing more arrived.

mod estimator;
mod projection;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::{Change, Engine, Timestamp};
use berth_objects::{Estimate, Time};
use berth_policy_kinds::Tenants;

pub use self::estimator::Estimator;
use self::projection::{EndOf, Projection, Start};
use super::Scheduler;
use crate::PolicySet;
use crate::learned::Learned;

/// All that a scheduler knew at one moment. It needs no lock.
pub struct Forecast {
    engine: Engine,
    policies: PolicySet,
    tenants: Arc<Tenants>,
    learned: BTreeMap<String, Option<Arc<Learned>>>,
    seed: u64,
    now: Timestamp,
    names_workloads: bool,
}

impl Scheduler {
    pub fn forecast(&self, now: Timestamp) -> Forecast {
        Forecast {
            engine: self.engine.fork(),
            policies: self.policies.clone(),
            tenants: self.tenants.clone(),
            learned: self.memories.keys().map(|slot| (slot.clone(), self.learned(slot))).collect(),
            seed: self.seed,
            now,
            names_workloads: true,
        }
    }
}

impl Forecast {
    /// For a caller who may have no right to see the namespace.
    pub fn without_names(self) -> Self {
        Self { names_workloads: false, ..self }
    }

    /// Whether a team's own policy helps to place the namespace's pods. It is not run ahead.
    pub fn leaves_out_a_policy_of(&self, namespace: &str) -> bool {
        self.policies.hooks().with_own_placement.contains(namespace)
    }

    /// For a dry run.
    pub fn suppose(&mut self, change: Change) {
        self.engine.apply(change);
    }

    /// By uid. A pod is left out if its start is unknown, or was not reached within the budget.
    pub fn estimate(&self, uids: &[String], budget: Option<Duration>) -> HashMap<String, Estimate> {
        let project = |end_of: EndOf| {
            let deadline = budget.map(|whole| Instant::now() + whole / 2);
            Projection::new(self.scheduler(), end_of, self.now, self.names_workloads)
                .run(uids, deadline)
        };
        let (likely, latest) = (project(Engine::likely_end), project(Engine::latest_end));
        let in_whole_seconds = |at: Timestamp| Time(at.div_ceil(1000) * 1000);
        let estimate = |(uid, Start { at, behind }): (String, Start)| {
            let estimate = Estimate {
                likely_start: in_whole_seconds(at),
                // Pods that end early can let another in first.
                latest_start: latest.get(&uid).map(|own| in_whole_seconds(own.at.max(at))),
                waits_behind: behind,
            };
            (uid, estimate)
        };
        likely.into_iter().map(estimate).collect()
    }

    /// Why the first of these pods cannot start now.
    pub fn reason(&self, uids: &[String], budget: Duration) -> Option<String> {
        let (mut scheduler, deadline) = (self.scheduler(), Instant::now() + budget);
        let turns = std::iter::from_fn(|| scheduler.decide_inline(self.now));
        let mut decisions = turns.take_while(|_| Instant::now() < deadline).flatten();
        decisions.find(|each| uids.first() == Some(&each.pod.uid))?.explanation.reason
    }

    fn scheduler(&self) -> Scheduler {
        let mut scheduler =
            Scheduler::around(self.engine.clone(), self.seed, self.policies.for_a_forecast());
        scheduler.tenants = self.tenants.clone();
        for (slot, learned) in &self.learned {
            scheduler.restore_learned(slot, learned.clone());
        }
        scheduler
    }
}
