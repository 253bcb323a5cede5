//! The policies in force. A copy is cheap and never changes, so a decision sees one set throughout.

use std::sync::Arc;

use berth_engine::Labels;
use berth_sandbox::Hook;

use crate::ActivePolicy;

/// In the order that they run: teams' policies, then the platform's, each by name.
#[derive(Clone, Default)]
pub struct PolicySet(Arc<Vec<Arc<ActivePolicy>>>);

impl PolicySet {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<ActivePolicy>> {
        self.0.iter()
    }

    pub fn get(&self, id: &str) -> Option<&Arc<ActivePolicy>> {
        self.iter().find(|active| &*active.reference.policy == id)
    }

    /// Whether no policy has been swapped since the one was copied from the other.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn matching<'a>(
        &'a self,
        hook: Hook,
        namespace: &'a str,
        namespace_labels: &'a Labels,
        pod_labels: &'a Labels,
    ) -> impl Iterator<Item = &'a Arc<ActivePolicy>> {
        self.iter().filter(move |active| {
            active.has(hook) && active.policy.matches(namespace, namespace_labels, pod_labels)
        })
    }

    /// Replaces the policy of the same name, if there is one.
    pub fn insert(&mut self, active: Arc<ActivePolicy>) {
        self.remove(&active.reference.policy);
        let policies = Arc::make_mut(&mut self.0);
        policies.push(active);
        policies.sort_by_key(|active| {
            (active.policy.namespace.is_none(), active.reference.policy.clone())
        });
    }

    pub fn remove(&mut self, id: &str) {
        Arc::make_mut(&mut self.0).retain(|active| &*active.reference.policy != id);
    }
}
