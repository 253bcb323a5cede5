//! CEL's operators, apart from those that may leave an operand unevaluated.

use std::cmp::Ordering;

use cel::common::ast::operators::*;

use crate::value::{Outcome, Value};

pub(crate) const OVERFLOW: &str = "a number overflows, or is divided by zero";

/// `None` if the name is no operator for these operands.
pub(crate) fn apply(name: &str, operands: &[Value]) -> Option<Outcome> {
    use Value::*;
    let ordered = |holds: fn(Ordering) -> bool| {
        Some(Ok(Bool(holds(operands.first()?.compare(operands.get(1)?)?))))
    };
    Some(Ok(match (name, operands) {
        (LOGICAL_NOT, [Bool(flag)]) => Bool(!flag),
        (NEGATE, [Double(number)]) => Double(-number),
        (NEGATE, [Int(number)]) => return apply(SUBSTRACT, &[Int(0), Int(*number)]),
        (EQUALS, [a, b]) => Bool(a == b),
        (NOT_EQUALS, [a, b]) => Bool(a != b),
        (LESS, _) => return ordered(Ordering::is_lt),
        (LESS_EQUALS, _) => return ordered(Ordering::is_le),
        (GREATER, _) => return ordered(Ordering::is_gt),
        (GREATER_EQUALS, _) => return ordered(Ordering::is_ge),
        (IN, [item, List(items)]) => Bool(items.contains(item)),
        (IN, [key, Map(map)]) => Bool(map.entries.iter().any(|(own, _)| own == key)),
        (ADD, [String(a), String(b)]) => Value::string(&[&**a, &**b].concat()),
        (ADD, [List(a), List(b)]) => Value::list(a.iter().chain(b.iter()).cloned()),
        (ADD, [Double(a), Double(b)]) => Double(a + b),
        (SUBSTRACT, [Double(a), Double(b)]) => Double(a - b),
        (MULTIPLY, [Double(a), Double(b)]) => Double(a * b),
        (DIVIDE, [Double(a), Double(b)]) => Double(a / b),
        (_, [Int(a), Int(b)]) => return calculate(name, *a, *b, Int),
        (_, [Uint(a), Uint(b)]) => return calculate(name, *a, *b, Uint),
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
    match (container, key.as_integer()) {
        (Value::Map(map), _) => Ok(map.get(key)),
        (Value::List(items), Some(at)) => {
            Ok(usize::try_from(at).ok().and_then(|at| items.get(at)).cloned())
        }
        (Value::Optional(Some(inner)), _) => look_up(inner, key),
        (Value::Optional(None), _) => Ok(None),
        _ => Err(format!("{} has no fields or items", container.type_name())),
    }
}

/// Once one step of a path is optional, so are all that follow.
pub(crate) fn index(container: &Value, key: &Value, is_optional: bool) -> Outcome {
    let found = look_up(container, key)?;
    if is_optional || matches!(container, Value::Optional(_)) {
        return Ok(Value::optional(found));
    }
    found.ok_or_else(|| match key {
        Value::String(name) => format!("no such key: {name}"),
        _ => "no such key or index".into(),
    })
}
