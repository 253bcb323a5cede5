//! The API's description, which has both kinds of daemon's routes.

use serde_json::Value;

/// With the operations that have the tag `local`, or `cluster`.
pub fn openapi(tag: &str) -> Value {
    let mut document: Value =
        serde_saphyr::from_str(include_str!("../openapi.yaml")).unwrap_or_default();
    let is_served =
        |operation: &Value| berth_objects::json::items(&operation["tags"]).any(|own| own == tag);
    if let Some(paths) = document["paths"].as_object_mut() {
        paths.retain(|_, path| path.as_object().is_some_and(|all| all.values().any(is_served)));
    }
    document
}
