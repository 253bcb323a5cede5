//! A request as the hooks for any kind, and match conditions, see it.

use std::borrow::Cow;

use berth_objects::{group_and_version, usual_plural};
use berth_policy_kinds::Operation;
use berth_sandbox::contract::objects::{self, ObjectReview};
use serde_json::{Value, json};

use crate::cluster_state::Namespace;
use crate::{Admission, Admitted, review};

pub(crate) fn review(
    admission: &Admission,
    namespace: &Namespace,
    admitted: &Admitted,
) -> ObjectReview {
    let [object, old] = objects(admitted);
    let namespace_object = admitted.request.is_namespaced.then(|| {
        json!({"metadata": {"name": admitted.namespace(), "labels": namespace.labels, "annotations": namespace.annotations}})
    });
    ObjectReview {
        context: review::context(admission, &admitted.view.metadata),
        operation: match admitted.request.operation {
            Operation::Create => objects::Operation::Create,
            Operation::Update => objects::Operation::Update,
            Operation::Delete => objects::Operation::Delete,
        },
        group: admitted.request.group.clone(),
        kind: admitted.request.kind.clone(),
        namespace: admitted.namespace().to_owned(),
        name: admitted.view.metadata.name_or_prefix().to_owned(),
        workload: admitted.workload(),
        object_json: object.to_string(),
        old_object_json: old.to_string(),
        namespace_json: namespace_object.unwrap_or_default().to_string(),
        request_json: request(admission, admitted).to_string(),
        requester: review::requester(admission),
        dry_run: admission.dry_run,
    }
}

/// Kubernetes' `object` and `oldObject`.
pub(crate) fn objects(admitted: &Admitted) -> [&Value; 2] {
    match admitted.request.operation {
        Operation::Delete => [&Value::Null, &admitted.object],
        _ => [&admitted.object, &admitted.request.old],
    }
}

/// The AdmissionRequest that the API server sent, or else the one that it would send.
pub(crate) fn request<'a>(admission: &Admission, admitted: &'a Admitted) -> Cow<'a, Value> {
    let own = &admitted.request;
    if !own.details.is_null() {
        return Cow::Borrowed(&own.details);
    }
    let version = group_and_version(admitted.object["apiVersion"].as_str().unwrap_or("v1")).1;
    let kind = json!({"group": own.group, "version": version, "kind": own.kind});
    let resource =
        json!({"group": own.group, "version": version, "resource": usual_plural(&own.kind)});
    let mut request = json!({
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "name": admitted.view.metadata.name,
        "operation": own.operation,
        "userInfo": {"username": admission.requester.name, "groups": admission.requester.groups},
        // A preview stands for the real request.
        "dryRun": false,
    });
    if own.is_namespaced {
        request["namespace"] = admitted.namespace().into();
    }
    Cow::Owned(request)
}
