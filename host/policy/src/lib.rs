//! Policies at work: loaded, matched to pods, consulted, backed off, swapped, tried out and recorded.
//!
//! Whatever needs the engine is quick, and whatever runs a plugin needs no engine, so a caller can
//! hold its lock for the first and release it for the second.

mod active;
mod advice;
mod backoff;
mod candidate;
mod consult;
mod fact_status;
mod facts;
mod grant;
mod latency;
mod learned;
mod loader;
mod mirror;
mod pace;
mod reach;
mod reason;
pub mod reconcile;
pub mod rollout;
mod scheduler;
mod set;
mod sources;
mod spare;
mod status;
mod swap;
mod task_plugins;
mod to_contract;
mod warm_budget;

pub use active::{ActivePolicy, Failures, Subject, Unanswered};
pub use candidate::{Call, Candidate};
pub use consult::{Answered, Consultation};
pub use facts::{Fact, FactTimers};
pub use grant::{Grant, Granter};
pub use latency::Latency;
pub use loader::{Loader, PolicyError, bundled_hooks};
pub use mirror::Mirrored;
pub use reach::{is_asked, is_enforced};
pub use reason::{NotReady, Reason};
pub use scheduler::{
    Decided, Entry, Estimator, Forecast, Opening, Outcome, Replayed, Replayer, Scheduler, Turn,
    Work, now, work,
};
pub use set::PolicySet;
pub use sources::Sources;
pub use status::{AuditSummary, CandidatePhase, CandidateStatus, Kept, PolicyStatus, Standing};
pub use swap::{Fallbacks, Problems, Swap};
pub use task_plugins::TaskPlugins;
