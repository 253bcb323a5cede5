//! Policies' records, and the swap.
//!
//! A record holds two specs: the one that was last applied and the last one that loaded. The second
//! serves until the first loads, across restarts too.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::Timestamp;
use berth_objects::{FieldError, Kind, PluginRef, Policy};
use berth_policy::{Fallbacks, Grant, Granter, Mirrored, NotReady};
use berth_server::{ApiError, ApplyOutcome, ObjectName};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::backend::outcome;
use super::{Shared, State};
use crate::now;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PolicyRecord {
    pub created_at: Timestamp,
    pub generation: u64,
    pub object: Value,
    pub last_loaded: Option<Value>,
    /// How loading went. Each start of the daemon finds out anew.
    #[serde(skip)]
    pub load: Option<LoadResult>,
    /// Held while it loads, so that its loads end in the order they began. Taken before the state.
    #[serde(skip)]
    loading: Arc<Mutex<()>>,
}

#[derive(Clone, Debug)]
pub(super) struct LoadResult {
    pub generation: u64,
    pub error: Option<NotReady>,
    grant: Option<Grant>,
}

impl PolicyRecord {
    pub fn policy(&self) -> Result<Policy, FieldError> {
        Policy::parse(Kind::of(&self.object)?.unwrap_or(Kind::Policy), &self.object)
    }

    fn is_serving(&self, grant: &Option<Grant>) -> bool {
        self.load.as_ref().is_some_and(|load| {
            load.generation == self.generation && load.error.is_none() && load.grant == *grant
        })
    }
}

impl Shared {
    pub(super) fn apply_policy(
        &self,
        name: &ObjectName,
        object: Value,
    ) -> Result<(ApplyOutcome, Vec<String>), ApiError> {
        let policy = Policy::parse(name.kind, &object)?;
        let outcome = self.change(|state| {
            let existing = state.policies.get(name);
            let outcome = outcome(existing.map(|record| &record.object), &object);
            let mut record = existing.cloned().unwrap_or(PolicyRecord {
                created_at: now(),
                generation: 0,
                object: Value::Null,
                last_loaded: None,
                load: None,
                loading: Arc::default(),
            });
            record.generation += u64::from(record.object["spec"] != object["spec"]);
            record.object = object;
            state.store.put(name, &record)?;
            state.policies.insert(name.clone(), record);
            Ok::<_, ApiError>(outcome)
        })?;
        let problem =
            self.reconcile(name)?.map(|problem| format!("{name} is not ready: {problem}"));
        Ok((outcome, problem.into_iter().chain(policy.warning().map(String::from)).collect()))
    }

    /// Tries the policies that may have been waiting for this plugin.
    pub(super) fn retry_policies(&self, sha256: &str) -> Result<(), ApiError> {
        let pushed = PluginRef::Pushed(sha256.to_owned());
        let records = self.state.lock().policies.clone();
        for (name, record) in records {
            if record.policy()?.spec.plugin == pushed {
                self.reconcile(&name)?;
            }
        }
        Ok(())
    }

    /// Loads those that have not been tried under what their tenant now allows.
    pub(super) fn reconcile_all(&self) -> Result<(), ApiError> {
        let state = self.state.lock();
        let is_stale = |(name, grant): &(ObjectName, Option<Grant>)| {
            state.policies[name].load.as_ref().is_none_or(|load| load.grant != *grant)
        };
        let stale = Vec::from_iter(state.grants().into_iter().filter(is_stale));
        drop(state);
        stale.iter().try_for_each(|(name, _)| self.reconcile(name).map(drop))
    }

    /// Loads what was last applied, with no lock on the state, and swaps it in. Returns what went
    /// wrong, if anything did.
    fn reconcile(&self, name: &ObjectName) -> Result<Option<String>, ApiError> {
        let loading = self
            .state
            .lock()
            .policies
            .get(name)
            .map(|record| record.loading.clone())
            .unwrap_or_default();
        let _loading = loading.lock();
        let record = self.state.lock().policies.get(name).cloned();
        let grant = self.state.lock().grants().remove(name).flatten();
        let Some(record) = record.filter(|record| !record.is_serving(&grant)) else {
            return Ok(None);
        };
        let policy = record.policy()?;
        let fallbacks = Fallbacks {
            serving: self.state.lock().scheduler.policies().get(&policy.id()).cloned(),
            last_loaded: record
                .last_loaded
                .as_ref()
                .map(|object| Policy::parse(name.kind, object))
                .transpose()?,
        };
        let (active, error) =
            self.loader.prepare_swap(policy, grant.as_ref(), fallbacks, |active| {
                Mirrored::warm_up(active, self.state.lock().scheduler.engine.inventory())
            });
        match &error {
            None => tracing::info!(sha256 = %active.reference.sha256, "{name} is serving"),
            Some(problem) => tracing::warn!("{name} is not ready: {}", problem.message),
        }
        self.change(|state| {
            let is_same = |now: &&mut PolicyRecord| Arc::ptr_eq(&now.loading, &loading);
            let Some(current) = state.policies.get_mut(name).filter(is_same) else {
                return Ok(None);
            };
            let mut changed = current.clone();
            changed.load =
                Some(LoadResult { generation: record.generation, error: error.clone(), grant });
            if error.is_none() && changed.last_loaded.as_ref() != Some(&record.object) {
                changed.last_loaded = Some(record.object);
                state.store.put(name, &changed)?;
            }
            *current = changed;
            state.scheduler.change_policies(|policies| policies.insert(active));
            Ok(error.map(|problem| problem.message))
        })
    }
}

impl State {
    fn grants(&self) -> BTreeMap<ObjectName, Option<Grant>> {
        let (mut all, mut granter) =
            (Vec::from_iter(&self.policies), Granter::new(self.scheduler.tenants()));
        all.sort_by_key(|(_, record)| record.created_at);
        all.into_iter()
            .map(|(name, record)| {
                (name.clone(), record.policy().ok().and_then(|policy| granter.next(&policy)))
            })
            .collect()
    }

    pub(super) fn delete_policy(&mut self, name: &ObjectName) -> Result<(), ApiError> {
        let id = self.policies.get(name).ok_or_else(|| name.not_found())?.policy()?.id();
        self.store.remove(name)?;
        self.policies.remove(name);
        self.scheduler.change_policies(|policies| policies.remove(&id));
        Ok(())
    }
}
