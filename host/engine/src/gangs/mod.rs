//! Which pods belong to which run of which gang. Events only note changes; the engine regroups
//! before it decides.
//!
//! A team writes its gangs' names and sizes, and can change them at any time. So they say only what
//! must start together. What a gang is owed follows from the pods that it has really had.

mod run;
mod spec;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::run::{Intake, Phase, Run, Waiting, are_interchangeable};
pub use self::spec::{GangSpec, Units};
use crate::workload::Key;
use crate::{Amounts, Assignment, Membership, Pod, Timestamp, stable_hash};

/// Names a set of pods, in any order.
pub(crate) fn digest<'a>(pods: impl IntoIterator<Item = &'a Arc<Pod>>) -> u64 {
    pods.into_iter().map(|pod| stable_hash(0, &pod.uid)).fold(0, u64::wrapping_add)
}

/// `namespace/name`.
fn gang_named_by(pod: &Pod) -> Option<String> {
    pod.gang.as_ref().map(|gang| format!("{}/{}", pod.namespace, gang.name))
}

/// A Deployment's pods have one owner, although each revision has a ReplicaSet of its own.
pub(crate) fn owner_of(pod: &Pod) -> &str {
    match &pod.gang {
        Some(gang) if !pod.workload.starts_with("Deployment/") => &gang.owner,
        _ => &pod.workload,
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Gangs {
    pub runs: HashMap<Key, Run>,
    /// By `namespace/name`, the oldest first.
    runs_of_gang: BTreeMap<String, Vec<Key>>,
    run_of_pod: HashMap<String, Key>,
    /// By `namespace/name`. Each also holds for the gangs `namespace/name/GROUP`.
    pub declared: BTreeMap<String, Arc<GangSpec>>,
    /// The runs that must be regrouped.
    pub changed: BTreeSet<Key>,
    pub timers: BTreeSet<(Timestamp, Key)>,
    /// Those that have lost a member for which no capacity is reserved yet.
    pub short_of_capacity: BTreeSet<Key>,
    /// False until the first turn after a restart or a time as a standby. Only then can a gang
    /// be found with an unfinished start or a loss that this engine did not see.
    pub has_adopted_existing: bool,
    arrivals: u64,
    runs_begun: u64,
}

impl Gangs {
    pub fn run_of(&self, uid: &str) -> Option<&Run> {
        self.runs.get(self.run_of_pod.get(uid)?)
    }

    pub fn declare(&mut self, gang: &str, spec: Option<Arc<GangSpec>>) {
        if self.declared.remove(gang) != spec {
            let prefix = format!("{gang}/");
            let from_prefix = self.runs_of_gang.range(prefix.clone()..);
            let groups = from_prefix.take_while(|(name, _)| name.starts_with(&prefix));
            let runs = groups.map(|(_, runs)| runs).chain(self.runs_of_gang.get(gang));
            self.changed.extend(runs.flatten().cloned());
        }
        self.declared.extend(spec.map(|spec| (gang.to_owned(), spec)));
    }

    /// `None` also for a gang whose pods give its size themselves.
    pub fn spec_of(&self, run: &Run) -> Option<Arc<GangSpec>> {
        let of_whole = || self.declared.get(run.gang.rsplit_once('/')?.0);
        self.declared.get(&run.gang).or_else(of_whole).filter(|_| run.own_size().is_none()).cloned()
    }

    pub fn touch(&mut self, uid: &str) {
        self.changed.extend(self.run_of_pod.get(uid).cloned());
    }

    /// Members may have different owners. Once a run has started whole, another owner's pods are a
    /// new run. `start` is the digest that a bound pod was started with.
    fn find_run(&self, gang: &str, owner: &str, start: Option<u64>) -> Option<Key> {
        let keys = self.runs_of_gang.get(gang)?;
        let find = |is_wanted: &dyn Fn(&Run) -> bool| {
            keys.iter().find(|key| self.runs.get(*key).is_some_and(is_wanted)).cloned()
        };
        let is_open =
            |run: &Run| run.phase != Phase::Started && (start.is_none() || run.start.is_none());
        find(&|run| run.owners.contains(owner))
            .or_else(|| find(&|run| start.is_some() && run.start == start))
            .or_else(|| find(&is_open))
    }

    fn begin_run(&mut self, gang: &str) -> Key {
        self.runs_begun += 1;
        let key = Key::from(format!("{gang}#{}", self.runs_begun));
        self.runs_of_gang.entry(gang.to_owned()).or_default().push(key.clone());
        self.runs.insert(key.clone(), Run::of(gang));
        key
    }

    /// For a run that has been taken out of `runs`, and has no pods left.
    pub fn end_run(&mut self, key: &Key, run: &Run) {
        if let Some(keys) = self.runs_of_gang.get_mut(&run.gang) {
            keys.retain(|each| each != key);
            if keys.is_empty() {
                self.runs_of_gang.remove(&run.gang);
            }
        }
    }

    fn join(&mut self, uid: &str, gang: &str, owner: &str, start: Option<u64>) -> (Key, &mut Run) {
        let known = self.run_of_pod.get(uid).cloned().or_else(|| self.find_run(gang, owner, start));
        let key = known.unwrap_or_else(|| self.begin_run(gang));
        self.run_of_pod.insert(uid.to_owned(), key.clone());
        let run = self.runs.entry(key.clone()).or_default();
        run.start = run.start.or(start);
        run.forget_success(uid);
        if run.owners.insert(owner.to_owned()) {
            self.changed.insert(key.clone());
        }
        (key, run)
    }

    /// Returns the pod's run. `None` if it names no gang.
    pub fn wait(&mut self, pod: &Arc<Pod>, not_before: Option<Timestamp>) -> Option<Key> {
        let gang = gang_named_by(pod)?;
        self.arrivals += 1;
        let waiting = Waiting { pod: pod.clone(), arrival: self.arrivals, not_before };
        let (key, run) = self.join(&pod.uid, &gang, owner_of(pod), None);
        run.waiting.insert(pod.uid.clone(), waiting);
        Some(key)
    }

    /// Returns the pod's run, if it counts as a member of one.
    pub fn place(&mut self, assignment: &Assignment, is_bound: bool) -> Option<Key> {
        let pod = &assignment.pod;
        let gang = gang_named_by(pod).filter(|_| !pod.terminating && !pod.is_foreign)?;
        // A member that joins a running gang has the digest 0.
        let start = pod.gang.as_ref()?.start.filter(|start| *start != 0);
        let (key, run) = self.join(&pod.uid, &gang, owner_of(pod), start);
        let was_waiting = run.waiting.remove(&pod.uid).is_some();
        run.lost.retain(|each| each.pod.uid != pod.uid);
        run.placed.insert(pod.uid.clone(), assignment.clone());
        if !is_bound {
            run.unbound.insert(pod.uid.clone());
        }
        if was_waiting && run.phase == Phase::Started && run.intake == Intake::Open {
            run.used.add(Amounts::of([&**pod]).iter());
            run.peak.raise_to(&run.used);
        } else {
            self.changed.insert(key.clone());
        }
        Some(key)
    }

    /// For a placed member that is now bound, or whose status has changed.
    pub fn confirm(&mut self, assignment: &Assignment) {
        let uid = &assignment.pod.uid;
        let Some(key) = self.run_of_pod.get(uid) else { return };
        let Some(run) = self.runs.get_mut(key) else { return };
        if let Some(own) = run.placed.get_mut(uid) {
            own.clone_from(assignment);
        }
        // Only the first bind and the last change how a start stands.
        if run.unbound.remove(uid) && (run.phase == Phase::Assumed || run.unbound.is_empty()) {
            self.changed.insert(key.clone());
        }
    }

    pub fn succeed(&mut self, uid: &str, namespace: &str, membership: &Membership) {
        let gang = format!("{namespace}/{}", membership.name);
        let (key, run) = self.join(uid, &gang, &membership.owner, None);
        run.note_success(uid, membership);
        self.changed.insert(key);
    }

    /// `is_loss` is false for a member that berth itself has evicted.
    pub fn leave(&mut self, uid: &str, is_loss: bool) {
        let Some(key) = self.run_of_pod.remove(uid) else { return };
        if let Some(run) = self.runs.get_mut(&key) {
            run.remove(uid, is_loss);
        }
        self.changed.insert(key);
    }

    /// For a member that goes on running as `edited`. If that is of another gang, this one has lost
    /// nothing, and is owed nothing for it.
    pub fn edit(&mut self, edited: &Pod) {
        let run = self.run_of_pod.get(&edited.uid).and_then(|key| self.runs.get_mut(key));
        if let Some(run) = run.filter(|run| Some(&run.gang) != gang_named_by(edited).as_ref()) {
            run.peak = Amounts::default();
        }
        self.leave(&edited.uid, false);
    }

    /// Moves the waiting pods of these owners to a new run, and returns that.
    pub fn split_off(&mut self, from: &mut Run, owners: BTreeSet<String>) -> Key {
        let key = self.begin_run(&from.gang);
        let is_moving = |_: &String, each: &mut Waiting| owners.contains(owner_of(&each.pod));
        let waiting = BTreeMap::from_iter(from.waiting.extract_if(.., is_moving));
        self.run_of_pod.extend(waiting.keys().map(|uid| (uid.clone(), key.clone())));
        from.owners.retain(|owner| !owners.contains(owner));
        let run = self.runs.entry(key.clone()).or_default();
        run.waiting = waiting;
        run.owners = owners;
        key
    }

    pub fn set_timer(&mut self, key: &Key, run: &mut Run, due: Option<Timestamp>) {
        if let Some(old) = std::mem::replace(&mut run.timer, due) {
            self.timers.remove(&(old, key.clone()));
        }
        self.timers.extend(due.map(|due| (due, key.clone())));
    }
}
