//! Evictions, and the budgets that limit them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Pod, Selector};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Eviction {
    pub pod: Arc<Pod>,
    pub cause: Cause,
    /// For the pod's owner.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Cause {
    Preempted,
    /// Only to be reported.
    WouldPreempt,
    /// The rest of its gang was not bound in time. No budget protects it.
    UnfinishedGang,
    /// It has run past its time limit, where room is held for another.
    TimeLimit,
    /// Its node is booked.
    Reserved,
    /// Its replacement has a place on another node.
    Moved,
}

impl Cause {
    /// Goes between the pod's name and the eviction's message.
    pub fn words(self) -> &'static str {
        match self {
            Self::Preempted => "is preempted",
            Self::WouldPreempt => "would be preempted",
            Self::UnfinishedGang => "is deleted, as",
            Self::TimeLimit | Self::Reserved => "is evicted, as",
            Self::Moved => "is moved",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct DisruptionBudget {
    pub namespace: String,
    pub selector: Selector,
    pub rule: DisruptionRule,
    /// Whether the Eviction API lets a running pod that is not ready go whatever the budget allows.
    #[serde(default)]
    pub lets_unready_pods_go: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum DisruptionRule {
    /// As a cluster's controller has worked it out.
    Allowed(u32),
    MinAvailable(Share),
    MaxUnavailable(Share),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Share {
    Pods(u32),
    Percent(u32),
}

impl DisruptionBudget {
    pub fn selects(&self, pod: &Pod) -> bool {
        pod.namespace == self.namespace && self.selector.matches(&pod.labels)
    }

    /// Given how many of its pods stay, are told to go but not yet seen going, and do not run.
    pub(crate) fn allows(&self, staying: u32, unseen: u32, absent: u32) -> u32 {
        let pods = |share| match share {
            Share::Pods(count) => count,
            Share::Percent(percent) => {
                (staying + unseen + absent).saturating_mul(percent).div_ceil(100)
            }
        };
        match self.rule {
            DisruptionRule::Allowed(count) => count.saturating_sub(unseen),
            DisruptionRule::MinAvailable(share) => staying.saturating_sub(pods(share)),
            DisruptionRule::MaxUnavailable(share) => pods(share).saturating_sub(unseen + absent),
        }
    }
}
