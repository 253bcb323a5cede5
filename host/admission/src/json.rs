//! Edits to a pod's JSON that make what is absent and refuse what has another shape.

use serde_json::{Map, Value};

/// What is wrong with a plugin's answer.
pub(crate) type Problem = String;

const MAX_CHANGES: usize = 1000;

/// What etcd stores at most.
const MAX_OBJECT_BYTES: usize = 1536 << 10;

/// `what` is such as `a pod`.
pub(crate) fn check_size(what: &str, bytes: usize) -> Result<(), Problem> {
    match bytes {
        0..=MAX_OBJECT_BYTES => Ok(()),
        _ => Err(format!("it leaves {what} of more than {} KiB", MAX_OBJECT_BYTES >> 10)),
    }
}

pub(crate) fn check_count<T>(changes: &[T]) -> Result<(), Problem> {
    match changes.len() {
        0..=MAX_CHANGES => Ok(()),
        count => Err(format!("{count} changes, where the limit is {MAX_CHANGES}")),
    }
}

pub(crate) fn map_at<'a>(
    json: &'a mut Value,
    path: &[&str],
) -> Result<&'a mut Map<String, Value>, Problem> {
    if json.is_null() {
        *json = Map::new().into();
    }
    let map = json.as_object_mut().ok_or("a change goes through a field that is not an object")?;
    match path {
        [] => Ok(map),
        [field, rest @ ..] => map_at(map.entry(*field).or_insert(Value::Null), rest),
    }
}

pub(crate) fn list_at<'a>(
    json: &'a mut Value,
    path: &[&str],
    field: &str,
) -> Result<&'a mut Vec<Value>, Problem> {
    let list = map_at(json, path)?.entry(field).or_insert(Value::Null);
    if list.is_null() {
        *list = Value::Array(Vec::new());
    }
    list.as_array_mut().ok_or_else(|| format!("{field} is not a list"))
}

pub(crate) fn container<'a>(pod: &'a mut Value, name: &str) -> Result<&'a mut Value, Problem> {
    let lists = map_at(pod, &["spec"])?.iter_mut();
    let lists =
        lists.filter(|(field, _)| matches!(field.as_str(), "containers" | "initContainers"));
    let mut containers = lists.filter_map(|(_, list)| list.as_array_mut()).flatten();
    containers
        .find(|each| each["name"] == name)
        .ok_or_else(|| format!("there is no container {name:?}"))
}
