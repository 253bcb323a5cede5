//! Prefers the nodes that cache a pod's datasets, and then those near them.

use std::collections::BTreeSet;

use berth_sdk::{Context, Fact, Facts, Needs, Node, Nodes, Place, Plugin, Pod, Score};
use serde::Deserialize;

const FACT: &str = "datasets";
const ANNOTATION: &str = "berth.dev/datasets";

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Node labels, from the nearest to the widest.
    near: Vec<String>,
    /// Whether to wait for a node that has them all.
    required: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { near: vec!["topology.kubernetes.io/zone".into()], required: false }
    }
}

pub struct DataLocality {
    settings: Settings,
    /// A dataset and a node that has it: by id from annotations, and by name from a ConfigMap.
    by_id: BTreeSet<(String, u32)>,
    by_name: BTreeSet<(String, String)>,
}

fn names(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c.is_whitespace() || c == ',' || c == ';').filter(|name| !name.is_empty())
}

impl Plugin for DataLocality {
    type Settings = Settings;

    fn new(settings: Settings) -> Result<Self, String> {
        Ok(Self { settings, by_id: BTreeSet::new(), by_name: BTreeSet::new() })
    }

    fn needs(&self) -> Needs {
        Needs {
            node_labels: self.settings.near.clone(),
            facts: vec![FACT.into()],
            ..Needs::default()
        }
    }
}

impl Facts for DataLocality {
    fn refresh(&mut self, fact: Fact) {
        if fact.name == FACT {
            self.by_id = fact
                .of_nodes()
                .flat_map(|(id, list)| names(list.text()).map(move |dataset| (dataset.into(), id)))
                .collect();
            self.by_name = fact
                .named()
                .flat_map(|(dataset, list)| {
                    names(list.text()).map(|node| (dataset.into(), node.into()))
                })
                .collect();
        }
    }
}

/// Where one dataset is.
struct Copies<'a> {
    dataset: &'a str,
    nodes: BTreeSet<u32>,
    /// The index of a label in `near`, with its value on one of those nodes.
    places: BTreeSet<(usize, &'a str)>,
}

impl DataLocality {
    fn copies<'a>(&self, dataset: &'a str, nodes: &'a Nodes) -> Copies<'a> {
        let own = || dataset.to_owned();
        let mut ids = BTreeSet::from_iter(
            self.by_id.range((own(), 0)..=(own(), u32::MAX)).map(|(_, id)| *id),
        );
        let named =
            self.by_name.range((own(), String::new())..).take_while(|(each, _)| each == dataset);
        let named = BTreeSet::from_iter(named.map(|(_, node)| node));
        ids.extend(nodes.iter().filter(|node| named.contains(&node.name)).map(|node| node.id));
        let places =
            ids.iter().filter_map(|id| nodes.get(*id)).flat_map(|node| self.places(node)).collect();
        Copies { dataset, nodes: ids, places }
    }

    fn places<'a>(&self, node: &'a Node) -> impl Iterator<Item = (usize, &'a str)> {
        self.settings
            .near
            .iter()
            .enumerate()
            .filter_map(|(level, key)| Some((level, node.label(key)?)))
    }

    fn judge(&self, wanted: &[Copies], node: &Node) -> Score {
        let mut sum = 0.0;
        for copies in wanted {
            sum += match copies.nodes.contains(&node.id) {
                true => 100.0,
                false if self.settings.required => {
                    return Score::refuse(format!("it does not cache {}", copies.dataset));
                }
                false => self
                    .places(node)
                    .find(|place| copies.places.contains(place))
                    .map_or(0.0, |(level, _)| 50.0 / (level + 1) as f64),
            };
        }
        Score::of(sum / wanted.len().max(1) as f64)
    }
}

impl Place for DataLocality {
    fn score(&self, _: &Pod, node: &Node) -> Score {
        self.judge(&[], node)
    }

    fn scorer<'a>(
        &'a self,
        _: &Context,
        pod: &'a Pod,
        nodes: &'a Nodes,
    ) -> impl FnMut(&Node) -> Score {
        let wanted = Vec::from_iter(
            names(pod.annotation(ANNOTATION).unwrap_or_default())
                .map(|dataset| self.copies(dataset, nodes)),
        );
        move |node| self.judge(&wanted, node)
    }
}

berth_sdk::export!(DataLocality: Place, Facts);
