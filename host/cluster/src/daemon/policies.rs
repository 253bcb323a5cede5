//! Every replica loads the policies, so that a standby is warm.

use std::sync::Arc;
use std::time::Duration;

use berth_journal::Writer;
use berth_objects::Kind;
use berth_objects::json::time;
use berth_policy::reconcile::{self, LoadContext, Wanted};
use berth_policy::{ActivePolicy, Mirrored, NotReady, PolicySet, Reason};
use berth_policy_kinds::facts::{Readings, Source};
use berth_policy_kinds::{PluginRef, Policy};
use berth_sandbox::sha256_hex;
use serde_json::{Value, json};

use super::policy_record::{PolicyRecord, stand_in};
use super::update::Update;
use super::webhook::Registrar;
use super::{Shared, State, facts, overrides, policy_status};
use crate::plugins;

const TICK: Duration = Duration::from_secs(1);
/// Keeps a climbing count of failures from becoming a flood of writes.
const REST: Duration = Duration::from_millis(100);

pub(super) fn apply(shared: &Shared, state: &mut State, kind: Kind, update: Update<Value>) {
    let known = state.policies.iter().filter(|(_, record)| record.kind == kind).map(|(id, _)| id);
    for (id, object) in update.each(known) {
        let new = object.map(|object| PolicyRecord::new(kind, object));
        let old = state.policies.remove(&id);
        let is_same = old
            .iter()
            .zip(&new)
            .any(|(old, new)| old.object["metadata"]["uid"] == new.object["metadata"]["uid"]);
        if old.is_some() && !is_same {
            state.scheduler.change_policies(|policies| policies.remove(&stand_in(&id)));
            state.scheduler.delete_policy(&id);
        }
        let Some(mut record) = new else { continue };
        // Until it has loaded, the pods that it matches follow its failurePolicy.
        let mut waiting = Some(state.overrides.applied_to(record.written.clone()));
        if let Some(old) = old.filter(|_| is_same) {
            // What serves meanwhile may not match the pods that the new spec does.
            waiting = waiting
                .filter(|own| own.spec.selectors != old.written.spec.selectors)
                .map(|own| Policy { name: stand_in(&own.name), ..own });
            (record.is_loading, record.load, record.loaded_spec, record.written_at) =
                (old.is_loading, old.load, old.loaded_spec, old.written_at);
            record.audit = old.audit;
            record.load.take_if(|_| waiting.is_some());
        }
        if let Some(policy) = waiting {
            state
                .scheduler
                .change_policies(|policies| policies.insert(ActivePolicy::loading(policy).into()));
        }
        if let Some(withdrawal) = &record.status.kept.withdrawn {
            state.scheduler.withdraw(&id, withdrawal);
        }
        if state.acting_term().is_none() {
            state.scheduler.restore_learned(&id, record.status.kept.learned.clone());
        }
        state.policies.insert(id, record);
    }
    overrides::take_out_disabled(state);
    shared.policies_changed.notify_one();
}

pub(super) async fn run(shared: &Arc<Shared>) {
    let mut registrar = Registrar::default();
    loop {
        tokio::time::timeout(TICK, shared.policies_changed.notified()).await.ok();
        shared.change(|state| start_loads(shared, state));
        let registered = registrar.sync(shared).await;
        shared.state.lock().tenants_in_force = registered.as_ref().map(|each| each.tenants.clone());
        policy_status::write(shared, registered.as_ref()).await;
        overrides::delete_lapsed(shared).await;
        if shared.state.lock().ready {
            shared.loader.sources.collect(true, || {
                let state = shared.state.lock();
                state
                    .policies
                    .values()
                    .flat_map(|record| {
                        record
                            .status
                            .kept
                            .hashes([&record.written].into_iter().chain(&record.last_loaded()))
                    })
                    .collect()
            });
        }
        tokio::time::sleep(REST).await;
    }
}

fn start_loads(shared: &Arc<Shared>, state: &mut State) {
    // What a team's policy may do is known only once the tenants are.
    if !state.unsynced.is_empty() {
        return;
    }
    let mut records = Vec::from_iter(state.policies.values_mut());
    records.sort_by_cached_key(|record| time(&record.object["metadata"]["creationTimestamp"]));
    let written = records.into_iter().map(|record| {
        let policy = record.written.clone();
        (record, policy)
    });
    let enabled = reconcile::wanted(written, &state.overrides, state.scheduler.tenants());
    let are_loaded = enabled.iter().all(|(record, _)| record.load.is_some());
    for (record, wanted) in enabled {
        if !record.is_loading && wanted.is_due(record.load.as_ref()) {
            record.is_loading = true;
            let uid = record.object["metadata"]["uid"].clone();
            let known_hooks = record.known_hooks(&wanted.policy);
            tokio::spawn(load(shared.clone(), uid, wanted, record.last_loaded(), known_hooks));
        }
    }
    if !state.ready && are_loaded {
        tracing::info!("ready");
        state.ready = true;
        let config = &shared.config;
        state.scheduler.record_in((config.journal_bytes > 0).then(|| {
            Writer::start(config.data_dir.join(berth_journal::FILE), config.journal_bytes)
        }));
    }
}

/// For a thread that may block.
impl LoadContext for Shared {
    fn serving(&self) -> PolicySet {
        self.state.lock().scheduler.policies().clone()
    }

    fn warm_up(&self, active: &Arc<ActivePolicy>) -> Option<Mirrored> {
        Mirrored::warm_up(active, self.state.lock().scheduler.engine().inventory())
    }

    fn read(&self, source: &Source) -> Result<Readings, String> {
        tokio::runtime::Handle::current().block_on(facts::read(self, source))
    }
}

async fn load(
    shared: Arc<Shared>,
    uid: Value,
    wanted: Wanted,
    last_loaded: Option<Policy>,
    known_hooks: Option<Vec<String>>,
) {
    let mut unfetched = None;
    for plugin in wanted.policy.plugins().chain(last_loaded.iter().flat_map(Policy::plugins)) {
        let problem = fetch(&shared, plugin).await.err();
        unfetched =
            unfetched.or(problem.filter(|_| Some(plugin) == wanted.policy.spec.plugin.as_ref()));
    }
    tokio::task::spawn_blocking(move || {
        let (id, selectors) = (wanted.policy.id(), wanted.policy.spec.selectors.clone());
        let mut prepared = shared.loader.load_wanted(wanted, last_loaded, known_hooks, &*shared);
        // The loader only finds the plugin absent. The fetch knows why.
        let own = &mut prepared.swap.problems.own;
        if unfetched.is_some()
            && own.as_ref().is_some_and(|own| own.reason == Reason::PluginNotFound)
        {
            *own = unfetched;
        }
        shared.change(|state| {
            let record = state.policies.get_mut(&id);
            let Some(record) = record.filter(|own| own.object["metadata"]["uid"] == uid) else {
                return;
            };
            record.is_loading = false;
            if prepared.is_disabled_by(&state.overrides) {
                return;
            }
            if let Some(loaded) = prepared.loaded() {
                record.loaded_spec = Some(json!(loaded.spec));
            }
            state.scheduler.install(prepared, &mut record.load, &record.status.kept);
            if selectors == record.written.spec.selectors
                && state.scheduler.policies().get(&stand_in(&id)).is_some()
            {
                state.scheduler.change_policies(|policies| policies.remove(&stand_in(&id)));
            }
        });
        shared.policies_changed.notify_one();
    });
}

/// Copies a pushed or a pinned plugin from the cluster, and a pinned one that it lacks to it, for the
/// next version of berth. One that is absent is left for the loader to report.
async fn fetch(shared: &Shared, plugin: &PluginRef) -> Result<(), NotReady> {
    let namespace = &shared.config.system_namespace;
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
        reason: Reason::PluginNotFound,
        message: format!("cannot fetch the plugin: {error}"),
    };
    match (
        plugins::fetch(&shared.api, namespace, &name).await.map_err(|error| missing(&error))?,
        own,
    ) {
        (Some(bytes), _) if sha256_hex(&bytes) != hash => Err(NotReady {
            reason: Reason::HashMismatch,
            message: format!(
                "the ConfigMap {name} holds other bytes than the policy's sha256 names; delete it and push the plugin again"
            ),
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
