//! Questions about an expression's tree.

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr};

/// The expressions that this one is made of.
pub fn parts(expression: &IdedExpr) -> Vec<&IdedExpr> {
    match &expression.expr {
        Expr::Select(select) => vec![&select.operand],
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => map.entries.iter().flat_map(|entry| entry_parts(&entry.expr)).collect(),
        Expr::Struct(own) => {
            own.entries.iter().flat_map(|entry| entry_parts(&entry.expr)).collect()
        }
        Expr::Comprehension(each) => {
            vec![&each.iter_range, &each.accu_init, &each.loop_cond, &each.loop_step, &each.result]
        }
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}

fn entry_parts(entry: &EntryExpr) -> Vec<&IdedExpr> {
    match entry {
        EntryExpr::MapEntry(pair) => vec![&pair.key, &pair.value],
        EntryExpr::StructField(field) => vec![&field.value],
    }
}

pub fn is_name(expression: &IdedExpr, name: &str) -> bool {
    matches!(&expression.expr, Expr::Ident(own) if own == name)
}

pub fn mentions(expression: &IdedExpr, name: &str) -> bool {
    is_name(expression, name) || parts(expression).into_iter().any(|part| mentions(part, name))
}

/// The field, if the expression is `variable.field`.
pub fn field_of<'a>(expression: &'a IdedExpr, variable: &str) -> Option<&'a str> {
    match &expression.expr {
        Expr::Select(select) if !select.test && is_name(&select.operand, variable) => {
            Some(&select.field)
        }
        _ => None,
    }
}

/// Whether it reads that field, or uses the variable in a way that could.
pub fn may_read(expression: &IdedExpr, variable: &str, field: &str) -> bool {
    match field_of(expression, variable) {
        Some(own) => own == field,
        None => {
            is_name(expression, variable)
                || parts(expression).into_iter().any(|part| may_read(part, variable, field))
        }
    }
}
