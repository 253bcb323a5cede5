//! A `TaskRecord` for each Task and each workload, which outlives it and holds its notices.

mod audience;
mod courier;
mod figures;
mod inbox;
mod notices;
mod operators;
mod record;
mod recorder;
mod search;
mod sighting;
mod webhook;

pub use self::audience::{Audience, NOTIFY_ANNOTATION, OWNERS_KEY};
pub use self::figures::{brief, without_elements};
pub(crate) use self::inbox::Inbox;
pub use self::record::{Course, Delivery, Job, Notice, Progress, TaskRecord, record_name};
pub(crate) use self::recorder::Recorder;
pub use self::search::Searched;
pub use self::sighting::{ALIASES_ANNOTATION, Sighting, USER_ANNOTATION};
pub use self::webhook::Form;

use berth_objects::Kind;

use crate::Resource;

/// A kind of job.
#[derive(Clone, Debug)]
pub struct JobKind {
    /// As its records name it.
    pub title: String,
    pub kind: String,
    pub resource: Resource,
}

/// Further keys of labels or annotations that say whose a job is.
#[derive(Clone, Debug, Default)]
pub struct JobKeys {
    pub user: Vec<String>,
    pub owners: Vec<String>,
    pub workflow: Vec<String>,
}

/// The platform's choices.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// How long a record is kept once its job is deleted.
    pub max_age_ms: u64,
    /// Unless a job names its own time.
    pub pending_too_long_ms: u64,
    pub webhook: Option<String>,
    /// Hears of notices that could not be delivered.
    pub admin_webhook: Option<String>,
    pub form: Form,
    /// How long a delivery is tried.
    pub patience_ms: u64,
    pub keys: JobKeys,
    /// The controller fills this in.
    pub workload_kinds: Vec<JobKind>,
}

impl Settings {
    fn kind_of(&self, job: &Job) -> Option<JobKind> {
        let own = |kind: Kind| JobKind {
            title: job.kind.clone(),
            kind: job.kind.clone(),
            resource: kind.into(),
        };
        let of_a_workload = self.workload_kinds.iter().find(|each| each.title == job.kind);
        of_a_workload.cloned().or_else(|| Kind::from_word(&job.kind).map(own))
    }
}
