//! Admission: `inject` and `mutate`, then `size`, then the validators, each call on a fresh instance.
//!
//! Plugins return typed changes or patches, which are applied to the object's own JSON. Fields that
//! berth does not know survive, and a second pass changes nothing.

mod admitted;
mod advice;
mod answers;
mod audit;
mod bounds;
mod candidates;
mod case;
mod changes;
mod cluster_state;
mod complete;
mod context;
mod creation;
mod difference;
mod dry_run;
mod env;
mod hook_run;
mod inject;
mod json;
mod manifests;
mod object_review;
mod patch;
mod pipeline;
mod pod_resources;
mod preview;
mod record;
mod request;
pub mod resize;
mod review;
mod selection;
mod size;
mod templates;
mod tenancy;
mod trust;
pub mod webhook;

pub use admitted::{Admitted, HOST, HookStep};
pub use audit::{Auditor, Finding, Outcome};
pub use case::Case;
pub use cluster_state::{ClusterState, Daemon, Setting};
pub use context::{Admission, Cluster, Requester, Stage};
pub use difference::Difference;
pub use manifests::workloads_after;
pub use preview::{Name, Preview, PreviewOutcome};
pub use record::{Notes, steps_on};
pub use request::Request;
