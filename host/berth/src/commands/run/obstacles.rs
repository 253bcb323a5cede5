//! Refuses a job that cannot work, before it replaces an earlier run that may.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use berth_objects::Kind;
use berth_objects::json::{given, text};
use berth_server::{ClientError, ObjectName, Remote};
use berth_task_kinds::task::{Task, owning_task};
use serde_json::Value;

/// What the user may not read is no obstacle here.
pub(super) fn check(name: &ObjectName, object: &Value, client: &dyn Remote) -> Result<()> {
    if let Some(class) = given(&object["spec"]["template"]["spec"]["priorityClassName"])
        .filter(|class| !class.starts_with("system-") && object["spec"]["cluster"].is_null())
        && let Err(ClientError::NotFound(_)) =
            client.get(&ObjectName::new(Kind::PriorityClass, "", &class))
    {
        bail!("there is no PriorityClass {class}; `berth get priorityclasses` lists them");
    }
    if let Ok(earlier) = client.get(name)
        && let Some((array, _)) = owning_task(&earlier)
    {
        bail!(
            "{name} is an element of the array {array}, which would not take this run's result; give it another --run-id"
        );
    }
    let Ok(task) = Task::parse(object) else { return Ok(()) };
    let Some(array) = &task.spec.array else { return Ok(()) };
    let needed =
        BTreeSet::from_iter(array.elements()?.iter().map(|each| task.element_name(each.index)));
    for other in client.list(Kind::Task, Some(&name.namespace)).unwrap_or_default() {
        let taken = text(&other["metadata"]["name"]);
        if needed.contains(&taken)
            && owning_task(&other).is_none_or(|(owner, _)| owner != task.name)
        {
            bail!(
                "an element would be named {taken}, as another Task is; delete that, or give another --run-id"
            );
        }
    }
    Ok(())
}
