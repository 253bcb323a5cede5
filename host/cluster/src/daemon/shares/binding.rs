//! What a bind waits for on a node with holders.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::{Assignment, GpuSource, Labels, WHOLE_GPU_MILLI};
use berth_objects::json::{items, text};
use berth_objects::{GPU_INDICES_ANNOTATION, GPU_SLOTS_ANNOTATION, HolderState, STAMP_ANNOTATION};
use serde_json::json;

use super::own_pods::{create_holder, holder_name};
use super::{containers, is_set_from_the_binding};
use crate::api::{pod_path, timestamp};
use crate::daemon::bind::Bind;
use crate::daemon::reporter::UNSCHEDULABLE;
use crate::daemon::{Shared, State};

/// A holder's image may have to be pulled first.
const TIMEOUT: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(100);
/// The watch has this long to show a holder before it is created again.
const BETWEEN_CREATIONS: Duration = Duration::from_secs(2);
/// A holder that starts sooner is not worth a write to the pod's condition.
const QUIET_WAIT: Duration = Duration::from_secs(5);
/// With a container's name, it tells the NRI plugin of NVIDIA's toolkit which devices to add.
const NRI_ANNOTATION_PREFIX: &str = "nvidia.cdi.k8s.io/container.";

/// Whether the bind must wait for an idle holder to end. The engine counts such a holder's GPU as free.
pub(in crate::daemon) fn is_behind_idle_holder(shared: &Shared, bind: &Bind) -> bool {
    let Assignment { pod, devices, node, .. } = &bind.assignment;
    let takes_a_gpu = (pod.gpus.count > 0 && !pod.gpus.managed) || pod.held_slot.is_some();
    if bind.gpu_source.is_none() || !(takes_a_gpu || pod.device_needs.is_some()) {
        return false;
    }
    let state = shared.state.lock();
    let (idle, inventory) =
        (state.idle_holders(&bind.node).len(), state.scheduler.engine().inventory());
    if bind.gpu_source == Some(GpuSource::DevicePlugin) {
        let slots = inventory.get(*node).into_iter().flat_map(|on| &on.load.gpu_free_milli);
        takes_a_gpu && slots.filter(|free| **free == WHOLE_GPU_MILLI).count() < idle
    } else {
        idle > 0
            && devices.iter().any(|(key, own)| inventory.devices().first_clash(key, own).is_some())
    }
}

pub(in crate::daemon) async fn wait_for_idle_holders(
    shared: &Arc<Shared>,
    binds: &[Bind],
) -> Result<(), String> {
    let mut wait = Wait::new();
    for bind in binds {
        while is_behind_idle_holder(shared, bind) {
            if wait.is_over() {
                shared.change(|state| {
                    state.back_off_node(&bind.node, "an idle GPU holder does not end")
                });
                return Err(format!("an idle GPU holder did not end within {TIMEOUT:?}"));
            }
            wait.once_more(shared, bind, "an idle GPU holder to end").await?;
        }
    }
    Ok(())
}

/// Sees to it that each of a share's slots has a holder, and notes their GPUs for the Binding.
pub(in crate::daemon) async fn hold_gpus(shared: &Arc<Shared>, bind: &Bind) -> Result<(), String> {
    let Assignment { pod, gpus, .. } = &bind.assignment;
    let Some(source) = bind.gpu_source.as_ref().filter(|_| pod.gpus.managed) else { return Ok(()) };
    let holding = gpus.indices().map(|slot| ensure_holder(shared, bind, slot as u8, source));
    let uuids = futures_util::future::try_join_all(holding).await?;
    let cdi_kind = &shared.config.gpu_shares.cdi_kind;
    let prefix = cdi_kind.as_ref().map_or(String::new(), |kind| format!("{kind}="));
    let devices = Vec::from_iter(uuids.iter().map(|uuid| format!("{prefix}{uuid}"))).join(",");
    let mut annotations = Labels::new();
    if cdi_kind.is_some() {
        for name in receiving_containers(shared, bind).await? {
            annotations.insert(format!("{NRI_ANNOTATION_PREFIX}{name}"), devices.clone());
        }
    }
    annotations.insert(GPU_SLOTS_ANNOTATION.into(), gpus.to_string());
    annotations.insert(GPU_INDICES_ANNOTATION.into(), devices);
    bind.gpu_annotations.get_or_init(|| annotations);
    Ok(())
}

/// Leaves out those that have set the variable to something else.
async fn receiving_containers(shared: &Shared, bind: &Bind) -> Result<Vec<String>, String> {
    let pod = &bind.assignment.pod;
    let _permit = shared.binds.acquire().await;
    let stored = shared.api.get(&pod_path(&pod.namespace, &pod.name)).await;
    let stored = stored.map_err(|error| error.to_string())?;
    let receiving = containers(&stored)
        .filter(|container| items(&container["env"]).any(is_set_from_the_binding));
    Ok(receiving.map(|container| text(&container["name"])).collect())
}

/// Returns the UUID of the slot's GPU.
async fn ensure_holder(
    shared: &Arc<Shared>,
    bind: &Bind,
    slot: u8,
    source: &GpuSource,
) -> Result<String, String> {
    let namespace = &shared.config.system_namespace;
    let name = format!("GPU holder {namespace}/{}", holder_name(shared, &bind.node, slot));
    let (mut wait, mut created_at) = (Wait::new(), None::<Instant>);
    let problem = loop {
        let seen = shared.state.lock().holder_state(&bind.node, slot);
        match seen {
            Some(HolderState::Holding(uuid)) if stamp(shared, bind, slot).await => return Ok(uuid),
            Some(HolderState::Failing(problem) | HolderState::Ended(problem)) => break problem,
            _ if wait.is_over() => break format!("it did not start within {TIMEOUT:?}"),
            None if created_at.is_none_or(|at| at.elapsed() > BETWEEN_CREATIONS) => {
                let _permit = shared.retries.acquire().await;
                shared.may_start(bind)?;
                // Another share of the slot may have made it meanwhile.
                if shared.state.lock().shares.holder(&bind.node, slot).is_some() {
                    continue;
                }
                match create_holder(shared, &bind.node, slot, source).await {
                    Err(error) if !error.is_transient() => {
                        break format!("cannot create it: {error}");
                    }
                    _ => created_at = Some(Instant::now()),
                }
            }
            _ => {}
        }
        wait.once_more(shared, bind, &name).await?;
    };
    shared.change(|state| state.back_off_shares(&bind.node));
    Err(format!("{name}: {problem}"))
}

/// Returns whether the holder is there to stay. Once in each term, this writes to it.
async fn stamp(shared: &Shared, bind: &Bind, slot: u8) -> bool {
    let uid = match shared.state.lock().shares.holder(&bind.node, slot) {
        Some(known) if known.decided.stamped_in == Some(bind.term) => return true,
        Some(known) => known.uid.clone(),
        None => return false,
    };
    let holder = pod_path(&shared.config.system_namespace, &holder_name(shared, &bind.node, slot));
    let patch = json!({"metadata": {"uid": uid, "annotations": {STAMP_ANNOTATION: timestamp()}}});
    let _permit = shared.binds.acquire().await;
    let written = shared.api.patch(&format!("{holder}/status"), "merge", &patch).await;
    let stays = written.is_ok_and(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let mut state = shared.state.lock();
    let known = state.shares.holder_mut(&bind.node, slot).filter(|own| stays && own.uid == uid);
    known.map(|own| own.decided.stamped_in = Some(bind.term)).is_some()
}

impl State {
    fn holder_state(&self, node: &str, slot: u8) -> Option<HolderState> {
        let known = self.shares.holder(node, slot)?;
        let report = self.pods.get(&known.uid).and_then(|tracked| tracked.wanted.as_ref());
        Some(match report.filter(|report| report.reason == UNSCHEDULABLE) {
            _ if self.has_released(known) => HolderState::Leaving,
            Some(report) => HolderState::Failing(report.message.clone()),
            None if self.shares.has_anothers_gpu(&known.holder) => HolderState::Failing(
                "another holder on its node has the same GPU, as with time slices".into(),
            ),
            None => known.holder.state.clone(),
        })
    }
}

struct Wait {
    began: Instant,
    is_reported: bool,
}

impl Wait {
    fn new() -> Self {
        Self { began: Instant::now(), is_reported: false }
    }

    fn is_over(&self) -> bool {
        self.began.elapsed() > TIMEOUT
    }

    /// An error says why the bind cannot go on.
    async fn once_more(
        &mut self,
        shared: &Arc<Shared>,
        bind: &Bind,
        what: &str,
    ) -> Result<(), String> {
        if !self.is_reported && self.began.elapsed() > QUIET_WAIT {
            self.is_reported = true;
            bind.report_wait(shared, format!("waiting for {what} on node {}", bind.node));
        }
        bind.pause(shared, POLL).await
    }
}
