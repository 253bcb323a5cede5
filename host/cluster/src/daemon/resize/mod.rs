//! The leader has running pods follow the policies with `resize: InPlace`.
//!
//! The watch keeps too little of a pod to size it, so a pod is read anew whenever it, its usage or
//! the policies have changed, or a wait has ended.

mod autoscalers;
mod pod;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::{Pod, Timestamp};
use berth_objects::Metadata;
use berth_policy::{PolicySet, now};
use berth_policy_kinds::Resize;
use berth_policy_kinds::usage::History;

use super::{Shared, State};

const TICK: Duration = Duration::from_secs(2);
/// A team's plugin may have to wait for its CPU time, which must not hold up other teams' pods.
const SLOW: Duration = Duration::from_millis(500);
const MAX_PODS_A_TICK: usize = 100;

#[derive(Clone, Debug)]
pub struct ResizeConfig {
    /// For all pods together.
    pub pods_a_minute: u32,
    /// The least time between two resizes of one pod.
    pub interval_ms: u64,
    /// The least change that is worth a resize.
    pub threshold_percent: u8,
}

/// What a pod's last reconcile went by.
struct LastReconcile {
    at: Timestamp,
    pod_version: String,
    /// Enough of it to find the pod's usage by.
    metadata: Metadata,
    usage_version: Option<String>,
    /// When to reconcile it again although nothing has changed.
    again_at: Timestamp,
}

fn usage_version(usage: &History, metadata: &Metadata) -> Option<String> {
    usage.profile_of(metadata).map(|profile| profile.resource_version.clone())
}

pub(super) async fn run(shared: &Arc<Shared>) {
    let (mut reconciled, mut seen) =
        (HashMap::<String, LastReconcile>::new(), PolicySet::default());
    let earned_a_tick = f64::from(shared.config.resize.pods_a_minute) * TICK.as_secs_f64() / 60.0;
    let mut allowance = 0.0;
    loop {
        tokio::time::sleep(TICK).await;
        allowance = f64::min(allowance + earned_a_tick, earned_a_tick.max(1.0));
        let Some((policies, usage, mut pods)) =
            followers(&shared.state.lock(), &shared.config.exempt_namespaces)
        else {
            reconciled.clear();
            continue;
        };
        if !policies.is_same(&seen) {
            reconciled.values_mut().for_each(|last| last.again_at = 0);
            seen = policies;
        }
        reconciled.retain(|uid, _| pods.contains_key(uid));
        pods.retain(|uid, (_, version)| {
            reconciled.get(uid).is_none_or(|last| {
                last.again_at <= now()
                    || last.pod_version != *version
                    || last.usage_version != usage_version(&usage, &last.metadata)
            })
        });
        let mut due = Vec::from_iter(pods.into_values());
        due.sort_by_key(|(pod, _)| reconciled.get(&pod.uid).map(|last| last.at));
        let (mut slow_namespaces, mut done) = (HashSet::new(), 0);
        for (pod, pod_version) in due {
            if allowance < 1.0 || done == MAX_PODS_A_TICK {
                break;
            } else if slow_namespaces.contains(&pod.namespace) {
                continue;
            }
            let began = Instant::now();
            let pod::Outcome { metadata, again_at, has_written } =
                pod::reconcile(shared, &pod).await;
            if began.elapsed() > SLOW {
                slow_namespaces.insert(pod.namespace.clone());
            }
            done += 1;
            allowance -= f64::from(u8::from(has_written));
            let usage_version = usage_version(&usage, &metadata);
            reconciled.insert(
                pod.uid.clone(),
                LastReconcile { at: now(), pod_version, metadata, usage_version, again_at },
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
