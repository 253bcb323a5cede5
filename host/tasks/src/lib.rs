//! Launches Tasks, follows them to their end, keeps their history and tells their owners.
//!
//! A back end says what has changed and stands behind [`Site`]. Nothing here knows which one it is.

mod agenda;
mod chain;
mod clearance;
mod controller;
#[cfg(test)]
mod crashes;
pub mod history;
mod life;
mod members;
mod meter;
mod pass;
mod ranks;
mod site;
mod stock;
mod stored;
mod submission;
mod teller;

pub use controller::Controller;
pub use members::dispatch::FINALIZER as MEMBER_FINALIZER;
pub use site::{Event, Link, Resource, Site, SiteError, Store};
pub use submission::check_submission;
