//! Which jobs a word finds, on the command line and in the dashboard alike.

use berth_engine::Labels;
use berth_objects::{Kind, Metadata};
use berth_task_kinds::task::task_name;
use serde_json::{Value, json};

use super::{ALIASES_ANNOTATION, Course, TaskRecord};

/// All of a job that is searched.
pub struct Searched {
    name: String,
    places: Value,
}

impl Searched {
    pub fn record(record @ TaskRecord { job, status, .. }: &TaskRecord) -> Self {
        let places =
            json!([job.kind, job.aliases, job.user, job.workflow, job.spec, status.course]);
        Self::new(record.namespace(), &job.name, &status.labels, places)
    }

    pub fn task(object: &Value) -> Self {
        let metadata = Metadata::of(object).unwrap_or_default();
        let aliases = metadata.annotations.get(ALIASES_ANNOTATION);
        let places = json!([aliases, object["spec"], Course::of(Kind::Task, object)]);
        Self::new(metadata.namespace(), &metadata.name, &metadata.labels, places)
    }

    fn new(namespace: &str, name: &str, labels: &Labels, places: Value) -> Self {
        let labels = Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}")));
        Self { name: name.into(), places: json!([format!("{namespace}/{name}"), labels, places]) }
    }

    /// In any letter case.
    pub fn has(&self, word: &str) -> bool {
        self.name == task_name(word) || holds(&self.places, &word.to_lowercase())
    }
}

/// In a value, since every job has much the same fields.
fn holds(json: &Value, word: &str) -> bool {
    match json {
        Value::String(text) => text.to_lowercase().contains(word),
        Value::Array(items) => items.iter().any(|each| holds(each, word)),
        Value::Object(fields) => fields.values().any(|each| holds(each, word)),
        _ => false,
    }
}
