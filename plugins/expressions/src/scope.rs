//! What expressions are evaluated in.

use std::cell::OnceCell;

use serde::Deserialize;

use crate::{Expression, Outcome, Value};

/// Kubernetes has the same figure for one expression, in units of about the same size.
const DEFAULT_MAX_COST: usize = 1_000_000;

/// The variable whose fields are the definitions.
pub(crate) const DEFINITIONS: &str = "variables";

/// Settles the few points on which berth's own rules mean something else than Kubernetes' do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Dialect {
    /// A quantity is also a double, patterns are Rust's, and `string` writes no exponent.
    /// A few operations on the wrong type, such as `[1].?a`, also keep the answers of release 0.1.0.
    Berth,
    Kubernetes,
}

/// An expression that others read as `variables.NAME`.
#[derive(Debug)]
pub struct Definition {
    pub name: String,
    pub expression: Expression,
}

pub struct Scope<'a> {
    pub(crate) variables: Vec<(&'a str, Value)>,
    /// Each is evaluated when it is first read, and at most once.
    pub(crate) definitions: Vec<(&'a Definition, OnceCell<Outcome>)>,
    pub(crate) dialect: Dialect,
    pub(crate) max_cost: usize,
}

impl<'a> Scope<'a> {
    pub fn new(variables: Vec<(&'a str, Value)>) -> Self {
        Self {
            variables,
            definitions: Vec::new(),
            dialect: Dialect::Kubernetes,
            max_cost: DEFAULT_MAX_COST,
        }
    }

    pub fn with_definitions(self, definitions: &'a [Definition]) -> Self {
        let definitions = definitions.iter().map(|each| (each, OnceCell::new())).collect();
        Self { definitions, ..self }
    }

    pub fn with_dialect(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    /// The most steps for each expression.
    pub fn with_max_cost(self, max_cost: usize) -> Self {
        Self { max_cost, ..self }
    }
}
