//! Whole workloads, as a table and one by one.

use berth_workloads::{RoleSummary, Summary};

fn or_dash(count: Option<impl ToString>) -> String {
    count.map_or("-".into(), |count| count.to_string())
}

fn minimum(Summary { minimum, groups, .. }: &Summary) -> String {
    match (minimum, groups) {
        (Some(pods), 2..) => format!("{groups}x{pods}"),
        _ => or_dash(*minimum),
    }
}

pub fn workloads(all: &[Summary], has_namespaces: bool) -> Vec<String> {
    let prefix =
        |namespace: &str| if has_namespaces { format!("{namespace}\t") } else { String::new() };
    let row = |each: &Summary| {
        format!(
            "{}{}/{}\t{}\t{}\t{}\t{}\t{}",
            prefix(&each.namespace),
            each.kind,
            each.name,
            each.state,
            minimum(each),
            each.count(|role| role.placed),
            each.count(|role| role.waiting),
            or_dash(each.reason.as_ref()),
        )
    };
    let header =
        format!("{}WORKLOAD\tSTATE\tMINIMUM\tPLACED\tWAITING\tREASON", prefix("NAMESPACE"));
    (!all.is_empty()).then_some(header).into_iter().chain(all.iter().map(row)).collect()
}

pub fn workload(summary: &Summary) -> Vec<String> {
    let Summary { kind, namespace, name, state, reason, groups, roles, .. } = summary;
    let reason = reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
    let mut lines = vec![format!("{kind} {namespace}/{name} is {state}{reason}")];
    lines.extend(
        summary.blocked_by.as_ref().map(|pod| format!("The member that finds no node is {pod}.")),
    );
    if summary.count(|role| role.waiting) > 0 {
        lines.push(berth_objects::Estimate::describe(
            summary.estimate.as_ref(),
            berth_policy::now(),
        ));
    }
    lines.extend(summary.minimum.map(|pods| match groups {
        0 | 1 => format!("It starts when {pods} of its pods fit together."),
        _ => format!("Each of its {groups} groups starts when {pods} pods fit together."),
    }));
    if !roles.is_empty() {
        lines.push(String::new());
        lines.push("ROLE\tMINIMUM\tMAXIMUM\tPLACED\tWAITING\tSUCCEEDED\tFAILED\tCREATED".into());
        lines.extend(roles.iter().map(role));
    }
    for (title, sentences) in [
        ("Moves that would make room", &summary.moves),
        ("Topology", &summary.topology),
        ("Advice", &summary.advice),
    ] {
        if !sentences.is_empty() {
            lines.extend([String::new(), title.into()]);
            lines.extend(sentences.iter().map(|each| format!("  {each}")));
        }
    }
    lines
}

fn role(role: &RoleSummary) -> String {
    let RoleSummary { name, placed, waiting, succeeded, failed, .. } = role;
    let name = or_dash(Some(name).filter(|name| !name.is_empty()));
    let (minimum, maximum) = (or_dash(role.minimum), or_dash(role.maximum));
    let created = if role.is_later { "once others run" } else { "at once" };
    format!("{name}\t{minimum}\t{maximum}\t{placed}\t{waiting}\t{succeeded}\t{failed}\t{created}")
}
