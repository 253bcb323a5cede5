//! Evaluates one expression, and counts what that costs.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use cel::common::ast::operators::*;
use cel::common::ast::{
    CallExpr, EntryExpr, Expr, IdedEntryExpr, IdedExpr, ListExpr, LiteralValue, SelectExpr,
};

use crate::map::check_key;
use crate::names::{MAX_DEPTH, identifier, type_named};
use crate::patterns::Patterns;
use crate::scope::DEFINITIONS;
use crate::{Dialect, Evaluated, Expression, Outcome, Scope, Value, library, operators};

/// Definitions that read each other are nested on one stack.
const MAX_DEPTH_WITH_DEFINITIONS: usize = 3 * MAX_DEPTH;

pub(crate) struct Evaluation<'a> {
    scope: &'a Scope<'a>,
    /// The variables of macros. The innermost is the last.
    locals: Vec<(&'a str, Value)>,
    pub patterns: &'a Patterns,
    pub full_patterns: HashMap<String, Arc<regex::Regex>>,
    cost: usize,
    depth: usize,
}

impl<'a> Evaluation<'a> {
    pub fn run(expression: &'a Expression, scope: &'a Scope<'a>) -> Evaluated {
        let mut own = Self {
            scope,
            locals: Vec::new(),
            patterns: &expression.patterns,
            full_patterns: HashMap::new(),
            cost: 0,
            depth: 0,
        };
        let outcome = own.evaluate(&expression.tree);
        // `||` and `&&` can pass over an error, but not over this one.
        Evaluated { outcome: own.spend(0).and(outcome), cost: own.cost.min(scope.max_cost) }
    }

    pub fn dialect(&self) -> Dialect {
        self.scope.dialect
    }

    pub fn can_afford(&self, steps: usize) -> bool {
        self.cost.saturating_add(steps) <= self.scope.max_cost
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.cost = self.cost.saturating_add(steps);
        if self.cost > self.scope.max_cost {
            return Err(format!("it takes more than {} steps", self.scope.max_cost));
        }
        Ok(())
    }

    /// Paying for each new value keeps a few `cel.bind`s from doubling one until memory runs out.
    pub fn pay_for(&mut self, value: Value) -> Outcome {
        self.spend(value.weight())?;
        Ok(value)
    }

    pub fn evaluate(&mut self, expression: &'a IdedExpr) -> Outcome {
        self.spend(1)?;
        let has_definitions = !self.scope.definitions.is_empty();
        let max_depth = if has_definitions { MAX_DEPTH_WITH_DEFINITIONS } else { MAX_DEPTH };
        if self.depth == max_depth {
            return Err(format!("it is nested more than {max_depth} levels deep"));
        }
        self.depth += 1;
        let outcome = self.evaluate_node(&expression.expr);
        self.depth -= 1;
        outcome
    }

    pub fn with_locals(&mut self, added: &[(&'a str, Value)], body: &'a IdedExpr) -> Outcome {
        let outer = self.locals.len();
        self.locals.extend_from_slice(added);
        let outcome = self.evaluate(body);
        self.locals.truncate(outer);
        outcome
    }

    fn evaluate_node(&mut self, node: &'a Expr) -> Outcome {
        match node {
            Expr::Literal(written) => self.pay_for(literal(written)),
            Expr::Ident(name) => match self.variable(name) {
                Some(value) => Ok(value.clone()),
                None => type_named(node).ok_or_else(|| format!("{name} is not defined")),
            },
            Expr::Select(select) => {
                self.select(select).or_else(|error| type_named(node).ok_or(error))
            }
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(&map.entries),
            // `Object{...}` and `JSONPatch{...}` are only ever turned into JSON.
            Expr::Struct(message) => self.map(&message.entries),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::Call(call) => self.call(call),
            Expr::Unspecified => Err("it is not CEL".into()),
        }
    }

    fn variable(&self, name: &str) -> Option<&Value> {
        let mut all = self.locals.iter().rev().chain(&self.scope.variables);
        all.find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    /// The name of an identifier that is no variable, such as `sets` in `sets.contains(a, b)`.
    fn free_name(&self, written: &'a IdedExpr) -> Option<&'a str> {
        match &written.expr {
            Expr::Ident(name) if self.variable(name).is_none() => Some(name),
            _ => None,
        }
    }

    fn select(&mut self, select: &'a SelectExpr) -> Outcome {
        if self.free_name(&select.operand) == Some(DEFINITIONS) {
            let value = self.definition(&select.field)?;
            return Ok(if select.test { Value::Bool(true) } else { value });
        }
        let container = self.evaluate(&select.operand)?;
        let key = Value::string(&select.field);
        if select.test {
            let is_testable = matches!(container, Value::Map(_) | Value::Optional(_) | Value::Null);
            if !is_testable && self.dialect() == Dialect::Berth {
                return Err(format!("{} has no fields", container.type_name()));
            }
            return Ok(Value::Bool(operators::look_up(&container, &key)?.is_some()));
        }
        operators::index(&container, &key, false)
    }

    fn index(&mut self, container: &'a IdedExpr, key: &'a IdedExpr, is_optional: bool) -> Outcome {
        let key = self.evaluate(key)?;
        if let (Some(DEFINITIONS), Value::String(name)) = (self.free_name(container), &key) {
            let value = self.definition(name)?;
            return Ok(if is_optional { Value::optional(Some(value)) } else { value });
        }
        self.spend(key.weight() - 1)?;
        let container = self.evaluate(container)?;
        match operators::index(&container, &key, is_optional) {
            Err(_) if is_optional && self.dialect() == Dialect::Berth => Ok(Value::optional(None)),
            outcome => outcome,
        }
    }

    fn definition(&mut self, name: &str) -> Outcome {
        let found = self.scope.definitions.iter().find(|(each, _)| each.name == name);
        let Some((definition, result)) = found else {
            return Err(format!("{DEFINITIONS}.{name} is not defined"));
        };
        if let Some(outcome) = result.get() {
            return outcome.clone();
        }
        let readers_locals = mem::take(&mut self.locals);
        let readers_patterns = mem::replace(&mut self.patterns, &definition.expression.patterns);
        let outcome = self.evaluate(&definition.expression.tree);
        self.locals = readers_locals;
        self.patterns = readers_patterns;
        // If this reader has run out of steps, the next may still have enough.
        self.spend(0)?;
        let outcome = outcome.map_err(|error| format!("{DEFINITIONS}.{name}: {error}"));
        result.get_or_init(|| outcome).clone()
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
            let is_optional = written.optional_indices.binary_search(&at).is_ok();
            items.extend(self.entry(element, is_optional)?);
        }
        self.pay_for(Value::list(items))
    }

    fn map(&mut self, written: &'a [IdedEntryExpr]) -> Outcome {
        let mut entries = Vec::new();
        for entry in written {
            let (key, value) = match &entry.expr {
                EntryExpr::MapEntry(own) => {
                    (self.evaluate(&own.key)?, self.entry(&own.value, own.optional)?)
                }
                EntryExpr::StructField(own) => {
                    (Value::string(&own.field), self.entry(&own.value, own.optional)?)
                }
            };
            check_key(&key)?;
            self.spend(key.weight() - 1)?;
            entries.extend(value.map(|value| (key, value)));
        }
        self.pay_for(Value::map(entries))
    }

    fn call(&mut self, call: &'a CallExpr) -> Outcome {
        let target = call.target.as_deref();
        let namespace = target.and_then(|target| self.free_name(target));
        match (call.func_name.as_str(), target, &call.args[..]) {
            (LOGICAL_AND, _, operands) => self.until_one_is(false, operands),
            (LOGICAL_OR, _, operands) => self.until_one_is(true, operands),
            (NOT_STRICTLY_FALSE, _, [operand]) => self.evaluate(operand),
            (CONDITIONAL, _, [condition, then, otherwise]) => {
                let holds = self.evaluate(condition)?.as_bool()?;
                self.evaluate(if holds { then } else { otherwise })
            }
            (name @ (INDEX | OPT_INDEX | OPT_SELECT), _, [container, key]) => {
                self.index(container, key, name != INDEX)
            }
            ("bind", _, [name, value, body]) if namespace == Some("cel") => {
                let locals = [(identifier(name)?, self.evaluate(value)?)];
                self.with_locals(&locals, body)
            }
            (name @ ("or" | "orValue" | "optMap" | "optFlatMap"), Some(target), arguments) => {
                self.on_optional(name, target, arguments)
            }
            ("sortBy", Some(target), [name, key]) => self.sort_by(target, identifier(name)?, key),
            (name, Some(target), [key, value, body @ ..]) if crate::macros::is_over_pairs(name) => {
                self.over_pairs(name, target, [identifier(key)?, identifier(value)?], body)
            }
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

    /// A method gets its target as its first argument.
    fn function(
        &mut self,
        name: &str,
        target: Option<&'a IdedExpr>,
        written: &'a [IdedExpr],
    ) -> Outcome {
        let mut arguments = Vec::new();
        for argument in target.into_iter().chain(written) {
            arguments.push(self.evaluate(argument)?);
        }
        for argument in read_in_full(name, &arguments) {
            self.spend(argument.weight())?;
        }
        let outcome = operators::apply(name, &arguments);
        let Some(outcome) = outcome.or_else(|| library::call(self, name, &arguments)) else {
            let types = Vec::from_iter(arguments.iter().map(Value::type_name));
            let is_comparison = matches!(name, LESS | LESS_EQUALS | GREATER | GREATER_EQUALS);
            if is_comparison && types.contains(&"quantity") {
                return Err("compare quantities as in a.compareTo(quantity('1Gi')) >= 0".into());
            }
            return Err(format!("berth has no {name} for ({})", types.join(", ")));
        };
        self.pay_for(outcome?)
    }
}

/// The arguments whose size a call pays for. `object != null` is cheap, however large the object.
fn read_in_full<'v>(name: &str, arguments: &'v [Value]) -> &'v [Value] {
    match (name, arguments) {
        (EQUALS | NOT_EQUALS, [Value::Null, _] | [_, Value::Null]) => &[],
        ("size", [Value::List(_) | Value::Map(_)]) | ("hasValue" | "type", _) => &[],
        (IN, [_, Value::Map(_)]) => &arguments[..1],
        _ => arguments,
    }
}

fn literal(written: &LiteralValue) -> Value {
    match written {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(flag) => Value::Bool(**flag),
        LiteralValue::Int(number) => Value::Int(**number),
        LiteralValue::UInt(number) => Value::Uint(**number),
        LiteralValue::Double(number) => Value::Double(**number),
        LiteralValue::String(text) => Value::string(text),
        LiteralValue::Bytes(bytes) => Value::Bytes(bytes.inner().into()),
    }
}
