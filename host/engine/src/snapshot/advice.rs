//! Which hooks the policies have, and what they have said of whole workloads and of victims.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::Snapshot;
use crate::workload::Workload;
use crate::{Pod, Timestamp};

/// The engine spares itself the questions that no policy would answer.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Hooks {
    pub predicts: bool,
    pub orders: bool,
    pub prices_victims: bool,
    /// The namespaces whose pods a team's own policy helps to place.
    pub with_own_placement: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Advice {
    /// The size of the workload that it was given for.
    pub pods: usize,
    pub predicted_ms: Option<u64>,
    pub delay_ms: u64,
}

/// What a policy says that it costs to evict each pod.
#[derive(Debug)]
pub(crate) struct Prices {
    by_uid: HashMap<String, u64>,
    /// A pod that it was not asked about counts as the dearest.
    highest: u64,
}

impl FromIterator<(String, u64)> for Prices {
    fn from_iter<I: IntoIterator<Item = (String, u64)>>(prices: I) -> Self {
        let by_uid = HashMap::from_iter(prices);
        Self { highest: by_uid.values().copied().max().unwrap_or(0), by_uid }
    }
}

impl Snapshot {
    pub fn delay_of(&self, workload: &Workload) -> u64 {
        self.advice.get(&workload.key).map_or(0, |own| own.delay_ms)
    }

    /// Among the workloads of one tenant and priority, the earliest goes first.
    pub fn turn_of(&self, workload: &Workload) -> Timestamp {
        workload.created_at.saturating_add(self.delay_of(workload))
    }

    pub fn price_of(&self, pod: &Pod) -> u64 {
        self.prices.as_ref().map_or(0, |all| *all.by_uid.get(&pod.uid).unwrap_or(&all.highest))
    }
}
