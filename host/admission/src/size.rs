//! Applies what `size` asks for.

use berth_objects::{PodView, Quantities};
use berth_quantity::Quantity;
use berth_sandbox::printable;
use berth_sandbox::wit::size::Sizing;
use berth_sandbox::wit::types::Amount;
use serde_json::Value;

use crate::json::{Problem, check_count, container, map_at};

/// Returns a line for each amount that differs from the one in `before`.
pub(crate) fn apply(
    pod: &mut Value,
    before: &PodView,
    sizings: Vec<Sizing>,
) -> Result<Vec<String>, Problem> {
    check_count(&sizings)?;
    let mut lines = Vec::new();
    for Sizing { container: name, resources, reason, advice_only } in sizings {
        let target = container(pod, &name)?;
        let written = before.containers().find(|(_, each)| each.name == name);
        let written = written.map(|(_, each)| each.resources.clone()).unwrap_or_default();
        let verb = if advice_only { "advised" } else { "set" };
        let why = if reason.is_empty() { reason } else { format!(": {}", printable(&reason)) };
        let mut resize = |side: &str, had: &Quantities, amounts: Vec<Amount>| {
            check_count(&amounts)?;
            for Amount { name: resource, value } in amounts {
                let old = had.get(&resource);
                if old.is_some_and(|old| old.amount(&resource) == value) {
                    continue;
                }
                let new = Quantity::from_amount(&resource, value);
                let old = old.map_or("none".into(), Quantity::to_string);
                lines.push(format!(
                    "{verb} the {resource} {side} of {name} to {new} (was {old}){why}"
                ));
                if !advice_only {
                    let amounts = map_at(target, &["resources", &format!("{side}s")])?;
                    amounts.insert(resource, new.to_string().into());
                }
            }
            check_count(&lines)
        };
        resize("request", &written.requests, resources.requests)?;
        resize("limit", &written.limits, resources.limits)?;
    }
    Ok(lines)
}
