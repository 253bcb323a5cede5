//! The ways in which a pod or a workload says how long it runs.

use berth_engine::TimeLimits;
use serde_json::Value;

use super::PodView;
use crate::{FieldError, Metadata, duration};

pub const TIME_LIMIT_ANNOTATION: &str = "berth.dev/time-limit";
/// Kueue defines it as a label, and people write it as an annotation too.
const KUEUE_KEY: &str = "kueue.x-k8s.io/max-exec-time-seconds";
const DEFAULT_GRACE_SECONDS: u64 = 30;

impl Metadata {
    /// In milliseconds. berth's own annotation goes before Kueue's.
    pub fn time_limit(&self) -> Result<Option<u64>, FieldError> {
        if let Some(text) = self.annotations.get(TIME_LIMIT_ANNOTATION) {
            let problem = format!("{text:?} is not a time above 0, like 90m, 12h or 2d");
            let error = || {
                FieldError::new(format!("metadata.annotations.{TIME_LIMIT_ANNOTATION}"), problem)
            };
            return duration(text.trim()).ok().filter(|ms| *ms > 0).map(Some).ok_or_else(error);
        }
        let of_kueue = self.labels.get(KUEUE_KEY).or(self.annotations.get(KUEUE_KEY));
        Ok(of_kueue.and_then(|text| positive_ms(text.parse().ok()?)))
    }
}

fn positive_ms(seconds: u64) -> Option<u64> {
    (seconds > 0).then(|| seconds.saturating_mul(1000))
}

/// In milliseconds, from the spec of a Job or of one of Kubeflow's jobs.
pub fn deadline_of_workload(spec: &Value) -> Option<u64> {
    let places = [spec, &spec["runPolicy"]];
    places.into_iter().find_map(|own| positive_ms(own["activeDeadlineSeconds"].as_u64()?))
}

impl PodView {
    pub(super) fn time_limits(&self) -> TimeLimits {
        let grace = self.spec.termination_grace_period_seconds;
        let grace_seconds = grace.map_or(DEFAULT_GRACE_SECONDS, |own| own.max(0) as u64);
        TimeLimits {
            declared_ms: self.metadata.time_limit().unwrap_or_default(),
            deadline_ms: self
                .spec
                .active_deadline_seconds
                .and_then(|own| positive_ms(own.try_into().ok()?)),
            grace_ms: grace_seconds.saturating_mul(1000),
        }
    }
}
