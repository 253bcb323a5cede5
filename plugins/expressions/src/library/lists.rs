//! Functions on lists and sets.

use std::cmp::Ordering;

use cel::common::ast::operators::ADD;

use super::range;
use crate::evaluation::Evaluation;
use crate::{Dialect, Outcome, Value, operators};

pub(super) const NAMES: &[&str] = &[
    "distinct",
    "flatten",
    "isSorted",
    "lists.range",
    "max",
    "min",
    "reverse",
    "sets.contains",
    "sets.equivalent",
    "sets.intersects",
    "slice",
    "sort",
    "sum",
];

pub(super) fn call(cost: &mut Evaluation, name: &str, arguments: &[Value]) -> Option<Outcome> {
    use Value::*;
    // These compare each item with each other one, or make a list from nothing.
    let steps = match (name, arguments) {
        ("distinct", [List(items)]) => items.len().saturating_mul(arguments[0].weight()),
        (_, [List(_), List(other)]) => arguments[0].weight().saturating_mul(other.len()),
        ("lists.range", [Int(length)]) => usize::try_from(*length.max(&0)).unwrap_or(usize::MAX),
        _ => 0,
    };
    if let Err(error) = cost.spend(steps) {
        return Some(Err(error));
    }
    let includes = |all: &[Value], part: &[Value]| part.iter().all(|item| all.contains(item));
    Some(Ok(match (name, arguments) {
        ("size", [List(items)]) => Value::position(Some(items.len())),
        ("size", [Map(map)]) => Value::position(Some(map.entries().len())),
        ("indexOf", [List(items), item]) => {
            Value::position(items.iter().position(|own| own == item))
        }
        ("lastIndexOf", [List(items), item]) => {
            Value::position(items.iter().rposition(|own| own == item))
        }
        (ADD, [List(items), Map(map)]) if cost.dialect() == Dialect::Berth => {
            let keys = map.entries().iter().map(|(key, _)| key);
            Value::list(items.iter().chain(keys).cloned())
        }
        ("reverse", [List(items)]) => Value::list(items.iter().rev().cloned()),
        ("distinct", [List(items)]) => {
            let firsts = items.iter().enumerate().filter(|(at, own)| !items[..*at].contains(own));
            Value::list(firsts.map(|(_, own)| own.clone()))
        }
        ("flatten", [List(items)]) => Value::list(flatten(items, 1)),
        ("flatten", [List(_), Int(..0)]) => return Some(Err("a depth cannot be negative".into())),
        ("flatten", [List(items), Int(depth)]) => Value::list(flatten(items, *depth)),
        ("lists.range", [Int(length)]) => Value::list((0..*length).map(Int)),
        ("sets.contains", [List(a), List(b)]) => Bool(includes(a, b)),
        ("sets.equivalent", [List(a), List(b)]) => Bool(includes(a, b) && includes(b, a)),
        ("sets.intersects", [List(a), List(b)]) => Bool(a.iter().any(|item| b.contains(item))),
        ("slice", [List(items), Int(from), Int(to)]) => {
            return Some(range(items, *from, *to).map(|part| Value::list(part.to_vec())));
        }
        ("sum", [List(items)]) => return sum(items),
        ("sort" | "isSorted" | "min" | "max", [List(items)]) => return Some(by_order(name, items)),
        _ => return None,
    }))
}

fn flatten(items: &[Value], depth: i64) -> Vec<Value> {
    let mut flat = Vec::new();
    let mut open = vec![items.iter()];
    while let Some(innermost) = open.last_mut() {
        match innermost.next() {
            Some(Value::List(inner)) if open.len() as i64 <= depth => open.push(inner.iter()),
            Some(item) => flat.push(item.clone()),
            None => drop(open.pop()),
        }
    }
    flat
}

fn sum(items: &[Value]) -> Option<Outcome> {
    let Some((first, rest)) = items.split_first() else { return Some(Ok(Value::Int(0))) };
    // Strings can be added, but not summed.
    if first.to_double().is_none() && !matches!(first, Value::Duration(_)) {
        return None;
    }
    let mut total = Ok(first.clone());
    for item in rest {
        let Ok(so_far) = total else { break };
        total = operators::apply(ADD, &[so_far, item.clone()])?;
    }
    Some(total)
}

fn by_order(name: &str, items: &[Value]) -> Outcome {
    let in_order = sorted(items.iter().map(|item| (item.clone(), item.clone())).collect())?;
    let Value::List(all) = &in_order else { return Ok(in_order) };
    let end = match name {
        "isSorted" => return Ok(Value::Bool(**all == *items)),
        "min" => all.first(),
        "max" => all.last(),
        _ => return Ok(in_order),
    };
    end.cloned().ok_or_else(|| format!("an empty list has no {name}"))
}

/// The second of each pair, in the order of the first.
pub(crate) fn sorted(mut keyed: Vec<(Value, Value)>) -> Outcome {
    let are_ordered =
        |a: &Value, b: &Value| a.type_name() == b.type_name() && a.compare(b).is_some();
    if !keyed.iter().all(|(key, _)| are_ordered(key, &keyed[0].0)) {
        return Err("the list's items have no order".into());
    }
    keyed.sort_by(|(a, _), (b, _)| a.compare(b).unwrap_or(Ordering::Equal));
    Ok(Value::list(keyed.into_iter().map(|(_, item)| item)))
}
