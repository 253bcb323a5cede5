//! Keeps the UsageLedgers. Every replica meters, and the leader writes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_accounting::{Books, ClusterView, Ledger, Meter, Samples, Settings};
use berth_engine::Timestamp;
use berth_objects::json::text;
use berth_objects::{API_VERSION, EndedRun, Kind};
use berth_policy::now;
use berth_task_kinds::catalogue::Catalogue;
use http::Method;
use serde_json::Value;

use super::update::Update;
use super::watch::start_optional;
use super::{Shared, State};
use crate::api::{ApiError, path};

/// The watch has shown the pods that were bound or deleted before this long ago.
const SETTLED_AFTER_MS: u64 = 2000;
const TICK: Duration = Duration::from_millis(500);

pub struct BillingConfig {
    pub settings: Settings,
    /// How often the ledgers are written.
    pub interval: Duration,
}

#[derive(Clone)]
pub(super) struct Billing {
    pub books: Books,
    /// Each ledger's `resourceVersion`, also if it cannot be read.
    versions: BTreeMap<String, String>,
    meter: Meter,
    /// Where counting begins if there is no ledger yet.
    count_from: Timestamp,
    /// Whether the ledgers have changed since the engine was told of the past.
    has_changed: bool,
}

impl Billing {
    pub fn new(settings: Settings) -> Self {
        Self {
            books: Books::new(settings),
            versions: BTreeMap::new(),
            meter: Meter::default(),
            count_from: now(),
            has_changed: true,
        }
    }
}

fn ledgers_path() -> String {
    path(API_VERSION, "", Kind::UsageLedger.plural())
}

pub(super) fn start_watch(shared: &Arc<Shared>) {
    let parse = |object: &Value| {
        let name = &object["metadata"]["name"];
        let ledger = Ledger::parse(object)
            .inspect_err(|error| tracing::error!(%name, "cannot read the UsageLedger: {error}"));
        Some((text(&object["metadata"]["resourceVersion"]), ledger.ok().map(Arc::new)))
    };
    start_optional(shared, API_VERSION, Kind::UsageLedger.plural(), parse, apply);
}

fn apply(_: &Arc<Shared>, state: &mut State, change: Update<(String, Option<Arc<Ledger>>)>) {
    let billing = &mut state.billing;
    for (name, stored) in change.each(billing.versions.keys()) {
        billing.versions.remove(&name);
        billing.books.ledgers.remove(&name);
        if let Some((version, ledger)) = stored {
            billing.versions.insert(name.clone(), version);
            billing.books.ledgers.extend(ledger.map(|own| (name, own)));
        }
    }
    billing.has_changed = true;
    // A leader's first decisions must know of spent budgets.
    if !state.ready {
        state.apply_past_use();
    }
}

impl State {
    pub(super) fn meter_start(&mut self, uid: &str) {
        self.billing.meter.note_start(uid, now());
    }

    /// To be called before the engine forgets a pod.
    pub(super) fn meter_end(&mut self, uid: &str, at: Timestamp) {
        self.billing.meter.note_end(self.scheduler.engine().inventory(), uid, at);
    }

    /// For a pod that had ended when this replica first saw it.
    pub(super) fn meter_earlier_run(&mut self, run: EndedRun) {
        if self.billing.books.counted_through().is_none_or(|counted| run.until > counted) {
            self.billing.meter.note_earlier_run(run);
        }
    }

    pub(super) fn apply_past_use(&mut self) {
        self.billing.books.apply_past_use(&mut self.scheduler, now());
    }
}

pub(super) async fn keep_books(shared: &Shared) {
    let interval_ms = shared.config.billing.interval.as_millis() as u64;
    let (mut tried_at, mut reported, mut has_led) = (0, None, false);
    loop {
        tokio::time::sleep(TICK).await;
        let is_due = now().abs_diff(tried_at) >= interval_ms;
        let leads = shared.change(|state| {
            // A period can end with no change to any ledger.
            if std::mem::take(&mut state.billing.has_changed) || is_due {
                state.apply_past_use();
            }
            state.acting_term().is_some()
        });
        // A new leader may be the only replica that remembers some pods.
        let is_new_leader = leads && !has_led;
        has_led = leads;
        if !(is_due || is_new_leader) {
            continue;
        }
        tried_at = now();
        if leads {
            let problem = write(shared).await.err().filter(|error| error.code() != Some(409));
            let problem = problem.map(|error| error.to_string());
            if let Some(problem) = problem.as_ref().filter(|_| problem != reported) {
                tracing::warn!("cannot write the UsageLedgers: {problem}");
            }
            reported = problem;
        }
        let mut state = shared.state.lock();
        if state.ready {
            let billing = &mut state.billing;
            // With no ledger at all, as where the CRD is missing, only the last while is kept.
            billing.count_from =
                billing.count_from.max(now().saturating_sub(2 * interval_ms + SETTLED_AFTER_MS));
            billing
                .meter
                .forget_before(billing.books.counted_through().unwrap_or(billing.count_from));
        }
    }
}

/// Counts up to nearly now. A conflict means that another leader has, or that the watch lags.
pub(super) async fn write(shared: &Shared) -> Result<(), ApiError> {
    let catalogue = read_prices(shared).await?;
    let samples = match &shared.prometheus {
        Some(prometheus) => prometheus.present_use().await,
        None => Samples::new(),
    };
    let (Billing { books, versions, meter, count_from, .. }, inventory, tenants, until) = {
        let state = shared.state.lock();
        if state.acting_term().is_none() {
            return Ok(());
        }
        let inventory = state.scheduler.engine().inventory().clone();
        (
            state.billing.clone(),
            inventory,
            state.scheduler.tenants().clone(),
            now() - SETTLED_AFTER_MS,
        )
    };
    let (expired, readable) = (books.expired(until), Vec::from_iter(books.ledgers.keys().cloned()));
    let counting = tokio::task::spawn_blocking(move || {
        let cluster = ClusterView {
            inventory: &inventory,
            tenants: &tenants,
            catalogue: &catalogue,
            samples: &samples,
        };
        books.advanced(&meter, cluster, count_from, until)
    });
    for (name, ledger) in counting.await.map_err(|error| ApiError::Config(error.to_string()))? {
        let mut object = ledger.to_object(&name);
        match versions.get(&name) {
            None => shared.api.create(&ledgers_path(), &object).await?,
            Some(_) if !readable.contains(&name) => {
                return Err(ApiError::Config(format!(
                    "{name} cannot be read; repair or delete it"
                )));
            }
            Some(version) => {
                object["metadata"]["resourceVersion"] = version.as_str().into();
                shared
                    .api
                    .send(Method::PUT, &format!("{}/{name}", ledgers_path()), &object)
                    .await?;
            }
        }
    }
    for name in expired {
        shared
            .api
            .send(Method::DELETE, &format!("{}/{name}", ledgers_path()), &Value::Null)
            .await?;
    }
    Ok(())
}

async fn read_prices(shared: &Shared) -> Result<Catalogue, ApiError> {
    let listed = shared.api.list(&path(API_VERSION, "", Kind::Accelerator.plural()), None).await?;
    Catalogue::read(|kind| Ok(if kind == Kind::Accelerator { listed.clone() } else { Vec::new() }))
}
