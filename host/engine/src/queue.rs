//! Waiting groups. A lone pod is a group of one.
//!
//! A group is ready, in flight (a plugin is being asked) or parked. A parked group costs nothing
//! until its time comes or an event that could help it wakes it. Room that many groups could use
//! is offered to them all, and those that find it taken when their turn comes stay parked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Amounts, Pod, Timestamp, Version};

/// Names a group and is its place among those of its tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub(crate) struct Ticket {
    priority: Reverse<i32>,
    mends: Reverse<bool>,
    turn: (Timestamp, u64),
}

#[derive(Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Group {
    /// Its gang's, or its only pod's uid.
    pub key: String,
    /// Never empty, and all of one namespace.
    pub pods: Vec<Arc<Pod>>,
    pub demand: Amounts,
    pub priority: i32,
    pub created_at: Timestamp,
    /// Whether it makes a running gang whole again.
    pub mends: bool,
    /// Why it is not to be tried.
    pub obstacle: Option<String>,
}

impl Group {
    pub fn new(key: String, pods: Vec<Arc<Pod>>) -> Self {
        Self {
            key,
            demand: Amounts::of(pods.iter().map(|pod| &**pod)),
            priority: pods.iter().map(|pod| pod.priority).max().unwrap_or(0),
            created_at: pods.iter().map(|pod| pod.created_at).min().unwrap_or(0),
            mends: false,
            obstacle: pods.iter().find_map(|pod| pod.held.clone()),
            pods,
        }
    }

    pub fn namespace(&self) -> &str {
        &self.pods[0].namespace
    }
}

/// What could help a parked group.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(crate) struct WaitsFor {
    pub room: bool,
    pub quota: bool,
    pub policy: bool,
    /// Other pods, volumes, namespaces, or nodes that it does not fit.
    pub surroundings: bool,
    pub time: Option<Timestamp>,
    /// When it will have waited long enough to hold nodes.
    pub starves_at: Option<Timestamp>,
}

#[derive(Debug, Deserialize, Serialize)]
struct Parked {
    group: Arc<Group>,
    waits_for: WaitsFor,
    /// The inventory before the first offer that is still open. The group is then in `ready` too.
    offered_after: Option<Version>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub(crate) struct Queue {
    arrivals: u64,
    groups: HashMap<Ticket, Arc<Group>>,
    ticket_of_pod: HashMap<String, Ticket>,
    /// By namespace, with no empty sets.
    ready: BTreeMap<String, BTreeSet<Ticket>>,
    parked: BTreeMap<Ticket, Parked>,
    timers: BTreeSet<(Timestamp, Ticket)>,
    starving: BTreeSet<(Timestamp, Ticket)>,
    /// Those of `parked` that wait for their surroundings, which every placement changes.
    watchful: BTreeSet<Ticket>,
}

fn make_ready(ready: &mut BTreeMap<String, BTreeSet<Ticket>>, ticket: Ticket, group: &Group) {
    match ready.get_mut(group.namespace()) {
        Some(line) => drop(line.insert(ticket)),
        None => drop(ready.insert(group.namespace().to_owned(), [ticket].into())),
    }
}

impl Queue {
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.groups.values().flat_map(|group| &group.pods)
    }

    /// Breaks up the groups that its pods were in. One that is queued just like this stays as it is.
    pub fn put(&mut self, group: Group, not_before: Option<Timestamp>) {
        if self
            .ticket_of_pod
            .get(&group.pods[0].uid)
            .is_some_and(|ticket| *self.groups[ticket] == group)
        {
            return;
        }
        group.pods.iter().for_each(|pod| self.remove_group_of(&pod.uid));
        let group = Arc::new(group);
        let ticket = self.register(&group, group.created_at);
        match not_before {
            None => self.wake(ticket),
            time => self.park(ticket, group, WaitsFor { time, ..WaitsFor::default() }),
        }
    }

    pub fn wake_due(&mut self, now: Timestamp) {
        while let Some((_, ticket)) = self
            .timers
            .first()
            .into_iter()
            .chain(self.starving.first())
            .find(|(due, _)| *due <= now)
        {
            self.wake(*ticket);
        }
    }

    /// The first ready group of each namespace.
    pub fn heads(&self) -> impl ExactSizeIterator<Item = (Ticket, &Group)> {
        self.ready.values().map(|line| {
            let ticket = *line.first().expect("no line is empty");
            (ticket, &*self.groups[&ticket])
        })
    }

    /// What a ready group was offered, if it is still parked.
    pub fn open_offer(&self, ticket: Ticket) -> Option<(WaitsFor, Version)> {
        self.parked.get(&ticket).and_then(|parked| Some((parked.waits_for, parked.offered_after?)))
    }

    /// Leaves a group parked whose offer came to nothing.
    pub fn decline(&mut self, ticket: Ticket) {
        self.unready(ticket);
        self.parked.get_mut(&ticket).into_iter().for_each(|parked| parked.offered_after = None);
    }

    /// The group is in flight until it is parked, woken or finished.
    pub fn take(&mut self, ticket: Ticket) -> Arc<Group> {
        self.unready(ticket);
        self.unpark(ticket);
        self.groups[&ticket].clone()
    }

    /// Whether the group is still queued.
    pub fn holds(&self, ticket: Ticket) -> bool {
        self.groups.contains_key(&ticket)
    }

    /// Moves a group that is in flight behind the others of its priority.
    pub fn send_to_back(&mut self, ticket: Ticket, group: &Arc<Group>, now: Timestamp) -> Ticket {
        self.finish(ticket);
        self.register(group, now.max(group.created_at))
    }

    fn register(&mut self, group: &Arc<Group>, at: Timestamp) -> Ticket {
        self.arrivals += 1;
        let ticket = Ticket {
            priority: Reverse(group.priority),
            mends: Reverse(group.mends),
            turn: (at, self.arrivals),
        };
        self.ticket_of_pod.extend(group.pods.iter().map(|pod| (pod.uid.clone(), ticket)));
        self.groups.insert(ticket, group.clone());
        ticket
    }

    pub fn len(&self) -> usize {
        self.ticket_of_pod.len()
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values().map(|group| &**group)
    }

    pub fn highest_parked_priority(&self) -> Option<i32> {
        self.parked.keys().next().map(|ticket| ticket.priority.0)
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn next_to_starve(&self) -> Option<Timestamp> {
        self.starving.first().map(|(due, _)| *due)
    }

    pub fn park(&mut self, ticket: Ticket, group: Arc<Group>, waits_for: WaitsFor) {
        self.timers.extend(waits_for.time.map(|due| (due, ticket)));
        self.starving.extend(waits_for.starves_at.map(|due| (due, ticket)));
        self.watchful.extend(waits_for.surroundings.then_some(ticket));
        self.parked.insert(ticket, Parked { group, waits_for, offered_after: None });
    }

    pub fn wake(&mut self, ticket: Ticket) {
        self.unpark(ticket);
        make_ready(&mut self.ready, ticket, &self.groups[&ticket]);
    }

    /// Returns how many it woke.
    pub fn wake_if(&mut self, helps: impl Fn(&Group, WaitsFor) -> bool) -> usize {
        let held = self.parked.iter().filter(|(_, parked)| helps(&parked.group, parked.waits_for));
        let tickets: Vec<Ticket> = held.map(|(ticket, _)| *ticket).collect();
        tickets.iter().for_each(|ticket| self.wake(*ticket));
        tickets.len()
    }

    pub fn wake_watchful(&mut self, is_helped: impl Fn(&Group) -> bool) {
        let helped = Vec::from_iter(
            self.watchful.iter().copied().filter(|ticket| is_helped(&self.groups[ticket])),
        );
        helped.into_iter().for_each(|ticket| self.wake(ticket));
    }

    /// Offers room or quota that appeared after the inventory was at `before`.
    pub fn offer(&mut self, before: Version, could_use: impl Fn(&Group, WaitsFor) -> bool) {
        for (ticket, parked) in &mut self.parked {
            if parked.offered_after.is_none() && could_use(&parked.group, parked.waits_for) {
                parked.offered_after = Some(before);
                make_ready(&mut self.ready, *ticket, &parked.group);
            }
        }
    }

    pub fn finish(&mut self, ticket: Ticket) {
        self.unpark(ticket);
        self.unready(ticket);
        for pod in self.groups.remove(&ticket).iter().flat_map(|group| &group.pods) {
            self.ticket_of_pod.remove(&pod.uid);
        }
    }

    pub fn remove_group_of(&mut self, uid: &str) {
        if let Some(ticket) = self.ticket_of_pod.get(uid) {
            self.finish(*ticket);
        }
    }

    fn unready(&mut self, ticket: Ticket) {
        let namespace = self.groups[&ticket].namespace();
        if self.ready.get_mut(namespace).is_some_and(|line| line.remove(&ticket) && line.is_empty())
        {
            self.ready.remove(namespace);
        }
    }

    fn unpark(&mut self, ticket: Ticket) {
        if let Some(Parked { waits_for, .. }) = self.parked.remove(&ticket) {
            self.watchful.remove(&ticket);
            waits_for.time.into_iter().for_each(|due| _ = self.timers.remove(&(due, ticket)));
            waits_for
                .starves_at
                .into_iter()
                .for_each(|due| _ = self.starving.remove(&(due, ticket)));
        }
    }
}
