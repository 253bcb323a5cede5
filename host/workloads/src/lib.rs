//! What the workloads that teams already write stand for: a gang, and the pods that an operator
//! makes of them.
//!
//! ```text
//! a workload → Blueprint → Outline ─┐
//!                      a PodGroup ──┼─ Declarations → the engine's GangSpec and Membership
//!                 a pod → PartOf ────┘
//! ```
//!
//! Each operator has one file in `operators`. The daemon and the offline commands share the rest.

mod blueprint;
mod declarations;
mod kinds;
mod listing;
mod mapping;
mod operators;
mod outline;
mod part_of;
mod replacement;
mod summary;
mod template;

pub use blueprint::{Blueprint, Role, Stage};
pub use declarations::{Declarations, Effects};
pub use kinds::{WorkloadKind, WorkloadKinds};
pub use listing::Declared;
pub use mapping::Mapping;
pub use operators::trainer::Runtimes;
pub use outline::Outline;
pub use part_of::PartOf;
pub use summary::{RoleSummary, Summary, summarize};
