//! The dashboard: its files, and the data for each page. It changes nothing.
//!
//! A back end says who looks, and stands behind [`DataSource`]. Objects come through that with the
//! viewer's own rights. What comes from the daemon's memory is sifted here, by [`Viewer`].

mod data_source;
mod nodes;
mod objects;
mod pods;
mod policies;
mod rank_log;
mod routes;
mod sizing;
mod tasks;
mod tenants;

pub use data_source::{Authenticator, DataSource, LOG_BYTES, LOG_LINES, Sighting, Viewer};
pub use routes::router;
