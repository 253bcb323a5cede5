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

/// Milliseconds since 1970, or 0.
pub fn time(json: &Value) -> berth_engine::Timestamp {
    json.as_str()
        .and_then(|text| text.parse::<jiff::Timestamp>().ok())
        .map_or(0, |at| at.as_millisecond().max(0) as u64)
}

/// Leaves a value that is no list for the pod's check to report.
pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Null => *list = vec![item].into(),
        Value::Array(items) => items.push(item),
        _ => {}
    }
}
