//! `berth get`, `logs`, `explain` and `observations`.

use std::io::{self, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use berth_cluster::Observations;
use berth_local::DataDir;
use berth_objects::Kind;
use berth_server::{ClientError, LogOptions, ObjectName, Remote};
use serde_json::Value;

use super::follow::{self, Link};
use super::targets::{self, Targets};
use crate::cli::{Explain, Format, Get, Logs, Namespace, SCHEDULER_NAME};
use crate::{output, render};

pub fn get(arguments: &Get, namespace: &Namespace, client: &dyn Remote) -> Result<()> {
    let (named, namespace, format) =
        (&namespace.namespace, namespace.name(), arguments.output.format);
    let scope = Some(namespace).filter(|_| !arguments.all_namespaces);
    if let [word, names @ ..] = &arguments.targets[..] {
        match word.to_lowercase().trim_end_matches('s') {
            "recommendation" => return super::recommendations::get(names, scope, format, client),
            "credit" => return super::overview::credits(names, format, client),
            "cluster" => return super::overview::clusters(names, format, client),
            "workload" => {
                let kinds = arguments.inference.kinds(SCHEDULER_NAME)?;
                return super::workloads::get(names, scope, &kinds, format, client);
            }
            "queue" if names.is_empty() => {
                let kinds = arguments.inference.kinds(SCHEDULER_NAME)?;
                return super::queue::get(scope, &kinds, format, client);
            }
            _ => {}
        }
    }
    let (objects, is_one) = match targets::parse(&arguments.targets, namespace)? {
        Targets::Named(names) => (
            names.iter().map(|name| get_one(name, client)).collect::<Result<Vec<_>, _>>()?,
            names.len() == 1,
        ),
        // Whoever asks for policies wants to know all that apply.
        Targets::Every(Kind::Policy) => (
            [client.list(Kind::ClusterPolicy, None)?, client.list(Kind::Policy, scope)?].concat(),
            false,
        ),
        Targets::Every(Kind::Override) => (client.list(Kind::Override, named.as_deref())?, false),
        Targets::Every(kind) => (client.list(kind, scope)?, false),
    };
    if objects.is_empty() && matches!(format, Format::Text | Format::Wide) {
        output::note("No resources found.");
    }
    let table = render::objects(&objects, arguments.all_namespaces, format == Format::Wide);
    let shown = if is_one { objects[0].clone() } else { berth_server::list(objects) };
    output::show(format, &shown, || table)
}

/// `policies` stands for both kinds.
fn get_one(name: &ObjectName, client: &dyn Remote) -> Result<Value, ClientError> {
    match client.get(name) {
        Err(missing @ ClientError::NotFound(_)) if name.kind == Kind::Policy => {
            client.get(&ObjectName::new(Kind::ClusterPolicy, "", &name.name)).or(Err(missing))
        }
        other => other,
    }
}

pub fn logs(
    Logs { pod, container, follow, previous, tail }: Logs,
    namespace: &Namespace,
    link: &Link,
) -> Result<ExitCode> {
    if let Some(job) = targets::job(&pod, namespace) {
        ensure!(
            container.is_none() && tail.is_none() && !previous,
            "-c, -p and --tail are for one pod; `berth get pods` lists them"
        );
        return if follow {
            follow::follow(&job, link)
        } else {
            follow::print_logs(&job, link).map(|()| ExitCode::SUCCESS)
        };
    }
    let options = LogOptions { container, follow, previous, tail, stamped_since: None };
    let mut log = link.connect()?.log(&targets::pod(&pod, namespace)?, &options)?;
    let (mut stdout, mut chunk) = (io::stdout().lock(), vec![0; 64 << 10]);
    loop {
        match log.read(&mut chunk).context("the daemon stopped sending the log")? {
            0 => return Ok(ExitCode::SUCCESS),
            length => stdout.write_all(&chunk[..length])?,
        }
        // A progress bar or a prompt has no line end to flush it.
        stdout.flush()?;
    }
}

pub fn explain(arguments: &Explain, namespace: &Namespace, client: &dyn Remote) -> Result<()> {
    let (kinds, target) =
        (arguments.inference.kinds(SCHEDULER_NAME)?, arguments.pod.words.join("/"));
    if let Some((word, name)) = target.split_once('/')
        && let Some(title) = super::workloads::title_of(word, &kinds)
    {
        return super::workloads::explain(
            &title,
            name,
            namespace.name(),
            &kinds,
            arguments.output.format,
            client,
        );
    }
    if let Some((word, _)) = target.split_once('/') {
        ensure!(
            Kind::from_word(word) == Some(Kind::Pod),
            "{word} is no pod or workload that berth knows; a kind of your own needs --workload-kinds"
        );
    }
    let explanation = client.explain(&targets::pod(&arguments.pod, namespace)?)?;
    output::show(arguments.output.format, &explanation, || {
        render::explanation(&explanation, None, Some(berth_policy::now()))
    })
}

pub fn observations(format: Format, data_dir: &DataDir) -> Result<()> {
    let journal = Observations::open(data_dir.path())
        .context("no observer has run here; name the --data-dir of `berth serve --observe`")?;
    let observations = journal.all()?;
    output::show(format, &observations, || {
        render::observations(&observations, format == Format::Wide)
    })
}
