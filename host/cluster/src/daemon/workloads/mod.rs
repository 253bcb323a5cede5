//! The workloads that own berth's pods, and the gangs that follow from them.

mod lookup;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use berth_engine::{Change, Membership, Pod};
use berth_objects::{PriorityClass, PriorityClasses};
use berth_workloads::{Declarations, Effects, Outline, PartOf, WorkloadKind};

pub(super) use self::lookup::{ask_for_awaited, fetch};
use super::update::Update;
use super::{Shared, State};

/// A pod of berth's that has an owner, or names a PodGroup.
struct Member {
    part_of: Option<Box<PartOf>>,
    /// Of its workload and its PodGroup.
    keys: Vec<String>,
    /// For one that has succeeded: its namespace, and the gang that it names itself.
    success: Option<(String, Option<Membership>)>,
    /// The key of a workload that it claims, and that does not exist.
    absent: Option<String>,
}

#[derive(Default)]
pub(super) struct Workloads {
    pub declarations: Declarations,
    pub priority_classes: PriorityClasses,
    /// By uid.
    members: HashMap<String, Member>,
    /// Other schedulers' pods that have a role in a workload, by uid.
    foreign_members: HashMap<String, Box<PartOf>>,
    /// The uids of each workload's and each PodGroup's members.
    pods_of: HashMap<String, HashSet<String>>,
    /// For each kind, the `namespace/name` of those that its watch shows.
    watched: HashMap<String, BTreeSet<String>>,
    /// The keys of those that no watch shows. Each is kept for as long as it has members.
    unwatched: HashSet<String>,
    /// The uids of the pods that wait for each workload to be known.
    awaited: BTreeMap<String, BTreeSet<String>>,
}

impl Workloads {
    pub fn foreign_members(&self) -> impl Iterator<Item = &String> {
        self.foreign_members.keys()
    }

    /// The pod as the engine is to see it.
    pub fn resolve(&self, pod: &Arc<Pod>) -> Arc<Pod> {
        let Some(member) = self.members.get(&pod.uid) else { return pod.clone() };
        self.declarations.resolve(pod, member.part_of.as_deref(), &self.priority_classes)
    }

    /// Returns whether the pod must wait for its workload to be known.
    pub fn await_workload_of(&mut self, shared: &Shared, uid: &str) -> bool {
        let Some(Member { part_of: Some(part_of), absent, .. }) = self.members.get(uid) else {
            return false;
        };
        let unknown = self.declarations.unknown_for(part_of);
        let Some(key) = unknown.filter(|key| absent.as_deref() != Some(key)) else { return false };
        self.awaited.entry(key.to_owned()).or_default().insert(uid.to_owned());
        shared.workloads_awaited.notify_one();
        true
    }

    fn success_of(&self, uid: &str) -> Option<Change> {
        let Member { part_of, success: Some((namespace, written)), .. } = self.members.get(uid)?
        else {
            return None;
        };
        let gang =
            self.declarations.gang_of_success(namespace, written.as_ref(), part_of.as_deref())?;
        Some(Change::Success { uid: uid.to_owned(), namespace: namespace.clone(), gang })
    }
}

impl State {
    /// Notes whose a pod is. `written` is the gang that it names itself.
    pub(super) fn note_member(
        &mut self,
        uid: &str,
        namespace: &str,
        written: Option<&Membership>,
        part_of: Option<Box<PartOf>>,
        has_succeeded: bool,
    ) {
        let mut keys = Vec::from_iter(Declarations::group_named_by(namespace, written));
        keys.extend(part_of.as_ref().map(|own| own.key.clone()));
        let workloads = &mut self.workloads;
        for key in &keys {
            workloads.pods_of.entry(key.clone()).or_default().insert(uid.to_owned());
        }
        let mut earlier = workloads.members.remove(uid);
        let left = earlier.iter().flat_map(|own| &own.keys).filter(|key| !keys.contains(key));
        let left = Vec::from_iter(left.cloned());
        if !keys.is_empty() || (has_succeeded && written.is_some()) {
            let success = has_succeeded.then(|| (namespace.to_owned(), written.cloned()));
            let absent = earlier.as_mut().and_then(|own| own.absent.take());
            workloads.members.insert(uid.to_owned(), Member { part_of, keys, success, absent });
        }
        left.iter().for_each(|key| self.leave_workload(uid, key));
        self.count_success(uid);
    }

    /// `claim` is `None` for any other pod, and for one that has gone.
    pub(super) fn note_foreign_member(&mut self, uid: &str, part_of: Option<Box<PartOf>>) {
        let Workloads { foreign_members, declarations, .. } = &mut self.workloads;
        let earlier = foreign_members.remove(uid);
        for (own, has_come) in [(&part_of, true), (&earlier, false)] {
            if let Some(change) =
                own.as_ref().and_then(|own| declarations.count_foreign_pod(own, has_come))
            {
                self.scheduler.apply(change);
            }
        }
        foreign_members.extend(part_of.map(|part_of| (uid.to_owned(), part_of)));
    }

    pub(super) fn forget_member(&mut self, uid: &str) {
        for key in self.workloads.members.remove(uid).into_iter().flat_map(|own| own.keys) {
            self.leave_workload(uid, &key);
        }
    }

    fn leave_workload(&mut self, uid: &str, key: &str) {
        let workloads = &mut self.workloads;
        if workloads.pods_of.get_mut(key).is_some_and(|uids| uids.remove(uid) && uids.is_empty()) {
            workloads.pods_of.remove(key);
            if workloads.unwatched.remove(key) {
                for change in workloads.declarations.set_workload(key, None).changes {
                    self.scheduler.apply(change);
                }
            }
        }
    }

    fn count_success(&mut self, uid: &str) {
        if let Some(change) = self.workloads.success_of(uid) {
            self.scheduler.apply(change);
        }
    }

    pub(super) fn take_effect(&mut self, shared: &Shared, Effects { changes, stale }: Effects) {
        for change in changes {
            self.scheduler.apply(change);
        }
        let uids = stale.iter().filter_map(|key| self.workloads.pods_of.get(key)).flatten();
        self.resolve_again(shared, uids.cloned().collect());
    }

    fn resolve_again(&mut self, shared: &Shared, mut uids: Vec<String>) {
        // The queue stays first come, first served.
        uids.sort_by_cached_key(|uid| {
            let pod = self.pods.get(uid).map(|own| &own.seen.live.pod);
            pod.map(|pod| (pod.created_at, pod.name.clone()))
        });
        for uid in uids {
            match self.pods.get(&uid) {
                Some(tracked) if tracked.assumed.is_some() => {}
                Some(_) => self.place_or_queue(shared, &uid, None),
                None => {
                    self.scheduler.release(&uid);
                    self.count_success(&uid);
                }
            }
        }
    }
}

pub(super) fn apply(
    shared: &Shared,
    state: &mut State,
    kind: &WorkloadKind,
    change: Update<Box<Outline>>,
) {
    let known = state.workloads.watched.entry(kind.title.clone()).or_default();
    for (own_key, outline) in change.each(known.iter()) {
        let (namespace, name) = own_key.split_once('/').unwrap_or_default();
        let (key, workloads) = (kind.key(namespace, name), &mut state.workloads);
        let known = workloads.watched.entry(kind.title.clone()).or_default();
        workloads.unwatched.remove(&key);
        let effects = match outline {
            Some(outline) => {
                known.insert(own_key);
                workloads.declarations.set_workload(&key, Some(*outline))
            }
            None if workloads.pods_of.contains_key(&key) => {
                known.remove(&own_key);
                workloads.unwatched.insert(key.clone());
                workloads.declarations.retire_workload(&key)
            }
            None => {
                known.remove(&own_key);
                workloads.declarations.set_workload(&key, None)
            }
        };
        state.take_effect(shared, effects);
    }
}

pub(super) fn apply_priority_classes(
    shared: &Shared,
    state: &mut State,
    change: Update<PriorityClass>,
) {
    if change.apply_to(&mut state.workloads.priority_classes.0) {
        let stale = state.workloads.declarations.groups_with_a_priority().cloned().collect();
        state.take_effect(shared, Effects { changes: Vec::new(), stale });
    }
}
