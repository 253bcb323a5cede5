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
    /// Another Tenant, whose limits, pool and rules then apply to this one too.
    pub parent: Option<String>,
    #[schemars(inner(length(max = 63), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")))]
    pub namespaces: Vec<String>,
    /// It takes those of its parent's pods that match.
    pod_selector: Option<LabelSelector>,
    /// It takes the workloads that name one of these by Kueue's, Volcano's or KAI's queue label.
    pub queues: Vec<Queue>,
    /// The nodes that it may use.
    pub node_selector: Labels,
    /// What it can take back from borrowers.
    #[schemars(with = "schema::Quantities")]
    guaranteed: Quantities,
    #[schemars(with = "schema::Quantities")]
    pub limit: Quantities,
    /// The most of its guarantee that others may borrow; all by default.
    #[schemars(with = "schema::Quantities")]
    lending_limit: Quantities,
    /// For each of its users.
    #[schemars(with = "schema::Quantities")]
    user_limit: Quantities,
    /// Amounts that count only on some nodes, or for one class of devices.
    pub flavors: Vec<Flavor>,
    #[schemars(range(min = 0, max = MAX_WEIGHT as u64), extend("exclusiveMinimum" = true))]
    weight: f64,
    /// For all pods of it and those below it, in each period.
    pub budget: Option<Budget>,
    /// For the pods of it and those below it, apart from those of services.
    time_limit: TimeLimit,
    /// Refuse pods that would go round berth.
    pub require_berth: bool,
    /// What the Policy objects in its namespaces may do. Without it, its parent's rules apply.
    policies: Option<PluginRules>,
    /// All that it has ever been given. Without it, its Tasks cost nothing.
    pub credit: Option<Decimal>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    pub name: String,
    /// Any namespace by default.
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Flavor {
    pub name: String,
    #[serde(default)]
    pub node_selector: Labels,
    /// With one, its amounts are written as `devices`.
    pub device_class: Option<String>,
    #[serde(default)]
    #[schemars(with = "schema::Quantities")]
    guaranteed: Quantities,
    #[serde(default)]
    #[schemars(with = "schema::Quantities")]
    limit: Quantities,
    #[serde(default)]
    #[schemars(with = "schema::Quantities")]
    lending_limit: Quantities,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Budget {
    pub gpu_hours: Option<Decimal>,
    /// At the prices of the catalogue.
    pub credit: Option<Decimal>,
    /// Month by default. Periods begin at midnight UTC, and weeks on Monday.
    pub period: Period,
    /// Demote by default.
    pub when_spent: WhenSpent,
}

/// Each is a time like 90m, 12h or 2d.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct TimeLimit {
    /// For a pod that has none.
    default: Option<String>,
    /// A longer limit, or none, counts as this.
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
