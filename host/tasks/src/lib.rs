//! Launches Tasks, follows them to their end, keeps their history and tells their owners.
//!
//! A back end says what has changed and stands behind [`Site`]. Nothing here knows which one it is.

mod agenda;
mod chain;
mod controller;
pub mod history;
mod life;
mod pass;
mod ranks;
mod site;
mod submission;

pub use controller::Controller;
pub use site::{Event, Resource, Site, SiteError};
pub use submission::check_submission;
