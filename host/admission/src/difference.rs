//! How two admissions of one pod differ, in words that show no values of its environment.

use serde::Serialize;
use serde_json::Value;

use crate::{Admitted, HookStep, record};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    /// `admission`, `injection`, `patch`, `size` or `warning`.
    pub about: &'static str,
    pub before: String,
    pub after: String,
}

fn listed(lines: impl Iterator<Item = String>) -> String {
    lines.reduce(|all, next| format!("{all}, {next}")).unwrap_or("nothing".into())
}

impl Admitted {
    /// Which policy did something makes no difference.
    pub fn differences(&self, other: &Self) -> Vec<Difference> {
        let both = |about, describe: &dyn Fn(&Self, &Self) -> String| Difference {
            about,
            before: describe(self, other),
            after: describe(other, self),
        };
        match (self.refusal(), other.refusal()) {
            (None, None) => {}
            (Some(_), Some(_)) => return Vec::new(),
            _ => {
                return vec![both("admission", &|own, _| {
                    own.refusal().unwrap_or("admitted".into())
                })];
            }
        }
        let only_in = |about, lines: &dyn Fn(&HookStep) -> Vec<String>| {
            both(about, &|own, other| {
                let theirs = Vec::from_iter(other.steps.iter().flat_map(lines));
                listed(own.steps.iter().flat_map(|step| {
                    lines(step)
                        .into_iter()
                        .filter(|line| !theirs.contains(line))
                        .map(|line| format!("{line} (by {})", step.by.policy))
                }))
            })
        };
        let of_hook = |about, hook: &str| {
            only_in(about, &|step| {
                if step.hook == hook { step.changes.clone() } else { Vec::new() }
            })
        };
        let patch = json_patch::diff(&self.without_notes(), &other.without_notes());
        let mut all = Vec::from_iter(
            [of_hook("injection", "inject"), of_hook("patch", "mutate"), of_hook("size", "size")]
                .into_iter()
                .filter(|each| !patch.is_empty() && each.before != each.after),
        );
        if all.is_empty() && !patch.is_empty() {
            let after = format!(
                "other values at {}",
                listed(patch.iter().map(|each| each.path().to_string()))
            );
            all.push(Difference { about: "injection", before: "the same steps".into(), after });
        }
        all.extend(
            Some(only_in("warning", &|step| {
                Vec::from_iter(step.warning.clone().or(step.recorded.clone()))
            }))
            .filter(|each| each.before != each.after),
        );
        all
    }

    fn without_notes(&self) -> Value {
        let mut pod = self.object.clone();
        record::remove(&mut pod);
        if let Some(metadata) = pod["metadata"].as_object_mut() {
            metadata.retain(|_, field| field.as_object().is_none_or(|map| !map.is_empty()));
        }
        pod
    }
}
