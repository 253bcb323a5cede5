//! Binds a pod's waiting claims, or has their volumes provisioned, before the pod itself is bound.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::ClaimBinding;
use berth_objects::storage::SELECTED_NODE_ANNOTATION;
use k8s_openapi::api::core::v1::{
    ObjectReference, PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::Shared;
use super::bind::Bind;
use crate::api::{ApiError, named};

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
        bind.pause(shared, POLL).await?;
    }
    Ok(())
}

fn report_wait(shared: &Arc<Shared>, bind: &Bind) {
    let claims: Vec<&str> = bind.claims.iter().map(|each| each.claim.as_str()).collect();
    let message = format!("waiting for the volumes of {} on node {}", claims.join(", "), bind.node);
    bind.report_wait(shared, message);
}

/// The node that a claim's volume is to be provisioned for.
fn selected_node(claim: &PersistentVolumeClaim) -> Option<&String> {
    claim.metadata.annotations.as_ref()?.get(SELECTED_NODE_ANNOTATION)
}

async fn require_still_asked(shared: &Shared, binding: &ClaimBinding) -> Result<(), String> {
    let _permit = shared.retries.acquire().await;
    let (namespace, name) = binding.claim.split_once('/').unwrap_or_default();
    let stands = match &binding.volume {
        Some(volume) => shared.api.read::<PersistentVolume>("", volume).await.map(|stored| {
            stored.spec.and_then(|spec| spec.claim_ref?.uid).as_ref() == Some(&binding.claim_uid)
        }),
        None => shared
            .api
            .read(namespace, name)
            .await
            .map(|claim| selected_node(&claim) == Some(&binding.node)),
    };
    if stands.unwrap_or(true) {
        Ok(())
    } else {
        Err(format!("claim {} {TURNED_DOWN}", binding.claim))
    }
}

/// Each write names the version that was just checked, so a rival's claim is never overwritten.
async fn ask_for(shared: &Shared, bind: &Bind, binding: &ClaimBinding) -> Result<(), String> {
    let (namespace, name) = binding.claim.split_once('/').unwrap_or_default();
    let failed = |error: ApiError| format!("claim {}: {error}", binding.claim);
    let require_free = |is_free: bool| {
        is_free
            .then_some(())
            .ok_or_else(|| format!("claim {}: another scheduler got there first", binding.claim))?;
        shared.may_start(bind)
    };
    let _permit = shared.binds.acquire().await;
    let Some(volume) = &binding.volume else {
        let claim = shared.api.read(namespace, name).await.map_err(failed)?;
        require_free(selected_node(&claim).is_none_or(|node| *node == binding.node))?;
        let metadata = ObjectMeta {
            resource_version: claim.metadata.resource_version,
            annotations: Some([(SELECTED_NODE_ANNOTATION.into(), binding.node.clone())].into()),
            ..named(namespace, name)
        };
        let request = PersistentVolumeClaim { metadata, ..Default::default() };
        return shared.api.merge(&request).await.map(drop).map_err(failed);
    };
    let stored: PersistentVolume = shared.api.read("", volume).await.map_err(failed)?;
    let holder = stored.spec.and_then(|spec| spec.claim_ref);
    require_free(holder.as_ref().is_none_or(|holder| {
        let parts = [
            (&holder.namespace, namespace),
            (&holder.name, name),
            (&holder.uid, &binding.claim_uid),
        ];
        parts.iter().all(|(stored, own)| stored.as_deref().is_none_or(|stored| stored == *own))
    }))?;
    let metadata = ObjectMeta {
        resource_version: stored.metadata.resource_version,
        annotations: holder
            .is_none()
            .then(|| [("pv.kubernetes.io/bound-by-controller".into(), "yes".into())].into()),
        ..named("", volume)
    };
    let claim_ref = Some(ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("PersistentVolumeClaim".into()),
        namespace: Some(namespace.into()),
        name: Some(name.into()),
        uid: Some(binding.claim_uid.clone()),
        ..ObjectReference::default()
    });
    let spec = Some(PersistentVolumeSpec { claim_ref, ..Default::default() });
    shared
        .api
        .merge(&PersistentVolume { metadata, spec, status: None })
        .await
        .map(drop)
        .map_err(failed)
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
