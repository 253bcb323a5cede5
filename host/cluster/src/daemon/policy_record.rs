//! What a replica knows of one stored policy.

use std::time::Instant;

use berth_objects::{Kind, decode};
use berth_policy::reconcile::LastLoad;
use berth_policy::{AuditSummary, NotReady, PolicyStatus, Reason, bundled_hooks};
use berth_policy_kinds::{Policy, PolicySpec};
use serde_json::Value;

/// The id under which a new spec waits, while the old one still serves other pods.
pub(super) fn stand_in(id: &str) -> String {
    format!("{id} (new spec)")
}

pub(super) struct PolicyRecord {
    pub kind: Kind,
    pub object: Value,
    /// These three are read from the object.
    pub written: Policy,
    pub invalid: Option<NotReady>,
    pub status: PolicyStatus,
    pub is_loading: bool,
    pub load: Option<LastLoad>,
    /// The last spec that this replica loaded, which may never have reached the status.
    pub loaded_spec: Option<Value>,
    pub written_at: Instant,
    /// Of this replica's last audit.
    pub audit: Option<AuditSummary>,
}

impl PolicyRecord {
    pub fn new(kind: Kind, object: Value) -> Self {
        let (written, invalid) = match Policy::parse(kind, &object) {
            Ok(policy) => (policy, None),
            Err(error) => (
                Policy::for_invalid(&object),
                Some(NotReady { reason: Reason::InvalidSpec, message: error.to_string() }),
            ),
        };
        let status = PolicyStatus::of(&object);
        Self {
            kind,
            object,
            written,
            invalid,
            status,
            is_loading: false,
            load: None,
            loaded_spec: None,
            written_at: Instant::now(),
            audit: None,
        }
    }

    pub fn generation(&self) -> u64 {
        self.object["metadata"]["generation"].as_u64().unwrap_or(0)
    }

    /// The hooks that `wanted` had when it last loaded, which a replica may now fail to fetch.
    pub fn stored_hooks(&self, wanted: &Policy) -> Option<Vec<String>> {
        let served: PolicySpec = decode(self.status.active_spec.as_ref()?).ok()?;
        self.status.hooks.clone().filter(|_| served.release() == wanted.spec.release())
    }

    /// What is known of the plugin's hooks without loading it.
    pub fn known_hooks(&self, wanted: &Policy) -> Option<Vec<String>> {
        self.stored_hooks(wanted).or_else(|| {
            bundled_hooks(&decode(&self.object["spec"]["plugin"]).ok()?)
                .filter(|_| self.invalid.is_some())
        })
    }

    pub fn last_loaded(&self) -> Option<Policy> {
        let spec = self.loaded_spec.as_ref().or(self.status.active_spec.as_ref())?;
        Some(Policy { spec: decode(spec).ok()?, ..self.written.clone() })
    }
}
