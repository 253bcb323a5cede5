//! How long a pod may run.

use serde::{Deserialize, Serialize};

use crate::Pod;

/// Each counts from the pod's binding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct TimeLimits {
    /// A promise, which only berth holds the pod to.
    pub declared_ms: Option<u64>,
    /// The kubelet or the pod's controller ends it then.
    pub deadline_ms: Option<u64>,
    /// How long it may take to end.
    pub grace_ms: u64,
}

impl TimeLimits {
    pub(crate) fn has_any(&self) -> bool {
        self.declared_ms.or(self.deadline_ms).is_some()
    }
}

/// A tenant's rule for its pods' limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct TimeLimitRule {
    pub default_ms: Option<u64>,
    pub max_ms: Option<u64>,
}

pub(crate) fn earlier(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).min()
}

impl TimeLimitRule {
    pub(crate) fn under(self, parent: Self) -> Self {
        Self {
            default_ms: self.default_ms.or(parent.default_ms),
            max_ms: earlier(self.max_ms, parent.max_ms),
        }
    }

    /// The limit that berth holds a pod to. A service is not meant to end, so the rule is not for it.
    pub(crate) fn applied_to(self, pod: &Pod) -> Option<u64> {
        let own = pod.time;
        let limit =
            earlier(if own.has_any() { own.declared_ms } else { self.default_ms }, self.max_ms);
        if limit.is_some() && pod.is_lasting() { own.declared_ms } else { limit }
    }
}
