//! What the policies' facts read from the input.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::Timestamp;
use berth_policy_kinds::Policy;
use berth_policy_kinds::facts::{self, Declared, Readings, Sample};

use super::{Input, Skipped};

impl Input {
    /// What a fact reads from each time on. `Readings` of its name go before its own source.
    pub fn readings(
        &self,
        fact: &Declared,
        source: &facts::Source,
    ) -> Result<BTreeMap<Timestamp, Readings>, String> {
        let lasting = match (self.samples.get(&fact.name), source) {
            (Some(samples), _) => {
                let mut by_time: BTreeMap<Timestamp, Readings> = BTreeMap::new();
                samples
                    .iter()
                    .cloned()
                    .map(Sample::timed)
                    .for_each(|(at, reading)| by_time.entry(at).or_default().push(reading));
                return Ok(by_time);
            }
            (_, facts::Source::Prometheus(_)) => {
                return Err(format!(
                    "the files have no Readings named {}; Prometheus is not queried here, so add a Readings object with the fact's values",
                    fact.name
                ));
            }
            (_, facts::Source::NodeAnnotation(key)) => {
                facts::of_annotations(key, &self.node_annotations)
            }
            (_, facts::Source::ConfigMap { namespace, name }) => {
                let key = format!("{namespace}/{name}");
                let object = self
                    .config_maps
                    .get(&key)
                    .ok_or_else(|| format!("the files have no ConfigMap {key}"))?;
                facts::of_config_map(object).map_err(|error| format!("ConfigMap {key}: {error}"))?
            }
        };
        Ok([(0, lasting)].into())
    }

    pub fn named_readings(&self) -> impl Iterator<Item = &String> {
        self.samples.keys()
    }

    /// Takes what facts may read from other files too.
    pub fn add_facts(&mut self, other: Self) {
        self.config_maps.extend(other.config_maps);
        self.samples.extend(other.samples);
    }

    pub(super) fn skip_unread_config_maps(&mut self) {
        let read = BTreeSet::from_iter(self.policies.iter().flat_map(Policy::all_sources));
        let named = self.config_maps.keys().filter_map(|key| key.split_once('/'));
        let unread = named.filter(|(namespace, name)| {
            !read.contains(&facts::Source::ConfigMap {
                namespace: (*namespace).into(),
                name: (*name).into(),
            })
        });
        self.skipped.extend(unread.map(|(_, name)| Skipped {
            kind: "ConfigMap".into(),
            name: name.into(),
            reason: "no policy here reads it",
        }));
    }
}
