//! One `validate` rule, and its messages.

use berth_expressions::{Dialect, Expression, Names, Scope, Value};
use serde::Deserialize;

use super::compile;

/// Kubernetes' own limit.
const MAX_MESSAGE_BYTES: usize = 5 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WrittenValidation {
    expression: String,
    message: Option<String>,
    message_expression: Option<String>,
}

pub struct Validation {
    expression: Expression,
    message: Option<String>,
    message_expression: Option<Expression>,
}

impl Validation {
    pub fn compile(
        field: &str,
        written: &WrittenValidation,
        names: &Names,
    ) -> Result<Self, String> {
        let expression = compile(field, &written.expression, names)?;
        let message_expression = match &written.message_expression {
            Some(source) => Some(compile(&format!("{field}.messageExpression"), source, names)?),
            None => None,
        };
        Ok(Self { expression, message: written.message.clone(), message_expression })
    }

    /// The message if the rule is false. An error is the message for a rule with no answer.
    pub fn objection(&self, scope: &Scope, dialect: Dialect) -> Result<Option<String>, String> {
        let problem = match self.expression.evaluate(scope).outcome {
            Ok(Value::Bool(true)) => return Ok(None),
            Ok(Value::Bool(false)) => {
                let computed = self.computed_message(scope);
                return Ok(Some(computed.unwrap_or_else(|| self.fixed_message(dialect))));
            }
            Ok(other) => format!("it gives a {}, not true or false", other.type_name()),
            Err(problem) => problem,
        };
        Err(match dialect {
            Dialect::Berth => {
                // A `filter` words it with a capital.
                let problem = problem.replacen("no such key", "No such key", 1);
                format!("{} ({problem})", self.fixed_message(dialect))
            }
            Dialect::Kubernetes => {
                format!("expression '{}' resulted in error: {problem}", self.expression.source())
            }
        })
    }

    /// `None` unless `messageExpression` gives one line of text.
    fn computed_message(&self, scope: &Scope) -> Option<String> {
        match self.message_expression.as_ref()?.evaluate(scope).outcome {
            Ok(Value::String(text)) => {
                let line = text.trim();
                let is_usable =
                    (1..=MAX_MESSAGE_BYTES).contains(&line.len()) && !line.contains('\n');
                is_usable.then(|| line.to_owned())
            }
            Ok(other) => {
                eprintln!("a messageExpression gives a {}, not a string", other.type_name());
                None
            }
            Err(problem) => {
                eprintln!("a messageExpression has no value: {problem}");
                None
            }
        }
    }

    fn fixed_message(&self, dialect: Dialect) -> String {
        let source = self.expression.source().trim();
        match (self.message.as_deref(), dialect) {
            (Some(message), Dialect::Berth) => message.into(),
            (None, Dialect::Berth) => format!("it is false that {source}"),
            (None | Some(""), Dialect::Kubernetes) => format!("failed expression: {source}"),
            (Some(message), Dialect::Kubernetes) => message.trim().into(),
        }
    }
}
