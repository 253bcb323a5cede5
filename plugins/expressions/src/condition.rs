//! A question about JSON objects, such as a policy's match condition.

use crate::{Expression, Value};

/// Kubernetes has the same figure for one expression, in units of about the same size.
const MAX_COST: usize = 1_000_000;

#[derive(Debug)]
pub struct Condition(Expression);

impl Condition {
    /// Refuses a function that does not exist, any variable but these, and text that is too long
    /// or too deeply nested.
    pub fn compile(text: &str, variables: &[&str]) -> Result<Self, String> {
        Expression::compile(text, variables).map(Self)
    }

    /// An error says why there is no answer, as when a field is missing or the cost is too high.
    pub fn holds(&self, variables: &[(&str, &serde_json::Value)]) -> Result<bool, String> {
        let mut values = Vec::new();
        for (name, json) in variables {
            values.push((*name, Value::from_json(json)));
        }
        self.0.evaluate(&values, MAX_COST).outcome?.as_bool()
    }
}
