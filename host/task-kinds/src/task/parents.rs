//! The Tasks that one follows, and what it is told of them.

use std::collections::{BTreeMap, BTreeSet};

use berth_objects::json::text;
use berth_objects::{FieldError, check_name, schema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Element, Phase, Status, Task};

/// Hands what a Task was told of its parents on to its elements, or to its copy in a member.
pub const PARENTS_ANNOTATION: &str = "berth.dev/parents";

const MAX_PARENTS: usize = 32;
/// Of all parents' reports. One variable may have 128 KiB.
const MAX_REPORT_BYTES: usize = 100 << 10;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parent {
    /// The name of a Task in the same namespace.
    pub name: String,
    /// How the parent must end. With Success, the default, it must succeed; with AnyEnd, it may
    /// also fail or be stopped.
    #[serde(default)]
    pub until: Ending,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Ending {
    #[default]
    Success,
    AnyEnd,
}

/// A parent as it was last seen.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct ParentState {
    pub uid: String,
    /// The parent's phase and results once it has ended, which the ranks get in $BERTH_PARENTS.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::AnyObject>")]
    pub report: Option<Value>,
}

/// The run of an ancestor that has stopped a Task. Another run of it revives the Task.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct StoppedBy {
    pub name: String,
    pub uid: String,
    /// The ancestor's own count of revivals when it stopped this Task.
    pub revivals: u32,
}

impl StoppedBy {
    /// The present run of the stored Task of this name.
    pub fn run_of(name: &str, object: &Value) -> Self {
        let revivals = object["status"]["revivals"].as_u64().unwrap_or(0) as u32;
        Self { name: name.into(), uid: text(&object["metadata"]["uid"]), revivals }
    }
}

impl Parent {
    /// Those of a Task's spec, `after` among them. What cannot be read is left out.
    pub fn all_of(spec: &Value) -> Vec<Self> {
        let after = spec["after"].as_str().filter(|name| !name.is_empty());
        let after = after.map(|name| Self { name: name.into(), until: Ending::Success });
        let listed = Vec::<Self>::deserialize(&spec["parents"]).unwrap_or_default();
        after.into_iter().chain(listed).take(MAX_PARENTS).collect()
    }
}

impl ParentState {
    /// Of one of so many `parents`, which share the room for reports.
    pub fn ended(
        uid: &str,
        phase: Phase,
        result: Option<&Value>,
        elements: &[Element],
        parents: usize,
    ) -> Self {
        let mut report = json!({"phase": phase, "result": result});
        if !elements.is_empty() {
            let brief = |Element { index, parameters, phase, result, .. }: &Element| json!({"index": index, "parameters": parameters, "phase": phase, "result": result});
            report =
                json!({"phase": phase, "elements": Value::from_iter(elements.iter().map(brief))});
        }
        let room = MAX_REPORT_BYTES / parents.max(1);
        if report.to_string().len() > room {
            let problem = format!("its results are left out, as they are over {room} bytes");
            report = json!({"phase": phase, "problem": problem});
        }
        Self { uid: uid.into(), report: Some(report) }
    }

    pub fn end(&self) -> Option<Phase> {
        Phase::deserialize(&self.report.as_ref()?["phase"]).ok()
    }
}

impl Task {
    /// The value of `BERTH_PARENTS`.
    pub fn parents_report(&self, status: &Status) -> Option<String> {
        if status.parents.is_empty() {
            let handed_on = self.annotations.get(PARENTS_ANNOTATION);
            return handed_on.filter(|text| text.len() <= MAX_REPORT_BYTES + (16 << 10)).cloned();
        }
        let reports = status.parents.iter().map(|(name, own)| (name, &own.report));
        Some(json!(BTreeMap::from_iter(reports)).to_string())
    }

    pub(super) fn check_parents(&self) -> Result<(), FieldError> {
        let after = self.spec.after.iter().map(|name| ("after", name));
        let mut seen = BTreeSet::new();
        for (path, name) in after.chain(self.spec.parents.iter().map(|own| ("parents", &own.name)))
        {
            check_name(path, name)?;
            if *name == self.name {
                return Err(FieldError::new(path, "a Task cannot follow itself"));
            } else if !seen.insert(name) {
                return Err(FieldError::new(path, format!("{name} is named twice")));
            } else if seen.len() > MAX_PARENTS {
                return Err(FieldError::new(path, format!("name at most {MAX_PARENTS}")));
            }
        }
        Ok(())
    }
}
