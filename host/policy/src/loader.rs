//! Finds a policy's plugin, compiles it and checks its settings.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use berth_objects::FieldError;
use berth_policy_kinds::{PluginRef, Policy};
use berth_registry::Error as FetchError;
use berth_sandbox::{
    Failure, Hook, Instance, Limits, LoadError, NativePlugin, Plugin, Sandbox, printable,
};
use parking_lot::Mutex;
use serde_json::Value;

use crate::active::{Loaded, Unloaded};
use crate::grant::Grant;
use crate::mirror::Warm;
use crate::pace::Pace;
use crate::{ActivePolicy, Reason, Sources, reach};

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("there is no bundled plugin {0:?}; there are {names}", names = bundled_names())]
    UnknownBundled(String),
    #[error(
        "this berth has no {0} with the hash {1}, and kept none; `berth plugin bundled` lists its own"
    )]
    UnknownPin(String, String),
    #[error("{0}")]
    NotAllowed(String),
    #[error("{0}")]
    Location(String),
    /// The spec asks for something that the plugin has no hook for.
    #[error("{0}")]
    Unserved(String),
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Start(#[from] Failure),
}

fn bundled_names() -> String {
    berth_bundled::PLUGINS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}

/// The hooks that a bundled plugin exports, which are known even if it does not load.
pub fn bundled_hooks(plugin: &PluginRef) -> Option<Vec<String>> {
    let PluginRef::Bundled { name, .. } = plugin else { return None };
    Some(berth_bundled::hooks(name)?.iter().map(ToString::to_string).collect())
}

impl PolicyError {
    /// The `reason` of the policy's `Ready` condition.
    pub fn reason(&self) -> Reason {
        match self {
            Self::UnknownBundled(_)
            | Self::UnknownPin(..)
            | Self::Load(LoadError::Missing(_))
            | Self::Fetch(FetchError::Missing(_)) => Reason::PluginNotFound,
            Self::Load(LoadError::WrongBytes { .. })
            | Self::Fetch(FetchError::WrongBytes { .. }) => Reason::HashMismatch,
            Self::Fetch(FetchError::NotAllowed(_)) => Reason::SourceNotAllowed,
            Self::Fetch(FetchError::Unsigned(_)) => Reason::BadSignature,
            Self::Fetch(FetchError::Failed(_)) => Reason::FetchFailed,
            Self::Location(_) | Self::Unserved(_) => Reason::InvalidSpec,
            Self::Load(LoadError::UnknownContract(_)) => Reason::UnknownContract,
            Self::Start(Failure::Settings(_)) => Reason::InvalidSettings,
            Self::NotAllowed(_) => Reason::NotAllowed,
            Self::Load(_) => Reason::InvalidPlugin,
            Self::Start(_) => Reason::PluginFailed,
        }
    }
}

pub struct Loader {
    sandbox: Sandbox,
    pub sources: Sources,
    /// By team. `None` where time is not real.
    paces: Option<Mutex<HashMap<String, Weak<Pace>>>>,
}

impl Loader {
    pub fn new(sandbox: Sandbox, sources: Sources) -> Self {
        Self { sandbox, sources, paces: None }
    }

    /// For a daemon: it holds each team's plugins to their share of a core.
    pub fn pacing_teams(self) -> Self {
        Self { paces: Some(Mutex::default()), ..self }
    }

    pub(crate) fn with_grant(&self, active: ActivePolicy, grant: Option<&Grant>) -> ActivePolicy {
        let pace = self.paces.as_ref().zip(grant).map(|(paces, grant)| {
            let mut paces = paces.lock();
            paces.retain(|_, pace| pace.strong_count() > 0);
            let pace = paces
                .get(&grant.team)
                .and_then(Weak::upgrade)
                .unwrap_or_else(|| Arc::new(Pace::new()));
            paces.insert(grant.team.clone(), Arc::downgrade(&pace));
            pace
        });
        active.granted(grant.cloned(), pace)
    }

    pub(crate) fn compile(&self, component: &[u8]) -> Result<Arc<Plugin>, LoadError> {
        self.sandbox.load(component)
    }

    /// Finds what no later push, fetch or grant could mend: a bundled plugin that this berth does not
    /// have, or settings that such a plugin rejects.
    pub fn check(&self, policy: &Policy) -> Result<(), FieldError> {
        for (path, policy) in
            [("spec", Some(policy.clone())), ("spec.candidate", policy.promoted())]
        {
            let is_bundled = |own: &Policy| {
                matches!(own.spec.plugin, Some(PluginRef::Bundled { pin: None, .. }))
            };
            let Some(policy) = policy.filter(is_bundled) else { continue };
            match self.load(policy, None) {
                Err(error @ PolicyError::UnknownBundled(_)) => {
                    return Err(FieldError::new(
                        format!("{path}.plugin.bundled"),
                        error.to_string(),
                    ));
                }
                Err(error @ PolicyError::Start(Failure::Settings(_))) => {
                    return Err(FieldError::new(format!("{path}.settings"), error.to_string()));
                }
                Err(PolicyError::Unserved(problem)) => return Err(FieldError::new(path, problem)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Slow the first time a hash is seen. It touches nothing that is serving.
    pub fn load(&self, policy: Policy, grant: Option<&Grant>) -> Result<ActivePolicy, PolicyError> {
        grant
            .map_or(Ok(()), |grant| grant.check_policy(&policy))
            .map_err(PolicyError::NotAllowed)?;
        let Some(reference) = &policy.spec.plugin else {
            return Ok(self.with_grant(ActivePolicy::new(policy, Err(Unloaded::Absent)), grant));
        };
        let plugin = self.plugin(reference)?;
        let limits =
            grant.map_or_else(|| plugin.limits.clone(), |grant| grant.lower(&plugin.limits));
        self.start(policy, grant, plugin, limits)
    }

    pub(crate) fn start(
        &self,
        policy: Policy,
        grant: Option<&Grant>,
        plugin: Arc<Plugin>,
        limits: Limits,
    ) -> Result<ActivePolicy, PolicyError> {
        let settings = Value::Object(policy.spec.settings.clone()).to_string();
        let started = Instance::describe(&plugin, &limits).and_then(|own| {
            Ok((printable(&own.name), Instance::new(&plugin, &settings, &limits)?))
        });
        let is_idle = |hook: &Hook| {
            started
                .iter()
                .any(|(_, own)| own.needs().idle_hooks.iter().any(|name| name == hook.name()))
        };
        let hooks = Vec::from_iter(plugin.hooks().iter().copied().filter(|hook| !is_idle(hook)));
        grant.map_or(Ok(()), |grant| grant.check_hooks(&hooks)).map_err(PolicyError::NotAllowed)?;
        let (name, instance) = started?;
        reach::check_hooks(&policy.spec, &hooks).map_err(PolicyError::Unserved)?;
        let needs = instance.needs().clone();
        if let Some(lacking) =
            needs.facts.iter().find(|name| policy.spec.facts.iter().all(|fact| fact.name != **name))
        {
            return Err(Failure::Settings(printable(&format!(
                "it needs a fact named {lacking} in spec.facts"
            )))
            .into());
        }
        let stays_warm = hooks.iter().any(|hook| hook.reads_nodes());
        let warm = Mutex::new(stays_warm.then(|| Warm::new(instance)));
        let loaded =
            Loaded { plugin, name, hooks, settings, limits, needs, warm, spare: Mutex::default() };
        Ok(self.with_grant(ActivePolicy::new(policy, Ok(loaded.into())), grant))
    }

    /// Policies that name the reference run that process, for as long as the plugin is kept.
    pub fn offer_native(
        &mut self,
        native: NativePlugin,
    ) -> Result<(PluginRef, Arc<Plugin>), PolicyError> {
        let plugin = self.sandbox.load_native(native)?;
        Ok((self.sources.offer(plugin.bytes.to_vec()), plugin))
    }

    pub fn plugin(&self, reference: &PluginRef) -> Result<Arc<Plugin>, PolicyError> {
        Ok(self.sandbox.load(&self.sources.component(reference)?)?)
    }
}
