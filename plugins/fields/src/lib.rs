//! Defaults, sets and removes fields of any object, by settings that look like a piece of it.

mod edit;
mod immutable;
mod lists;
mod parse;
#[cfg(test)]
mod properties;
mod slips;
#[cfg(test)]
mod tests;

use berth_sdk::{Mutate, ObjectOperation, ObjectReview, Patch, Plugin, pod_spec_pointers};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::edit::{Edit, Mode};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    target: Target,
    default: Map<String, Value>,
    set: Map<String, Value>,
}

/// What the settings are pieces of.
#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
enum Target {
    #[default]
    Object,
    /// Each pod or pod template in the object.
    Pod,
}

pub struct Fields {
    target: Target,
    default: Edit,
    set: Edit,
}

impl Plugin for Fields {
    type Settings = Settings;

    fn new(settings: Settings) -> Result<Self, String> {
        if settings.default.is_empty() && settings.set.is_empty() {
            return Err(
                "write `default` or `set`, like default: {spec: {priorityClassName: batch}}".into(),
            );
        }
        let target = settings.target;
        slips::check_top_level("default", &settings.default, target)?;
        slips::check_top_level("set", &settings.set, target)?;
        slips::check_for_lost_nulls(&settings.set)?;
        Ok(Self {
            target,
            default: parse::fields("default", &settings.default, Mode::Default)?,
            set: parse::fields("set", &settings.set, Mode::Set)?,
        })
    }
}

impl Fields {
    fn edit(&self, value: &mut Value) {
        // `set` goes last so that it wins. It also goes first, since it can replace a value by one
        // that has room for defaults, which a second call would otherwise fill in.
        self.set.apply(value, Mode::Set);
        self.default.apply(value, Mode::Default);
        self.set.apply(value, Mode::Set);
    }

    fn edit_pods(&self, object: &mut Value) {
        for pointer in pod_spec_pointers(object) {
            if let Some(parent) = pointer.strip_suffix("/spec") {
                if let Some(template) = object.pointer_mut(parent) {
                    self.edit(template);
                }
            } else if let Some(spec) = object.pointer_mut(&pointer) {
                // Some custom kinds hold a bare spec, which has no place for metadata.
                let mut template = json!({"spec": spec.take()});
                self.edit(&mut template);
                *spec = template["spec"].take();
            }
        }
    }
}

impl Mutate for Fields {
    fn mutate(&self, review: &ObjectReview) -> Result<Option<Patch>, String> {
        let before = review.object();
        if !before.is_object() {
            return Ok(None);
        }
        let mut after = before.clone();
        match self.target {
            Target::Object => self.edit(&mut after),
            Target::Pod => self.edit_pods(&mut after),
        }
        if review.operation == ObjectOperation::Update {
            immutable::undo_forbidden_changes(review, &before, &mut after);
        } else {
            slips::check_workload(review, &after)?;
        }
        Ok(Patch::between(&before, &after))
    }
}

berth_sdk::export!(Fields: Mutate);
