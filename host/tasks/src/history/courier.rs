//! Carries a notice to its owners, as an event and through the platform's webhook.

use std::collections::HashMap;
use std::time::Duration;

use berth_objects::{Kind, Time};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use super::audience::{PENDING_TOO_LONG, SIZING_ADVICE};
use super::{Delivery, Notice, Record, Settings};
use crate::{Event, Site, SiteError};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BACKOFF_MS: u64 = 60_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Json,
    Slack,
}

pub(super) struct Courier<'a> {
    site: &'a dyn Site,
    settings: &'a Settings,
    agent: Agent,
    /// By id.
    under_way: HashMap<String, Tries>,
}

struct Tries {
    first: Time,
    next: Time,
    count: u32,
    has_event: bool,
    /// Kept until it is on record, so that a failed write sends nothing again.
    outcome: Option<Delivery>,
}

fn sentence(record: &Record, Notice { topic, message, .. }: &Notice) -> String {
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
    pub fn new(site: &'a dyn Site, settings: &'a Settings) -> Self {
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .timeout_global(Some(TIMEOUT))
            .max_redirects(0)
            .http_status_as_error(false);
        Self { site, settings, agent: config.build().into(), under_way: HashMap::new() }
    }

    pub fn due_at(&self, notice: &Notice) -> Time {
        self.under_way.get(&notice.id).map_or(Time(0), |tries| tries.next)
    }

    /// Tries once. `Due` means that it is to be tried again.
    pub fn carry(&mut self, record: &Record, notice: &Notice) -> Delivery {
        let now = self.site.now();
        let mut tries = self.under_way.remove(&notice.id).unwrap_or(Tries {
            first: now,
            next: now,
            count: 0,
            has_event: false,
            outcome: None,
        });
        if tries.outcome.is_none() {
            let text = addressed(notice, &sentence(record, notice));
            tries.has_event = tries.has_event || self.emit(record, notice, &text);
            let posted = match &self.settings.webhook {
                _ if !tries.has_event => Err("its event cannot be recorded".into()),
                Some(url) => self.post(url, &notice.id, &text, payload(record, notice)),
                None => Ok(()),
            };
            tries.outcome = match posted {
                Ok(()) => Some(Delivery::Sent),
                Err(problem) if now.ms_since(tries.first) >= self.settings.patience_ms => {
                    self.tell_administrator(
                        record,
                        notice,
                        &format!("cannot deliver a notice: {problem}. It said: {text}"),
                    );
                    Some(Delivery::Failed)
                }
                Err(problem) => {
                    tracing::warn!(
                        namespace = record.namespace(),
                        job = record.job.name,
                        "cannot deliver a notice yet: {problem}"
                    );
                    None
                }
            };
            tries.next = self
                .site
                .now()
                .plus(MAX_BACKOFF_MS.min(1000 << tries.count.min(16)))
                .min(tries.first.plus(self.settings.patience_ms));
            tries.count += 1;
        }
        let outcome = tries.outcome.unwrap_or(Delivery::Due);
        self.under_way.insert(notice.id.clone(), tries);
        outcome
    }

    pub fn forget(&mut self, notice: &Notice) {
        self.under_way.remove(&notice.id);
    }

    /// Returns whether there is no need to try again. A namespace that is going takes no events.
    fn emit(&self, record: &Record, notice: &Notice, note: &str) -> bool {
        let job = &record.job;
        let version = Kind::from_word(&job.kind).map(Kind::api_version);
        let about = json!({"apiVersion": version, "kind": job.kind, "namespace": record.namespace(), "name": job.name, "uid": job.uid});
        let is_warning = notice.topic == "Failed" || notice.topic == PENDING_TOO_LONG;
        let event =
            Event { id: &notice.id, about: Some(about), is_warning, reason: &notice.topic, note };
        !matches!(self.site.emit(&event), Err(SiteError::Unavailable(_)))
    }

    fn tell_administrator(&self, record: &Record, notice: &Notice, note: &str) {
        tracing::error!("{note}");
        let (id, reason) = (&format!("{}-failed", notice.id), "DeliveryFailed");
        self.site.emit(&Event { id, about: None, is_warning: true, reason, note }).ok();
        let fields = json!({"id": id, "topic": reason, "notice": payload(record, notice)});
        if let Some(Err(problem)) =
            self.settings.admin_webhook.as_ref().map(|url| self.post(url, id, note, fields))
        {
            tracing::error!("cannot tell the administrator: {problem}");
        }
    }

    /// An error does not show the URL, which may hold a secret.
    fn post(&self, url: &str, id: &str, text: &str, mut fields: Value) -> Result<(), String> {
        fields["text"] = text.into();
        if self.settings.form == Form::Slack {
            // Otherwise a job's output could mention a whole channel, or disguise a link.
            fields = json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false});
        }
        let request = self
            .agent
            .post(url)
            .header("Content-Type", "application/json")
            .header("Idempotency-Key", id);
        match request.send(fields.to_string()) {
            Ok(answer) if answer.status().is_success() => Ok(()),
            Ok(answer) => Err(format!("the webhook answered {}", answer.status())),
            Err(error) => Err(format!(
                "cannot reach the webhook: {}",
                error.to_string().replace(url, "its URL")
            )),
        }
    }
}

fn payload(record: &Record, Notice { id, topic, time, owners, message, .. }: &Notice) -> Value {
    let job = &record.job;
    json!({
        "id": id, "topic": topic, "time": time, "owners": owners, "message": message, "kind": job.kind,
        "namespace": record.namespace(), "name": job.name, "uid": job.uid, "user": job.user, "workflow": job.workflow,
    })
}
