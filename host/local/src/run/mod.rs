//! Carries out one pod.
//!
//! The daemon and a pod's supervisor share nothing but the pod's folder. The daemon writes the plan
//! and any request to stop; the supervisor writes the state. A supervisor records each start before
//! it makes it, so starting another supervisor for the same folder never runs anything twice.

mod access;
mod container;
mod environment;
mod folder;
mod message;
mod meter;
mod plan;
mod processes;
mod state;
mod supervisor;

pub use access::{TAKE_TERMINAL_COMMAND, take_terminal};
pub(crate) use folder::PodFolder;
pub(crate) use meter::Reading;
pub(crate) use plan::RunPlan;
pub(crate) use processes::kill_abandoned;
pub(crate) use state::{ContainerState, Ended, Phase, PodState, Status, Stop};
pub use supervisor::{SUPERVISE_COMMAND, supervise};
