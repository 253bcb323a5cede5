//! A question about JSON objects, such as a policy's match condition.

use crate::{Expression, Names, Scope, Value};

/// A condition is copied into a webhook's configuration, beside those of every other policy.
const MAX_BYTES: usize = 10 << 10;

#[derive(Debug)]
pub struct Condition(Expression);

impl Condition {
    /// Refuses a function that does not exist, any variable but these, and text that is too long
    /// or too deeply nested.
    pub fn compile(text: &str, variables: &[&str]) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is longer than {MAX_BYTES} bytes"));
        }
        Expression::compile(text, &Names::of(variables)).map(Self)
    }

    /// An error says why there is no answer, as when a field is missing or the cost is too high.
    pub fn holds(&self, variables: &[(&str, &serde_json::Value)]) -> Result<bool, String> {
        let mut values = Vec::new();
        for (name, json) in variables {
            values.push((*name, Value::from_json(json)));
        }
        self.0.holds(&Scope::new(values))
    }
}
