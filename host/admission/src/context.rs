//! What one admission depends on, and which of its stages to run.

use berth_engine::Timestamp;
use berth_policy::PolicySet;
use berth_sandbox::Hook;
use serde::{Deserialize, Serialize};

use crate::{ClusterState, Notes};

/// Everything but the object that admission depends on.
#[derive(Clone)]
pub struct Admission<'a> {
    pub policies: &'a PolicySet,
    pub surroundings: &'a dyn ClusterState,
    pub requester: Requester,
    /// `None` where the pod's way to its node is in berth's own hands.
    pub cluster: Option<Cluster<'a>>,
    pub notes: Notes,
    pub dry_run: bool,
    pub time: Timestamp,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Cluster<'a> {
    /// berth's own.
    pub scheduler_name: &'a str,
    /// The further names that it answers to.
    pub aliases: &'a [String],
    pub gpu_variable: &'a str,
    /// For shares, whose variable only NVIDIA's container runtime reads.
    pub gpu_runtime_class: Option<&'a str>,
}

impl Cluster<'_> {
    pub(crate) fn answers_to(&self, name: &str) -> bool {
        name == self.scheduler_name || self.aliases.iter().any(|alias| alias == name)
    }
}

/// Which of the hooks to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Stage {
    Mutate,
    Validate,
    Both,
    /// What a running pod would be sized to now.
    Resize,
}

impl Stage {
    pub fn hooks(self) -> &'static [Hook] {
        match self {
            Self::Mutate => &[Hook::Inject, Hook::Mutate, Hook::Size],
            Self::Validate => &[Hook::Validate, Hook::ValidateObject],
            Self::Resize => &[Hook::Size],
            Self::Both => {
                &[Hook::Inject, Hook::Mutate, Hook::Size, Hook::Validate, Hook::ValidateObject]
            }
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Requester {
    pub name: String,
    pub groups: Vec<String>,
}

impl Requester {
    /// Nothing records who asked for a stored object.
    pub fn auditor() -> Self {
        Self::named("berth-audit")
    }

    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), groups: Vec::new() }
    }
}
