//! Lets integers and doubles be mixed in arithmetic, which CEL itself does not.

use cel::common::ast::operators::{ADD, CONDITIONAL, DIVIDE, MODULO, MULTIPLY, NEGATE, SUBSTRACT};
use cel::common::ast::{CallExpr, Expr, LiteralValue};
use cel::{ExecutionError, IdedExpr};

use super::syntax::{field_of, is_name};
use super::variables;

#[derive(Clone, Copy, PartialEq)]
pub enum Number {
    Int,
    Double,
}

/// Wraps in `double()` each integer that meets a double. Returns the expression's kind of number, if
/// that is plain from its text. The bodies of macros are left as they are.
pub fn promote(expression: &mut IdedExpr) -> Option<Number> {
    for variable in ["pod", "node"] {
        if let Some(field) = field_of(expression, variable) {
            return variables::number_in(variable, field);
        }
    }
    if is_name(expression, "now") {
        return Some(Number::Double);
    }
    match &mut expression.expr {
        Expr::Literal(LiteralValue::Int(_)) => Some(Number::Int),
        Expr::Literal(LiteralValue::Double(_)) => Some(Number::Double),
        Expr::Call(call) => promote_in_call(call),
        Expr::List(list) => {
            for element in &mut list.elements {
                promote(element);
            }
            None
        }
        _ => None,
    }
}

fn promote_in_call(call: &mut CallExpr) -> Option<Number> {
    call.target.as_deref_mut().and_then(promote);
    let kinds = Vec::from_iter(call.args.iter_mut().map(promote));
    match (call.func_name.as_str(), &kinds[..]) {
        (ADD | SUBSTRACT | MULTIPLY | DIVIDE, [Some(left), Some(right)]) if left != right => {
            to_double(&mut call.args[usize::from(*right == Number::Int)]);
            Some(Number::Double)
        }
        // Only a double can be added to a double, and likewise for an integer.
        (ADD | SUBSTRACT | MULTIPLY | DIVIDE | MODULO, [left, right]) => left.or(*right),
        (CONDITIONAL, [_, then, otherwise]) => then.filter(|_| then == otherwise),
        (NEGATE, [only]) => *only,
        ("size" | "int", _) => Some(Number::Int),
        ("double" | "quantity", _) => Some(Number::Double),
        _ => None,
    }
}

/// The interpreter's error, with advice if the cause may be a mix that [`promote`] could not see.
pub fn explain(error: &ExecutionError) -> String {
    match error {
        ExecutionError::UnsupportedBinaryOperator(..) | ExecutionError::NoSuchOverload(_) => {
            format!(
                "{error}; if it mixes kinds of number, write double(x) or int(x) for one of them"
            )
        }
        _ => error.to_string(),
    }
}

fn to_double(expression: &mut IdedExpr) {
    let inner = IdedExpr { id: expression.id, expr: std::mem::take(&mut expression.expr) };
    expression.expr =
        Expr::Call(CallExpr { func_name: "double".into(), target: None, args: vec![inner] });
}
