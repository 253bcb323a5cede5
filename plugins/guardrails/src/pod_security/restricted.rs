//! What the restricted level asks beyond the baseline.

use super::{Faults, Pod, baseline, items};

const VOLUME_TYPES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

pub fn check<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    check_volume_types(pod, faults);
    check_users(pod, faults);
    // A Windows pod may not write the fields below. A node selector does not make it one.
    if pod.spec["os"]["name"] == "windows" {
        return;
    }
    check_escalation(pod, faults);
    check_capabilities(pod, faults);
    check_seccomp(pod, faults);
}

/// A volume with no source passes, because the API server makes it an `emptyDir`.
fn check_volume_types<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    for (subject, volume) in pod.volumes() {
        for (field, source) in volume.as_object().into_iter().flatten() {
            if field != "name" && !source.is_null() && !VOLUME_TYPES.contains(&field.as_str()) {
                let remedy = format!("replace {field} by a type such as persistentVolumeClaim");
                faults.add(subject, remedy);
            }
        }
    }
}

fn check_users<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    for (subject, context) in pod.all_contexts() {
        if context["runAsUser"].as_f64() == Some(0.0) {
            faults.add(subject, "set securityContext.runAsUser to a user other than 0");
        }
        if context["runAsNonRoot"] == false {
            faults.add(subject, "set securityContext.runAsNonRoot to true");
        }
    }
    require_in_pod_or_container(pod, "runAsNonRoot", "runAsNonRoot to true", faults);
}

fn check_escalation<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    for (subject, context) in pod.container_contexts() {
        if context["allowPrivilegeEscalation"] != false {
            faults.add(subject, "set securityContext.allowPrivilegeEscalation to false");
        }
    }
}

fn check_capabilities<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    for (subject, context) in pod.container_contexts() {
        if !items(&context["capabilities"]["drop"]).any(|capability| capability == "ALL") {
            faults.add(subject, "set securityContext.capabilities.drop to [ALL]");
        }
    }
    baseline::check_added_capabilities(pod, &["NET_BIND_SERVICE"], faults);
}

fn check_seccomp<'a>(pod: &Pod<'a>, faults: &mut Faults<'a>) {
    baseline::check_profiles(pod, "seccompProfile", faults);
    let wanted = "seccompProfile.type to RuntimeDefault or Localhost";
    require_in_pod_or_container(pod, "seccompProfile", wanted, faults);
}

/// For a field that a container takes from its pod. The caller judges the values that are written.
fn require_in_pod_or_container<'a>(
    pod: &Pod<'a>,
    field: &str,
    wanted: &str,
    faults: &mut Faults<'a>,
) {
    if !pod.spec["securityContext"][field].is_null() {
        return;
    }
    for (subject, context) in pod.container_contexts() {
        if context[field].is_null() {
            faults.add(subject, format!("set securityContext.{wanted}, here or in the pod"));
        }
    }
}
