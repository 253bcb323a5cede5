//! The pods that could make way for a group, and the cheapest of them on each node.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};

use crate::neighbours::repel;
use crate::tenant::charge;
use crate::view::View;
use crate::{Amounts, Assignment, Load, NodeId, Pod, Tenant, Timestamp};

/// Keeping the small ones makes for few victims, and keeping the large ones for small victims.
const SIZE_ORDERS: [fn(&f64, &f64) -> Ordering; 2] = [f64::total_cmp, |a, b| b.total_cmp(a)];

/// Pods that go together: a whole gang, or one pod.
#[derive(Debug, Default)]
pub(crate) struct Unit {
    pub members: Vec<Assignment>,
    /// `None` if it goes by itself, so that it costs no eviction.
    pub importance: Option<Importance>,
    pub since: Timestamp,
    /// Its dominant share of the cluster.
    pub size: f64,
    /// The tenant whose guarantee limits how much is taken back from it.
    pub lender: Option<usize>,
    /// An index into the allowances for each member that a disruption budget covers.
    pub budgets: Vec<usize>,
}

/// What another tenant has borrowed goes before the claimant's own pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Importance {
    pub is_own: bool,
    pub priority: i32,
}

/// The most important victim, then how many there are, how large, and how long they have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost(Option<Importance>, usize, u64, Reverse<Timestamp>);

#[derive(Debug, Default)]
pub(crate) struct Victims {
    /// Sets of victims are indices into this.
    pub units: Vec<Unit>,
    /// Whether a disruption budget has kept any out.
    pub some_are_protected: bool,
    on_node: BTreeMap<NodeId, Vec<usize>>,
    /// How many pods each disruption budget lets go.
    allowances: Vec<u32>,
    /// Each lender, and what it uses without the pods that are leaving.
    lenders: BTreeMap<usize, (Tenant, Amounts)>,
}

impl Victims {
    pub fn new(
        units: Vec<Unit>,
        allowances: Vec<u32>,
        lenders: BTreeMap<usize, (Tenant, Amounts)>,
    ) -> Self {
        let some_are_protected =
            units.iter().flat_map(|unit| &unit.budgets).any(|at| allowances[*at] == 0);
        let mut all =
            Self { units, some_are_protected, on_node: BTreeMap::new(), allowances, lenders };
        let is_allowed: Vec<bool> = (0..all.units.len()).map(|at| all.allow([at])).collect();
        let mut verdicts = is_allowed.into_iter();
        all.units.retain(|_| verdicts.next() == Some(true));
        for (at, unit) in all.units.iter().enumerate() {
            for node in BTreeSet::from_iter(unit.members.iter().map(|each| each.node)) {
                all.on_node.entry(node).or_default().push(at);
            }
        }
        all
    }

    pub fn members(
        &self,
        set: impl IntoIterator<Item = usize>,
    ) -> impl Iterator<Item = &Assignment> {
        set.into_iter().flat_map(|at| &self.units[at].members)
    }

    pub fn everyone(&self) -> impl Iterator<Item = &Assignment> {
        self.members(0..self.units.len())
    }

    pub fn cost(&self, set: &[usize]) -> Cost {
        let units = || set.iter().map(|at| &self.units[*at]);
        let evicted = || units().filter(|unit| unit.importance.is_some());
        Cost(
            units().filter_map(|unit| unit.importance).max(),
            evicted().map(|unit| unit.members.len()).sum(),
            units().map(|unit| (unit.size * 1e9) as u64).fold(0, u64::saturating_add),
            Reverse(evicted().map(|unit| unit.since).min().unwrap_or(Timestamp::MAX)),
        )
    }

    /// Whether the budgets let all of these go, and each is borrowed when its turn comes.
    pub fn allow(&self, set: impl IntoIterator<Item = usize>) -> bool {
        let mut units: Vec<&Unit> = set.into_iter().map(|at| &self.units[at]).collect();
        units.retain(|unit| unit.lender.is_some() || !unit.budgets.is_empty());
        units.sort_by(|a, b| a.size.total_cmp(&b.size));
        let (mut spent, mut left): (BTreeMap<usize, u32>, BTreeMap<usize, Amounts>) =
            Default::default();
        units.into_iter().all(|unit| {
            let within_budgets = unit.budgets.iter().all(|at| {
                *spent.entry(*at).or_default() += 1;
                spent[at] <= self.allowances[*at]
            });
            within_budgets
                && unit.lender.and_then(|at| Some((at, self.lenders.get(&at)?))).is_none_or(
                    |(at, (tenant, used))| {
                        let others = left.entry(at).or_insert_with(|| used.clone());
                        others.subtract(unit.members.iter().flat_map(|each| charge(&each.pod)));
                        !tenant.covers(
                            others,
                            &Amounts::of(unit.members.iter().map(|each| &*each.pod)),
                        )
                    },
                )
        })
    }

    /// Those that are best kept come first.
    pub fn by_worth(&self, set: &mut [usize], sizes: fn(&f64, &f64) -> Ordering) {
        set.sort_by(|a, b| {
            let (a, b) = (&self.units[*a], &self.units[*b]);
            let worth = (b.importance, b.members.len()).cmp(&(a.importance, a.members.len()));
            worth.then(sizes(&a.size, &b.size)).then(a.since.cmp(&b.since))
        });
    }

    /// The nodes that have any, from the one that is cheapest to clear.
    pub fn by_cost_of_node(&self) -> Vec<&[usize]> {
        let mut all = Vec::from_iter(self.on_node.values().map(Vec::as_slice));
        all.sort_by_cached_key(|units| self.cost(units));
        all
    }

    /// The cheapest of the claimant's own that free these amounts, besides those `chosen`.
    pub fn cheapest_worth(
        &self,
        excess: &Amounts,
        chosen: &BTreeSet<usize>,
        is_own: impl Fn(&Pod) -> bool,
    ) -> Option<Vec<usize>> {
        let charges = |at: usize| self.units[at].members.iter().flat_map(|each| charge(&each.pod));
        let helps = |at: usize, short: &Amounts| {
            charges(at).any(|(name, amount)| amount > 0 && short.get(name) > 0)
        };
        let is_enough = |set: &[usize]| {
            let mut short = excess.clone();
            short.subtract(set.iter().flat_map(|at| charges(*at)));
            short.0.is_empty()
        };
        let is_allowed = |set: &[usize]| self.allow(chosen.iter().chain(set).copied());
        let mut open = Vec::from_iter((0..self.units.len()).filter(|at| {
            !chosen.contains(at) && is_own(&self.units[*at].members[0].pod) && helps(*at, excess)
        }));
        let mut sets = Vec::from_iter(
            open.iter().map(|at| vec![*at]).filter(|one| is_enough(one) && is_allowed(one)),
        );
        for sizes in SIZE_ORDERS {
            self.by_worth(&mut open, sizes);
            let (mut set, mut short) = (Vec::new(), excess.clone());
            for at in open.iter().rev() {
                if helps(*at, &short)
                    && (self.units[*at].budgets.is_empty()
                        || is_allowed(&[&set[..], &[*at]].concat()))
                {
                    short.subtract(charges(*at));
                    set.push(*at);
                }
            }
            sets.extend(short.0.is_empty().then_some(set));
        }
        sets.into_iter().min_by_key(|set| self.cost(set))
    }

    /// The cheapest that must go, besides those `chosen`, for the pod to fit this node. The view
    /// is already without the chosen.
    pub fn cheapest_on(
        &self,
        view: &View,
        pod: &Pod,
        id: NodeId,
        chosen: &BTreeSet<usize>,
    ) -> Option<Vec<usize>> {
        let node = &view.inventory.get(id)?.node;
        let here = |at: usize| self.units[at].members.iter().filter(move |each| each.node == id);
        let present =
            self.on_node.get(&id).into_iter().flatten().copied().filter(|at| !chosen.contains(at));
        let (must_go, mut may_stay): (Vec<usize>, Vec<usize>) = present.partition(|at| {
            here(*at).any(|each| repel(pod, &each.pod, view.inventory.namespaces()))
        });
        if must_go.is_empty() && view.fit(pod, id).is_some() {
            return Some(Vec::new());
        }
        let movable: BTreeSet<&str> = must_go
            .iter()
            .chain(&may_stay)
            .flat_map(|at| here(*at))
            .map(|each| &*each.pod.uid)
            .collect();
        let bare = Load::of(node, view.on(id).filter(|each| !movable.contains(&*each.pod.uid)));
        let fits = |load: &Load| view.check(pod, id, node, load).is_ok();
        fits(&bare).then_some(())?;

        let is_allowed = |set: &[usize]| self.allow(chosen.iter().chain(set).copied());
        // Keeps all that are not `open`, and then as many of those as leave room, in their order.
        let reprieve = |all: &[usize], open: &[usize]| {
            let (mut load, mut going) = (bare.clone(), must_go.clone());
            all.iter()
                .filter(|at| !open.contains(at))
                .flat_map(|at| here(*at))
                .for_each(|each| load.add(each));
            fits(&load).then_some(())?;
            for at in open {
                let mut with_it = load.clone();
                here(*at).for_each(|each| with_it.add(each));
                if fits(&with_it) { load = with_it } else { going.push(*at) }
            }
            is_allowed(&going).then_some(going)
        };
        let mut sets = Vec::new();
        for sizes in SIZE_ORDERS {
            self.by_worth(&mut may_stay, sizes);
            sets.extend(reprieve(&may_stay, &may_stay).or_else(|| {
                let mut allowed = must_go.clone();
                for at in may_stay.iter().rev() {
                    allowed.push(*at);
                    if !is_allowed(&allowed) {
                        allowed.pop();
                    }
                }
                reprieve(&may_stay, &Vec::from_iter(allowed[must_go.len()..].iter().rev().copied()))
            }));
        }
        // Neither order may find one victim of just the right size.
        if sets.last().is_none_or(|smallest| smallest.len() > 1) {
            let (free, evictable): (Vec<usize>, Vec<usize>) =
                may_stay.iter().partition(|at| self.units[**at].importance.is_none());
            sets.extend(
                evictable
                    .iter()
                    .rev()
                    .find_map(|at| reprieve(&may_stay, &[&[*at][..], &free].concat())),
            );
        }
        sets.into_iter().min_by_key(|set| self.cost(set))
    }
}
