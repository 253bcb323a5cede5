//! Admission: `inject`, then `size`, then `validate`, each call on a fresh instance.
//!
//! Plugins return typed changes, which are applied by name to the pod's own JSON. Fields that berth
//! does not know survive, and a second pass changes nothing.

mod inject;
mod json;
mod pipeline;
mod review;
mod size;

pub use pipeline::{Admission, Admitted, Step};
