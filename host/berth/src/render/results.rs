//! Runs with their parameters and results, as a table.

use berth_tasks::results::{ResultRow, columns};
use serde_json::Value;

use super::duration;
use super::jobs::or_dash;

/// A float's last digits are noise, and make a table hard to compare.
const SIGNIFICANT_DIGITS: usize = 6;

fn cell(value: Option<&Value>, wide: bool) -> String {
    match value {
        None | Some(Value::Null) => "-".into(),
        Some(Value::String(text)) => or_dash(text),
        Some(Value::Number(number)) if number.is_f64() && !wide => {
            let rounded = format!("{:.*e}", SIGNIFICANT_DIGITS - 1, number.as_f64().unwrap_or(0.0));
            rounded.parse::<Value>().unwrap_or_default().to_string()
        }
        Some(other) => or_dash(&other.to_string()),
    }
}

pub fn results(runs: &[ResultRow], wide: bool) -> Vec<String> {
    let (parameters, fields) = columns(runs);
    let has_messages = runs.iter().any(|run| !run.message.is_empty());
    let mut header = vec!["TASK".to_owned(), "PHASE".to_owned()];
    header.extend(parameters.iter().chain(&fields).map(|name| or_dash(name)));
    header.push("DURATION".into());
    header.extend(has_messages.then(|| "MESSAGE".into()));
    let row = |run: &ResultRow| {
        let reported = run.fields();
        let mut cells = vec![run.task.clone(), run.phase.to_string()];
        cells.extend(parameters.iter().map(|name| cell(run.parameters.get(name), wide)));
        cells.extend(fields.iter().map(|name| cell(reported.get(name).copied(), wide)));
        cells.push(if run.phase.is_final() {
            duration(run.duration_ms / 1000)
        } else {
            "-".into()
        });
        cells.extend(has_messages.then(|| or_dash(&run.message)));
        cells.join("\t")
    };
    [header.join("\t")].into_iter().chain(runs.iter().map(row)).collect()
}
