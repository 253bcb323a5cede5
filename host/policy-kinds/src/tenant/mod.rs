//! `Tenant`: a team or a department, its share of the cluster, and what its own plugins may do.

mod all;
mod check;
mod plugin_rules;
mod status;

use berth_engine::{Amounts, DEFAULT_TENANT, Labels, Requirement, Selector, class_resource};
use berth_objects::{
    Decimal, FieldError, LabelSelector, Metadata, Quantities, amounts_of, decode, schema,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::all::Tenants;
pub(crate) use self::plugin_rules::HOOKS;
pub use self::plugin_rules::PluginRules;
pub use self::status::{TenantStatus, tenant_status};
use crate::policy::MAX_WEIGHT;

/// In a flavor with a device class, this stands for that class's devices.
const DEVICES: &str = "devices";

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Tenant {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    created_at: u64,
    /// The name of the Tenant above this one. The parent's limits, node selector and rules for
    /// policies apply to this tenant too.
    pub parent: Option<String>,
    /// The namespaces whose pods belong to the tenant. A namespace that no Tenant lists belongs to
    /// the tenant `default`.
    #[schemars(inner(length(max = 63), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")))]
    pub namespaces: Vec<String>,
    /// Selects, by their labels, the pods of the parent that belong to this tenant instead.
    pod_selector: Option<LabelSelector>,
    /// The queues whose workloads belong to the tenant. A workload names its queue as it would for
    /// Kueue, Volcano or KAI.
    pub queues: Vec<Queue>,
    /// The labels of the nodes that the tenant may use; all nodes by default.
    pub node_selector: Labels,
    /// The amount of each resource that the tenant can always get back from borrowers, by
    /// preemption if need be.
    #[schemars(with = "schema::Quantities")]
    guaranteed: Quantities,
    /// The most of each resource that the tenant and those below it may use together; no limit by
    /// default.
    #[schemars(with = "schema::Quantities")]
    pub limit: Quantities,
    /// The most of the tenant's guarantee that other tenants may borrow; all of it by default.
    #[schemars(with = "schema::Quantities")]
    lending_limit: Quantities,
    /// The most of each resource that any one user of the tenant may use; no limit by default.
    #[schemars(with = "schema::Quantities")]
    user_limit: Quantities,
    /// Separate quotas for kinds of hardware. Each counts only on some nodes, or only for one class
    /// of devices.
    pub flavors: Vec<Flavor>,
    /// The tenant's weight in fair sharing; 1 by default. With 2, the tenant queues as if it used
    /// half as much.
    #[schemars(range(min = 0, max = MAX_WEIGHT as u64), extend("exclusiveMinimum" = true))]
    weight: f64,
    /// How much the pods of the tenant and of those below it may use in each period, such as a
    /// month.
    pub budget: Option<Budget>,
    /// The default and the longest time limit for the pods of the tenant and of those below it. The
    /// pods of services are exempt.
    time_limit: TimeLimit,
    /// Whether to move the tenant's pods from the default scheduler to berth, and refuse those that
    /// name another scheduler or a node; false by default.
    pub require_berth: bool,
    /// What the Policy objects in the tenant's namespaces may do. Without this field, the parent's
    /// rules apply.
    policies: Option<PluginRules>,
    /// The total credit that the tenant has ever been given to pay for its Tasks; raise it to top
    /// up. Without this field, the tenant's Tasks cost nothing.
    pub credit: Option<Decimal>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    /// The queue's name, as workloads give it in a label such as kueue.x-k8s.io/queue-name.
    pub name: String,
    /// The only namespace whose workloads this entry takes; any namespace by default.
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Flavor {
    /// The flavor's name, which appears in the status, in messages and on the bill.
    pub name: String,
    /// The labels of the nodes on which the flavor's amounts count.
    #[serde(default)]
    pub node_selector: Labels,
    /// The DeviceClass whose devices the flavor counts. Write the amounts of such a flavor under
    /// the resource name `devices`.
    pub device_class: Option<String>,
    /// The amount of each resource in this flavor that the tenant can always get back.
    #[serde(default)]
    #[schemars(with = "schema::Quantities")]
    guaranteed: Quantities,
    /// The most of each resource in this flavor that the tenant may use.
    #[serde(default)]
    #[schemars(with = "schema::Quantities")]
    limit: Quantities,
    /// The most of the flavor's guarantee that other tenants may borrow; all of it by default.
    #[serde(default)]
    #[schemars(with = "schema::Quantities")]
    lending_limit: Quantities,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Budget {
    /// The hours of nvidia.com/gpu that may be allocated in each period.
    pub gpu_hours: Option<Decimal>,
    /// The most that the pods may cost in each period, at the Accelerators' prices. This is
    /// separate from the Tenant's `spec.credit`.
    pub credit: Option<Decimal>,
    /// How often the budget starts anew; Month by default. Periods begin at midnight UTC, and weeks
    /// on Monday.
    pub period: Period,
    /// What happens to waiting workloads once the budget is spent. Demote, the default, puts them
    /// after all others, and Stop makes them wait for the next period.
    pub when_spent: WhenSpent,
}

/// Each is a time like 90m, 12h or 2d.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct TimeLimit {
    /// The time limit of a pod that has none of its own, such as 90m, 12h or 2d.
    default: Option<String>,
    /// The longest time limit, such as 2d. A pod with a longer limit, or with none, gets this one.
    max: Option<String>,
}

fn positive_ms(text: &Option<String>) -> Option<u64> {
    berth_objects::duration(text.as_ref()?).ok().filter(|ms| *ms > 0)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum Period {
    Day,
    Week,
    #[default]
    Month,
    Quarter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum WhenSpent {
    #[default]
    Demote,
    Stop,
}

impl Default for Tenant {
    fn default() -> Self {
        Self {
            name: DEFAULT_TENANT.into(),
            created_at: 0,
            parent: None,
            namespaces: Vec::new(),
            pod_selector: None,
            queues: Vec::new(),
            node_selector: Labels::new(),
            guaranteed: Quantities::new(),
            limit: Quantities::new(),
            lending_limit: Quantities::new(),
            user_limit: Quantities::new(),
            flavors: Vec::new(),
            weight: 1.0,
            budget: None,
            time_limit: TimeLimit::default(),
            require_berth: false,
            policies: None,
            credit: None,
        }
    }
}

fn requirements(labels: &Labels) -> Vec<Requirement> {
    labels.iter().map(|(key, value)| Requirement::one_of(key, vec![value.clone()])).collect()
}

impl Flavor {
    /// The resource under which the engine counts its `devices`.
    pub fn device_resource(&self) -> Option<String> {
        self.device_class.as_deref().map(class_resource)
    }

    fn selects_something(&self) -> bool {
        self.device_class.is_some() || !self.node_selector.is_empty()
    }

    fn for_engine(&self) -> berth_engine::Flavor {
        let devices = self.device_resource();
        let amounts = |written: &Quantities| -> Amounts {
            let plain = amounts_of(written);
            plain
                .iter()
                .map(|(name, amount)| (devices.as_deref().unwrap_or(name), amount))
                .collect()
        };
        berth_engine::Flavor {
            name: self.name.clone(),
            nodes: Selector(requirements(&self.node_selector)),
            guaranteed: amounts(&self.guaranteed),
            limit: amounts(&self.limit),
            lending_limit: amounts(&self.lending_limit),
        }
    }
}

impl Tenant {
    /// See [`Self::check`] too.
    pub fn read(object: &Value) -> Result<Self, FieldError> {
        #[derive(Deserialize)]
        struct Object {
            spec: Tenant,
        }

        let (name, Object { spec }) = (Metadata::of(object)?.name, decode(object)?);
        Ok(Self {
            name,
            created_at: berth_objects::json::time(&object["metadata"]["creationTimestamp"]),
            ..spec
        })
    }

    pub fn parse(object: &Value) -> Result<Self, FieldError> {
        Self::read(object).and_then(|tenant| tenant.check().map(|()| tenant))
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn pool(&self) -> Vec<Requirement> {
        requirements(&self.node_selector)
    }

    pub fn has_plugin_rules(&self) -> bool {
        self.policies.is_some()
    }

    pub fn plugin_rules(&self) -> PluginRules {
        self.policies.clone().unwrap_or_default()
    }

    /// Whether only berth would hold its pods to some rule.
    pub fn has_limits(&self) -> bool {
        !(self.limit.is_empty() && self.user_limit.is_empty())
            || self.budget.is_some()
            || self.flavors.iter().any(|flavor| !flavor.limit.is_empty())
    }

    fn for_engine(&self) -> berth_engine::Tenant {
        let queue = |own: &Queue| berth_engine::QueueName {
            name: own.name.clone(),
            namespace: own.namespace.clone(),
        };
        let mut tenant = berth_engine::Tenant {
            name: self.name.clone(),
            parent: self.parent.clone(),
            namespaces: self.namespaces.clone(),
            pod_selector: self.pod_selector.as_ref().map(LabelSelector::selector),
            queues: self.queues.iter().map(queue).collect(),
            pool: Selector(self.pool()),
            guaranteed: amounts_of(&self.guaranteed),
            limit: amounts_of(&self.limit),
            lending_limit: amounts_of(&self.lending_limit),
            user_limit: amounts_of(&self.user_limit),
            flavors: Vec::new(),
            time_limit: berth_engine::TimeLimitRule {
                default_ms: positive_ms(&self.time_limit.default),
                max_ms: positive_ms(&self.time_limit.max),
            },
            weight: self.weight,
        };
        for flavor in
            self.flavors.iter().filter(|own| own.selects_something()).map(Flavor::for_engine)
        {
            // A class's devices are a resource of their own already.
            if flavor.nodes.0.is_empty() {
                flavor.guaranteed.iter().for_each(|(name, own)| tenant.guaranteed.set(name, own));
                flavor.limit.iter().for_each(|(name, own)| tenant.limit.set(name, own));
                flavor
                    .lending_limit
                    .iter()
                    .for_each(|(name, own)| tenant.lending_limit.set(name, own));
            } else {
                tenant.flavors.push(flavor);
            }
        }
        tenant
    }
}
