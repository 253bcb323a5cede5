//! The variables that stay the same throughout a review.

use berth_expressions::{Dialect, REQUEST_FIELDS, Value};
use berth_sdk::{Json, ObjectReview};
use serde_json::json;

/// What berth adds to Kubernetes' request.
const OWN_REQUEST_FIELDS: [&str; 4] = ["groups", "namespaceLabels", "user", "workload"];

pub struct Inputs {
    pub old_object: Value,
    pub request: Value,
    pub namespace: Value,
}

pub fn request_fields() -> Vec<&'static str> {
    [&REQUEST_FIELDS[..], &OWN_REQUEST_FIELDS].concat()
}

impl Inputs {
    pub fn of(review: &ObjectReview, dialect: Dialect) -> Self {
        let namespace = review.namespace_object();
        Self {
            old_object: Value::from_json(&review.old_object()),
            request: Value::from_json(&request(review, &namespace, dialect)),
            namespace: Value::from_json(&namespace),
        }
    }
}

fn request(review: &ObjectReview, namespace: &Json, dialect: Dialect) -> Json {
    let Json::Object(mut fields) = review.request() else { return Json::Null };
    fields.insert("namespace".into(), json!(review.namespace));
    if dialect == Dialect::Kubernetes {
        // There, `has(request.namespace)` is how a rule tells that a kind has namespaces.
        fields.retain(|_, value| value != "");
    }
    let labels = namespace["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    fields.insert("namespaceLabels".into(), labels.into());
    fields.insert("workload".into(), json!(review.workload));
    fields.insert("user".into(), json!(review.requester.name));
    fields.insert("groups".into(), json!(review.requester.groups));
    fields.into()
}
