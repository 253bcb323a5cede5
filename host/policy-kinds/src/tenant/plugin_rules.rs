//! What a tenant's own plugins may do.

use berth_objects::schema;
use berth_quantity::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::facts::FactKind;
use crate::policy::MAX_WEIGHT;

pub(crate) const HOOKS: [&str; 9] =
    ["inject", "mutate", "size", "validate", "choose", "order", "place", "place-group", "observe"];

/// A plugin sees the whole of each object, so a kind such as Secret is the platform's to grant.
const USUAL_KINDS: [&str; 8] = [
    "Pod",
    "Service",
    "DaemonSet.apps",
    "Deployment.apps",
    "ReplicaSet.apps",
    "StatefulSet.apps",
    "CronJob.batch",
    "Job.batch",
];

fn are_usual(kinds: &[String]) -> bool {
    kinds == USUAL_KINDS
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PluginRules {
    /// The hooks that the tenant's policies may use; all of these by default.
    #[schemars(extend("items" = {"type": "string", "enum": HOOKS}))]
    pub hooks: Vec<String>,
    /// The kinds of object that the tenant's policies may match, each as Kind or Kind.group. The
    /// default is Pod, Service and Kubernetes' own workloads.
    #[serde(skip_serializing_if = "are_usual")]
    #[schemars(inner(pattern(r"^[A-Z][A-Za-z0-9]*(\.[a-z0-9.-]+)?$")))]
    pub kinds: Vec<String>,
    /// Where the policies' plugins may come from: `bundled`, `pushed`, `fetched`, a bundled
    /// plugin's name, sha256:HEX, or the start of a URL. The default is the first three.
    pub sources: Vec<String>,
    /// The sources from which the tenant's policies may read facts; only configMap by default.
    pub facts: Vec<FactKind>,
    /// How many of the tenant's policies may run; 10 by default. If there are more, the oldest run.
    pub max_count: usize,
    /// The greatest weight of a policy; 1,000,000 by default. A greater weight counts as this one.
    #[schemars(range(min = 0, max = MAX_WEIGHT as u64))]
    pub max_weight: f64,
    /// The memory for each instance of a plugin, such as 64Mi. The daemon's --plugin-memory is the
    /// default and the maximum.
    #[schemars(with = "Option<schema::Quantity>")]
    pub memory: Option<Quantity>,
    /// The fuel for each call of a plugin, at about one unit an instruction. The daemon's
    /// --plugin-fuel is the default and the maximum.
    pub fuel: Option<u64>,
    /// The CPU that all calls of the tenant's plugins may use together; 100m by default.
    #[schemars(with = "schema::Quantity")]
    pub cpu: Quantity,
}

impl Default for PluginRules {
    fn default() -> Self {
        Self {
            hooks: HOOKS.map(String::from).into(),
            kinds: USUAL_KINDS.map(String::from).into(),
            sources: ["bundled", "pushed", "fetched"].map(String::from).into(),
            facts: vec![FactKind::ConfigMap],
            max_count: 10,
            max_weight: MAX_WEIGHT,
            memory: None,
            fuel: None,
            cpu: Quantity::from_amount("cpu", 100),
        }
    }
}

impl PluginRules {
    /// Takes away what a parent's rules do not allow. Sources are checked against each level instead.
    pub(super) fn narrow_to(&mut self, parent: &Self) {
        self.hooks.retain(|hook| parent.hooks.contains(hook));
        self.kinds.retain(|kind| parent.kinds.contains(kind));
        self.facts.retain(|kind| parent.facts.contains(kind));
        self.max_count = self.max_count.min(parent.max_count);
        self.max_weight = self.max_weight.min(parent.max_weight);
        self.memory = self.memory.into_iter().chain(parent.memory).min();
        self.fuel = self.fuel.into_iter().chain(parent.fuel).min();
        self.cpu = self.cpu.min(parent.cpu);
    }
}
