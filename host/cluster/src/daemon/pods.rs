//! Every scheduler's pods: counted where they are bound, and queued if they are berth's.

use std::sync::Arc;

use berth_engine::{Change, GpuSet, Membership, Pod, Timestamp};
use berth_objects::json::text;
use berth_objects::{LivePod, decode, membership};
use serde_json::Value;

use super::reporter::Report;
use super::watch::Update;
use super::{Shared, State, observer, reporter};

/// How the reasons begin with which a kubelet rejects a pod that the node seemed able to take.
const NODE_FAULTS: [&str; 6] = [
    "OutOf",
    "UnexpectedAdmissionError",
    "TopologyAffinityError",
    "VolumeAttachmentLimitExceeded",
    "Evicted",
    "NodeShutdown",
];

/// A pod as the watch last showed it.
pub(super) struct Seen {
    pub pod: Arc<Pod>,
    pub scheduler_name: String,
    pub node: Option<String>,
    gpus: Option<GpuSet>,
    nominated_node: Option<String>,
    /// The API server keeps the condition of such a pod itself.
    pub gated: bool,
    pub resource_version: String,
    /// What its condition says while it waits.
    pub shown: Option<Report>,
}

pub(super) enum Sighting {
    Live(Box<Seen>),
    Ended {
        rejected_by_kubelet: bool,
        /// If it was berth's and of a gang: its namespace, that gang, and whether it succeeded.
        member: Option<(String, Membership, bool)>,
    },
}

pub(super) struct Tracked {
    pub seen: Seen,
    /// The node and devices of a bind that the watch has not shown yet.
    pub assumed: Option<(String, GpuSet)>,
    /// What its condition should say.
    pub wanted: Option<Report>,
    pub is_being_reported: bool,
    pub failed_binds: u32,
    /// By this replica, and not by its author naming a node.
    pub was_placed: bool,
}

pub(super) fn parse(object: &Value, own_name: &str) -> Option<Sighting> {
    let is_foreign = object["spec"]["schedulerName"] != own_name;
    let (metadata, status) = (&object["metadata"], &object["status"]);
    if matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")) {
        // A fault of the pod's own, such as a forbidden sysctl, must not close a node to others.
        let is_nodes_fault =
            NODE_FAULTS.iter().any(|fault| text(&status["reason"]).starts_with(fault));
        let rejected_by_kubelet =
            is_nodes_fault && text(&status["message"]).starts_with("Pod was rejected");
        let gang =
            decode(metadata).ok().filter(|_| !is_foreign).and_then(|own| membership(&own).ok()?);
        let member = gang.map(|gang| {
            (
                text(&metadata["namespace"]),
                gang,
                status["phase"] == "Succeeded" && metadata["deletionTimestamp"].is_null(),
            )
        });
        return Some(Sighting::Ended { rejected_by_kubelet, member });
    }
    let Some(LivePod { pod, scheduler_name, node, gpus, nominated_node, gated }) =
        LivePod::parse(object)
    else {
        tracing::error!(namespace = %metadata["namespace"], pod = %metadata["name"], "cannot read its requests");
        return None;
    };
    Some(Sighting::Live(Box::new(Seen {
        shown: node.is_none().then(|| Report::shown_on(object)).flatten(),
        pod: Arc::new(Pod { is_foreign, ..pod }),
        scheduler_name,
        node,
        gpus,
        // For berth's own pods the engine holds the room.
        nominated_node: nominated_node.filter(|_| is_foreign),
        gated,
        resource_version: text(&metadata["resourceVersion"]),
    })))
}

pub(super) fn apply(shared: &Arc<Shared>, state: &mut State, change: Update<Sighting>) {
    if let Update::All(_, term) = change {
        state.listed_in_term = term;
    }
    let mut sightings = change.each(state.pods.keys().chain(state.ended.keys()));
    // The queue is first come, first served, after a restart too.
    sightings.sort_by_cached_key(|(_, sighting)| match sighting {
        Some(Sighting::Live(seen)) => Some((seen.pod.created_at, seen.pod.name.clone())),
        _ => None,
    });
    for (uid, sighting) in sightings {
        match sighting {
            Some(Sighting::Live(seen)) => update(shared, state, *seen),
            Some(Sighting::Ended { rejected_by_kubelet, member }) => {
                let placed = state
                    .forget_pod(&uid)
                    .filter(|tracked| rejected_by_kubelet && tracked.was_placed);
                placed
                    .and_then(|tracked| tracked.seen.node)
                    .into_iter()
                    .for_each(|node| state.back_off_node(&node));
                if let Some((namespace, gang, has_succeeded)) = member {
                    if has_succeeded {
                        state.scheduler.tell(Change::Success {
                            uid: uid.clone(),
                            namespace: namespace.clone(),
                            gang: gang.clone(),
                        });
                    }
                    state.ended.insert(uid, (format!("{namespace}/{}", gang.name), has_succeeded));
                }
            }
            None => drop(state.forget_pod(&uid)),
        }
    }
}

fn update(shared: &Arc<Shared>, state: &mut State, seen: Seen) {
    let uid = seen.pod.uid.clone();
    let earlier = state.pods.remove(&uid);
    let is_same = earlier.as_ref().is_some_and(|Tracked { seen: old, .. }| {
        (&old.pod, &old.node, &old.nominated_node) == (&seen.pod, &seen.node, &seen.nominated_node)
    });
    let was_observed = shared.config.observe
        && observer::compare(shared, state, earlier.as_ref().map(|each| &each.seen), &seen);
    let mut tracked = match earlier {
        Some(earlier) => Tracked { seen, ..earlier },
        None => Tracked {
            seen,
            assumed: None,
            wanted: None,
            is_being_reported: false,
            failed_binds: 0,
            was_placed: false,
        },
    };
    if let Some(node) = &tracked.seen.node {
        tracked.assumed.take().into_iter().for_each(|(assumed, _)| state.unlist(&assumed, &uid));
        state.bound.entry(node.clone()).or_default().insert(uid.clone());
        tracked.wanted = None;
    }
    tracked.wanted = tracked.wanted.filter(|_| is_same);
    let needs_counting = (!is_same || was_observed) && tracked.assumed.is_none();
    state.pods.insert(uid.clone(), tracked);
    if needs_counting {
        state.place_or_queue(shared, &uid, None);
    }
    reporter::reconcile(shared, state, &uid);
}

impl State {
    /// Gives the engine a pod that no bind is under way for.
    pub(super) fn place_or_queue(
        &mut self,
        shared: &Shared,
        uid: &str,
        not_before: Option<Timestamp>,
    ) {
        let (Some(Tracked { seen, .. }), scheduler) = (self.pods.get(uid), &mut self.scheduler)
        else {
            return;
        };
        let pod = seen.pod.clone();
        match &seen.node {
            Some(node) if scheduler.engine().inventory().id_of(node).is_some() => {
                scheduler.tell(Change::Restore(pod, node.clone(), seen.gpus))
            }
            None if !pod.terminating && !pod.is_foreign && !shared.config.observe => {
                scheduler.tell(Change::Submit(pod, not_before))
            }
            unplaced => {
                scheduler.tell(Change::Remove(uid.into()));
                let nominated =
                    seen.nominated_node.iter().filter(|_| unplaced.is_none() && !pod.terminating);
                nominated
                    .for_each(|node| scheduler.tell(Change::Nominate(pod.clone(), node.clone())));
            }
        }
    }

    /// A node can appear after its pods, or come back while binds to it are under way.
    pub(super) fn count_pods_on(&mut self, node: &str) {
        for tracked in
            self.bound.get(node).into_iter().flatten().filter_map(|uid| self.pods.get(uid))
        {
            let gpus = tracked.assumed.as_ref().map(|(_, gpus)| *gpus).or(tracked.seen.gpus);
            self.scheduler.tell(Change::Restore(tracked.seen.pod.clone(), node.into(), gpus));
        }
    }

    pub(super) fn unlist(&mut self, node: &str, uid: &str) {
        if self.bound.get_mut(node).is_some_and(|uids| uids.remove(uid) && uids.is_empty()) {
            self.bound.remove(node);
        }
    }

    fn forget_pod(&mut self, uid: &str) -> Option<Tracked> {
        if self.ended.remove(uid).is_some() {
            self.scheduler.release(uid);
        }
        let tracked = self.pods.remove(uid)?;
        tracked
            .seen
            .node
            .iter()
            .chain(tracked.assumed.iter().map(|(node, _)| node))
            .for_each(|node| self.unlist(node, uid));
        self.scheduler.release(uid);
        Some(tracked)
    }
}
