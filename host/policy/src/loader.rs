//! Finds a policy's plugin, compiles it and checks its settings.

use std::collections::HashMap;
use std::sync::Arc;

use berth_objects::{PluginRef, Policy};
use berth_sandbox::{Failure, Hook, Instance, LoadError, Plugin, PluginStore, Sandbox, sha256_hex};
use parking_lot::Mutex;
use serde_json::Value;

use crate::ActivePolicy;
use crate::active::Loaded;
use crate::mirror::Warm;

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("there is no bundled plugin {0:?}; there are {names}", names = bundled_names())]
    UnknownBundled(String),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Start(#[from] Failure),
}

fn bundled_names() -> String {
    berth_bundled::PLUGINS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}

impl PolicyError {
    /// The `reason` of the policy's `Ready` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::UnknownBundled(_) | Self::Load(LoadError::Missing(_)) => "PluginNotFound",
            Self::Load(LoadError::WrongBytes { .. }) => "HashMismatch",
            Self::Load(LoadError::UnknownContract(_)) => "UnknownContract",
            Self::Start(Failure::Settings(_)) => "InvalidSettings",
            Self::Load(_) => "InvalidPlugin",
            Self::Start(_) => "PluginFailed",
        }
    }
}

pub struct Loader {
    sandbox: Sandbox,
    store: Option<PluginStore>,
    /// Plugins that were given as files, by hash.
    given: HashMap<String, Vec<u8>>,
}

impl Loader {
    pub fn new(sandbox: Sandbox, store: Option<PluginStore>) -> Self {
        Self { sandbox, store, given: HashMap::new() }
    }

    /// Makes a plugin available without storing it.
    pub fn offer(&mut self, component: Vec<u8>) -> PluginRef {
        let sha256 = sha256_hex(&component);
        self.given.insert(sha256.clone(), component);
        PluginRef::Sha256(sha256)
    }

    /// Compiles a component into the cache, and says if no policy could load it.
    pub fn check(&self, component: &[u8]) -> Result<(), LoadError> {
        self.sandbox.load(component).map(drop)
    }

    /// Slow the first time a hash is seen. It touches nothing that is serving.
    pub fn load(&self, policy: Policy) -> Result<ActivePolicy, PolicyError> {
        let plugin = self.plugin(&policy.spec.plugin)?;
        let settings = Value::Object(policy.spec.settings.clone()).to_string();
        let mut instance = Instance::new(&plugin, &settings)?;
        instance.describe()?;
        let needs = instance.needs().clone();
        let stays_warm = plugin.has(Hook::Place) || plugin.has(Hook::Observe);
        let warm = Mutex::new(stays_warm.then(|| Warm::new(instance)));
        Ok(ActivePolicy::new(policy, Ok(Loaded { plugin, settings, needs, warm })))
    }

    pub(crate) fn plugin(&self, reference: &PluginRef) -> Result<Arc<Plugin>, PolicyError> {
        let plugin = match reference {
            PluginRef::Bundled(name) => {
                let unknown = || PolicyError::UnknownBundled(name.clone());
                self.sandbox.load(berth_bundled::component(name).ok_or_else(unknown)?)
            }
            PluginRef::Sha256(hash) => {
                let mut bundled = berth_bundled::PLUGINS.iter().map(|(_, component)| *component);
                let given = self.given.get(hash).map(Vec::as_slice);
                match (
                    given.or_else(|| bundled.find(|bytes| sha256_hex(bytes) == *hash)),
                    &self.store,
                ) {
                    (Some(component), _) => self.sandbox.load(component),
                    (None, Some(store)) => self.sandbox.load(&store.get(hash)?),
                    (None, None) => Err(LoadError::Missing(hash.clone())),
                }
            }
        };
        Ok(plugin?)
    }
}
