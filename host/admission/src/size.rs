//! Applies what `size` asks for.

use std::collections::BTreeMap;

use berth_objects::PodView;
use berth_quantity::Quantity;
use berth_sandbox::contract::admission::{Requirements, Sizing};
use berth_sandbox::printable;
use serde_json::Value;

use crate::bounds::{Bounds, Size};
use crate::json::{Problem, check_count, container, map_at};

#[derive(Debug, Default)]
pub(crate) struct Lines {
    pub changes: Vec<String>,
    pub advice: Vec<String>,
}

pub(crate) fn apply(
    pod: &mut Value,
    before: &PodView,
    sizings: Vec<Sizing>,
    bounds: &Bounds,
) -> Result<Lines, Problem> {
    check_count(&sizings)?;
    let amounts = sizings
        .iter()
        .flat_map(|each| each.resources.requests.iter().chain(&each.resources.limits));
    check_count(&Vec::from_iter(amounts))?;
    let (mut view, mut lines) = (before.clone(), Lines::default());
    for Sizing { container: name, resources, reason, advice_only } in sizings {
        container(pod, &name)?;
        let why = if reason.is_empty() { reason } else { format!(": {}", printable(&reason)) };
        for (resource, wanted) in by_resource(resources)? {
            let had =
                view.resources_mut(&name).map(|own| Size::of(own, &resource)).unwrap_or_default();
            if wanted.request.or(had.request) == had.request
                && wanted.limit.or(had.limit) == had.limit
            {
                continue;
            }
            let (size, bound) = bounds.fit(&view, &name, &resource, had, wanted);
            let why = bound.map_or(why.clone(), |bound| format!("{why}; held to {bound}"));
            if size == had {
                lines.advice.push(format!("left the {resource} of {name} as it was{why}"));
            } else if advice_only {
                lines.advice.extend(
                    differences("advised", &name, &resource, had, size).map(|line| line + &why),
                );
            } else {
                lines.changes.extend(
                    differences("set", &name, &resource, had, size).map(|line| line + &why),
                );
                if let Some(own) = view.resources_mut(&name) {
                    size.put(own, &resource);
                }
                write(pod, &name, &resource, had, size)?;
            }
        }
    }
    Ok(lines)
}

fn by_resource(
    Requirements { requests, limits }: Requirements,
) -> Result<BTreeMap<String, Size>, Problem> {
    let mut all: BTreeMap<String, Size> = BTreeMap::new();
    for each in requests {
        all.entry(each.name).or_default().request = Some(each.value);
    }
    for each in limits {
        all.entry(each.name).or_default().limit = Some(each.value);
    }
    for (name, Size { request, limit }) in &all {
        if request.max(limit) >= &Some(1 << 63) {
            return Err(format!("an amount of {name} is 2^63 or more"));
        } else if limit.is_some() && request > limit {
            return Err(format!("a request of {name} is above the limit beside it"));
        }
    }
    Ok(all)
}

fn sides(had: Size, size: Size) -> impl Iterator<Item = (&'static str, Option<u64>, Option<u64>)> {
    [("request", had.request, size.request), ("limit", had.limit, size.limit)]
        .into_iter()
        .filter(|(_, old, new)| old != new)
}

pub(crate) fn differences(
    verb: &str,
    name: &str,
    resource: &str,
    had: Size,
    size: Size,
) -> impl Iterator<Item = String> {
    sides(had, size).map(move |(side, old, new)| {
        let [old, new] = [old, new].map(|value| {
            value.map_or("none".into(), |value| Quantity::from_amount(resource, value).to_string())
        });
        format!("{verb} the {resource} {side} of {name} to {new} (was {old})")
    })
}

/// Whether a line of [`differences`] says that this was set.
pub(crate) fn sets(line: &str, name: &str, resource: &str) -> bool {
    ["request", "limit"]
        .iter()
        .any(|side| line.starts_with(&format!("set the {resource} {side} of {name} to ")))
}

/// An amount that stays keeps its spelling.
pub(crate) fn write(
    pod: &mut Value,
    name: &str,
    resource: &str,
    had: Size,
    size: Size,
) -> Result<(), Problem> {
    for (side, _, new) in sides(had, size) {
        let amounts = map_at(container(pod, name)?, &["resources", &format!("{side}s")])?;
        amounts.remove(resource);
        amounts.extend(
            new.map(|new| {
                (resource.into(), Quantity::from_amount(resource, new).to_string().into())
            }),
        );
    }
    Ok(())
}
