//! The definitions of `MemberCluster` and `LogRequest`.

use serde_json::{Value, json};

use super::{AGE, anything, crd, described, list_of, map_of, object, text};
use crate::Kind;

pub(super) fn member() -> Value {
    let spec = json!({
        "kubeconfigSecret": described("A Secret in berth's namespace, with the key kubeconfig.", text()),
        "namespaces": described("Whose Tasks it takes; all by default.", list_of(text())),
    });
    let status = json!({"reachable": {"type": "boolean"}, "message": text(), "accelerators": anything(), "datasets": list_of(text()), "credits": anything()});
    let columns = [
        ("Reachable", "boolean", ".status.reachable"),
        ("Message", "string", ".status.message"),
        AGE,
    ];
    crd(Kind::MemberCluster, object(spec, &["kubeconfigSecret"]), object(status, &[]), &columns)
}

pub(super) fn log_request() -> Value {
    let spec = json!({"task": text(), "after": described("The time of the last line that has been read, by the pod's uid.", map_of(text()))});
    crd(Kind::LogRequest, object(spec, &["task"]), anything(), &[AGE])
}
