//! Why a pod is as it is, and where it is.

use std::collections::HashSet;

use berth_admission::{HookStep, Name, Preview, PreviewOutcome};
use berth_engine::{Explanation, NodeScore, Removal, Timestamp};
use berth_objects::{Estimate, Time};
use berth_server::PodExplanation;

use super::{counted, duration, indices, policy};

/// `refusal` is for a pod that never came as far as admission. A simulation that is over has no `now`.
pub fn explanation(
    pod: &PodExplanation,
    refusal: Option<&str>,
    now: Option<Timestamp>,
) -> Vec<String> {
    let state = match (&pod.node, &pod.decision) {
        (Some(node), _) if pod.gpus.is_empty() => format!("is placed on {node}"),
        (Some(node), _) => format!("is placed on {node}, GPU {}", indices(&pod.gpus)),
        (None, Some(decision)) => {
            format!("is pending: {}", decision.reason.as_deref().unwrap_or_default())
        }
        (None, None) if pod.admission.iter().any(|step| step.refusal.is_some()) => {
            "was refused".into()
        }
        (None, None) => refusal.map_or("is pending: it has not been tried yet".into(), |reason| {
            format!("was refused: {reason}")
        }),
    };
    let mut lines = vec![format!("Pod {}/{} {state}", pod.namespace, pod.name)];
    if let Some(time) = pod.decision.as_ref().and_then(|own| own.held_from) {
        lines.push(format!(
            "That room will be free by {}, going by the time limits of the pods there.",
            Time(time)
        ));
    }
    if let Some(decision) = pod.decision.as_ref().filter(|_| pod.node.is_none()) {
        if let Some(member) = decision.blocked_by.as_ref().filter(|own| **own != pod.name) {
            lines.push(format!("The member that finds no node is {member}, and the nodes below are ruled out for it."));
        }
        let delay = decision.delayed_by.map(|ms| duration(ms / 1000));
        lines.extend(delay.map(|own| format!("A policy has put it back in its line by {own}.")));
        lines.extend(now.map(|now| Estimate::describe(pod.estimate.as_ref(), now)));
    }
    let mut section = |title: &str, body: Vec<String>| {
        if !body.is_empty() {
            lines.extend([String::new(), title.to_owned()].into_iter().chain(body));
        }
    };
    section("Admission", pod.admission.iter().flat_map(admission_step).collect());
    if let Some(decision) = &pod.decision {
        section(
            "Moves that would make room",
            decision.moves.iter().map(|line| format!("  {line}")).collect(),
        );
        section("Placement policies", consulted(decision));
        section(&format!("Of {}", counted(decision.nodes, "node")), removals(decision));
        section("Best nodes", scores(&decision.best));
        section("Devices", decision.devices.iter().map(|name| format!("  {name}")).collect());
    }
    lines
}

pub fn preview(
    Preview { items, refused, workloads, objects, skipped, .. }: &Preview,
) -> Vec<String> {
    let mut lines = Vec::new();
    let key = |name: &Name| format!("{}/{}/{}", name.namespace, name.kind, name.name);
    let objects = Vec::from_iter(objects.iter().map(|each| &each.outcome));
    for each in &objects {
        lines.extend(outcome("", each));
    }
    let listed = HashSet::<String>::from_iter(objects.iter().map(|each| key(&each.workload)));
    for each in workloads {
        lines.extend(outcome(
            if listed.contains(&key(&each.workload)) { "The pods of " } else { "" },
            each,
        ));
    }
    let with_pods = HashSet::<String>::from_iter(workloads.iter().map(|each| key(&each.workload)));
    let without_pods =
        objects.iter().filter(|own| own.admitted && !with_pods.contains(&key(&own.workload)));
    let admitted = items.len() + without_pods.count();
    for each in refused.iter().filter(|each| {
        each.workload.kind == "Task"
            && workloads
                .iter()
                .chain(objects.iter().copied())
                .all(|own| own.workload.name != each.workload.name)
    }) {
        lines.push(format!(
            "Task {}/{}: refused: {}",
            each.workload.namespace, each.workload.name, each.reason
        ));
    }
    lines.extend(super::report::skipped(skipped));
    lines.push(format!("{admitted} admitted, {} refused", refused.len()));
    lines
}

fn outcome(
    lead: &str,
    PreviewOutcome { workload: name, admitted, steps }: &PreviewOutcome,
) -> Vec<String> {
    let verdict = if *admitted { "admitted" } else { "refused" };
    let role = name.role.as_ref().filter(|role| !role.is_empty());
    let role = role.map_or(String::new(), |role| format!(", role {role}"));
    let slash = if name.namespace.is_empty() { "" } else { "/" };
    let heading =
        format!("{lead}{} {}{slash}{}{role}: {verdict}", name.kind, name.namespace, name.name);
    [heading].into_iter().chain(steps.iter().flat_map(admission_step)).collect()
}

fn admission_step(step: &HookStep) -> Vec<String> {
    let outcome = match (&step.failure, &step.refusal, &step.warning) {
        _ if step.exception.is_some() => {
            step.exception.as_ref().map(|name| format!("not asked, by PolicyException {name}"))
        }
        _ if step.recorded.is_some() => {
            step.recorded.as_ref().map(|text| format!("recorded: {text}"))
        }
        (Some(failure), Some(_), _) => Some(format!("failed: {failure}")),
        (Some(failure), None, _) => Some(format!("failed and was ignored: {failure}")),
        (None, Some(refusal), _) => Some(format!("refused: {refusal}")),
        (None, None, Some(warning)) => Some(format!("warned: {warning}")),
        _ if !(step.changes.is_empty() && step.advice.is_empty()) => None,
        _ => Some(if step.hook == "validate" { "allowed" } else { "changed nothing" }.into()),
    };
    let mut heading = format!("{}\t{}", step.hook, policy(&step.by));
    let line =
        |text: &String| format!("  {}\t{text}", std::mem::replace(&mut heading, "\t".into()));
    step.changes.iter().chain(&step.advice).chain(&outcome).map(line).collect()
}

fn consulted(decision: &Explanation) -> Vec<String> {
    let lines = decision.policies.iter().map(|consulted| match &consulted.failure {
        Some(failure) => format!("  {} failed: {failure}", policy(&consulted.by)),
        None => format!("  {}", policy(&consulted.by)),
    });
    lines.collect()
}

fn removals(decision: &Explanation) -> Vec<String> {
    let line = |Removal { reason, policy, nodes }: &Removal| match policy {
        Some(policy) => format!("  {nodes}\tremoved by policy {policy}: {reason}"),
        None => format!("  {nodes}\tremoved: {reason}"),
    };
    let removed: usize = decision.removed.iter().map(|removal| removal.nodes as usize).sum();
    // A held pod is compared with no node.
    let was_filtered = removed > 0 || !decision.best.is_empty() || !decision.policies.is_empty();
    let left = was_filtered.then(|| format!("  {}\tleft", decision.nodes.saturating_sub(removed)));
    decision.removed.iter().map(line).chain(left).collect()
}

fn scores(best: &[NodeScore]) -> Vec<String> {
    let header = best.first().map(|first| {
        let columns = first.scores.iter().map(|part| format!("\t{} x{}", part.by, part.weight));
        format!("  NODE\tTOTAL{}", columns.collect::<String>())
    });
    let rows = best.iter().map(|NodeScore { node, total, scores }| {
        let cells = scores.iter().map(|part| format!("\t{:.2}", part.score));
        format!("  {node}\t{total:.2}{}", cells.collect::<String>())
    });
    header.into_iter().chain(rows).collect()
}
