//! Admission: `inject`, then `size`, then `validate`, each call on a fresh instance.
//!
//! Plugins return typed changes, which are applied by name to the pod's own JSON. Fields that berth
//! does not know survive, and a second pass changes nothing.

mod admitted;
mod advice;
mod bounds;
mod candidates;
mod case;
mod cluster_state;
mod complete;
mod context;
mod creation;
mod difference;
mod dry_run;
mod env;
mod inject;
mod json;
mod pipeline;
mod pod_resources;
mod preview;
mod record;
mod review;
mod size;
mod tenancy;
mod trust;
pub mod webhook;

pub use admitted::{Admitted, HOST, HookStep};
pub use case::Case;
pub use cluster_state::{ClusterState, Daemon, Setting};
pub use context::{Admission, Cluster, Requester, Stage};
pub use difference::Difference;
pub use preview::Preview;
pub use record::{Notes, steps_on};
