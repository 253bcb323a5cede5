//! Whether a workload's controller replaces an evicted pod, and goes on.

use serde_json::Value;

use crate::WorkloadKind;

const DEFAULT_BACKOFF_LIMIT: u64 = 6;

pub(crate) fn replaces_evicted_pods(kind: &WorkloadKind, object: &Value) -> bool {
    match (kind.api_version.as_str(), kind.kind.as_str()) {
        ("apps/v1", "Deployment" | "StatefulSet") => true,
        ("batch/v1", "Job") => job_survives_an_eviction(object),
        ("batch/v1", "CronJob") => job_survives_an_eviction(&object["spec"]["jobTemplate"]),
        _ => false,
    }
}

fn job_survives_an_eviction(job: &Value) -> bool {
    let spec = &job["spec"];
    // A pod that starts over may miss the Job's deadline.
    if !spec["activeDeadlineSeconds"].is_null() {
        return false;
    }
    // The first rule that matches decides, and any other could match an evicted pod too.
    let first_rule = &spec["podFailurePolicy"]["rules"][0];
    if !first_rule.is_null() {
        let is_for_disruptions =
            |pattern: &Value| pattern["type"] == "DisruptionTarget" && pattern["status"] != "False";
        return first_rule["action"] == "Ignore"
            && berth_objects::json::items(&first_rule["onPodConditions"]).any(is_for_disruptions);
    }
    let limit = spec["backoffLimitPerIndex"].as_u64().or(spec["backoffLimit"].as_u64());
    job["status"]["failed"].as_u64().unwrap_or(0) < limit.unwrap_or(DEFAULT_BACKOFF_LIMIT)
}
