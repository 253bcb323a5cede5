//! One placement that is to be carried out, and the check on whether it still may be.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use berth_engine::{Assignment, ClaimBinding, Explanation, GpuSource, Labels};

use super::Shared;
use super::devices::ExtendedClaim;
use super::lease::LEASE_LOST;
use super::reporter::{self, Report};

pub(super) struct Bind {
    pub assignment: Assignment,
    pub node: String,
    pub node_manages_gpus: bool,
    pub gpu_source: Option<GpuSource>,
    /// The annotations that tell a share its GPUs, once their holders have started.
    pub gpu_annotations: OnceLock<Labels>,
    pub claims: Vec<ClaimBinding>,
    pub extended_claim: Option<ExtendedClaim>,
    /// Whether the pod's status names one from an earlier attempt.
    pub had_extended_claim: bool,
    pub explanation: Explanation,
    pub gang_start: Option<u64>,
    /// What a Task's rank is told.
    pub notes: Labels,
    pub term: u64,
    pub has_failed_before: bool,
}

impl Bind {
    /// Sleeps between two looks at what it waits for. An error says why it cannot go on. What it has
    /// asked for stands, so after a shutdown the next leader can take up the wait.
    pub async fn pause(&self, shared: &Shared, time: Duration) -> Result<(), String> {
        tokio::time::sleep(time).await;
        shared.may_start(self)?;
        if shared.state.lock().stopping { Err(LEASE_LOST.into()) } else { Ok(()) }
    }

    /// Says what a slow bind waits for. The nomination keeps other schedulers and autoscalers off
    /// the pod's place meanwhile.
    pub fn report_wait(&self, shared: &Arc<Shared>, message: String) {
        let (mut state, uid) = (shared.state.lock(), &self.assignment.pod.uid);
        if let Some(tracked) = state.pods.get_mut(uid).filter(|tracked| tracked.assumed.is_some()) {
            tracked.wanted = Some(Report::waiting(message).awaiting(Some(self.node.clone()), None));
            reporter::reconcile(shared, &mut state, uid);
        }
    }
}

impl Shared {
    /// Checked before every write of a bind, since it may have waited long for its turn.
    /// Returns the pod's version.
    pub(super) fn may_start(&self, bind: &Bind) -> Result<String, String> {
        let state = self.state.lock();
        let (inventory, pod) = (state.scheduler.engine().inventory(), &bind.assignment.pod);
        // The API server would accept a binding to a node that is gone.
        let on = inventory.id_of(&bind.node).and_then(|id| inventory.get(id));
        let tracked = state.pods.get(&pod.uid).filter(|tracked| tracked.assumed.is_some());
        match on.filter(|on| on.residents.contains_key(&pod.uid)).zip(tracked) {
            _ if state.acting_term() != Some(bind.term) => Err(LEASE_LOST.into()),
            None => Err("the pod or its node is gone, or the pod is already bound".into()),
            Some((on, _)) if on.is_overcommitted_for(pod) => {
                Err("the node no longer has the room".into())
            }
            // A team can edit the annotation until the pod is bound.
            Some((_, tracked)) if !tracked.seen.live.pod.gpus.asks_the_same_as(pod.gpus) => {
                Err("its GPUs have been changed".into())
            }
            Some((_, tracked)) => Ok(tracked.seen.resource_version.clone()),
        }
    }
}
