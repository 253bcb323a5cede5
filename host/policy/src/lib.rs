//! Policies at work: loaded, matched to pods, consulted, backed off and swapped.
//!
//! Whatever needs the engine is quick, and whatever runs a plugin needs no engine, so a caller can
//! hold its lock for the first and release it for the second.

mod active;
mod backoff;
mod consult;
mod grant;
mod loader;
mod mirror;
mod scheduler;
mod set;
mod sources;
mod swap;
mod to_wit;
mod unlocked;

pub use active::{ActivePolicy, Failures, Subject, Unanswered};
pub use consult::{Answered, Consultation};
pub use grant::{Grant, Granter};
pub use loader::{Loader, PolicyError};
pub use mirror::Mirrored;
pub use scheduler::{Outcome, Scheduler, Turn};
pub use set::PolicySet;
pub use sources::Sources;
pub use swap::{Fallbacks, NotReady, status};
pub use unlocked::{Work, now, work};
