//! What the settings ask of one value, and how that is carried out. Null stands for a missing value.

use serde_json::{Map, Value};

use crate::lists::Key;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Fills in what is missing.
    Default,
    /// Overrides and removes.
    Set,
}

pub enum Edit {
    Remove,
    /// A value that is written whole or not at all.
    Write(Value),
    Fields(Vec<(String, Edit)>),
    /// Changes to the containers that are there. `None` stands for every one. They are in the order
    /// that lets a change by name win.
    Containers(Vec<(Option<String>, Edit)>),
    /// Changes to the items of a list, each with its identity by the key.
    Items(Key, Vec<(Value, Edit)>),
}

impl Edit {
    pub fn apply(&self, value: &mut Value, mode: Mode) {
        let may_replace = mode == Mode::Set || value.is_null();
        match (self, value) {
            (Self::Remove, value) => *value = Value::Null,
            (Self::Write(new), value) if may_replace => *value = new.clone(),
            (Self::Containers(edits), Value::Array(containers)) => {
                apply_to_containers(edits, containers, mode);
            }
            (Self::Fields(edits), Value::Object(fields)) => apply_to_fields(edits, fields, mode),
            (Self::Fields(edits), value) if may_replace => {
                let mut fields = Map::new();
                apply_to_fields(edits, &mut fields, mode);
                // A removal creates no parents, but a `{}` in the settings is meant.
                if !fields.is_empty() || edits.is_empty() {
                    *value = fields.into();
                }
            }
            (Self::Items(key, edits), Value::Array(items)) => {
                apply_to_items(*key, edits, items, mode);
            }
            (Self::Items(key, edits), value) if may_replace => {
                let mut items = Vec::new();
                apply_to_items(*key, edits, &mut items, mode);
                if !items.is_empty() {
                    *value = items.into();
                }
            }
            _ => {}
        }
    }
}

fn apply_to_fields(edits: &[(String, Edit)], fields: &mut Map<String, Value>, mode: Mode) {
    for (name, edit) in edits {
        let mut value = fields.remove(name).unwrap_or_default();
        // Charts often write this for no class. On a cluster, the API server has dropped it by now.
        if name == "priorityClassName" && value == "" {
            value = Value::Null;
        }
        edit.apply(&mut value, mode);
        if !value.is_null() {
            fields.insert(name.clone(), value);
        }
    }
}

fn apply_to_containers(edits: &[(Option<String>, Edit)], containers: &mut [Value], mode: Mode) {
    for container in containers.iter_mut().filter(|container| container.is_object()) {
        for (name, edit) in edits {
            if name.as_ref().is_none_or(|name| container["name"] == *name) {
                edit.apply(container, mode);
            }
        }
    }
}

fn apply_to_items(key: Key, edits: &[(Value, Edit)], items: &mut Vec<Value>, mode: Mode) {
    for (identity, edit) in edits {
        let mut is_present = false;
        for item in items.iter_mut().filter(|item| key.identity(item) == *identity) {
            is_present = true;
            edit.apply(item, mode);
        }
        if !is_present {
            let mut item = Value::Null;
            edit.apply(&mut item, mode);
            items.push(item);
        }
        items.retain(|item| !item.is_null());
    }
}
