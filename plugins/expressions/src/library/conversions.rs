//! Conversions between CEL's simple types.

use super::times;
use crate::{Dialect, Outcome, Value};

pub(super) const NAMES: &[&str] =
    &["bool", "bytes", "double", "dyn", "int", "string", "type", "uint"];

pub(super) fn call(dialect: Dialect, name: &str, arguments: &[Value]) -> Option<Outcome> {
    use Value::*;
    let [value] = arguments else { return None };
    let converted = match (name, value) {
        ("dyn", _) | ("bool", Bool(_)) | ("bytes", Bytes(_)) => Some(value.clone()),
        ("type", _) => Some(Type(value.type_name())),
        ("int", Timestamp(nanos, _)) => Some(Int(nanos.div_euclid(times::SECOND) as i64)),
        ("int", Duration(nanos)) => Some(Int(*nanos)),
        ("int", _) => whole(value).and_then(|number| number.try_into().ok()).map(Int),
        ("uint", Double(number)) if *number < 0.0 => None,
        ("uint", _) => whole(value).and_then(|number| number.try_into().ok()).map(Uint),
        ("double", String(text)) => text.parse().ok().map(Double),
        ("double", _) => value.to_double().map(Double),
        ("bool", String(text)) => match &**text {
            "1" | "t" | "true" | "True" | "TRUE" => Some(Bool(true)),
            "0" | "f" | "false" | "False" | "FALSE" => Some(Bool(false)),
            _ => None,
        },
        ("bytes", String(text)) => Some(Bytes(text.as_bytes().into())),
        ("string", _) => match value.as_double() {
            Some(number) if dialect == Dialect::Berth => Some(Value::string(&number.to_string())),
            _ => text_of(value).map(|text| Value::string(&text)),
        },
        _ => return None,
    };
    Some(converted.ok_or_else(|| format!("this {} cannot become {name}", value.type_name())))
}

fn whole(value: &Value) -> Option<i128> {
    if let Value::String(text) = value {
        return text.parse().ok();
    }
    match value.as_double() {
        Some(number) => number.is_finite().then_some(number as i128),
        None => value.as_integer(),
    }
}

/// What `string(value)` gives in Kubernetes.
pub(crate) fn text_of(value: &Value) -> Option<String> {
    Some(match value {
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Uint(number) => number.to_string(),
        Value::String(text) => text.to_string(),
        Value::Bytes(bytes) => str::from_utf8(bytes).ok()?.into(),
        Value::Timestamp(nanos, zone) => times::timestamp_text(*nanos, *zone)?,
        Value::Duration(nanos) => times::duration_text(*nanos),
        Value::Ip(address) => address.to_string(),
        Value::Cidr(range) => range.to_string(),
        _ => double_text(value.as_double()?),
    })
}

/// Go's shortest form, which has an exponent for a million and more.
fn double_text(number: f64) -> String {
    if number.is_infinite() {
        return if number > 0.0 { "+Inf" } else { "-Inf" }.into();
    }
    let scientific = format!("{number:e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    match exponent.parse::<i32>() {
        Ok(exponent) if !(-4..6).contains(&exponent) => format!("{mantissa}e{exponent:+03}"),
        _ => number.to_string(),
    }
}
