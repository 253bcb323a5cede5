//! One run of a gang: its members in each state, and what follows from them alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::owner_of;
use crate::{
    Amounts, Assignment, GangSpec, MAX_TOPOLOGY_RULES, Membership, Minimum, Pod, Timestamp,
    TopologyRule,
};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Run {
    /// `namespace/name`.
    pub gang: String,
    pub owners: BTreeSet<String>,
    /// The digest of the members that it was started with, if that is known.
    pub start: Option<u64>,
    pub phase: Phase,
    /// These four are by uid.
    pub waiting: BTreeMap<String, Waiting>,
    /// Without those that are being deleted.
    pub placed: BTreeMap<String, Assignment>,
    pub unbound: BTreeSet<String>,
    succeeded: BTreeMap<String, Success>,
    /// Where members were that went without finishing.
    pub lost: Vec<Assignment>,
    pub lost_at: Option<Timestamp>,
    /// The planned places of the members that its operator has yet to create.
    pub expected: Vec<Assignment>,
    /// When members last started, while others were expected.
    pub advanced_at: Timestamp,
    /// How many members were to be bound together, whatever its size has become since.
    pub start_size: usize,
    /// What its running, lost and expected members add up to.
    pub used: Amounts,
    /// The most that `used` has been. Only up to this are new members replacements.
    pub peak: Amounts,
    /// When to look at it again.
    pub timer: Option<Timestamp>,
    /// These three are as of the last regrouping.
    pub minimum: Option<Minimum>,
    pub topology: Vec<TopologyRule>,
    pub intake: Intake,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Waiting {
    pub pod: Arc<Pod>,
    pub arrival: u64,
    pub not_before: Option<Timestamp>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Success {
    owner: String,
    role: String,
    is_deleted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Phase {
    /// Not started, or found with members that this engine has not placed.
    #[default]
    Pending,
    /// Its members have nodes, and none is bound yet.
    Assumed,
    /// Since this time, some members have been bound, but too few.
    Binding(Timestamp),
    Started,
}

/// What becomes of one more waiting member. It spares a large gang a regrouping for each arrival.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) enum Intake {
    #[default]
    Regroup,
    /// It waits for the reason given, until this many do.
    Incomplete { needed: usize, obstacle: String },
    /// The gang is in the queue. A pod like one of these, of which it has plenty, waits behind it.
    Queued { plentiful: Vec<Arc<Pod>>, obstacle: String },
    /// The gang has its minimum, so each further member is on its own.
    Open,
}

/// Whether one of these pods is as good as the other for starting a gang.
pub(crate) fn are_interchangeable(pod: &Pod, other: &Pod) -> bool {
    (pod.role(), pod.priority, pod.shape()) == (other.role(), other.priority, other.shape())
        && (&pod.pod_affinity, &pod.spread) == (&other.pod_affinity, &other.spread)
        && (&pod.claims, &pod.disks) == (&other.claims, &other.disks)
}

impl Run {
    pub(super) fn of(gang: &str) -> Self {
        Self { gang: gang.to_owned(), ..Self::default() }
    }

    /// Without its namespace.
    pub fn name(&self) -> &str {
        self.gang.split_once('/').map_or(&self.gang, |(_, name)| name)
    }

    pub fn successes(&self) -> usize {
        self.succeeded.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
            && self.placed.is_empty()
            && self.succeeded.values().all(|each| each.is_deleted)
    }

    pub(super) fn note_success(&mut self, uid: &str, Membership { owner, role, .. }: &Membership) {
        self.lost.retain(|each| each.pod.uid != uid);
        let success = Success { owner: owner.clone(), role: role.clone(), is_deleted: false };
        self.succeeded.insert(uid.to_owned(), success);
    }

    pub(super) fn forget_success(&mut self, uid: &str) {
        self.succeeded.remove(uid);
    }

    pub(super) fn remove(&mut self, uid: &str, is_loss: bool) {
        self.waiting.remove(uid);
        self.unbound.remove(uid);
        self.lost.extend(self.placed.remove(uid).filter(|_| is_loss));
        if let Some(success) = self.succeeded.get_mut(uid) {
            success.is_deleted = true;
        }
    }

    /// A deleted member's success counts for as long as its owner's run goes on, since a Job does
    /// not make such a pod again. More than `most` of one role are never needed.
    pub fn forget_old_successes(&mut self, most: usize) {
        let is_running = !self.placed.is_empty();
        let mut kept: BTreeMap<String, usize> = BTreeMap::new();
        self.succeeded.retain(|_, each| {
            if !each.is_deleted {
                return true;
            }
            let of_role = kept.entry(each.role.clone()).or_default();
            *of_role += 1;
            is_running && !each.owner.is_empty() && *of_role <= most
        });
    }

    /// The members that wait or have a node.
    fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.waiting
            .values()
            .map(|each| &each.pod)
            .chain(self.placed.values().map(|each| &each.pod))
    }

    /// Forgets the owners that have no pod left, unless they may still send replacements.
    pub fn forget_old_owners(&mut self) {
        if self.placed.is_empty() {
            let of_successes = self.succeeded.values().map(|each| each.owner.as_str());
            let owners = self.pods().map(|pod| owner_of(pod)).chain(of_successes);
            self.owners = BTreeSet::from_iter(owners).into_iter().map(String::from).collect();
        }
    }

    /// The owners that have waiting members, and none that has run.
    pub fn owners_yet_to_run(&self) -> BTreeSet<&str> {
        let mut owners = BTreeSet::from_iter(self.waiting.values().map(|each| owner_of(&each.pod)));
        let of_successes = self.succeeded.values().map(|each| each.owner.as_str());
        for owner in self.placed.values().map(|each| owner_of(&each.pod)).chain(of_successes) {
            owners.remove(owner);
        }
        owners
    }

    fn memberships(&self) -> impl Iterator<Item = &Membership> {
        self.pods().filter_map(|pod| pod.gang.as_ref())
    }

    pub(super) fn own_size(&self) -> Option<u32> {
        self.memberships().filter_map(|each| each.size).max()
    }

    /// The declared rules, and those that any member has.
    pub fn stated_topology(&self, spec: Option<&GangSpec>) -> Vec<TopologyRule> {
        let declared = spec.into_iter().flat_map(|spec| &spec.topology);
        let mut rules = Vec::new();
        for rule in declared.chain(self.memberships().flat_map(|each| &each.topology)) {
            if rules.len() < MAX_TOPOLOGY_RULES && !rules.contains(rule) {
                rules.push(rule.clone());
            }
        }
        rules
    }

    /// The most that any member asks for, or else what is declared.
    pub fn stated_minimum(&self, spec: Option<&GangSpec>) -> Option<Minimum> {
        let own = self.own_size().map(Minimum::of);
        let mut minimum = own.or_else(|| Some(spec?.minimum.clone()))?;
        for member in self.memberships().filter(|each| !each.role.is_empty()) {
            if member.role_size > minimum.roles.get(&member.role).copied() {
                minimum.roles.extend(member.role_size.map(|size| (member.role.clone(), size)));
            }
        }
        Some(minimum)
    }

    /// Whether a member asks for no more than the gang was last known to need.
    pub fn knows_minimum_of(&self, member: &Membership) -> bool {
        let minimum = self.minimum.as_ref();
        member.size <= minimum.map(|own| own.total)
            && member.role_size <= minimum.and_then(|own| own.roles.get(&member.role)).copied()
            && member.topology.iter().all(|rule| self.topology.contains(rule))
    }

    /// How many must run. Members that have succeeded need no replacement, unless they were of an
    /// earlier run.
    pub fn wanted(&self, minimum: &Minimum) -> Minimum {
        let owners = BTreeSet::from_iter(self.pods().map(|pod| owner_of(pod)));
        let relevant = self.succeeded.values().filter(|each| owners.contains(each.owner.as_str()));
        let (mut bare, owned): (Vec<_>, Vec<_>) = relevant.partition(|each| each.owner.is_empty());
        // Pods with no owner can be told apart only by counting off whole runs.
        bare.truncate(bare.len() % minimum.count().max(1));
        minimum.less(owned.into_iter().chain(bare).map(|each| each.role.as_str()))
    }

    /// The waiting members, from the first to start. If the first one's owner has `enough` pods,
    /// they come before all others, which may well be another run.
    pub fn in_order(&self, enough: usize) -> Vec<&Waiting> {
        let mut waiting = Vec::from_iter(self.waiting.values());
        waiting.sort_by_key(|Waiting { pod, arrival, .. }| {
            (pod.held.is_some(), Reverse(pod.priority), pod.created_at, *arrival)
        });
        if let Some(first) = waiting.first().map(|each| owner_of(&each.pod)) {
            let is_firsts =
                |each: &&Waiting| each.pod.held.is_none() && owner_of(&each.pod) == first;
            if waiting.iter().copied().filter(is_firsts).count() >= enough {
                waiting.sort_by_key(|each| !is_firsts(each));
            }
        }
        waiting
    }

    /// For a gang that is found running and short after a restart. Who was lost is not known, so
    /// its youngest members stand in. If more are missing than running, nothing is reserved, because
    /// the size may be made up.
    pub fn recall_losses(&mut self, missing: usize) {
        let was_started =
            |each: &&Assignment| each.pod.gang.as_ref().is_some_and(|own| own.start.is_some());
        let mut started = Vec::from_iter(self.placed.values().filter(was_started));
        if missing > started.len() {
            return;
        }
        started.sort_by_key(|each| Reverse(each.pod.created_at));
        let stand_in = |like: &&Assignment| Assignment {
            pod: Arc::new(Pod { uid: format!("{}/lost", like.pod.uid), ..Pod::clone(&like.pod) }),
            ..Assignment::clone(like)
        };
        let unknown = missing.saturating_sub(self.lost.len());
        self.lost.extend(started[..unknown].iter().map(stand_in));
    }
}
