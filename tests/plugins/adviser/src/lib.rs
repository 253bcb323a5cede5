//! Gives the greatest number that there is for a pod whose name begins with `big`, or else traps.

use berth_sdk::{
    Context, Nodes, OrderQueue, Plugin, Pod, Predict, Victim, VictimCost, WaitingWorkload,
};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Adviser {
    traps: bool,
}

impl Plugin for Adviser {
    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        Ok(settings)
    }
}

impl Adviser {
    fn number_for(&self, pod: &Pod) -> u64 {
        assert!(!self.traps, "asked to");
        if pod.name.starts_with("big") { u64::MAX } else { 0 }
    }
}

impl Predict for Adviser {
    fn predict(&self, _: &Context, workload: &WaitingWorkload) -> Option<u64> {
        Some(self.number_for(&workload.pod))
    }
}

impl OrderQueue for Adviser {
    fn delay(&self, _: &Context, workload: &WaitingWorkload, _: u64, _: &Nodes) -> u64 {
        self.number_for(&workload.pod)
    }
}

impl VictimCost for Adviser {
    fn cost(&self, _: &Context, _: &Pod, victim: &Victim, _: &Nodes) -> u64 {
        self.number_for(&victim.pod)
    }
}

berth_sdk::export!(Adviser: Predict, OrderQueue, VictimCost);
