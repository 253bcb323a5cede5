//! The taint that keeps other schedulers' pods off a booked node.

use berth_objects::RESERVED_TAINT;
use berth_objects::json::items;
use serde_json::{Value, json};

/// A JSON patch for a node with these taints, unless they are right. It fails if they have changed since.
pub(crate) fn patch(taints: &Value, is_booked: bool) -> Option<Value> {
    let is_own = |taint: &&Value| taint["key"] == RESERVED_TAINT;
    if items(taints).any(|taint| is_own(&taint)) == is_booked {
        return None;
    }
    let mut wanted = Vec::from_iter(items(taints).filter(|taint| !is_own(taint)).cloned());
    wanted.extend(is_booked.then(|| json!({"key": RESERVED_TAINT, "effect": "NoSchedule"})));
    Some(json!([
        {"op": "test", "path": "/spec/taints", "value": taints},
        {"op": "add", "path": "/spec/taints", "value": wanted},
    ]))
}
