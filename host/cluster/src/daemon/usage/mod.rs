//! Usage history. Every replica follows the pods' runs, and the leader measures and writes them.

mod backlog;
mod writer;

use std::time::Duration;

pub(super) use backlog::Backlog;
pub(super) use writer::keep_profiles;

use super::Shared;

const BETWEEN_PROBES: Duration = Duration::from_secs(5);
pub(super) const FIRST_PROBE: &str = "Prometheus";

/// A pod that was sized down and then grows would go unnoticed, so none is while Prometheus is down.
pub(super) async fn watch_prometheus(shared: &Shared) {
    let Some(prometheus) = &shared.prometheus else { return std::future::pending().await };
    loop {
        let mut result = prometheus.probe().await;
        if result.is_err() {
            result = prometheus.probe().await;
        }
        shared.change(|state| {
            state.unsynced.remove(FIRST_PROBE);
            match (std::mem::replace(&mut state.usage.is_suspended, result.is_err()), result) {
                (false, Err(error)) => {
                    tracing::warn!(
                        "pods keep what they ask for while Prometheus is down at {}: {error}",
                        prometheus.config.url
                    )
                }
                (true, Ok(())) => tracing::info!("Prometheus answers again"),
                _ => {}
            }
        });
        tokio::time::sleep(BETWEEN_PROBES).await;
    }
}
