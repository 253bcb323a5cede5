//! What Tasks report: one rank's result, and the results of many runs side by side.

mod written;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use berth_objects::decode;
use berth_task_kinds::task::{Element, Parameters, Phase, Task};
use serde::Serialize;
use serde_json::Value;

pub(crate) use self::written::parse;
use crate::history::Course;

/// The message of an element whose result has no room in its array's status.
pub const REPORT_LEFT_OUT: &str = "only its own Task has its report";

/// A Task, or an element of an array. It is a public interface.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResultRow {
    pub task: String,
    pub index: Option<u32>,
    pub phase: Phase,
    pub parameters: Parameters,
    /// Of its rank 0.
    pub result: Option<Value>,
    pub duration_ms: u64,
    pub message: String,
}

/// Numbers come before texts.
#[derive(PartialEq, PartialOrd)]
enum SortKey {
    Number(f64),
    Text(String),
}

impl SortKey {
    /// `None` for NaN too, which is no more the best than a result that is missing.
    fn of(value: &Value) -> Option<Self> {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        match text.parse::<f64>() {
            _ if value.is_null() => None,
            Ok(number) => number.is_finite().then_some(Self::Number(number)),
            Err(_) => Some(Self::Text(text)),
        }
    }
}

impl ResultRow {
    /// One for each element of an array, or else the Task itself.
    pub fn all_of(name: &str, spec: &Value, course: Course) -> Vec<Self> {
        let shared: Parameters = decode(&spec["parameters"]).unwrap_or_default();
        if course.elements.is_empty() {
            let message = match course.phase {
                Phase::Succeeded => {
                    course.ranks.first().and_then(|own| own.message.as_deref()).unwrap_or("")
                }
                _ => &course.message,
            };
            return vec![Self {
                task: name.into(),
                index: None,
                phase: course.phase,
                parameters: shared,
                result: course.ranks.first().and_then(|master| master.result.clone()),
                duration_ms: course.duration_ms,
                message: message.into(),
            }];
        }
        let array = Task { name: name.into(), ..Task::default() };
        let run = |Element { index, parameters, phase, duration_ms, result, message, .. }| Self {
            task: array.element_name(index),
            index: Some(index),
            phase,
            parameters: shared.clone().into_iter().chain(parameters).collect(),
            result,
            duration_ms,
            message,
        };
        course.elements.into_iter().map(run).collect()
    }

    /// Its result's values, by paths such as `test.loss`. A bare value is `result`.
    pub fn fields(&self) -> BTreeMap<String, &Value> {
        fn add<'a>(all: &mut BTreeMap<String, &'a Value>, path: Option<String>, value: &'a Value) {
            let Value::Object(fields) = value else {
                all.insert(path.unwrap_or("result".into()), value);
                return;
            };
            for (name, inner) in fields {
                let path = path.as_ref().map_or(name.clone(), |outer| format!("{outer}.{name}"));
                add(all, Some(path), inner);
            }
        }
        let mut all = BTreeMap::new();
        self.result.iter().for_each(|result| add(&mut all, None, result));
        all
    }

    fn sort_key(&self, column: &str) -> Option<SortKey> {
        if let Some(value) = self.fields().get(column).copied().or(self.parameters.get(column)) {
            return SortKey::of(value);
        }
        match column {
            "TASK" => Some(SortKey::Text(self.task.clone())),
            "PHASE" => Some(SortKey::Text(self.phase.to_string())),
            "DURATION" => self.phase.is_final().then_some(SortKey::Number(self.duration_ms as f64)),
            _ => None,
        }
    }
}

/// The names of all parameters, and of all results' fields.
pub fn columns(runs: &[ResultRow]) -> (BTreeSet<String>, BTreeSet<String>) {
    let parameters = runs.iter().flat_map(|run| run.parameters.keys().cloned());
    (parameters.collect(), runs.iter().flat_map(|run| run.fields().into_keys()).collect())
}

/// Runs without a value come last either way. An error names the columns that there are.
pub fn sort(runs: &mut Vec<ResultRow>, column: &str, is_descending: bool) -> Result<(), String> {
    let (parameters, fields) = columns(runs);
    let usual = ["TASK", "PHASE", "DURATION"].map(String::from);
    let known = Vec::from_iter(fields.into_iter().chain(parameters).chain(usual));
    let exact = known.iter().find(|name| *name == column);
    let Some(column) = exact.or(known.iter().find(|name| name.eq_ignore_ascii_case(column))) else {
        return Err(format!("no run has reported {column}; the columns are {}", known.join(", ")));
    };
    let mut keyed = Vec::from_iter(runs.drain(..).map(|run| (run.sort_key(column), run)));
    keyed.sort_by(|(one, _), (other, _)| match (one, other) {
        (Some(one), Some(other)) => {
            let order = one.partial_cmp(other).unwrap_or(Ordering::Equal);
            let are_alike = std::mem::discriminant(one) == std::mem::discriminant(other);
            if is_descending && are_alike { order.reverse() } else { order }
        }
        _ => other.is_some().cmp(&one.is_some()),
    });
    runs.extend(keyed.into_iter().map(|(_, run)| run));
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_sort_as_numbers_and_a_run_that_diverged_or_failed_is_never_the_best() {
        let losses = [
            json!("NaN"),
            json!(10),
            json!(null),
            json!(9.5),
            json!("-Infinity"),
            json!("diverged"),
        ];
        let element = |(index, loss): (u32, Value)| Element {
            index,
            parameters: [("rate".into(), format!("1e-{index}").into())].into(),
            result: Some(json!({"test": {"loss": loss}})),
            ..Element::default()
        };
        let course =
            Course { elements: (0..).zip(losses).map(element).collect(), ..Course::default() };
        let sorted = |column, is_descending| {
            let mut runs = ResultRow::all_of("t", &Value::Null, course.clone());
            sort(&mut runs, column, is_descending)
                .map(|()| Vec::from_iter(runs.iter().flat_map(|run| run.index)))
        };
        assert_eq!(sorted("test.loss", false).unwrap(), [3, 1, 5, 0, 2, 4]);
        assert_eq!(sorted("TEST.LOSS", true).unwrap(), [1, 3, 5, 0, 2, 4]);
        assert_eq!(sorted("rate", false).unwrap(), [5, 4, 3, 2, 1, 0]);
        assert!(sorted("loss", false).unwrap_err().contains("the columns are test.loss, rate"));
    }
}
