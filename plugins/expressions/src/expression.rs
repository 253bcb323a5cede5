//! An expression, parsed once and evaluated many times.

use std::fmt;

use cel::IdedExpr;
use cel::parser::PrattParser;
use cel::parser::pratt_parser::{Lexer, TokenKind};

use crate::evaluation::Evaluation;
use crate::patterns::Patterns;
use crate::{Names, Outcome, Scope, names};

/// Kubernetes' own limit.
const MAX_BYTES: usize = 100_000;
/// The parser does not limit a chain such as `a.b.c`, whose tree is as deep as it is long.
const MAX_CHAINING_TOKENS: usize = 1000;

pub struct Expression {
    source: String,
    pub(crate) tree: IdedExpr,
    pub(crate) patterns: Patterns,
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
        if source.len() > MAX_CHAINING_TOKENS && chaining_tokens(source) > MAX_CHAINING_TOKENS {
            return Err(format!("it has more than {MAX_CHAINING_TOKENS} dots and operators"));
        }
        let parsed = PrattParser::new().enable_optional_syntax(true).parse(source);
        let tree = parsed.map_err(|all| match all.errors.first() {
            Some(first) => format!("line {}, column {}: {}", first.pos.0, first.pos.1, first.msg),
            None => "it is not CEL".into(),
        })?;
        Ok(Self { source: source.into(), tree, patterns: Patterns::default() })
    }

    /// Also refuses a function that does not exist, and any name but these.
    pub fn compile(source: &str, names: &Names) -> Result<Self, String> {
        let expression = Self::parse(source)?;
        names::check(&expression.tree, names)?;
        Ok(expression)
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn evaluate(&self, scope: &Scope) -> Evaluated {
        Evaluation::run(self, scope)
    }

    /// For an expression that must give true or false.
    pub fn holds(&self, scope: &Scope) -> Result<bool, String> {
        self.evaluate(scope).outcome?.as_bool()
    }
}

/// Counts the tokens that can make the tree deeper without any bracket being left open.
fn chaining_tokens(source: &str) -> usize {
    use TokenKind::*;
    let mut lexer = Lexer::new(source);
    let mut count = 0;
    // Each token has at least one byte, so this bound holds whatever the lexer makes of an error.
    for _ in 0..source.len() {
        match lexer.lex().kind {
            TokEnd => break,
            TokDot | TokLeftBracket | TokPlus | TokMinus | TokAsterisk | TokSlash | TokPercent
            | TokLess | TokLessEqual | TokGreater | TokGreaterEqual | TokEqualEqual
            | TokExclamationEqual | TokExclamation | TokIn => count += 1,
            _ => {}
        }
    }
    count
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}
