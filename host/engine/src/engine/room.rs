//! Looks for room for a group that does not fit: by preemption, or else by waiting for pods to end.
//!
//! The group is tried again as if some pods were gone, with the same hard rules and the same
//! policies. Only when every member has a node is anything evicted or held.

use std::collections::{BTreeMap, BTreeSet};

use super::attempt::{Attempt, Setback, claims_on};
use super::plan::Plan;
use super::{Engine, Step};
use crate::holds::Purpose;
use crate::tenant::charge;
use crate::victims::{Unit, Victims};
use crate::{Assignment, NodeId, Request};

/// Checking one node's exact victims against the rules about other pods can take a pass over all pods.
const MAX_NODES_VERIFIED: usize = 50;

#[derive(Debug)]
pub(super) struct Search {
    pub purpose: Purpose,
    pub victims: Victims,
    /// For the members so far.
    pub chosen: BTreeSet<usize>,
    /// For the next member, on each node that it could have.
    options: BTreeMap<NodeId, Vec<usize>>,
    /// Whom a policy that plans the gang is to count as gone.
    pub gone_for_plan: Vec<Assignment>,
    stage: Stage,
    /// Why the group did not simply start.
    pub setback: Setback,
    /// Of the evictions that the victims were worked out from.
    pub epoch: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// The host finds the cheapest victims.
    Unplanned,
    /// A policy plans the gang with those gone,
    Narrow,
    /// or else with all gone that could go.
    Wide,
}

impl Search {
    pub fn choose(&mut self, node: NodeId) {
        self.chosen.extend(self.options.remove(&node).unwrap_or_default());
    }

    /// Returns whether there was more to offer.
    pub fn widen(&mut self) -> bool {
        self.gone_for_plan = self.victims.everyone().cloned().collect();
        std::mem::replace(&mut self.stage, Stage::Wide) != Stage::Wide
    }
}

impl Engine {
    /// Goes on to the next way of getting room, and parks the group if there is none.
    pub(super) fn fall_short(&mut self, mut attempt: Attempt, setback: Setback) -> Step {
        let (tried, mut setback) = match attempt.search.take() {
            Some(search) => {
                let mut first = search.setback;
                first.waits_for.policy |= setback.waits_for.policy;
                first.waits_for.time =
                    first.waits_for.time.into_iter().chain(setback.waits_for.time).min();
                (Some(search.purpose), first)
            }
            // A policy that names a time wants no room made.
            None if setback.waits_for.time.is_some() => return self.park(attempt, setback),
            None => (None, setback),
        };
        let group = attempt.group.clone();
        if !(setback.waits_for.room || setback.waits_for.quota) || group.pods[0].node_name.is_some()
        {
            return self.park(attempt, setback);
        }
        let preempting =
            (tried.is_none() && self.may_preempt(&group)).then_some(Purpose::Preempting);
        let holding =
            self.may_hold(&group).filter(|_| matches!(tried, None | Some(Purpose::Preempting)));
        for purpose in preempting.into_iter().chain(holding) {
            let victims = match purpose {
                Purpose::Preempting => self.preemptible(&group, &mut setback),
                _ => self.transient(),
            };
            let could_work = !victims.units.is_empty()
                && self.passed_limit(&group, victims.everyone()).is_none()
                && self
                    .count_places(&self.view_for(&group).without(victims.everyone()), &group)
                    .is_ok();
            if could_work {
                let (chosen, options, gone_for_plan) = Default::default();
                let epoch = self.evictions.epoch();
                attempt.search = Some(Box::new(Search {
                    purpose,
                    victims,
                    chosen,
                    options,
                    gone_for_plan,
                    stage: Stage::Unplanned,
                    setback,
                    epoch,
                }));
                attempt.plan = Plan::default();
                attempt.rewind();
                return self.advance(attempt);
            }
        }
        self.park(attempt, setback)
    }

    /// The pods that can be expected to end.
    fn transient(&self) -> Victims {
        let ending = self
            .inventory
            .residents()
            .filter(|each| each.pod.terminating || !each.pod.is_lasting());
        let unit = |each: &Assignment| {
            let size = if each.pod.terminating {
                0.0
            } else {
                self.inventory.ledger().share(charge(&each.pod))
            };
            Unit { members: vec![each.clone()], size, ..Unit::default() }
        };
        Victims::new(
            ending.filter(|each| !self.is_stuck(&each.pod)).map(unit).collect(),
            Vec::new(),
            BTreeMap::new(),
        )
    }

    /// Works out the next member's victims on every node, and returns them all with those chosen so far.
    pub(super) fn find_victims(&self, attempt: &mut Attempt) -> Vec<Assignment> {
        let Some(Search { victims, chosen, .. }) = attempt.search.as_deref() else {
            return Vec::new();
        };
        let view = attempt.assuming(
            self.view_for(&attempt.group).without(victims.members(chosen.iter().copied())),
        );
        let nodes = self.inventory.nodes().map(|(id, _)| id);
        let options: BTreeMap<_, _> = nodes
            .filter_map(|id| Some((id, victims.cheapest_on(&view, attempt.pod(), id, chosen)?)))
            .collect();
        let all = BTreeSet::from_iter(options.values().flatten().chain(chosen).copied());
        // Some may have ended since the search began.
        let removed = victims
            .members(all)
            .filter(|each| self.inventory.standing(&each.pod.uid).is_some())
            .cloned()
            .collect();
        attempt.search.iter_mut().for_each(|search| search.options.clone_from(&options));
        removed
    }

    /// Leaves open only the candidates whose victims cost least. Scores decide among those.
    pub(super) fn keep_cheapest(&self, request: &Request, open: &mut [bool]) {
        let attempt = &request.attempt;
        let Some(Search { victims, chosen, options, .. }) = attempt.search.as_deref() else {
            return;
        };
        let offered = request.candidates().iter().enumerate().filter(|(at, _)| open[*at]);
        let mut costs: Vec<_> = offered
            .filter_map(|(at, id)| Some((victims.cost(options.get(id)?), at, *id)))
            .collect();
        costs.sort();
        open.fill(false);
        let mut least = None;
        for (cost, at, id) in costs.into_iter().take(MAX_NODES_VERIFIED) {
            if least.is_some_and(|least| least < cost) {
                break;
            }
            // The request had every node's victims gone at once.
            let gone = victims.members(chosen.iter().chain(&options[&id]).copied());
            open[at] = claims_on(
                &attempt.assuming(self.view_for(&attempt.group).without(gone)),
                attempt.pod(),
                id,
            )
            .is_some();
            least = least.or(open[at].then_some(cost));
        }
    }

    /// Every member has a node.
    pub(super) fn conclude_search(&mut self, mut attempt: Attempt) -> Option<Step> {
        match attempt.search.as_deref_mut() {
            Some(search)
                if search.stage == Stage::Unplanned && attempt.group.pods[0].gang.is_some() =>
            {
                search.gone_for_plan =
                    search.victims.members(search.chosen.iter().copied()).cloned().collect();
                search.stage = Stage::Narrow;
                Some(self.ask_for_plan(attempt))
            }
            _ => self.make_room(attempt),
        }
    }

    pub(super) fn make_room(&mut self, mut attempt: Attempt) -> Option<Step> {
        let search = attempt.search.as_deref()?;
        if search.purpose == Purpose::Preempting {
            return self.preempt(attempt);
        }
        let gone = search.victims.members(search.chosen.iter().copied());
        if self.recheck(self.view_for(&attempt.group).without(gone), &attempt).is_none() {
            return self.retry_or_give_up(attempt);
        }
        let Search { purpose, mut setback, .. } = *attempt.search.take()?;
        // Nodes would stand idle for as long as the tenant's own pods fill its limit.
        let slots = if setback.waits_for.quota { &[][..] } else { &attempt.assumed };
        setback.add(if slots.is_empty() {
            "Quota is held for it."
        } else {
            "Room is held for it."
        });
        let hold = self.hold_for(&attempt.group, purpose, slots);
        self.set_hold(&attempt.group.key, Some(hold));
        Some(self.wait(attempt, setback))
    }

    /// What was found does not hold. Only a change meanwhile makes another try worthwhile.
    pub(super) fn retry_or_give_up(&mut self, attempt: Attempt) -> Option<Step> {
        if attempt.began != self.inventory.version() {
            return self.start_over(&attempt);
        }
        let setback = attempt.search.as_ref()?.setback.clone();
        Some(self.fall_short(attempt, setback))
    }
}

impl Setback {
    /// A further sentence of the reason.
    pub fn add(&mut self, sentence: &str) {
        let reason = self.explanation.reason.get_or_insert_default();
        *reason = format!("{}. {sentence}", reason.trim_end_matches('.'));
    }
}
