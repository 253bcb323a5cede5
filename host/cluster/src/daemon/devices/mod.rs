//! Writes the engine's choice of devices to ResourceClaims, and takes it back.
//!
//! The API server checks nothing across claims, so two writers can give out one device. Three
//! things keep berth from binding a pod to such a device:
//!
//! - A new leader lists the claims again before it writes to any.
//! - Each write names the claim's version, and is preceded by a *stamp* that moves the claim past
//!   any write that is still on its way, such as a paused leader's.
//! - A pod is bound only once the watch has shown its claims. The watch is in order, so any earlier
//!   allocation of the same devices has then been seen too.

mod extended;
mod readiness;
mod release;
mod reserve;
mod status;
mod watching;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use berth_engine::{DeviceState, Pod, Timestamp};
use berth_objects::STAMP_ANNOTATION;
use berth_objects::devices::API_VERSION;
use berth_policy::now;
use serde_json::{Value, json};

pub(super) use self::extended::{ExtendedClaim, name_in_status};
pub(super) use self::readiness::wait_until_ready;
pub(super) use self::release::{release_if_waiting, withdraw};
pub(super) use self::reserve::{Writer, reserve_all};
pub(super) use self::watching::start_watches;
use super::{Shared, State};
use crate::api::{ApiError, path, timestamp};

/// By this, Kubernetes knows that it is to clear the allocation once no pod uses it.
const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
/// A pod whose claims are on their way is not told for so long that they are missing.
const CLAIM_DELAY_MS: u64 = 3000;
const TRIES: u32 = 6;
const FIRST_DELAY: Duration = Duration::from_millis(50);

/// What the engine does not keep.
#[derive(Default)]
pub(super) struct Devices {
    /// The term in which the claims were last listed.
    listed_in_term: u64,
    /// Each class's `config`, as it is written.
    class_configs: BTreeMap<String, Value>,
    /// The uids of the pods that name each claim.
    pods_by_claim: HashMap<String, BTreeSet<String>>,
    /// The uids of the pods whose claims are being written.
    writers: HashSet<String>,
}

impl Devices {
    pub fn add_pod(&mut self, pod: &Pod) {
        for key in claim_keys(pod) {
            self.pods_by_claim.entry(key).or_default().insert(pod.uid.clone());
        }
    }

    pub fn remove_pod(&mut self, pod: &Pod) {
        for key in claim_keys(pod) {
            if self
                .pods_by_claim
                .get_mut(&key)
                .is_some_and(|own| own.remove(&pod.uid) && own.is_empty())
            {
                self.pods_by_claim.remove(&key);
            }
        }
    }
}

fn claim_keys(pod: &Pod) -> impl Iterator<Item = String> {
    let names = pod.resource_claims.iter().filter_map(|own| own.claim.as_ref());
    names.map(|name| format!("{}/{name}", pod.namespace))
}

impl State {
    fn device_state(&self) -> &DeviceState {
        self.scheduler.engine().inventory().devices()
    }

    /// When to try a pod whose claims have not all been seen. It is queued anew once they are.
    pub(super) fn delay_for_claims(&self, pod: &Pod) -> Option<Timestamp> {
        let known = claim_keys(pod).filter(|key| self.device_state().claims.contains_key(key));
        (known.count() < pod.resource_claims.len()).then(|| now() + CLAIM_DELAY_MS)
    }
}

fn claim_path(key: &str) -> String {
    let (namespace, name) = key.split_once('/').unwrap_or_default();
    format!("{}/{name}", path(API_VERSION, namespace, "resourceclaims"))
}

/// Moves the claim to a new version, and returns it as it is then.
async fn stamp(shared: &Shared, key: &str, finalizers: &[&str]) -> Result<Value, ApiError> {
    let mut metadata = json!({"annotations": {STAMP_ANNOTATION: timestamp()}});
    if !finalizers.is_empty() {
        metadata["finalizers"] = json!(finalizers);
    }
    shared.api.patch(&claim_path(key), "strategic-merge", &json!({"metadata": metadata})).await
}

/// Merges `status` into the claim, if that is still at the version that was read.
async fn write_status(
    shared: &Shared,
    key: &str,
    read: &Value,
    status: Value,
) -> Result<Value, ApiError> {
    let metadata = json!({"resourceVersion": read["metadata"]["resourceVersion"]});
    let patch = json!({"metadata": metadata, "status": status});
    shared.api.patch(&format!("{}/status", claim_path(key)), "merge", &patch).await
}

fn version_of(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().and_then(|own| own.parse().ok()).unwrap_or(0)
}

enum Problem {
    Api(ApiError),
    /// Another try would not help.
    Lasting(String),
}

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

impl From<String> for Problem {
    fn from(problem: String) -> Self {
        Self::Lasting(problem)
    }
}

/// Reads and writes a claim again after a conflict, or a fault that may pass.
async fn with_retries<T, Try: Future<Output = Result<T, Problem>>>(
    key: &str,
    attempt: impl Fn() -> Try,
) -> Result<T, String> {
    let mut tries = 0;
    loop {
        tries += 1;
        let problem = match attempt().await {
            Ok(done) => return Ok(done),
            Err(Problem::Api(error))
                if tries < TRIES && (error.is_transient() || error.code() == Some(409)) =>
            {
                tokio::time::sleep(FIRST_DELAY * (1 << (tries - 1))).await;
                continue;
            }
            Err(Problem::Api(error)) => error.to_string(),
            Err(Problem::Lasting(problem)) => problem,
        };
        return Err(format!("resourceclaim {key}: {problem}"));
    }
}
