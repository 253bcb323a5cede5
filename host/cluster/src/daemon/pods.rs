//! Every scheduler's pods: counted where they are bound, and queued if they are berth's.

use std::borrow::Cow;
use std::sync::Arc;

use berth_engine::{Change, Timestamp};
use berth_objects::json::text;
use berth_objects::{DaemonSet, EndedPod, EndedRun, Holder, Sighting, decode};
use berth_policy::now;
use berth_workloads::PartOf;
use serde_json::Value;

use super::reporter::Report;
use super::tracked::{Seen, Tracked};
use super::update::Update;
use super::{Shared, State, newer, observer, reporter, shares};

/// Any pod, as the watch shows it.
pub(super) struct Parsed {
    sighting: Sighting,
    /// Only one of these is set. The second is for another scheduler's pod that has a role.
    part_of: Option<Box<PartOf>>,
    foreign_part_of: Option<Box<PartOf>>,
    resource_version: String,
    shown: Option<Box<Report>>,
    holder: Option<Box<Holder>>,
    ended_run: Option<Box<EndedRun>>,
}

pub(super) fn parse(object: &Value, shared: &Shared) -> Option<Parsed> {
    let (config, kinds) = (&shared.config, &shared.config.workload_kinds);
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    let is_foreign = !kinds.answers_to(spec["schedulerName"].as_str().unwrap_or_default());
    let Some(mut sighting) = Sighting::parse(object, is_foreign) else {
        tracing::error!(namespace = %metadata["namespace"], pod = %metadata["name"], "ignoring a pod whose requests berth cannot read");
        return None;
    };
    if !is_foreign && spec["nodeName"].is_null() {
        newer::warn_of_unknown_fields("pods", object);
    }
    let is_own = !is_foreign && metadata["namespace"] == *config.system_namespace;
    let holder = is_own.then(|| Holder::parse(object)).flatten().map(Box::new);
    if let Sighting::Live(live) = &mut sighting {
        holder.iter().for_each(|holder| holder.describe(live));
        shares::block_if_not_admitted(live, object, &config.gpu_shares.variable);
        shared.requesters.verify(&mut live.pod, object);
    }
    let mut ended_run = EndedRun::parse(object).map(Box::new);
    if let Some(run) = &mut ended_run {
        shared.requesters.verify(&mut run.pod, object);
    }
    let may_have_a_workload = metadata["ownerReferences"].is_array();
    let part_of = may_have_a_workload.then(|| kinds.part_of(&decode(metadata).ok()?)).flatten();
    let part_of = part_of.map(Box::new);
    let (part_of, foreign_part_of) =
        if is_foreign { (None, part_of.filter(|own| own.has_role())) } else { (part_of, None) };
    Some(Parsed {
        sighting,
        part_of,
        foreign_part_of,
        holder,
        ended_run,
        resource_version: text(&metadata["resourceVersion"]),
        shown: spec["nodeName"].is_null().then(|| Report::shown_on(object)).flatten().map(Box::new),
    })
}

pub(super) fn apply(shared: &Arc<Shared>, state: &mut State, change: Update<Box<Parsed>>) {
    let is_a_list = matches!(change, Update::All(..));
    if let Update::All(_, term) = change {
        state.listed_in_term = term;
    }
    let known = state.pods.keys().chain(state.ended.keys()).chain(state.shares.holder_uids());
    let mut changes = change.each(known.chain(state.workloads.foreign_members()));
    changes.sort_by_cached_key(|(_, parsed)| parsed.as_ref()?.sighting.arrival());
    for (uid, mut parsed) in changes {
        state.note_foreign_member(&uid, parsed.as_mut().and_then(|own| own.foreign_part_of.take()));
        let holder = parsed.as_mut().and_then(|own| own.holder.take());
        state.shares.note_holder(&uid, holder.map(|own| *own));
        // A list can show an end long after it. An event comes at once, and by berth's own clock.
        if let Some(run) =
            parsed.as_mut().and_then(|own| own.ended_run.take()).filter(|_| is_a_list)
        {
            state.meter_end(&uid, run.until);
            state.meter_earlier_run(*run);
        }
        match parsed.map(|parsed| *parsed) {
            Some(Parsed {
                sighting: Sighting::Live(mut live),
                part_of,
                resource_version,
                shown,
                ..
            }) => {
                let written = live.pod.gang.as_ref().filter(|_| !live.pod.is_foreign);
                state.note_member(&uid, &live.pod.namespace, written, part_of, false);
                state.daemon_sets.check(&mut live);
                update(
                    shared,
                    state,
                    Seen { live, resource_version, shown: shown.map(|own| *own) },
                );
            }
            Some(Parsed { sighting: Sighting::Ended(ended), part_of, .. }) => {
                end(state, ended, part_of)
            }
            None => {
                state.forget_pod(&uid);
                state.forget_member(&uid);
            }
        }
    }
}

fn end(state: &mut State, ended: EndedPod, part_of: Option<Box<PartOf>>) {
    let placed = state.forget_pod(&ended.uid).filter(|tracked| tracked.was_placed);
    if let Some(node) = placed.and_then(|tracked| tracked.seen.live.node)
        && ended.was_rejected_by_kubelet
    {
        state.back_off_node(&node, "its kubelet rejected a pod");
    }
    let EndedPod { uid, namespace, gang, has_succeeded, .. } = ended;
    if gang.is_some() || part_of.is_some() {
        let key = gang.as_ref().map(|gang| format!("{namespace}/{}", gang.name));
        state.ended.insert(uid.clone(), (key, has_succeeded));
    }
    state.note_member(&uid, &namespace, gang.as_ref(), part_of, has_succeeded);
}

/// Checks the pods' owners again, since a DaemonSet can be seen after its pods, or go before them.
pub(super) fn apply_daemon_sets(shared: &Shared, state: &mut State, change: Update<DaemonSet>) {
    let has_changed = change.apply_to(&mut state.daemon_sets.known);
    let were_all_known = std::mem::replace(&mut state.daemon_sets.are_all_known, true);
    if were_all_known && !has_changed {
        return;
    }
    let mut changed = Vec::new();
    for (uid, tracked) in &mut state.pods {
        if state.daemon_sets.check(&mut tracked.seen.live) && tracked.assumed.is_none() {
            changed.push(uid.clone());
        }
    }
    for uid in changed {
        state.place_or_queue(shared, &uid, None);
    }
}

fn update(shared: &Arc<Shared>, state: &mut State, seen: Seen) {
    let uid = seen.live.pod.uid.clone();
    let earlier = state.pods.remove(&uid);
    let is_same = earlier.as_deref().is_some_and(|Tracked { seen: old, .. }| {
        let (old, new) = (&old.live, &seen.live);
        (&old.pod, &old.node, &old.nominated_node) == (&new.pod, &new.node, &new.nominated_node)
    });
    let was_observed = shared.config.observe
        && observer::compare(shared, state, earlier.as_ref().map(|each| &each.seen), &seen);
    if let Some(earlier) = &earlier {
        state.devices.remove_pod(&earlier.seen.live.pod);
        if earlier.seen.live.node.is_none() && seen.live.node.is_some() {
            state.meter_start(&uid);
        }
    }
    state.devices.add_pod(&seen.live.pod);
    if seen.live.pod.gpus.managed {
        state.shares.pods.insert(uid.clone());
    }
    let mut tracked = match earlier {
        Some(earlier) => Tracked { seen, ..*earlier },
        None => Tracked {
            seen,
            assumed: None,
            wanted: None,
            estimated_at: None,
            is_being_reported: false,
            failed_binds: 0,
            retry_at: None,
            is_unbindable: false,
            was_placed: false,
        },
    };
    if let Some(node) = &tracked.seen.live.node {
        if let Some((assumed, _)) = tracked.assumed.take() {
            state.unlist(&assumed, &uid);
        }
        state.bound.entry(node.clone()).or_default().insert(uid.clone());
        tracked.wanted = None;
    }
    tracked.wanted = tracked.wanted.filter(|_| is_same);
    let needs_counting = (!is_same || was_observed) && tracked.assumed.is_none();
    state.pods.insert(uid.clone(), Box::new(tracked));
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
        let Some(tracked) = self.pods.get(uid) else { return };
        let mut live = Cow::Borrowed(&tracked.seen.live);
        let resolved = self.workloads.resolve(&live.pod);
        if !Arc::ptr_eq(&resolved, &live.pod) {
            live.to_mut().pod = resolved;
        }
        if tracked.is_unbindable && live.waits_for_berth() {
            Arc::make_mut(&mut live.to_mut().pod).never_preempts = true;
        }
        if live.waits_for_berth()
            && (shared.config.observe || self.workloads.await_workload_of(shared, uid))
        {
            return self.scheduler.apply(Change::Remove(uid.into()));
        }
        let not_before = not_before.max(self.delay_for_claims(&live.pod));
        for change in live.changes(self.scheduler.engine().inventory(), not_before) {
            self.scheduler.apply(change);
        }
    }

    /// A node can appear after its pods, or come back while binds to it are under way.
    pub(super) fn count_pods_on(&mut self, node: &str) {
        for tracked in
            self.bound.get(node).into_iter().flatten().filter_map(|uid| self.pods.get(uid))
        {
            let gpus = tracked.assumed.as_ref().map(|(_, gpus)| *gpus).or(tracked.seen.live.gpus);
            let pod = self.workloads.resolve(&tracked.seen.live.pod);
            self.scheduler.apply(Change::Restore(pod, node.into(), gpus));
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
        self.devices.remove_pod(&tracked.seen.live.pod);
        self.shares.pods.remove(uid);
        tracked
            .seen
            .live
            .node
            .iter()
            .chain(tracked.assumed.iter().map(|(node, _)| node))
            .for_each(|node| self.unlist(node, uid));
        self.meter_end(uid, now());
        self.scheduler.release(uid);
        Some(*tracked)
    }
}
