//! Points the images in any object at the mirrors of their registries.

mod location;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use berth_sdk::{Mutate, ObjectReview, Patch, Plugin, image_pointers};
use serde::Deserialize;
use serde_json::Value;

use crate::rules::Rules;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Each registry, or path in one, with the place that has copies of its images.
    registries: BTreeMap<String, String>,
}

pub struct Mirror {
    rules: Rules,
}

impl Plugin for Mirror {
    type Settings = Settings;

    fn new(settings: Settings) -> Result<Self, String> {
        let rules = Rules::new(&settings.registries);
        Ok(Self { rules: rules.map_err(|problem| format!("registries: {problem}"))? })
    }
}

impl Mutate for Mirror {
    fn mutate(&self, review: &ObjectReview) -> Result<Option<Patch>, String> {
        // A new name for an image that is in use would restart its container, or roll its workload.
        let old_object = review.old_object();
        let in_use = images_of(&old_object);

        let before = review.object();
        let mut after = before.clone();
        for pointer in image_pointers(&before) {
            let Some(Value::String(image)) = after.pointer_mut(&pointer) else { continue };
            if !in_use.contains(image.as_str())
                && let Some(mirrored) = self.rules.rewrite(image)
            {
                *image = mirrored;
            }
        }
        Ok(Patch::between(&before, &after))
    }
}

fn images_of(object: &Value) -> BTreeSet<&str> {
    image_pointers(object).iter().filter_map(|pointer| object.pointer(pointer)?.as_str()).collect()
}

berth_sdk::export!(Mirror: Mutate);
