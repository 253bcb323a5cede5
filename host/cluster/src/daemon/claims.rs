//! Binds a pod's waiting claims, or has their volumes provisioned, before the pod itself is bound.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::ClaimBinding;
use berth_objects::storage::SELECTED_NODE_ANNOTATION;
use serde_json::{Value, json};

use super::Shared;
use super::binder::{Bind, LEASE_LOST};
use super::reporter::{self, Report};
use crate::api::{ApiError, path};

/// As long as kube-scheduler waits.
const TIMEOUT: Duration = Duration::from_secs(600);
const LOOK_AGAIN: Duration = Duration::from_secs(2);
const TURNED_DOWN: &str = "could not get its volume there";
const POLL: Duration = Duration::from_millis(100);

pub(super) async fn bind_all(shared: &Arc<Shared>, bind: &Bind) -> Result<(), String> {
    for claim in &bind.claims {
        ask_for(shared, bind, claim).await?;
    }
    let (began, mut was_selected) = (Instant::now(), vec![false; bind.claims.len()]);
    let mut looked_at = began;
    while !are_bound(shared, bind, &mut was_selected)? {
        if began.elapsed() > TIMEOUT {
            return Err(format!("its claims were not bound within {TIMEOUT:?}"));
        }
        // A request can be made and turned down between two looks at the watch's copy.
        if looked_at.elapsed() > LOOK_AGAIN {
            report_wait(shared, bind);
            let unseen =
                bind.claims.iter().zip(&was_selected).filter(|(_, was_selected)| !**was_selected);
            for (claim, _) in unseen {
                require_still_asked(shared, claim).await?;
            }
            looked_at = Instant::now();
        }
        tokio::time::sleep(POLL).await;
        shared.may_start(bind)?;
        // The request stands, so the next leader can take up the wait.
        if shared.state.lock().stopping {
            return Err(LEASE_LOST.into());
        }
    }
    Ok(())
}

fn report_wait(shared: &Arc<Shared>, bind: &Bind) {
    let claims: Vec<&str> = bind.claims.iter().map(|each| each.claim.as_str()).collect();
    let message = format!("waiting for the volumes of {} on node {}", claims.join(", "), bind.node);
    let (mut state, uid) = (shared.state.lock(), &bind.assignment.pod.uid);
    if let Some(tracked) = state.pods.get_mut(uid).filter(|tracked| tracked.assumed.is_some()) {
        tracked.wanted = Some(Report::waiting(message));
        reporter::reconcile(shared, &mut state, uid);
    }
}

/// The object that holds the request: the chosen volume, or else the claim.
fn holder_path(binding: &ClaimBinding) -> String {
    let (namespace, name) = binding.claim.split_once('/').unwrap_or_default();
    match &binding.volume {
        Some(volume) => format!("{}/{volume}", path("v1", "", "persistentvolumes")),
        None => format!("{}/{name}", path("v1", namespace, "persistentvolumeclaims")),
    }
}

async fn require_still_asked(shared: &Shared, binding: &ClaimBinding) -> Result<(), String> {
    let _permit = shared.retries.acquire().await;
    let Ok(object) = shared.api.get(&holder_path(binding)).await else { return Ok(()) };
    let stands = match binding.volume {
        Some(_) => object["spec"]["claimRef"]["uid"] == *binding.claim_uid,
        None => object["metadata"]["annotations"][SELECTED_NODE_ANNOTATION] == *binding.node,
    };
    if stands { Ok(()) } else { Err(format!("claim {} {TURNED_DOWN}", binding.claim)) }
}

/// Each write names the version that was just checked, so a rival's claim is never overwritten.
async fn ask_for(shared: &Shared, bind: &Bind, binding: &ClaimBinding) -> Result<(), String> {
    let (namespace, name) = binding.claim.split_once('/').unwrap_or_default();
    let (path, failed) =
        (holder_path(binding), |error: ApiError| format!("claim {}: {error}", binding.claim));
    let _permit = shared.binds.acquire().await;
    let object = shared.api.get(&path).await.map_err(failed)?;
    let is_absent_or = |field: &Value, own: &str| field.is_null() || field == own;
    let (is_free, mut patch) = if binding.volume.is_some() {
        let holder = &object["spec"]["claimRef"];
        let claim = json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": binding.claim_uid,
        });
        let mut patch = json!({"spec": {"claimRef": claim}});
        if holder.is_null() {
            patch["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"] = "yes".into();
        }
        let parts = [("namespace", namespace), ("name", name), ("uid", &binding.claim_uid)];
        (parts.iter().all(|(field, own)| is_absent_or(&holder[field], own)), patch)
    } else {
        let is_free = is_absent_or(
            &object["metadata"]["annotations"][SELECTED_NODE_ANNOTATION],
            &binding.node,
        );
        (is_free, json!({"metadata": {"annotations": {SELECTED_NODE_ANNOTATION: binding.node}}}))
    };
    if !is_free {
        return Err(format!("claim {}: another scheduler got there first", binding.claim));
    }
    patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
    shared.may_start(bind)?;
    shared.api.patch(&path, "merge", &patch).await.map(drop).map_err(failed)
}

fn are_bound(shared: &Shared, bind: &Bind, was_selected: &mut [bool]) -> Result<bool, String> {
    let state = shared.state.lock();
    let inventory = state.scheduler.engine().inventory();
    let (storage, node) =
        (inventory.storage(), inventory.id_of(&bind.node).and_then(|id| inventory.get(id)));
    let mut are_all_bound = true;
    for (ClaimBinding { claim: key, claim_uid, volume: wanted, .. }, was_selected) in
        bind.claims.iter().zip(was_selected)
    {
        let fail = |problem: &str| Err(format!("claim {key} {problem}"));
        let Some(claim) = storage.claims.get(key).filter(|claim| claim.uid == *claim_uid) else {
            return fail("was deleted");
        };
        let volume = claim
            .volume
            .as_ref()
            .filter(|_| claim.bound)
            .and_then(|name| storage.volumes.get(name));
        let is_selected = claim.selected_node.as_ref() == Some(&bind.node);
        match volume {
            Some(volume) if node.is_some_and(|on| volume.reaches(&on.node)) => {}
            Some(_) => return fail("got a volume that the node cannot reach"),
            // This is how a provisioner asks for another node.
            None if *was_selected && !is_selected => return fail(TURNED_DOWN),
            None if wanted.as_ref().is_some_and(|name| !storage.volumes.contains_key(name)) => {
                return fail("lost the volume that was chosen for it");
            }
            None => are_all_bound = false,
        }
        *was_selected |= is_selected;
    }
    Ok(are_all_bound)
}
