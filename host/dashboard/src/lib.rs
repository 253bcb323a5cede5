//! The dashboard: its files, and the data for each page. It changes nothing.
//!
//! A back end says who looks, and stands behind [`DataSource`]. Objects come through that with the
//! viewer's own rights. What comes from the daemon's memory is sifted here, by [`Viewer`].

mod audit;
mod data_source;
mod devices;
mod jobs;
mod log;
mod nodes;
mod objects;
mod pods;
mod policies;
mod queue;
mod rank_log;
mod routes;
mod sizing;
mod tenants;
mod timeline;
mod workloads;

pub use berth_logs::terminal::LOG_LINES;
pub use data_source::{Authenticator, DataSource, ListedPod, Viewer};
pub use log::LogEnd;
pub use routes::{DATA_PATH, router};
