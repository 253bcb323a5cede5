//! `berth get workloads`, and `berth explain` for a whole workload.

use anyhow::{Context, Result};
use berth_objects::json::{given, text};
use berth_objects::{Kind, PodGroupApi};
use berth_server::Remote;
use berth_task_kinds::task::task_name;
use berth_workloads::{Declarations, Summary, WorkloadKind, WorkloadKinds, summarize};
use serde_json::Value;

use crate::cli::Format;
use crate::{output, render};

/// Each of these has one child at a time, which has its pods.
const WRAPPERS: [&str; 2] = ["RayJob", "TrainJob"];

/// The groups, and each workload with its kind.
pub(super) fn declared<'a>(
    kinds: &'a WorkloadKinds,
    namespace: Option<&str>,
    client: &dyn Remote,
) -> (Declarations, Vec<(&'a WorkloadKind, Value)>) {
    // Whoever may not read a kind still learns what its pods show.
    let list = |api_version: &str, plural: &str| {
        client.list_plural(api_version, plural, namespace).unwrap_or_default()
    };
    let mut declarations = Declarations::default();
    for api in PodGroupApi::ALL {
        let objects = list(api.version(), api.names().1);
        for group in objects.iter().filter_map(|each| api.parse(each).ok()).flatten() {
            declarations.set_group(api, &group.key.clone(), Some(group));
        }
    }
    let mut workloads = Vec::new();
    for kind in kinds.iter() {
        workloads.extend(list(&kind.api_version, &kind.plural).into_iter().map(|own| (kind, own)));
    }
    for (kind, object) in &workloads {
        let [namespace, name] = ["namespace", "name"].map(|field| text(&object["metadata"][field]));
        declarations.set_workload(&kind.key(&namespace, &name), Some(kinds.outline(kind, object)));
    }
    (declarations, workloads)
}

fn all(
    kinds: &WorkloadKinds,
    namespace: Option<&str>,
    client: &dyn Remote,
) -> Result<Vec<Summary>> {
    let (declarations, workloads) = declared(kinds, namespace, client);
    let mut all = summarize(kinds, declarations, &workloads, &client.list(Kind::Pod, namespace)?);
    for task in client.list(Kind::Task, namespace).unwrap_or_default() {
        add_task(&mut all, &task);
    }
    stand_in_for_children(&mut all);
    all.sort_by_cached_key(|each| (each.namespace.clone(), each.kind.clone(), each.name.clone()));
    Ok(all)
}

/// Its status knows more than its pods, of which it may have none.
fn add_task(all: &mut Vec<Summary>, task: &Value) {
    let [namespace, name] = ["namespace", "name"].map(|field| text(&task["metadata"][field]));
    let is_it =
        |each: &Summary| (&*each.kind, &each.namespace, &each.name) == ("Task", &namespace, &name);
    let of_pods = all.iter().position(is_it).map(|at| all.remove(at)).unwrap_or_default();
    all.push(Summary {
        kind: "Task".into(),
        state: given(&task["status"]["phase"]).unwrap_or("Queued".into()),
        reason: given(&task["status"]["message"]).or(of_pods.reason.clone()),
        groups: 1,
        is_berths: true,
        namespace,
        name,
        ..of_pods
    });
}

fn stand_in_for_children(all: &mut [Summary]) {
    for at in (0..all.len()).filter(|at| WRAPPERS.contains(&&*all[*at].kind)).collect::<Vec<_>>() {
        let Summary { kind, namespace, name, state, .. } = all[at].clone();
        let title = Some(format!("{kind}/{name}"));
        let is_child = |each: &&Summary| {
            each.namespace == namespace && each.parent == title && each.kind != "Job"
        };
        if let Some(child) = all.iter().find(is_child).cloned() {
            let state = if matches!(&*state, "Finished" | "Suspended") {
                state
            } else {
                child.state.clone()
            };
            all[at] = Summary { kind, name, state, parent: None, ..child };
        }
    }
}

pub fn get(
    names: &[String],
    namespace: Option<&str>,
    kinds: &WorkloadKinds,
    format: Format,
    client: &dyn Remote,
) -> Result<()> {
    let mut shown = all(kinds, namespace, client)?;
    shown.retain(|each| {
        // A CronJob's runs are listed, and what any other workload makes is part of that.
        let is_top = each.kind != "CronJob"
            && each.parent.as_ref().is_none_or(|own| own.starts_with("CronJob/"));
        let is_part_of_a_group =
            each.kind == "StatefulSet" && each.count(|role| role.placed + role.waiting) == 0;
        each.is_berths
            && is_top
            && !is_part_of_a_group
            && (names.is_empty() || names.contains(&each.name))
    });
    if shown.is_empty() && matches!(format, Format::Text | Format::Wide) {
        output::note("No workloads found.");
    }
    output::show(format, &berth_server::list(&shown), || {
        render::workloads(&shown, namespace.is_none())
    })
}

/// The kind's title, if the word names a kind of workload.
pub fn title_of(word: &str, kinds: &WorkloadKinds) -> Option<String> {
    match Kind::from_word(word) {
        Some(Kind::Task) => Some("Task".into()),
        _ if ["gang", "podgroup"].contains(&&*word.to_lowercase()) => Some("Gang".into()),
        _ => kinds.from_word(word).map(|kind| kind.title.clone()),
    }
}

pub fn explain(
    title: &str,
    name: &str,
    namespace: &str,
    kinds: &WorkloadKinds,
    format: Format,
    client: &dyn Remote,
) -> Result<()> {
    let name = if title == "Task" { task_name(name) } else { name.to_owned() };
    let found = all(kinds, Some(namespace), client)?
        .into_iter()
        .find(|own| own.kind == title && own.name == name);
    let found = found.with_context(|| format!("there is no {title} {name} in namespace {namespace}; `berth get workloads -A` lists them"))?;
    output::show(format, &found, || render::workload(&found))
}
