//! What serves after a policy's spec changes.

use std::sync::Arc;

use berth_policy_kinds::facts::Source;
use berth_policy_kinds::{Mode, Policy, ValidationAction};

use crate::active::Unloaded;
use crate::{
    ActivePolicy, Candidate, Fact, Grant, Loader, Mirrored, NotReady, PolicyError, PolicySet,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Problems {
    pub own: Option<NotReady>,
    pub candidate: Option<NotReady>,
}

impl Problems {
    pub fn iter(&self) -> impl Iterator<Item = &NotReady> {
        self.own.iter().chain(&self.candidate)
    }
}

/// Give it to [`crate::Scheduler::swap`].
pub struct Swap {
    pub active: Arc<ActivePolicy>,
    pub(crate) candidate: Option<Arc<Candidate>>,
    pub problems: Problems,
    /// The first readings of the sources that are new.
    pub facts: Vec<(Source, Fact)>,
}

impl Swap {
    pub fn unread(&self, serving: &PolicySet) -> Vec<Source> {
        let mut own = PolicySet::default();
        own.insert(self.active.clone());
        own.set_candidate("", self.candidate.clone());
        own.wanted_facts()
            .into_keys()
            .filter(|source| !serving.facts.contains_key(source))
            .collect()
    }
}

/// What may serve in place of a spec that does not load.
pub struct Fallbacks {
    pub serving: PolicySet,
    /// The last spec that ever loaded, for after a restart.
    pub last_loaded: Option<Policy>,
    /// If nothing can serve, the policy fails only at these hooks.
    pub known_hooks: Option<Vec<String>>,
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
    ) -> Swap {
        let load = |policy: Policy, grant: Option<&Grant>, is_candidate: bool| {
            let mut active = self.load(policy, grant)?;
            active.is_candidate = is_candidate;
            let active = Arc::new(active);
            warm_up(&active).map(Mirrored::catch_up).transpose()?;
            Ok::<_, PolicyError>(active)
        };
        let candidate =
            policy.promoted().zip(policy.spec.candidate.clone()).map(|(promoted, rules)| {
                let grant = grant.map(|own| {
                    if rules.mode() == Mode::Shadow { own.for_shadow() } else { own.clone() }
                });
                let is_same = |each: &&Arc<Candidate>| {
                    (&each.active.policy, &each.rules, &each.active.grant)
                        == (&promoted, &rules, &grant)
                };
                let running = fallbacks.serving.candidate(&policy.id()).filter(is_same).cloned();
                running.map_or_else(
                    || {
                        load(promoted, grant.as_ref(), true)
                            .map(|active| Candidate::new(active, rules).into())
                    },
                    Ok,
                )
            });
        let failure = candidate
            .iter()
            .find_map(|each| each.as_ref().err())
            .map(|error| NotReady { reason: error.reason(), message: error.to_string() });
        let alone =
            |policy: Policy| Policy { spec: policy.spec.serving(policy.spec.release()), ..policy };
        let (active, own) = self.load_or_fall_back(alone(policy), grant, fallbacks, |policy| {
            load(alone(policy), grant, false)
        });
        Swap {
            active,
            candidate: candidate.and_then(Result::ok),
            problems: Problems { own, candidate: failure },
            facts: Vec::new(),
        }
    }

    fn load_or_fall_back(
        &self,
        policy: Policy,
        grant: Option<&Grant>,
        fallbacks: Fallbacks,
        load: impl Fn(Policy) -> Result<Arc<ActivePolicy>, PolicyError>,
    ) -> (Arc<ActivePolicy>, Option<NotReady>) {
        let serving = fallbacks
            .serving
            .get(&policy.id())
            .cloned()
            .filter(|active| active.plugin().is_some() && active.grant.as_ref() == grant);
        let error = match serving
            .clone()
            .filter(|active| active.policy == policy)
            .map_or_else(|| load(policy.clone()), Ok)
        {
            Ok(active) => return (active, None),
            Err(error) => error,
        };
        let working = serving.or_else(|| load(fallbacks.last_loaded?).ok());
        let effect = match &working {
            Some(active) if active.plugin().is_none() => "nothing serves".into(),
            Some(active) => format!("sha256:{} still serves", active.reference.sha256),
            None if matches!(error, PolicyError::NotAllowed(_)) => "it does not run".into(),
            None if policy.spec.validation_action == ValidationAction::Record => {
                "nothing is refused".into()
            }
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
                PolicyError::Start(_) | PolicyError::Unserved(_) => policy
                    .spec
                    .plugin
                    .iter()
                    .flat_map(|own| self.plugin(own))
                    .next()
                    .map(|own| own.hooks().iter().map(ToString::to_string).collect()),
                _ => None,
            };
            let hooks = hooks.or(fallbacks.known_hooks);
            Arc::new(self.with_grant(
                ActivePolicy::new(policy, Err(Unloaded::Broken(error.to_string(), hooks))),
                grant,
            ))
        });
        (active, Some(NotReady { reason: error.reason(), message: format!("{error}; {effect}") }))
    }
}
