//! An expression whose names have been checked.

use cel::common::ast::Expr;
use cel::parser::PrattParser;
use cel::{Context, ExecutionError, IdedExpr, Value};

use super::formula::{Cache, Formula};
use super::syntax::{may_read, mentions, parts};
use super::{numbers, variables};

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

pub struct Expression {
    tree: IdedExpr,
    cache: Cache,
}

impl Expression {
    pub fn compile(text: &str, known: &[&str]) -> Result<Self, String> {
        let parsed = PrattParser::new().enable_optional_syntax(true).parse(text);
        let mut parsed = parsed
            .map_err(|errors| errors.to_string().lines().next().unwrap_or_default().to_owned())?;
        check(&parsed, known, &[])?;
        numbers::promote(&mut parsed);
        // With no types to check, a trial finds the commonest slips.
        match variables::with_samples().resolve(&parsed) {
            Err(ExecutionError::UndeclaredReference(name)) => {
                Err(format!("there is no function {name} for these values"))
            }
            Err(
                error @ (ExecutionError::UnsupportedBinaryOperator(..)
                | ExecutionError::NoSuchOverload(_)),
            ) => Err(numbers::explain(&error)),
            _ => Ok(Self { tree: parsed, cache: Cache::default() }),
        }
    }

    pub fn run(&self, context: &Context) -> Result<Value, String> {
        context.resolve(&self.tree).map_err(|error| numbers::explain(&error))
    }

    pub fn formula(&self, with_pod: &Context) -> Formula<'_> {
        Formula::new(&self.tree, with_pod, &self.cache)
    }

    /// Whether it gives the same for a like pod at a later time.
    pub fn is_local(&self) -> bool {
        !mentions(&self.tree, "now")
            && !may_read(&self.tree, "node", "busyFor")
            && !may_read(&self.tree, "pod", "name")
    }
}

/// `None` for a variable that may have any.
fn fields_of(variable: &str) -> Option<Vec<String>> {
    let Value::Map(fields) = variables::sample(variable)? else { return None };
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
        _ => parts(expression),
    };
    inner.into_iter().try_for_each(|part| check(part, known, own))
}
