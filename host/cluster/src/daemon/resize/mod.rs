//! The leader has running pods follow the policies with `resize: InPlace`.
//!
//! The watch keeps too little of a pod to size it, so a pod is read anew whenever it, its usage or
//! the policies have changed, or a wait has ended.

mod autoscalers;
mod pod;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Pod, Timestamp};
use berth_objects::Metadata;
use berth_policy::{PolicySet, now};
use berth_policy_kinds::Resize;
use berth_policy_kinds::usage::History;

use super::{Shared, State};

const TICK: Duration = Duration::from_secs(2);
const MAX_LOOKS_A_TICK: usize = 100;

#[derive(Clone, Debug)]
pub struct ResizeConfig {
    /// For all pods together.
    pub pods_a_minute: u32,
    /// The least time between two resizes of one pod.
    pub interval_ms: u64,
    /// The least change that is worth a resize.
    pub threshold_percent: u8,
}

/// What the last look at a pod went by.
struct Look {
    at: Timestamp,
    pod_version: String,
    /// Enough of it to find the pod's usage by.
    metadata: Metadata,
    usage_version: Option<String>,
    /// When to look again although nothing has changed.
    again_at: Timestamp,
}

fn usage_version(usage: &History, metadata: &Metadata) -> Option<String> {
    usage.profile_of(metadata).map(|profile| profile.resource_version.clone())
}

pub(super) async fn run(shared: &Arc<Shared>) {
    let (mut looks, mut seen) = (HashMap::<String, Look>::new(), PolicySet::default());
    let earned_a_tick = f64::from(shared.config.resize.pods_a_minute) * TICK.as_secs_f64() / 60.0;
    let mut allowance = 0.0;
    loop {
        tokio::time::sleep(TICK).await;
        allowance = f64::min(allowance + earned_a_tick, earned_a_tick.max(1.0));
        let Some((policies, usage, mut pods)) =
            followers(&shared.state.lock(), &shared.config.exempt_namespaces)
        else {
            looks.clear();
            continue;
        };
        if !policies.is_same(&seen) {
            looks.values_mut().for_each(|look| look.again_at = 0);
            seen = policies;
        }
        looks.retain(|uid, _| pods.contains_key(uid));
        pods.retain(|uid, (_, version)| {
            looks.get(uid).is_none_or(|look| {
                look.again_at <= now()
                    || look.pod_version != *version
                    || look.usage_version != usage_version(&usage, &look.metadata)
            })
        });
        let mut due = Vec::from_iter(pods.into_values());
        due.sort_by_key(|(pod, _)| looks.get(&pod.uid).map(|look| look.at));
        for (pod, pod_version) in due.into_iter().take(MAX_LOOKS_A_TICK) {
            if allowance < 1.0 {
                break;
            }
            let pod::Seen { metadata, again_at, has_written } = pod::look_at(shared, &pod).await;
            allowance -= f64::from(u8::from(has_written));
            let usage_version = usage_version(&usage, &metadata);
            looks.insert(
                pod.uid.clone(),
                Look { at: now(), pod_version, metadata, usage_version, again_at },
            );
        }
    }
}

/// By uid, each with its version.
type Followers = HashMap<String, (Arc<Pod>, String)>;

/// The bound pods that such a policy matches. `None` while nothing is to be resized.
fn followers(state: &State, exempt: &[String]) -> Option<(PolicySet, History, Followers)> {
    let policies = state.scheduler.policies();
    let in_place = Vec::from_iter(
        policies.iter().filter(|active| active.policy.spec.resize == Resize::InPlace),
    );
    if in_place.is_empty() || state.acting_term().is_none() || state.usage.is_suspended {
        return None;
    }
    let mut namespace_labels = HashMap::new();
    let mut pods = Followers::new();
    for seen in state.pods.values().map(|tracked| &tracked.seen) {
        let pod = &seen.live.pod;
        if seen.live.node.is_none() || pod.terminating || exempt.contains(&pod.namespace) {
            continue;
        }
        let labels = namespace_labels
            .entry(&pod.namespace)
            .or_insert_with(|| state.scheduler.namespaces().labels(&pod.namespace));
        if in_place.iter().any(|active| active.policy.matches(&pod.namespace, labels, &pod.labels))
        {
            pods.insert(pod.uid.clone(), (pod.clone(), seen.resource_version.clone()));
        }
    }
    Some((policies.clone(), state.usage.clone(), pods))
}
