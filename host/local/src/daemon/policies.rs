//! Policies' records, and the swap.
//!
//! A record holds two specs: the one that was last applied and the last one that loaded. The second
//! serves until the first loads, across restarts too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_engine::Timestamp;
use berth_objects::{FieldError, Kind};
use berth_policy::reconcile::{self, LastLoad, LoadContext, Wanted};
use berth_policy::{ActivePolicy, Kept, Mirrored, PolicySet, Problems};
use berth_policy_kinds::facts::{Readings, Source};
use berth_policy_kinds::{Action, Policy};
use berth_server::{ApiError, ApplyOutcome, ObjectName};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::backend::outcome;
use super::{Shared, State};
use crate::now;

const TICK: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct PolicyRecord {
    pub created_at: Timestamp,
    pub generation: u64,
    pub object: Value,
    last_loaded: Option<Policy>,
    pub kept: Kept,
    /// Each start of the daemon finds out anew.
    #[serde(skip)]
    pub load: Option<LastLoad>,
    /// Held while it loads, so that its loads end in the order they began. Taken before the state.
    #[serde(skip)]
    loading: Arc<Mutex<()>>,
}

impl PolicyRecord {
    pub fn policy(&self) -> Result<Policy, FieldError> {
        Policy::parse(Kind::of(&self.object)?.unwrap_or(Kind::Policy), &self.object)
    }
}

pub(super) fn retry_and_collect(shared: &Shared) {
    while !shared.state.lock().shutting_down {
        if let Err(error) = shared.reconcile_where(LastLoad::is_due_again) {
            tracing::warn!("cannot load the policies again: {error}");
        }
        shared.loader.sources.collect(false, || {
            let state = shared.state.lock();
            state
                .policies
                .values()
                .flat_map(|record| {
                    record.kept.hashes(record.policy().iter().chain(&record.last_loaded))
                })
                .collect()
        });
        std::thread::sleep(TICK);
    }
}

impl Shared {
    pub(super) fn apply_policy(
        &self,
        name: &ObjectName,
        object: Value,
    ) -> Result<(ApplyOutcome, Vec<String>), ApiError> {
        let policy = Policy::parse(name.kind, &object)?;
        self.loader.check(&policy)?;
        let (outcome, orders) = self.change(|state| {
            let existing = state.policies.get(name);
            let outcome = outcome(existing.map(|record| &record.object), &object);
            let mut record = existing
                .cloned()
                .unwrap_or(PolicyRecord { created_at: now(), ..PolicyRecord::default() });
            record.generation += u64::from(record.object["spec"] != object["spec"]);
            record.object = object;
            state.store.put(name, &record)?;
            let lapsed = state.overrides.lapsed(&policy, record.generation);
            state.policies.insert(name.clone(), record);
            if let Some(key) = lapsed {
                state.remove_override(&key)?;
            }
            let orders = state
                .overrides
                .find(Action::Disable, Some(&policy))
                .into_iter()
                .chain(state.overrides.rollout(&policy));
            Ok::<_, ApiError>((
                outcome,
                Vec::from_iter(orders.map(|order| format!("{name} stays {order}"))),
            ))
        })?;
        let Problems { own, candidate } = self.reconcile(name)?;
        let problems = [
            own.map(|own| format!("{name} is not ready: {}", own.message)),
            candidate.map(|own| format!("the candidate of {name} is not ready: {}", own.message)),
        ];
        Ok((outcome, problems.into_iter().flatten().chain(orders).collect()))
    }

    /// Tries the policies that may have been waiting for this plugin.
    pub(super) fn retry_policies(&self, sha256: &str) -> Result<(), ApiError> {
        self.reconcile_where(|load| {
            load.wanted.policy.plugins().any(|each| each.sha256() == Some(sha256))
        })
    }

    /// Loads those that have not been tried as the tenants and the overrides now have them.
    pub(super) fn reconcile_all(&self) -> Result<(), ApiError> {
        let state = self.state.lock();
        let is_stale = |(name, wanted): &(ObjectName, Wanted)| {
            wanted.is_due(state.policies[name].load.as_ref())
        };
        let stale = Vec::from_iter(state.wanted().into_iter().filter(is_stale));
        drop(state);
        stale.iter().try_for_each(|(name, _)| self.reconcile(name).map(drop))
    }

    fn reconcile_where(&self, is_due: impl Fn(&LastLoad) -> bool) -> Result<(), ApiError> {
        let due = Vec::from_iter(
            self.state
                .lock()
                .policies
                .iter()
                .filter(|(_, record)| record.load.as_ref().is_some_and(&is_due))
                .map(|(name, _)| name.clone()),
        );
        due.iter().try_for_each(|name| self.reconcile(name).map(drop))
    }

    /// Loads what is wanted, with no lock on the state, and swaps it in.
    fn reconcile(&self, name: &ObjectName) -> Result<Problems, ApiError> {
        let loading = self
            .state
            .lock()
            .policies
            .get(name)
            .map(|record| record.loading.clone())
            .unwrap_or_default();
        let _loading = loading.lock();
        let state = self.state.lock();
        let is_settled = |load: &LastLoad, wanted: &Wanted| {
            load.wanted == *wanted && load.problems.iter().next().is_none()
        };
        let (Some(record), Some(wanted)) = (state.policies.get(name), state.wanted().remove(name))
        else {
            return Ok(Problems::default());
        };
        if record.load.as_ref().is_some_and(|load| is_settled(load, &wanted)) {
            return Ok(Problems::default());
        }
        let last_loaded = record.last_loaded.clone();
        drop(state);
        let prepared = self.loader.load_wanted(wanted, last_loaded, None, self);
        let problems = prepared.swap.problems.clone();
        self.change(|state| {
            let is_current = |now: &&mut PolicyRecord| {
                Arc::ptr_eq(&now.loading, &loading) && !prepared.is_disabled_by(&state.overrides)
            };
            let Some(record) = state.policies.get_mut(name).filter(is_current) else {
                return Ok(problems);
            };
            if let Some(loaded) =
                prepared.loaded().filter(|own| record.last_loaded.as_ref() != Some(own))
            {
                let changed = PolicyRecord { last_loaded: Some(loaded.clone()), ..record.clone() };
                state.store.put(name, &changed)?;
                *record = changed;
            }
            state.scheduler.install(prepared, &mut record.load, &record.kept);
            state.store_what_is_kept();
            Ok(problems)
        })
    }
}

impl LoadContext for Shared {
    fn serving(&self) -> PolicySet {
        self.state.lock().scheduler.policies().clone()
    }

    fn warm_up(&self, active: &Arc<ActivePolicy>) -> Option<Mirrored> {
        Mirrored::warm_up(active, self.state.lock().scheduler.engine().inventory())
    }

    fn read(&self, source: &Source) -> Result<Readings, String> {
        self.state.lock().read(source)
    }
}

impl State {
    fn wanted(&self) -> BTreeMap<ObjectName, Wanted> {
        let mut records = Vec::from_iter(&self.policies);
        records.sort_by_key(|(_, record)| record.created_at);
        let written = records
            .into_iter()
            .filter_map(|(name, record)| Some((name.clone(), record.policy().ok()?)));
        reconcile::wanted(written, &self.overrides, self.scheduler.tenants()).into_iter().collect()
    }

    pub(super) fn take_out_disabled(&mut self) {
        for record in self.policies.values_mut() {
            if let Some(load) = record.load.take_if(|load| {
                self.overrides.find(Action::Disable, Some(&load.wanted.policy)).is_some()
            }) {
                self.scheduler
                    .change_policies(|policies| policies.remove(&load.wanted.policy.id()));
            }
        }
    }

    pub(super) fn delete_policy(&mut self, name: &ObjectName) -> Result<(), ApiError> {
        let policy = self.policies.get(name).ok_or_else(|| name.not_found())?.policy()?;
        // A promotion or an undo ends with its policy, and a disable outlasts it.
        if self.overrides.find(Action::Promote, Some(&policy)).is_some() {
            self.remove_override(&self.overrides.key(Action::Promote, Some(&policy)))?;
        }
        self.store.remove(name)?;
        self.policies.remove(name);
        self.scheduler.delete_policy(&policy.id());
        Ok(())
    }

    fn remove_override(&mut self, key: &str) -> Result<(), ApiError> {
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        let order = ObjectName::new(Kind::Override, namespace, name);
        self.store.remove(&order)?;
        self.set_setting(order, None)
    }
}
