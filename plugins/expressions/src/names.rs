//! Checks an expression's names and depth, so that a slip shows at load and not at a request.

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr};

use crate::evaluation::MAX_DEPTH;
use crate::library;

pub(crate) fn check(expression: &IdedExpr, variables: &[&str]) -> Result<(), String> {
    Checker { variables, locals: Vec::new(), depth: 0 }.check(expression)
}

struct Checker<'a> {
    variables: &'a [&'a str],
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
            Expr::Literal(_) => Ok(()),
            Expr::Ident(name) if self.is_defined(name) => Ok(()),
            Expr::Ident(name) => {
                Err(format!("there is no variable {name}; there are {}", self.variables.join(", ")))
            }
            Expr::Select(select) => self.check(&select.operand),
            Expr::List(list) => self.check_with(&[], &list.elements),
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.check_with(&[], [&entry.key, &entry.value])?;
                    }
                }
                Ok(())
            }
            Expr::Comprehension(each) => {
                self.check(&each.iter_range)?;
                self.check_with(&[&each.iter_var, &each.accu_var], [&each.loop_step])
            }
            Expr::Call(call) => self.check_call(call),
            Expr::Struct(_) | Expr::Unspecified => Err("berth has no message types".into()),
        }
    }

    fn is_defined(&self, name: &str) -> bool {
        self.locals.contains(&name) || self.variables.contains(&name)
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
                if let ("cel", "bind", [local, value, body]) = (&**namespace, name, &call.args[..])
                {
                    self.check(value)?;
                    return self.check_with(&[identifier(local)?], [body]);
                }
                if library::has(&format!("{namespace}.{name}")) {
                    return self.check_with(&[], &call.args);
                }
            }
            self.check(target)?;
        }
        match (name, &call.args[..]) {
            ("optMap" | "optFlatMap" | "sortBy", [local, body]) => {
                self.check_with(&[identifier(local)?], [body])
            }
            (
                "all" | "exists" | "existsOne" | "exists_one" | "transformList" | "transformMap",
                [key, value, body @ ..],
            ) => self.check_with(&[identifier(key)?, identifier(value)?], body),
            _ if is_operator(name) || library::has(name) => self.check_with(&[], &call.args),
            _ => Err(format!("there is no function {name}")),
        }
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
