//! Priority classes, and the priority that they give a pod.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{FieldError, PodView};

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PriorityClass {
    pub value: i32,
    #[serde(default)]
    global_default: bool,
}

#[derive(Clone, Debug, Default)]
pub struct PriorityClasses(pub BTreeMap<String, PriorityClass>);

impl PriorityClasses {
    pub fn priority_of(&self, pod: &PodView) -> Result<i32, FieldError> {
        if let Some(priority) = pod.spec.priority {
            return Ok(priority);
        }
        let defaults = self.0.values().filter(|class| class.global_default);
        match pod.spec.priority_class_name.as_str() {
            "" => Ok(defaults.map(|class| class.value).min().unwrap_or(0)),
            "system-cluster-critical" => Ok(2_000_000_000),
            "system-node-critical" => Ok(2_000_001_000),
            name => self.0.get(name).map(|class| class.value).ok_or_else(|| {
                FieldError::new(
                    "spec.priorityClassName",
                    format!("there is no PriorityClass {name:?}"),
                )
            }),
        }
    }
}
