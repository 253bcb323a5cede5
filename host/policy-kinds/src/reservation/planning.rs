//! Chooses each Reservation's nodes, and finds out whether it can be kept.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{Booking, Engine, Node, NodeId, Timestamp};
use berth_objects::Condition;

use super::{Reservation, ReservationSpec, ReservationStatus, RunningPods};

const NAMES_IN_A_MESSAGE: usize = 3;

#[derive(Debug, Default)]
pub struct BookingPlan {
    /// For the engine: those that have not ended.
    pub bookings: Vec<Booking>,
    /// By name.
    pub statuses: BTreeMap<String, ReservationStatus>,
}

/// The older of two that want a node at once gets it. One that falls short keeps what it can get.
pub fn plan_bookings<'a>(
    all: impl IntoIterator<Item = &'a Reservation>,
    engine: &Engine,
    now: Timestamp,
) -> BookingPlan {
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|each| (each.created_at, &each.name));
    let mut plan = BookingPlan::default();
    for reservation in all {
        let status = if reservation.spec.end.0 <= now {
            ReservationStatus {
                phase: "Ended".into(),
                nodes: reservation.chosen_nodes.clone(),
                conditions: vec![Condition::not_ready(
                    "Ended",
                    format!("it ended at {}", reservation.spec.end),
                )],
                ..ReservationStatus::default()
            }
        } else {
            let (booking, status) = book(reservation, &plan.bookings, engine, now);
            plan.bookings.push(booking);
            status
        };
        plan.statuses.insert(reservation.name.clone(), status);
    }
    plan
}

struct Candidate<'a> {
    name: &'a str,
    pods_in_the_way: usize,
    /// With those that it would evict.
    pods_at_the_start: usize,
}

fn book(
    reservation: &Reservation,
    older: &[Booking],
    engine: &Engine,
    now: Timestamp,
) -> (Booking, ReservationStatus) {
    let spec = &reservation.spec;
    let mut booking = Booking {
        name: reservation.name.clone(),
        tenant: spec.tenant.clone(),
        start: spec.start.0,
        end: spec.end.0,
        nodes: Vec::new(),
        evicts: spec.running_pods == RunningPods::Evict,
    };
    let Some(matching) = matching_nodes(spec, engine) else {
        let problem = format!(
            "there is no Tenant {:?}, so nothing is booked",
            spec.tenant.as_deref().unwrap_or_default()
        );
        return (booking, status(spec, &[], Some(("NoSuchTenant", problem)), now));
    };
    let taken = taken_nodes(&booking, older);
    let free = matching.iter().filter(|(_, name)| !taken.contains_key(name));
    let evicting_nobody = Booking { evicts: false, ..booking.clone() };
    let mut chosen = Vec::from_iter(free.map(|&(id, name)| Candidate {
        name,
        pods_in_the_way: engine.pods_in_the_way(&booking, id, now),
        pods_at_the_start: engine.pods_in_the_way(&evicting_nobody, id, now),
    }));
    if let Some(count) = spec.node_count {
        sort_best_first(&mut chosen, reservation, &booking, engine, now);
        chosen.truncate(count as usize);
    }
    chosen.sort_by_key(|each| each.name);
    booking.nodes = chosen.iter().map(|each| each.name.to_owned()).collect();

    let named = BTreeSet::from_iter(&spec.node_names).len();
    let wanted = spec.node_count.map_or(matching.len().max(named).max(1), |count| count as usize);
    let problem = if chosen.len() < wanted {
        let rivals =
            BTreeSet::from_iter(matching.iter().filter_map(|(_, name)| taken.get(name).copied()));
        Some(shortage(spec, chosen.len(), wanted, &matching, rivals))
    } else {
        obstruction(spec, &chosen)
    };
    (booking, status(spec, &chosen, problem, now))
}

/// `None` if its tenant does not exist.
fn matching_nodes<'a>(
    spec: &ReservationSpec,
    engine: &'a Engine,
) -> Option<Vec<(NodeId, &'a str)>> {
    let tree = engine.inventory().quota().tree();
    let pool = match &spec.tenant {
        Some(name) => Some(&tree.branch(tree.id_named(name)?).pool),
        None => None,
    };
    let names = BTreeSet::from_iter(&spec.node_names);
    let matches = |node: &Node| {
        (names.is_empty() || names.contains(&node.name))
            && spec
                .node_selector
                .iter()
                .flatten()
                .all(|(key, value)| node.labels.get(key) == Some(value))
            && pool.is_none_or(|own| own.matches(&node.labels) && !node.cordoned)
    };
    let nodes = engine.inventory().nodes().filter(|(_, state)| matches(&state.node));
    Some(nodes.map(|(id, state)| (id, state.node.name.as_str())).collect())
}

/// Each with the Reservation that has it. Two for maintenance can share a node.
fn taken_nodes<'a>(booking: &Booking, others: &'a [Booking]) -> BTreeMap<&'a str, &'a str> {
    let rivals = others.iter().filter(|other| {
        other.start < booking.end
            && booking.start < other.end
            && (other.tenant.is_some() || booking.tenant.is_some())
    });
    rivals
        .flat_map(|other| other.nodes.iter().map(|node| (node.as_str(), other.name.as_str())))
        .collect()
}

/// It keeps its nodes, except that until its start it gives one with pods in the way for one without.
/// It takes a younger Reservation's node only if there is no other.
fn sort_best_first(
    candidates: &mut [Candidate],
    reservation: &Reservation,
    booking: &Booking,
    engine: &Engine,
    now: Timestamp,
) {
    let stored = BTreeSet::from_iter(reservation.chosen_nodes.iter().map(String::as_str));
    let (own, others): (Vec<_>, Vec<_>) =
        engine.bookings().iter().cloned().partition(|each| each.name == booking.name);
    let in_force = BTreeSet::from_iter(own.iter().flat_map(|each| &each.nodes).map(String::as_str));
    let of_others = taken_nodes(booking, &others);
    candidates.sort_by_key(|&Candidate { name, pods_in_the_way, pods_at_the_start }| {
        let is_anothers = of_others.contains_key(name) && !stored.contains(name);
        let is_worth_a_swap = now < booking.start && pods_in_the_way > 0;
        let is_new = (!stored.contains(name), !in_force.contains(name));
        (is_anothers, is_worth_a_swap, is_new, pods_in_the_way, pods_at_the_start, name)
    });
}

type Problem = (&'static str, String);

fn first_few<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    let more = names.len().saturating_sub(NAMES_IN_A_MESSAGE);
    let listed = Vec::from_iter(names.take(NAMES_IN_A_MESSAGE)).join(", ");
    if more == 0 { listed } else { format!("{listed} and {more} more") }
}

fn shortage(
    spec: &ReservationSpec,
    booked: usize,
    wanted: usize,
    matching: &[(NodeId, &str)],
    rivals: BTreeSet<&str>,
) -> Problem {
    let start = format!("only {booked} of {wanted} node(s) are booked");
    if rivals.is_empty() {
        let mut absent = BTreeSet::from_iter(spec.node_names.iter().map(String::as_str));
        matching.iter().for_each(|(_, name)| _ = absent.remove(name));
        let which = if absent.is_empty() {
            String::new()
        } else {
            format!(", and not {}", first_few(absent.into_iter()))
        };
        let rule = if spec.tenant.is_some() {
            "; a tenant's must be in its pool, and not cordoned"
        } else {
            ""
        };
        ("TooFewNodes", format!("{start}, as {} match it{which}{rule}", matching.len()))
    } else {
        (
            "Conflict",
            format!(
                "{start}, as older Reservations have others at that time: {}",
                first_few(rivals.into_iter())
            ),
        )
    }
}

fn obstruction(spec: &ReservationSpec, chosen: &[Candidate]) -> Option<Problem> {
    let pods: usize = chosen.iter().map(|each| each.pods_in_the_way).sum();
    let nodes =
        Vec::from_iter(chosen.iter().filter(|each| each.pods_in_the_way > 0).map(|each| each.name));
    let advice = match spec.running_pods {
        RunningPods::Keep => {
            "no time limit ends them by then; book a later time, or set runningPods: Evict"
        }
        RunningPods::Evict => "berth cannot evict them",
    };
    let nodes = first_few(nodes.into_iter());
    (pods > 0).then(|| {
        ("PodsInTheWay", format!("{pods} pod(s) on {nodes} may run past its start, as {advice}"))
    })
}

fn status(
    spec: &ReservationSpec,
    chosen: &[Candidate],
    problem: Option<Problem>,
    now: Timestamp,
) -> ReservationStatus {
    let phase = if now < spec.start.0 { "Booked" } else { "Active" };
    let ready = problem
        .map_or(Condition::ready(phase), |(reason, message)| Condition::not_ready(reason, message));
    ReservationStatus {
        phase: phase.into(),
        nodes: chosen.iter().map(|each| each.name.to_owned()).collect(),
        pods_in_the_way: chosen.iter().map(|each| each.pods_in_the_way as u32).sum(),
        conditions: vec![ready],
        observed_generation: None,
    }
}
