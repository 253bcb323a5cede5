//! A pod's state in a word, and what is wrong with it in a sentence.

use serde_json::Value;

use crate::json::{given, items, text};

/// A container waits for these reasons on its ordinary way to running.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

/// The status of the first container in a list that has failed or cannot start, with the reason.
fn first_in_trouble(statuses: &Value) -> Option<(&Value, String)> {
    items(statuses).find_map(|each| {
        let state = &each["state"];
        let has_failed = state["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0);
        let reason = if has_failed {
            given(&state["terminated"]["reason"]).or(Some("Error".into()))
        } else {
            given(&state["waiting"]["reason"]).filter(|own| !STARTING.contains(&own.as_str()))
        };
        Some((each, reason?))
    })
}

pub(super) fn container_trouble(status: &Value) -> Option<String> {
    let of_init = || first_in_trouble(&status["initContainerStatuses"]);
    match first_in_trouble(&status["containerStatuses"]) {
        Some((_, reason)) => Some(reason),
        None => of_init().map(|(_, reason)| format!("Init:{reason}")),
    }
}

/// The one word that kubectl would show.
pub fn pod_status(pod: &Value) -> String {
    let (status, phase) = (&pod["status"], text(&pod["status"]["phase"]));
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        "Terminating".into()
    } else if let Some(reason) = given(&status["reason"]) {
        reason
    } else if phase == "Succeeded" {
        "Completed".into()
    } else if let Some(reason) = container_trouble(status) {
        reason
    } else if phase == "Pending" && !status["initContainerStatuses"].is_null() {
        "Init".into()
    } else {
        phase
    }
}

/// A container in a crash loop runs for a while between two crashes.
fn last_failure(container: &Value) -> Option<String> {
    let end = &container["lastState"]["terminated"];
    let code = end["exitCode"].as_i64().filter(|code| *code != 0)?;
    let (name, time) = (text(&container["name"]), text(&end["finishedAt"]));
    Some(format!("Container {name} exited with {code} at {time}, and was restarted"))
}

/// Why the pod is being removed, or else which of its containers fails and how.
pub fn pod_trouble(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    let disruption = items(&status["conditions"])
        .find(|each| each["type"] == "DisruptionTarget" && each["status"] == "True");
    if let Some(message) =
        given(&status["message"]).or(disruption.and_then(|own| given(&own["message"])))
    {
        return Some(message);
    }
    let lists = [&status["containerStatuses"], &status["initContainerStatuses"]];
    let Some((container, _)) = lists.into_iter().find_map(first_in_trouble) else {
        return items(&status["containerStatuses"]).find_map(last_failure);
    };
    let ends = [&container["state"]["terminated"], &container["lastState"]["terminated"]];
    let what = match ends.into_iter().find_map(|end| end["exitCode"].as_i64()) {
        Some(code) => format!("exited with {code}"),
        None => "cannot start".into(),
    };
    let cause = given(&container["state"]["waiting"]["message"]).map(|own| format!(": {own}"));
    Some(format!("Container {} {what}{}", text(&container["name"]), cause.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_container_that_cannot_start_or_keeps_failing_is_named() {
        let pod = |phase: &str, container: Value| json!({"status": {"phase": phase, "containerStatuses": [container]}});
        let waiting = |reason: &str| json!({"name": "app", "state": {"waiting": {"reason": reason, "message": "why"}}});
        let starting = pod("Pending", waiting("ContainerCreating"));
        assert_eq!((pod_status(&starting).as_str(), pod_trouble(&starting)), ("Pending", None));
        let pulling = pod("Pending", waiting("ImagePullBackOff"));
        assert_eq!(pod_status(&pulling), "ImagePullBackOff");
        assert_eq!(pod_trouble(&pulling).unwrap(), "Container app cannot start: why");
        let mut crashing = waiting("CrashLoopBackOff");
        crashing["lastState"]["terminated"]["exitCode"] = 3.into();
        assert_eq!(
            pod_trouble(&pod("Running", crashing)).unwrap(),
            "Container app exited with 3: why"
        );
        let end = json!({"terminated": {"exitCode": 3, "finishedAt": "2026-01-01T00:00:00Z"}});
        let restarted = json!({"name": "app", "state": {"running": {}}, "lastState": end});
        assert_eq!(
            pod_trouble(&pod("Running", restarted)).unwrap(),
            "Container app exited with 3 at 2026-01-01T00:00:00Z, and was restarted"
        );
    }
}
