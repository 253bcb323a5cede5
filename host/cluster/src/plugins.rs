//! Plugins kept in the cluster, one immutable ConfigMap for each hash.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_sandbox::sha256_hex;
use serde_json::json;

use crate::api::{Api, ApiError, path};

/// What a ConfigMap holds.
const MAX_BYTES: usize = 1 << 20;
const KEY: &str = "plugin.wasm";

pub(crate) async fn push(api: &Api, namespace: &str, component: &[u8]) -> Result<String, ApiError> {
    let refuse = |message: String| Err(ApiError::Status { code: 400, message });
    if component.len() > MAX_BYTES {
        return refuse(format!(
            "the plugin has {} KiB, and a cluster stores up to 1024",
            component.len() >> 10
        ));
    }
    let sha256 = sha256_hex(component);
    let config_map = json!({
        "metadata": {"name": format!("plugin-{sha256}"), "labels": {"berth.dev/plugin": "true"}},
        "immutable": true,
        "binaryData": {KEY: STANDARD.encode(component)},
    });
    match api.create_in(namespace, &path("v1", namespace, "configmaps"), &config_map).await {
        Err(error) if error.code() != Some(409) => Err(error),
        Err(_) if fetch(api, namespace, &sha256).await?.as_deref() != Some(component) => {
            refuse(format!(
                "the ConfigMap {namespace}/plugin-{sha256} holds other bytes; delete it and push again"
            ))
        }
        _ => Ok(sha256),
    }
}

/// The bytes under this name, unchecked, if there are any.
pub(crate) async fn fetch(
    api: &Api,
    namespace: &str,
    sha256: &str,
) -> Result<Option<Vec<u8>>, ApiError> {
    match api.get(&format!("{}/plugin-{sha256}", path("v1", namespace, "configmaps"))).await {
        Ok(config_map) => {
            let encoded = config_map["binaryData"][KEY].as_str().unwrap_or_default();
            Ok(Some(STANDARD.decode(encoded).unwrap_or_default()))
        }
        Err(error) if error.code() == Some(404) => Ok(None),
        Err(error) => Err(error),
    }
}
