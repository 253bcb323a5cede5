//! Keeps new pods off a node during its maintenance windows, and has them tried again afterwards.

mod window;

use std::collections::BTreeMap;

use berth_sdk::{Context, Fact, Facts, Needs, Node, Nodes, Place, Plugin, Pod, Score};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use self::window::Window;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    windows: Vec<Rule>,
    /// A node closes this long before its window.
    lead_minutes: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    #[serde(default)]
    node_selector: BTreeMap<String, String>,
    when: Window,
}

#[derive(Default)]
pub struct Maintenance {
    settings: Settings,
    /// Every fact holds windows, whatever its name.
    facts: BTreeMap<String, Fact>,
    /// Each distinct text of theirs, read once.
    plans: Vec<Result<Vec<Window>, String>>,
    by_id: BTreeMap<u32, usize>,
    by_name: BTreeMap<String, usize>,
    is_unread: bool,
}

impl Plugin for Maintenance {
    type Settings = Settings;

    fn new(settings: Settings) -> Result<Self, String> {
        Ok(Self { settings, ..Self::default() })
    }

    fn needs(&self) -> Needs {
        Needs {
            node_labels: self
                .settings
                .windows
                .iter()
                .flat_map(|rule| rule.node_selector.keys().cloned())
                .collect(),
            ..Needs::default()
        }
    }
}

impl Facts for Maintenance {
    fn refresh(&mut self, fact: Fact) {
        self.facts.insert(fact.name.clone(), fact);
        let (mut by_id, mut by_name) =
            (BTreeMap::<u32, String>::new(), BTreeMap::<String, String>::new());
        for fact in self.facts.values() {
            fact.of_nodes().for_each(|(id, reading)| {
                by_id.entry(id).or_default().extend([reading.text(), ";"])
            });
            fact.named().for_each(|(node, reading)| {
                by_name.entry(node.into()).or_default().extend([reading.text(), ";"])
            });
        }
        let (mut known, mut plans) = (BTreeMap::new(), Vec::new());
        let mut plan = |text: &str| {
            *known.entry(text.to_owned()).or_insert_with(|| {
                plans.push(
                    text.split([';', '\n'])
                        .filter(|each| !each.trim().is_empty())
                        .map(|each| each.to_owned().try_into())
                        .collect(),
                );
                plans.len() - 1
            })
        };
        self.by_id = by_id.into_iter().map(|(id, text)| (id, plan(&text))).collect();
        self.by_name = by_name.into_iter().map(|(node, text)| (node, plan(&text))).collect();
        (self.plans, self.is_unread) =
            (plans, self.facts.values().any(|fact| fact.read_at.is_none()));
    }
}

impl Maintenance {
    fn at(&self, now: Timestamp) -> impl FnMut(&Node) -> Score {
        let lead = SignedDuration::from_mins(self.settings.lead_minutes.into());
        let ends = Vec::from_iter(
            self.settings
                .windows
                .iter()
                .filter_map(|rule| Some((&rule.node_selector, rule.when.end_if_open(now, lead)?))),
        );
        let mut planned = BTreeMap::new();
        move |node| {
            let selected = ends.iter().filter(|(selector, _)| {
                selector.iter().all(|(key, value)| node.label(key) == Some(value))
            });
            if self.is_unread {
                return Score::refuse_until("its maintenance windows have not been read", 0);
            }
            let mut own = None;
            for at in self.by_id.get(&node.id).into_iter().chain(self.by_name.get(&node.name)) {
                match &self.plans[*at] {
                    Err(problem) => return Score::refuse(problem),
                    Ok(windows) => {
                        own = own.max(*planned.entry(*at).or_insert_with(|| {
                            windows.iter().filter_map(|each| each.end_if_open(now, lead)).max()
                        }))
                    }
                }
            }
            match selected.map(|(_, end)| *end).chain(own).max() {
                Some(end) => Score::refuse_until(
                    format!("in maintenance until {end}"),
                    end.as_millisecond() as u64,
                ),
                None => Score::of(0.0),
            }
        }
    }
}

impl Place for Maintenance {
    fn score(&self, _: &Pod, node: &Node) -> Score {
        self.at(Timestamp::now())(node)
    }

    fn scorer<'a>(
        &'a self,
        context: &Context,
        _: &'a Pod,
        _: &'a Nodes,
    ) -> impl FnMut(&Node) -> Score {
        self.at(Timestamp::from_millisecond(context.time as i64).unwrap_or(Timestamp::MAX))
    }
}

berth_sdk::export!(Maintenance: Place, Facts);
