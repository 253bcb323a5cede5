//! `berth run`: builds a job, replaces an earlier one, and follows it.

mod cautions;
mod draft;
mod folder;
mod gpu_models;
mod obstacles;
mod pytorchjob;

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use berth_files::Document;
use berth_objects::{Estimate, Kind};
use berth_server::{ClientError, ObjectName, Remote};
use berth_task_kinds::task::plain_name;
use berth_tasks::history::USER_ANNOTATION;
use serde_json::Value;

use self::draft::{Draft, Setting, command_of};
use self::folder::Archive;
use super::follow::{Link, follow};
use super::interactive::{self, Ports};
use super::jobs::Found;
use super::steer::Order;
use super::{change, steer};
use crate::cli::{Job, Namespace, Run, TaskNames};
use crate::{output, render};

pub fn run(mut arguments: Run, namespace: &Namespace, link: &Link) -> Result<ExitCode> {
    let mut defaults = Job::from_environment()?;
    if arguments.stop_all {
        let user = arguments.job.user.or(defaults.user).or(std::env::var("USER").ok());
        let user = Some(user.context("name the user with --user")?);
        let jobs = TaskNames { user, ..TaskNames::default() };
        return steer::run(&jobs, Order::Stop, namespace, &*link.connect()?);
    }
    complete(&mut arguments, &mut defaults, link)?;
    let sent_folder = arguments.job.send_folder.as_ref().or(defaults.send_folder.as_ref());
    let archive = sent_folder.map(|root| folder::pack(root)).transpose()?;
    let object = build(&arguments, &defaults, archive.as_ref(), namespace, link)?;
    let name = change::name_of(&object)?;
    if arguments.dry_run {
        return rehearse(&name, &object, link).map(|()| ExitCode::SUCCESS);
    }
    ensure!(
        link.is_cluster || name.kind == Kind::Task,
        "a PyTorchJob needs a cluster; give --kubeconfig"
    );
    let (ports, client) = (Ports::open(&arguments.forward, link.is_cluster)?, link.connect()?);
    let stored = submit(&name, &object, archive.as_ref(), link.is_cluster, &*client)?;
    if arguments.detach {
        output::print(&[name.to_string()])?;
        return Ok(ExitCode::SUCCESS);
    }
    let job = || Found { name: name.clone(), object: stored.clone() };
    let is_interactive = arguments.terminal.is_interactive();
    if !is_interactive {
        output::note(format_args!(
            "{name} is submitted. Ctrl-C leaves it running, and `berth logs -f {name}` follows it again."
        ));
    }
    if let Some(seconds) = stored["spec"]["idleSeconds"].as_u64().filter(|_| !is_interactive) {
        output::note(format_args!(
            "It is stopped if nobody uses its ports for {}, even while it computes; --idle-timeout 0 turns that off.",
            berth_objects::rounded_duration(seconds)
        ));
    }
    if !arguments.forward.is_empty() {
        interactive::forward_to(job(), ports, link)?;
    }
    if is_interactive {
        return interactive::work_in(job(), command_of(&arguments.job), &arguments.terminal, link);
    }
    follow(&job(), None, link)
}

/// Works out the flags that depend on where berth is called, and on what it calls.
fn complete(Run { job, terminal, .. }: &mut Run, defaults: &mut Job, link: &Link) -> Result<()> {
    if job.command.is_some() || (terminal.is_interactive() && job.words.is_empty()) {
        job.shell = job.shell.take().or(defaults.shell.clone());
    }
    let runs_here = !link.is_cluster && job.send_folder.is_none() && defaults.send_folder.is_none();
    for own in [job, defaults] {
        own.gpu_model = gpu_models::resolve(&own.gpu_model, link);
        if let Some(folder) = own.workdir.as_mut().filter(|_| runs_here) {
            *folder = std::path::absolute(&folder).context("--workdir")?.display().to_string();
        }
    }
    Ok(())
}

fn build(
    arguments: &Run,
    defaults: &Job,
    archive: Option<&Archive>,
    namespace: &Namespace,
    link: &Link,
) -> Result<Value> {
    let is_interactive = arguments.terminal.is_interactive();
    ensure!(
        !(is_interactive && arguments.pytorchjob),
        "-i and -t need a Task; submit the PyTorchJob, and use `berth exec`"
    );
    ensure!(
        !(is_interactive && arguments.detach)
            || (arguments.job.words.is_empty() && arguments.job.command.is_none()),
        "with -d and -i nothing would run the command; leave it out, and give it to `berth exec`"
    );
    let setting = Setting {
        is_for_cluster: link.is_cluster || arguments.pytorchjob,
        is_interactive,
        is_attended: (is_interactive || !arguments.forward.is_empty()) && !arguments.pytorchjob,
        folder: archive.map(|own| own.folder.clone()),
    };
    let from_file = arguments.file.as_ref().map(|file| read(file, namespace)).transpose()?;
    let task =
        Draft::new(from_file, namespace.name()).finish(&arguments.job, defaults, &setting)?;
    cautions::about_flags(arguments, &task, setting.is_for_cluster);
    if arguments.pytorchjob {
        pytorchjob::of(&task, arguments.restart_policy.as_deref())
    } else {
        Ok(task)
    }
}

fn rehearse(name: &ObjectName, object: &Value, link: &Link) -> Result<()> {
    output::write(&serde_saphyr::to_string(object)?)?;
    // The manifest alone needs no daemon.
    if let Ok(client) = link.connect() {
        cautions::about_parents(object, &name.namespace, &*client);
        let answers = client.estimate(object, name.kind.plural());
        answers
            .unwrap_or_else(|error| vec![Estimate::unknown_as(&error.to_string())])
            .iter()
            .for_each(output::note);
    }
    Ok(())
}

/// Returns it as it is stored.
fn submit(
    name: &ObjectName,
    object: &Value,
    archive: Option<&Archive>,
    is_cluster: bool,
    client: &dyn Remote,
) -> Result<Value> {
    obstacles::check(name, object, client)?;
    replace(name, object, client)?;
    // Both kinds give their pods the same names. The user need have no right to the other.
    let twin = if name.kind == Kind::Task {
        ObjectName::new(Kind::PyTorchJob, &name.namespace, &plain_name(&name.name))
    } else {
        ObjectName { kind: Kind::Task, ..name.clone() }
    };
    if is_cluster && client.get(&twin).is_ok() {
        replace(&twin, object, client)?;
    }
    cautions::about_parents(object, &name.namespace, client);
    let applied =
        client.apply(object).with_context(|| format!("cannot submit the {}", name.kind.name()))?;
    applied.warnings.iter().for_each(output::warn);
    if let Some(Archive { bytes, files, .. }) = archive {
        if let Err(error) = client.send_folder(name, bytes) {
            client.delete(name, None).ok();
            bail!("cannot send the folder, so {name} is withdrawn: {error}");
        }
        let (files, size) = (render::counted(*files, "file"), bytes.len().div_ceil(1024));
        output::note(format_args!("Sent {files}, in {size} KiB."));
    }
    Ok(client.get(name)?)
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
