//! KAI's `Queue`.

use berth_engine::GPU_RESOURCE;
use berth_files::InputError;

use crate::draft::Draft;
use crate::foreign::Foreign;

pub(crate) const GROUP: &str = "scheduling.run.ai";
const DEFAULT_PRIORITY: u64 = 100;

/// KAI's name, berth's, and how many of berth's units make one of KAI's, which are GPUs, millicores
/// and megabytes. The first that has a weight gives the tenant's.
const RESOURCES: [(&str, &str, f64); 3] =
    [("gpu", GPU_RESOURCE, 1e3), ("cpu", "cpu", 1.0), ("memory", "memory", 1e6)];

pub(crate) fn draft(queue: &mut Foreign) -> Result<Draft, InputError> {
    let mut draft = Draft::of_queue(queue);
    draft.parent = queue.take::<String>("parentQueue")?.filter(|name| !name.is_empty());
    for (name, resource, unit) in RESOURCES {
        let amount = |written: f64| (written * unit).round() as u128;
        let path = |field: &str| format!("resources.{name}.{field}");
        // A negative amount means no bound.
        match queue.take::<f64>(&path("quota"))?.unwrap_or(0.0) {
            quota if quota > 0.0 => draft.quota.guaranteed.set(resource, amount(quota)),
            quota if quota < 0.0 => {
                queue.note(format_args!(
                    "its quota of {name} has no bound, so it gets no guarantee"
                ));
            }
            _ => {}
        }
        match queue.take::<f64>(&path("limit"))? {
            Some(limit) if limit >= 0.0 => draft.quota.limit.set(resource, amount(limit)),
            Some(_) => {}
            None => queue.note(format_args!(
                "it states no limit of {name}, so it gets none; KAI takes that as 0"
            )),
        }
        let weight = queue.take::<f64>(&path("overQuotaWeight"))?;
        draft.weight = draft.weight.or(weight);
        if weight.is_some() && weight != draft.weight {
            queue.note(format_args!(
                "a Tenant has one weight, so that of {name} is not carried over"
            ));
        }
    }
    queue.take::<String>("displayName")?;
    queue.take_if("priority", DEFAULT_PRIORITY);
    Ok(draft)
}
