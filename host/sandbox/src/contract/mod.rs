//! The host's own types for what it tells plugins and hears from them.
//!
//! They belong to no version of `berth:plugin`. Each version has an adapter that converts them, and
//! leaves out whatever that version lacks. The modules follow the files in `wit/`, which document
//! each field.

pub mod admission;
pub mod advice;
pub mod devices;
pub mod lifecycle;
pub mod objects;
pub mod placement;
pub mod queue;
pub mod types;
