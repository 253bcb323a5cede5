//! Evaluates one expression, and counts what that costs.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use cel::common::ast::operators::*;
use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, ListExpr, LiteralValue, MapExpr,
};
use regex_lite::{Regex, RegexBuilder};

use crate::expression::Evaluated;
use crate::names::identifier;
use crate::value::{Outcome, Value};
use crate::{library, operators};

pub(crate) const MAX_DEPTH: usize = 100;
const MAX_REGEX_BYTES: usize = 64 << 10;
const MAX_REGEXES_KEPT: usize = 16;
const COST_OF_A_REGEX: usize = 100;

/// The patterns that an expression has compiled.
pub(crate) type Regexes = Mutex<HashMap<String, Regex>>;

pub(crate) struct Evaluation<'a> {
    /// The innermost is the last.
    variables: Vec<(&'a str, Value)>,
    regexes: &'a Regexes,
    cost: usize,
    max_cost: usize,
    depth: usize,
}

impl<'a> Evaluation<'a> {
    pub fn run(
        expression: &'a IdedExpr,
        regexes: &'a Regexes,
        variables: &[(&'a str, Value)],
        max_cost: usize,
    ) -> Evaluated {
        let mut own = Self { variables: variables.to_vec(), regexes, cost: 0, max_cost, depth: 0 };
        let outcome = own.evaluate(expression);
        // `||` and `&&` can pass over an error, but not over this one.
        Evaluated { outcome: own.spend(0).and(outcome), cost: own.cost.min(max_cost) }
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.cost = self.cost.saturating_add(steps);
        if self.cost > self.max_cost {
            return Err(format!("it takes more than {} steps", self.max_cost));
        }
        Ok(())
    }

    /// Paying for each new value keeps a few `cel.bind`s from doubling one until memory runs out.
    fn pay_for(&mut self, value: Value) -> Outcome {
        self.spend(value.weight())?;
        Ok(value)
    }

    pub fn regex(&mut self, pattern: &str) -> Result<Regex, String> {
        self.spend(COST_OF_A_REGEX)?;
        let mut known = self.regexes.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(regex) = known.get(pattern) {
            return Ok(regex.clone());
        }
        let built = RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build();
        let regex = built.map_err(|error| format!("the pattern {pattern:?}: {error}"))?;
        if known.len() < MAX_REGEXES_KEPT {
            known.insert(pattern.to_owned(), regex.clone());
        }
        Ok(regex)
    }

    fn evaluate(&mut self, expression: &'a IdedExpr) -> Outcome {
        self.spend(1)?;
        if self.depth == MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} levels deep"));
        }
        self.depth += 1;
        let outcome = self.evaluate_node(&expression.expr);
        self.depth -= 1;
        outcome
    }

    fn evaluate_node(&mut self, node: &'a Expr) -> Outcome {
        match node {
            Expr::Literal(written) => self.pay_for(literal(written)?),
            Expr::Ident(name) => {
                self.variable(name).cloned().ok_or_else(|| format!("{name} is not defined"))
            }
            Expr::Select(select) => {
                let (container, key) =
                    (self.evaluate(&select.operand)?, Value::string(&select.field));
                if select.test {
                    return Ok(Value::Bool(operators::look_up(&container, &key)?.is_some()));
                }
                operators::index(&container, &key, false)
            }
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::Call(call) => self.call(call),
            Expr::Struct(_) | Expr::Unspecified => Err("berth has no message types".into()),
        }
    }

    fn variable(&self, name: &str) -> Option<&Value> {
        self.variables.iter().rev().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    fn with_variables(&mut self, added: &[(&'a str, Value)], body: &'a IdedExpr) -> Outcome {
        let outer = self.variables.len();
        self.variables.extend_from_slice(added);
        let outcome = self.evaluate(body);
        self.variables.truncate(outer);
        outcome
    }

    /// `None` for an optional entry, `?entry`, that has no value.
    fn entry(&mut self, written: &'a IdedExpr, is_optional: bool) -> Result<Option<Value>, String> {
        Ok(match self.evaluate(written)? {
            Value::Optional(inner) if is_optional => inner.as_deref().cloned(),
            value => Some(value),
        })
    }

    fn list(&mut self, written: &'a ListExpr) -> Outcome {
        let mut items = Vec::new();
        for (at, element) in written.elements.iter().enumerate() {
            items.extend(self.entry(element, written.optional_indices.contains(&at))?);
        }
        self.pay_for(Value::list(items))
    }

    fn map(&mut self, written: &'a MapExpr) -> Outcome {
        let mut entries = Vec::new();
        for entry in &written.entries {
            if let EntryExpr::MapEntry(entry) = &entry.expr {
                let key = self.evaluate(&entry.key)?;
                entries.extend(self.entry(&entry.value, entry.optional)?.map(|own| (key, own)));
            }
        }
        self.pay_for(Value::map(entries))
    }

    /// What the parser makes of `all`, `exists`, `exists_one`, `map` and `filter`.
    fn comprehension(&mut self, written: &'a ComprehensionExpr) -> Outcome {
        let range = self.evaluate(&written.iter_range)?;
        let mut accumulated = self.evaluate(&written.accu_init)?;
        let may_short_circuit = matches!(accumulated, Value::Bool(_));
        let mut first_error = None;
        for (key, value) in self.pairs(&range)? {
            let item = if matches!(range, Value::Map(_)) { key } else { value };
            let scope = [(&*written.accu_var, accumulated.clone()), (&*written.iter_var, item)];
            match self.with_variables(&scope, &written.loop_step) {
                // A later item can still settle `all` or `exists`.
                Err(error) if may_short_circuit => drop(first_error.get_or_insert(error)),
                outcome => accumulated = outcome?,
            }
            let scope = [(&*written.accu_var, accumulated.clone())];
            if !self.with_variables(&scope, &written.loop_cond)?.as_bool()? {
                first_error = None;
                break;
            }
        }
        match first_error {
            Some(error) => Err(error),
            None => self.with_variables(&[(&written.accu_var, accumulated)], &written.result),
        }
    }

    /// A list's indices and items, or a map's keys and values.
    fn pairs(&mut self, range: &Value) -> Result<Vec<(Value, Value)>, String> {
        let pairs = match range {
            Value::List(items) => (0..).map(Value::Int).zip(items.iter().cloned()).collect(),
            Value::Map(map) => map.entries.clone(),
            other => return Err(format!("{} has no items", other.type_name())),
        };
        self.spend(pairs.len())?;
        Ok(pairs)
    }

    fn call(&mut self, call: &'a CallExpr) -> Outcome {
        let target = call.target.as_deref();
        let namespace = target.and_then(|target| match &target.expr {
            Expr::Ident(name) if self.variable(name).is_none() => Some(name.as_str()),
            _ => None,
        });
        match (call.func_name.as_str(), target, &call.args[..]) {
            (LOGICAL_AND, _, operands) => self.until_one_is(false, operands),
            (LOGICAL_OR, _, operands) => self.until_one_is(true, operands),
            (NOT_STRICTLY_FALSE, _, [operand]) => self.evaluate(operand),
            (CONDITIONAL, _, [condition, then, otherwise]) => {
                let holds = self.evaluate(condition)?.as_bool()?;
                self.evaluate(if holds { then } else { otherwise })
            }
            (name @ (INDEX | OPT_INDEX | OPT_SELECT), _, [container, key]) => {
                operators::index(&self.evaluate(container)?, &self.evaluate(key)?, name != INDEX)
            }
            ("bind", _, [name, value, body]) if namespace == Some("cel") => {
                let scope = [(identifier(name)?, self.evaluate(value)?)];
                self.with_variables(&scope, body)
            }
            (name @ ("or" | "orValue" | "optMap" | "optFlatMap"), Some(target), arguments) => {
                self.on_optional(name, target, arguments)
            }
            ("sortBy", Some(target), [name, key]) => self.sort_by(target, identifier(name)?, key),
            (
                name @ ("all" | "exists" | "existsOne" | "exists_one" | "transformList"
                | "transformMap"),
                Some(target),
                [key, value, body @ ..],
            ) => self.over_pairs(name, target, [identifier(key)?, identifier(value)?], body),
            (name, target, arguments) => match namespace {
                Some(namespace) => self.function(&format!("{namespace}.{name}"), None, arguments),
                None => self.function(name, target, arguments),
            },
        }
    }

    /// An operand that settles the result wins over an error in another, whichever comes first.
    fn until_one_is(&mut self, settling: bool, operands: &'a [IdedExpr]) -> Outcome {
        let mut unsettled = Ok(Value::Bool(!settling));
        for operand in operands {
            match self.evaluate(operand).and_then(|value| value.as_bool()) {
                Ok(flag) if flag == settling => return Ok(Value::Bool(settling)),
                Err(error) if unsettled.is_ok() => unsettled = Err(error),
                _ => {}
            }
        }
        unsettled
    }

    fn on_optional(&mut self, name: &str, target: &'a IdedExpr, rest: &'a [IdedExpr]) -> Outcome {
        let Value::Optional(inner) = self.evaluate(target)? else {
            return Err(format!("{name} needs an optional"));
        };
        match (name, inner.as_deref().cloned(), rest) {
            ("or" | "orValue", None, [fallback]) => self.evaluate(fallback),
            ("orValue", Some(value), _) => Ok(value),
            ("optMap" | "optFlatMap", Some(value), [variable, body]) => {
                let mapped = self.with_variables(&[(identifier(variable)?, value)], body)?;
                self.pay_for(if name == "optMap" { Value::optional(Some(mapped)) } else { mapped })
            }
            _ => Ok(Value::Optional(inner)),
        }
    }

    fn sort_by(&mut self, target: &'a IdedExpr, variable: &'a str, key: &'a IdedExpr) -> Outcome {
        let range = self.evaluate(target)?;
        let mut keyed = Vec::new();
        for (_, item) in self.pairs(&range)? {
            keyed.push((self.with_variables(&[(variable, item.clone())], key)?, item));
        }
        library::sorted(keyed)
    }

    /// The macros with two variables. `body` is a result, with a condition before it or without.
    fn over_pairs(
        &mut self,
        name: &str,
        target: &'a IdedExpr,
        variables: [&'a str; 2],
        body: &'a [IdedExpr],
    ) -> Outcome {
        let (condition, result) = match body {
            [result] => (None, result),
            [condition, result] => (Some(condition), result),
            _ => return Err(format!("{name} has the wrong number of arguments")),
        };
        let range = self.evaluate(target)?;
        let mut results = Vec::new();
        for (key, value) in self.pairs(&range)? {
            let scope = [(variables[0], key.clone()), (variables[1], value)];
            if let Some(condition) = condition
                && !self.with_variables(&scope, condition)?.as_bool()?
            {
                continue;
            }
            results.push(self.with_variables(&scope, result).map(|own| (key, own)));
        }
        let count = |flag: bool| {
            results.iter().flatten().filter(|(_, own)| *own == Value::Bool(flag)).count()
        };
        let (holding, failing) = (count(true), count(false));
        match name {
            "all" if failing > 0 => return Ok(Value::Bool(false)),
            "exists" if holding > 0 => return Ok(Value::Bool(true)),
            _ => {}
        }
        let results = results.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.pay_for(match name {
            "all" => Value::Bool(holding == results.len()),
            "transformList" => Value::list(results.into_iter().map(|(_, own)| own)),
            "transformMap" => Value::map(results),
            _ => Value::Bool(holding == 1),
        })
    }

    /// A method gets its target as its first argument.
    fn function(
        &mut self,
        name: &str,
        target: Option<&'a IdedExpr>,
        written: &'a [IdedExpr],
    ) -> Outcome {
        let mut arguments = Vec::new();
        for argument in target.into_iter().chain(written) {
            let value = self.evaluate(argument)?;
            arguments.push(self.pay_for(value)?);
        }
        let outcome = operators::apply(name, &arguments);
        let Some(outcome) = outcome.or_else(|| library::call(self, name, &arguments)) else {
            let types = Vec::from_iter(arguments.iter().map(Value::type_name));
            let is_comparison = matches!(name, "_<_" | "_<=_" | "_>_" | "_>=_");
            if is_comparison && types.contains(&"quantity") {
                return Err("compare quantities as in a.compareTo(quantity('1Gi')) >= 0".into());
            }
            return Err(format!("berth has no {name} for ({})", types.join(", ")));
        };
        self.pay_for(outcome?)
    }
}

fn literal(written: &LiteralValue) -> Outcome {
    Ok(match written {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(flag) => Value::Bool(**flag),
        LiteralValue::Int(number) => Value::Int(**number),
        LiteralValue::UInt(number) => Value::Uint(**number),
        LiteralValue::Double(number) => Value::Double(**number),
        LiteralValue::String(text) => Value::string(text),
        LiteralValue::Bytes(_) => return Err("berth has no bytes".into()),
    })
}
