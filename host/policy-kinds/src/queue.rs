//! The waiting pods in their tenants' order, with what each waits for.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use berth_engine::{Pod, Timestamp};
use berth_objects::Estimate;
use serde::Serialize;

use crate::Tenants;

/// Its JSON form is a public interface.
#[derive(Serialize)]
pub struct Queued {
    pub tenant: String,
    /// Within its tenant, from 1. The members of a gang share one.
    pub place: usize,
    pub namespace: String,
    pub name: String,
    pub gang: Option<String>,
    pub priority: i32,
    pub waited_seconds: u64,
    pub waits_for: String,
    pub estimate: Option<Estimate>,
}

pub struct WaitingPod {
    pub pod: Arc<Pod>,
    /// `None` until it has been tried.
    pub reason: Option<String>,
    /// By how many milliseconds a policy has put it back.
    pub delayed_by: Option<u64>,
    pub estimate: Option<Estimate>,
}

impl WaitingPod {
    fn place_in_line(&self) -> impl Ord {
        let turn = self.pod.created_at.saturating_add(self.delayed_by.unwrap_or(0));
        (Reverse(self.pod.priority), turn, &self.pod.name)
    }
}

impl Queued {
    pub fn line_up(mut pods: Vec<WaitingPod>, tenants: &Tenants, now: Timestamp) -> Vec<Self> {
        pods.sort_by(|a, b| a.place_in_line().cmp(&b.place_in_line()));
        let mut places: HashMap<&str, HashMap<(&str, &str), usize>> = HashMap::new();
        let mut all =
            Vec::from_iter(pods.iter().map(|WaitingPod { pod, reason, estimate, .. }| {
                let (tenant, gang) =
                    (&tenants.of_pod(pod).name, pod.gang.as_ref().map(|gang| &gang.name));
                let line = places.entry(tenant).or_default();
                let next = line.len() + 1;
                Self {
                    tenant: tenant.clone(),
                    place: *line.entry((&pod.namespace, gang.unwrap_or(&pod.uid))).or_insert(next),
                    namespace: pod.namespace.clone(),
                    name: pod.name.clone(),
                    gang: gang.cloned(),
                    priority: pod.priority,
                    waited_seconds: now.saturating_sub(pod.created_at) / 1000,
                    waits_for: reason.clone().unwrap_or("its first turn".into()),
                    estimate: estimate.clone(),
                }
            }));
        all.sort_by(|a, b| (&a.tenant, a.place).cmp(&(&b.tenant, b.place)));
        all
    }
}
