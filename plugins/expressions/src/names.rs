//! Checks an expression's names and depth, so that a slip shows at load and not at a request.

use cel::common::ast::operators::{INDEX, OPT_INDEX, OPT_SELECT};
use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedEntryExpr, IdedExpr, LiteralValue};

use crate::scope::DEFINITIONS;
use crate::{Value, library, macros};

pub(crate) const MAX_DEPTH: usize = 100;

/// The variables of an admission rule, apart from its definitions.
pub const RULE_VARIABLES: [&str; 5] =
    ["object", "oldObject", "request", "namespaceObject", "params"];

/// The fields of Kubernetes' AdmissionRequest that an expression can read.
pub const REQUEST_FIELDS: [&str; 12] = [
    "dryRun",
    "kind",
    "name",
    "namespace",
    "operation",
    "options",
    "requestKind",
    "requestResource",
    "requestSubResource",
    "resource",
    "subResource",
    "userInfo",
];

const PATCH_FIELDS: [&str; 4] = ["op", "path", "value", "from"];

/// What an expression may name.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub variables: &'a [&'a str],
    /// The fields of the variable `request`.
    pub request_fields: &'a [&'a str],
    /// The fields of the variable `variables`, or `None` where there is no such variable.
    pub definitions: Option<&'a [&'a str]>,
    /// Whether `Object{...}` and `JSONPatch{...}` can be written.
    pub has_patch_types: bool,
}

impl<'a> Names<'a> {
    pub fn of(variables: &'a [&'a str]) -> Self {
        Self {
            variables,
            request_fields: &REQUEST_FIELDS,
            definitions: None,
            has_patch_types: false,
        }
    }
}

pub(crate) fn check(expression: &IdedExpr, names: &Names) -> Result<(), String> {
    Checker { names: *names, locals: Vec::new(), depth: 0 }.check(expression)
}

struct Checker<'a> {
    names: Names<'a>,
    /// The variables of the macros around the part that is being checked.
    locals: Vec<&'a str>,
    depth: usize,
}

impl<'a> Checker<'a> {
    fn check(&mut self, expression: &'a IdedExpr) -> Result<(), String> {
        if self.depth == MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} levels deep"));
        }
        self.depth += 1;
        self.check_node(&expression.expr)?;
        self.depth -= 1;
        Ok(())
    }

    fn check_node(&mut self, node: &'a Expr) -> Result<(), String> {
        match node {
            _ if type_named(node).is_some() => Ok(()),
            Expr::Literal(_) => Ok(()),
            Expr::Ident(name) => self.check_variable(name),
            Expr::Select(select) => self.check_field(&select.operand, &select.field),
            Expr::List(list) => self.check_with(&[], &list.elements),
            Expr::Map(map) => self.check_entries(&map.entries),
            Expr::Struct(message) => {
                self.check_message(&message.type_name, &message.entries)?;
                self.check_entries(&message.entries)
            }
            Expr::Comprehension(each) => {
                self.check(&each.iter_range)?;
                self.check_with(&[&each.iter_var, &each.accu_var], [&each.loop_step])
            }
            Expr::Call(call) => self.check_call(call),
            Expr::Unspecified => Err("it is not CEL".into()),
        }
    }

    fn is_defined(&self, name: &str) -> bool {
        self.locals.contains(&name) || self.names.variables.contains(&name)
    }

    fn check_variable(&self, name: &str) -> Result<(), String> {
        match name {
            _ if self.is_defined(name) => Ok(()),
            "authorizer" => Err("there is no authorizer, since an expression cannot ask the API \
                                 server; test request.userInfo.groups instead"
                .into()),
            DEFINITIONS if self.names.definitions.is_some() => {
                Err(format!("name one of the variables, as in {DEFINITIONS}.NAME"))
            }
            _ => {
                let mut known = self.names.variables.to_vec();
                known.extend(self.names.definitions.map(|_| DEFINITIONS));
                Err(format!("there is no variable {name}; there are {}", known.join(", ")))
            }
        }
    }

    fn check_field(&mut self, container: &'a IdedExpr, field: &str) -> Result<(), String> {
        let variable = identifier(container).ok().filter(|name| !self.locals.contains(name));
        match (variable, self.names.definitions) {
            (Some(DEFINITIONS), Some(known)) if known.contains(&field) => Ok(()),
            (Some(DEFINITIONS), Some(_)) => {
                Err(format!("there is no {DEFINITIONS}.{field}; define it before it is used"))
            }
            (Some("request"), _) if !self.names.request_fields.contains(&field) => {
                self.check(container)?;
                let known = self.names.request_fields.join(", ");
                Err(format!("request has no field {field}; it has {known}"))
            }
            _ => self.check(container),
        }
    }

    fn check_message(&self, name: &str, entries: &[IdedEntryExpr]) -> Result<(), String> {
        let is_known = name == "JSONPatch" || name == "Object" || name.starts_with("Object.");
        if !is_known {
            return Err(format!("there is no type {name}; write a map, as in {{'key': 1}}"));
        }
        if !self.names.has_patch_types {
            return Err(format!("{name} can be used only in a mutation"));
        }
        for entry in entries {
            if let ("JSONPatch", EntryExpr::StructField(own)) = (name, &entry.expr)
                && !PATCH_FIELDS.contains(&own.field.as_str())
            {
                let known = PATCH_FIELDS.join(", ");
                return Err(format!("JSONPatch has no field {}; it has {known}", own.field));
            }
        }
        Ok(())
    }

    fn check_entries(&mut self, entries: &'a [IdedEntryExpr]) -> Result<(), String> {
        for entry in entries {
            match &entry.expr {
                EntryExpr::MapEntry(own) => self.check_with(&[], [&own.key, &own.value])?,
                EntryExpr::StructField(own) => self.check(&own.value)?,
            }
        }
        Ok(())
    }

    fn check_with(
        &mut self,
        locals: &[&'a str],
        parts: impl IntoIterator<Item = &'a IdedExpr>,
    ) -> Result<(), String> {
        let outer = self.locals.len();
        self.locals.extend_from_slice(locals);
        for part in parts {
            self.check(part)?;
        }
        self.locals.truncate(outer);
        Ok(())
    }

    fn check_call(&mut self, call: &'a CallExpr) -> Result<(), String> {
        let name = call.func_name.as_str();
        if let Some(target) = &call.target {
            if let Expr::Ident(namespace) = &target.expr
                && !self.is_defined(namespace)
            {
                return self.check_qualified_call(namespace, call);
            }
            self.check(target)?;
        }
        match (name, &call.args[..]) {
            (INDEX | OPT_INDEX | OPT_SELECT, [container, key])
                if identifier(container) == Ok(DEFINITIONS)
                    && let Expr::Literal(LiteralValue::String(field)) = &key.expr =>
            {
                self.check_field(container, field)
            }
            ("optMap" | "optFlatMap" | "sortBy", [local, body]) => {
                self.check_with(&[identifier(local)?], [body])
            }
            (_, [key, value, body @ ..]) if macros::is_over_pairs(name) => {
                self.check_with(&[identifier(key)?, identifier(value)?], body)
            }
            _ if is_operator(name) || library::has(name) => self.check_with(&[], &call.args),
            _ => Err(format!("there is no function {name}")),
        }
    }

    /// A call such as `sets.contains(a, b)`, whose target is no variable.
    fn check_qualified_call(&mut self, namespace: &str, call: &'a CallExpr) -> Result<(), String> {
        let name = format!("{namespace}.{}", call.func_name);
        if let ("cel.bind", [local, value, body]) = (name.as_str(), &call.args[..]) {
            self.check(value)?;
            return self.check_with(&[identifier(local)?], [body]);
        }
        if library::has(&name) {
            return self.check_with(&[], &call.args);
        }
        if !library::has_namespace(namespace) {
            self.check_variable(namespace)?;
        }
        Err(format!("there is no function {name}"))
    }
}

/// The parser gives operators names that cannot be written, such as `_+_` and `@in`.
fn is_operator(name: &str) -> bool {
    name.contains(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

pub(crate) fn identifier(written: &IdedExpr) -> Result<&str, String> {
    match &written.expr {
        Expr::Ident(name) => Ok(name),
        _ => Err("a macro's variable must be a plain name".into()),
    }
}

/// The type that a name such as `int` or `google.protobuf.Duration` stands for.
pub(crate) fn type_named(written: &Expr) -> Option<Value> {
    let mut parts = Vec::new();
    let mut rest = written;
    while let Expr::Select(select) = rest
        && parts.len() < 2
    {
        parts.push(select.field.as_str());
        rest = &select.operand.expr;
    }
    let Expr::Ident(first) = rest else { return None };
    let name = match (first.as_str(), &parts[..]) {
        ("null_type", []) => "null",
        ("optional_type", []) => "optional",
        ("google", ["Timestamp", "protobuf"]) => "timestamp",
        ("google", ["Duration", "protobuf"]) => "duration",
        ("net", ["IP"]) => "ip",
        ("net", ["CIDR"]) => "cidr",
        (_, []) => {
            let simple =
                ["bool", "bytes", "double", "int", "list", "map", "string", "type", "uint"];
            simple.into_iter().find(|name| name == first)?
        }
        _ => return None,
    };
    Some(Value::Type(name))
}
