//! The leader keeps the two webhook configurations in step with the policies.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_admission::webhook::Phase;
use berth_objects::{ESTIMATE_LABEL, GPUS_ANNOTATION};
use berth_policy::PolicySet;
use berth_policy_kinds::Tenants;
use serde_json::{Value, json};

use super::WebhookAddress;
use crate::api::ApiError;
use crate::daemon::{Config, Shared, requesters};
use crate::webhook_lookups::Lookups;
use crate::webhook_match::Exemptions;
use crate::webhook_scope::{NAME_LABEL, Scope, collection, numbered_name, scopes};

/// To undo an edit by hand.
const REWRITE_AFTER: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// For the API servers to take in a new configuration, before a status says that it is in force.
const SPREAD: Duration = Duration::from_millis(200);
const TIMEOUT_SECONDS: u32 = 10;
/// It fails open, so while berth hangs, each new pod waits this long.
const RECORDING_TIMEOUT_SECONDS: u32 = 3;

/// The policies that the API server was last told of, and why it did not listen.
#[derive(Clone)]
pub(in crate::daemon) struct Registered {
    pub policies: PolicySet,
    pub tenants: Arc<Tenants>,
    pub lookups: Lookups,
    pub problem: Option<String>,
}

#[derive(Default)]
pub(in crate::daemon) struct Registrar {
    last: Option<(Registered, String, Instant)>,
    written: [Value; 2],
    lookups: Lookups,
}

impl Registrar {
    /// `None` for a replica that registers nothing.
    pub async fn sync(&mut self, shared: &Shared) -> Option<Registered> {
        let address = shared.config.webhook.as_ref()?.address.as_ref()?;
        let (policies, tenants, roots, leads) = {
            let state = shared.state.lock();
            (
                state.scheduler.policies().clone(),
                state.scheduler.tenants().clone(),
                state.trusted_roots.clone(),
                state.acting_term().is_some(),
            )
        };
        if !leads {
            *self = Self::default();
            return Some(Registered {
                policies: PolicySet::default(),
                tenants: Arc::default(),
                lookups: Lookups::default(),
                problem: None,
            });
        }
        let admitting = policies.iter().chain(policies.candidates().map(|each| &each.active));
        let admitting = admitting.filter(|active| active.admits() && !active.is_loading());
        let admitting = Vec::from_iter(admitting.map(|active| &active.policy));
        let has_news =
            self.lookups.refresh(&shared.api, &shared.config.scheduler_name, &admitting).await;
        if let Some((last, last_roots, at)) = self.last.as_ref().filter(|_| !has_news) {
            let is_fresh =
                at.elapsed() < if last.problem.is_some() { RETRY_AFTER } else { REWRITE_AFTER };
            if !is_fresh {
                self.written = Default::default();
            } else if last.policies.is_same(&policies)
                && Arc::ptr_eq(&last.tenants, &tenants)
                && *last_roots == roots
            {
                return Some(last.clone());
            }
        }
        let mut problem = None;
        for (phase, written) in [Phase::Mutate, Phase::Validate].into_iter().zip(&mut self.written)
        {
            let mut wanted = webhooks(
                &shared.config,
                address,
                &roots,
                scopes(&policies, &tenants, phase, &self.lookups),
                phase,
            );
            if phase == Phase::Mutate
                && shared.requesters.has_key()
                && let Some(webhook) = for_requesters(&shared.config, address, &roots, &tenants)
            {
                berth_objects::json::push(&mut wanted, webhook);
            }
            if wanted != *written {
                match write(shared, phase, &wanted).await {
                    Ok(()) => *written = wanted,
                    Err(error) => problem = Some(format!("cannot register the webhook: {error}")),
                }
                tokio::time::sleep(SPREAD).await;
            }
        }
        for problem in problem.iter() {
            tracing::warn!("{problem}");
        }
        let registered = Registered { policies, tenants, lookups: self.lookups.clone(), problem };
        self.last = Some((registered.clone(), roots, Instant::now()));
        Some(registered)
    }
}

/// Whether the API server trusts these roots.
pub(super) async fn is_registered(shared: &Shared, roots: &str) -> bool {
    for phase in [Phase::Mutate, Phase::Validate] {
        let Ok(stored) = shared
            .api
            .get(&format!("{}/{}", collection(phase), shared.config.scheduler_name))
            .await
        else {
            return false;
        };
        let bundle = stored["webhooks"][0]["clientConfig"]["caBundle"].as_str();
        if bundle.is_some_and(|bundle| {
            !STANDARD.decode(bundle).unwrap_or_default().starts_with(roots.as_bytes())
        }) {
            return false;
        }
    }
    true
}

async fn write(shared: &Shared, phase: Phase, webhooks: &Value) -> Result<(), ApiError> {
    let (collection, name) = (collection(phase), &shared.config.scheduler_name);
    let object = json!({"metadata": {"name": name}, "webhooks": webhooks});
    shared.api.merge_or_create(&collection, name, &object).await
}

fn client_config(config: &Config, address: &WebhookAddress, roots: &str, route: &str) -> Value {
    let mut client = match address {
        WebhookAddress::Url(url) => {
            json!({"url": format!("{}/{route}", url.to_string().trim_end_matches('/'))})
        }
        WebhookAddress::Service(name) => {
            json!({"service": {"namespace": config.system_namespace, "name": name, "path": format!("/{route}")}})
        }
    };
    client["caBundle"] = STANDARD.encode(roots).into();
    client
}

/// For pods and all that can own them. `operations` takes a kind.
fn rules_for_workloads(config: &Config, operations: fn(&str) -> &[&str]) -> Value {
    let rules = requesters::recorded_kinds(config).map(|[version, kind, plural]| {
        let group = berth_objects::group_and_version(version).0;
        json!({"apiGroups": [group], "apiVersions": ["*"], "operations": operations(kind), "resources": [plural]})
    });
    rules.collect()
}

/// For the namespaces whose pods some Tenant takes, if there are any.
fn for_requesters(
    config: &Config,
    address: &WebhookAddress,
    roots: &str,
    tenants: &Tenants,
) -> Option<Value> {
    let namespaces = tenants.namespaces_in_use().map(BTreeSet::from_iter);
    if namespaces.as_ref().is_some_and(BTreeSet::is_empty) {
        return None;
    }
    // The chart has the API server refuse a change to a pod's record.
    let rules = rules_for_workloads(config, |kind| {
        if kind == "Pod" { &["CREATE"] } else { &["CREATE", "UPDATE"] }
    });
    Some(json!({
        "name": "requesters.berth.dev",
        "clientConfig": client_config(config, address, roots, requesters::PATH),
        "rules": rules,
        "namespaceSelector": Scope { namespaces, ..Scope::default() }.namespace_selector(&config.exempt_namespaces),
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "timeoutSeconds": RECORDING_TIMEOUT_SECONDS,
        "admissionReviewVersions": ["v1"],
    }))
}

fn webhooks(
    config: &Config,
    address: &WebhookAddress,
    roots: &str,
    scopes: Vec<Scope>,
    phase: Phase,
) -> Value {
    let client = |route: &str| client_config(config, address, roots, route);
    let exemptions = Exemptions {
        namespaces: &config.exempt_namespaces,
        system_namespace: &config.system_namespace,
        release: match address {
            WebhookAddress::Service(name) => name,
            WebhookAddress::Url(_) => &config.scheduler_name,
        },
    };
    let webhook = |name: String, scope: &Scope| {
        let mut webhook = json!({
            "name": name,
            "clientConfig": client(phase.name()),
            "sideEffects": "None",
            "timeoutSeconds": TIMEOUT_SECONDS,
            "admissionReviewVersions": ["v1"],
        });
        scope.write_to(&mut webhook, phase, &exemptions);
        if phase == Phase::Mutate {
            webhook["reinvocationPolicy"] = "IfNeeded".into();
        }
        webhook
    };
    let for_policies =
        (1..).zip(&scopes).map(|(number, scope)| webhook(numbered_name(phase, number), scope));
    let asks_for_gpus = format!(
        "has(object.metadata.annotations) && '{GPUS_ANNOTATION}' in object.metadata.annotations"
    );
    // A share that was not prepared could never be bound, so it is refused while berth is down.
    let for_shares = (phase == Phase::Mutate).then(|| {
        webhook(
            "gpus.berth.dev".into(),
            &Scope {
                conditions: vec![asks_for_gpus],
                fails_closed: true,
                ..Scope::all_pods(phase)
            },
        )
    });
    // No namespace is exempt from these.
    let for_own_kinds = |name: &str, route: &str, plurals: &[&str], failure_policy: &str| {
        json!({
            "name": name,
            "clientConfig": client(route),
            "rules": [{"apiGroups": ["berth.dev"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": plurals}],
            "matchConditions": [{"name": "changes-the-spec", "expression": "request.operation == 'CREATE' || object.spec != oldObject.spec"}],
            "failurePolicy": failure_policy,
            "sideEffects": "None",
            "timeoutSeconds": TIMEOUT_SECONDS,
            "admissionReviewVersions": ["v1"],
        })
    };
    let for_tasks = (phase == Phase::Validate && config.tasks.is_some())
        .then(|| for_own_kinds("tasks.berth.dev", super::tasks::PATH, &["tasks"], "Fail"));
    // A policy must be open to repair while berth is down.
    let for_specs = (phase == Phase::Validate).then(|| {
        let plurals = ["clusterpolicies", "policies"];
        for_own_kinds("policies.berth.dev", super::policies::PATH, &plurals, "Ignore")
    });
    let for_reservations = (phase == Phase::Validate).then(|| {
        for_own_kinds(
            "reservations.berth.dev",
            super::reservations::PATH,
            &["reservations"],
            "Ignore",
        )
    });
    let for_estimates = (phase == Phase::Validate).then(|| {
        json!({
            "name": "estimates.berth.dev",
            "clientConfig": client(super::estimates::PATH),
            "rules": rules_for_workloads(config, |_| &["CREATE"]),
            "objectSelector": {"matchExpressions": [{"key": ESTIMATE_LABEL, "operator": "Exists"}]},
            "matchConditions": [{"name": "is-a-dry-run", "expression": "request.?dryRun.orValue(false)"}],
            "failurePolicy": "Ignore",
            "sideEffects": "None",
            "timeoutSeconds": TIMEOUT_SECONDS,
            "admissionReviewVersions": ["v1"],
        })
    });
    let probe = (phase == Phase::Validate).then(|| {
        json!({
            "name": "probe.berth.dev",
            "clientConfig": client(super::probe::PATH),
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
            "namespaceSelector": {"matchLabels": {NAME_LABEL: config.system_namespace}},
            "objectSelector": {"matchLabels": {super::PROBE_LABEL: config.scheduler_name}},
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "timeoutSeconds": TIMEOUT_SECONDS,
            "admissionReviewVersions": ["v1"],
        })
    });
    let others = [for_tasks, for_specs, for_reservations, for_estimates, probe, for_shares];
    for_policies.chain(others.into_iter().flatten()).collect()
}
