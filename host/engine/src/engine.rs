//! Joins the inventory and the queue: takes events, asks for opinions, and reserves room.

use std::sync::Arc;

use crate::filter::{Rules, View};
use crate::neighbours::is_affected;
use crate::queue::{Group, Queue, WaitsFor};
use crate::request::Attempt;
use crate::score::{Choice, choose};
use crate::{
    Assignment, ClaimBinding, Explanation, GpuSet, Inventory, Labels, Node, NodeId, Opinion, Pod,
    Request, Storage, Timestamp, Version,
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
    /// What must be done before the pod is bound.
    pub claims: Vec<ClaimBinding>,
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

    /// How many pods wait.
    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Adds a node, or changes the one of that name.
    pub fn set_node(&mut self, node: Node) {
        if let Some(id) = self.inventory.set_node(node) {
            self.offer(id);
            self.wake_for_surroundings(|_| true);
        }
    }

    /// Returns the pods that were on it, which the engine forgets.
    pub fn remove_node(&mut self, name: &str) -> Vec<Assignment> {
        self.wake_for_surroundings(|_| true);
        self.inventory.remove_node(name).unwrap_or_default()
    }

    /// Sets a namespace's labels, or with `None` forgets them.
    pub fn set_namespace(&mut self, name: &str, labels: Option<Labels>) {
        if self.inventory.namespaces().0.get(name) != labels.as_ref() {
            let namespaces = &mut self.inventory.change_surroundings().namespaces.0;
            namespaces.remove(name);
            namespaces.extend(labels.map(|labels| (name.to_owned(), labels)));
            self.wake_for_surroundings(|_| true);
            self.policies_changed();
        }
    }

    /// `change` returns whether it made a difference.
    pub fn change_storage(&mut self, change: impl FnOnce(&mut Storage) -> bool) {
        if change(&mut self.inventory.change_surroundings().storage) {
            self.wake_for_surroundings(|pod| !pod.claims.is_empty());
        }
    }

    /// Queues pods that start together or not at all. They replace any pods of the same uids.
    pub fn enqueue(&mut self, group: Vec<Arc<Pod>>) {
        self.enqueue_for(group, None);
    }

    /// The same, with a time before which they are not tried, as after a failed bind.
    pub fn enqueue_for(&mut self, group: Vec<Arc<Pod>>, not_before: Option<Timestamp>) {
        for pod in &group {
            self.remove_pod(&pod.uid);
        }
        self.queue.push(group.into(), not_before);
    }

    /// Keeps room on a node for a pod that waits, from pods of no higher priority.
    pub fn nominate(&mut self, pod: Arc<Pod>, node: String) {
        self.withdraw_nomination(&pod.uid);
        self.inventory.change_surroundings().nominations.insert(pod.uid.clone(), (pod, node));
    }

    /// Counts a pod that already runs, whether or not it fits. Without devices it gets some that do.
    pub fn restore(&mut self, pod: Arc<Pod>, node: NodeId, gpus: Option<GpuSet>) {
        self.remove_pod(&pod.uid);
        let Some(load) = self.inventory.get(node).map(|state| &state.load) else { return };
        let gpus = gpus.unwrap_or_else(|| load.fullest_gpus(&pod, load.gpus_fitting(&pod)));
        self.assign(Assignment { pod, node, gpus });
    }

    /// Whether the pod passes the node's own rules on exactly these devices.
    pub fn has_room(&self, pod: &Pod, node: NodeId, gpus: GpuSet) -> bool {
        View::new(&self.inventory, &[]).fits_on(pod, node, gpus)
    }

    /// Forgets a waiting or placed pod, and returns the room that it held.
    pub fn remove_pod(&mut self, uid: &str) -> Option<Assignment> {
        self.queue.remove_pod(uid);
        self.withdraw_nomination(uid);
        let released = self.inventory.release(uid)?;
        self.offer(released.node);
        let has_volumes = |pod: &Pod| !pod.claims.is_empty() || !pod.disks.is_empty();
        let gone = &released.pod;
        self.wake_for_surroundings(|pod| {
            is_affected(pod, gone, true) || (has_volumes(pod) && has_volumes(gone))
        });
        Some(released)
    }

    /// Retries the pods that a policy held back.
    pub fn policies_changed(&mut self) {
        self.policy_changes += 1;
        self.queue.wake_if(|_, waits_for| waits_for.policy);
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
            surroundings: room && request.feasible.depends_on_surroundings,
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
                // Failures can be slow, and their retries must not keep newer pods from a first try.
                attempt.ticket = self.queue.send_to_back(attempt.ticket, &attempt.group);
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
        let feasible = match View::new(&self.inventory, &attempt.assumed).filter(attempt.pod()) {
            Ok(feasible) => feasible,
            Err(reason) => {
                explanation.reason = Some(format!("0/{node_count} nodes are available: {reason}."));
                return self.park(
                    attempt,
                    explanation,
                    WaitsFor { surroundings: true, ..WaitsFor::default() },
                );
            }
        };
        if feasible.nodes.is_empty() {
            explanation.removed = feasible.removed;
            explanation.reason = Some(explanation.no_nodes_available());
            explanation.lacks_a_node = true;
            let surroundings = feasible.depends_on_surroundings;
            // Another policy might put a gang's earlier members elsewhere.
            let policy = !attempt.assumed.is_empty();
            return self.park(
                attempt,
                explanation,
                WaitsFor { room: true, policy, surroundings, time: None },
            );
        }
        Step::Ask(Request { attempt, feasible, version: self.inventory.version(), node_count })
    }

    /// Rechecks every member against the inventory as it is now, and takes all the room or none.
    fn reserve(&mut self, attempt: Attempt) -> Option<Step> {
        let Some(claims) = self.recheck(&attempt) else {
            self.queue.wake(attempt.ticket);
            return None;
        };
        self.queue.finish(attempt.ticket);
        let members = attempt.assumed.into_iter().zip(attempt.explanations).zip(claims);
        let decisions = members.map(|((assignment, explanation), claims)| {
            let pod = assignment.pod.clone();
            self.withdraw_nomination(&pod.uid);
            self.assign(assignment.clone());
            if !claims.is_empty() {
                self.inventory
                    .change_surroundings()
                    .storage
                    .planned
                    .insert(pod.uid.clone(), claims.clone());
            }
            Decision { pod, assignment: Some(assignment), claims, explanation }
        });
        Some(Step::Decided(decisions.collect()))
    }

    /// Each member's claim bindings, if every member's place is still valid.
    fn recheck(&self, attempt: &Attempt) -> Option<Vec<Vec<ClaimBinding>>> {
        let is_current = self.inventory.version() == attempt.began;
        let mut view = View::new(&self.inventory, &[]);
        let each = attempt.assumed.iter().map(|assignment| {
            let Assignment { pod, node, gpus } = assignment;
            let state = self.inventory.get(*node).filter(|s| s.shape_version <= attempt.began)?;
            view.fits_on(pod, *node, *gpus).then_some(())?;
            // A new nomination is rare, and the filter knows how to weigh one.
            if !is_current
                && self.inventory.nominations().values().any(|(_, name)| *name == state.node.name)
            {
                view.filter(pod).ok()?.nodes.binary_search(node).ok()?;
            }
            let claims = match is_current && pod.claims.is_empty() {
                true => Vec::new(),
                false => {
                    Rules::new(&view, pod).ok()?.check_surroundings(*node, &state.node).ok()?
                }
            };
            view.assume(assignment);
            Some(claims)
        });
        each.collect()
    }

    fn assign(&mut self, assignment: Assignment) {
        self.wake_for_surroundings(|pod| is_affected(pod, &assignment.pod, false));
        self.inventory.assign(assignment);
    }

    fn withdraw_nomination(&mut self, uid: &str) {
        if !self.inventory.nominations().contains_key(uid) {
            return;
        }
        let withdrawn = self.inventory.change_surroundings().nominations.remove(uid);
        if let Some(node) = withdrawn.and_then(|(_, name)| self.inventory.id_of(&name)) {
            self.inventory.touch(node);
            self.offer(node);
        }
    }

    fn wake_for_surroundings(&mut self, is_helped: impl Fn(&Pod) -> bool) {
        self.queue.wake_if(|group, waits_for| {
            waits_for.surroundings && group.iter().any(|pod| is_helped(pod))
        });
    }

    fn park(
        &mut self,
        attempt: Attempt,
        mut explanation: Explanation,
        waits_for: WaitsFor,
    ) -> Step {
        let Attempt { mut ticket, group, began, .. } = attempt;
        // Such a group may be woken often and in vain, which must not starve newer ones.
        if waits_for.surroundings {
            ticket = self.queue.send_to_back(ticket, &group);
        }
        if let (Some(reason), 2..) = (&mut explanation.reason, group.len()) {
            let placed = attempt.assumed.len();
            *reason = format!("only {placed} of the gang's {} pods fit: {reason}", group.len());
        }
        // An event during the flight would have woken the group if it had been parked.
        let missed_room = waits_for.room && has_room_since(&self.inventory, &group, began);
        let missed_policy = waits_for.policy && attempt.policy_changes != self.policy_changes;
        if missed_room
            || missed_policy
            || (waits_for.surroundings && began != self.inventory.version())
        {
            self.queue.wake(ticket);
        } else {
            self.queue.park(ticket, group.clone(), waits_for);
        }
        let wait = |pod: &Arc<Pod>| Decision {
            pod: pod.clone(),
            assignment: None,
            claims: Vec::new(),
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
