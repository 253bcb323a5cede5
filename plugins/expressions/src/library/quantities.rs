//! Kubernetes' library for quantities, exact to a thousandth.

use berth_quantity::Quantity;

use super::comparison;
use crate::operators::OVERFLOW;
use crate::{Dialect, Outcome, Value};

pub(super) const NAMES: &[&str] = &[
    "add",
    "asApproximateFloat",
    "asInteger",
    "isInteger",
    "isQuantity",
    "quantity",
    "sign",
    "sub",
];

pub(super) fn call(dialect: Dialect, name: &str, arguments: &[Value]) -> Option<Outcome> {
    use Value::{Bool, Double, Int, String};
    let to_value = match dialect {
        Dialect::Berth => Value::Amount,
        Dialect::Kubernetes => Value::Quantity,
    };
    match (name, arguments) {
        ("quantity", [String(text)]) => return Some(parse(text).map(to_value)),
        ("quantity", [number]) if dialect == Dialect::Berth => return from_number(number),
        ("isQuantity", [String(text)]) => {
            return Some(Ok(Bool(text.trim() == &**text && parse(text).is_ok())));
        }
        _ => {}
    }
    let (first, rest) = arguments.split_first()?;
    let milli = thousandths(first)?;
    Some(match (name, rest) {
        ("sign", []) => Ok(Int(milli.signum() as i64)),
        ("isInteger", []) => Ok(Bool(whole(milli).is_some())),
        ("asInteger", []) => {
            whole(milli).map(Int).ok_or_else(|| "the quantity is no integer".into())
        }
        ("asApproximateFloat", []) => Ok(Double(milli as f64 / 1000.0)),
        ("add" | "sub", [other]) => {
            let other = match other {
                Int(units) => i128::from(*units) * 1000,
                _ => thousandths(other)?,
            };
            let sum =
                if name == "add" { milli.checked_add(other) } else { milli.checked_sub(other) };
            sum.map(to_value).ok_or_else(|| OVERFLOW.into())
        }
        (_, [other]) => return comparison(name, milli.cmp(&thousandths(other)?)),
        _ => return None,
    })
}

fn thousandths(value: &Value) -> Option<i128> {
    match value {
        Value::Quantity(milli) | Value::Amount(milli) => Some(*milli),
        _ => None,
    }
}

/// A manifest that has not been through an API server may say `cpu: 2`.
fn from_number(number: &Value) -> Option<Outcome> {
    Some(Ok(match number {
        Value::Int(units) => Value::Amount(i128::from(*units) * 1000),
        Value::Double(units) => {
            let amount = Value::Amount((units * 1000.0).round() as i128);
            if amount == *number { amount } else { number.clone() }
        }
        Value::Amount(_) => number.clone(),
        _ => return None,
    }))
}

fn parse(text: &str) -> Result<i128, String> {
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(rest) if !rest.starts_with(['+', '-']) => (-1, rest),
        _ => (1, text),
    };
    let amount: Quantity = unsigned.parse()?;
    let milli =
        if amount.is_whole() { i128::from(amount.units()) * 1000 } else { amount.milli().into() };
    Ok(sign * milli)
}

fn whole(milli: i128) -> Option<i64> {
    (milli / 1000).try_into().ok().filter(|_| milli % 1000 == 0)
}
