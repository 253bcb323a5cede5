//! Where a plugin's bytes come from. Each way checks the hash, and none compiles.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use berth_policy_kinds::PluginRef;
use berth_registry::{Client, Key, Location, Pulled};
use berth_sandbox::{LoadError, PluginStore, sha256_hex};
use parking_lot::Mutex;

use crate::PolicyError;

const FETCHED: &str = "fetched";
const PINNED: &str = "pinned";
const COLLECT_EVERY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Sources {
    store: Option<PluginStore>,
    registry: Client,
    /// Plugins that were given as files, by hash.
    given: HashMap<String, Vec<u8>>,
    /// How long a copy outlasts its last use.
    patience: Duration,
    collected_at: Mutex<Option<Instant>>,
}

impl Sources {
    pub fn new(store: Option<PluginStore>, registry: Client, patience: Duration) -> Self {
        Self { store, registry, patience, ..Self::default() }
    }

    pub fn patience(&self) -> Duration {
        self.patience
    }

    /// Makes a plugin available without storing it.
    pub fn offer(&mut self, component: Vec<u8>) -> PluginRef {
        let sha256 = sha256_hex(&component);
        self.given.insert(sha256.clone(), component);
        PluginRef::Pushed(sha256)
    }

    /// For a pushed or a pinned plugin. Each bundled name has its own, so no other bytes can pass for it.
    pub fn store_for(&self, reference: &PluginRef) -> Option<PluginStore> {
        match reference {
            PluginRef::Pushed(_) => self.store.clone(),
            PluginRef::Bundled { name, pin: Some(_) } => {
                Some(self.store.as_ref()?.within(PINNED).within(&sha256_hex(name.as_bytes())))
            }
            _ => None,
        }
    }

    pub(crate) fn component(&self, reference: &PluginRef) -> Result<Cow<'_, [u8]>, PolicyError> {
        if let Some(given) = reference.sha256().and_then(|hash| self.given.get(hash)) {
            return Ok(given.into());
        }
        let store = self.store_for(reference);
        let stored = |hash: &str| {
            store.as_ref().map_or(Err(LoadError::Missing(hash.into())), |store| store.get(hash))
        };
        match reference {
            PluginRef::Bundled { name, pin } => match (berth_bundled::component(name), pin) {
                (own, None) => own.map(Cow::from).ok_or_else(|| PolicyError::UnknownBundled(name.clone())),
                (Some(own), Some(pin)) if sha256_hex(own) == *pin => {
                    store.iter().try_for_each(|store| store.put(own).map(drop)).map_err(LoadError::from)?;
                    Ok(own.into())
                }
                (_, Some(pin)) => stored(pin).map(Cow::from).map_err(|_| PolicyError::UnknownPin(name.clone(), pin.clone())),
            },
            PluginRef::Pushed(hash) => match berth_bundled::PLUGINS.iter().find(|(_, own)| sha256_hex(own) == *hash) {
                Some((_, own)) => Ok((*own).into()),
                None if self.registry.keys.is_empty() => Ok(stored(hash)?.into()),
                None => Err(berth_registry::Error::Unsigned("a pushed plugin has no signature, and --plugin-key requires one; name its source with `from`".into()).into()),
            },
            PluginRef::Fetched { sha256, from } => self.fetch(sha256, &from.parse().map_err(PolicyError::Location)?).map(Cow::from),
        }
    }

    /// A copy is filed under the key that signed it, so that it goes out of use with that key.
    fn fetch(&self, sha256: &str, location: &Location) -> Result<Vec<u8>, PolicyError> {
        self.registry.check(location)?;
        let cache = |key: Option<&Key>| {
            Some(
                self.store
                    .as_ref()?
                    .within(FETCHED)
                    .within(&key.map_or("unsigned".into(), Key::fingerprint)),
            )
        };
        let keys = &self.registry.keys;
        let mut trusted = keys.iter().map(Some).chain(keys.is_empty().then_some(None));
        if let Some(component) = trusted.find_map(|key| cache(key)?.get(sha256).ok()) {
            return Ok(component);
        }
        let Pulled { component, signer } = self.registry.pull(location, Some(sha256))?;
        if let Some(Err(error)) = cache(signer).map(|cache| cache.put(&component)) {
            tracing::warn!("cannot keep a copy of {location}: {error}");
        }
        Ok(component)
    }

    /// Now and then, deletes unused copies: with `all_are_copies` of any plugin, or else of fetched ones.
    pub fn collect(&self, all_are_copies: bool, in_use: impl FnOnce() -> HashSet<String>) {
        let mut last = self.collected_at.lock();
        let is_due = last.is_none_or(|at| at.elapsed() > COLLECT_EVERY.min(self.patience));
        let Some(store) = self.store.as_ref().filter(|_| is_due) else { return };
        *last = Some(Instant::now());
        let copies = if all_are_copies { store.clone() } else { store.within(FETCHED) };
        if let Err(error) = copies.collect(&in_use(), self.patience) {
            tracing::warn!("cannot delete unused plugins: {error}");
        }
    }
}
