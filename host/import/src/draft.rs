//! A Tenant that is being put together.

use berth_engine::{Amounts, Labels};
use berth_objects::{API_VERSION, Kind, written_amounts};
use serde_json::{Value, json};

use crate::foreign::Foreign;

/// berth needs a weight above 0.
const LEAST_WEIGHT: f64 = 0.001;

#[derive(Default)]
pub(crate) struct Draft {
    /// The object that it comes from.
    pub place: String,
    pub name: String,
    pub parent: Option<String>,
    /// Each one's name, and its namespace if it has one.
    pub queues: Vec<(String, Option<String>)>,
    pub node_selector: Labels,
    pub quota: Quota,
    pub flavors: Vec<Flavor>,
    pub weight: Option<f64>,
}

#[derive(Default)]
pub(crate) struct Flavor {
    pub name: String,
    pub node_selector: Labels,
    pub quota: Quota,
}

#[derive(Default)]
pub(crate) struct Quota {
    pub guaranteed: Amounts,
    pub limit: Amounts,
    pub lending_limit: Amounts,
}

impl Quota {
    fn write_to(&self, object: &mut Value) {
        let within_limit = |(name, amount): (_, u128)| {
            (name, self.limit.stated(name).map_or(amount, |limit| amount.min(limit)))
        };
        let guaranteed = self.guaranteed.iter().map(within_limit).collect();
        object["guaranteed"] = json!(written_amounts(&guaranteed));
        object["limit"] = json!(written_amounts(&self.limit));
        object["lendingLimit"] = json!(written_amounts(&self.lending_limit));
    }
}

pub(crate) fn without_empty_fields(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, own| ![Value::Null, json!({}), json!([])].contains(own));
    }
    object
}

impl Draft {
    pub fn of(object: &Foreign) -> Self {
        Self { place: object.place.clone(), name: object.name.clone(), ..Self::default() }
    }

    /// For a queue that workloads name from any namespace.
    pub fn of_queue(object: &Foreign) -> Self {
        Self { queues: vec![(object.name.clone(), None)], ..Self::of(object) }
    }

    pub fn to_object(&self) -> Value {
        let queues = self.queues.iter().map(|(name, namespace)| {
            without_empty_fields(json!({"name": name, "namespace": namespace}))
        });
        let flavors = self.flavors.iter().map(|Flavor { name, node_selector, quota }| {
            let mut flavor = json!({"name": name, "nodeSelector": node_selector});
            quota.write_to(&mut flavor);
            without_empty_fields(flavor)
        });
        let mut spec = json!({
            "parent": self.parent,
            "queues": Value::from_iter(queues),
            "nodeSelector": self.node_selector,
            "flavors": Value::from_iter(flavors),
            "weight": self.weight.filter(|own| *own != 1.0).map(|own| own.max(LEAST_WEIGHT)),
        });
        self.quota.write_to(&mut spec);
        json!({
            "apiVersion": API_VERSION,
            "kind": Kind::Tenant.name(),
            "metadata": {"name": self.name},
            "spec": without_empty_fields(spec),
        })
    }
}
