//! Launches Tasks, follows them to their end, keeps their history and tells their owners.
//!
//! A back end says what has changed and stands behind [`TaskBackend`]. Nothing here knows which one it is.

mod admission_checks;
mod array;
mod backend;
mod budget_controller;
mod chain;
mod clearing;
mod controller;
#[cfg(test)]
mod crashes;
pub mod history;
mod log_requests;
mod members;
mod meter;
mod rank_states;
mod ranks;
mod reconcile;
pub mod results;
mod revival;
mod status_machine;
mod stock;
mod stored;
mod submission;
mod work_queue;

pub use backend::{BackendError, Event, Link, Resource, Store, TaskBackend};
pub use controller::Controller;
pub use members::dispatch::FINALIZER as MEMBER_FINALIZER;
pub use ranks::log_key;
pub use submission::check_submission;
