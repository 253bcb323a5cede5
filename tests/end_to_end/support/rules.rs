//! Policies for any kind, and objects for them to judge.

use super::{Edit, Value, json, own_kind, policy};

/// Each kind is `Kind` or `Kind.group`.
pub fn for_kinds(policy: Value, kinds: &[&str]) -> Value {
    let rule = |name: &&str| {
        let (kind, group) = name.split_once('.').unwrap_or((name, ""));
        json!({"group": group, "kind": kind})
    };
    policy.with("spec.match.kinds", Value::from_iter(kinds.iter().map(rule)))
}

/// Its message is its name.
pub fn rule(name: &str, kinds: &[&str], expression: &str) -> Value {
    for_kinds(
        policy(name, "cel", json!({"validate": [{"expression": expression, "message": name}]})),
        kinds,
    )
}

pub fn no_balancers() -> Value {
    rule("no-balancers", &["Service"], "object.spec.type != 'LoadBalancer'")
}

pub fn exception(name: &str, policy: &str, object: &str, expires: &str) -> Value {
    let (kind, object) = object.split_once('/').unwrap();
    let spec = json!({"policies": [policy], "namespace": "default", "objects": [{"kind": kind, "name": object}], "expires": expires});
    own_kind("PolicyException", name, spec)
}

pub fn service(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}})
}

pub fn balancer(name: &str) -> Value {
    service(name).with("spec.type", "LoadBalancer")
}

pub fn deployment(name: &str) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "nginx:1"}]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

pub fn privileged(workload: Value) -> Value {
    workload.with("spec.template.spec.containers.0.securityContext.privileged", true)
}

pub fn mirror() -> Value {
    policy("mirror", "mirror", json!({"registries": {"docker.io": "mirror.example/hub"}}))
}

pub const MIRRORED: &str = "mirror.example/hub/library/nginx:1";

/// A policy that applies this merge patch.
pub fn patching(name: &str, patch: &str) -> Value {
    policy(name, "cel", json!({"mutate": [{"expression": patch}]}))
}

pub fn of_team(policy: Value, namespace: &str) -> Value {
    policy.with("kind", "Policy").with("metadata.namespace", namespace)
}

/// A definition that keeps whatever its objects have.
pub fn open_crd(group: &str, kind: &str, plural: &str, scope: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1alpha2", "served": true, "storage": true, "schema": schema});
    let spec = json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")}, "spec": spec})
}
