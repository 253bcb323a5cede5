//! A policy's rollout and its history.

use berth_objects::json::{items, text};
use berth_policy_kinds::{PluginRef, Revision};
use berth_server::ObjectName;
use serde_json::Value;

use super::short;

pub fn rollout(name: &ObjectName, policy: &Value) -> Vec<String> {
    let (status, candidate) = (&policy["status"], &policy["status"]["candidate"]);
    let mut lines = vec![match status["activeSha256"].as_str() {
        Some(hash) => format!("{name} serves {}.", short(hash)),
        None => format!("{name} serves no plugin."),
    }];
    lines.extend(
        (status["observedGeneration"] != policy["metadata"]["generation"])
            .then(|| "berth has not loaded its latest spec yet.".into()),
    );
    lines.extend(
        status["conditions"][0]["message"]
            .as_str()
            .map(|message| format!("{}: {message}", text(&status["conditions"][0]["reason"]))),
    );
    lines.extend(
        status["override"].as_str().map(|order| format!("Its spec is overridden: {order}")),
    );
    let facts = items(&status["facts"]).chain(items(&candidate["facts"]));
    lines.extend(facts.filter_map(|fact| {
        Some(format!("Fact {} cannot be read: {}", text(&fact["name"]), fact["problem"].as_str()?))
    }));
    let is_shadow = candidate["mode"] == "Shadow";
    let role = if is_shadow {
        "shadow".into()
    } else {
        format!("canary for {}% of workloads", candidate["percent"])
    };
    let (hash, message) = (short(&text(&candidate["sha256"])), text(&candidate["message"]));
    lines.push(match candidate["phase"].as_str() {
        None => "No candidate runs.".into(),
        Some("Running") => {
            let counts = if is_shadow {
                &["calls", "failures", "disagreements", "skipped"][..]
            } else {
                &["calls", "failures", "refusals"]
            };
            format!(
                "{hash} runs as a {role}: {}.",
                Vec::from_iter(counts.iter().map(|field| format!(
                    "{} {}",
                    candidate[field],
                    field.strip_suffix('s').filter(|_| candidate[field] == 1).unwrap_or(field)
                )))
                .join(", ")
            )
        }
        Some("Withdrawn") => format!("{hash}, the {role}, was withdrawn: {message}"),
        Some("NotReady") => format!("The {role} does not run: {message}"),
        Some(_) => format!("The {role} is being loaded."),
    });
    let samples = items(&candidate["samples"])
        .map(|each| ["at", "pod", "what"].map(|field| text(&each[field])).join("\t"));
    lines
        .into_iter()
        .chain(candidate["samples"].get(0).map(|_| "\nAT\tNAME\tWHAT".into()))
        .chain(samples)
        .collect()
}

pub fn revisions(history: &[Revision]) -> Vec<String> {
    let row = |Revision { revision, sha256, since, cause, release }: &Revision| {
        let source = match &release.plugin {
            Some(PluginRef::Bundled { name, .. }) => name,
            Some(PluginRef::Fetched { from, .. }) => from,
            _ => "pushed",
        };
        format!(
            "{revision}\t{}\t{source}\t{:.40}\t{since}\t{}",
            short(sha256),
            Value::from(release.settings.clone()).to_string(),
            cause.as_deref().unwrap_or("its spec")
        )
    };
    ["REVISION\tHASH\tPLUGIN\tSETTINGS\tSINCE\tCAUSE".into()]
        .into_iter()
        .chain(history.iter().map(row))
        .collect()
}
