//! The members that a gang's operator has yet to create.
//!
//! They are only a count while the gang waits, since a team can write any number. A planner makes
//! a placeholder for each, and the applier reserves the placeholders' capacity.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Inventory, Minimum, Pod};

/// Capacity is reserved for at most this many members of one gang at a time.
pub const MAX_EXPECTED_PODS: u32 = 10_000;

/// Those of one role.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Expected {
    /// It has a rank if the role's members have.
    pub model: Arc<Pod>,
    pub count: u32,
    /// The ranks of the role's members that exist.
    taken_ranks: BTreeSet<u32>,
}

impl Expected {
    /// What `lacking` still needs of the later roles. `members` are those that exist, of any role.
    pub fn all(
        inventory: &Inventory,
        later_roles: &[Arc<Pod>],
        lacking: &Minimum,
        members: &[&Pod],
    ) -> Vec<Self> {
        let Some(leading) = members.iter().max_by_key(|pod| pod.priority) else {
            return Vec::new();
        };
        let mut allowed = MAX_EXPECTED_PODS;
        let of_role = |template: &Arc<Pod>| {
            let count = allowed.min(*lacking.roles.get(template.role())?);
            allowed -= count;
            let fellows = || members.iter().filter(|pod| pod.role() == template.role());
            // A real member shows what admission adds to the template.
            let sized_like = fellows().next().copied().unwrap_or(template);
            let model = Pod {
                is_expected: true,
                namespace: leading.namespace.clone(),
                user: leading.user.clone(),
                queue: leading.queue.clone(),
                priority: leading.priority,
                never_preempts: leading.never_preempts,
                created_at: leading.created_at,
                requests: sized_like.requests.clone(),
                gpus: sized_like.gpus,
                device_needs: sized_like.device_needs.clone(),
                ..Pod::clone(template)
            };
            let taken_ranks = fellows().filter_map(|pod| pod.rank()).collect();
            (count > 0).then(|| Self {
                model: inventory.as_waiting(Arc::new(model)),
                count,
                taken_ranks,
            })
        };
        later_roles.iter().filter_map(of_role).collect()
    }

    /// `run` keeps their uids apart from those of other gangs.
    pub fn placeholders(&self, run: &str) -> impl Iterator<Item = Arc<Pod>> {
        let model = &self.model;
        let numbers = (0..).filter(|rank| !self.taken_ranks.contains(rank));
        numbers.take(self.count as usize).map(move |number| {
            let mut pod = Pod::clone(model);
            pod.uid = format!("{run}/{}/{number}", model.role());
            pod.name = format!("{}-{number}", model.name);
            if let Some(gang) = &mut pod.gang {
                gang.rank = gang.rank.map(|_| number);
            }
            Arc::new(pod)
        })
    }
}
