//! Waiting groups, by priority and then by arrival. A lone pod is a group of one.
//!
//! A group is ready, in flight (a plugin is being asked) or parked. A parked group costs nothing
//! until its time comes or an event that could help it wakes it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::{Pod, Timestamp};

/// Names a group and is its place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ticket {
    priority: Reverse<i32>,
    arrival: u64,
}

pub(crate) type Group = Arc<[Arc<Pod>]>;

/// What could help a parked group.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WaitsFor {
    pub room: bool,
    pub policy: bool,
    pub time: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    arrivals: u64,
    groups: HashMap<Ticket, Group>,
    ticket_of_pod: HashMap<String, Ticket>,
    ready: BTreeSet<Ticket>,
    parked: BTreeMap<Ticket, (Group, WaitsFor)>,
    timers: BTreeSet<(Timestamp, Ticket)>,
}

impl Queue {
    pub fn push(&mut self, group: Group) {
        let Some(priority) = group.iter().map(|pod| pod.priority).max() else { return };
        self.arrivals += 1;
        let ticket = Ticket { priority: Reverse(priority), arrival: self.arrivals };
        self.ticket_of_pod.extend(group.iter().map(|pod| (pod.uid.clone(), ticket)));
        self.groups.insert(ticket, group);
        self.ready.insert(ticket);
    }

    /// Takes the first ready group, which is in flight until it is parked, woken or finished.
    pub fn pop(&mut self, now: Timestamp) -> Option<(Ticket, Group)> {
        while let Some((_, ticket)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.wake(*ticket);
        }
        let ticket = self.ready.pop_first()?;
        Some((ticket, self.groups.get(&ticket)?.clone()))
    }

    /// Whether the group is still queued with the same members.
    pub fn holds(&self, ticket: Ticket, group: &Group) -> bool {
        self.groups.get(&ticket).is_some_and(|queued| Arc::ptr_eq(queued, group))
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn park(&mut self, ticket: Ticket, group: Group, waits_for: WaitsFor) {
        self.timers.extend(waits_for.time.map(|due| (due, ticket)));
        self.parked.insert(ticket, (group, waits_for));
    }

    pub fn wake(&mut self, ticket: Ticket) {
        self.unpark(ticket);
        self.ready.insert(ticket);
    }

    pub fn wake_if(&mut self, helps: impl Fn(&Group, WaitsFor) -> bool) {
        let helped = self.parked.iter().filter(|(_, (group, waits_for))| helps(group, *waits_for));
        let tickets: Vec<Ticket> = helped.map(|(ticket, _)| *ticket).collect();
        tickets.into_iter().for_each(|ticket| self.wake(ticket));
    }

    pub fn finish(&mut self, ticket: Ticket) {
        self.unpark(ticket);
        self.ready.remove(&ticket);
        for pod in self.groups.remove(&ticket).iter().flat_map(|group| group.iter()) {
            self.ticket_of_pod.remove(&pod.uid);
        }
    }

    /// The rest of its group keeps its place and is tried again.
    pub fn remove_pod(&mut self, uid: &str) {
        let Some(ticket) = self.ticket_of_pod.remove(uid) else { return };
        let Some(group) = self.groups.get_mut(&ticket) else { return };
        *group = group.iter().filter(|pod| pod.uid != uid).cloned().collect();
        if group.is_empty() { self.finish(ticket) } else { self.wake(ticket) }
    }

    fn unpark(&mut self, ticket: Ticket) {
        if let Some((_, WaitsFor { time: Some(due), .. })) = self.parked.remove(&ticket) {
            self.timers.remove(&(due, ticket));
        }
    }
}
