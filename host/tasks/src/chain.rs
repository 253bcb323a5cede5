//! What the Tasks that one follows mean for it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use berth_objects::Kind;
use berth_objects::json::text;
use berth_task_kinds::task::{Ending, Parent, ParentState, Phase, Status, StoppedBy, Task};
use serde_json::Value;

use crate::history::{Course, TaskRecord, record_name};
use crate::{BackendError, TaskBackend};

const MAX_ANCESTORS: usize = 256;

#[derive(Debug, PartialEq)]
pub(crate) enum Lead {
    Clear,
    Waits(String),
    /// A parent is not there. It may yet come, or its history may yet say how it ended.
    Missing(String),
    Stops {
        reason: &'static str,
        message: String,
        by: StoppedBy,
    },
    Broken(String),
}

/// By name, with `None` for those that do not exist.
type Ancestors = BTreeMap<String, Option<Value>>;

fn stopped_by(by: StoppedBy, end: Phase) -> Lead {
    let (reason, how) = match end {
        Phase::Failed => ("LeaderFailed", "failed"),
        _ => ("LeaderStopped", "was stopped"),
    };
    Lead::Stops { reason, message: format!("it follows {}, which {how}", by.name), by }
}

/// Notes in `status` how its parents stand. `spec` is the Task's, as it was written.
pub(crate) fn lead(
    backend: &dyn TaskBackend,
    task: &Task,
    spec: &Value,
    status: &mut Status,
) -> Result<Lead, BackendError> {
    let parents = Parent::all_of(spec);
    if parents.is_empty() || status.phase.is_final() {
        return Ok(Lead::Clear);
    }
    let ancestors = read_ancestors(backend, task, &parents)?;
    if !status.has_followed && ancestors.contains_key(&task.name) {
        return Ok(Lead::Broken("its chain of Tasks comes round to itself".into()));
    }
    if let Some(by) = ordered_stop(&parents, &ancestors) {
        return Ok(stopped_by(by, Phase::Stopped));
    }
    if status.has_followed {
        return Ok(Lead::Clear);
    }
    let mut verdict = Lead::Clear;
    for Parent { name, until } in &parents {
        let object = ancestors.get(name).and_then(Option::as_ref);
        let state = state_of(backend, task, name, object, status, parents.len())?;
        if task.spec.after.as_ref() == Some(name) {
            status.leader_uid.clone_from(&state.uid);
        }
        match (state.end(), object) {
            (Some(end), _) if end != Phase::Succeeded && *until == Ending::Success => {
                let gone = StoppedBy { name: name.clone(), uid: state.uid, revivals: 0 };
                return Ok(stopped_by(
                    object.map_or(gone, |own| StoppedBy::run_of(name, own)),
                    end,
                ));
            }
            (None, None) => {
                verdict = Lead::Missing(format!("it follows {name}, which does not exist"))
            }
            (None, Some(_)) if verdict == Lead::Clear => {
                verdict = Lead::Waits(format!("it follows {name}, which has not finished"));
            }
            _ => {}
        }
        status.parents.insert(name.clone(), state);
    }
    Ok(verdict)
}

/// Whether the ancestor that has stopped a Task has begun another run.
pub(crate) fn has_run_again(
    backend: &dyn TaskBackend,
    namespace: &str,
    by: &StoppedBy,
) -> Result<bool, BackendError> {
    let object = backend.get(Kind::Task.into(), namespace, &by.name)?;
    Ok(object.is_some_and(|own| StoppedBy::run_of(&by.name, &own) != *by))
}

/// The nearest first.
fn read_ancestors(
    backend: &dyn TaskBackend,
    task: &Task,
    parents: &[Parent],
) -> Result<Ancestors, BackendError> {
    let (mut all, mut next) = (Ancestors::new(), VecDeque::from(parents.to_vec()));
    while let Some(Parent { name, .. }) = next.pop_front().filter(|_| all.len() < MAX_ANCESTORS) {
        if let Entry::Vacant(entry) = all.entry(name) {
            let object = backend.get(Kind::Task.into(), &task.namespace, entry.key())?;
            next.extend(object.iter().flat_map(|own| Parent::all_of(&own["spec"])));
            entry.insert(object);
        }
    }
    Ok(all)
}

/// A stop reaches a Task from all whose success it depends on, also through those that have succeeded.
fn ordered_stop(parents: &[Parent], ancestors: &Ancestors) -> Option<StoppedBy> {
    let (mut seen, mut next) = (BTreeSet::new(), VecDeque::from(parents.to_vec()));
    while let Some(Parent { name, until }) = next.pop_front() {
        let Some(Some(object)) = ancestors.get(&name) else { continue };
        if until == Ending::AnyEnd || !seen.insert(name.clone()) {
            continue;
        }
        if object["spec"]["stop"] == true {
            return Some(StoppedBy::run_of(&name, object));
        }
        next.extend(Parent::all_of(&object["spec"]));
    }
    None
}

/// Of a parent that is gone, only the run that this Task has seen counts, and no earlier one.
fn state_of(
    backend: &dyn TaskBackend,
    task: &Task,
    name: &str,
    object: Option<&Value>,
    status: &Status,
    parents: usize,
) -> Result<ParentState, BackendError> {
    let (uid, course) = match (object, status.parents.get(name)) {
        (Some(object), _) => {
            (text(&object["metadata"]["uid"]), Some(Course::of(Kind::Task, object)))
        }
        (None, Some(known)) if known.end().is_some() => return Ok(known.clone()),
        (None, known) => {
            // berth 0.1.0 kept only the uid of the Task that `after` names.
            let of_after =
                task.spec.after.as_deref().filter(|own| *own == name).map(|_| &status.leader_uid);
            let uid = known.map(|own| &own.uid).or(of_after).cloned().unwrap_or_default();
            let record = record_name(name, &uid);
            let stored = backend.get(Kind::TaskRecord.into(), &task.namespace, &record)?;
            (uid, stored.as_ref().and_then(TaskRecord::parse).map(|own| own.status.course))
        }
    };
    Ok(match course.filter(|own| own.phase.is_final()) {
        Some(Course { phase, ranks, elements, .. }) => {
            let result = ranks.first().and_then(|master| master.result.as_ref());
            ParentState::ended(&uid, phase, result, &elements, parents)
        }
        None => ParentState { uid, report: None },
    })
}
