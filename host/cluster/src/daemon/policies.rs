//! Every replica loads the policies, so that a standby is warm. The leader writes their status.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_objects::json::time;
use berth_objects::{Kind, PluginRef, Policy};
use berth_policy::{ActivePolicy, Fallbacks, Grant, Granter, Mirrored, NotReady};
use berth_sandbox::{Hook, sha256_hex};
use serde_json::{Value, json};

use super::watch::Change;
use super::webhook::{Registered, Registrar};
use super::{Shared, State};
use crate::api::path;
use crate::plugins;

const TICK: Duration = Duration::from_secs(1);
/// Keeps a climbing count of failures from becoming a flood of writes.
const REST: Duration = Duration::from_millis(100);
const FETCH_RETRY: Duration = Duration::from_secs(2);

fn stand_in(id: &str) -> String {
    format!("{id} (new spec)")
}

pub(super) struct Record {
    kind: Kind,
    object: Value,
    is_loading: bool,
    load: Option<Load>,
    /// The last spec that this replica loaded, which may never have reached the status.
    loaded_spec: Option<Value>,
}

struct Load {
    generation: u64,
    grant: Option<Grant>,
    problem: Option<NotReady>,
    at: Instant,
}

impl Record {
    fn generation(&self) -> u64 {
        self.object["metadata"]["generation"].as_u64().unwrap_or(0)
    }

    fn needs_loading(&self, grant: &Option<Grant>) -> bool {
        let awaits_a_push =
            |problem: &NotReady| ["PluginNotFound", "HashMismatch"].contains(&problem.reason);
        !self.is_loading
            && self.load.as_ref().is_none_or(|load| {
                load.generation != self.generation()
                    || load.grant != *grant
                    || (load.problem.as_ref().is_some_and(awaits_a_push)
                        && load.at.elapsed() > FETCH_RETRY)
            })
    }

    /// The status to write, if it differs from the one stored.
    fn new_status(
        &self,
        active: Option<&ActivePolicy>,
        registered: Option<&Registered>,
    ) -> Option<Value> {
        let load = self.load.as_ref().filter(|load| load.generation == self.generation())?;
        let (mut status, stored) = (
            berth_policy::status(active, load.generation, load.problem.as_ref()),
            &self.object["status"],
        );
        let serving = self.loaded_spec.as_ref().unwrap_or(&stored["activeSpec"]);
        if !serving.is_null() {
            status["activeSpec"] = serving.clone();
        }
        let (ready, was) = (&mut status["conditions"][0], &stored["conditions"][0]);
        let admits = |active: &ActivePolicy| {
            [Hook::Inject, Hook::Size, Hook::Validate].iter().any(|hook| active.has(*hook))
        };
        if load.problem.is_none() && active.is_some_and(admits) {
            match registered {
                None => {
                    ready["reason"] = "NoWebhook".into();
                    ready["message"] = "berth registers no webhook, so its inject, size and validate hooks may not run".into();
                }
                Some(Registered { problem: None, .. }) => {}
                Some(Registered { problem: Some(problem), .. }) => {
                    *ready = json!({"type": "Ready", "status": "False", "reason": "NotRegistered", "message": problem});
                }
            }
        }
        stamp(ready, was);
        (status != *stored).then_some(status)
    }
}

/// Gives a condition the time at which its status last changed.
pub(super) fn stamp(condition: &mut Value, was: &Value) {
    condition["lastTransitionTime"] = match &was["lastTransitionTime"] {
        Value::String(time) if was["status"] == condition["status"] => time.as_str().into(),
        _ => format!("{:.0}", jiff::Timestamp::now()).into(),
    };
}

/// A spec that passed the schema but cannot be read matches every pod in its reach.
fn parse(kind: Kind, object: &Value) -> (Policy, Option<NotReady>) {
    Policy::parse(kind, object).map(|policy| (policy, None)).unwrap_or_else(|error| {
        let text = |field: &str| object["metadata"][field].as_str().map(String::from);
        let policy = Policy::for_plugin(&text("name").unwrap_or_default(), PluginRef::bundled(""));
        (
            Policy { namespace: text("namespace"), ..policy },
            Some(NotReady { reason: "InvalidSpec", message: error.to_string() }),
        )
    })
}

pub(super) fn apply(shared: &Shared, state: &mut State, kind: Kind, change: Change<Value>) {
    let known = state.policies.iter().filter(|(_, record)| record.kind == kind).map(|(id, _)| id);
    for (id, object) in change.each(known) {
        match (state.policies.get_mut(&id), object) {
            (Some(record), Some(object))
                if record.object["metadata"]["uid"] == object["metadata"]["uid"] =>
            {
                let [old, new] = [&record.object, &object].map(|each| &each["spec"]["match"]);
                if old != new {
                    // What serves meanwhile may not match the pods that the new spec does.
                    let mut policy = parse(kind, &object).0;
                    policy.name = stand_in(&policy.name);
                    let waiting = ActivePolicy::loading(policy);
                    state.scheduler.change_policies(|policies| policies.insert(waiting.into()));
                }
                record.object = object;
            }
            (_, Some(object)) => {
                // Until it has loaded, the pods that it matches follow its failurePolicy.
                let waiting = ActivePolicy::loading(parse(kind, &object).0);
                state.scheduler.change_policies(|policies| policies.insert(waiting.into()));
                state.policies.insert(
                    id,
                    Record { kind, object, is_loading: false, load: None, loaded_spec: None },
                );
            }
            (_, None) => {
                state.policies.remove(&id);
                state.scheduler.change_policies(|policies| {
                    [stand_in(&id), id].iter().for_each(|id| policies.remove(id))
                });
            }
        }
    }
    shared.policies_changed.notify_one();
}

pub(super) async fn run(shared: &Arc<Shared>) {
    let mut registrar = Registrar::default();
    loop {
        tokio::time::timeout(TICK, shared.policies_changed.notified()).await.ok();
        shared.change(|state| start_loads(shared, state));
        let registered = registrar.sync(shared).await;
        shared.state.lock().tenants_in_force = registered.as_ref().map(|each| each.tenants.clone());
        let writes = statuses(&shared.state.lock(), registered.as_ref());
        for (path, version, status) in writes {
            shared.api.replace_status(&path, &version, &status).await;
        }
        tokio::time::sleep(REST).await;
    }
}

fn start_loads(shared: &Arc<Shared>, state: &mut State) {
    // What a team's policy may do is known only once the tenants are.
    let mut oldest_first =
        Vec::from_iter(state.policies.iter_mut().filter(|_| state.unsynced.is_empty()));
    oldest_first
        .sort_by_cached_key(|(_, record)| time(&record.object["metadata"]["creationTimestamp"]));
    let mut granter = Granter::new(state.scheduler.tenants());
    for (id, record) in oldest_first {
        let grant = granter.next(&parse(record.kind, &record.object).0);
        if record.needs_loading(&grant) {
            record.is_loading = true;
            tokio::spawn(load(
                shared.clone(),
                id.clone(),
                record.kind,
                record.object.clone(),
                grant,
            ));
        }
    }
    if !state.ready
        && state.unsynced.is_empty()
        && state.policies.values().all(|record| record.load.is_some())
    {
        tracing::info!("ready");
        state.ready = true;
    }
}

/// The paths, versions and statuses of those that are out of date.
fn statuses(state: &State, registered: Option<&Registered>) -> Vec<(String, Value, Value)> {
    let records = state.policies.iter().filter(|_| state.acting_term().is_some());
    let writes = records.filter_map(|(id, record)| {
        let active = state.scheduler.policies().get(id);
        // A status that says Ready must mean that the next pod meets the policy.
        if registered
            .is_some_and(|each| each.policies.get(id).map(Arc::as_ptr) != active.map(Arc::as_ptr))
        {
            return None;
        }
        let status = record.new_status(active.map(AsRef::as_ref), registered)?;
        let (namespace, name) = id.split_once('/').unwrap_or(("", id));
        let path =
            format!("{}/{name}", path(record.kind.api_version(), namespace, record.kind.plural()));
        Some((path, record.object["metadata"]["resourceVersion"].clone(), status))
    });
    writes.collect()
}

async fn load(shared: Arc<Shared>, id: String, kind: Kind, object: Value, grant: Option<Grant>) {
    let (policy, invalid) = parse(kind, &object);
    let last_loaded = Policy::parse(
        kind,
        &json!({"metadata": object["metadata"], "spec": object["status"]["activeSpec"]}),
    )
    .ok();
    let unfetched = fetch(&shared, &policy).await.err();
    if let Some(earlier) = &last_loaded {
        fetch(&shared, earlier).await.ok();
    }
    tokio::task::spawn_blocking(move || {
        let serving = shared.state.lock().scheduler.policies().get(&id).cloned();
        let (active, problem) = shared.loader.prepare_swap(
            policy,
            grant.as_ref(),
            Fallbacks { serving, last_loaded },
            |active| Mirrored::warm_up(active, shared.state.lock().scheduler.engine.inventory()),
        );
        let problem = problem.map(|problem| {
            invalid.or(unfetched.filter(|_| problem.reason != "NotAllowed")).unwrap_or(problem)
        });
        shared.change(|state| {
            let is_same = |record: &&mut Record| {
                record.object["metadata"]["uid"] == object["metadata"]["uid"]
            };
            let Some(record) = state.policies.get_mut(&id).filter(is_same) else { return };
            let generation = object["metadata"]["generation"].as_u64().unwrap_or(0);
            let is_news = record.load.as_ref().is_none_or(|old| {
                (old.generation, &old.problem, &old.grant) != (generation, &problem, &grant)
            });
            if problem.is_none() {
                record.loaded_spec = Some(object["spec"].clone());
            }
            if is_news {
                match &problem {
                    None => {
                        tracing::info!(policy = id, sha256 = %active.reference.sha256, "serving")
                    }
                    Some(problem) => tracing::warn!(policy = id, "not ready: {}", problem.message),
                }
                state.scheduler.change_policies(|policies| {
                    policies.insert(active);
                    if generation == record.generation() {
                        policies.remove(&stand_in(&id));
                    }
                });
            }
            (record.is_loading, record.load) =
                (false, Some(Load { generation, grant, problem, at: Instant::now() }));
        });
        shared.policies_changed.notify_one();
    });
}

/// Copies a pushed or a pinned plugin from the cluster, and a pinned one that it lacks to it, for the
/// next version of berth. One that is absent is left for the loader to report.
async fn fetch(shared: &Shared, policy: &Policy) -> Result<(), NotReady> {
    let (plugin, namespace) = (&policy.spec.plugin, &shared.config.system_namespace);
    let (Some(hash), Some(name), Some(store)) =
        (plugin.sha256(), plugins::name(plugin), shared.loader.sources.store_for(plugin))
    else {
        return Ok(());
    };
    let own = if let PluginRef::Bundled { name, .. } = plugin {
        berth_bundled::component(name)
    } else {
        None
    };
    let own = own.filter(|own| !shared.config.observe && sha256_hex(own) == hash);
    if own.is_none() && store.get(hash).is_ok() {
        return Ok(());
    }
    let missing = |error: &dyn std::fmt::Display| NotReady {
        reason: "PluginNotFound",
        message: format!("cannot fetch the plugin: {error}"),
    };
    match (
        plugins::fetch(&shared.api, namespace, &name).await.map_err(|error| missing(&error))?,
        own,
    ) {
        (Some(bytes), _) if sha256_hex(&bytes) != hash => Err(NotReady {
            reason: "HashMismatch",
            message: format!("the ConfigMap {name} holds other bytes"),
        }),
        (Some(bytes), _) => store.put(&bytes).map(drop).map_err(|error| missing(&error)),
        (None, Some(own)) => {
            plugins::push(&shared.api, namespace, &name, own).await.map_err(|error| {
                tracing::warn!("cannot keep {name} for after an upgrade: {error}");
                missing(&error)
            })
        }
        (None, None) => Ok(()),
    }
}
