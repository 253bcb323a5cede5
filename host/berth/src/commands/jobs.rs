//! Finds the jobs and pods that a command names, whether or not it gives their kinds.

use anyhow::{Context, Result, bail};
use berth_objects::json::{items, text};
use berth_objects::{Kind, Time};
use berth_server::{ClientError, ObjectName, Remote};
use berth_task_kinds::task::{
    ARRAY_UID_LABEL, RANK_LABEL, Status, StoppedBy, TASK_LABEL, TASK_UID_LABEL, plain_name,
    task_name,
};
use berth_tasks::history::{Course, TaskRecord, without_elements};
use serde_json::Value;

use crate::cli::TaskNames;

pub const KUBEFLOW_JOB_LABEL: &str = "training.kubeflow.org/job-name";

/// What can be steered.
pub const LIVE_JOBS: &[Kind] = &[Kind::Task, Kind::PyTorchJob];
/// A record stands for a Task that has been deleted.
pub const ANY_JOB: &[Kind] = &[Kind::Task, Kind::PyTorchJob, Kind::TaskRecord];

const MAX_ANCESTORS: usize = 256;

pub struct Found {
    pub name: ObjectName,
    pub object: Value,
}

impl Found {
    /// Of a record, this and the next three are those of its Task.
    pub fn job_name(&self) -> ObjectName {
        match self.record() {
            Some(record) => ObjectName::new(Kind::Task, &self.name.namespace, &record.job.name),
            None => self.name.clone(),
        }
    }

    pub fn uid(&self) -> String {
        self.record().map_or_else(|| text(&self.object["metadata"]["uid"]), |own| own.job.uid)
    }

    pub fn spec(&self) -> &Value {
        let spec = &self.object["spec"];
        if self.name.kind == Kind::TaskRecord { &spec["spec"] } else { spec }
    }

    pub fn course(&self) -> Course {
        let of_record = self.record().map(|own| own.status.course);
        of_record.unwrap_or_else(|| Course::of(self.name.kind, &self.object))
    }

    fn record(&self) -> Option<TaskRecord> {
        (self.name.kind == Kind::TaskRecord).then(|| TaskRecord::parse(&self.object)).flatten()
    }
}

/// `NAME` or `KIND/NAME`. A bare name is tried as each of the `kinds`, in their order.
pub fn find(word: &str, kinds: &[Kind], namespace: &str, client: &dyn Remote) -> Result<Found> {
    let named = word.split_once('/').and_then(|(kind, name)| Some((Kind::from_word(kind)?, name)));
    let is_meant = |kind: Kind| {
        named.is_none_or(|(own, _)| own == kind || (own, kind) == (Kind::Task, Kind::TaskRecord))
    };
    let name = named.map_or(word, |(_, name)| name);
    let (mut absent, mut refusals) = (Vec::new(), Vec::new());
    for kind in kinds.iter().copied().filter(|kind| is_meant(*kind)) {
        match find_as(kind, name, namespace, client) {
            Ok(Some(found)) => return Ok(found),
            Ok(None) => absent.push(kind),
            // Few users have a right to every kind.
            Err(error @ ClientError::Forbidden(_)) => refusals.push((kind, error)),
            Err(ClientError::Rejected(_)) if named.is_none() && !client.stores(kind) => {}
            Err(error) => return Err(error.into()),
        }
    }
    // To its user, a record is a Task.
    absent.retain(|kind| *kind != Kind::TaskRecord);
    refusals.retain(|(kind, _)| *kind != Kind::TaskRecord);
    if absent.is_empty() && !refusals.is_empty() {
        return Err(refusals.swap_remove(0).1.into());
    }
    match named {
        Some((kind, _)) if !kinds.contains(&kind) => {
            bail!("{word} is a {}; name {}", kind.name(), one_of(kinds.iter().copied()))
        }
        Some(_) => bail!("{word} not found in namespace {namespace}"),
        None if refusals.is_empty() => {
            bail!("{name} not found in namespace {namespace}, as {}", one_of(absent))
        }
        None => bail!(
            "{name} not found in namespace {namespace}, as {}; you have no right to look for {}",
            one_of(absent),
            one_of(refusals.into_iter().map(|(kind, _)| kind))
        ),
    }
}

/// Such as "a Pod or a Task".
fn one_of(kinds: impl IntoIterator<Item = Kind>) -> String {
    let shown = kinds.into_iter().filter(|kind| *kind != Kind::TaskRecord);
    Vec::from_iter(shown.map(|kind| format!("a {}", kind.name()))).join(" or ")
}

fn find_as(
    kind: Kind,
    name: &str,
    namespace: &str,
    client: &dyn Remote,
) -> Result<Option<Found>, ClientError> {
    let stored_name = match kind {
        Kind::Pod if berth_objects::check_name("", name).is_err() => return Ok(None),
        Kind::Pod => name.to_owned(),
        _ => task_name(name),
    };
    let exact = ObjectName::new(kind, namespace, &stored_name);
    match client.get(&exact) {
        Ok(object) => return Ok(Some(Found { name: exact, object })),
        Err(ClientError::NotFound(_)) if kind == Kind::TaskRecord => {}
        Err(ClientError::NotFound(_)) => return Ok(None),
        Err(error) => return Err(error),
    }
    let records = client.labelled(kind, namespace, TASK_LABEL, &plain_name(&stored_name))?;
    let of_task = records.into_iter().filter(|each| {
        each["spec"]["kind"] == Kind::Task.name() && each["spec"]["name"] == stored_name
    });
    let latest = of_task.max_by_key(|each| {
        [&each["spec"]["createdAt"], &each["status"]["deletedAt"]]
            .map(|time| Time::of(time).unwrap_or(Time(u64::MAX)))
    });
    Ok(latest.map(|object| Found {
        name: ObjectName { name: text(&object["metadata"]["name"]), ..exact },
        object,
    }))
}

/// The Tasks of a user or with some labels, without the elements of the arrays among them.
pub fn select(wanted: &TaskNames, namespace: &str, client: &dyn Remote) -> Result<Vec<Found>> {
    if wanted.user.is_none() && !wanted.labels.is_given() {
        return Ok(Vec::new());
    }
    let mut all = client.list(Kind::Task, Some(namespace))?;
    all.retain(|task| {
        wanted.user.iter().all(|user| task["spec"]["user"] == **user) && wanted.labels.matches(task)
    });
    let found = without_elements(all).into_iter().map(|object| Found {
        name: ObjectName::new(Kind::Task, namespace, &text(&object["metadata"]["name"])),
        object,
    });
    Ok(found.collect())
}

/// Those that are named or selected, and at least one.
pub fn all(wanted: &TaskNames, namespace: &str, client: &dyn Remote) -> Result<Vec<Found>> {
    let mut all = select(wanted, namespace, client)?;
    for name in &wanted.names {
        all.push(find(name, ANY_JOB, namespace, client)?);
    }
    let problem =
        || format!("no Task in namespace {namespace} matches; `berth get tasks` lists them");
    Some(all).filter(|all| !all.is_empty()).with_context(problem)
}

/// With their ranks, and in the order of those. An array's are those of all its elements.
pub fn pods_of(
    job: &ObjectName,
    uid: &str,
    is_an_array: bool,
    client: &dyn Remote,
) -> Result<Vec<(u32, Value)>, ClientError> {
    let (key, value) = match job.kind {
        Kind::Task if is_an_array => (ARRAY_UID_LABEL, uid),
        Kind::Task => (TASK_UID_LABEL, uid),
        _ => (KUBEFLOW_JOB_LABEL, &*job.name),
    };
    let ranked = |pod: Value| {
        let number = |key: &str| pod["metadata"]["labels"][key].as_str()?.parse::<u32>().ok();
        let is_worker = pod["metadata"]["labels"]["training.kubeflow.org/replica-type"] == "worker";
        let rank = number(RANK_LABEL).or(number("training.kubeflow.org/replica-index")
            .map(|index| index.saturating_add(is_worker.into())))?;
        let is_own = items(&pod["metadata"]["ownerReferences"]).any(|owner| owner["uid"] == uid);
        (is_own || is_an_array).then_some((rank, pod))
    };
    let mut all = Vec::from_iter(
        client.labelled(Kind::Pod, &job.namespace, key, value)?.into_iter().filter_map(ranked),
    );
    all.sort_by_key(|(rank, _)| *rank);
    Ok(all)
}

/// Why a Task that was stopped by way of its parents stands as it does.
pub enum Stoppage {
    /// It queues again when this Task is run again.
    Until(String),
    /// That has happened, and berth is about to revive it.
    Over,
}

/// `None` for any other job.
pub fn stoppage_of(job: &Value, client: &dyn Remote) -> Option<Stoppage> {
    let stopper =
        |task: &Value| Status::of(task).stopped_by.filter(|_| task["spec"]["stop"] != true);
    let (namespace, mut by) = (text(&job["metadata"]["namespace"]), stopper(job)?);
    for _ in 0..MAX_ANCESTORS {
        let Ok(parent) = client.get(&ObjectName::new(Kind::Task, &namespace, &by.name)) else {
            break;
        };
        if StoppedBy::run_of(&by.name, &parent) != by {
            return Some(Stoppage::Over);
        }
        match stopper(&parent) {
            Some(next) => by = next,
            None => break,
        }
    }
    Some(Stoppage::Until(by.name))
}
