//! Prefers the node that has been given the fewest pods, which only its own memory can tell.

use std::collections::BTreeMap;

use berth_sdk::{
    Checkpoint, Context, Event, Fact, Facts, Node, Nodes, Observe, Place, Plugin, Pod, Review,
    Score, Validate, Verdict,
};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rota {
    /// Prefer the most instead.
    crowd: bool,
    #[serde(skip)]
    given: BTreeMap<String, u32>,
    /// Each key of a fact names a pod to turn away.
    #[serde(skip)]
    banned: Vec<String>,
}

impl Plugin for Rota {
    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        Ok(settings)
    }
}

impl Place for Rota {
    fn score(&self, pod: &Pod, node: &Node) -> Score {
        let score = 100.0 / f64::from(1 + self.given.get(&node.name).unwrap_or(&0));
        match pod.annotation("rota") {
            Some("trap") => panic!("asked to"),
            Some(_) => Score::refuse(format!("{} were given", self.given.values().sum::<u32>())),
            None => Score::of(if self.crowd { 100.0 - score } else { score }),
        }
    }
}

impl Observe for Rota {
    fn observe(&mut self, _: &Context, event: &Event, nodes: &Nodes) {
        if let Event::Placed(about) = event
            && let Some(node) = nodes.get(about.node)
        {
            *self.given.entry(node.name.clone()).or_default() += 1;
        }
    }
}

impl Checkpoint for Rota {
    fn save(&self) -> Vec<u8> {
        serde_json::to_vec(&self.given).unwrap_or_default()
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), String> {
        serde_json::from_slice(saved)
            .map(|given| self.given = given)
            .map_err(|error| error.to_string())
    }
}

impl Facts for Rota {
    fn refresh(&mut self, fact: Fact) {
        self.banned = fact.named().map(|(pod, _)| pod.into()).collect();
    }
}

impl Validate for Rota {
    fn validate(&self, review: &Review) -> Verdict {
        if self.banned.contains(&review.name) {
            Verdict::Refuse("it is banned".into())
        } else {
            Verdict::Allow
        }
    }
}

berth_sdk::export!(Rota: Place, Observe, Checkpoint, Facts, Validate);
