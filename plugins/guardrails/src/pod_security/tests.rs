//! The wording of each fault. An end-to-end test compares the verdicts with an API server's.

use serde_json::{Value, json};

use super::{Level, faults};

/// A pod that meets both levels, and then has one value written at a dotted path.
fn hardened_with(path: &str, value: Value) -> Value {
    let mut pod = json!({"spec": {
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{"name": "app", "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
        }}],
    }});
    let mut place = &mut pod;
    for step in path.split('.') {
        place = match step {
            "app" => &mut place["spec"]["containers"][0],
            field => &mut place[field],
        };
    }
    *place = value;
    pod
}

#[test]
fn both_levels_name_each_way_to_the_node() {
    let cases = [
        ("spec.hostPID", json!(true), "pod: set hostPID to false"),
        (
            "spec.securityContext.windowsOptions.hostProcess",
            json!(true),
            "pod: set securityContext.windowsOptions.hostProcess to false",
        ),
        (
            "spec.securityContext.sysctls",
            json!([{"name": "net.ipv4.tcp_rmem"}, {"name": "kernel.msgmax"}]),
            r#"pod: remove "kernel.msgmax" from securityContext.sysctls"#,
        ),
        (
            "spec.securityContext.seLinuxOptions",
            json!({"type": "container_engine_t", "level": "s0", "role": "admin_r"}),
            "pod: remove securityContext.seLinuxOptions.role",
        ),
        (
            "spec.securityContext.seccompProfile.type",
            json!("Unconfined"),
            "pod: set securityContext.seccompProfile.type to RuntimeDefault or Localhost",
        ),
        (
            "spec.volumes",
            json!([{"name": "root", "hostPath": {"path": "/"}}]),
            r#"volume "root": replace hostPath by a type such as persistentVolumeClaim"#,
        ),
        (
            "metadata.annotations",
            json!({"container.apparmor.security.beta.kubernetes.io/app": "unconfined"}),
            "pod: set the annotation container.apparmor.security.beta.kubernetes.io/app to \
             runtime/default or localhost/NAME",
        ),
        (
            "app.ports",
            json!([{"containerPort": 80, "hostPort": 0}, {"containerPort": 81, "hostPort": 8081}]),
            r#"container "app": remove hostPort 8081 from ports"#,
        ),
        (
            "app.lifecycle.preStop.httpGet.host",
            json!("other.example"),
            r#"container "app": remove lifecycle.preStop.httpGet.host "other.example""#,
        ),
        (
            "app.securityContext.procMount",
            json!("Unmasked"),
            r#"container "app": set securityContext.procMount to Default"#,
        ),
        (
            "app.securityContext.capabilities.add",
            json!(["NET_BIND_SERVICE", "SYS_ADMIN"]),
            r#"container "app": remove "SYS_ADMIN" from securityContext.capabilities.add"#,
        ),
    ];
    for (path, value, fault) in cases {
        let pod = hardened_with(path, value);
        assert_eq!(faults(&pod, Level::Baseline), [fault]);
        assert_eq!(faults(&pod, Level::Restricted), [fault]);
    }
}

#[test]
fn only_the_restricted_level_refuses_these() {
    let cases = [
        (
            "spec.volumes",
            json!([{"name": "data", "nfs": {}}]),
            r#"volume "data": replace nfs by a type such as persistentVolumeClaim"#,
        ),
        (
            "spec.securityContext.runAsUser",
            json!(0),
            "pod: set securityContext.runAsUser to a user other than 0",
        ),
        (
            "app.securityContext.runAsNonRoot",
            json!(false),
            r#"container "app": set securityContext.runAsNonRoot to true"#,
        ),
        (
            "spec.securityContext.runAsNonRoot",
            Value::Null,
            r#"container "app": set securityContext.runAsNonRoot to true, here or in the pod"#,
        ),
        (
            "app.securityContext.capabilities.add",
            json!(["CHOWN"]),
            r#"container "app": remove "CHOWN" from securityContext.capabilities.add"#,
        ),
    ];
    for (path, value, fault) in cases {
        let pod = hardened_with(path, value);
        assert!(faults(&pod, Level::Baseline).is_empty(), "{path}");
        assert_eq!(faults(&pod, Level::Restricted), [fault]);
    }
}

#[test]
fn a_manifest_is_judged_as_if_it_had_the_api_servers_defaults() {
    let sourceless = hardened_with("spec.volumes", json!([{"name": "scratch", "nfs": null}]));
    assert!(faults(&sourceless, Level::Restricted).is_empty());

    let mut on_host = hardened_with("app.ports", json!([{"containerPort": 80}]));
    on_host["spec"]["hostNetwork"] = true.into();
    assert_eq!(
        faults(&on_host, Level::Baseline),
        ["pod: set hostNetwork to false", r#"container "app": remove hostPort 80 from ports"#]
    );
}

#[test]
fn containers_of_every_list_share_a_fault() {
    let pod = json!({"spec": {
        "initContainers": [{"name": "setup"}],
        "containers": [{"name": "app"}],
        "ephemeralContainers": [{"name": "debug"}],
    }});
    let found = faults(&pod, Level::Restricted);
    assert_eq!(found.len(), 4);
    for fault in found {
        assert!(fault.starts_with(r#"containers "setup", "app", "debug": set "#), "{fault}");
    }
}

#[test]
fn a_windows_pod_needs_no_linux_fields() {
    let pod = json!({"spec": {
        "os": {"name": "windows"},
        "securityContext": {"runAsNonRoot": true},
        "containers": [{"name": "app"}],
    }});
    assert!(faults(&pod, Level::Restricted).is_empty());
}

#[test]
fn values_of_the_wrong_type_meet_no_requirement() {
    let pod = json!({"metadata": 1, "spec": {"volumes": [1], "containers": [[], "app"]}});
    assert!(faults(&pod, Level::Baseline).is_empty());
    assert_eq!(faults(&pod, Level::Restricted).len(), 4);
}
