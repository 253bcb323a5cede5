//! Whose turn it is. At each level of the tree, that is the tenant that is owed its guarantee, or else
//! has the least for its weight.
//!
//! This is a cache of the queue and the quota. Only what has changed is ranked again, with those above
//! it, so a turn costs much the same with a thousand tenants as with ten.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::Amounts;
use crate::queue::{Line, Queue, Ticket};
use crate::snapshot::{CRITICAL_PRIORITY, Snapshot};
use crate::tenants::TenantId;
use crate::workload::Workload;

/// The lowest goes first. Fields compare in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_not_critical: bool,
    is_not_a_replacement: bool,
    has_spent_its_budget: bool,
    is_not_guaranteed: bool,
    /// Only between a tenant's users.
    priority: Reverse<i32>,
    /// The bits of a number that is not negative sort as it does.
    weighted_share_bits: u64,
}

/// Those that compete with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Group {
    /// The tenants at the top.
    Cluster,
    /// A tenant's children, and its own pods as if they were one more.
    Children(TenantId),
    /// The lines of a tenant's own pods.
    Lines(TenantId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Contender {
    Group(Group),
    Line(Line),
}

/// A contender's rank, and its first workload.
type Place = (Rank, Ticket);

#[derive(Clone, Debug, Default)]
pub(crate) struct FairOrder {
    /// With no empty ones.
    groups: HashMap<Group, BTreeMap<Place, Contender>>,
    places: HashMap<Contender, Place>,
    changed_tenants: HashSet<TenantId>,
    is_built: bool,
}

impl FairOrder {
    /// For when the tenant's use or its reservations have changed.
    pub fn rank_again(&mut self, tenant: TenantId) {
        self.changed_tenants.insert(tenant);
    }

    /// For when the cluster's capacity, the past or the tenants themselves have changed.
    pub fn rank_all_again(&mut self) {
        *self = Self::default();
    }

    /// The ready workload that goes next, passing over the namespaces that are not `is_open`.
    pub fn first(
        &mut self,
        queue: &mut Queue,
        snapshot: &Snapshot,
        is_open: impl Fn(&str) -> bool,
    ) -> Option<Ticket> {
        self.catch_up(queue, snapshot);
        let mut stack = vec![self.groups.get(&Group::Cluster)?.iter()];
        while let Some(contenders) = stack.last_mut() {
            match contenders.next() {
                Some(((_, ticket), Contender::Line(line))) if is_open(&line.namespace) => {
                    return Some(*ticket);
                }
                Some((_, Contender::Line(_))) => {}
                Some((_, Contender::Group(group))) => {
                    stack.extend(self.groups.get(group).map(BTreeMap::iter));
                }
                None => drop(stack.pop()),
            }
        }
        None
    }

    fn catch_up(&mut self, queue: &mut Queue, snapshot: &Snapshot) {
        let quota = snapshot.quota();
        let mut lines = queue.take_moved_heads();
        if !std::mem::replace(&mut self.is_built, true) {
            lines.extend(queue.ready_lines().cloned());
        }
        let has_ranks = quota.has_tenants() || quota.past().is_fair_to_users;
        let mut tenants = BTreeSet::from_iter(self.changed_tenants.drain().filter(|_| has_ranks));
        for group in tenants.iter().filter_map(|id| self.groups.get(&Group::Lines(*id))) {
            lines.extend(group.values().filter_map(|contender| match contender {
                Contender::Line(line) => Some(line.clone()),
                Contender::Group(_) => None,
            }));
        }
        for line in lines {
            let rank = |head| {
                if has_ranks { rank_of_line(snapshot, &line, head) } else { Rank::default() }
            };
            let place = queue.head_of(&line).map(|ticket| (rank(queue.workload(ticket)), ticket));
            tenants.insert(line.tenant);
            self.enter(Group::Lines(line.tenant), Contender::Line(line), place);
        }
        // A tenant's id is higher than its parent's, so its own place is known first.
        while let Some(id) = tenants.pop_last() {
            self.rank_tenant(id, queue, snapshot);
            tenants.extend(quota.tree().branch(id).parent);
        }
    }

    fn rank_tenant(&mut self, id: TenantId, queue: &Queue, snapshot: &Snapshot) {
        let quota = snapshot.quota();
        let (branch, account) = (quota.tree().branch(id), quota.account(id));
        let past = &quota.past_shares()[id];
        let mut own = Group::Lines(id);
        if branch.has_children() {
            let place = self.first_in(own).map(|(rank, ticket)| {
                let share = share_bits(snapshot, &account.used_directly, &past.directly, 1.0);
                (Rank { is_not_guaranteed: true, ..rank.with_share(share) }, ticket)
            });
            self.enter(Group::Children(id), Contender::Group(own), place);
            own = Group::Children(id);
        }
        let place = self.first_in(own).map(|(below, ticket)| {
            let mut rank = below.with_share(share_bits(
                snapshot,
                &account.used,
                &past.in_all,
                branch.tenant.weight,
            ));
            rank.has_spent_its_budget |= snapshot.has_spent_budget([id].into_iter());
            if branch.has_children() && rank.is_not_guaranteed {
                rank.is_not_guaranteed = !snapshot.may_cover(id, queue.workload(ticket));
            }
            (rank, ticket)
        });
        self.enter(
            branch.parent.map_or(Group::Cluster, Group::Children),
            Contender::Group(own),
            place,
        );
    }

    fn first_in(&self, group: Group) -> Option<Place> {
        self.groups.get(&group)?.keys().next().copied()
    }

    /// With `None`, the contender has no ready workload.
    fn enter(&mut self, group: Group, contender: Contender, place: Option<Place>) {
        let old = self.places.remove(&contender);
        let contenders = self.groups.entry(group).or_default();
        if let Some(old) = old {
            contenders.remove(&old);
        }
        if let Some(place) = place {
            contenders.insert(place, contender.clone());
            self.places.insert(contender, place);
        } else if contenders.is_empty() {
            self.groups.remove(&group);
        }
    }
}

impl Rank {
    /// The rank of a group whose first contender has this one.
    fn with_share(self, weighted_share_bits: u64) -> Self {
        Self { priority: Reverse(0), weighted_share_bits, ..self }
    }
}

fn share_bits(snapshot: &Snapshot, used: &Amounts, past: &Amounts, weight: f64) -> u64 {
    let quota = snapshot.quota();
    ((quota.share(used.iter()) + quota.share(past.iter())) / weight).to_bits()
}

fn rank_of_line(snapshot: &Snapshot, line: &Line, head: &Workload) -> Rank {
    let quota = snapshot.quota();
    let priority = quota.effective_priority(&head.pods[0], head.priority);
    let mut rank = Rank {
        is_not_critical: priority < CRITICAL_PRIORITY,
        is_not_a_replacement: !head.is_replacement,
        is_not_guaranteed: !snapshot.may_cover(line.tenant, head),
        ..Rank::default()
    };
    if let Some(user) = &line.user {
        let history = quota.past().tenants.get(&quota.tree().branch(line.tenant).tenant.name);
        let none = Amounts::default();
        let past = history.and_then(|own| own.users.get(user)).unwrap_or(&none);
        let used = quota.account(line.tenant).used_by(user);
        rank.priority = Reverse(priority);
        rank.weighted_share_bits = share_bits(snapshot, used, past, 1.0);
    }
    rank
}
