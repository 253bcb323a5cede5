//! A policy's expressions, without those that the `cel` plugin would refuse.

use berth_expressions::{Condition, Expression, Names, RULE_VARIABLES};
use berth_files::InputError;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::draft::without_empty_fields;
use crate::foreign::Foreign;

/// What `match.conditions` can read.
const MATCH_VARIABLES: [&str; 3] = ["object", "oldObject", "request"];
/// It takes sixteen, and one may be needed for `resourceNames`.
const MAX_MATCH_CONDITIONS: usize = 15;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
    expression: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Validation {
    expression: String,
    message: Option<String>,
    message_expression: Option<String>,
    reason: Option<String>,
}

pub(super) struct Rules {
    pub variables: Vec<Value>,
    pub validations: Vec<Value>,
    pub conditions: Vec<Value>,
    /// Otherwise the plugin tests them. They stay together, since a false one hides another's error.
    pub conditions_fit_into_match: bool,
}

impl Rules {
    /// `None`, with a note, if no validation is left, or if they would apply too widely.
    pub fn read(policy: &mut Foreign) -> Result<Option<Self>, InputError> {
        let variables = read_variables(policy)?;
        let defined = Vec::from_iter(variables.iter().map(|own| own.name.as_str()));
        let names = Names { definitions: Some(&defined), ..Names::of(&RULE_VARIABLES) };

        let conditions: Vec<Named> = policy.take("matchConditions")?.unwrap_or_default();
        for (at, condition) in conditions.iter().enumerate() {
            if let Err(problem) = Expression::compile(&condition.expression, &names) {
                policy.leave_out(format_args!("spec.matchConditions[{at}] cannot run: {problem}"));
                return Ok(None);
            }
        }
        let validations = read_validations(policy, &names)?;
        if validations.is_empty() {
            policy.leave_out("it has no validation that berth can run");
            return Ok(None);
        }
        let fits = |own: &Named| Condition::compile(&own.expression, &MATCH_VARIABLES).is_ok();
        Ok(Some(Self {
            variables: variables.iter().map(|own| json!(own)).collect(),
            validations,
            conditions: conditions.iter().map(|own| json!(own)).collect(),
            conditions_fit_into_match: conditions.len() <= MAX_MATCH_CONDITIONS
                && conditions.iter().all(fits),
        }))
    }
}

fn read_variables(policy: &mut Foreign) -> Result<Vec<Named>, InputError> {
    let written: Vec<Named> = policy.take("variables")?.unwrap_or_default();
    let mut kept: Vec<Named> = Vec::new();
    for (at, variable) in written.into_iter().enumerate() {
        let defined = Vec::from_iter(kept.iter().map(|own| own.name.as_str()));
        if defined.contains(&variable.name.as_str()) {
            let problem = format!("spec.variables[{at}].name: it is defined twice; rename one");
            return Err(policy.error(problem));
        }
        let names = Names { definitions: Some(&defined), ..Names::of(&RULE_VARIABLES) };
        match Expression::compile(&variable.expression, &names) {
            Ok(_) => kept.push(variable),
            Err(problem) => {
                policy.note(format_args!("spec.variables[{at}] is left out: {problem}"))
            }
        }
    }
    Ok(kept)
}

fn read_validations(policy: &mut Foreign, names: &Names) -> Result<Vec<Value>, InputError> {
    let written: Vec<Validation> = policy.take("validations")?.unwrap_or_default();
    let mut kept = Vec::new();
    for (at, validation) in written.into_iter().enumerate() {
        let Validation { expression, message, message_expression, reason } = validation;
        let field = format!("spec.validations[{at}]");
        if let Err(problem) = Expression::compile(&expression, names) {
            policy.note(format_args!("{field} is left out: {problem}"));
            continue;
        }
        let mut message_expression = message_expression.filter(|source| !source.is_empty());
        if let Some(source) = &message_expression
            && let Err(problem) = Expression::compile(source, names)
        {
            policy.note(format_args!("{field}.messageExpression is left out: {problem}"));
            message_expression = None;
        }
        if reason.is_some() {
            policy.note(format_args!("not carried over: {field}.reason"));
        }
        kept.push(without_empty_fields(json!({
            "expression": expression,
            "message": message,
            "messageExpression": message_expression,
        })));
    }
    Ok(kept)
}
