//! One run ahead, in which each pod ends when one rule says that it will.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use berth_engine::{
    Assignment, Cause, Change, Engine, HORIZON_MS, NodeId, Pod, Resident, Timestamp,
};

use crate::Scheduler;

/// A plugin can ask to be retried for ever.
const MAX_TURNS: usize = 100_000;
const WORKLOADS_NAMED: usize = 3;

pub(super) type EndOf = fn(&Engine, &Resident) -> Option<Timestamp>;

#[derive(Clone)]
pub(super) struct Start {
    pub at: Timestamp,
    pub behind: Option<String>,
}

pub(super) struct Projection {
    scheduler: Scheduler,
    end_of: EndOf,
    names_workloads: bool,
    began: Timestamp,
    now: Timestamp,
    /// With uids.
    ends: BTreeSet<(Timestamp, String)>,
    ended_on: HashMap<NodeId, Vec<Arc<Pod>>>,
    /// At this very time. They may have freed quota, on any node.
    just_ended: Vec<Arc<Pod>>,
}

impl Projection {
    pub fn new(
        mut scheduler: Scheduler,
        end_of: EndOf,
        now: Timestamp,
        names_workloads: bool,
    ) -> Self {
        scheduler.apply(Change::Time(now));
        let (ends, ended_on, just_ended) = Default::default();
        let mut projection = Self {
            scheduler,
            end_of,
            names_workloads,
            began: now,
            now,
            ends,
            ended_on,
            just_ended,
        };
        let nodes = projection.scheduler.engine.inventory().nodes();
        for uid in Vec::from_iter(nodes.flat_map(|(_, on)| on.residents.keys().cloned())) {
            projection.scheduler.engine.confirm(&uid);
            projection.foresee_end(&uid);
        }
        projection
    }

    /// The starts of these pods, as far as it gets.
    pub fn run(mut self, uids: &[String], deadline: Option<Instant>) -> HashMap<String, Start> {
        let (mut waiting, mut starts) = (HashSet::<&String>::from_iter(uids), HashMap::new());
        for _ in 0..MAX_TURNS {
            if waiting.is_empty() || deadline.is_some_and(|own| Instant::now() > own) {
                break;
            }
            let decisions = self.scheduler.decide_inline(self.now);
            let evictions = self.scheduler.take_evictions().concat();
            if decisions.is_none() && evictions.is_empty() && !self.advance() {
                break;
            }
            for eviction in evictions.iter().filter(|each| each.cause != Cause::WouldPreempt) {
                self.foresee_end(&eviction.pod.uid);
            }
            let placed =
                Vec::from_iter(decisions.into_iter().flatten().filter_map(|each| each.assignment));
            let mut start = None;
            for assignment in &placed {
                let uid = &assignment.pod.uid;
                self.scheduler.confirm(assignment.clone());
                self.foresee_end(uid);
                if waiting.remove(uid) {
                    let start = start.get_or_insert_with(|| self.start_of(&placed));
                    starts.insert(uid.clone(), start.clone());
                }
            }
        }
        starts
    }

    fn foresee_end(&mut self, uid: &str) {
        let engine = &self.scheduler.engine;
        let end = engine.inventory().resident(uid).and_then(|own| (self.end_of)(engine, own));
        self.ends.extend(end.map(|at| (at, uid.to_owned())));
    }

    /// Goes to the next event. Returns whether there is one.
    fn advance(&mut self) -> bool {
        let engine = &self.scheduler.engine;
        let next =
            self.ends.first().map(|(at, _)| *at).into_iter().chain(engine.next_action()).min();
        let Some(next) = next.filter(|at| at.saturating_sub(self.began) <= HORIZON_MS) else {
            return false;
        };
        self.now = self.now.max(engine.next_upkeep().map_or(next, |due| due.min(next)));
        self.just_ended.clear();
        while self.ends.first().is_some_and(|(at, _)| *at <= self.now) {
            if let Some(gone) =
                self.ends.pop_first().and_then(|(_, uid)| self.scheduler.release(&uid))
            {
                self.note_end(gone);
            }
        }
        true
    }

    fn note_end(&mut self, Assignment { pod, node, .. }: Assignment) {
        // Otherwise its gang would take it for lost, and hold its place.
        if let Some(gang) = pod.gang.clone() {
            let (uid, namespace) = (pod.uid.clone(), pod.namespace.clone());
            self.scheduler.apply(Change::Success { uid, namespace, gang });
        }
        self.ended_on.entry(node).or_default().push(pod.clone());
        self.just_ended.push(pod);
    }

    /// For the pods of one workload, which are placed now.
    fn start_of(&self, placed: &[Assignment]) -> Start {
        let nodes = BTreeSet::from_iter(placed.iter().map(|each| each.node));
        let on_its_nodes = nodes.iter().filter_map(|node| self.ended_on.get(node)).flatten();
        let named = self.names_workloads.then_some(placed[0].pod.namespace.as_str());
        let mut behind = describe(on_its_nodes.chain(&self.just_ended), named);
        let engine = &self.scheduler.engine;
        let names = BTreeSet::from_iter(
            nodes.iter().filter_map(|id| Some(&engine.inventory().get(*id)?.node.name)),
        );
        let mut ended_bookings = engine.bookings().iter().filter(|own| own.end == self.now);
        if let Some(booking) =
            ended_bookings.find(|own| own.nodes.iter().any(|name| names.contains(name)))
        {
            behind.push(format!("the Reservation {}", booking.name));
        }
        let last = behind.pop();
        let words = last.map(|last| {
            if behind.is_empty() { last } else { format!("{} and {last}", behind.join(", ")) }
        });
        Start { at: self.now, behind: words }
    }
}

/// A few of one namespace's workloads by name, and the rest as numbers.
fn describe<'a>(pods: impl Iterator<Item = &'a Arc<Pod>>, namespace: Option<&str>) -> Vec<String> {
    let (mut own, mut others) = (BTreeSet::new(), HashSet::new());
    for pod in pods {
        let name = pod.shown_group();
        if namespace == Some(&pod.namespace) {
            own.insert(name);
        } else {
            others.insert((&pod.namespace, name));
        }
    }
    let mut parts = Vec::from_iter(own.iter().take(WORKLOADS_NAMED).map(|name| name.to_string()));
    if own.len() > WORKLOADS_NAMED {
        parts.push(format!("{} more of its namespace", own.len() - WORKLOADS_NAMED));
    }
    if !others.is_empty() {
        let whose = if namespace.is_some() { " of other namespaces" } else { "" };
        parts.push(format!("{} workload(s){whose}", others.len()));
    }
    parts
}
