//! Who owns a job, and what each of them wants to hear.

use std::collections::BTreeMap;

use berth_objects::{FieldError, Metadata, duration};
use berth_task_kinds::task::Phase;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A label's value can hold no comma, so there `_` separates the names.
pub const OWNERS_KEY: &str = "berth.dev/owners";
pub const NOTIFY_ANNOTATION: &str = "berth.dev/notify";
/// With an owner's name after it.
const OWN_CHOICE_PREFIX: &str = "notify.berth.dev/";
const PENDING_ANNOTATION: &str = "berth.dev/pending-too-long";

pub(super) const PENDING_TOO_LONG: &str = "PendingTooLong";
pub(super) const SIZING_ADVICE: &str = "SizingAdvice";
const MAX_OWNERS: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Audience {
    /// The topics that each of the job's owners gets notices about. An empty name stands for
    /// whoever watches a job without owners.
    pub owners: BTreeMap<String, Vec<String>>,
    /// How long the job waits before a PendingTooLong notice, in milliseconds, if the job sets a
    /// time of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_too_long_ms: Option<u64>,
}

fn topics(written: &str, slip: &mut Option<String>) -> Vec<String> {
    let known = Vec::from_iter(
        Phase::ALL
            .iter()
            .map(Phase::to_string)
            .chain([PENDING_TOO_LONG, SIZING_ADVICE].map(String::from)),
    );
    let mut chosen = Vec::new();
    for word in written
        .split(|c: char| c == ',' || c == ';' || c.is_whitespace())
        .filter(|word| !word.is_empty())
    {
        let letters = word.replace(['-', '_'], "").to_lowercase();
        match known.iter().find(|topic| topic.to_lowercase() == letters) {
            Some(topic) => chosen.push(topic),
            None if letters == "all" => chosen.extend(&known),
            None if letters == "none" => {}
            None => {
                // A slip must not hide a failure.
                chosen.extend(known.iter().find(|topic| *topic == "Failed"));
                *slip = Some(format!(
                    "there is no topic {word:?}; there are {}, All and None",
                    known.join(", ")
                ))
            }
        }
    }
    known.iter().filter(|topic| chosen.contains(topic)).cloned().collect()
}

impl Audience {
    /// What can be read, and a slip if there is one. A job with no owners is its user's.
    pub fn read(
        Metadata { labels, annotations, .. }: &Metadata,
        user: &str,
        further_keys: &[String],
    ) -> (Self, Option<FieldError>) {
        let keys = || further_keys.iter().map(String::as_str).chain([OWNERS_KEY]);
        let labelled = keys().filter_map(|key| labels.get(key)).flat_map(|names| names.split('_'));
        let listed = keys()
            .filter_map(|key| annotations.get(key))
            .flat_map(|names| names.split([',', ';', '\n']));
        let mut names =
            Vec::from_iter(labelled.chain(listed).map(str::trim).filter(|name| !name.is_empty()));
        let shared = annotations.get(NOTIFY_ANNOTATION);
        if names.is_empty() && (!user.is_empty() || shared.is_some()) {
            names.push(user);
        }
        let mut slip =
            (names.len() > MAX_OWNERS).then(|| format!("name at most {MAX_OWNERS} owners"));
        let mut choice = |name: &str| {
            let written = annotations.get(&format!("{OWN_CHOICE_PREFIX}{name}")).or(shared);
            (
                name[..name.floor_char_boundary(253)].to_owned(),
                topics(written.map_or("Failed", String::as_str), &mut slip),
            )
        };
        let owners = names.into_iter().take(MAX_OWNERS).map(&mut choice).collect();
        let patience = annotations.get(PENDING_ANNOTATION).map(|text| duration(text.trim()));
        let pending_too_long_ms = patience.and_then(|read| {
            read.map_err(|problem| slip = Some(format!("{PENDING_ANNOTATION}: {problem}"))).ok()
        });
        (
            Self { owners, pending_too_long_ms },
            slip.map(|problem| FieldError::new("metadata.annotations", problem)),
        )
    }

    /// `None` if nobody wants to hear of it.
    pub(super) fn of(&self, topic: &str) -> Option<Vec<String>> {
        let mut hearing = self
            .owners
            .iter()
            .filter(|(_, topics)| topics.iter().any(|each| each == topic))
            .peekable();
        hearing.peek()?;
        Some(hearing.map(|(name, _)| name.clone()).filter(|name| !name.is_empty()).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(metadata: serde_json::Value, user: &str) -> (Audience, Option<FieldError>) {
        Audience::read(&berth_objects::decode(&metadata).unwrap(), user, &[])
    }

    #[test]
    fn each_owner_hears_their_own_choice_or_else_the_shared_one() {
        let annotations = json!({OWNERS_KEY: "ml_ops, night shift", NOTIFY_ANNOTATION: "failed; pending-too-long", "notify.berth.dev/two": "Succeeded"});
        let (all, slip) =
            read(json!({"labels": {OWNERS_KEY: "one_two"}, "annotations": annotations}), "user");
        assert_eq!(slip, None);
        assert_eq!(all.of(PENDING_TOO_LONG).unwrap(), ["ml_ops", "night shift", "one"]);
        assert_eq!(all.of("Succeeded").unwrap(), ["two"]);
        assert_eq!(all.of("Running"), None);

        assert_eq!(read(json!({}), "user").0.of("Failed").unwrap(), ["user"]);
        assert_eq!(read(json!({}), "").0.of("Failed"), None);
        let (all, slip) = read(json!({"annotations": {NOTIFY_ANNOTATION: "Succeded,Running"}}), "");
        assert_eq!([all.of("Running"), all.of("Failed")], [Some(vec![]), Some(vec![])]);
        assert!(slip.unwrap().problem.contains("no topic \"Succeded\""));
    }

    #[test]
    fn a_twenty_first_owner_is_a_slip() {
        let slip = |count: usize| {
            let names = Vec::from_iter((0..count).map(|at| format!("owner{at}"))).join(",");
            read(json!({"annotations": {OWNERS_KEY: names}}), "").1.map(|slip| slip.problem)
        };
        assert_eq!([slip(20), slip(21)], [None, Some("name at most 20 owners".into())]);
    }
}
