//! Joins the inventory and the queue: takes events, asks for opinions, and reserves room.

use std::sync::Arc;

use crate::filter::View;
use crate::queue::{Group, Queue, WaitsFor};
use crate::request::Attempt;
use crate::score::{Choice, choose};
use crate::{
    Assignment, Explanation, GpuSet, Inventory, Node, NodeId, Opinion, Pod, Request, Timestamp,
    Version,
};

/// A plugin that names a time already past is asked again no sooner than this.
const MIN_RETRY_MS: u64 = 1000;

#[derive(Debug)]
pub enum Step {
    Ask(Request),
    /// One decision for each member of a group. Placed pods already hold their room.
    Decided(Vec<Decision>),
}

#[derive(Debug)]
pub struct Decision {
    pub pod: Arc<Pod>,
    /// `None` if the pod waits.
    pub assignment: Option<Assignment>,
    pub explanation: Explanation,
}

#[derive(Debug)]
pub struct Engine {
    inventory: Inventory,
    queue: Queue,
    policy_changes: u64,
}

impl Engine {
    /// The seed settles equal scores.
    pub fn new(seed: u64) -> Self {
        Self { inventory: Inventory::new(seed), queue: Queue::default(), policy_changes: 0 }
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Adds a node, or changes the one of that name.
    pub fn set_node(&mut self, node: Node) {
        if let Some(id) = self.inventory.set_node(node) {
            self.offer(id);
        }
    }

    /// Returns the pods that were on it, which the engine forgets.
    pub fn remove_node(&mut self, name: &str) -> Vec<Assignment> {
        self.inventory.remove_node(name).unwrap_or_default()
    }

    /// Queues pods that start together or not at all. They replace any pods of the same uids.
    pub fn enqueue(&mut self, group: Vec<Arc<Pod>>) {
        for pod in &group {
            self.remove_pod(&pod.uid);
        }
        self.queue.push(group.into());
    }

    /// Counts a pod that already runs, whether or not it fits.
    pub fn restore(&mut self, pod: Arc<Pod>, node: NodeId, gpus: GpuSet) {
        self.remove_pod(&pod.uid);
        self.inventory.assign(Assignment { pod, node, gpus });
    }

    /// Forgets a waiting or placed pod, and returns the room that it held.
    pub fn remove_pod(&mut self, uid: &str) -> Option<Assignment> {
        self.queue.remove_pod(uid);
        let released = self.inventory.release(uid)?;
        self.offer(released.node);
        Some(released)
    }

    /// Retries the pods that a policy held back.
    pub fn policies_changed(&mut self) {
        self.policy_changes += 1;
        self.queue.wake_those_held_by_policy();
    }

    /// When [`Self::next`] will have work even if nothing happens.
    pub fn next_retry(&self) -> Option<Timestamp> {
        self.queue.next_timer()
    }

    /// Starts on the first group that is ready. Any number may be in flight.
    pub fn next(&mut self, now: Timestamp) -> Option<Step> {
        let (ticket, group) =
            self.queue.pop(now, |group, since| has_room_since(&self.inventory, group, since))?;
        Some(self.advance(Attempt {
            ticket,
            group,
            began: self.inventory.version(),
            policy_changes: self.policy_changes,
            assumed: Vec::new(),
            explanations: Vec::new(),
        }))
    }

    /// Takes the best candidate that is still valid. Returns `None` if events overtook the request:
    /// its pods are then gone, or ready to be tried again.
    pub fn answer(
        &mut self,
        request: Request,
        opinions: &[Opinion],
        now: Timestamp,
    ) -> Option<Step> {
        if !self.queue.holds(request.attempt.ticket, &request.attempt.group) {
            return None;
        }
        let view = View::new(&self.inventory, request.assumed());
        let (choice, explanation) = choose(&view, &request, opinions);
        let mut attempt = request.attempt;
        let waits_for = |room: bool, retry_at: Option<Timestamp>| WaitsFor {
            room,
            policy: true,
            time: retry_at.map(|due| due.max(now.saturating_add(MIN_RETRY_MS))),
        };
        match choice {
            Choice::Node(assignment) => {
                attempt.assumed.push(assignment);
                attempt.explanations.push(explanation);
                if attempt.assumed.len() < attempt.group.len() {
                    return Some(self.advance(attempt));
                }
                self.reserve(attempt)
            }
            Choice::Refused { retry_at } => {
                Some(self.park(attempt, explanation, waits_for(true, retry_at)))
            }
            Choice::Blocked { retry_at } => {
                Some(self.park(attempt, explanation, waits_for(false, retry_at)))
            }
            Choice::Stale => {
                self.queue.wake(attempt.ticket);
                None
            }
        }
    }

    /// Applies the hard rules to the attempt's next member.
    fn advance(&mut self, attempt: Attempt) -> Step {
        let node_count = self.inventory.node_count();
        let mut explanation = Explanation { nodes: node_count, ..Explanation::default() };
        if let Some(reason) = &attempt.pod().held {
            explanation.reason = Some(reason.clone());
            return self.park(attempt, explanation, WaitsFor::default());
        }
        let feasible = View::new(&self.inventory, &attempt.assumed).filter(attempt.pod());
        if feasible.nodes.is_empty() {
            explanation.removed = feasible.removed;
            explanation.reason = Some(explanation.no_nodes_available());
            // Another policy might put a gang's earlier members elsewhere.
            let policy = !attempt.assumed.is_empty();
            return self.park(attempt, explanation, WaitsFor { room: true, policy, time: None });
        }
        Step::Ask(Request { attempt, feasible, version: self.inventory.version(), node_count })
    }

    /// Rechecks every member against the inventory as it is now, and takes all the room or none.
    fn reserve(&mut self, attempt: Attempt) -> Option<Step> {
        let mut view = View::new(&self.inventory, &[]);
        let valid = attempt.assumed.iter().all(|assignment| {
            let Assignment { pod, node, gpus } = assignment;
            let unchanged =
                view.inventory.get(*node).is_some_and(|s| s.shape_version <= attempt.began);
            let fits = view.fit(pod, *node).is_some_and(|fitting| gpus.is_subset(fitting));
            view.assume(assignment);
            unchanged && fits
        });
        if !valid {
            self.queue.wake(attempt.ticket);
            return None;
        }
        self.queue.finish(attempt.ticket);
        let decide = |(assignment, explanation): (Assignment, Explanation)| {
            self.inventory.assign(assignment.clone());
            Decision { pod: assignment.pod.clone(), assignment: Some(assignment), explanation }
        };
        Some(Step::Decided(
            attempt.assumed.into_iter().zip(attempt.explanations).map(decide).collect(),
        ))
    }

    fn park(
        &mut self,
        attempt: Attempt,
        mut explanation: Explanation,
        waits_for: WaitsFor,
    ) -> Step {
        let Attempt { ticket, group, began, .. } = attempt;
        if let (Some(reason), 2..) = (&mut explanation.reason, group.len()) {
            let placed = attempt.assumed.len();
            *reason = format!("only {placed} of the gang's {} pods fit: {reason}", group.len());
        }
        // An event during the flight would have woken the group if it had been parked.
        let missed_room = waits_for.room && has_room_since(&self.inventory, &group, began);
        if missed_room || (waits_for.policy && attempt.policy_changes != self.policy_changes) {
            self.queue.wake(ticket);
        } else {
            self.queue.park(ticket, group.clone(), waits_for);
        }
        let wait = |pod: &Arc<Pod>| Decision {
            pod: pod.clone(),
            assignment: None,
            explanation: explanation.clone(),
        };
        Step::Decided(group.iter().map(wait).collect())
    }

    /// Tells the queue of a node that has just appeared, changed or gained room.
    fn offer(&mut self, node: NodeId) {
        let view = View::new(&self.inventory, &[]);
        self.queue.offer(self.inventory.version() - 1, |group| fits_a_member(&view, group, node));
    }
}

/// Whether a node that changed after `since` could take one of the pods now.
fn has_room_since(inventory: &Inventory, group: &Group, since: Version) -> bool {
    let view = View::new(inventory, &[]);
    inventory.changes_since(since).any(|(id, _)| fits_a_member(&view, group, id))
}

fn fits_a_member(view: &View, group: &Group, node: NodeId) -> bool {
    group.iter().any(|pod| view.fit(pod, node).is_some())
}
