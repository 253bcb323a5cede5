//! Optional values. The methods that may leave an argument unevaluated are in `macros.rs`.

use crate::{Outcome, Value};

pub(super) const NAMES: &[&str] = &[
    "first",
    "hasValue",
    "last",
    "optional.none",
    "optional.of",
    "optional.ofNonZeroValue",
    "optional.unwrap",
    "or",
    "orValue",
    "unwrapOpt",
    "value",
];

pub(super) fn call(name: &str, arguments: &[Value]) -> Option<Outcome> {
    use Value::*;
    Some(Ok(match (name, arguments) {
        ("optional.none", []) => Optional(None),
        ("optional.of", [value]) => Value::optional(Some(value.clone())),
        ("optional.ofNonZeroValue", [value]) => {
            Value::optional((!is_zero(value)).then(|| value.clone()))
        }
        ("hasValue", [Optional(inner)]) => Bool(inner.is_some()),
        ("value", [Optional(Some(inner))]) => Value::clone(inner),
        ("value", [Optional(None)]) => return Some(Err("the optional has no value".into())),
        ("first", [List(items)]) => Value::optional(items.first().cloned()),
        ("last", [List(items)]) => Value::optional(items.last().cloned()),
        ("optional.unwrap" | "unwrapOpt", [List(items)]) => {
            let mut present = Vec::new();
            for item in items.iter() {
                let Optional(inner) = item else { return None };
                present.extend(inner.as_deref().cloned());
            }
            Value::list(present)
        }
        _ => return None,
    }))
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Map(map) => map.entries().is_empty(),
        Value::Bytes(bytes) => bytes.is_empty(),
        Value::Duration(nanos) => *nanos == 0,
        _ => value.to_double() == Some(0.0),
    }
}
