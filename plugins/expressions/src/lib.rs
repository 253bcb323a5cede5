//! The Common Expression Language with Kubernetes' libraries, shared by the host and the plugins.
//!
//! The `cel` crate parses expressions. They are evaluated here, because its interpreter cannot be
//! stopped at a cost, and any team can write an expression.

mod condition;
mod evaluation;
mod expression;
mod go_syntax;
mod json;
mod library;
mod macros;
mod map;
mod names;
mod operators;
mod patterns;
mod scope;
mod value;

pub use condition::Condition;
pub use expression::{Evaluated, Expression};
pub use names::{Names, REQUEST_FIELDS, RULE_VARIABLES};
pub use scope::{Definition, Dialect, Scope};
pub use value::{Outcome, Value};
