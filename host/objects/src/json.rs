//! Single fields of an object that has already been checked, where absent means empty.

use serde_json::Value;

pub fn text(json: &Value) -> String {
    json.as_str().unwrap_or_default().to_owned()
}

/// `None` for empty text, which Kubernetes takes as not set.
pub fn given(json: &Value) -> Option<String> {
    Some(text(json)).filter(|text| !text.is_empty())
}

pub fn items(json: &Value) -> impl Iterator<Item = &Value> + Clone {
    json.as_array().into_iter().flatten()
}
