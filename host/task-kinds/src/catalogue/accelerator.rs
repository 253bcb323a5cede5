//! A kind of card: its shapes, how many are free, and what a Task pays for it.

use std::collections::BTreeMap;

use berth_engine::{GPU_RESOURCE, Labels, Places, Pod};
use berth_objects::{Decimal, FieldError, PodView, schema};
use berth_quantity::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Catalogue;
use crate::task::Task;

const MAX_SHAPES: usize = 32;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Accelerator {
    /// The resource by which pods request a card, such as nvidia.com/gpu. Leave it out for a shape
    /// with only CPUs.
    pub resource: Option<String>,
    /// The labels of the nodes that have this accelerator. A Task's pods get them as their node
    /// selector.
    #[serde(default)]
    node_selector: Labels,
    /// The tolerations that a Task's pods get with this accelerator.
    #[serde(default)]
    #[schemars(with = "Vec<schema::AnyObject>")]
    tolerations: Vec<Value>,
    /// The compute of one card, in trillions of operations a second; 0 by default.
    #[serde(default)]
    pub tops: Decimal,
    /// The credit that one card costs for an hour; 0 by default.
    #[serde(default)]
    pub price: Decimal,
    /// The sizes that one rank may get, each a number of cards with their CPUs and memory. Give
    /// from 1 to 32, each with a different number of cards.
    pub(super) shapes: Vec<Shape>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Shape {
    /// How many cards a rank gets. Leave it out if the Accelerator has no `resource`.
    pub cards: u32,
    /// The CPU that a rank requests with these cards, such as 8.
    #[schemars(with = "Option<schema::Quantity>")]
    cpu: Option<Quantity>,
    /// The memory that a rank requests with these cards, such as 32Gi.
    #[schemars(with = "Option<schema::Quantity>")]
    memory: Option<Quantity>,
}

/// An Accelerator's `status`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Stock {
    /// How many of these cards the nodes have.
    pub cards: u32,
    /// How many of these cards are free now.
    pub free_cards: u32,
    /// How many ranks of each shape fit on the nodes, by the shape's number of cards.
    #[schemars(with = "BTreeMap<String, PlacesSchema>")]
    pub shapes: BTreeMap<String, Places>,
}

/// Stands for the engine's [`Places`].
#[derive(JsonSchema)]
#[schemars(description = "How many ranks fit now, and if the nodes were empty.")]
#[expect(dead_code, reason = "only its schema is used")]
struct PlacesSchema {
    /// How many ranks of this shape fit now.
    now: u32,
    /// How many ranks of this shape would fit if the nodes were empty.
    capacity: u32,
}

impl Accelerator {
    pub fn parse(object: &Value) -> Result<Self, FieldError> {
        let own: Self = super::spec(object)?;
        let wrong =
            |path: &str, problem: &str| Err(FieldError::new(format!("spec.{path}"), problem));
        let mut counts = Vec::from_iter(own.shapes.iter().map(|each| each.cards));
        counts.sort_unstable();
        if !(1..=MAX_SHAPES).contains(&counts.len())
            || counts.windows(2).any(|pair| pair[0] == pair[1])
        {
            wrong(
                "shapes",
                &format!("give from 1 to {MAX_SHAPES}, each with another number of cards"),
            )
        } else if counts.iter().any(|cards| (*cards > 0) != own.resource.is_some()) {
            wrong("shapes", "each needs at least one card, or none if there is no resource")
        } else if own.resource.iter().any(|name| !name.contains('/')) {
            wrong(
                "resource",
                &format!("write the name of a device plugin's resource, such as {GPU_RESOURCE}"),
            )
        } else {
            PodView::parse(&own.pod(own.shapes[0]))
                .map(|_| own)
                .map_err(|error| FieldError::new("spec", error.problem))
        }
    }

    /// The part of a pod that asks for a shape.
    pub(super) fn pod(&self, Shape { cards, cpu, memory }: Shape) -> Value {
        let cards = BTreeMap::from_iter(
            self.resource
                .iter()
                .filter(|_| cards > 0)
                .map(|name| (name.as_str(), json!(cards.to_string()))),
        );
        let mut requests = cards.clone();
        requests.extend(
            [("cpu", cpu), ("memory", memory)]
                .into_iter()
                .filter_map(|(name, amount)| Some((name, json!(amount?)))),
        );
        let container =
            json!({"name": "main", "resources": {"requests": requests, "limits": cards}});
        json!({"spec": {"nodeSelector": self.node_selector, "tolerations": self.tolerations, "containers": [container]}})
    }

    /// `room` is asked about pods with no namespace.
    pub fn stock(&self, room: impl Fn(&Pod) -> Places) -> Stock {
        let room = |shape: Shape| {
            let pod = PodView::parse(&self.pod(shape))
                .map(|view| Pod { namespace: String::new(), ..view.to_engine(String::new(), 0) });
            pod.map(|pod| room(&pod)).unwrap_or_default()
        };
        let singles = self
            .resource
            .as_ref()
            .map(|_| room(Shape { cards: 1, ..Shape::default() }))
            .unwrap_or_default();
        Stock {
            cards: singles.capacity,
            free_cards: singles.now,
            shapes: self.shapes.iter().map(|each| (each.cards.to_string(), room(*each))).collect(),
        }
    }
}

impl Catalogue {
    /// For each resource that the pod asks for, the kind that it pays for, and thousandths of a card.
    ///
    /// That is the dearest that its `nodeSelector` names, or else the dearest that it could land on.
    pub(super) fn cards_of<'a>(&'a self, pod: &Pod) -> Vec<(&'a str, &'a Accelerator, u64)> {
        let asked = pod.affinity.selector.iter();
        let selector: Labels = asked
            .filter_map(|each| Some((each.key.clone(), each.values.first()?.clone())))
            .collect();
        let others = pod
            .requests
            .other()
            .filter(|(name, _)| *name != GPU_RESOURCE)
            .map(|(name, cards)| (name, cards.saturating_mul(1000)));
        let kind = |(resource, milli): (&str, u64)| {
            let kinds = self
                .accelerators
                .iter()
                .filter(|(_, own)| milli > 0 && own.resource.as_deref() == Some(resource));
            let (name, own) = kinds.max_by_key(|(_, own)| {
                let mut labels = own.node_selector.iter();
                let is_named = labels.clone().all(|(key, value)| selector.get(key) == Some(value));
                (
                    is_named,
                    labels.all(|(key, value)| selector.get(key).is_none_or(|asked| asked == value)),
                    own.price,
                )
            })?;
            Some((name.as_str(), own, milli))
        };
        others.chain([(GPU_RESOURCE, pod.gpus.total_milli())]).filter_map(kind).collect()
    }

    /// Of one card for an hour, on a node with these labels. The kind with the most labels counts.
    pub fn price_on(&self, resource: &str, node_labels: &Labels) -> Decimal {
        let kinds = self.accelerators.values().filter(|own| {
            own.resource.as_deref() == Some(resource)
                && own.node_selector.iter().all(|(key, value)| node_labels.get(key) == Some(value))
        });
        kinds.map(|own| (own.node_selector.len(), own.price)).max().unwrap_or_default().1
    }

    /// Of an hour of all its ranks. `accelerator` is the one that was chosen for it, if any.
    pub fn price(&self, task: &Task, accelerator: Option<&str>) -> Decimal {
        let of_like = |(pod, count): (Pod, u32)| {
            self.price_of_pod(task, &pod, accelerator).scaled(count.into(), 1)
        };
        task.distinct_pods().map(of_like).fold(Decimal::ZERO, |sum, each| sum + each)
    }

    pub fn price_of_a_worker(&self, task: &Task, accelerator: Option<&str>) -> Decimal {
        let worker = task.distinct_pods().next_back();
        worker.map_or(Decimal::ZERO, |(pod, _)| self.price_of_pod(task, &pod, accelerator))
    }

    fn price_of_pod(&self, task: &Task, pod: &Pod, accelerator: Option<&str>) -> Decimal {
        let role = task.spec.roles.get(pod.role());
        let has_its_shape = role.is_none_or(|own| own.template.is_null());
        let chosen =
            accelerator.filter(|_| has_its_shape).and_then(|name| self.accelerators.get(name));
        let base =
            chosen.filter(|own| own.resource.is_none()).map_or(Decimal::ZERO, |own| own.price);
        let cards = self.cards_of(pod);
        cards.iter().fold(base, |sum, (_, own, milli)| sum + own.price.scaled(*milli, 1000))
    }
}
