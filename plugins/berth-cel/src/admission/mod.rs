//! The settings `validate` and `mutate`, and what their expressions share.

mod inputs;
mod json_patch;
mod merge;
mod mutation;
#[cfg(test)]
mod tests;
mod validation;

use berth_expressions::{Definition, Dialect, Expression, Names, RULE_VARIABLES, Scope, Value};
use berth_sdk::{ObjectReview, Patch, Verdict};
use serde::Deserialize;

use self::inputs::Inputs;
use self::mutation::Mutation;
pub use self::mutation::WrittenMutation;
use self::validation::Validation;
pub use self::validation::WrittenValidation;
use crate::Settings;

/// A variable or a condition.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Named {
    name: String,
    expression: String,
}

/// What a rule does when its expression cannot be worked out.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub enum OnError {
    #[default]
    Refuse,
    Ignore,
}

pub struct Admission {
    validations: Vec<Validation>,
    mutations: Vec<Mutation>,
    variables: Vec<Definition>,
    conditions: Vec<Definition>,
    params: Value,
    on_error: OnError,
    dialect: Dialect,
}

impl Admission {
    pub fn compile(settings: &Settings) -> Result<Self, String> {
        let request_fields = inputs::request_fields();
        let names = Names { request_fields: &request_fields, ..Names::of(&RULE_VARIABLES) };
        let variables = compile_variables(&settings.variables, names)?;
        let defined = Vec::from_iter(variables.iter().map(|each| each.name.as_str()));
        let names = Names { definitions: Some(&defined), ..names };

        let mut conditions = Vec::new();
        for (at, Named { name, expression }) in settings.conditions.iter().enumerate() {
            let expression = compile(&format!("conditions[{at}]"), expression, &names)?;
            conditions.push(Definition { name: name.clone(), expression });
        }
        let mut validations = Vec::new();
        for (at, written) in settings.validate.iter().enumerate() {
            validations.push(Validation::compile(&format!("validate[{at}]"), written, &names)?);
        }
        let mut mutations = Vec::new();
        for (at, written) in settings.mutate.iter().enumerate() {
            mutations.push(Mutation::compile(&format!("mutate[{at}]"), written, &names)?);
        }
        Ok(Self {
            validations,
            mutations,
            variables,
            conditions,
            params: Value::from_json(&settings.params),
            on_error: settings.on_error,
            dialect: settings.dialect.unwrap_or(Dialect::Berth),
        })
    }

    pub fn validates(&self) -> bool {
        !self.validations.is_empty()
    }

    pub fn mutates(&self) -> bool {
        !self.mutations.is_empty()
    }

    pub fn validate(&self, review: &ObjectReview) -> Verdict {
        let inputs = Inputs::of(review, self.dialect);
        let scope = self.scope(&inputs, Value::from_json(&review.object()));
        match self.applies(&scope) {
            Ok(true) => {}
            Ok(false) => return Verdict::Allow,
            Err(problem) => return Verdict::Refuse(problem),
        }
        let mut objections = Vec::new();
        for rule in &self.validations {
            match rule.objection(&scope, self.dialect) {
                Ok(objection) => objections.extend(objection),
                Err(_) if self.on_error == OnError::Ignore => {}
                Err(problem) => objections.push(problem),
            }
        }
        if objections.is_empty() { Verdict::Allow } else { Verdict::Refuse(objections.join("; ")) }
    }

    /// Each rule sees the object as the rules before it have left it.
    pub fn mutate(&self, review: &ObjectReview) -> Result<Option<Patch>, String> {
        let original = review.object();
        let inputs = Inputs::of(review, self.dialect);
        let mut scope = self.scope(&inputs, Value::from_json(&original));
        if original.is_null() || !self.applies(&scope)? {
            return Ok(None);
        }
        let mut object = original.clone();
        for (at, rule) in self.mutations.iter().enumerate() {
            match rule.apply(&scope, &object) {
                Ok(Some(changed)) => {
                    scope = self.scope(&inputs, Value::from_json(&changed));
                    object = changed;
                }
                Ok(None) => {}
                Err(_) if self.on_error == OnError::Ignore => {}
                Err(problem) => return Err(format!("mutate[{at}]: {problem}")),
            }
        }
        Ok(Patch::between(&original, &object))
    }

    fn scope(&self, inputs: &Inputs, object: Value) -> Scope<'_> {
        let variables = vec![
            ("object", object),
            ("oldObject", inputs.old_object.clone()),
            ("request", inputs.request.clone()),
            ("namespaceObject", inputs.namespace.clone()),
            ("params", self.params.clone()),
        ];
        Scope::new(variables).with_definitions(&self.variables).with_dialect(self.dialect)
    }

    /// As in Kubernetes, a condition that is false wins over one that cannot be worked out.
    fn applies(&self, scope: &Scope) -> Result<bool, String> {
        let mut first_problem = None;
        for Definition { name, expression } in &self.conditions {
            match expression.holds(scope) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(problem) => {
                    first_problem.get_or_insert(format!("the condition {name}: {problem}"));
                }
            }
        }
        match (first_problem, self.on_error) {
            (None, _) => Ok(true),
            (Some(_), OnError::Ignore) => Ok(false),
            (Some(problem), OnError::Refuse) => Err(problem),
        }
    }
}

fn compile(field: &str, source: &str, names: &Names) -> Result<Expression, String> {
    Expression::compile(source, names).map_err(|problem| format!("{field}: {problem}"))
}

/// Each may use only those before it, so there are no cycles.
fn compile_variables(written: &[Named], names: Names) -> Result<Vec<Definition>, String> {
    let mut defined = Vec::new();
    let mut variables = Vec::new();
    for (at, Named { name, expression }) in written.iter().enumerate() {
        let is_identifier = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if !is_identifier {
            return Err(format!(
                "variables[{at}].name: write letters, digits and underscores, with no digit first"
            ));
        }
        if defined.contains(&name.as_str()) {
            return Err(format!("variables[{at}].name: {name} is defined twice; rename one"));
        }
        let names = Names { definitions: Some(&defined), has_patch_types: true, ..names };
        let expression = compile(&format!("variables[{at}]"), expression, &names)?;
        variables.push(Definition { name: name.clone(), expression });
        defined.push(name);
    }
    Ok(variables)
}
