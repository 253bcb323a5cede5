//! What the Tasks that one follows mean for it.

use berth_objects::Kind;
use berth_objects::json::{given, text};
use berth_objects::task::{Phase, Status, TASK_LABEL, Task, plain_name};

use crate::history::Record;
use crate::{Site, SiteError};

const MAX_LENGTH: usize = 100;

#[derive(Debug, PartialEq)]
pub(crate) enum Lead {
    Clear,
    Waits(String),
    /// It is not there. It may yet come, or its history may yet say how it ended.
    Missing(String),
    /// With the reason and the message.
    Stops(&'static str, String),
    Broken(String),
}

fn after(name: &str, phase: Phase) -> Lead {
    match phase {
        Phase::Succeeded => Lead::Clear,
        Phase::Failed => Lead::Stops("LeaderFailed", format!("it follows {name}, which failed")),
        Phase::Stopped => stopped(name),
        _ => Lead::Waits(format!("it follows {name}, which has not finished")),
    }
}

fn stopped(name: &str) -> Lead {
    Lead::Stops("LeaderStopped", format!("it follows {name}, which was stopped"))
}

/// A stop reaches it from anywhere up the chain, also through Tasks that have succeeded.
pub(crate) fn lead(site: &dyn Site, task: &Task, status: &Status) -> Result<Lead, SiteError> {
    let Some(first) = task.spec.after.as_ref().filter(|_| !status.phase.is_final()) else {
        return Ok(Lead::Clear);
    };
    let (mut next, mut phases) = (Some(first.clone()), Vec::new());
    while let Some(name) = next {
        if !status.has_followed && name == task.name {
            return Ok(Lead::Broken("its chain of Tasks comes round to itself".into()));
        }
        let Some(object) = site
            .get(Kind::Task.into(), &task.namespace, &name)?
            .filter(|_| phases.len() < MAX_LENGTH)
        else {
            break;
        };
        if object["spec"]["stop"] == true {
            return Ok(stopped(&text(&object["metadata"]["name"])));
        }
        phases.push(Status::of(&object).phase);
        next = given(&object["spec"]["after"]);
    }
    match phases.first() {
        _ if status.has_followed => Ok(Lead::Clear),
        Some(phase) => Ok(after(first, *phase)),
        None => from_history(site, task, first),
    }
}

/// One that was deleted before this Task was made is an earlier run of that name, and does not count.
fn from_history(site: &dyn Site, task: &Task, name: &str) -> Result<Lead, SiteError> {
    let stored =
        site.list(Kind::TaskRecord.into(), &task.namespace, Some((TASK_LABEL, &plain_name(name))))?;
    let records = stored
        .iter()
        .filter_map(Record::parse)
        .filter(|each| each.job.kind == Kind::Task.name() && each.job.name == name);
    let last = records
        .max_by_key(|each| each.job.created_at)
        .filter(|each| each.status.deleted_at >= Some(task.created_at));
    Ok(last.map_or(Lead::Missing(format!("it follows {name}, which does not exist")), |each| {
        after(name, each.status.course.phase)
    }))
}
