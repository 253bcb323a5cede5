//! The difference that a patch made, in lines that show no secret.

use serde_json::Value;

/// Each line repeats its path, so without these a small patch could give gigabytes of lines.
const MAX_LINES: usize = 1000;
const MAX_PATH_CHARS: usize = 300;
const MAX_VALUE_CHARS: usize = 200;
/// Finding counterparts takes time with the square of a list's length.
const MAX_COMPARED_ITEMS: usize = 1000;

/// The values in and below these fields may be credentials.
const PRIVATE_FIELDS: [&str; 7] =
    ["annotations", "args", "binaryData", "command", "data", "env", "stringData"];

pub(crate) fn describe(before: &Value, after: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    compare(&Place::default(), before, after, &mut lines);
    lines
}

#[derive(Default)]
struct Place {
    path: String,
    is_private: bool,
}

impl Place {
    fn field(&self, name: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self {
            path: format!("{:.MAX_PATH_CHARS$}{dot}{name:.MAX_PATH_CHARS$}", self.path),
            is_private: self.is_private || PRIVATE_FIELDS.contains(&name),
        }
    }

    /// An item goes by its name where it has one, since other webhooks may move it.
    fn item(&self, at: usize, item: &Value) -> Self {
        let key = item["name"].as_str().map_or(at.to_string(), String::from);
        Self {
            path: format!("{:.MAX_PATH_CHARS$}[{key:.MAX_PATH_CHARS$}]", self.path),
            is_private: self.is_private,
        }
    }

    fn shown(&self, value: &Value) -> Option<String> {
        let text = match value {
            Value::Array(_) | Value::Object(_) | Value::Null => return None,
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        (!self.is_private && text.chars().count() <= MAX_VALUE_CHARS).then_some(text)
    }
}

fn compare(place: &Place, before: &Value, after: &Value, lines: &mut Vec<String>) {
    let path = &place.path;
    match (before, after) {
        _ if lines.len() >= MAX_LINES || before == after => {}
        (_, Value::Null) => lines.push(format!("removed {path}")),
        (Value::Object(_) | Value::Null, Value::Object(fields))
            if !(before.is_null() && fields.is_empty()) =>
        {
            let gone = before.as_object().into_iter().flat_map(|old| old.keys());
            for name in fields.keys().chain(gone.filter(|name| !fields.contains_key(*name))) {
                compare(&place.field(name), &before[name], &after[name], lines);
            }
        }
        (Value::Null, Value::Array(new)) if !new.is_empty() => {
            compare_lists(place, &[], new, lines)
        }
        (Value::Array(old), Value::Array(new)) => compare_lists(place, old, new, lines),
        _ => lines.push(match (place.shown(before), place.shown(after)) {
            (Some(old), Some(new)) => format!("set {path} to {new} (was {old})"),
            (None, Some(new)) => format!("set {path} to {new}"),
            _ => format!("set {path}"),
        }),
    }
}

fn compare_lists(place: &Place, old: &[Value], new: &[Value], lines: &mut Vec<String>) {
    let first = lines.len();
    let counterpart = |item: &Value, others: &[Value]| {
        let is_namesake = |other: &Value| item["name"].is_string() && other["name"] == item["name"];
        others
            .iter()
            .position(|other| other == item)
            .or_else(|| others.iter().position(is_namesake))
    };
    if old.len().max(new.len()) <= MAX_COMPARED_ITEMS {
        for (at, item) in
            old.iter().enumerate().filter(|(_, item)| counterpart(item, new).is_none())
        {
            lines.push(format!("removed {}", place.item(at, item).path));
        }
        for (at, item) in new.iter().enumerate() {
            match counterpart(item, old) {
                Some(earlier) => compare(&place.item(at, item), &old[earlier], item, lines),
                None => lines.push(format!("added {}", place.item(at, item).path)),
            }
        }
    }
    if lines.len() == first {
        lines.push(format!("rearranged {}", place.path));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_key_over_many_fields_gives_few_short_lines() {
        let fields = Value::from_iter((0..5000).map(|number| (number.to_string(), 1)));
        let lines = describe(&json!({}), &json!({"k".repeat(100_000): fields}));
        assert_eq!(lines.len(), MAX_LINES);
        assert!(lines.iter().all(|line| line.len() < 2 * MAX_PATH_CHARS));
    }

    #[test]
    fn each_change_has_a_line_and_no_line_has_a_variables_value() {
        let pod = |image: &str, token: &str| json!({"name": "app", "image": image, "env": [{"name": "TOKEN", "value": token}]});
        let before = json!({"spec": {"containers": [pod("a:1", "old")], "hostPID": true}});
        let after = json!({"spec": {"containers": [{"name": "first"}, pod("b:1", "new")], "priorityClassName": "low"}});
        assert_eq!(
            describe(&before, &after),
            [
                "added spec.containers[first]",
                "set spec.containers[app].env[TOKEN].value",
                "set spec.containers[app].image to b:1 (was a:1)",
                "set spec.priorityClassName to low",
                "removed spec.hostPID",
            ]
        );
        assert_eq!(describe(&json!({"a": [1, 2]}), &json!({"a": [2, 1]})), ["rearranged a"]);
    }
}
