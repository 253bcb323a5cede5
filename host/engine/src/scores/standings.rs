//! How every node stands for a series of like pods, kept from one pod to the next.
//!
//! A *shortlist* is the nodes that have changed, and the few unchanged ones that could be among the
//! best. The ordinary scoring of a shortlist gives what that of all nodes would.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::leaders::{Leaders, SortKey};
use super::{Scoreboard, defaults, refusal_removals, totals};
use crate::constraints::{Feasible, Filter, Host};
use crate::snapshot::Version;
use crate::{Inventory, NodeId, Pod, PolicyRef, Removal};

/// To renew a node's standing costs about as much as to score it this many times. So a shortlist is
/// no gain if more than one node in so many must be judged anew.
const NODES_FOR_A_STALE_ONE: usize = 10;

#[derive(Debug, Default)]
pub(crate) struct Standings {
    /// By node id.
    nodes: Vec<Standing>,
    groups: BTreeMap<Group, Leaders>,
    /// How many nodes each cause has removed.
    removed: BTreeMap<Arc<Cause>, u32>,
    /// The policies whose answers these are, with their weights.
    policies: Vec<(PolicyRef, f64)>,
    /// That of the last shortlist.
    version: Version,
    /// The nodes that must be judged anew though they have not changed.
    unsettled: Vec<NodeId>,
    /// The pod's fellow replicas on each node, at the last shortlist.
    replicas: BTreeMap<NodeId, u32>,
    zones: HashMap<String, usize>,
    /// Whether the last shortlist left out any node that the pod fits.
    is_partial: bool,
}

#[derive(Clone, Debug, Default)]
enum Standing {
    #[default]
    Unknown,
    /// By a hard rule.
    Rejected(Arc<Cause>),
    /// By a policy. The node still counts where replicas are spread.
    Refused(Group, Arc<Cause>),
    Open(Group, [SortKey; 2]),
}

/// Nodes that get the same scores from [`defaults::replica_spread`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    replicas: u32,
    zone: Option<usize>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cause {
    /// Its position among the policies. `None` for a hard rule.
    policy: Option<usize>,
    reason: String,
}

impl Standings {
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// `None` if too much has changed for a shortlist to be of use.
    pub fn shortlist<'a>(
        &mut self,
        inventory: &'a Inventory,
        filter: &mut Filter<'a>,
    ) -> Option<Feasible> {
        let is_new = self.nodes.is_empty();
        let volatile = filter.volatile_nodes();
        let most = inventory.node_count() / NODES_FOR_A_STALE_ONE;
        if volatile.len() > most || (!is_new && !inventory.has_same_ids_as(self.version)) {
            return None;
        }
        let mut stale = Vec::from_iter(inventory.changes_since(self.version).map(|(id, _)| id));
        self.follow_replicas(inventory, filter.pod(), &mut stale);
        stale.append(&mut self.unsettled);
        stale.extend(&volatile);
        stale.sort_unstable();
        stale.dedup();
        if !is_new && stale.len() > most {
            return None;
        }
        (self.version, self.unsettled) = (inventory.version(), volatile);
        self.nodes.resize(inventory.digests().len(), Standing::Unknown);

        let mut passing = Vec::new();
        for id in stale {
            self.forget(id);
            let Some(host) = Host::of(inventory, id) else { continue };
            match filter.check(host) {
                Ok(()) => passing.push(id),
                Err(rejection) => {
                    let cause = self.count(Cause { policy: None, reason: rejection.reason() });
                    self.nodes[id as usize] = Standing::Rejected(cause);
                }
            }
        }
        // One such node changes the weights of the scores of all others.
        let has_soft_taints = |id: &&NodeId| inventory.digests()[**id as usize].has_soft_taints;
        self.unsettled.extend(passing.iter().filter(has_soft_taints));

        self.is_partial = !self.groups.is_empty();
        for leaders in self.groups.values() {
            leaders.list(&mut passing);
        }
        passing.sort_unstable();
        passing.dedup();
        let mut feasible = filter.offer(passing);
        feasible.rejected.removed =
            Vec::from_iter(self.removed_by(None).map(|(reason, nodes)| Removal {
                reason: reason.into(),
                policy: None,
                nodes,
            }));
        Some(feasible)
    }

    /// A replica that begins to end no longer counts, and that is no change to its node.
    fn follow_replicas(&mut self, inventory: &Inventory, pod: &Pod, stale: &mut Vec<NodeId>) {
        let none = BTreeMap::new();
        let now = inventory.pod_indexes().replicas_of(pod).unwrap_or(&none);
        for id in stale.iter() {
            match now.get(id) {
                Some(count) => self.replicas.insert(*id, *count),
                None => self.replicas.remove(id),
            };
        }
        if self.replicas != *now {
            let all = BTreeSet::from_iter(now.keys().chain(self.replicas.keys()));
            stale.extend(all.into_iter().filter(|id| now.get(id) != self.replicas.get(id)));
            self.replicas.clone_from(now);
        }
    }

    /// Takes in the answers for the last shortlist, and makes the board count every node's refusal.
    /// Returns false, and is then of no more use, if they are not of a piece with the earlier ones.
    pub fn take_in(&mut self, inventory: &Inventory, board: &mut Scoreboard) -> bool {
        let policies = board.rankings.iter().map(|(own, _)| (own.by.clone(), own.weight));
        let policies = Vec::from_iter(policies);
        if !board.is_local() || (self.is_partial && policies != self.policies) {
            return false;
        }
        self.policies = policies;

        let nodes = &board.feasible.nodes;
        for id in nodes {
            self.forget(*id);
        }
        for (position, (_, ranking)) in board.rankings.iter().enumerate() {
            for refusal in &ranking.refusals {
                for id in &refusal.nodes {
                    if matches!(self.nodes[*id as usize], Standing::Unknown) {
                        let reason = refusal.reason.clone();
                        let cause = self.count(Cause { policy: Some(position), reason });
                        let group = self.group_of(inventory, board.pod, *id);
                        self.groups.entry(group).or_default().refused.insert(*id);
                        self.nodes[*id as usize] = Standing::Refused(group, cause);
                    }
                }
            }
        }
        for (at, keys) in keys(inventory, board).enumerate() {
            if board.open[at] {
                let group = self.group_of(inventory, board.pod, nodes[at]);
                self.groups.entry(group).or_default().insert(keys);
                self.nodes[nodes[at] as usize] = Standing::Open(group, keys);
            }
        }

        let removed = &mut board.explanation.removed;
        removed.retain(|removal| removal.policy.is_none());
        for (position, (by, _)) in self.policies.iter().enumerate() {
            removed.extend(refusal_removals(by, self.removed_by(Some(position))));
        }
        true
    }

    fn group_of(&mut self, inventory: &Inventory, pod: &Pod, id: NodeId) -> Group {
        let Some(state) = inventory.get(id).filter(|_| pod.is_replica()) else {
            return Group::default();
        };
        let next = self.zones.len();
        let zone = state.node.labels.get(defaults::ZONE_LABEL);
        Group {
            replicas: self.replicas.get(&id).copied().unwrap_or(0),
            zone: zone.map(|zone| *self.zones.entry(zone.clone()).or_insert(next)),
        }
    }

    fn count(&mut self, cause: Cause) -> Arc<Cause> {
        let entry = self.removed.entry(cause.into());
        let shared = entry.key().clone();
        *entry.or_default() += 1;
        shared
    }

    fn uncount(&mut self, cause: &Cause) {
        match self.removed.get_mut(cause) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.removed.remove(cause)),
        }
    }

    fn removed_by(&self, policy: Option<usize>) -> impl Iterator<Item = (&str, u32)> {
        let own = self.removed.iter().filter(move |(cause, _)| cause.policy == policy);
        own.map(|(cause, nodes)| (cause.reason.as_str(), *nodes))
    }

    fn forget(&mut self, id: NodeId) {
        let group = match std::mem::take(&mut self.nodes[id as usize]) {
            Standing::Unknown => return,
            Standing::Rejected(cause) => return self.uncount(&cause),
            Standing::Refused(group, cause) => {
                self.uncount(&cause);
                self.groups.entry(group).or_default().refused.remove(&id);
                group
            }
            Standing::Open(group, keys) => {
                self.groups.entry(group).or_default().remove(keys);
                group
            }
        };
        if self.groups[&group].is_empty() {
            self.groups.remove(&group);
        }
    }
}

/// Each candidate's keys in the two orders of [`Leaders`]. The sums are those that
/// [`Scoreboard::columns`] begins with, without the defaults and with them.
fn keys(inventory: &Inventory, board: &Scoreboard) -> impl Iterator<Item = [SortKey; 2]> {
    let nodes = &board.feasible.nodes;
    let mut columns = board.policy_columns();
    let policies = columns.len();
    let by_policies = if policies == 0 { vec![0.0; nodes.len()] } else { totals(&columns) };
    columns.extend(defaults::in_place_of_policies(inventory, board.pod, nodes));
    let with_defaults = totals(&columns);
    nodes.iter().enumerate().map(move |(at, id)| {
        let mut scores = DefaultHasher::new();
        for column in &columns[..policies] {
            // Adding zero takes the sign from a negative zero.
            (column.weight * column.scores[at] + 0.0).to_bits().hash(&mut scores);
        }
        let tie_rank = inventory.digests()[*id as usize].tie_rank;
        [
            SortKey::new(0, by_policies[at], tie_rank, *id),
            SortKey::new(scores.finish(), with_defaults[at], tie_rank, *id),
        ]
    })
}
