//! Functions on strings. An index counts characters, not bytes.

use super::{interpolation, range};
use crate::evaluation::Evaluation;
use crate::patterns::cost_of_a_search;
use crate::{Outcome, Value};

pub(super) const NAMES: &[&str] = &[
    "charAt",
    "contains",
    "endsWith",
    "find",
    "findAll",
    "format",
    "indexOf",
    "join",
    "jsonpatch.escapeKey",
    "lastIndexOf",
    "lowerAscii",
    "matches",
    "replace",
    "size",
    "split",
    "startsWith",
    "strings.quote",
    "substring",
    "trim",
    "upperAscii",
];

/// A search or a replacement costs the product of its strings' lengths, in these units.
const BYTES_SQUARED_FOR_EACH_STEP: usize = 64;

pub(super) fn call(cost: &mut Evaluation, name: &str, arguments: &[Value]) -> Option<Outcome> {
    match arguments {
        [Value::String(text), rest @ ..] => on_string(cost, name, text, rest).transpose(),
        [Value::Bytes(bytes)] if name == "size" => Some(Ok(Value::position(Some(bytes.len())))),
        [Value::List(items)] if name == "join" => join(cost, items, ""),
        [Value::List(items), Value::String(between)] if name == "join" => {
            join(cost, items, between)
        }
        _ => None,
    }
}

fn on_string(
    cost: &mut Evaluation,
    name: &str,
    text: &str,
    rest: &[Value],
) -> Result<Option<Value>, String> {
    use Value::{Bool, Int, String as Text};
    let longest = rest.iter().map(|own| if let Text(other) = own { other.len() } else { 0 }).max();
    cost.spend(
        (text.len() + 1).saturating_mul(longest.unwrap_or(0)) / BYTES_SQUARED_FOR_EACH_STEP,
    )?;
    let characters = || Vec::from_iter(text.chars());
    let length = text.chars().count() as i64;
    let part = |from: i64, to: i64| {
        range(&characters(), from, to).map(|part| Value::string(&String::from_iter(part)))
    };
    // A negative limit, or none, stands for all.
    let limit = match rest.last() {
        Some(Int(most)) => usize::try_from(*most).unwrap_or(usize::MAX),
        _ => usize::MAX,
    };
    Ok(Some(match (name, rest) {
        ("size", []) => Int(length),
        ("contains", [Text(other)]) => Bool(text.contains(&**other)),
        ("startsWith", [Text(other)]) => Bool(text.starts_with(&**other)),
        ("endsWith", [Text(other)]) => Bool(text.ends_with(&**other)),
        ("lowerAscii", []) => Value::string(&text.to_ascii_lowercase()),
        ("upperAscii", []) => Value::string(&text.to_ascii_uppercase()),
        ("trim", []) => Value::string(text.trim()),
        ("charAt", [Int(at)]) => part(*at, length.min(at.saturating_add(1)))?,
        ("substring", [Int(from)]) => part(*from, length)?,
        ("substring", [Int(from), Int(to)]) => part(*from, *to)?,
        ("indexOf" | "lastIndexOf", [Text(_), Int(from @ ..0)]) => {
            return Err(format!("{from} is out of range"));
        }
        ("lastIndexOf", [Text(other), Int(from)]) if *from >= length && !other.is_empty() => {
            Int(-1)
        }
        ("indexOf", [Text(other)]) => Value::position(positions(text, other).next()),
        ("indexOf", [Text(other), Int(_)]) => {
            Value::position(positions(text, other).find(|at| *at >= limit))
        }
        ("lastIndexOf", [Text(other)] | [Text(other), Int(_)]) => {
            Value::position(positions(text, other).filter(|at| *at <= limit).last())
        }
        ("replace", [Text(old), Text(new)] | [Text(old), Text(new), Int(_)]) => {
            Value::string(&text.replacen(&**old, new, limit))
        }
        ("split", [Text(between)] | [Text(between), Int(_)]) => split(text, between, limit),
        ("matches", [Text(pattern)]) => Bool(cost.pattern(pattern, text)?.is_match(text)),
        ("find", [Text(pattern)]) => {
            Value::string(cost.pattern(pattern, text)?.find_all(text).next().unwrap_or_default())
        }
        ("findAll", [Text(pattern)] | [Text(pattern), Int(_)]) => {
            find_all(cost, text, pattern, limit)?
        }
        ("format", [Value::List(arguments)]) => interpolation::format(cost, text, arguments)?,
        ("strings.quote", []) => Value::string(&interpolation::quote(text)),
        ("jsonpatch.escapeKey", []) => Value::string(&text.replace('~', "~0").replace('/', "~1")),
        _ => return Ok(None),
    }))
}

fn find_all(cost: &mut Evaluation, text: &str, pattern: &str, limit: usize) -> Outcome {
    // Each match may have read on to the end of the text.
    let cost_of_a_match = cost_of_a_search(pattern, text);
    let mut found = Vec::new();
    for part in cost.pattern(pattern, text)?.find_all(text).take(limit) {
        cost.spend(cost_of_a_match)?;
        found.push(Value::string(part));
    }
    Ok(Value::list(found))
}

fn positions(text: &str, wanted: &str) -> impl Iterator<Item = usize> {
    let starts = text.char_indices().map(|(at, _)| at).chain([text.len()]);
    starts
        .enumerate()
        .filter(move |(_, at)| text[*at..].starts_with(wanted))
        .map(|(index, _)| index)
}

fn split(text: &str, between: &str, limit: usize) -> Value {
    if !between.is_empty() {
        return Value::list(text.splitn(limit, between).map(Value::string));
    }
    // Rust would also split before the first character and after the last.
    let parts = text.splitn(limit.saturating_add(1), "").filter(|part| !part.is_empty());
    Value::list(parts.take(limit).map(Value::string))
}

fn join(cost: &mut Evaluation, items: &[Value], between: &str) -> Option<Outcome> {
    let mut parts = Vec::new();
    for item in items {
        let Value::String(part) = item else { return None };
        parts.push(&**part);
    }
    let paid = cost.spend(items.len().saturating_mul(between.len()) / BYTES_SQUARED_FOR_EACH_STEP);
    Some(paid.map(|()| Value::string(&parts.join(between))))
}
