//! Admission: `inject`, then `size`, then `validate`, each call on a fresh instance.
//!
//! Plugins return typed changes, which are applied by name to the pod's own JSON. Fields that berth
//! does not know survive, and a second pass changes nothing.

mod admitted;
mod advice;
mod bounds;
mod complete;
mod inject;
mod json;
mod pipeline;
mod preview;
mod record;
mod review;
mod size;
mod surroundings;
mod tenancy;
mod trust;
pub mod webhook;

pub use admitted::{Admitted, HOST, Step};
pub use pipeline::{Admission, Cluster, Requester};
pub use preview::Preview;
pub use record::{Notes, steps_on};
pub use surroundings::{Setting, Surroundings};
