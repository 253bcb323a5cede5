//! `berth run`: builds a job, replaces an earlier one, and follows it.

mod draft;
mod pytorchjob;

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use berth_files::Document;
use berth_objects::{Estimate, Kind};
use berth_server::{ClientError, ObjectName, Remote};
use berth_task_kinds::task::plain_name;
use berth_tasks::history::USER_ANNOTATION;
use serde_json::Value;

use self::draft::Draft;
use super::follow::{Link, follow};
use super::{change, steer};
use crate::cli::{Job, Namespace, Run, TaskNames};
use crate::output;

pub fn run(arguments: Run, namespace: &Namespace, link: &Link) -> Result<ExitCode> {
    let defaults = Job::from_environment()?;
    if arguments.stop_all {
        let user = arguments
            .job
            .user
            .or(defaults.user)
            .or(std::env::var("USER").ok())
            .context("name the user with --user")?;
        return steer::set(
            &TaskNames { names: Vec::new(), user: Some(user) },
            steer::STOP,
            namespace,
            &*link.connect()?,
        );
    }
    let from_file = arguments.file.as_ref().map(|file| read(file, namespace)).transpose()?;
    let task = Draft::new(from_file, namespace.name()).finish(
        &arguments.job,
        &defaults,
        link.is_cluster || arguments.pytorchjob,
    )?;
    let (kind, object) = if arguments.pytorchjob {
        (Kind::PyTorchJob, pytorchjob::of(&task)?)
    } else {
        (Kind::Task, task)
    };
    if arguments.dry_run {
        output::write(&serde_saphyr::to_string(&object)?)?;
        // The manifest alone needs no daemon.
        if let Ok(client) = link.connect() {
            let answers = client.estimate(&object, kind.plural());
            answers
                .unwrap_or_else(|error| vec![Estimate::unknown_as(&error.to_string())])
                .iter()
                .for_each(output::note);
        }
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(
        link.is_cluster || kind == Kind::Task,
        "a PyTorchJob needs a cluster; give --kubeconfig"
    );
    let (client, name) = (link.connect()?, change::name_of(&object)?);
    replace(&name, &object, &*client)?;
    // Both kinds give their pods the same names. The user need have no right to the other.
    let twin = if kind == Kind::Task {
        ObjectName::new(Kind::PyTorchJob, &name.namespace, &plain_name(&name.name))
    } else {
        ObjectName { kind: Kind::Task, ..name.clone() }
    };
    if link.is_cluster && client.get(&twin).is_ok() {
        replace(&twin, &object, &*client)?;
    }
    client
        .apply(&object)
        .with_context(|| format!("cannot submit the {}", kind.name()))?
        .warnings
        .iter()
        .for_each(output::warn);
    if arguments.detach {
        output::print(&[name.to_string()])?;
        return Ok(ExitCode::SUCCESS);
    }
    output::note(format_args!(
        "{name} is submitted. Ctrl-C leaves it running, and `berth logs -f {name}` follows it again."
    ));
    follow(&name, link)
}

fn read(file: &std::path::Path, namespace: &Namespace) -> Result<Value> {
    match &change::read(&[file.to_owned()], namespace)?[..] {
        [Document { place, object, .. }]
            if Kind::of(object).context(place.clone())? == Some(Kind::Task) =>
        {
            Ok(object.clone())
        }
        _ => bail!(
            "{} must hold one Task and nothing else; `berth apply` takes the rest",
            file.display()
        ),
    }
}

fn replace(name: &ObjectName, new: &Value, client: &dyn Remote) -> Result<()> {
    let user_of = |job: &Value| {
        job["spec"]["user"]
            .as_str()
            .or(job["metadata"]["annotations"][USER_ANNOTATION].as_str())
            .map(String::from)
    };
    let earlier = match client.get(name) {
        Err(ClientError::NotFound(_)) => return Ok(()),
        other => other?,
    };
    if let Some(other) = user_of(&earlier).filter(|other| Some(other) != user_of(new).as_ref()) {
        bail!("{name} is a run of {other}; give another --run-id, or delete it first");
    }
    output::note(format_args!("Replacing the earlier {name}."));
    client.delete(name, None)?;
    change::wait_until_gone(name, &earlier["metadata"]["uid"], client)
}
