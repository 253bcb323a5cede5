//! Binds a pod's waiting claims, or has their volumes provisioned, before the pod itself is bound.

use std::time::{Duration, Instant};

use berth_engine::ClaimBinding;
use berth_objects::storage::SELECTED_NODE_ANNOTATION;
use serde_json::{Value, json};

use super::Shared;
use super::binder::Bind;
use crate::api::{ApiError, path};

/// As long as kube-scheduler waits.
const TIMEOUT: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(100);

pub(super) async fn bind_all(shared: &Shared, bind: &Bind) -> Result<(), String> {
    for claim in &bind.claims {
        shared.may_start(bind)?;
        ask_for(shared, claim).await.map_err(|error| format!("claim {}: {error}", claim.claim))?;
    }
    let (began, mut was_selected) = (Instant::now(), vec![false; bind.claims.len()]);
    while !are_bound(shared, bind, &mut was_selected)? {
        if began.elapsed() > TIMEOUT {
            return Err(format!("its claims were not bound within {TIMEOUT:?}"));
        }
        tokio::time::sleep(POLL).await;
        shared.may_start(bind)?;
    }
    Ok(())
}

/// Each write names the version that was just checked, so a rival's claim is never overwritten.
async fn ask_for(shared: &Shared, binding: &ClaimBinding) -> Result<(), ApiError> {
    let (namespace, name) = binding.claim.split_once('/').unwrap_or_default();
    let path = match &binding.volume {
        Some(volume) => format!("{}/{volume}", path("v1", "", "persistentvolumes")),
        None => format!("{}/{name}", path("v1", namespace, "persistentvolumeclaims")),
    };
    let object = shared.api.get(&path).await?;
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
        return Err(ApiError::Status {
            code: 409,
            message: "another scheduler got there first".into(),
        });
    }
    patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
    shared.api.patch(&path, "merge", &patch).await.map(drop)
}

fn are_bound(shared: &Shared, bind: &Bind, was_selected: &mut [bool]) -> Result<bool, String> {
    let state = shared.state.lock();
    let inventory = state.scheduler.engine.inventory();
    let (storage, node) =
        (inventory.storage(), inventory.id_of(&bind.node).and_then(|id| inventory.get(id)));
    let mut are_all_bound = true;
    for (ClaimBinding { claim: key, volume: wanted, .. }, was_selected) in
        bind.claims.iter().zip(was_selected)
    {
        let fail = |problem: &str| Err(format!("claim {key} {problem}"));
        let Some(claim) = storage.claims.get(key) else { return fail("was deleted") };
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
            None if *was_selected && !is_selected => return fail("could not be provisioned there"),
            None if wanted.as_ref().is_some_and(|name| !storage.volumes.contains_key(name)) => {
                return fail("lost the volume that was chosen for it");
            }
            None => are_all_bound = false,
        }
        *was_selected |= is_selected;
    }
    Ok(are_all_bound)
}
