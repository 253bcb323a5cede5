//! Kubernetes mode: the inventory is watched, and a decision is carried out by a Binding.
//!
//! All that must survive lives in the API server, so any replica can take over and a restart
//! rebuilds the same state.

mod api;
mod chart;
mod crds;
mod daemon;
mod disable;
mod discovery;
mod doctor;
mod leader;
mod observations;
mod plugins;
mod prometheus;
mod proxy;
mod remote;
mod stored_json;
mod taints;
mod uninstall;
mod webhook_lookups;
mod webhook_match;
mod webhook_scope;

pub use api::{Access, ApiError};
pub use crds::crds;
pub use daemon::{
    BillingConfig, Config, GpuShareConfig, ResizeConfig, WebhookAddress, WebhookConfig, run,
    tls_provider,
};
pub use observations::{Agreement, Observation, Observations};
pub use prometheus::{BasicAuth, Header, PrometheusConfig};
pub use remote::ClusterRemote;
pub use uninstall::Uninstalled;
