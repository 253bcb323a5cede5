//! What serves after a policy's spec changes, and how its status says so.

use std::sync::Arc;

use berth_objects::{Policy, ValidationAction};
use serde_json::{Value, json};

use crate::active::Unloaded;
use crate::{ActivePolicy, Grant, Loader, Mirrored, PolicyError};

/// Why a spec does not serve.
#[derive(Clone, Debug, PartialEq)]
pub struct NotReady {
    pub reason: &'static str,
    pub message: String,
}

/// What may serve in place of a spec that does not load.
pub struct Fallbacks {
    pub serving: Option<Arc<ActivePolicy>>,
    /// The last spec that ever loaded, for after a restart.
    pub last_loaded: Option<Policy>,
}

impl Loader {
    /// Returns what to swap in, with its copy of the nodes already made. `warm_up` should call
    /// [`Mirrored::warm_up`], and is the only step that needs the inventory.
    pub fn prepare_swap(
        &self,
        policy: Policy,
        grant: Option<&Grant>,
        fallbacks: Fallbacks,
        warm_up: impl Fn(&Arc<ActivePolicy>) -> Option<Mirrored>,
    ) -> (Arc<ActivePolicy>, Option<NotReady>) {
        let load = |policy: Policy| -> Result<Arc<ActivePolicy>, PolicyError> {
            let active = Arc::new(self.load(policy, grant)?);
            warm_up(&active).map(Mirrored::catch_up).transpose()?;
            Ok(active)
        };
        let error = match load(policy.clone()) {
            Ok(active) => return (active, None),
            Err(error) => error,
        };
        let serving = fallbacks
            .serving
            .filter(|active| active.plugin().is_some() && active.grant.as_ref() == grant);
        let working = serving.or_else(|| load(fallbacks.last_loaded?).ok());
        let effect = match &working {
            Some(active) => format!("sha256:{} still serves", active.reference.sha256),
            None if matches!(error, PolicyError::NotAllowed(_)) => "it does not run".into(),
            None if policy.spec.validation_action == ValidationAction::Warn => {
                "the pods that it matches get a warning".into()
            }
            None => format!(
                "its failurePolicy, {:?}, applies to the pods that it matches",
                policy.spec.failure_policy
            ),
        };
        let active = working.unwrap_or_else(|| {
            let hooks = match error {
                PolicyError::NotAllowed(_) => Some(Vec::new()),
                PolicyError::Start(_) => {
                    self.plugin(&policy.spec.plugin).ok().map(|each| each.hooks().to_vec())
                }
                _ => None,
            };
            Arc::new(self.with_grant(
                ActivePolicy::new(policy, Err(Unloaded::Broken(error.to_string(), hooks))),
                grant,
            ))
        });
        (active, Some(NotReady { reason: error.reason(), message: format!("{error}; {effect}") }))
    }
}

/// A policy's `status`, given what serves and how loading `generation` went.
pub fn status(active: Option<&ActivePolicy>, generation: u64, problem: Option<&NotReady>) -> Value {
    let ready = match problem {
        None => json!({"type": "Ready", "status": "True", "reason": "Loaded"}),
        Some(NotReady { reason, message }) => {
            json!({"type": "Ready", "status": "False", "reason": reason, "message": message})
        }
    };
    let failures = active.map(ActivePolicy::failures).unwrap_or_default();
    let mut status = json!({"observedGeneration": generation, "conditions": [ready], "failures": failures.count});
    if let Some(last) = failures.last {
        status["lastFailure"] = last.into();
    }
    if let Some(loaded) = active.and_then(|active| active.loaded.as_ref().ok()) {
        status["activeSha256"] = json!(loaded.plugin.sha256());
        status["hooks"] = loaded.hooks.iter().map(|hook| hook.name()).collect();
    }
    status
}
