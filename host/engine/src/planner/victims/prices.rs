//! Asks a policy what the pods that could be evicted or moved would cost.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Rights;
use crate::VictimQuestion;
use crate::constraints::{Host, NodeRules};
use crate::planner::{Planner, Strategy};
use crate::snapshot::{Prices, Resident};
use crate::workload::Workload;

const MAX_PODS_PRICED: usize = 4096;

impl Planner {
    /// Of more pods than a question holds, it has the least important, and then the youngest.
    pub(in crate::planner) async fn price_victims(
        &mut self,
        workload: &Workload,
        strategy: Strategy,
    ) {
        let state = &self.snapshot;
        if !state.hooks.prices_victims {
            return;
        }
        let claimant = state.claimant(workload);
        let rules = NodeRules::new(state, &claimant);
        let mut rights = Rights::new(state, workload, &claimant, strategy);
        let mut candidates = Vec::new();
        for (id, on) in state.inventory.nodes() {
            let host = Host { id, node: &on.node, load: &on.load };
            let is_usable = workload.shapes().any(|pod| rules.allow_if_empty(pod, host));
            // A gang goes with its members on other nodes.
            for resident in on.residents.values().filter(|each| is_usable || each.gang.is_some()) {
                let importance = rights.glance(state, resident).and_then(|own| own.importance);
                candidates.extend(importance.map(|own| (own, resident)));
            }
        }
        candidates.sort_by_key(|(importance, resident)| (*importance, Reverse(resident.since)));
        let pods = Vec::from_iter(candidates.into_iter().map(|(_, resident)| resident));
        self.snapshot.prices = self.prices_of(workload, &pods).await;
    }

    pub(in crate::planner) async fn prices_of(
        &self,
        workload: &Workload,
        pods: &[&Resident],
    ) -> Option<Arc<Prices>> {
        if pods.is_empty() || !self.snapshot.hooks.prices_victims {
            return None;
        }
        let victims = pods.iter().take(MAX_PODS_PRICED).copied().cloned().collect();
        let question =
            VictimQuestion { pod: workload.pods[0].clone(), gang_size: workload.size(), victims };
        let prices = self.policies.ask_about_victims(question).await?;
        Some(Arc::new(pods.iter().map(|each| each.pod.uid.clone()).zip(prices).collect()))
    }
}
