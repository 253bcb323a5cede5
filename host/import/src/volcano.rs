//! Volcano's `Queue`.

use berth_files::InputError;
use berth_objects::amounts_of;

use crate::draft::Draft;
use crate::foreign::Foreign;

pub(crate) const GROUP: &str = "scheduling.volcano.sh";
/// It stands for the cluster, and every other queue is below it whether it says so or not.
const ROOT: &str = "root";

pub(crate) fn draft(queue: &mut Foreign) -> Result<Option<Draft>, InputError> {
    let mut draft = Draft::of_queue(queue);
    draft.weight = queue.take("weight")?;
    if queue.name == ROOT {
        return Ok(None);
    }
    draft.parent = queue.take::<String>("parent")?.filter(|name| name != ROOT && !name.is_empty());
    let mut amounts = |path| queue.take(path).map(|own| amounts_of(&own.unwrap_or_default()));
    let quota = &mut draft.quota;
    quota.limit = amounts("capability")?;
    quota.guaranteed = amounts("deserved")?;
    // What Volcano calls a guarantee is never lent.
    for (resource, reserved) in amounts("guarantee.resource")?.iter() {
        let most = quota.limit.stated(resource).unwrap_or(u128::MAX);
        let guaranteed = quota.guaranteed.get(resource).max(reserved).min(most);
        quota.guaranteed.set(resource, guaranteed);
        quota.lending_limit.set(resource, guaranteed.saturating_sub(reserved));
    }
    if queue.status["state"].as_str().is_some_and(|state| state.starts_with("Clos")) {
        queue.note("it is closed, and its Tenant is open; a limit of `pods: 0` would close that");
    }
    queue.take_if("reclaimable", true);
    queue.take_if("priority", 0);
    queue.take_if("dequeueStrategy", "traverse");
    Ok(Some(draft))
}
