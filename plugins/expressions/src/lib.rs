//! The Common Expression Language with Kubernetes' libraries, shared by the host and the plugins.
//!
//! The `cel` crate parses expressions. They are evaluated here, because its interpreter cannot be
//! stopped at a cost, and any team can write an expression.

mod condition;
mod evaluation;
mod expression;
mod json;
mod library;
mod names;
mod operators;
mod value;

pub use condition::Condition;
pub use expression::{Evaluated, Expression};
pub use value::{Map, Outcome, Value};
