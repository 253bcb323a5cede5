//! Tasks with their ranks and results, and the history of jobs.

use std::cmp::Reverse;

use berth_logs::JobKey;
use berth_objects::json::{text, time};
use berth_objects::{Kind, Time};
use berth_policy::now;
use berth_server::{ApiError, ObjectName};
use berth_task_kinds::task::{Parent, Status, owning_task};
use berth_tasks::history::{Course, Searched, TaskRecord, brief, record_name, without_elements};
use berth_tasks::results::{self, ResultRow};
use serde::Serialize;
use serde_json::{Value, json};

use crate::DataSource;
use crate::data_source::if_listable;
use crate::log::Log;
use crate::objects::{PageQuery, first_rows};
use crate::rank_log::{self, RankLog};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Job {
    kind: String,
    namespace: String,
    name: String,
    /// The name of its TaskRecord, if that is what it is read from.
    record: Option<String>,
    user: String,
    created_at: u64,
    deleted_at: Option<Time>,
    /// How many of its pods or elements run, and how many it has. Only a Task's are known.
    size: Option<(usize, usize)>,
    time_run_ms: u64,
    parents: Vec<String>,
    #[serde(flatten)]
    course: Course,
    #[serde(skip)]
    spec: Value,
}

impl Job {
    fn of_task(task: &Value) -> Self {
        let (metadata, spec) = (&task["metadata"], &task["spec"]);
        Self {
            user: text(&spec["user"]),
            created_at: time(&metadata["creationTimestamp"]),
            ..Self::new(
                Kind::Task.name(),
                &text(&metadata["namespace"]),
                &text(&metadata["name"]),
                spec,
                Course::of(Kind::Task, task),
            )
        }
    }

    fn of_record(record: &TaskRecord) -> Self {
        let TaskRecord { metadata, job, status } = record;
        Self {
            record: Some(text(&metadata["name"])),
            user: job.user.clone(),
            created_at: job.created_at.0,
            deleted_at: status.deleted_at,
            ..Self::new(&job.kind, record.namespace(), &job.name, &job.spec, status.course.clone())
        }
    }

    fn new(kind: &str, namespace: &str, name: &str, spec: &Value, course: Course) -> Self {
        let is_a_task = kind == Kind::Task.name();
        Self {
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
            record: None,
            user: String::new(),
            created_at: 0,
            deleted_at: None,
            size: is_a_task.then(|| course.running_and_all(spec)),
            time_run_ms: course.time_run_ms(Time(now())),
            parents: Parent::all_of(spec)
                .into_iter()
                .filter(|_| is_a_task)
                .map(|each| each.name)
                .collect(),
            course,
            spec: spec.clone(),
        }
    }

    fn into_row(self) -> Self {
        let Course { phase, reason, message, .. } = self.course;
        Self {
            course: Course { phase, reason, message: brief(&message), ..Course::default() },
            ..self
        }
    }

    /// The table of `berth results`. `None` unless it is an array.
    fn results(&self, query: &PageQuery) -> Option<Value> {
        self.course.elements.first()?;
        let mut rows = ResultRow::all_of(&self.name, &self.spec, self.course.clone());
        let (parameters, fields) = results::columns(&rows);
        let is_descending = query.first.as_deref() == Some("greatest");
        // A column is missing until some run has reported it.
        let sorted_by =
            query.sort.as_ref().filter(|own| results::sort(&mut rows, own, is_descending).is_ok());
        let row = |run: ResultRow| json!({"fields": run.fields(), "run": run});
        Some(
            json!({"parameters": parameters, "fields": fields, "sortedBy": sorted_by, "runs": first_rows(rows, row)}),
        )
    }

    /// `log` is `None` if nothing has run.
    fn page(mut self, query: &PageQuery, log: Option<RankLog>) -> Value {
        let results = self.results(query);
        self.course.elements.clear();
        json!({"job": self, "results": results, "log": log})
    }
}

pub(crate) fn tasks(source: &dyn DataSource, query: &PageQuery) -> Result<Value, ApiError> {
    let Some(mut tasks) = query.objects(source, Kind::Task)? else { return Ok(Value::Null) };
    tasks.retain(|task| query.finds_job(|| Searched::task(task)));
    let mut tasks = without_elements(tasks);
    tasks.sort_by_cached_key(|task| Reverse(time(&task["metadata"]["creationTimestamp"])));
    Ok(first_rows(tasks, |task| Job::of_task(&task).into_row()))
}

pub(crate) fn history(source: &dyn DataSource, query: &PageQuery) -> Result<Value, ApiError> {
    let Some(objects) = query.objects(source, Kind::TaskRecord)? else { return Ok(Value::Null) };
    let records = objects.iter().filter_map(TaskRecord::parse);
    let mut found =
        Vec::from_iter(records.filter(|record| query.finds_job(|| Searched::record(record))));
    found.sort_by_key(|record| Reverse(record.job.created_at));
    Ok(first_rows(found, |record| Job::of_record(&record).into_row()))
}

pub(crate) fn record(source: &dyn DataSource, query: &PageQuery) -> Result<Value, ApiError> {
    let name = query.object(Kind::TaskRecord)?;
    let stored = source.get(&name).map_err(|error| match error {
        ApiError::NotFound(_) => ApiError::NotFound(format!(
            "There is no such record in namespace {}. It may have expired.",
            name.namespace
        )),
        other => other,
    })?;
    let record = TaskRecord::parse(&stored).ok_or_else(|| {
        ApiError::Invalid(format!("berth cannot read the TaskRecord {}.", name.name))
    })?;
    Ok(record_page(source, query, &record))
}

fn record_page(source: &dyn DataSource, query: &PageQuery, record: &TaskRecord) -> Value {
    let job = Job::of_record(record);
    let key = JobKey::new(&job.namespace, &text(&record.metadata["name"])).ok();
    let key = key.filter(|_| job.kind == Kind::Task.name() && job.course.elements.is_empty());
    let log = key.and_then(|key| rank_log::read(source, query, &key, &job.course.ranks, None));
    job.page(query, log)
}

/// A link to a Task that has been deleted leads to its last record.
fn deleted_task(
    source: &dyn DataSource,
    query: &PageQuery,
    name: &ObjectName,
) -> Result<Value, ApiError> {
    let stored = if_listable(source.list(Kind::TaskRecord, Some(&name.namespace)))?;
    let records = stored.iter().filter_map(TaskRecord::parse);
    let own =
        records.filter(|each| each.job.kind == Kind::Task.name() && each.job.name == name.name);
    match own.max_by_key(|each| (each.job.created_at, each.status.deleted_at)) {
        Some(record) => Ok(record_page(source, query, &record)),
        None => Err(ApiError::NotFound(format!(
            "There is no Task {} in namespace {}, and no record of one.",
            name.name, name.namespace
        ))),
    }
}

pub(crate) fn task(source: &dyn DataSource, query: &PageQuery) -> Result<Value, ApiError> {
    let name = query.object(Kind::Task)?;
    let task = match source.get(&name) {
        Err(ApiError::NotFound(_)) => return deleted_task(source, query, &name),
        read => read?,
    };
    let (job, Status { cluster, attempt, .. }) = (Job::of_task(&task), Status::of(&task));
    let log = match &cluster {
        Some(member) => {
            let log = Log::missing(format!(
                "It runs in {member}. `berth logs {}` fetches its logs.",
                job.name
            ));
            Some(RankLog { log, ..RankLog::default() })
        }
        None if attempt == 0 => None,
        None => {
            let record = record_name(&job.name, &text(&task["metadata"]["uid"]));
            let key = JobKey::new(&job.namespace, &record).map_err(ApiError::of_kept_log)?;
            rank_log::read(source, query, &key, &job.course.ranks, Some(attempt))
        }
    };
    let mut page = job.page(query, log);
    page["member"] = json!(cluster);
    page["array"] = json!(owning_task(&task).map(|(array, _)| array));
    Ok(page)
}
