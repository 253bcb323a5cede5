//! Which of a Task's pods does what. Ranks are numbered from 0, and its roles' pods count on from
//! there. Labels, variables and the status call that number a rank for all of them.

use berth_objects::schema;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{MAX_RANKS, Spec};

pub const MASTER: &str = "master";
pub const WORKER: &str = "worker";

/// Pods that serve the ranks, such as parameter servers.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Role {
    /// How many pods the role has; 1 by default.
    #[schemars(range(min = 1, max = MAX_RANKS))]
    replicas: Option<u32>,
    /// The pod template of the role's pods. By default they are like the ranks' pods.
    #[schemars(with = "schema::AnyObject")]
    pub template: Value,
}

impl Role {
    pub fn replicas(&self) -> u32 {
        self.replicas.unwrap_or(1)
    }
}

impl Spec {
    /// The most ranks.
    pub fn replicas(&self) -> u32 {
        self.replicas.unwrap_or(u32::from(!self.template.is_null()))
    }

    pub fn min_replicas(&self) -> u32 {
        self.min_replicas.unwrap_or(self.replicas())
    }

    pub fn is_elastic(&self) -> bool {
        self.min_replicas() < self.replicas()
    }

    /// All ranks, and the pods of all roles.
    pub fn pods(&self) -> u32 {
        self.roles.values().map(Role::replicas).fold(self.replicas(), u32::saturating_add)
    }

    /// How many pods of its roles take the same cards as a rank.
    pub fn role_pods_like_ranks(&self) -> u32 {
        let is_like = |(name, role): &(&String, &Role)| {
            role.template.is_null() && !self.resources.contains_key(*name)
        };
        self.roles.iter().filter(is_like).map(|(_, role)| role.replicas()).sum()
    }

    /// For how many pods like a rank's there must be room.
    pub fn min_places(&self) -> u32 {
        self.min_replicas() + self.role_pods_like_ranks()
    }

    /// How many pods must start together.
    pub fn min_pods(&self) -> u32 {
        self.pods() - self.replicas().saturating_sub(self.min_replicas())
    }

    /// The number of each role's first pod.
    pub fn role_starts(&self) -> impl Iterator<Item = (&str, &Role, u32)> {
        self.roles.iter().scan(self.replicas(), |next, (name, role)| {
            let first = *next;
            *next = first.saturating_add(role.replicas());
            Some((name.as_str(), role, first))
        })
    }

    /// A pod's role, and its index in that. As in Kubeflow, workers count from 0.
    pub fn role_of(&self, rank: u32) -> (&str, u32) {
        match self.role_starts().filter(|(.., first)| *first <= rank).last() {
            Some((name, _, first)) => (name, rank - first),
            None if rank == 0 => (MASTER, 0),
            None => (WORKER, rank - 1),
        }
    }

    pub fn is_worker(&self, rank: u32) -> bool {
        (1..self.replicas()).contains(&rank)
    }

    /// The template of a pod whose role has its own.
    pub(super) fn role_template(&self, rank: u32) -> Option<&Value> {
        let role = self.roles.get(self.role_of(rank).0)?;
        Some(&role.template).filter(|own| !own.is_null())
    }

    pub(super) fn template_of(&self, rank: u32) -> &Value {
        self.role_template(rank).unwrap_or(&self.template)
    }

    /// The scheduler learns a role's minimum from its first pod. So workers come last, or they alone
    /// could make up the gang's size.
    pub fn launch_order(&self) -> impl Iterator<Item = u32> + use<> {
        let (replicas, pods) = (self.replicas(), self.pods());
        (0..replicas.min(1)).chain(replicas..pods).chain(1..replicas)
    }
}
