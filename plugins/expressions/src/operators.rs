//! CEL's operators, apart from those that may leave an operand unevaluated.

use std::cmp::Ordering;

use cel::common::ast::operators::*;

use crate::{Outcome, Value, library};

pub(crate) const OVERFLOW: &str = "a number overflows, or is divided by zero";

/// `None` if the name is no operator for these operands.
pub(crate) fn apply(name: &str, operands: &[Value]) -> Option<Outcome> {
    use Value::*;
    let ordered = |holds: fn(Ordering) -> bool| {
        Some(Ok(Bool(holds(operands.first()?.compare(operands.get(1)?)?))))
    };
    Some(Ok(match (name, operands) {
        (LOGICAL_NOT, [Bool(flag)]) => Bool(!flag),
        (NEGATE, [Int(number)]) => return apply(SUBSTRACT, &[Int(0), Int(*number)]),
        (NEGATE, [number]) => Double(-number.as_double()?),
        (EQUALS, [a, b]) => Bool(a == b),
        (NOT_EQUALS, [a, b]) => Bool(a != b),
        (LESS, _) => return ordered(Ordering::is_lt),
        (LESS_EQUALS, _) => return ordered(Ordering::is_le),
        (GREATER, _) => return ordered(Ordering::is_gt),
        (GREATER_EQUALS, _) => return ordered(Ordering::is_ge),
        (IN, [item, List(items)]) => Bool(items.contains(item)),
        (IN, [key, Map(map)]) => Bool(map.contains(key)),
        (ADD, [String(a), String(b)]) => Value::string(&[&**a, &**b].concat()),
        (ADD, [Bytes(a), Bytes(b)]) => Bytes([&**a, &**b].concat().into()),
        (ADD, [List(a), List(b)]) => Value::list(a.iter().chain(b.iter()).cloned()),
        (_, [Int(a), Int(b)]) => return calculate(name, *a, *b, Int),
        (_, [Uint(a), Uint(b)]) => return calculate(name, *a, *b, Uint),
        (ADD | SUBSTRACT, [Duration(a), Duration(b)]) => return calculate(name, *a, *b, Duration),
        (
            ADD,
            [Timestamp(time, zone), Duration(span)] | [Duration(span), Timestamp(time, zone)],
        ) => {
            return Some(library::timestamp(time + i128::from(*span), *zone));
        }
        (SUBSTRACT, [Timestamp(time, zone), Duration(span)]) => {
            return Some(library::timestamp(time - i128::from(*span), *zone));
        }
        (SUBSTRACT, [Timestamp(a, _), Timestamp(b, _)]) => {
            return Some(i64::try_from(a - b).map(Duration).map_err(|_| OVERFLOW.into()));
        }
        (ADD, [a, b]) => Double(a.as_double()? + b.as_double()?),
        (SUBSTRACT, [a, b]) => Double(a.as_double()? - b.as_double()?),
        (MULTIPLY, [a, b]) => Double(a.as_double()? * b.as_double()?),
        (DIVIDE, [a, b]) => Double(a.as_double()? / b.as_double()?),
        _ => return None,
    }))
}

fn calculate<N: Into<i128> + TryFrom<i128>>(
    name: &str,
    a: N,
    b: N,
    to_value: fn(N) -> Value,
) -> Option<Outcome> {
    let operation = match name {
        ADD => i128::checked_add,
        SUBSTRACT => i128::checked_sub,
        MULTIPLY => i128::checked_mul,
        DIVIDE => i128::checked_div,
        MODULO => i128::checked_rem,
        _ => return None,
    };
    let result = operation(a.into(), b.into()).and_then(|wide| N::try_from(wide).ok());
    Some(result.map(to_value).ok_or_else(|| OVERFLOW.into()))
}

/// `container[key]` or `container.key`. `None` if it has no such key.
pub(crate) fn look_up(container: &Value, key: &Value) -> Result<Option<Value>, String> {
    match container {
        Value::Map(map) => Ok(map.get(key)),
        Value::List(items) => match key.to_double().filter(|at| at.fract() == 0.0) {
            Some(at) if at < 0.0 => Ok(None),
            Some(at) => Ok(items.get(at as usize).cloned()),
            None => Err(format!("a list's index is an int, not {}", key.type_name())),
        },
        Value::Optional(Some(inner)) => look_up(inner, key),
        // As in Kubernetes, `has(oldObject.spec)` is false where there is no old object.
        _ => Ok(None),
    }
}

/// Once one step of a path is optional, so are all that follow.
pub(crate) fn index(container: &Value, key: &Value, is_optional: bool) -> Outcome {
    let found = look_up(container, key)?;
    if is_optional || matches!(container, Value::Optional(_)) {
        return Ok(Value::optional(found));
    }
    found.ok_or_else(|| {
        let key = library::text_of(key).unwrap_or_else(|| key.type_name().into());
        match container {
            Value::List(_) => format!("index out of bounds: {key}"),
            _ => format!("no such key: {key}"),
        }
    })
}
