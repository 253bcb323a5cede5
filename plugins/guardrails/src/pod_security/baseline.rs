//! The baseline level, which shuts the known ways from a pod to its node.

use serde_json::Value;

use super::{Faults, Pod, Subject, items, text};

const CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const SELINUX_TYPES: [&str; 4] =
    ["container_t", "container_init_t", "container_kvm_t", "container_engine_t"];
const SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
const APPARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";

/// The checks that both levels make.
pub fn check_common<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    check_privilege(pod, faults);
    check_host_namespaces(pod, faults);
    check_host_ports(pod, faults);
    check_handler_hosts(pod, faults);
    check_profiles(pod, "appArmorProfile", faults);
    check_apparmor_annotations(pod, faults);
    check_selinux(pod, faults);
    check_proc_mounts(pod, faults);
    check_sysctls(pod, faults);
}

/// The checks that the restricted level replaces by stricter ones.
pub fn check_replaceable<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    check_added_capabilities(pod, &CAPABILITIES, faults);
    check_profiles(pod, "seccompProfile", faults);
    for (subject, volume) in pod.volumes() {
        if !volume["hostPath"].is_null() {
            faults.add(subject, "replace hostPath by a type such as persistentVolumeClaim");
        }
    }
}

fn check_privilege<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    for (subject, context) in pod.container_contexts() {
        if context["privileged"] == true {
            faults.add(subject, "set securityContext.privileged to false");
        }
    }
    for (subject, context) in pod.all_contexts() {
        if context["windowsOptions"]["hostProcess"] == true {
            faults.add(subject, "set securityContext.windowsOptions.hostProcess to false");
        }
    }
}

fn check_host_namespaces<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    for field in ["hostNetwork", "hostPID", "hostIPC"] {
        if pod.spec[field] == true {
            faults.add(Subject::Pod, format!("set {field} to false"));
        }
    }
}

fn check_host_ports<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    let number = |port: &Value| port.as_i64().filter(|number| *number != 0);
    for (subject, container) in &pod.containers {
        for port in items(&container["ports"]) {
            let mut host_port = number(&port["hostPort"]);
            // The API server fills this in for a pod, but a manifest or a template lacks it.
            if host_port.is_none() && pod.spec["hostNetwork"] == true {
                host_port = number(&port["containerPort"]);
            }
            if let Some(host_port) = host_port {
                faults.add(*subject, format!("remove hostPort {host_port} from ports"));
            }
        }
    }
}

/// The kubelet makes these calls from the node's network, so they may go only to the pod itself.
fn check_handler_hosts<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    for (subject, container) in &pod.containers {
        let handlers = [
            ("livenessProbe", &container["livenessProbe"]),
            ("readinessProbe", &container["readinessProbe"]),
            ("startupProbe", &container["startupProbe"]),
            ("lifecycle.postStart", &container["lifecycle"]["postStart"]),
            ("lifecycle.preStop", &container["lifecycle"]["preStop"]),
        ];
        for (field, handler) in handlers {
            for action in ["httpGet", "tcpSocket"] {
                let host = text(&handler[action]["host"]);
                if !host.is_empty() {
                    faults.add(*subject, format!("remove {field}.{action}.host {host:?}"));
                }
            }
        }
    }
}

/// A seccomp or AppArmor profile that is written must confine the container.
pub fn check_profiles<'a>(pod: &Pod<'a>, field: &str, faults: &mut Faults<'a>) {
    for (subject, context) in pod.all_contexts() {
        let profile = &context[field];
        if !profile.is_null() && !["RuntimeDefault", "Localhost"].contains(&text(&profile["type"]))
        {
            let remedy = format!("set securityContext.{field}.type to RuntimeDefault or Localhost");
            faults.add(subject, remedy);
        }
    }
}

fn check_apparmor_annotations<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    for (key, profile) in pod.annotations.as_object().into_iter().flatten() {
        let profile = text(profile);
        let is_confined =
            profile.is_empty() || profile == "runtime/default" || profile.starts_with("localhost/");
        if key.starts_with(APPARMOR_ANNOTATION) && !is_confined {
            let remedy = format!("set the annotation {key} to runtime/default or localhost/NAME");
            faults.add(Subject::Pod, remedy);
        }
    }
}

fn check_selinux<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    for (subject, context) in pod.all_contexts() {
        let options = &context["seLinuxOptions"];
        let written_type = text(&options["type"]);
        if !written_type.is_empty() && !SELINUX_TYPES.contains(&written_type) {
            let allowed = SELINUX_TYPES.join(", ");
            let remedy = format!("set securityContext.seLinuxOptions.type to one of {allowed}");
            faults.add(subject, remedy);
        }
        for field in ["user", "role"] {
            if !text(&options[field]).is_empty() {
                faults.add(subject, format!("remove securityContext.seLinuxOptions.{field}"));
            }
        }
    }
}

fn check_proc_mounts<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    for (subject, context) in pod.container_contexts() {
        if !context["procMount"].is_null() && context["procMount"] != "Default" {
            faults.add(subject, "set securityContext.procMount to Default");
        }
    }
}

fn check_sysctls<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    for sysctl in items(&pod.spec["securityContext"]["sysctls"]) {
        let name = text(&sysctl["name"]);
        if !SYSCTLS.contains(&name) {
            faults.add(Subject::Pod, format!("remove {name:?} from securityContext.sysctls"));
        }
    }
}

pub fn check_added_capabilities<'a>(pod: &Pod<'a>, allowed: &[&str], faults: &mut Faults<'a>) {
    for (subject, context) in pod.container_contexts() {
        let forbidden: Vec<String> = items(&context["capabilities"]["add"])
            .filter(|capability| !allowed.contains(&text(capability)))
            .map(Value::to_string)
            .collect();
        if !forbidden.is_empty() {
            let names = forbidden.join(", ");
            faults.add(subject, format!("remove {names} from securityContext.capabilities.add"));
        }
    }
}
