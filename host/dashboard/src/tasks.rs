//! Tasks with their ranks, and the history of jobs.

use std::cmp::Reverse;

use berth_logs::JobKey;
use berth_objects::Kind;
use berth_objects::json::{text, time};
use berth_server::ApiError;
use berth_task_kinds::task::{RankPhase, Status};
use berth_tasks::history::{Course, TaskRecord, record_name};
use serde::Serialize;
use serde_json::{Value, json};

use crate::objects::{Ask, first_rows};
use crate::{DataSource, rank_log};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Job {
    kind: String,
    namespace: String,
    name: String,
    /// The name of its TaskRecord, in the history.
    record: Option<String>,
    user: String,
    created_at: u64,
    running: usize,
    replicas: usize,
    #[serde(flatten)]
    course: Course,
}

impl Job {
    fn of_task(task: &Value) -> Self {
        Self::new(
            task,
            Kind::Task.name().into(),
            text(&task["spec"]["user"]),
            Course::of(Kind::Task, task),
        )
    }

    fn of_record(object: &Value) -> Option<Self> {
        let TaskRecord { job, status, .. } = TaskRecord::parse(object)?;
        let own = Self::new(object, job.kind, job.user, status.course);
        Some(Self { record: Some(own.name), name: job.name, created_at: job.created_at.0, ..own })
    }

    fn new(object: &Value, kind: String, user: String, course: Course) -> Self {
        let metadata = &object["metadata"];
        Self {
            kind,
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
            record: None,
            user,
            created_at: time(&metadata["creationTimestamp"]),
            running: course.ranks.iter().filter(|each| each.phase == RankPhase::Running).count(),
            replicas: course.ranks.len(),
            course,
        }
    }
}

fn newest_first(jobs: impl Iterator<Item = Job>, ask: &Ask) -> Value {
    let is_found = |job: &Job| {
        ask.finds(&[&job.name, &job.namespace, &job.user, &job.course.phase.to_string()])
    };
    let mut found = Vec::from_iter(jobs.filter(is_found));
    found.sort_by_key(|job| Reverse(job.created_at));
    first_rows(found, |mut job| {
        (job.course.ranks, job.course.slices, job.course.phases, job.course.elements) =
            Default::default();
        job
    })
}

pub(crate) fn all(source: &dyn DataSource, ask: &Ask) -> Result<Value, ApiError> {
    Ok(ask
        .objects(source, Kind::Task)?
        .map(|all| newest_first(all.iter().map(Job::of_task), ask))
        .into())
}

pub(crate) fn history(source: &dyn DataSource, ask: &Ask) -> Result<Value, ApiError> {
    let records = ask.objects(source, Kind::TaskRecord)?;
    Ok(records.map(|all| newest_first(all.iter().filter_map(Job::of_record), ask)).into())
}

pub(crate) fn record(source: &dyn DataSource, ask: &Ask) -> Result<Value, ApiError> {
    let name = ask.object(Kind::TaskRecord)?;
    let job = Job::of_record(&source.get(&name)?)
        .ok_or_else(|| ApiError::Invalid("berth cannot read this record".into()))?;
    let key = JobKey::new(&name.namespace, &name.name).ok();
    let key = key.filter(|_| job.kind == Kind::Task.name() && job.course.elements.is_empty());
    let log = key.and_then(|key| rank_log::read(source, ask, &key, &job.course.ranks, None));
    Ok(json!({"job": job, "log": log}))
}

pub(crate) fn one(source: &dyn DataSource, ask: &Ask) -> Result<Value, ApiError> {
    let task = source.get(&ask.object(Kind::Task)?)?;
    let (job, Status { cluster, attempt, .. }) = (Job::of_task(&task), Status::of(&task));
    let log = match &cluster {
        Some(member) => {
            let problem =
                format!("It runs in {member}. `berth logs task/{}` fetches its logs.", job.name);
            Some(json!({"containers": [], "attempts": [], "rank": 0, "problem": problem}))
        }
        None if attempt == 0 => None,
        None => {
            let record = record_name(&job.name, &text(&task["metadata"]["uid"]));
            let key = JobKey::new(&job.namespace, &record).map_err(ApiError::of_kept_log)?;
            rank_log::read(source, ask, &key, &job.course.ranks, Some(attempt))
        }
    };
    Ok(json!({"job": job, "member": cluster, "log": log}))
}
