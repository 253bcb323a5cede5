//! When a waiting pod is expected to start, and the annotations that say so.

use berth_engine::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Time;
use crate::json::given;

pub(crate) const LIKELY_START_ANNOTATION: &str = "berth.dev/estimated-start";
pub(crate) const LATEST_START_ANNOTATION: &str = "berth.dev/latest-start";
pub(crate) const WAITS_BEHIND_ANNOTATION: &str = "berth.dev/waits-behind";

/// A dry run of an object with this label is answered with an estimate.
pub const ESTIMATE_LABEL: &str = "berth.dev/estimate";

/// A time has moved if it differs by more than this, and by more than a tenth of the wait.
const NOTICEABLE_MS: u64 = 60_000;

/// Its JSON form is a public interface.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Estimate {
    pub likely_start: Time,
    /// If every pod before it runs to its time limit. `None` if one of them has none.
    pub latest_start: Option<Time>,
    /// In words that name only workloads of its own namespace.
    pub waits_behind: Option<String>,
}

impl Estimate {
    /// `None` once the pod has a node, although its annotations stay.
    pub fn on(pod: &Value) -> Option<Self> {
        let annotations = &pod["metadata"]["annotations"];
        Some(Self {
            likely_start: Time::of(&annotations[LIKELY_START_ANNOTATION])
                .filter(|_| pod["spec"]["nodeName"].is_null())?,
            latest_start: Time::of(&annotations[LATEST_START_ANNOTATION]),
            waits_behind: given(&annotations[WAITS_BEHIND_ANNOTATION]),
        })
    }

    /// Each annotation with its value, if it has one.
    pub fn annotations(estimate: Option<&Self>) -> [(&'static str, Option<String>); 3] {
        [
            (LIKELY_START_ANNOTATION, estimate.map(|own| own.likely_start.to_string())),
            (LATEST_START_ANNOTATION, estimate.and_then(|own| Some(own.latest_start?.to_string()))),
            (WAITS_BEHIND_ANNOTATION, estimate.and_then(|own| own.waits_behind.clone())),
        ]
    }

    /// Whether it is worth telling somebody who has heard the earlier one.
    pub fn is_news_after(&self, earlier: &Self, now: Timestamp) -> bool {
        let has_moved = |new: Time, old: Time| {
            new.0.abs_diff(old.0) > NOTICEABLE_MS.max(old.0.saturating_sub(now) / 10)
        };
        let has_other_latest = match (self.latest_start, earlier.latest_start) {
            (Some(new), Some(old)) => has_moved(new, old),
            (new, old) => new != old,
        };
        has_other_latest || has_moved(self.likely_start, earlier.likely_start)
    }

    /// For a dry run that could not be made.
    pub fn unknown_as(problem: &str) -> String {
        format!("When it starts is unknown: {problem}.")
    }

    /// In whole sentences.
    pub fn describe(estimate: Option<&Self>, now: Timestamp) -> String {
        let Some(Self { likely_start, latest_start, waits_behind }) = estimate else {
            return "When it starts is unknown.".into();
        };
        let when = |time: &Time| match time.0.saturating_sub(now) / 1000 {
            0..=1 => "now".to_owned(),
            seconds => format!("in {} ({time})", crate::rounded_duration(seconds)),
        };
        let latest = match latest_start {
            Some(time) if time == likely_start => String::new(),
            Some(time) => format!(", and at the latest {}", when(time)),
            None => "; its latest start is unknown".into(),
        };
        let behind = waits_behind.as_ref().map(|words| format!(" It waits behind {words}."));
        format!(
            "It is likely to start {}{latest}.{}",
            when(likely_start),
            behind.unwrap_or_default()
        )
    }
}
