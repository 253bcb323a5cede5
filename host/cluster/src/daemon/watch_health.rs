//! Whether this replica still sees the cluster.
//!
//! A connection can go silent without closing. The API server ends each watch after a short time,
//! so even a quiet cluster is heard from, and silence means that the view is out of date.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Shared;

/// Long enough for a watch to notice the silence and be answered on a new connection.
const BLIND_AFTER: Duration = Duration::from_secs(35);
/// Without these no decision is safe. Another kind's fault, such as a broken CRD, is only reported.
const ESSENTIAL: [&str; 2] = ["pods", "nodes"];
const POLL: Duration = Duration::from_millis(500);

/// A working watch is heard from sooner than this.
const STALE_AFTER_SILENCE: Duration = Duration::from_secs(23);
/// A passing failure is over sooner than this.
const STALE_AFTER_FAILURE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(super) struct WatchHealth {
    /// When the API server last answered each watch.
    heard_at: BTreeMap<&'static str, Instant>,
    /// For those that have failed since then.
    failing_since: BTreeMap<&'static str, Instant>,
}

impl WatchHealth {
    pub fn record_response(&mut self, resource: &'static str) {
        self.heard_at.insert(resource, Instant::now());
        self.failing_since.remove(resource);
    }

    pub fn record_failure(&mut self, resource: &'static str) {
        self.failing_since.entry(resource).or_insert_with(Instant::now);
    }

    /// How old the view of pods or nodes may be, if it is in doubt.
    pub fn staleness(&self) -> Option<Duration> {
        let is_in_doubt = |(resource, silence): &(&str, Duration)| {
            let failing_for = self.failing_since.get(resource).map(Instant::elapsed);
            ESSENTIAL.contains(resource)
                && (*silence > STALE_AFTER_SILENCE || failing_for > Some(STALE_AFTER_FAILURE))
        };
        self.silences().filter(is_in_doubt).map(|(_, silence)| silence).max()
    }

    pub fn silences(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        self.heard_at.iter().map(|(resource, heard_at)| (*resource, heard_at.elapsed()))
    }

    /// Says what this replica can no longer see, if anything that it needs.
    pub fn problem(&self) -> Option<String> {
        let (resource, silence) = self
            .silences()
            .find(|(resource, silence)| ESSENTIAL.contains(resource) && *silence > BLIND_AFTER)?;
        Some(format!(
            "cannot see the cluster: the watch of its {resource} has been silent for {} s",
            silence.as_secs()
        ))
    }
}

pub(super) async fn until_lost(shared: &Shared) {
    while shared.state.lock().watch_health.problem().is_none() {
        tokio::time::sleep(POLL).await;
    }
}

pub(super) async fn until_regained(shared: &Shared) {
    while shared.state.lock().watch_health.problem().is_some() {
        tokio::time::sleep(POLL).await;
    }
}
