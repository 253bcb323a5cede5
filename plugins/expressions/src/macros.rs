//! The calls that have variables of their own, or that may leave an argument unevaluated.

use cel::common::ast::operators::{ADD, CONDITIONAL};
use cel::common::ast::{ComprehensionExpr, Expr, IdedExpr};

use crate::evaluation::Evaluation;
use crate::names::identifier;
use crate::{Outcome, Value, library};

/// Whether a macro of this name takes two variables: an index and an item, or a key and a value.
pub(crate) fn is_over_pairs(name: &str) -> bool {
    matches!(name, "all" | "exists" | "existsOne" | "exists_one")
        || matches!(name, "transformList" | "transformMap" | "transformMapEntry")
}

impl<'a> Evaluation<'a> {
    /// What the parser makes of `all`, `exists`, `exists_one`, `map` and `filter`.
    pub fn comprehension(&mut self, written: &'a ComprehensionExpr) -> Outcome {
        let range = self.evaluate(&written.iter_range)?;
        let mut items = Vec::new();
        for (key, value) in self.pairs(&range)? {
            items.push(if matches!(range, Value::Map(_)) { key } else { value });
        }
        match appended_by(&written.loop_step) {
            Some((condition, result)) => self.collect(items, &written.iter_var, condition, result),
            None => self.fold(items, written),
        }
    }

    fn collect(
        &mut self,
        items: Vec<Value>,
        variable: &'a str,
        condition: Option<&'a IdedExpr>,
        result: &'a IdedExpr,
    ) -> Outcome {
        let mut results = Vec::new();
        for item in items {
            let locals = [(variable, item)];
            if self.passes(&locals, condition)? {
                let value = self.with_locals(&locals, result)?;
                results.push(self.pay_for(value)?);
            }
        }
        Ok(Value::list(results))
    }

    fn fold(&mut self, items: Vec<Value>, written: &'a ComprehensionExpr) -> Outcome {
        let mut accumulated = self.evaluate(&written.accu_init)?;
        let may_short_circuit = matches!(accumulated, Value::Bool(_));
        let mut first_error = None;
        for item in items {
            let locals = [(&*written.accu_var, accumulated.clone()), (&*written.iter_var, item)];
            match self.with_locals(&locals, &written.loop_step) {
                // A later item can still settle `all` or `exists`.
                Err(error) if may_short_circuit => first_error = first_error.or(Some(error)),
                outcome => accumulated = outcome?,
            }
            let locals = [(&*written.accu_var, accumulated.clone())];
            if !self.with_locals(&locals, &written.loop_cond)?.as_bool()? {
                first_error = None;
                break;
            }
        }
        match first_error {
            Some(error) => Err(error),
            None => self.with_locals(&[(&written.accu_var, accumulated)], &written.result),
        }
    }

    fn passes(
        &mut self,
        locals: &[(&'a str, Value)],
        condition: Option<&'a IdedExpr>,
    ) -> Result<bool, String> {
        match condition {
            Some(condition) => self.with_locals(locals, condition)?.as_bool(),
            None => Ok(true),
        }
    }

    /// A list's indices and items, or a map's keys and values.
    fn pairs(&mut self, range: &Value) -> Result<Vec<(Value, Value)>, String> {
        let pairs = match range {
            Value::List(items) => (0..).map(Value::Int).zip(items.iter().cloned()).collect(),
            Value::Map(map) => map.entries().to_vec(),
            other => return Err(format!("{} has no items", other.type_name())),
        };
        self.spend(pairs.len())?;
        Ok(pairs)
    }

    pub fn on_optional(
        &mut self,
        name: &str,
        target: &'a IdedExpr,
        rest: &'a [IdedExpr],
    ) -> Outcome {
        let Value::Optional(inner) = self.evaluate(target)? else {
            return Err(format!("{name} needs an optional"));
        };
        match (name, inner.as_deref().cloned(), rest) {
            ("or" | "orValue", None, [fallback]) => self.evaluate(fallback),
            ("orValue", Some(value), _) => Ok(value),
            ("optMap" | "optFlatMap", Some(value), [variable, body]) => {
                let mapped = self.with_locals(&[(identifier(variable)?, value)], body)?;
                self.pay_for(if name == "optMap" { Value::optional(Some(mapped)) } else { mapped })
            }
            _ => Ok(Value::Optional(inner)),
        }
    }

    pub fn sort_by(
        &mut self,
        target: &'a IdedExpr,
        variable: &'a str,
        key: &'a IdedExpr,
    ) -> Outcome {
        let range = self.evaluate(target)?;
        let mut keyed = Vec::new();
        for (_, item) in self.pairs(&range)? {
            let key = self.with_locals(&[(variable, item.clone())], key)?;
            keyed.push((self.pay_for(key)?, item));
        }
        library::sorted(keyed)
    }

    /// The macros with two variables. `body` is a result, with a condition before it or without.
    pub fn over_pairs(
        &mut self,
        name: &str,
        target: &'a IdedExpr,
        variables: [&'a str; 2],
        body: &'a [IdedExpr],
    ) -> Outcome {
        let is_transform = name.starts_with("transform");
        let (condition, result) = match body {
            [result] => (None, result),
            [condition, result] if is_transform => (Some(condition), result),
            _ => return Err(format!("{name} has the wrong number of arguments")),
        };
        let settling = match name {
            "all" => Some(Value::Bool(false)),
            "exists" => Some(Value::Bool(true)),
            _ => None,
        };
        let range = self.evaluate(target)?;
        let mut results = Vec::new();
        for (key, value) in self.pairs(&range)? {
            let locals = [(variables[0], key.clone()), (variables[1], value)];
            if !self.passes(&locals, condition)? {
                continue;
            }
            let outcome = self.with_locals(&locals, result).and_then(|own| self.pay_for(own));
            if outcome.is_ok() && outcome.as_ref().ok() == settling.as_ref() {
                return outcome;
            }
            results.push(outcome.map(|own| (key, own)));
        }
        gather(name, results.into_iter().collect::<Result<_, _>>()?)
    }
}

/// The value of a macro with two variables, from each key with its result.
fn gather(name: &str, results: Vec<(Value, Value)>) -> Outcome {
    match name {
        "transformList" => Ok(Value::list(results.into_iter().map(|(_, result)| result))),
        "transformMap" => Ok(Value::map(results)),
        "transformMapEntry" => {
            let mut entries = Vec::new();
            for (_, result) in &results {
                let Value::Map(map) = result else {
                    return Err(format!("{name} needs maps, not {}", result.type_name()));
                };
                entries.extend_from_slice(map.entries());
            }
            let count = entries.len();
            match Value::map(entries) {
                Value::Map(map) if map.entries().len() == count => Ok(Value::Map(map)),
                _ => Err(format!("{name} gives one key twice")),
            }
        }
        _ => {
            let mut holding = 0;
            for (_, result) in &results {
                holding += usize::from(result.as_bool()?);
            }
            Ok(Value::Bool(if name == "all" { holding == results.len() } else { holding == 1 }))
        }
    }
}

/// The parser writes the step of `map` and `filter` as `condition ? so_far + [result] : so_far`.
/// Taken at its word, that would copy the list for each item.
fn appended_by(step: &IdedExpr) -> Option<(Option<&IdedExpr>, &IdedExpr)> {
    let Expr::Call(call) = &step.expr else { return None };
    match (call.func_name.as_str(), &call.args[..]) {
        (CONDITIONAL, [condition, then, _]) => Some((Some(condition), appended_by(then)?.1)),
        (ADD, [_, IdedExpr { expr: Expr::List(added), .. }]) => {
            Some((None, added.elements.first()?))
        }
        _ => None,
    }
}
