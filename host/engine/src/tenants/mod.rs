//! Teams and departments, and their parts of the cluster.

mod flavors;
mod guarantees;
mod past_use;
mod tree;

use serde::{Deserialize, Serialize};

pub use self::flavors::Flavor;
pub(crate) use self::flavors::{FlavorId, flavor_of_key, resource_of_key};
pub use self::past_use::{PastUse, SpentBudget, TenantHistory};
pub use self::tree::{Branch, TenantId, TenantTree, TreeFault};
use crate::{Amounts, Selector, TimeLimitRule};

/// Has the namespaces that no other tenant lists.
pub const DEFAULT_TENANT: &str = "default";

/// The user of every pod whose requester berth has not verified.
pub const UNKNOWN_USER: &str = "unknown";

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Tenant {
    pub name: String,
    #[serde(default)]
    pub parent: Option<String>,
    pub namespaces: Vec<String>,
    /// It takes those of its parent's pods that match.
    #[serde(default)]
    pub pod_selector: Option<Selector>,
    /// It takes the pods that name one of these.
    #[serde(default)]
    pub queues: Vec<QueueName>,
    /// The nodes that it may use.
    pub pool: Selector,
    pub guaranteed: Amounts,
    pub limit: Amounts,
    /// The most of its guarantee that others may use while it is idle.
    #[serde(default)]
    pub lending_limit: Amounts,
    /// For each of its users.
    #[serde(default)]
    pub user_limit: Amounts,
    #[serde(default)]
    pub flavors: Vec<Flavor>,
    #[serde(default)]
    pub time_limit: TimeLimitRule,
    pub weight: f64,
}

/// What workloads call a tenant in another scheduler's queue label.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct QueueName {
    pub name: String,
    /// `None` for any namespace.
    pub namespace: Option<String>,
}

impl Tenant {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            parent: None,
            namespaces: Vec::new(),
            pod_selector: None,
            queues: Vec::new(),
            pool: Selector::default(),
            guaranteed: Amounts::default(),
            limit: Amounts::default(),
            lending_limit: Amounts::default(),
            user_limit: Amounts::default(),
            flavors: Vec::new(),
            time_limit: TimeLimitRule::default(),
            weight: 1.0,
        }
    }
}
