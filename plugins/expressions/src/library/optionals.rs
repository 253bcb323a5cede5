//! Optional values. The methods that may leave an argument unevaluated are in `evaluation.rs`.

use crate::value::{Outcome, Value};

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
        _ => return None,
    }))
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Map(map) => map.entries.is_empty(),
        _ => value.as_double() == Some(0.0),
    }
}
