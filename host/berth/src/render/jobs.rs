//! Tasks and their history as tables.

use berth_objects::{Kind, Time};
use berth_task_kinds::task::{Status, Transition};
use berth_tasks::history::{Course, Notice, TaskRecord, brief};
use serde_json::Value;

use super::duration;

fn ago(time: Time) -> String {
    duration(Time(berth_policy::now()).ms_since(time) / 1000)
}

fn time_run(course: &Course) -> String {
    duration(course.time_run_ms(Time(berth_policy::now())) / 1000)
}

pub(super) fn or_dash(text: &str) -> String {
    if text.is_empty() { "-".into() } else { brief(text) }
}

pub(super) fn job(kind: Kind, object: &Value, wide: bool) -> Vec<(&'static str, String)> {
    let course = Course::of(kind, object);
    let mut row = vec![("PHASE", course.phase.to_string()), ("REASON", or_dash(&course.reason))];
    if kind == Kind::Task {
        let (running, replicas) = course.running_and_all(&object["spec"]);
        row.extend([
            ("RUNNING", format!("{running}/{replicas}")),
            ("ATTEMPT", object["status"]["attempt"].as_u64().unwrap_or(0).to_string()),
            ("USER", or_dash(object["spec"]["user"].as_str().unwrap_or_default())),
        ]);
    }
    if kind == Kind::Task && wide {
        let status = Status::of(object);
        let shape = status
            .accelerator
            .as_ref()
            .map(|name| format!("{} x {name}", status.cards.unwrap_or(0)));
        let cost = status.cost_at(Time(berth_policy::now())).map(|own| own.to_string());
        row.extend(
            [("CLUSTER", status.cluster), ("SHAPE", shape), ("COST", cost)]
                .map(|(title, cell)| (title, cell.unwrap_or("-".into()))),
        );
    }
    let age = Time::of(&object["metadata"]["creationTimestamp"]).map_or("-".into(), ago);
    row.extend([
        ("DURATION", time_run(&course)),
        ("AGE", age),
        ("MESSAGE", or_dash(&course.message)),
    ]);
    row
}

pub fn history(records: &[TaskRecord], with_namespace: bool, wide: bool) -> Vec<String> {
    if wide {
        return records.iter().map(story).collect::<Vec<_>>().join(&String::new());
    }
    let line = |namespace: &str, rest: String| {
        if with_namespace { format!("{namespace}\t{rest}") } else { rest }
    };
    let rows = records.iter().map(|record @ TaskRecord { job, status, .. }| {
        let course = &status.course;
        let cells = [
            job.kind.clone(),
            job.name.clone(),
            or_dash(&job.user),
            course.phase.to_string(),
            time_run(course),
            ago(job.created_at),
            or_dash(&course.message),
        ];
        line(record.namespace(), cells.join("\t"))
    });
    let header = records
        .first()
        .map(|_| line("NAMESPACE", "KIND\tNAME\tUSER\tPHASE\tDURATION\tAGE\tMESSAGE".into()));
    header.into_iter().chain(rows).collect()
}

fn story(record @ TaskRecord { job, status, .. }: &TaskRecord) -> Vec<String> {
    let second = |time: &Time| Time(time.0 / 1000 * 1000);
    let mut lines = vec![format!("{} {}/{}", job.kind, record.namespace(), job.name)];
    let phases = status.course.phases.iter();
    lines.extend(phases.map(|Transition { phase, time, reason, message }| {
        format!("  {}\t{phase}\t{reason}\t{}", second(time), or_dash(message))
    }));
    lines.extend(status.notices.iter().map(|Notice { topic, time, owners, delivery, .. }| {
        format!(
            "  {}\t{topic}\tnotice: {delivery:?}\t{}",
            second(time),
            or_dash(&owners.join(", "))
        )
    }));
    lines.extend(status.deleted_at.map(|time| format!("  {}\tDeleted", second(&time))));
    lines
}
