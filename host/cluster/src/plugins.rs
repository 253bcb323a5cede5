//! Plugins kept in the cluster, in immutable ConfigMaps that are named for their hash.

use std::collections::BTreeMap;

use berth_objects::{Time, check_label};
use berth_policy_kinds::PluginRef;
use berth_sandbox::{Limits, LoadError};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use crate::api::{Api, ApiError, named, path_of};

/// What a ConfigMap holds. A part that is shorter is the last.
const PART_BYTES: usize = 1 << 20;
const MAX_PARTS: usize = Limits::PLUGIN_BYTES / PART_BYTES + 1;
const KEY: &str = "plugin.wasm";
const PUSHED_PREFIX: &str = "plugin-";

/// On the parts that berth deletes once they are unused. 0.1.0 promised to keep those that it pushed.
pub(crate) const COLLECT_LABEL: &str = "berth.dev/collect";
pub(crate) const UNUSED_SINCE: &str = "berth.dev/unused-since";

/// Of its first part. `None` for a plugin that is not kept here.
pub(crate) fn name(reference: &PluginRef) -> Option<String> {
    match reference {
        PluginRef::Pushed(sha256) => Some(format!("{PUSHED_PREFIX}{sha256}")),
        PluginRef::Bundled { name, pin: Some(pin) } => {
            check_label("", name).ok().map(|()| format!("pinned-{name}-{pin}"))
        }
        _ => None,
    }
}

/// That of the pushed plugin which a ConfigMap is a part of.
pub(crate) fn hash_in(name: &str) -> Option<&str> {
    name.strip_prefix(PUSHED_PREFIX)?.split('-').next()
}

/// `None` takes the mark away.
pub(crate) async fn mark_unused(
    api: &Api,
    namespace: &str,
    name: &str,
    since: Option<Time>,
) -> Result<(), ApiError> {
    let patch = json!({"metadata": {"annotations": {UNUSED_SINCE: since}}});
    api.patch(&path_of::<ConfigMap>(namespace, name), "merge", &patch).await.map(drop)
}

fn part(name: &str, index: usize) -> String {
    if index == 0 { name.into() } else { format!("{name}-{index}") }
}

pub(crate) async fn push(
    api: &Api,
    namespace: &str,
    name: &str,
    component: &[u8],
) -> Result<(), ApiError> {
    let refuse = |message: String| Err(ApiError::Status { code: 400, message });
    if component.len() > Limits::PLUGIN_BYTES {
        return refuse(LoadError::TooLarge.to_string());
    }
    let mut labels = BTreeMap::from([("berth.dev/plugin".into(), "true".into())]);
    labels.extend(hash_in(name).map(|_| (COLLECT_LABEL.into(), "true".into())));
    let mut unrenewed = None;
    // The first part goes last, so that no reader finds only some.
    for index in (0..=component.len() / PART_BYTES).rev() {
        let bytes = component.chunks(PART_BYTES).nth(index).unwrap_or_default();
        let mut config_map = ConfigMap {
            metadata: named(namespace, &part(name, index)),
            immutable: Some(true),
            binary_data: Some([(KEY.into(), ByteString(bytes.to_vec()))].into()),
            data: None,
        };
        config_map.metadata.labels = Some(labels.clone());
        match api.post_with_namespace(&config_map).await {
            Ok(_) => {}
            Err(error) if error.code() == Some(409) => {
                unrenewed = mark_unused(api, namespace, &part(name, index), None).await.err();
            }
            Err(error) => return Err(error),
        }
    }
    // A push needed no right to patch in 0.1.0, and the bytes are there.
    if let Some(error) = unrenewed {
        tracing::warn!(
            "it is stored already, and is deleted when its time is up unless a policy names it; to restart that time failed: {error}"
        );
    }
    if fetch(api, namespace, name).await?.as_deref() == Some(component) {
        Ok(())
    } else {
        refuse(format!(
            "the ConfigMap {namespace}/{name} holds other bytes; delete it and push again"
        ))
    }
}

/// The bytes under this name, unchecked, if there are any.
pub(crate) async fn fetch(
    api: &Api,
    namespace: &str,
    name: &str,
) -> Result<Option<Vec<u8>>, ApiError> {
    let mut component = Vec::new();
    for index in 0..MAX_PARTS {
        let Some(config_map) = api.find::<ConfigMap>(namespace, &part(name, index)).await? else {
            return Ok(None);
        };
        component.extend(
            config_map.binary_data.and_then(|mut all| all.remove(KEY)).unwrap_or_default().0,
        );
        if component.len() < (index + 1) * PART_BYTES {
            break;
        }
    }
    Ok(Some(component))
}
