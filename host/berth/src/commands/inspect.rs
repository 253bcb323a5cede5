//! `berth get`, `explain` and `observations`.

use anyhow::{Context, Result, ensure};
use berth_cluster::Observations;
use berth_local::DataDir;
use berth_objects::Kind;
use berth_server::{ClientError, ObjectName, Remote};
use berth_tasks::history::without_elements;
use serde_json::Value;

use super::jobs;
use super::targets::{self, Targets};
use crate::cli::{Explain, Format, Get, Namespace, SCHEDULER_NAME};
use crate::{output, render};

/// What `get` works out, in place of listing it.
const VIEWS: [&str; 5] = ["recommendation", "credit", "cluster", "workload", "queue"];

pub fn get(arguments: &Get, namespace: &Namespace, client: &dyn Remote) -> Result<()> {
    let (named, namespace, format) =
        (&namespace.namespace, namespace.name(), arguments.output.format);
    let scope = Some(namespace).filter(|_| !arguments.all_namespaces);
    if let [word, names @ ..] = &arguments.targets[..] {
        let word = word.to_lowercase();
        let word = word.trim_end_matches('s');
        ensure!(
            !arguments.labels.is_given() || !VIEWS.contains(&word),
            "`get {word}` shows no objects with labels; leave out -l, or get pods or tasks"
        );
        match word {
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
    let (mut objects, is_one) = match targets::parse(&arguments.targets, namespace)? {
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
    ensure!(!(is_one && arguments.labels.is_given()), "give either a name or -l");
    objects.retain(|object| arguments.labels.matches(object));
    if objects.is_empty() && matches!(format, Format::Text | Format::Wide) {
        output::note("No resources found.");
    }
    let rows =
        if format == Format::Wide { objects.clone() } else { without_elements(objects.clone()) };
    let table = render::objects(&rows, arguments.all_namespaces, format == Format::Wide);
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

pub fn explain(arguments: &Explain, namespace: &Namespace, client: &dyn Remote) -> Result<()> {
    let (kinds, mut target) =
        (arguments.inference.kinds(SCHEDULER_NAME)?, arguments.pod.words.join("/"));
    if !target.contains('/') {
        let bare_kinds = [Kind::Pod, Kind::Task, Kind::PyTorchJob];
        target = jobs::find(&target, &bare_kinds, namespace.name(), client)?.name.to_string();
    }
    let (word, name) = target.split_once('/').unwrap_or_default();
    if let Some(title) = super::workloads::title_of(word, &kinds) {
        return super::workloads::explain(
            &title,
            name,
            namespace.name(),
            &kinds,
            arguments.output.format,
            client,
        );
    }
    ensure!(
        Kind::from_word(word) == Some(Kind::Pod),
        "{word} is no pod or workload that berth knows; a kind of your own needs --workload-kinds"
    );
    let explanation = client.explain(&ObjectName::new(Kind::Pod, namespace.name(), name))?;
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
