//! Waiting groups, by priority and then by arrival. A lone pod is a group of one.
//!
//! A group is ready, in flight (a plugin is being asked) or parked. A parked group costs nothing
//! until its time comes or an event that could help it wakes it. Room that many groups could use
//! is offered to them all, and those that find it taken when their turn comes stay parked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::{Pod, Timestamp, Version};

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
    /// Other pods, volumes, namespaces, or nodes that it does not fit.
    pub surroundings: bool,
    pub time: Option<Timestamp>,
}

#[derive(Debug)]
struct Parked {
    group: Group,
    waits_for: WaitsFor,
    /// The inventory before the first offer that is still open. The group is then in `ready` too.
    offered_after: Option<Version>,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    arrivals: u64,
    groups: HashMap<Ticket, Group>,
    ticket_of_pod: HashMap<String, Ticket>,
    ready: BTreeSet<Ticket>,
    parked: BTreeMap<Ticket, Parked>,
    timers: BTreeSet<(Timestamp, Ticket)>,
}

impl Queue {
    pub fn push(&mut self, group: Group, not_before: Option<Timestamp>) {
        let Some(priority) = group.iter().map(|pod| pod.priority).max() else { return };
        let ticket = self.register(priority, &group);
        match not_before {
            None => self.wake(ticket),
            time => self.park(ticket, group, WaitsFor { time, ..WaitsFor::default() }),
        }
    }

    /// Takes the first ready group, which is in flight until it is parked, woken or finished.
    pub fn pop(
        &mut self,
        now: Timestamp,
        has_room_since: impl Fn(&Group, Version) -> bool,
    ) -> Option<(Ticket, Group)> {
        while let Some((_, ticket)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.wake(*ticket);
        }
        loop {
            let ticket = self.ready.pop_first()?;
            let is_taken = self.parked.get_mut(&ticket).is_some_and(|parked| {
                parked
                    .offered_after
                    .take()
                    .is_some_and(|since| !has_room_since(&parked.group, since))
            });
            if !is_taken {
                self.unpark(ticket);
                return Some((ticket, self.groups.get(&ticket)?.clone()));
            }
        }
    }

    /// Whether the group is still queued with the same members.
    pub fn holds(&self, ticket: Ticket, group: &Group) -> bool {
        self.groups.get(&ticket).is_some_and(|queued| Arc::ptr_eq(queued, group))
    }

    /// Moves a group that is in flight behind the others of its priority.
    pub fn send_to_back(&mut self, ticket: Ticket, group: &Group) -> Ticket {
        self.finish(ticket);
        self.register(ticket.priority.0, group)
    }

    fn register(&mut self, priority: i32, group: &Group) -> Ticket {
        self.arrivals += 1;
        let ticket = Ticket { priority: Reverse(priority), arrival: self.arrivals };
        self.ticket_of_pod.extend(group.iter().map(|pod| (pod.uid.clone(), ticket)));
        self.groups.insert(ticket, group.clone());
        ticket
    }

    pub fn len(&self) -> usize {
        self.ticket_of_pod.len()
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn park(&mut self, ticket: Ticket, group: Group, waits_for: WaitsFor) {
        self.timers.extend(waits_for.time.map(|due| (due, ticket)));
        self.parked.insert(ticket, Parked { group, waits_for, offered_after: None });
    }

    pub fn wake(&mut self, ticket: Ticket) {
        self.unpark(ticket);
        self.ready.insert(ticket);
    }

    pub fn wake_if(&mut self, helps: impl Fn(&Group, WaitsFor) -> bool) {
        let held = self.parked.iter().filter(|(_, parked)| helps(&parked.group, parked.waits_for));
        let tickets: Vec<Ticket> = held.map(|(ticket, _)| *ticket).collect();
        tickets.into_iter().for_each(|ticket| self.wake(ticket));
    }

    /// Offers room that appeared just after the inventory was at `before`.
    pub fn offer(&mut self, before: Version, could_use: impl Fn(&Group) -> bool) {
        for (ticket, parked) in &mut self.parked {
            if parked.waits_for.room && parked.offered_after.is_none() && could_use(&parked.group) {
                parked.offered_after = Some(before);
                self.ready.insert(*ticket);
            }
        }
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
        if let Some(due) = self.parked.remove(&ticket).and_then(|parked| parked.waits_for.time) {
            self.timers.remove(&(due, ticket));
        }
    }
}
