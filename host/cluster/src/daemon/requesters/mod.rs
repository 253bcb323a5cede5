//! Who asked for a pod.
//!
//! A webhook writes the authenticated user into an annotation of each pod and workload. Where a
//! controller creates the object, it writes the user of the object's owner. That webhook fails open, and
//! anybody can write an annotation while it does not answer, so berth believes only one that it has signed.

mod proof;
mod recording;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use berth_engine::Pod;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use serde_json::Value;

use self::proof::Key;
pub(super) use self::recording::{PATH, recorded_kinds, review};
use super::Shared;
use crate::api::{ApiError, named};

const KEY_FIELD: &str = "key";
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Requesters {
    /// Unset where there is no webhook, or the key cannot be had. Every user is then unknown.
    key: OnceLock<Key>,
    /// berth creates Tasks' pods, so it is a controller too.
    own_user: OnceLock<String>,
    /// The users of recent owners, and when each was read, by uid.
    owners: Mutex<HashMap<String, (Option<String>, Instant)>>,
}

impl Requesters {
    pub fn has_key(&self) -> bool {
        self.key.get().is_some()
    }

    fn user_of(&self, object: &Value) -> Option<String> {
        self.key.get()?.verified_user(&object["metadata"])
    }

    /// Takes a pod's user away unless it is signed.
    pub fn verify(&self, pod: &mut Arc<Pod>, object: &Value) {
        if !pod.user.is_empty() && self.user_of(object).is_none() {
            Arc::make_mut(pod).user.clear();
        }
    }
}

/// No pod may be read before this returns.
pub(super) async fn load_key(shared: &Shared) {
    let name = format!("{}-requesters", shared.config.scheduler_name);
    loop {
        match try_to_load_key(shared, &name).await {
            Ok(()) => return,
            Err(error) if error.is_transient() || error.code() == Some(409) => {
                tokio::time::sleep(RETRY).await;
            }
            Err(error) => {
                return tracing::warn!(
                    "every pod's user is unknown, since berth cannot keep the Secret {name}: {error}"
                );
            }
        }
    }
}

/// The first replica makes it. Of two that try at once, one meets a conflict.
async fn try_to_load_key(shared: &Shared, name: &str) -> Result<(), ApiError> {
    let (namespace, own_user) = (&shared.config.system_namespace, shared.api.user().await?);
    let stored = shared.api.find(namespace, name).await?;
    let mut secret =
        stored.unwrap_or(Secret { metadata: named(namespace, name), ..Secret::default() });
    let bytes = match secret.data.as_ref().and_then(|data| data.get(KEY_FIELD)) {
        Some(ByteString(bytes)) => bytes.clone(),
        None => {
            let random = ring::rand::generate::<[u8; 32]>(&SystemRandom::new());
            let bytes =
                random.map_err(|error| ApiError::Config(error.to_string()))?.expose().to_vec();
            secret.data = Some([(KEY_FIELD.into(), ByteString(bytes.clone()))].into());
            shared.api.store(&secret).await?;
            bytes
        }
    };
    shared.requesters.own_user.get_or_init(|| own_user);
    shared.requesters.key.get_or_init(|| Key::new(&bytes));
    Ok(())
}
