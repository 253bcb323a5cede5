//! Policies' records, and the swap.
//!
//! A record holds two specs: the one that was last applied and the last one that loaded. The second
//! serves until the first loads, across restarts too.

use std::sync::Arc;

use berth_engine::Timestamp;
use berth_objects::{FieldError, Kind, PluginRef, Policy};
use berth_policy::{ActivePolicy, Mirrored, PolicyError};
use berth_server::{ApiError, ApplyOutcome, ObjectName};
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
}

#[derive(Clone, Debug)]
pub(super) struct LoadResult {
    pub generation: u64,
    /// A reason and a message.
    pub error: Option<(&'static str, String)>,
}

impl PolicyRecord {
    pub fn policy(&self) -> Result<Policy, FieldError> {
        Policy::parse(Kind::of(&self.object)?.unwrap_or(Kind::Policy), &self.object)
    }

    fn is_serving(&self) -> bool {
        self.load
            .as_ref()
            .is_some_and(|load| load.generation == self.generation && load.error.is_none())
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
        let pushed = PluginRef::Sha256(sha256.to_owned());
        let records = self.state.lock().policies.clone();
        for (name, record) in records {
            if record.policy()?.spec.plugin == pushed {
                self.reconcile(&name)?;
            }
        }
        Ok(())
    }

    pub(super) fn restore_policies(&self) -> Result<(), ApiError> {
        let records = self.state.lock().policies.clone();
        records.keys().try_for_each(|name| self.reconcile(name).map(drop))
    }

    /// Loads what was last applied, with no lock on the state, and swaps it in. Returns what went
    /// wrong, if anything did.
    fn reconcile(&self, name: &ObjectName) -> Result<Option<String>, ApiError> {
        let _loading = self.loading.lock();
        let record = self.state.lock().policies.get(name).cloned();
        let Some(record) = record.filter(|record| !record.is_serving()) else { return Ok(None) };
        let policy = record.policy()?;
        let (active, error) = match self.load(policy.clone()) {
            Ok(active) => (active, None),
            Err(error) => {
                let fallback = self.fallback(name, &record, policy, &error)?;
                let effect = match fallback.plugin() {
                    Some(plugin) => format!("sha256:{} still serves", plugin.sha256()),
                    None => format!(
                        "its failurePolicy, {:?}, applies to the pods that it matches",
                        fallback.policy.spec.failure_policy
                    ),
                };
                (fallback, Some((error.reason(), format!("{error}; {effect}"))))
            }
        };
        match &error {
            None => tracing::info!(sha256 = %active.reference.sha256, "{name} is serving"),
            Some((_, problem)) => tracing::warn!("{name} is not ready: {problem}"),
        }
        self.change(|state| {
            let is_same = |now: &&mut PolicyRecord| now.created_at == record.created_at;
            let Some(current) = state.policies.get_mut(name).filter(is_same) else {
                return Ok(None);
            };
            let mut changed = current.clone();
            changed.load = Some(LoadResult { generation: record.generation, error: error.clone() });
            if error.is_none() && changed.last_loaded.as_ref() != Some(&record.object) {
                changed.last_loaded = Some(record.object);
                state.store.put(name, &changed)?;
            }
            *current = changed;
            state.scheduler.change_policies(|policies| policies.insert(active));
            Ok(error.map(|(_, problem)| problem))
        })
    }

    /// Returns the policy with its copy of the nodes already made.
    fn load(&self, policy: Policy) -> Result<Arc<ActivePolicy>, PolicyError> {
        let active = Arc::new(self.loader.load(policy)?);
        let mirrored = Mirrored::warm_up(&active, self.state.lock().scheduler.engine.inventory());
        mirrored.map(Mirrored::catch_up).transpose()?;
        Ok(active)
    }

    /// What serves in place of a spec that does not load.
    fn fallback(
        &self,
        name: &ObjectName,
        record: &PolicyRecord,
        policy: Policy,
        error: &PolicyError,
    ) -> Result<Arc<ActivePolicy>, ApiError> {
        let serving = self.state.lock().scheduler.policies().get(&policy.id()).cloned();
        let earlier = record
            .last_loaded
            .as_ref()
            .map(|object| Policy::parse(name.kind, object))
            .transpose()?;
        let working =
            serving.filter(|active| active.plugin().is_some()).or_else(|| self.load(earlier?).ok());
        Ok(working.unwrap_or_else(|| Arc::new(ActivePolicy::unloaded(policy, error.to_string()))))
    }
}

impl State {
    pub(super) fn delete_policy(&mut self, name: &ObjectName) -> Result<(), ApiError> {
        let id = self.policies.get(name).ok_or_else(|| name.not_found())?.policy()?.id();
        self.store.remove(name)?;
        self.policies.remove(name);
        self.scheduler.change_policies(|policies| policies.remove(&id));
        Ok(())
    }
}
