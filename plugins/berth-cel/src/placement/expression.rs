//! An expression whose names have been checked.

use berth_sdk::{Node, Pod};
use cel::common::ast::{EntryExpr, Expr};
use cel::parser::PrattParser;
use cel::{Context, ExecutionError, IdedExpr, Value};

use super::variables;

const TYPES: [&str; 11] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional",
    "string",
    "type",
    "uint",
];

pub struct Expression(IdedExpr);

impl Expression {
    pub fn compile(text: &str, known: &[&str]) -> Result<Self, String> {
        let parsed = PrattParser::new().enable_optional_syntax(true).parse(text);
        let parsed = parsed
            .map_err(|errors| errors.to_string().lines().next().unwrap_or_default().to_owned())?;
        check(&parsed, known, &[])?;
        // With no types to check, a trial finds the commonest slips.
        match variables::with_samples().resolve(&parsed) {
            Err(ExecutionError::UndeclaredReference(name)) => {
                Err(format!("there is no function {name} for these values"))
            }
            Err(
                error @ (ExecutionError::UnsupportedBinaryOperator(..)
                | ExecutionError::NoSuchOverload(_)),
            ) => Err(format!("{error}; amounts are doubles, so write 2.0 for 2")),
            _ => Ok(Self(parsed)),
        }
    }

    pub fn run(&self, context: &Context) -> Result<Value, String> {
        context.resolve(&self.0).map_err(|error| error.to_string())
    }
}

/// `None` for a variable that may have any.
fn fields_of(variable: &str) -> Option<Vec<String>> {
    let sample = match variable {
        "pod" => variables::pod(&Pod::new(0, 0)),
        "node" => variables::node(&Node::default(), None),
        _ => return None,
    };
    let Value::Map(fields) = sample else { return None };
    let mut names = Vec::from_iter(fields.map.keys().map(ToString::to_string));
    names.sort();
    Some(names)
}

/// A misspelt name would otherwise show only once it refuses a pod. `own` are those of macros.
fn check(expression: &IdedExpr, known: &[&str], own: &[&str]) -> Result<(), String> {
    let inner: Vec<&IdedExpr> = match &expression.expr {
        Expr::Ident(name) if ![known, own, &TYPES].concat().contains(&name.as_str()) => {
            return Err(format!("there is no variable {name}; there are {}", known.join(", ")));
        }
        Expr::Select(select) => {
            if let Expr::Ident(name) = &select.operand.expr
                && known.contains(&name.as_str())
                && !own.contains(&name.as_str())
                && let Some(fields) =
                    fields_of(name).filter(|fields| !fields.contains(&select.field))
            {
                return Err(format!(
                    "{name} has no field {}; it has {}",
                    select.field,
                    fields.join(", ")
                ));
            }
            vec![&select.operand]
        }
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => {
            let entries = map.entries.iter().filter_map(|entry| {
                if let EntryExpr::MapEntry(pair) = &entry.expr {
                    Some([&pair.key, &pair.value])
                } else {
                    None
                }
            });
            entries.flatten().collect()
        }
        Expr::Comprehension(each) => {
            let own = [
                own,
                &[&each.iter_var, &each.accu_var, each.iter_var2.as_deref().unwrap_or_default()],
            ]
            .concat();
            return [&each.iter_range, &each.loop_step, &each.result]
                .into_iter()
                .try_for_each(|part| check(part, known, &own));
        }
        _ => Vec::new(),
    };
    inner.into_iter().try_for_each(|part| check(part, known, own))
}
