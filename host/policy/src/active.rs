//! One policy with its plugin, and the rules that every call to it follows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::{PolicyRef, Timestamp};
use berth_expressions::Condition;
use berth_policy_kinds::{MatchCondition, Policy};
use berth_sandbox::contract::lifecycle::Needs;
use berth_sandbox::{Failure, Hook, Instance, Limits, Plugin};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::backoff::Backoff;
use crate::grant::Grant;
use crate::mirror::Warm;
use crate::pace::{Pace, thread_time};
use crate::{Latency, PolicySet, bundled_hooks, facts, spare};

/// An admission call waits this long at most for its team's CPU time.
pub(crate) const LONGEST_REST: Duration = Duration::from_secs(2);

const OUT_OF_CPU_TIME: &str = "its tenant's plugins have used up their CPU time";

/// Ends the name of a candidate's slot.
pub(crate) const CANDIDATE: &str = " (candidate)";

/// Never changes once it is built: a swap replaces it whole.
pub struct ActivePolicy {
    pub policy: Policy,
    pub reference: PolicyRef,
    /// Why there is no plugin, if there is none. Every call then fails.
    pub(crate) loaded: Result<Arc<Loaded>, Unloaded>,
    pub is_candidate: bool,
    /// For a team's policy, once it is past loading.
    pub grant: Option<Grant>,
    /// `None` where time is not real, too.
    pub(crate) pace: Option<Arc<Pace>>,
    pub(crate) backoff: Mutex<Backoff>,
    failures: Mutex<Failures>,
    latency: Mutex<Latency>,
    /// Its match conditions, in their order.
    conditions: Vec<Result<Condition, String>>,
}

pub(crate) struct Loaded {
    pub plugin: Arc<Plugin>,
    /// As it describes itself.
    pub name: String,
    /// Without those that are idle.
    pub hooks: Vec<Hook>,
    pub settings: String,
    pub limits: Limits,
    pub needs: Needs,
    /// Empty while a call has the instance, and after a failure.
    pub warm: Mutex<Option<Warm>>,
    /// A fresh one, for the next call that needs that.
    pub spare: Mutex<Option<Instance>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, thiserror::Error)]
pub(crate) enum Unloaded {
    #[error("the policy has only a candidate")]
    Absent,
    #[error("it is being loaded")]
    Loading,
    /// With its hooks, if it got far enough to show them.
    #[error("{0}")]
    Broken(String, Option<Vec<String>>),
}

impl Loaded {
    pub fn fresh_instance(&self) -> Result<Instance, Failure> {
        Instance::new(&self.plugin, &self.settings, &self.limits)
    }
}

/// What has gone wrong with this hash since it was loaded.
#[derive(Clone, Debug, Default)]
pub struct Failures {
    pub count: u64,
    pub last: Option<String>,
}

/// Whom a call is for.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub hook: Hook,
    pub namespace: &'a str,
    pub workload: &'a str,
}

/// The policy gave no answer, so its `failurePolicy` decides.
#[derive(Debug)]
pub struct Unanswered {
    pub cause: String,
    /// `None` if only a change to the policy can help.
    pub retry_at: Option<Timestamp>,
}

impl ActivePolicy {
    pub(crate) fn new(policy: Policy, loaded: Result<Arc<Loaded>, Unloaded>) -> Self {
        let sha256 = loaded.as_ref().map_or("".into(), |loaded| loaded.plugin.sha256().clone());
        let reference = PolicyRef { policy: policy.id().into(), sha256 };
        Self {
            conditions: policy
                .spec
                .selectors
                .conditions
                .iter()
                .map(MatchCondition::compile)
                .collect(),
            policy,
            reference,
            loaded,
            is_candidate: false,
            grant: None,
            pace: None,
            backoff: Mutex::default(),
            failures: Mutex::default(),
            latency: Mutex::default(),
        }
    }

    pub(crate) fn granted(self, grant: Option<Grant>, pace: Option<Arc<Pace>>) -> Self {
        Self { grant, pace, ..self }
    }

    /// The same plugin, whose calls count against nobody.
    pub(crate) fn twin(&self) -> Self {
        Self { grant: self.grant.clone(), ..Self::new(self.policy.clone(), self.loaded.clone()) }
    }

    /// A [`Self::twin`] that leaves the warm instance alone.
    pub(crate) fn with_own_instance(&self) -> Self {
        let loaded = self.loaded.clone().map(|own| {
            Arc::new(Loaded {
                plugin: own.plugin.clone(),
                name: own.name.clone(),
                hooks: own.hooks.clone(),
                settings: own.settings.clone(),
                limits: own.limits.clone(),
                needs: own.needs.clone(),
                warm: Mutex::default(),
                spare: Mutex::default(),
            })
        });
        Self { loaded, ..self.twin() }
    }

    /// Tells it apart from its policy's other plugin.
    pub(crate) fn slot(&self) -> String {
        format!("{}{}", self.reference.policy, if self.is_candidate { CANDIDATE } else { "" })
    }

    pub(crate) fn reads_nodes(&self) -> bool {
        Hook::ALL.iter().any(|hook| hook.reads_nodes() && self.has(*hook))
    }

    pub(crate) fn weight(&self) -> f64 {
        self.grant
            .iter()
            .map(|grant| grant.rules.max_weight)
            .fold(self.policy.spec.weight, f64::min)
    }

    /// How long its team must wait before the next call.
    pub(crate) fn rest(&self) -> Duration {
        self.pace
            .as_ref()
            .zip(self.grant.as_ref())
            .map_or(Duration::ZERO, |(pace, grant)| pace.rest(grant))
    }

    pub(crate) fn charge(&self, time: Duration) {
        self.pace.iter().zip(&self.grant).for_each(|(pace, grant)| pace.charge(grant, time));
    }

    pub(crate) fn charging<T>(&self, work: impl FnOnce() -> T) -> T {
        let began = self.pace.as_ref().map(|_| thread_time());
        let result = work();
        if let Some(began) = began {
            self.charge(thread_time().saturating_sub(began));
        }
        result
    }

    /// Charges a call, and notes how long it took.
    pub(crate) fn timing<T>(&self, call: impl FnOnce() -> T) -> T {
        let (began, result) = (Instant::now(), self.charging(call));
        self.latency.lock().add(began.elapsed());
        result
    }

    pub fn latency(&self) -> Latency {
        self.latency.lock().clone()
    }

    /// Stands in for a policy until it has loaded, so that it is not silently skipped.
    pub fn loading(policy: Policy) -> Self {
        let state = if policy.spec.plugin.is_some() { Unloaded::Loading } else { Unloaded::Absent };
        Self::new(policy, Err(state))
    }

    pub fn is_loading(&self) -> bool {
        matches!(self.loaded, Err(Unloaded::Loading))
    }

    pub fn plugin(&self) -> Option<&Plugin> {
        self.loaded.as_ref().ok().map(|loaded| &*loaded.plugin)
    }

    /// A plugin that nothing is known of might have any hook that decides something.
    pub fn has(&self, hook: Hook) -> bool {
        match &self.loaded {
            Ok(loaded) => loaded.hooks.contains(&hook),
            Err(Unloaded::Absent) => false,
            Err(Unloaded::Broken(_, Some(hooks))) => hooks.iter().any(|name| name == hook.name()),
            Err(_) => match self.policy.spec.plugin.as_ref().and_then(bundled_hooks) {
                Some(hooks) => hooks.iter().any(|name| name == hook.name()),
                None => hook < Hook::PlaceGroup,
            },
        }
    }

    /// Whether it has any hook that runs at admission.
    pub fn admits(&self) -> bool {
        Hook::ALL.into_iter().any(|hook| hook.admits() && self.has(hook))
    }

    /// As in Kubernetes, a condition that is false outweighs one that cannot be worked out.
    /// `values` are those of [`MatchCondition::VARIABLES`].
    pub fn meets_conditions(&self, values: [&Value; 3]) -> Result<bool, String> {
        let variables = Vec::from_iter(MatchCondition::VARIABLES.into_iter().zip(values));
        if self.rest() > LONGEST_REST {
            return Err(OUT_OF_CPU_TIME.into());
        }
        let mut result = Ok(true);
        for (written, compiled) in
            self.policy.spec.selectors.conditions.iter().zip(&self.conditions)
        {
            let compiled = compiled.as_ref().map_err(String::clone);
            match self.charging(|| compiled?.holds(&variables)) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(problem) => {
                    result =
                        Err(format!("its condition `{}` gave an error: {problem}", written.title()))
                }
            }
        }
        result
    }

    pub fn failures(&self) -> Failures {
        self.failures.lock().clone()
    }

    /// Calls a fresh instance. `call` should check the answer too, so that a bad one is counted.
    /// A dry run leaves no trace: it neither counts a failure nor ends a back-off.
    pub fn call_fresh<T>(
        &self,
        set: &PolicySet,
        subject: Subject,
        now: Timestamp,
        dry_run: bool,
        call: impl FnOnce(&mut Instance) -> Result<T, Failure>,
    ) -> Result<T, Unanswered> {
        let loaded = self.ready(subject, now)?;
        match self.rest() {
            rest if rest <= LONGEST_REST => std::thread::sleep(rest),
            _ => {
                return Err(Unanswered { cause: OUT_OF_CPU_TIME.into(), retry_at: None });
            }
        }
        let result = self.timing(|| {
            let spare = loaded.spare.lock().take();
            let mut fresh = spare.map_or_else(|| loaded.fresh_instance(), Ok)?;
            fresh.refresh(Vec::from_iter(
                set.facts_of(&self.policy)
                    .map(|(name, fact)| facts::to_contract(name, &fact, |_| None)),
            ))?;
            let answer = call(&mut fresh);
            // A team's is made on its own time.
            if self.policy.namespace.is_none() {
                spare::replace(fresh, loaded);
            }
            answer
        });
        if dry_run {
            return result
                .map_err(|failure| Unanswered { cause: failure.to_string(), retry_at: None });
        }
        self.record(subject, now, result)
    }

    pub(crate) fn ready(
        &self,
        subject: Subject,
        now: Timestamp,
    ) -> Result<&Arc<Loaded>, Unanswered> {
        if let Some((until, cause)) = self.backoff.lock().pause(&subject, now) {
            let cause = format!("backing off after repeated failures; the last: {cause}");
            return Err(Unanswered { cause, retry_at: Some(until) });
        }
        self.loaded.as_ref().map_err(|cause| Unanswered {
            cause: format!("its plugin is not loaded: {cause}"),
            retry_at: None,
        })
    }

    pub(crate) fn record<T>(
        &self,
        subject: Subject,
        now: Timestamp,
        result: Result<T, Failure>,
    ) -> Result<T, Unanswered> {
        result.inspect(|_| self.backoff.lock().succeeded(&subject)).map_err(|failure| {
            let cause = failure.to_string();
            let PolicyRef { policy, sha256 } = &self.reference;
            tracing::debug!(%policy, %sha256, hook = %subject.hook, subject.workload, "{cause}");
            let retry_at = Some(self.backoff.lock().failed(&subject, &cause, now));
            let mut failures = self.failures.lock();
            *failures = Failures { count: failures.count + 1, last: Some(cause.clone()) };
            Unanswered { cause, retry_at }
        })
    }
}
