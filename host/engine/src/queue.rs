//! Waiting workloads.
//!
//! A workload is ready, in flight (it is being planned) or parked. A parked one costs nothing until
//! its time comes or an event that could help it wakes it. Capacity that many could use is offered
//! to them all, and those that find it taken when their turn comes stay parked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::diagnosis::WaitsFor;
use crate::snapshot::Basis;
use crate::workload::Workload;
use crate::{TenantId, TenantTree, Timestamp, Version};

/// Names a workload and is its place among those of its tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub(crate) struct Ticket {
    priority: Reverse<i32>,
    #[serde(alias = "mends")]
    is_replacement: Reverse<bool>,
    turn: (Timestamp, u64),
}

impl Ticket {
    pub fn turn(self) -> Timestamp {
        self.turn.0
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Parked {
    pub workload: Arc<Workload>,
    pub waits_for: WaitsFor,
    /// What it last looked for victims on.
    pub basis: Basis,
    /// The inventory before the first offer that is still open. The workload is then ready too.
    pub offered_after: Option<Version>,
    /// Whether it is ready in order to see if there are new victims for it.
    pub is_up_for_review: bool,
}

/// Ready workloads that go strictly in the order of their tickets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub(crate) struct Line {
    pub tenant: TenantId,
    pub namespace: String,
    /// Only where a tenant's users take turns.
    pub user: Option<String>,
}

/// The tickets that are ready.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
struct Lines {
    tree: Arc<TenantTree>,
    is_by_user: bool,
    /// With no empty sets.
    tickets: BTreeMap<Line, BTreeSet<Ticket>>,
    /// Those whose first ticket has changed.
    #[serde(skip)]
    moved: HashSet<Line>,
}

impl Lines {
    fn line_of(&self, workload: &Workload) -> Line {
        let pod = &workload.pods[0];
        let user = self.is_by_user.then(|| pod.user().to_owned());
        Line { tenant: self.tree.of_pod(pod), namespace: pod.namespace.clone(), user }
    }

    fn insert(&mut self, workload: &Workload, ticket: Ticket) {
        let line = self.line_of(workload);
        let tickets = self.tickets.entry(line.clone()).or_default();
        if tickets.insert(ticket) && tickets.first() == Some(&ticket) {
            self.moved.insert(line);
        }
    }

    fn remove(&mut self, workload: &Workload, ticket: Ticket) {
        let line = self.line_of(workload);
        let Some(tickets) = self.tickets.get_mut(&line) else { return };
        let was_first = tickets.first() == Some(&ticket);
        tickets.remove(&ticket);
        if tickets.is_empty() {
            self.tickets.remove(&line);
        }
        if was_first {
            self.moved.insert(line);
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Queue {
    arrivals: u64,
    workloads: HashMap<Ticket, Arc<Workload>>,
    ticket_of_pod: HashMap<String, Ticket>,
    ready: Lines,
    parked: BTreeMap<Ticket, Parked>,
    timers: BTreeSet<(Timestamp, Ticket)>,
    starving: BTreeSet<(Timestamp, Ticket)>,
    /// Those of `parked` that wait for their surroundings, which every placement changes.
    watchful: BTreeSet<Ticket>,
}

impl Queue {
    pub fn pod_count(&self) -> usize {
        self.ticket_of_pod.len()
    }

    /// In no order.
    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.values().map(|workload| &**workload)
    }

    pub fn workload_of(&self, uid: &str) -> Option<&Workload> {
        Some(self.workloads.get(&self.ticket_of(uid)?)?)
    }

    pub fn contains(&self, ticket: Ticket) -> bool {
        self.workloads.contains_key(&ticket)
    }

    pub fn ticket_of(&self, uid: &str) -> Option<Ticket> {
        self.ticket_of_pod.get(uid).copied()
    }

    pub fn parked(&self, ticket: Ticket) -> Option<&Parked> {
        self.parked.get(&ticket)
    }

    /// In their order.
    pub fn tickets(&self) -> BTreeSet<Ticket> {
        self.workloads.keys().copied().collect()
    }

    pub fn all_parked(&self) -> impl Iterator<Item = (Ticket, &Parked)> {
        self.parked.iter().map(|(ticket, parked)| (*ticket, parked))
    }

    pub fn is_in_flight(&self, ticket: Ticket) -> bool {
        let is_ready = || {
            let line = self.ready.tickets.get(&self.ready.line_of(self.workload(ticket)));
            line.is_some_and(|tickets| tickets.contains(&ticket))
        };
        !self.parked.contains_key(&ticket) && !is_ready()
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

    pub fn workload(&self, ticket: Ticket) -> &Workload {
        &self.workloads[&ticket]
    }

    /// Sorts the ready workloads into their lines anew.
    pub fn set_lines(&mut self, tree: Arc<TenantTree>, is_by_user: bool) {
        let old =
            std::mem::replace(&mut self.ready, Lines { tree, is_by_user, ..Lines::default() });
        for ticket in old.tickets.into_values().flatten() {
            self.ready.insert(&self.workloads[&ticket], ticket);
        }
    }

    pub fn ready_lines(&self) -> impl Iterator<Item = &Line> {
        self.ready.tickets.keys()
    }

    pub fn head_of(&self, line: &Line) -> Option<Ticket> {
        self.ready.tickets.get(line)?.first().copied()
    }

    /// The lines whose first workload has changed since the last call.
    pub fn take_moved_heads(&mut self) -> HashSet<Line> {
        std::mem::take(&mut self.ready.moved)
    }

    /// Breaks up the workloads that its pods were in. One that is queued just like this stays.
    pub fn put(&mut self, workload: Workload, not_before: Option<Timestamp>) {
        let known = self.ticket_of(&workload.pods[0].uid);
        if known.is_some_and(|ticket| *self.workloads[&ticket] == workload) {
            return;
        }
        for pod in &workload.pods {
            self.remove_workload_of(&pod.uid);
        }
        let created_at = workload.created_at;
        let ticket = self.register(Arc::new(workload), created_at);
        match not_before {
            None => self.wake(ticket),
            time => self.park(ticket, WaitsFor { time, ..WaitsFor::default() }, Basis::default()),
        }
    }

    fn register(&mut self, workload: Arc<Workload>, at: Timestamp) -> Ticket {
        self.arrivals += 1;
        let ticket = Ticket {
            priority: Reverse(workload.priority),
            is_replacement: Reverse(workload.is_replacement),
            turn: (at, self.arrivals),
        };
        self.enter(ticket, workload);
        ticket
    }

    fn enter(&mut self, ticket: Ticket, workload: Arc<Workload>) {
        self.ticket_of_pod.extend(workload.pods.iter().map(|pod| (pod.uid.clone(), ticket)));
        self.workloads.insert(ticket, workload);
    }

    /// Makes a workload ready, in the place of one that came at this time.
    pub fn set_turn(&mut self, ticket: Ticket, at: Timestamp) {
        let workload = self.take(ticket);
        self.workloads.remove(&ticket);
        let ticket = Ticket { turn: (at, ticket.turn.1), ..ticket };
        self.enter(ticket, workload);
        self.wake(ticket);
    }

    /// The workload is in flight until it is parked, woken or finished.
    pub fn take(&mut self, ticket: Ticket) -> Arc<Workload> {
        let workload = self.workloads[&ticket].clone();
        self.ready.remove(&workload, ticket);
        self.unpark(ticket);
        workload
    }

    /// Moves a workload that is in flight behind the others of its priority.
    pub fn send_to_back(&mut self, ticket: Ticket, now: Timestamp) -> Ticket {
        let workload = self.workloads[&ticket].clone();
        let at = now.max(workload.created_at);
        self.finish(ticket);
        self.register(workload, at)
    }

    pub fn finish(&mut self, ticket: Ticket) {
        for pod in &self.take(ticket).pods {
            self.ticket_of_pod.remove(&pod.uid);
        }
        self.workloads.remove(&ticket);
    }

    pub fn remove_workload_of(&mut self, uid: &str) {
        if let Some(ticket) = self.ticket_of(uid) {
            self.finish(ticket);
        }
    }

    pub fn park(&mut self, ticket: Ticket, waits_for: WaitsFor, basis: Basis) {
        self.timers.extend(waits_for.time.map(|due| (due, ticket)));
        self.starving.extend(waits_for.starves_at.map(|due| (due, ticket)));
        self.watchful.extend(waits_for.surroundings.then_some(ticket));
        let workload = self.workloads[&ticket].clone();
        let parked =
            Parked { workload, waits_for, basis, offered_after: None, is_up_for_review: false };
        self.parked.insert(ticket, parked);
    }

    /// Makes sure that a parked workload is tried again by then.
    pub fn retry_by(&mut self, ticket: Ticket, time: Timestamp) {
        let Some(Parked { waits_for, .. }) = self.parked.get_mut(&ticket) else { return };
        if let Some(due) = waits_for.time {
            self.timers.remove(&(due, ticket));
        }
        waits_for.retry_by(time);
        self.timers.extend(waits_for.time.map(|due| (due, ticket)));
    }

    fn unpark(&mut self, ticket: Ticket) {
        let Some(Parked { waits_for, .. }) = self.parked.remove(&ticket) else { return };
        self.watchful.remove(&ticket);
        if let Some(due) = waits_for.time {
            self.timers.remove(&(due, ticket));
        }
        if let Some(due) = waits_for.starves_at {
            self.starving.remove(&(due, ticket));
        }
    }

    pub fn wake(&mut self, ticket: Ticket) {
        self.unpark(ticket);
        self.ready.insert(&self.workloads[&ticket], ticket);
    }

    pub fn wake_due(&mut self, now: Timestamp) {
        loop {
            let mut next = self.timers.first().into_iter().chain(self.starving.first());
            let Some((_, ticket)) = next.find(|(due, _)| *due <= now) else { return };
            self.wake(*ticket);
        }
    }

    pub fn wake_if(&mut self, is_helped: impl Fn(&Parked) -> bool) {
        let helped = self.parked.iter().filter(|(_, parked)| is_helped(parked));
        for ticket in Vec::from_iter(helped.map(|(ticket, _)| *ticket)) {
            self.wake(ticket);
        }
    }

    pub fn wake_watchful(&mut self, is_helped: impl Fn(&Workload) -> bool) {
        let helped = self.watchful.iter().filter(|ticket| is_helped(&self.workloads[ticket]));
        for ticket in Vec::from_iter(helped.copied()) {
            self.wake(ticket);
        }
    }

    /// Offers capacity or quota that appeared after the inventory was at `before`.
    pub fn offer(&mut self, before: Version, could_use: impl Fn(&Parked) -> bool) {
        for (ticket, parked) in &mut self.parked {
            if parked.offered_after.is_none() && could_use(parked) {
                parked.offered_after = Some(before);
                self.ready.insert(&parked.workload, *ticket);
            }
        }
    }

    /// Gives these parked workloads a turn, in which to see whether they have new victims.
    pub fn put_up_for_review(&mut self, may_evict: impl Fn(&Parked) -> bool) {
        for (ticket, parked) in &mut self.parked {
            if !parked.is_up_for_review && may_evict(parked) {
                parked.is_up_for_review = true;
                self.ready.insert(&parked.workload, *ticket);
            }
        }
    }

    /// Leaves a workload parked whose offer or review came to nothing on this basis.
    pub fn decline(&mut self, ticket: Ticket, basis: Basis) {
        let Some(parked) = self.parked.get_mut(&ticket) else { return };
        self.ready.remove(&parked.workload, ticket);
        parked.offered_after = None;
        if std::mem::take(&mut parked.is_up_for_review) {
            parked.basis = basis;
        }
    }
}
