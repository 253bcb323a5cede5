//! Carries a notice to its owners, as an event and through the platform's webhook.

#[cfg(test)]
mod tests;

use std::collections::HashMap;

use berth_objects::Time;
use serde_json::{Value, json};

use super::audience::{PENDING_TOO_LONG, SIZING_ADVICE};
use super::webhook::{MAX_PAUSE_MS, Webhook};
use super::{Delivery, Notice, Settings, TaskRecord};
use crate::{BackendError, Event, TaskBackend};

const MAX_BACKOFF_MS: u64 = 60_000;
const DELIVERY_FAILED: &str = "DeliveryFailed";

pub(super) struct Courier<'a> {
    backend: &'a dyn TaskBackend,
    settings: &'a Settings,
    webhook: Option<Webhook<'a>>,
    admin_webhook: Option<Webhook<'a>>,
    /// By id.
    under_way: HashMap<String, Tries>,
}

#[derive(Default)]
struct Tries {
    /// When the patience for this notice ends.
    deadline: Time,
    next: Time,
    count: u32,
    has_event: bool,
    /// What to tell the administrator, once berth has given up on the owners.
    failure: Option<String>,
    /// Kept until it is on record, so that a failed write sends nothing again.
    outcome: Delivery,
}

fn sentence(record: &TaskRecord, Notice { topic, message, .. }: &Notice) -> String {
    let job = &record.job;
    let workflow = if job.workflow.is_empty() {
        String::new()
    } else {
        format!(" of workflow {}", job.workflow)
    };
    let news = match topic.as_str() {
        PENDING_TOO_LONG => "has been pending too long".into(),
        SIZING_ADVICE => "has new sizing advice".into(),
        "Succeeded" | "Failed" => topic.to_lowercase(),
        phase => format!("is {}", phase.to_lowercase()),
    };
    let details = if message.is_empty() { String::new() } else { format!(": {message}") };
    format!("{} {}/{}{workflow} {news}{details}", job.kind, record.namespace(), job.name)
}

fn addressed(notice: &Notice, sentence: &str) -> String {
    if notice.owners.is_empty() {
        sentence.into()
    } else {
        format!("For {}: {sentence}", notice.owners.join(", "))
    }
}

impl<'a> Courier<'a> {
    pub fn new(backend: &'a dyn TaskBackend, settings: &'a Settings) -> Self {
        let webhook = |url: &'a String| Webhook::new(backend, url, settings.form);
        Self {
            backend,
            settings,
            webhook: settings.webhook.as_ref().map(webhook),
            admin_webhook: settings.admin_webhook.as_ref().map(webhook),
            under_way: HashMap::new(),
        }
    }

    pub fn due_at(&self, notice: &Notice) -> Time {
        self.under_way.get(&notice.id).map_or(Time(0), |tries| tries.next)
    }

    /// Tries once. `Due` means that it is to be tried again.
    pub fn carry(&mut self, record: &TaskRecord, notice: &Notice) -> Delivery {
        let mut tries = self.under_way.remove(&notice.id).unwrap_or_else(|| Tries {
            deadline: self.backend.now().plus(self.settings.patience_ms),
            ..Tries::default()
        });
        if tries.outcome == Delivery::Due && tries.failure.is_none() {
            self.tell_owners(record, notice, &mut tries);
        }
        if tries.outcome == Delivery::Due {
            self.post_failure(record, notice, &mut tries);
        }
        let outcome = tries.outcome;
        self.under_way.insert(notice.id.clone(), tries);
        outcome
    }

    fn tell_owners(&mut self, record: &TaskRecord, notice: &Notice, tries: &mut Tries) {
        let is_last_try = self.backend.now() >= tries.deadline;
        let text = addressed(notice, &sentence(record, notice));
        tries.has_event = tries.has_event || self.emit(record, notice, &text);
        let posted = match &mut self.webhook {
            _ if !tries.has_event => Err("its event cannot be recorded".into()),
            Some(webhook) => webhook.post(&notice.id, &text, payload(record, notice)),
            None => Ok(()),
        };
        match posted {
            Ok(()) => tries.outcome = Delivery::Sent,
            Err(problem) if is_last_try => {
                let note = format!("cannot deliver a notice: {problem}. It said: {text}");
                self.record_failure(notice, &note);
                tries.failure = Some(note);
            }
            Err(problem) => {
                tracing::warn!(
                    namespace = record.namespace(),
                    job = record.job.name,
                    "cannot deliver a notice yet: {problem}"
                );
                let backoff_ms = MAX_BACKOFF_MS.min(1000 << tries.count.min(16));
                let paused_until = self.webhook.as_ref().map_or(Time(0), |own| own.paused_until);
                tries.next =
                    self.backend.now().plus(backoff_ms).max(paused_until).min(tries.deadline);
                tries.count += 1;
            }
        }
    }

    pub fn forget(&mut self, notice: &Notice) {
        self.under_way.remove(&notice.id);
    }

    /// Returns whether there is no need to try again. A namespace that is going takes no events.
    fn emit(&self, record: &TaskRecord, notice: &Notice, note: &str) -> bool {
        let job = &record.job;
        let (version, kind) =
            self.settings.kind_of(job).map(|own| (own.resource.0, own.kind)).unzip();
        let about = json!({"apiVersion": version, "kind": kind, "namespace": record.namespace(), "name": job.name, "uid": job.uid});
        let is_warning = notice.topic == "Failed" || notice.topic == PENDING_TOO_LONG;
        let event =
            Event { id: &notice.id, about: Some(about), is_warning, reason: &notice.topic, note };
        !matches!(self.backend.emit(&event), Err(BackendError::Unavailable(_)))
    }

    fn record_failure(&self, notice: &Notice, note: &str) {
        tracing::error!("{note}");
        let id = &failure_id(notice);
        let event = Event { id, about: None, is_warning: true, reason: DELIVERY_FAILED, note };
        self.backend.emit(&event).ok();
    }

    /// Tells the administrator, if berth has given up on the notice. The log and an event already
    /// have the failure, so this is repeated only when the webhook asks for that.
    fn post_failure(&mut self, record: &TaskRecord, notice: &Notice, tries: &mut Tries) {
        let Some(note) = &tries.failure else { return };
        if let Some(webhook) = &mut self.admin_webhook {
            let id = failure_id(notice);
            let fields =
                json!({"id": id, "topic": DELIVERY_FAILED, "notice": payload(record, notice)});
            if let Err(problem) = webhook.post(&id, note, fields) {
                if webhook.is_paused() && self.backend.now() < tries.deadline.plus(MAX_PAUSE_MS) {
                    tries.next = webhook.paused_until;
                    return;
                }
                tracing::error!(
                    "cannot report an undelivered notice to --notify-admin-url: {problem}"
                );
            }
        }
        tries.outcome = Delivery::Failed;
    }
}

fn failure_id(notice: &Notice) -> String {
    format!("{}-failed", notice.id)
}

fn payload(record: &TaskRecord, Notice { id, topic, time, owners, message, .. }: &Notice) -> Value {
    let job = &record.job;
    json!({
        "id": id, "topic": topic, "time": time, "owners": owners, "message": message, "kind": job.kind,
        "namespace": record.namespace(), "name": job.name, "uid": job.uid, "user": job.user, "workflow": job.workflow,
    })
}
