//! The checks on a Task that is being created or changed.

use berth_objects::{FieldError, Metadata, topology_rules};
use berth_task_kinds::task::Task;
use serde_json::Value;

use crate::history::Audience;

pub(crate) const CHANGEABLE: [&str; 6] = [
    "suspend",
    "stop",
    "backoffLimit",
    "cleanPodPolicy",
    "activeDeadlineSeconds",
    "ttlSecondsAfterFinished",
];

pub fn check_submission(object: &Value, before: Option<&Value>) -> Result<Task, FieldError> {
    let task = Task::parse(object)?;
    let Some(before) = before else {
        Audience::read(&Metadata::of(object)?, &task.spec.user, &[]).1.map_or(Ok(()), Err)?;
        topology_rules(&task.annotations, "")?;
        // Release 0.1.0 took parameters that never arrive, so only `berth run` refuses those.
        if object["spec"]["array"]["grid"].as_object().is_some_and(|all| !all.is_empty()) {
            task.check_parameters_arrive()?;
        }
        return Ok(task);
    };
    let fields = [before, object]
        .into_iter()
        .filter_map(|each| each["spec"].as_object())
        .flat_map(|spec| spec.keys());
    let mut fixed = fields.filter(|field| !CHANGEABLE.contains(&field.as_str()));
    match fixed.find(|field| before["spec"][field] != object["spec"][field]) {
        Some(field) => Err(FieldError::new(
            format!("spec.{field}"),
            "cannot be changed; delete the Task first, or give this one another name",
        )),
        None => Ok(task),
    }
}
