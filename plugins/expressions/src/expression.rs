//! An expression, parsed once and evaluated many times.

use std::fmt;

use cel::IdedExpr;
use cel::parser::PrattParser;

use crate::evaluation::{Evaluation, Regexes};
use crate::names;
use crate::value::{Outcome, Value};

/// Kubernetes' own limit for a device selector.
const MAX_BYTES: usize = 10 << 10;
/// The parser does not limit a chain such as `a.b.c`, whose tree is as deep as it is long.
const MAX_PUNCTUATION: usize = 1000;

pub struct Expression {
    source: String,
    tree: IdedExpr,
    regexes: Regexes,
}

pub struct Evaluated {
    pub outcome: Outcome,
    /// In steps, which are the same on every machine.
    pub cost: usize,
}

impl Expression {
    /// Checks only the syntax. An unknown name is an error once it is evaluated.
    pub fn parse(source: &str) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("it is longer than {MAX_BYTES} bytes"));
        }
        let punctuation = source.bytes().filter(|byte| b".[+-*/%<>=!".contains(byte)).count();
        if punctuation + source.matches("in").count() > MAX_PUNCTUATION {
            return Err(format!("it has more than {MAX_PUNCTUATION} dots and operators"));
        }
        let parsed = PrattParser::new().enable_optional_syntax(true).parse(source);
        let tree = parsed.map_err(|all| match all.errors.first() {
            Some(first) => format!("line {}, column {}: {}", first.pos.0, first.pos.1, first.msg),
            None => "it is not CEL".into(),
        })?;
        Ok(Self { source: source.into(), tree, regexes: Regexes::default() })
    }

    /// Also refuses a function that does not exist, and any variable but these.
    pub fn compile(source: &str, variables: &[&str]) -> Result<Self, String> {
        let expression = Self::parse(source)?;
        names::check(&expression.tree, variables)?;
        Ok(expression)
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Stops with an error after `max_cost` steps.
    pub fn evaluate(&self, variables: &[(&str, Value)], max_cost: usize) -> Evaluated {
        Evaluation::run(&self.tree, &self.regexes, variables, max_cost)
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}
