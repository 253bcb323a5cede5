//! Counters that tell what has changed since a plan was made.

use serde::{Deserialize, Serialize};

use super::{Claimant, Snapshot, Version};
use crate::TenantId;
use crate::diagnosis::Protection;

/// How often each kind of protection may have ended, or begun, for some pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Lapses([u64; Protection::COUNT]);

impl Lapses {
    pub fn note(&mut self, protection: Protection) {
        self.0[protection as usize] += 1;
    }

    pub fn differ_from<'a>(
        &self,
        earlier: &Self,
        kinds: impl IntoIterator<Item = &'a Protection>,
    ) -> bool {
        kinds.into_iter().any(|kind| self.0[*kind as usize] != earlier.0[*kind as usize])
    }
}

/// A plan that was made at one revision needs no second check at an equal one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Revision {
    pub inventory: Version,
    reservations: u64,
    eviction_batches: u64,
    pub lapses: Lapses,
}

/// The state in which one workload was tried.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Basis {
    pub revision: Revision,
    /// How often a pod of a related tenant had come or gone.
    pub tenant_changes: u64,
    pub guarantor: Option<TenantId>,
}

impl Snapshot {
    pub fn revision(&self) -> Revision {
        Revision {
            inventory: self.inventory.version(),
            reservations: self.reservations.changes(),
            eviction_batches: self.eviction_batches,
            lapses: self.lapses,
        }
    }

    pub fn basis(&self, claimant: &Claimant) -> Basis {
        Basis {
            revision: self.revision(),
            tenant_changes: self.quota().changes_near(claimant.tenant),
            guarantor: claimant.guarantor(),
        }
    }
}
