//! Outside knowledge that a policy declares, and what is read of it.

use std::collections::BTreeSet;

use berth_engine::{Labels, Timestamp};
use berth_objects::json::items;
use berth_objects::{API_VERSION, FieldError, READINGS, check_label, check_name, decode, duration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const MAX_FACTS: usize = 16;
const MAX_READINGS: usize = 100_000;
const MAX_TEXT_BYTES: usize = 4 << 20;
const DEFAULT_INTERVAL_MS: u64 = 15_000;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.prometheus), has(self.configMap), has(self.nodeAnnotation)].exists_one(is, is)",
    "message": "give one of prometheus, configMap and nodeAnnotation"
}]))]
pub struct Declared {
    /// The name by which the plugin finds the fact. It must be unique within the policy.
    pub name: String,
    /// Reads a number for each node or GPU from the daemon's --prometheus-url. Give exactly one of
    /// prometheus, configMap and nodeAnnotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    prometheus: Option<Query>,
    /// Reads a text for each key of a ConfigMap.
    #[serde(skip_serializing_if = "Option::is_none")]
    config_map: Option<ConfigMapName>,
    /// The key of an annotation to read, which gives a text for each node that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    node_annotation: Option<String>,
    /// How often berth reads the fact; 15s by default, and at least 1s.
    #[serde(skip_serializing_if = "Option::is_none")]
    interval: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Query {
    /// An instant query in PromQL.
    pub query: String,
    /// The label of each series that holds the node's name; `node` by default. Make it empty for a
    /// query that is not about nodes.
    #[serde(default = "node_label")]
    node_label: String,
    /// The label of each series that holds the GPU's index, for a query with a reading for each
    /// GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu_label: Option<String>,
}

fn node_label() -> String {
    "node".into()
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConfigMapName {
    /// The ConfigMap's namespace. A ClusterPolicy must give it, and a Policy can read only its own
    /// namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    /// The ConfigMap's name.
    name: String,
}

/// Policies that declare the same one share its readings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Source {
    Prometheus(Query),
    ConfigMap { namespace: String, name: String },
    NodeAnnotation(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FactKind {
    Prometheus,
    ConfigMap,
    NodeAnnotation,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum About {
    Named(String),
    Node(String),
    Gpu(String, u32),
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Datum {
    Number(f64),
    Text(String),
}

pub type Readings = Vec<(About, Datum)>;

impl Source {
    pub fn kind(&self) -> FactKind {
        match self {
            Self::Prometheus(_) => FactKind::Prometheus,
            Self::ConfigMap { .. } => FactKind::ConfigMap,
            Self::NodeAnnotation(_) => FactKind::NodeAnnotation,
        }
    }
}

impl Declared {
    /// `own` is the namespace of a team's policy.
    pub fn source(&self, own: Option<&str>) -> Source {
        match (&self.prometheus, &self.config_map) {
            (Some(query), _) => Source::Prometheus(query.clone()),
            (_, Some(ConfigMapName { namespace, name })) => Source::ConfigMap {
                namespace: own.or(namespace.as_deref()).unwrap_or_default().into(),
                name: name.clone(),
            },
            _ => Source::NodeAnnotation(self.node_annotation.clone().unwrap_or_default()),
        }
    }

    pub fn interval_ms(&self) -> u64 {
        self.interval.as_deref().and_then(|text| duration(text).ok()).unwrap_or(DEFAULT_INTERVAL_MS)
    }
}

pub(crate) fn check(all: &[Declared], path: &str, own: Option<&str>) -> Result<(), FieldError> {
    let mut names = BTreeSet::new();
    all.iter().enumerate().try_for_each(|(at, fact)| {
        let path = format!("{path}[{at}]");
        let wrong = |problem: &str| Err(FieldError::new(&path, problem));
        let given =
            [fact.prometheus.is_some(), fact.config_map.is_some(), fact.node_annotation.is_some()];
        match &fact.config_map {
            _ if at >= MAX_FACTS => wrong(&format!("a policy has {MAX_FACTS} facts at most")),
            _ if !names.insert(&fact.name) => wrong("two facts have this name"),
            _ if given.iter().filter(|is| **is).count() != 1 => {
                wrong("give one of prometheus, configMap and nodeAnnotation")
            }
            _ if fact.interval.iter().any(|text| duration(text).unwrap_or(0) < 1000) => {
                wrong("write an interval of at least 1s, like 30s or 5m")
            }
            None => Ok(()),
            Some(ConfigMapName { namespace, name }) => match (namespace.as_deref(), own) {
                (None, None) => wrong("a ClusterPolicy must give the ConfigMap's namespace"),
                (Some(named), Some(own)) if named != own => {
                    wrong("a Policy reads only ConfigMaps of its own namespace")
                }
                (named, _) => check_name(&path, name)
                    .and(named.map_or(Ok(()), |named| check_label(&path, named))),
            },
        }
    })
}

pub fn within_limits(readings: Readings) -> Result<Readings, String> {
    let bytes = readings
        .iter()
        .map(|(_, datum)| if let Datum::Text(text) = datum { text.len() } else { 0 });
    if readings.len() <= MAX_READINGS && bytes.sum::<usize>() <= MAX_TEXT_BYTES {
        Ok(readings)
    } else {
        Err(format!("it has over {MAX_READINGS} readings or {} MiB of text", MAX_TEXT_BYTES >> 20))
    }
}

pub fn of_config_map(object: &Value) -> Result<Readings, FieldError> {
    let data: Option<Labels> = decode(&object["data"]).map_err(|error| error.under("data"))?;
    Ok(data
        .into_iter()
        .flatten()
        .map(|(key, text)| (About::Named(key), Datum::Text(text)))
        .collect())
}

pub fn of_annotations<'a>(
    key: &str,
    nodes: impl IntoIterator<Item = (&'a String, &'a Labels)>,
) -> Readings {
    nodes
        .into_iter()
        .filter_map(|(node, all)| {
            Some((About::Node(node.clone()), Datum::Text(all.get(key)?.clone())))
        })
        .collect()
}

impl Query {
    /// Says what is wrong if no reading is about a known node. A scalar is not meant to be, and
    /// neither is the result of a query whose `nodeLabel` is empty.
    pub fn node_mismatch(
        &self,
        readings: &Readings,
        is_known_node: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let label = &self.node_label;
        let is_as_meant = |(about, _): &(About, Datum)| match about {
            About::Named(labels) => labels.is_empty(),
            About::Node(node) | About::Gpu(node, _) => is_known_node(node),
        };
        if label.is_empty() || readings.iter().any(is_as_meant) {
            return None;
        }
        let advice = "set nodeLabel to a label that holds the node's name";
        Some(match readings.first() {
            None => "its query gives no series".into(),
            Some((About::Named(_), _)) => format!("no series has the label {label:?}; {advice}"),
            Some((About::Node(node) | About::Gpu(node, _), _)) => {
                let example = format!("{node:.100}");
                format!("the label {label:?} has values like {example:?}; {advice}")
            }
        })
    }

    /// From the `result` of an instant query. A series without the node's label is named by its labels.
    pub fn readings(&self, result: &Value) -> Result<Readings, String> {
        let number = |pair: &Value| {
            pair[1]
                .as_str()?
                .parse()
                .ok()
                .filter(|value: &f64| value.is_finite())
                .map(Datum::Number)
        };
        if result[0].is_number() {
            return Ok(Vec::from_iter(
                number(result).map(|value| (About::Named(String::new()), value)),
            ));
        }
        if result[0]["values"].is_array() {
            return Err("the query gives a range; it must give one value for each series".into());
        }
        let reading = |series: &Value| {
            let label = |key: &str| series["metric"][key].as_str().map(String::from);
            let gpu =
                self.gpu_label.as_deref().and_then(label).and_then(|index| index.parse().ok());
            let about = match (label(&self.node_label), gpu) {
                (Some(node), Some(gpu)) => About::Gpu(node, gpu),
                (Some(node), None) => About::Node(node),
                (None, _) => About::Named(series["metric"].to_string()),
            };
            Some((about, number(&series["value"])?))
        };
        let mut all = Vec::from_iter(items(result).filter_map(reading));
        all.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(all)
    }
}

/// `Readings`, a kind for files only: what a fact of this name reads, from each time on.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sample {
    /// In seconds.
    #[serde(default)]
    at: f64,
    node: Option<String>,
    gpu: Option<u32>,
    key: Option<String>,
    value: Datum,
}

impl Sample {
    pub fn are_in(object: &Value) -> bool {
        object["apiVersion"] == API_VERSION && object["kind"] == READINGS
    }

    pub fn timed(self) -> (Timestamp, (About, Datum)) {
        let about = match (self.node, self.gpu) {
            (Some(node), Some(gpu)) => About::Gpu(node, gpu),
            (Some(node), None) => About::Node(node),
            (None, _) => About::Named(self.key.unwrap_or_default()),
        };
        ((self.at * 1000.0) as u64, (about, self.value))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mismatch(node_label: &str, result: &Value) -> Option<String> {
        let query = Query { query: "load".into(), node_label: node_label.into(), gpu_label: None };
        query.node_mismatch(&query.readings(result).unwrap(), |node| node == "a")
    }

    #[test]
    fn a_result_must_name_a_known_node_unless_it_is_not_meant_to() {
        let result = json!([
            {"metric": {"host": "a", "instance": "192.0.2.1:9100"}, "value": [0, "1"]},
            {"metric": {"host": "gone", "instance": "192.0.2.2:9100"}, "value": [0, "1"]},
        ]);
        assert_eq!(mismatch("host", &result), None);
        assert_eq!(mismatch("", &result), None);
        assert_eq!(mismatch("node", &json!([0, "1"])), None);
        assert!(mismatch("node", &result).unwrap().contains(r#"no series has the label "node""#));
        assert!(mismatch("instance", &result).unwrap().contains("192.0.2.1:9100"));
        assert_eq!(mismatch("node", &json!([])).unwrap(), "its query gives no series");
    }
}
