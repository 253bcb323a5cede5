//! `berth exec` and `berth port-forward`, and the same for `berth run`.

mod activity;
mod forward;
mod terminal;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_objects::Kind;
use berth_objects::json::{items, text};
use berth_server::pod_access::Exec as Command;
use berth_server::{ClientError, Remote};
use berth_task_kinds::task::Phase;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::activity::Activity;
pub use self::forward::Ports;
use super::follow::{Link, StatusPrinter, Watch, ending};
use super::jobs::{self, Found, pods_of};
use crate::cli::{Exec, Namespace, Place, PortForward, Terminal};
use crate::output;

const KINDS: &[Kind] = &[Kind::Pod, Kind::Task, Kind::PyTorchJob];
/// Not every image has bash.
const ANY_SHELL: [&str; 3] = ["sh", "-c", "command -v bash >/dev/null && exec bash || exec sh"];
const POD_POLL: Duration = Duration::from_secs(2);

/// A pod, or one rank of a job, whichever pod that has at the moment.
#[derive(Clone)]
pub struct Target {
    found: Arc<Found>,
    rank: u32,
}

impl Target {
    fn new(found: Found, rank: u32) -> Result<Self> {
        let name = &found.name;
        ensure!(
            name.kind != Kind::Pod || rank == 0,
            "--rank is for a job, and {} is a pod; leave out --rank, or name the job",
            name.name
        );
        if let Some(member) = found.object["status"]["cluster"].as_str() {
            bail!("{name} runs in cluster {member}; give that cluster's --kubeconfig");
        }
        ensure!(
            found.spec()["array"].is_null(),
            "{name} is an array; name one of its elements, such as {}-0",
            name.name
        );
        Ok(Self { found: Arc::new(found), rank })
    }

    fn find(
        Place { name, rank }: &Place,
        namespace: &Namespace,
        client: &dyn Remote,
    ) -> Result<Self> {
        Self::new(jobs::find(name, KINDS, namespace.name(), client)?, *rank)
    }

    fn running_pod(&self, client: &dyn Remote) -> Result<Value> {
        let name = &self.found.name;
        let is_running = |pod: &Value| pod["status"]["phase"] == "Running";
        if name.kind == Kind::Pod {
            let problem =
                || format!("{name} is not running; `berth explain {}` says more", name.name);
            return Some(client.get(name)?).filter(is_running).with_context(problem);
        }
        let pods = pods_of(name, &self.found.uid(), false, client)?.into_iter();
        let mut own = pods.filter(|(rank, _)| *rank == self.rank).map(|(_, pod)| pod);
        own.find(is_running).with_context(|| {
            format!("rank {} of {name} is not running; `berth get {name}` says more", self.rank)
        })
    }
}

pub fn exec(
    Exec { place, terminal, container, words }: Exec,
    namespace: &Namespace,
    link: &Link,
) -> Result<ExitCode> {
    let client = link.connect()?;
    let target = Target::find(&place, namespace, &*client)?;
    let activity = Activity::report(&target, Arc::new(Mutex::new(client.clone())));
    enter(&target.running_pod(&*client)?, container, words, &terminal, &activity, link)
}

fn enter(
    pod: &Value,
    container: Option<String>,
    words: Vec<String>,
    terminal: &Terminal,
    activity: &Activity,
    link: &Link,
) -> Result<ExitCode> {
    let all = items(&pod["spec"]["containers"]).chain(items(&pod["spec"]["initContainers"]));
    let names = Vec::from_iter(all.map(|each| text(&each["name"])));
    let container = container.or(names.first().cloned()).unwrap_or_default();
    ensure!(
        names.contains(&container),
        "it has no container {container}; it has {}",
        names.join(", ")
    );
    let command = Command {
        container,
        words: if words.is_empty() { ANY_SHELL.map(String::from).into() } else { words },
        has_input: terminal.is_interactive(),
        has_terminal: terminal.has_terminal && terminal::is_there(),
    };
    let session = (link.pods)()?.exec(pod, &command)?;
    let code = terminal::attach(session, command.has_terminal, activity)?;
    Ok(ExitCode::from(u8::try_from(code).unwrap_or(u8::MAX)))
}

pub fn port_forward(arguments: &PortForward, namespace: &Namespace, link: &Link) -> Result<()> {
    let client = link.connect()?;
    let target = Target::find(&arguments.place, namespace, &*client)?;
    target.running_pod(&*client)?;
    let (ports, name) = (Ports::open(&arguments.ports, link.is_cluster)?, &target.found.name);
    let mut watch = Watch::new(name, target.found.uid(), link, client.clone());
    let activity = Activity::report(&target, watch.current.clone());
    ports.forward(&target, &watch.current, (link.pods)()?, &activity);
    if name.kind != Kind::Pod {
        let course = watch.until(|_, _, _| Ok(false))?;
        output::note(ending(name, &course));
        return Ok(());
    }
    loop {
        std::thread::sleep(POD_POLL);
        match client.get(name) {
            Ok(pod) if pod["status"]["phase"] == "Running" => {}
            Ok(_) | Err(ClientError::NotFound(_)) => break,
            Err(error) => return Err(error.into()),
        }
    }
    output::note(format_args!("{name} has ended"));
    Ok(())
}

/// For `berth run --forward`. It goes on for as long as this process does.
pub fn forward_to(job: Found, ports: Ports, link: &Link) -> Result<()> {
    let (target, current) = (Target::new(job, 0)?, Arc::new(Mutex::new(link.connect()?)));
    ports.forward(&target, &current, (link.pods)()?, &Activity::report(&target, current.clone()));
    Ok(())
}

/// For `berth run -it`: waits for a Task that only holds its nodes, runs the command in its rank 0,
/// and then stops it.
pub fn work_in(
    job: Found,
    words: Vec<String>,
    terminal: &Terminal,
    link: &Link,
) -> Result<ExitCode> {
    let target = Target::new(job, 0)?;
    let (name, uid, mut news) = (&target.found.name, target.found.uid(), StatusPrinter::default());
    let mut watch = Watch::new(name, uid.clone(), link, link.connect()?);
    let course = watch.until(|_, course, client| {
        news.tell(name, course, &pods_of(name, &uid, false, client)?);
        Ok(course.phase == Phase::Running)
    })?;
    ensure!(!course.phase.is_final(), "{}", ending(name, &course));
    let (activity, client) = (Activity::report(&target, watch.current.clone()), link.connect()?);
    let entered = target
        .running_pod(&*client)
        .and_then(|pod| enter(&pod, None, words, terminal, &activity, link));
    if entered.as_ref().is_err_and(|error| error.is::<terminal::Disconnected>()) {
        let advice = format!(
            "{name} runs until it is idle, and `berth exec -it {}` enters it again",
            name.name
        );
        return entered.context(advice);
    }
    let course = watch.until(|_, _, _| Ok(true))?;
    if course.phase.is_final() {
        output::note(ending(name, &course));
    } else {
        watch.current.lock().merge(name, &json!({"spec": {"stop": true}}))?;
        output::note(format_args!("{name} is stopped."));
    }
    entered
}
