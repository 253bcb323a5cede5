//! `berth apply` and `berth delete`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use berth_files::{Document, documents, sources};
use berth_objects::json::text;
use berth_objects::{Kind, Metadata};
use berth_server::{Applied, ClientError, ObjectName, Remote};
use berth_workloads::WorkloadKinds;
use serde_json::Value;

use super::for_each_reporting;
use super::targets::{self, Targets};
use crate::cli::{Apply, Delete, Namespace};
use crate::output;

const DELETION_POLL: Duration = Duration::from_millis(25);

/// Reads every file first, so that a syntax error anywhere changes nothing.
pub fn read(files: &[PathBuf], namespace: &Namespace) -> Result<Vec<Document>> {
    let mut all = Vec::new();
    for source in sources(files)? {
        all.extend(documents(&source)?);
    }
    ensure!(!all.is_empty(), "the files hold no objects");
    for Document { place, object, warning } in &mut all {
        if let Some(warning) = warning {
            output::warn(warning);
        }
        let (Some(given), Some(metadata)) = (&namespace.namespace, object.get_mut("metadata"))
        else {
            continue;
        };
        let Some(metadata) = metadata.as_object_mut() else { continue };
        let own = metadata.entry("namespace").or_insert_with(|| given.as_str().into());
        ensure!(
            own == given,
            "{place}: its namespace is {own}, but -n says {given:?}; leave out -n, or make them agree"
        );
    }
    Ok(all)
}

pub fn apply(
    arguments: &Apply,
    namespace: &Namespace,
    connect: impl FnOnce() -> Result<Box<dyn Remote>>,
) -> Result<ExitCode> {
    let mut documents = read(&arguments.input.files, namespace)?;
    // Policies go before the pods that they should apply to, wherever the files have them.
    documents.sort_by_key(|document| Kind::of(&document.object).ok().flatten());
    let client = connect()?;
    if arguments.dry_run {
        return Ok(for_each_reporting(documents, |Document { place, object, .. }| {
            estimate(&object, &*client).context(place)
        }));
    }
    Ok(for_each_reporting(documents, |Document { place, object, .. }| {
        let Applied { name, outcome, warnings } = client.apply(&object).context(place)?;
        warnings.iter().for_each(output::warn);
        Ok(output::print(&[format!("{name} {}", format!("{outcome:?}").to_lowercase())])?)
    }))
}

fn estimate(object: &Value, client: &dyn Remote) -> Result<()> {
    let (kinds, metadata) = (WorkloadKinds::default(), Metadata::of(object)?);
    let of_operator = kinds.of(object).map(|kind| kind.plural.as_str());
    let plural = of_operator.or(Kind::of(object)?
        .filter(|kind| matches!(kind, Kind::Pod | Kind::Task | Kind::Reservation))
        .map(Kind::plural));
    let answers = match plural {
        Some(plural) => client.estimate(object, plural)?,
        None => vec!["It is no workload, and was not checked.".into()],
    };
    let name = format!("{}/{}", text(&object["kind"]).to_lowercase(), metadata.name_or_prefix());
    Ok(output::print(&Vec::from_iter(answers.iter().map(|answer| format!("{name}: {answer}"))))?)
}

pub fn delete(arguments: &Delete, namespace: &Namespace, client: &dyn Remote) -> Result<ExitCode> {
    let mut deleted = Vec::new();
    let status = for_each_reporting(doomed(arguments, namespace, client)?, |name| {
        let result = client.get(&name).and_then(|object| {
            client.delete(&name, arguments.grace_period).map(|()| object["metadata"]["uid"].clone())
        });
        match result {
            Ok(uid) => deleted.push((name, uid)),
            Err(ClientError::NotFound(_)) if arguments.ignore_not_found => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    });
    for (name, uid) in deleted {
        if arguments.wait && !uid.is_null() {
            wait_until_gone(&name, &uid, client)?;
        }
        output::print(&[format!("{name} deleted")])?;
    }
    Ok(status)
}

/// Someone may make another of the same name meanwhile.
pub fn wait_until_gone(name: &ObjectName, uid: &Value, client: &dyn Remote) -> Result<()> {
    let (began, mut is_told) = (Instant::now(), false);
    loop {
        match client.get(name) {
            Ok(object) if object["metadata"]["uid"] == *uid => {
                if name.kind == Kind::Task
                    && began.elapsed() > 40 * DELETION_POLL
                    && object["status"]["phase"] == "Unknown"
                    && !std::mem::replace(&mut is_told, true)
                {
                    output::note(format_args!(
                        "{name} goes once its cluster answers again. Ctrl-C does not undo that."
                    ));
                }
                std::thread::sleep(DELETION_POLL);
            }
            Ok(_) | Err(ClientError::NotFound(_)) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

pub fn name_of(object: &Value) -> Result<ObjectName> {
    let (kind, metadata) = (
        Kind::of(object)?
            .context("berth does not manage objects of this kind; use kubectl for them")?,
        Metadata::of(object)?,
    );
    Ok(ObjectName::new(kind, metadata.namespace(), &metadata.name))
}

fn doomed(
    arguments: &Delete,
    namespace: &Namespace,
    client: &dyn Remote,
) -> Result<Vec<ObjectName>> {
    if !arguments.files.is_empty() {
        ensure!(!arguments.labels.is_given(), "give either files or -l");
        let documents = read(&arguments.files, namespace)?.into_iter();
        return documents
            .map(|Document { place, object, .. }| name_of(&object).context(place))
            .collect();
    }
    let namespace = namespace.name();
    match (
        targets::parse(&arguments.targets, namespace)?,
        arguments.all || arguments.labels.is_given(),
    ) {
        (Targets::Named(names), false) => Ok(names),
        (Targets::Every(kind), true) => {
            let mut all = client.list(kind, Some(namespace))?;
            all.retain(|object| arguments.labels.matches(object));
            berth_tasks::history::without_elements(all).iter().map(name_of).collect()
        }
        _ => bail!("give either names, -l or --all"),
    }
}
