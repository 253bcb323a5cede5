//! The events that `kubectl describe pod` shows.

use std::collections::HashMap;
use std::sync::Arc;

use berth_engine::Pod;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1 as events;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::{Shared, State};
use crate::api::{ApiError, collection_of, named};

const MAX_NOTE_BYTES: usize = 1024;
const MAX_UNSENT: usize = 10_000;
/// The last fifth of the backlog is kept for the namespaces that have fewer than this in it.
const FEW_UNSENT: usize = 100;

/// How many events wait to be sent.
#[derive(Default)]
pub(super) struct Backlog {
    total: usize,
    by_namespace: HashMap<String, usize>,
}

impl Backlog {
    /// Returns whether there is room for one more.
    fn add(&mut self, namespace: &str) -> bool {
        let own = self.by_namespace.get(namespace).copied().unwrap_or(0);
        let most = if own < FEW_UNSENT { MAX_UNSENT } else { MAX_UNSENT / 5 * 4 };
        if self.total >= most {
            return false;
        }
        self.total += 1;
        self.by_namespace.insert(namespace.to_owned(), own + 1);
        true
    }

    fn remove(&mut self, namespace: &str) {
        self.total -= 1;
        match self.by_namespace.get_mut(namespace) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.by_namespace.remove(namespace)),
        }
    }
}

pub(super) struct Event {
    pub pod: Arc<Pod>,
    /// `Normal` or `Warning`.
    pub kind: &'static str,
    pub reason: String,
    pub note: String,
}

/// An event is a courtesy. One that fails is not sent again, and one that finds no room is dropped.
pub(super) fn emit(shared: &Arc<Shared>, state: &mut State, event: Event) {
    if !state.unsent_events.add(&event.pod.namespace) {
        return shared.metrics.dropped_an_event();
    }
    let own = shared.clone();
    shared.spawn_write(state, async move {
        send(&own, &event).await;
        own.state.lock().unsent_events.remove(&event.pod.namespace);
    });
}

async fn send(shared: &Shared, Event { pod, kind, reason, note }: &Event) {
    let _turn = shared.events.take(&pod.namespace).await;
    let about = ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(pod.namespace.clone()),
        name: Some(pod.name.clone()),
        uid: Some(pod.uid.clone()),
        ..ObjectReference::default()
    };
    let id = uuid::Uuid::new_v4().simple().to_string();
    if let Err(error) = Box::pin(record(shared, about, &id, kind, reason, note)).await {
        tracing::warn!(
            namespace = pod.namespace,
            pod = pod.name,
            "cannot record an event: {error}"
        );
    }
}

/// A second event with the same `id` is a conflict.
pub(super) async fn record(
    shared: &Shared,
    about: ObjectReference,
    id: &str,
    kind: &str,
    reason: &str,
    note: &str,
) -> Result<(), ApiError> {
    let namespace = about.namespace.clone().unwrap_or_default();
    let name = format!("{:.200}", about.name.as_deref().unwrap_or_default());
    let action = match (about.kind.as_deref(), reason) {
        (Some("Pod"), "Scheduled") => "Binding",
        (Some("Pod"), _) if reason.starts_with("Resize") => "Resizing",
        (Some("Pod"), _) => "Scheduling",
        _ => "Notifying",
    };
    let event = events::Event {
        metadata: named(&namespace, &format!("{}.{id}", name.trim_end_matches(['-', '.']))),
        regarding: Some(about),
        type_: Some(kind.into()),
        reason: Some(reason.into()),
        action: Some(action.into()),
        note: Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].into()),
        event_time: Some(MicroTime(jiff::Timestamp::now())),
        reporting_controller: Some(shared.config.scheduler_name.clone()),
        reporting_instance: Some(shared.identity.clone()),
        ..events::Event::default()
    };
    shared.api.create(&collection_of::<events::Event>(&namespace), &event).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backlog_is_bounded_and_one_namespace_cannot_fill_it() {
        let mut backlog = Backlog::default();
        let taken = (0..2 * MAX_UNSENT).filter(|_| backlog.add("flood")).count();
        assert_eq!(taken, 8000);
        let others = (0..2 * MAX_UNSENT).filter(|team| backlog.add(&team.to_string())).count();
        assert_eq!(others, 2000);
        backlog.remove("0");
        assert!(!backlog.add("flood") && backlog.add("0"));
    }
}
