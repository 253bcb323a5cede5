//! One `mutate` rule.

use berth_expressions::{Expression, Names, Scope};
use berth_sdk::Json;
use serde::Deserialize;

use super::{compile, json_patch, merge};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenMutation {
    expression: String,
    when: Option<String>,
}

pub struct Mutation {
    expression: Expression,
    when: Option<Expression>,
}

impl Mutation {
    pub fn compile(field: &str, written: &WrittenMutation, names: &Names) -> Result<Self, String> {
        let with_patches = Names { has_patch_types: true, ..*names };
        let expression = compile(field, &written.expression, &with_patches)?;
        let when = match &written.when {
            Some(source) => Some(compile(&format!("{field}.when"), source, names)?),
            None => None,
        };
        Ok(Self { expression, when })
    }

    /// The changed object, or `None` if the rule does not apply.
    pub fn apply(&self, scope: &Scope, object: &Json) -> Result<Option<Json>, String> {
        if let Some(when) = &self.when
            && !when.holds(scope).map_err(|problem| format!("when: {problem}"))?
        {
            return Ok(None);
        }
        let change = self.expression.evaluate(scope).outcome?;
        match change.to_json()? {
            Json::Array(operations) => json_patch::apply(object, operations),
            fields @ Json::Object(_) => {
                let mut merged = object.clone();
                merge::apply(&mut merged, fields);
                Ok(Some(merged))
            }
            _ => Err(format!(
                "it gives a {}; give a map to merge, or a list of JSONPatch",
                change.type_name()
            )),
        }
    }
}
