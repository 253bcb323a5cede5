//! `berth get workloads`, and `berth explain` for a whole workload.

use anyhow::{Context, Result};
use berth_objects::Kind;
use berth_server::{ClientError, Remote};
use berth_task_kinds::task::task_name;
use berth_workloads::{Declared, Summary, WorkloadKinds};
use serde_json::Value;

use crate::cli::Format;
use crate::{output, render};

/// Whoever may not read a kind still learns what its pods show.
fn if_listable(plural: &str, listed: Result<Vec<Value>, ClientError>) -> Result<Vec<Value>> {
    match listed {
        Err(ClientError::Forbidden(_) | ClientError::NotFound(_)) => Ok(Vec::new()),
        listed => listed.with_context(|| format!("cannot list {plural}")),
    }
}

pub(super) fn declared<'a>(
    kinds: &'a WorkloadKinds,
    namespace: Option<&str>,
    client: &dyn Remote,
) -> Result<Declared<'a>> {
    Declared::read(kinds, |api_version, plural| {
        if_listable(plural, client.list_plural(api_version, plural, namespace))
    })
}

fn all(
    kinds: &WorkloadKinds,
    namespace: Option<&str>,
    client: &dyn Remote,
) -> Result<Vec<Summary>> {
    let declared = declared(kinds, namespace, client)?;
    let pods = client.list(Kind::Pod, namespace)?;
    let tasks = if_listable("tasks", client.list(Kind::Task, namespace))?;
    Ok(declared.summaries(&pods, &tasks))
}

pub fn get(
    names: &[String],
    namespace: Option<&str>,
    kinds: &WorkloadKinds,
    format: Format,
    client: &dyn Remote,
) -> Result<()> {
    let mut shown = all(kinds, namespace, client)?;
    shown.retain(|each| each.is_listed() && (names.is_empty() || names.contains(&each.name)));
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
