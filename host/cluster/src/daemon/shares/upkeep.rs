//! The leader's round: it deletes idle holders, and evicts shares whose holder is lost.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::Pod;
use berth_objects::{HeldGpu, HolderState};
use futures_util::future::join_all;
use http::Method;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::own_pods::holder_name;
use crate::api::pod_path;
use crate::daemon::events::{self, Event};
use crate::daemon::{Shared, State};

const TICK: Duration = Duration::from_millis(500);
/// A disruption budget can refuse an eviction for long.
const BETWEEN_EVICTIONS: Duration = Duration::from_secs(10);
const LOST_HOLDER: &str = "LostGpuHolder";

pub(in crate::daemon) async fn keep_holders(shared: &Arc<Shared>) {
    let mut evictions: HashMap<String, (Instant, JoinHandle<()>)> = HashMap::new();
    loop {
        tokio::time::sleep(TICK).await;
        let (spent, orphans) = shared.change(|state| {
            if state.acting_term().is_none() {
                return Default::default();
            }
            state.size_waiting_shares(shared);
            (state.release_spent_holders(shared), state.orphans())
        });
        evictions.retain(|_, (at, task)| at.elapsed() < BETWEEN_EVICTIONS || !task.is_finished());
        for pod in orphans {
            let start = || (Instant::now(), tokio::spawn(evict(shared.clone(), pod.clone())));
            evictions.entry(pod.uid.clone()).or_insert_with(start);
        }
        join_all(
            spent.iter().map(|(name, preconditions)| delete_holder(shared, name, preconditions)),
        )
        .await;
    }
}

impl State {
    /// Queues again the pods whose amount of GPU memory may be another share of a new node's GPUs.
    fn size_waiting_shares(&mut self, shared: &Shared) {
        if !std::mem::take(&mut self.shares.have_nodes_changed) {
            return;
        }
        let engine = self.scheduler.engine();
        let mut shares = HashMap::new();
        let is_outdated = |uid: &&String| {
            engine.waiting_pod(uid).is_some_and(|pod| {
                let like = (&pod.namespace, pod.gpus, &pod.affinity, &pod.tolerations);
                let greatest = || engine.inventory().greatest_gpu_share(pod);
                pod.gpus.milli_each != *shares.entry(like).or_insert_with(greatest)
            })
        };
        for uid in Vec::from_iter(self.shares.pods.iter().filter(is_outdated).cloned()) {
            let not_before = self.pods.get(&uid).and_then(|tracked| tracked.retry_at);
            self.place_or_queue(shared, &uid, not_before);
        }
    }

    /// Returns the name of each that is idle or has ended, and the preconditions for deleting it.
    fn release_spent_holders(&mut self, shared: &Shared) -> Vec<(String, Value)> {
        let idle = self.shares.holders.keys().flat_map(|node| self.idle_holders(node));
        let all = self.shares.holders.values().flat_map(|slots| slots.values());
        let ended = all.filter(|known| matches!(known.holder.state, HolderState::Ended(_)));
        let staying = idle.filter(|known| known.holder.state != HolderState::Leaving);
        let places = BTreeSet::from_iter(
            staying.chain(ended).map(|own| (own.holder.node.clone(), own.holder.slot)),
        );
        let (mut released, term) = (Vec::new(), self.acting_term());
        for (node, slot) in places {
            let Some(known) = self.shares.holder_mut(&node, slot) else { continue };
            known.decided.released_in = term;
            let version = self.pods.get(&known.uid).map(|tracked| &tracked.seen.resource_version);
            let preconditions = json!({"uid": known.uid, "resourceVersion": version});
            released.push((holder_name(shared, &node, slot), preconditions));
        }
        released
    }

    /// The running shares whose GPU the node may now give to another pod.
    fn orphans(&self) -> Vec<Arc<Pod>> {
        let is_lost = |node: &str, held: &HeldGpu| {
            self.shares.holder(node, held.slot).is_none_or(|known| match &known.holder.state {
                HolderState::Holding(uuid) => *uuid != held.uuid,
                HolderState::Leaving | HolderState::Ended(_) => true,
                // The share's own holder starts again after its node does, and keeps its GPU.
                HolderState::Starting | HolderState::Failing(_) => !known.holder.is_stamped,
            })
        };
        let shares = self.shares.pods.iter().filter_map(|uid| self.pods.get(uid));
        let orphans = shares.map(|tracked| &tracked.seen.live).filter(|live| {
            let node = live.node.as_ref().filter(|_| !live.pod.terminating && !live.pod.is_foreign);
            node.is_some_and(|node| live.held_gpus.iter().any(|held| is_lost(node, held)))
        });
        orphans.map(|live| live.pod.clone()).collect()
    }
}

async fn delete_holder(shared: &Shared, name: &str, preconditions: &Value) {
    let _permit = shared.retries.acquire().await;
    let options = json!({"preconditions": preconditions});
    let path = pod_path(&shared.config.system_namespace, name);
    let deleted = shared.api.send(Method::DELETE, &path, &options).await;
    if let Some(error) = deleted.err().filter(|error| !matches!(error.code(), Some(404 | 409))) {
        tracing::warn!(pod = name, "cannot delete an idle GPU holder: {error}");
    }
}

async fn evict(shared: Arc<Shared>, pod: Arc<Pod>) {
    // A team can make up any number of such pods, and must hold up no other.
    let _turn = shared.conditions.take(&pod.namespace).await;
    if shared.state.lock().acting_term().is_none() {
        return;
    }
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    });
    let path = format!("{}/eviction", pod_path(&pod.namespace, &pod.name));
    let (namespace, name) = (&pod.namespace, &pod.name);
    match shared.api.create(&path, &eviction).await {
        Ok(()) => {
            let note = format!("{name} is evicted, since the pod that held its GPU is gone");
            tracing::warn!(namespace, "{note}");
            shared.metrics.evicted(LOST_HOLDER);
            let event = Event { pod, kind: "Warning", reason: LOST_HOLDER.into(), note };
            events::emit(&shared, &mut shared.state.lock(), event);
        }
        Err(error) if matches!(error.code(), Some(404 | 409)) => {}
        Err(error) => tracing::warn!(
            namespace,
            pod = name,
            "it has lost its GPU holder, and cannot be evicted: {error}"
        ),
    }
}
