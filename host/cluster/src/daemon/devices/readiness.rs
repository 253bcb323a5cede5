//! Waits for devices that their driver must first attach or set up: binding conditions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::DeviceClaim;

use crate::daemon::Shared;
use crate::daemon::bind::Bind;

/// As long as kube-scheduler waits.
const TIMEOUT: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(100);

/// The watch must have shown the pod's allocations.
pub(in crate::daemon) async fn wait_until_ready(
    shared: &Arc<Shared>,
    bind: &Bind,
) -> Result<(), String> {
    let began = Instant::now();
    let mut reported = None;
    while let Some(device) = first_unready(shared, bind)? {
        if began.elapsed() > TIMEOUT {
            return Err(format!("device {device} was not ready within {TIMEOUT:?}"));
        }
        if reported.as_ref() != Some(&device) {
            bind.report_wait(shared, format!("waiting for device {device} on node {}", bind.node));
            reported = Some(device);
        }
        bind.pause(shared, POLL).await?;
    }
    Ok(())
}

fn first_unready(shared: &Shared, bind: &Bind) -> Result<Option<String>, String> {
    let mut unready = None;
    for (key, planned) in &bind.assignment.devices {
        let claim = shared.state.lock().device_state().claims.get(key).cloned();
        let is_kept = |own: &Arc<DeviceClaim>| {
            own.allocation.as_ref().is_some_and(|stored| stored.has_same_devices(planned))
                && own.consumers.contains(&bind.assignment.pod.uid)
        };
        let claim = claim
            .filter(is_kept)
            .ok_or_else(|| format!("resourceclaim {key} has lost its devices"))?;
        for grant in planned.grants.iter().filter(|grant| !grant.conditions.ready.is_empty()) {
            let device = grant.device_name();
            let holds = |condition: &&String| {
                claim
                    .true_conditions
                    .iter()
                    .any(|(own, holding)| *own == device && holding == *condition)
            };
            if let Some(failure) = grant.conditions.failed.iter().find(holds) {
                return Err(format!("device {device} reports {failure}"));
            }
            if !grant.conditions.ready.iter().all(|condition| holds(&condition)) {
                unready.get_or_insert(device);
            }
        }
    }
    Ok(unready)
}
