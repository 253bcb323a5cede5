//! What `/metrics` shows. Label values come from fixed sets and the names of policies and tenants.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use berth_engine::Decision;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::{Shared, State, tenant_metrics};
use crate::Agreement;

type HistogramsByTwoLabels = Family<[(&'static str, String); 2], Histogram, fn() -> Histogram>;
type Counters = Family<[(&'static str, String); 1], Counter>;

pub(super) struct Metrics {
    decisions: Counters,
    decision_seconds: Histogram,
    binds: Counters,
    lists: Counters,
    observations: Counters,
    reviews: Family<[(&'static str, &'static str); 2], Counter>,
    review_seconds: Histogram,
    usage_runs: Counters,
    evictions: Counters,
    dropped_events: Counter,
    device_clashes: Counter,
    waits: HistogramsByTwoLabels,
}

fn count(counters: &Counters, label: &'static str, value: &str) {
    counters.get_or_create(&[(label, value.to_owned())]).inc();
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            decisions: Counters::default(),
            decision_seconds: Histogram::new(exponential_buckets(25e-6, 2.0, 18)),
            binds: Counters::default(),
            lists: Counters::default(),
            observations: Counters::default(),
            reviews: Family::default(),
            review_seconds: Histogram::new(exponential_buckets(100e-6, 2.0, 17)),
            usage_runs: Counters::default(),
            evictions: Counters::default(),
            dropped_events: Counter::default(),
            device_clashes: Counter::default(),
            waits: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(1.0, 4.0, 10))
            }),
        }
    }

    pub fn decided(&self, decision: &Decision, took: Duration) {
        let result = match decision.assignment {
            Some(_) => "placed",
            None if decision.explanation.lacks_a_node => "unschedulable",
            None => "waiting",
        };
        count(&self.decisions, "result", result);
        self.decision_seconds.observe(took.as_secs_f64());
    }

    pub fn waited(&self, tenant: &str, flavor: &str, ms: u64) {
        let labels = [("tenant", tenant.to_owned()), ("flavor", flavor.to_owned())];
        self.waits.get_or_create(&labels).observe(ms as f64 / 1000.0);
    }

    pub fn bound(&self, succeeded: bool) {
        count(&self.binds, "result", if succeeded { "bound" } else { "failed" });
    }

    pub fn evicted(&self, cause: &str) {
        count(&self.evictions, "cause", cause);
    }

    pub fn dropped_an_event(&self) {
        self.dropped_events.inc();
    }

    pub fn saw_a_device_clash(&self) {
        self.device_clashes.inc();
    }

    pub fn listed(&self, resource: &str) {
        count(&self.lists, "resource", resource);
    }

    pub fn observed(&self, verdict: Agreement) {
        count(&self.observations, "verdict", &format!("{verdict:?}"));
    }

    pub fn reviewed(&self, phase: &'static str, result: &'static str, took: Duration) {
        self.reviews.get_or_create(&[("webhook", phase), ("result", result)]).inc();
        self.review_seconds.observe(took.as_secs_f64());
    }

    pub fn measured(&self, result: &str, runs: usize) {
        self.usage_runs.get_or_create(&[("result", result.to_owned())]).inc_by(runs as u64);
    }

    pub fn text(&self, shared: &Shared) -> String {
        let state = shared.state.lock();
        let mut registry = Registry::with_prefix("berth");
        for (name, help, counters) in [
            ("decisions", "Attempts to place a pod", &self.decisions),
            ("binds", "Placements that were carried out or given up", &self.binds),
            (
                "lists",
                "Whole lists of a resource, as at a start or after an expired watch",
                &self.lists,
            ),
            ("observations", "Comparisons with another scheduler", &self.observations),
            ("usage_runs", "Runs that were looked up in Prometheus", &self.usage_runs),
            ("evictions", "Pods that were evicted, or would have been", &self.evictions),
        ] {
            registry.register(name, help, counters.clone());
        }
        registry.register(
            "decision_seconds",
            "Time to decide for one pod",
            self.decision_seconds.clone(),
        );
        registry.register("reviews", "Calls to the webhooks", self.reviews.clone());
        registry.register("review_seconds", "Time to answer one", self.review_seconds.clone());
        registry.register(
            "events_dropped",
            "Events that were not sent, as too many were waiting",
            self.dropped_events.clone(),
        );
        registry.register(
            "device_clashes",
            "Claims that were seen with a device that another claim has",
            self.device_clashes.clone(),
        );
        let silences = Family::<[(&'static str, &'static str); 1], Gauge>::default();
        for (resource, silence) in state.watch_health.silences() {
            silences.get_or_create(&[("resource", resource)]).set(silence.as_secs() as i64);
        }
        registry.register("watch_silence_seconds", "Since the API server last answered", silences);
        let engine = state.scheduler.engine();
        for (name, help, value) in [
            ("nodes", "Nodes in the inventory", engine.inventory().node_count()),
            ("pending_pods", "Pods in the queue", engine.queued()),
            ("held_nodes", "Nodes on which room is held", engine.reserved_nodes().len()),
            (
                "paused",
                "Whether somebody has paused scheduling",
                engine.settings.pause.is_some().into(),
            ),
            (
                "journal_failing",
                "Whether the journal cannot be written",
                state.scheduler.is_journal_failing().into(),
            ),
            ("unmeasured_runs", "Runs that wait to be recorded", shared.backlog.lock().len()),
            (
                "prometheus_down",
                "Whether usage history is out of use",
                state.usage.is_suspended.into(),
            ),
        ] {
            registry.register(name, help, ConstGauge::new(value as i64));
        }
        if let Some(at) = state.certificate_expires {
            let help = "When the webhook's certificate expires";
            registry.register(
                "certificate_expiry_timestamp_seconds",
                help,
                ConstGauge::new(at.as_second()),
            );
        }
        // An observer neither leads nor writes a status, and that is no fault.
        if !shared.config.observe {
            let leads = ConstGauge::new(i64::from(state.acting_term().is_some()));
            registry.register("leader", "Whether this replica schedules", leads);
            register_policies(&mut registry, &state);
        }
        registry.register(
            "tenant_wait_seconds",
            "From a pod's creation to its placement",
            self.waits.clone(),
        );
        tenant_metrics::register(&mut registry, engine);
        drop(state);
        let mut text = String::new();
        encode(&mut text, &registry).map_or_else(|_| String::new(), |()| text)
    }
}

fn register_policies(registry: &mut Registry, state: &State) {
    let (ready, calls) = (Family::<_, Gauge>::default(), Counters::default());
    let failures = Counters::default();
    let seconds = Family::<_, Counter<f64, AtomicU64>>::default();
    for (id, record) in &state.policies {
        let labels = [("policy", id.clone())];
        let active = state.scheduler.policies().get(id);
        let latency = active.map(|own| own.latency()).unwrap_or_default();
        ready
            .get_or_create(&labels)
            .set((record.object["status"]["conditions"][0]["status"] == "True").into());
        failures.get_or_create(&labels).inc_by(active.map_or(0, |own| own.failures().count));
        calls.get_or_create(&labels).inc_by(latency.calls);
        seconds.get_or_create(&labels).inc_by(latency.total.as_secs_f64());
    }
    registry.register("policy_ready", "Whether its status says Ready", ready);
    registry.register("policy_calls", "Calls to its plugin since that was loaded", calls);
    registry.register("policy_failures", "Those that failed", failures);
    registry.register("policy_call_seconds", "The time that they took", seconds);
}
