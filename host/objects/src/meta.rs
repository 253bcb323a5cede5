//! Object metadata, the rules for names, and label selectors.

use berth_engine::{Labels, Operator, Requirement, Selector};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{DEFAULT_NAMESPACE, FieldError, decode};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub generate_name: String,
    namespace: String,
    pub uid: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    controller: bool,
}

impl Metadata {
    /// Reads an object's metadata and checks its names.
    pub fn of(object: &Value) -> Result<Self, FieldError> {
        let read = || {
            let metadata: Self = decode(&object["metadata"])?;
            if metadata.name.is_empty() && !metadata.generate_name.is_empty() {
                check_name("generateName", &format!("{}x", metadata.generate_name))?;
            } else {
                check_name("name", &metadata.name)?;
            }
            check_label("namespace", metadata.namespace())?;
            Ok(metadata)
        };
        if object["metadata"].is_null() {
            return Err(FieldError::new("metadata.name", "is required"));
        }
        read().map_err(|error: FieldError| error.under("metadata"))
    }

    pub fn namespace(&self) -> &str {
        if self.namespace.is_empty() { DEFAULT_NAMESPACE } else { &self.namespace }
    }

    /// `namespace/name`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace(), self.name)
    }

    /// Its controller, or else its first owner.
    pub fn owner(&self) -> Option<&Owner> {
        let owners = &self.owner_references;
        owners.iter().find(|owner| owner.controller).or(owners.first())
    }

    /// The name, or the prefix that it will be made from.
    pub fn name_or_prefix(&self) -> &str {
        if self.name.is_empty() { &self.generate_name } else { &self.name }
    }

    /// Empty without one.
    pub(crate) fn controller_uid(&self) -> &str {
        self.owner_references.iter().find(|owner| owner.controller).map_or("", |owner| &owner.uid)
    }

    /// `Kind/name` of what owns a pod. It stays the same across a Deployment's ReplicaSets, a
    /// CronJob's Jobs and the pods of one `generateName`.
    pub fn workload(&self) -> String {
        // A CronJob names each Job after the minute that it is for, counted from 1970.
        if let Some(owner) = self.owner()
            && let Some((cron_job, minute)) = owner.name.rsplit_once('-')
            && owner.kind == "Job"
            && minute.parse().is_ok_and(|minute: u32| (25_000_000..60_000_000).contains(&minute))
        {
            return format!("CronJob/{cron_job}");
        }
        self.own_workload()
    }

    /// As [`Self::workload`], but each Job of a CronJob is its own.
    pub fn own_workload(&self) -> String {
        let Some(owner) = self.owner() else {
            let prefix = Some(&self.generate_name).filter(|prefix| !prefix.is_empty());
            return format!("Pod/{}", prefix.unwrap_or(&self.name));
        };
        let hash = self.labels.get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
        match hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
            Some(deployment) => format!("Deployment/{deployment}"),
            None => format!("{}/{}", owner.kind, owner.name),
        }
    }

    /// Checks the syntax of label and annotation keys, and of label values.
    pub(crate) fn check_keys(&self) -> Result<(), FieldError> {
        let bad = |field: &str, text: &str| {
            let rule = "use up to 63 letters, digits, '-', '_' and '.'";
            Err(FieldError::new(
                format!("metadata.{field}"),
                format!("{text:?} is not valid; {rule}"),
            ))
        };
        for (key, value) in &self.labels {
            if !is_key(key) {
                return bad("labels", key);
            }
            if !value.is_empty() && !is_word(value) {
                return bad(&format!("labels.{key}"), value);
            }
        }
        match self.annotations.keys().find(|key| !is_key(&key.to_ascii_lowercase())) {
            Some(key) => bad("annotations", key),
            None => Ok(()),
        }
    }
}

fn is_word(text: &str) -> bool {
    text.len() <= 63 && is_bounded(text, |c| c.is_ascii_alphanumeric(), &['-', '_', '.'])
}

pub fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => check_name("", prefix).is_ok() && is_word(name),
        None => is_word(key),
    }
}

/// Whether the text starts and ends with a `plain` character, with `inner` ones allowed between.
fn is_bounded(text: &str, plain: impl Fn(char) -> bool + Copy, inner: &[char]) -> bool {
    text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || inner.contains(&c))
}

fn is_dns_word(text: &str) -> bool {
    is_bounded(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), &['-'])
}

fn check_dns(path: &str, text: &str, valid: bool, rule: &str) -> Result<(), FieldError> {
    match text {
        _ if valid => Ok(()),
        "" => Err(FieldError::new(path, "is required")),
        _ => Err(FieldError::new(path, format!("{text:?} is not a valid name; use up to {rule}"))),
    }
}

/// The rule for the names of most objects: a DNS subdomain.
pub fn check_name(path: &str, name: &str) -> Result<(), FieldError> {
    let valid = name.len() <= 253 && name.split('.').all(is_dns_word);
    check_dns(path, name, valid, "253 lower-case letters, digits, '-' and '.'")
}

/// The rule for namespaces, containers and volumes: a DNS label.
pub fn check_label(path: &str, name: &str) -> Result<(), FieldError> {
    check_dns(
        path,
        name,
        name.len() <= 63 && is_dns_word(name),
        "63 lower-case letters, digits and '-'",
    )
}

pub(crate) fn check_requirement(path: &str, requirement: &Requirement) -> Result<(), FieldError> {
    let Requirement { operator, values, .. } = requirement;
    let takes = match operator {
        Operator::In | Operator::NotIn if values.is_empty() => "at least one value",
        Operator::Exists | Operator::DoesNotExist if !values.is_empty() => "no values",
        Operator::Gt | Operator::Lt if values.len() != 1 || values[0].parse::<i64>().is_err() => {
            "one whole number"
        }
        _ => return Ok(()),
    };
    Err(FieldError::new(path, format!("the operator {operator:?} takes {takes}")))
}

/// An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: Labels,
    #[schemars(schema_with = "expressions_schema")]
    match_expressions: Vec<Requirement>,
}

/// The engine's requirements have two more operators, which only nodes' selectors take.
fn expressions_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "maxItems": 100, "items": {
        "type": "object",
        "required": ["key", "operator"],
        "properties": {
            "key": {"type": "string"},
            "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
            "values": {"type": "array", "items": {"type": "string"}},
        },
        "x-kubernetes-validations": [{
            "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "message": "In and NotIn take values; Exists and DoesNotExist take none",
        }],
    }})
}

impl LabelSelector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.matches(labels))
    }

    pub fn selector(&self) -> Selector {
        let exact = self
            .match_labels
            .iter()
            .map(|(key, value)| Requirement::one_of(key, vec![value.clone()]));
        Selector(exact.chain(self.match_expressions.iter().cloned()).collect())
    }

    /// The same conditions without the keys and values that no label can have, which the API
    /// server would refuse. `None` if that leaves nothing to match.
    pub fn valid_requirements(&self) -> Option<Vec<Requirement>> {
        let mut valid = Vec::new();
        for mut each in self.selector().0 {
            each.values.retain(|value| value.is_empty() || is_word(value));
            let takes_values = matches!(each.operator, Operator::In | Operator::NotIn);
            match each.operator {
                _ if is_key(&each.key) && takes_values != each.values.is_empty() => {
                    valid.push(each)
                }
                Operator::NotIn | Operator::DoesNotExist => {}
                _ => return None,
            }
        }
        Some(valid)
    }

    pub fn check(&self, path: &str) -> Result<(), FieldError> {
        self.match_expressions.iter().try_for_each(|each| check_requirement(path, each))
    }
}
