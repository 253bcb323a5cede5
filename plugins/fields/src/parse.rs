//! Turns a piece of an object into an [`Edit`]. Each error begins with its path in the settings.

use serde_json::{Map, Value};

use crate::edit::{Edit, Mode};
use crate::lists::{Key, List};
use crate::slips;

/// `$patch: delete` removes a field or an item, as it does in a strategic merge patch. Unlike a null,
/// it is not lost on its way through `kubectl apply`.
const DIRECTIVE: &str = "$patch";

pub fn fields(path: &str, piece: &Map<String, Value>, mode: Mode) -> Result<Edit, String> {
    let mut edits = Vec::new();
    for (name, value) in piece {
        let path = format!("{path}.{name}");
        if name == DIRECTIVE {
            return Err(format!("{path}: this cannot be removed; name a field inside it"));
        }
        slips::check_texts(&path, name, value)?;
        edits.push((name.clone(), field(&path, name, value, mode)?));
    }
    Ok(Edit::Fields(edits))
}

fn field(path: &str, name: &str, value: &Value, mode: Mode) -> Result<Edit, String> {
    if is_removal(path, value, mode)? {
        return Ok(Edit::Remove);
    }
    match value {
        Value::Object(piece) => fields(path, piece, mode),
        Value::Array(written) => match List::of(name, written) {
            List::Atomic => whole(path, value),
            _ if written.is_empty() => Err(format!(
                "{path}: this list is merged, so an empty one does nothing; to remove it, set it to \
                 {{{DIRECTIVE}: delete}}"
            )),
            List::Containers => containers(path, written, mode),
            List::OfWholeItems(key) => items(path, written, key, mode, whole),
            List::OfMergedItems(key) => {
                items(path, written, key, mode, |path, item| field(path, "", item, mode))
            }
        },
        _ => whole(path, value),
    }
}

fn is_removal(path: &str, value: &Value, mode: Mode) -> Result<bool, String> {
    let directive = value.get(DIRECTIVE);
    if directive.is_some_and(|directive| directive != "delete") {
        return Err(format!("{path}: the only directive is `{DIRECTIVE}: delete`"));
    }
    let is_removal = value.is_null() || directive.is_some();
    if is_removal && mode == Mode::Default {
        return Err(format!("{path}: a default needs a value; to remove this, put it under `set`"));
    }
    Ok(is_removal)
}

fn whole(path: &str, value: &Value) -> Result<Edit, String> {
    if has_removal(value) {
        return Err(format!("{path}: this is written whole, so leave out what it should not have"));
    }
    Ok(Edit::Write(value.clone()))
}

fn has_removal(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.iter().any(has_removal),
        Value::Object(fields) => fields.contains_key(DIRECTIVE) || fields.values().any(has_removal),
        _ => false,
    }
}

fn containers(path: &str, written: &[Value], mode: Mode) -> Result<Edit, String> {
    let mut edits = Vec::new();
    for (index, container) in written.iter().enumerate() {
        let path = format!("{path}[{index}]");
        let Value::Object(mut piece) = container.clone() else {
            return Err(format!(
                "{path}: write a container's fields, like {{name: app, env: [...]}}"
            ));
        };
        let name = match piece.remove("name") {
            None => None,
            Some(Value::String(name)) if name == "*" => None,
            Some(Value::String(name)) => Some(name),
            Some(_) => {
                return Err(format!(
                    "{path}.name: write text, or leave it out for every container"
                ));
            }
        };
        edits.push((name, fields(&path, &piece, mode)?));
    }
    // The first default for a field wins, and the last value that is set.
    match mode {
        Mode::Default => edits.sort_by_key(|(name, _)| name.is_none()),
        Mode::Set => edits.sort_by_key(|(name, _)| name.is_some()),
    }
    Ok(Edit::Containers(edits))
}

fn items(
    path: &str,
    written: &[Value],
    key: Key,
    mode: Mode,
    parse_item: impl Fn(&str, &Value) -> Result<Edit, String>,
) -> Result<Edit, String> {
    let mut edits: Vec<(Value, Edit)> = Vec::new();
    for (index, item) in written.iter().enumerate() {
        let path = format!("{path}[{index}]");
        key.check(item).map_err(|problem| format!("{path}: {problem}"))?;
        let mut without_directive = item.clone();
        if let Some(fields) = without_directive.as_object_mut() {
            fields.remove(DIRECTIVE);
        }
        let identity = key.identity(&without_directive);
        if edits.iter().any(|(earlier, _)| *earlier == identity) {
            return Err(format!("{path}: an earlier item is also for {identity}; keep one"));
        }
        let edit =
            if is_removal(&path, item, mode)? { Edit::Remove } else { parse_item(&path, item)? };
        edits.push((identity, edit));
    }
    Ok(Edit::Items(key, edits))
}
