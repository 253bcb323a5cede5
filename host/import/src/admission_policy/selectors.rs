//! Label selectors, of which a policy's and its binding's must both match.

use berth_files::InputError;
use berth_objects::LabelSelector;
use berth_objects::json::items;
use serde_json::{Map, Value, json};

use crate::draft::without_empty_fields;
use crate::foreign::Foreign;

#[derive(Clone, Default)]
pub(super) struct Selector {
    labels: Map<String, Value>,
    expressions: Vec<Value>,
}

impl Selector {
    pub fn read(object: &mut Foreign, path: &str) -> Result<Self, InputError> {
        let checked: LabelSelector = object.take(path)?.unwrap_or_default();
        checked.check(&format!("spec.{path}")).map_err(|error| object.error(error))?;
        let written = json!(checked);
        Ok(Self {
            labels: written["matchLabels"].as_object().cloned().unwrap_or_default(),
            expressions: items(&written["matchExpressions"])
                .cloned()
                .map(without_empty_fields)
                .collect(),
        })
    }

    pub fn of_namespace(name: &str) -> Self {
        let labels = Map::from_iter([("kubernetes.io/metadata.name".into(), name.into())]);
        Self { labels, ..Self::default() }
    }

    pub fn and(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both.expressions.extend(other.expressions.iter().cloned());
        for (key, value) in &other.labels {
            if both.labels.entry(key).or_insert_with(|| value.clone()) != value {
                both.expressions.push(json!({"key": key, "operator": "In", "values": [value]}));
            }
        }
        both
    }

    pub fn to_json(&self) -> Value {
        without_empty_fields(
            json!({"matchLabels": self.labels, "matchExpressions": self.expressions}),
        )
    }
}
