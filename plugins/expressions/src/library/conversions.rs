//! Conversions between CEL's simple types.

use crate::value::{Outcome, Value};

pub(super) fn call(name: &str, arguments: &[Value]) -> Option<Outcome> {
    use Value::*;
    let [value] = arguments else { return None };
    let converted = match (name, value) {
        ("dyn", _) | ("string", String(_)) | ("bool", Bool(_)) => Some(value.clone()),
        ("int", _) => whole(value).and_then(|number| number.try_into().ok()).map(Int),
        ("uint", _) => whole(value).and_then(|number| number.try_into().ok()).map(Uint),
        ("double", String(text)) => text.parse().ok().map(Double),
        ("double", _) => value.as_double().map(Double),
        ("bool", String(text)) => match &**text {
            "1" | "t" | "true" | "True" | "TRUE" => Some(Bool(true)),
            "0" | "f" | "false" | "False" | "FALSE" => Some(Bool(false)),
            _ => None,
        },
        ("string", Bool(flag)) => Some(Value::string(&flag.to_string())),
        ("string", Double(number)) => Some(Value::string(&number.to_string())),
        ("string", _) => value.as_integer().map(|number| Value::string(&number.to_string())),
        _ => return None,
    };
    Some(converted.ok_or_else(|| format!("this {} cannot become {name}", value.type_name())))
}

fn whole(value: &Value) -> Option<i128> {
    match value {
        Value::String(text) => text.parse().ok(),
        Value::Double(number) => number.is_finite().then_some(*number as i128),
        _ => value.as_integer(),
    }
}
