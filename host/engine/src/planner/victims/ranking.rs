//! Orders the nodes by what their victims would cost, without working that out for them all.
//!
//! A glance at a node's pods gives the least that its victims could cost. The real victims are
//! worked out only when that bound is the lowest that is left.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;

use super::on_node::cheapest_victims;
use super::rights::{Glance, Rights};
use super::{Cost, Victim};
use crate::constraints::{Filter, Host, NodeRules};
use crate::snapshot::Snapshot;
use crate::{CLASS_RESOURCE_PREFIX, GPU_RESOURCE, NodeId, Pod, Timestamp, Version};

/// For like pods. It outlasts a move, after which only the changed nodes are looked at again.
#[derive(Default)]
pub(crate) struct NodesByCost {
    /// `None` in place of victims where the cost is only a bound.
    nodes: BTreeMap<(Cost, NodeId), Option<Vec<Victim>>>,
    costs: HashMap<NodeId, Cost>,
    version: Version,
}

impl NodesByCost {
    /// Up to `size` of the wanted nodes whose victims cost least, with those victims.
    pub fn cheapest<'a>(
        &mut self,
        state: &'a Snapshot,
        rights: &mut Rights,
        filter: &mut Filter<'a>,
        size: usize,
        is_wanted: impl Fn(NodeId) -> bool,
    ) -> BTreeMap<NodeId, Vec<Victim>> {
        self.catch_up(state, rights, filter);
        let mut batch = BTreeMap::new();
        let mut after = Bound::Unbounded;
        while batch.len() < size
            && let Some((&(cost, id), known)) = self.nodes.range((after, Bound::Unbounded)).next()
        {
            after = Bound::Excluded((cost, id));
            if !is_wanted(id) || batch.contains_key(&id) {
                continue;
            }
            // An earlier member's victims may have used up a budget, or been part of a gang here.
            if let Some(victims) = known
                && victims.iter().all(|victim| victim.is_whole_in(state))
                && rights.allow(state, victims)
            {
                batch.insert(id, victims.clone());
                continue;
            }
            self.remove(id);
            if let Some(victims) = cheapest_victims(state, rights, filter, id) {
                let real = Victim::cost(&victims);
                if real <= cost {
                    batch.insert(id, victims.clone());
                }
                self.insert(id, real, Some(victims));
            }
        }
        batch
    }

    fn catch_up(&mut self, state: &Snapshot, rights: &mut Rights, filter: &Filter) {
        // A rule about other pods can change its mind on any node when one node changes.
        if filter.depends_on_surroundings() && self.version != state.inventory.version() {
            *self = Self::default();
        }
        let mut scratch = Vec::new();
        for (id, _) in state.inventory.changes_since(self.version) {
            self.remove(id);
            if let Some(bound) =
                least_cost(state, rights, &filter.node_rules, filter.pod(), id, &mut scratch)
            {
                self.insert(id, bound, None);
            }
        }
        self.version = state.inventory.version();
    }

    fn insert(&mut self, id: NodeId, cost: Cost, victims: Option<Vec<Victim>>) {
        self.costs.insert(id, cost);
        self.nodes.insert((cost, id), victims);
    }

    fn remove(&mut self, id: NodeId) {
        if let Some(cost) = self.costs.remove(&id) {
            self.nodes.remove(&(cost, id));
        }
    }
}

impl Rights {
    /// Whether a glance leaves hope that victims would let the pod onto the node.
    pub fn could_clear(
        &mut self,
        state: &Snapshot,
        rules: &NodeRules,
        pod: &Pod,
        id: NodeId,
    ) -> bool {
        least_cost(state, self, rules, pod, id, &mut Vec::new()).is_some()
    }
}

/// How much a pod has of one thing that can be short.
pub(crate) type Measure<'a> = Option<&'a str>;

/// The most that a pod's going can free. `None` stands for thousandths of a node's GPUs.
pub(crate) fn amount(pod: &Pod, measure: Measure) -> u64 {
    match measure {
        // Its claims may have any number of them.
        None if pod.device_needs.is_some() => u64::MAX,
        None => pod.gpus.total_milli(),
        // The last share of a slot takes its holder with it.
        Some(name) if pod.gpus.managed && (name == GPU_RESOURCE || is_class_resource(name)) => {
            pod.requests.get(name).saturating_add(pod.gpus.count.into())
        }
        Some(name) => pod.requests.get(name),
    }
}

fn is_class_resource(name: &str) -> bool {
    name.starts_with(CLASS_RESOURCE_PREFIX)
}

/// By how much the node is short of each thing that the pod needs.
pub(crate) fn shortfalls<'a>(
    pod: &'a Pod,
    host: Host,
    rules: &NodeRules,
) -> Vec<(Measure<'a>, u64)> {
    let ahead = rules.load_ahead(pod, host);
    let load = ahead.as_ref().unwrap_or(host.load);
    let of_resources =
        pod.requests.iter().filter(|(_, amount)| *amount > 0).map(|(name, amount)| {
            let needed = load.requested.get(name).saturating_add(amount);
            (Some(name), needed.saturating_sub(host.node.allocatable.get(name)))
        });
    let free_gpu = host.load.gpu_free_milli.iter().copied().map(u64::from).sum();
    let wanted = u64::from(pod.gpus.count) * u64::from(load.gpu_share(pod));
    let of_devices = pod.gpus.managed.then(|| (None, wanted.saturating_sub(free_gpu)));
    of_resources.chain(of_devices).filter(|(_, short)| *short > 0).collect()
}

/// `None` if no victims could let the pod onto the node.
fn least_cost<'a>(
    state: &'a Snapshot,
    rights: &mut Rights,
    rules: &NodeRules,
    pod: &Pod,
    id: NodeId,
    glances: &mut Vec<(Glance, &'a Pod)>,
) -> Option<Cost> {
    let on = state.inventory.get(id)?;
    let host = Host { id, node: &on.node, load: &on.load };
    if !rules.allow_if_empty(pod, host) {
        return None;
    }
    glances.clear();
    glances.extend(
        on.residents.values().filter_map(|each| Some((rights.glance(state, each)?, &*each.pod))),
    );
    glances.sort_unstable_by_key(|(glance, _)| glance.importance);
    least_cost_among(glances, &shortfalls(pod, host, rules))
}

/// `glances` are in order of importance.
fn least_cost_among(glances: &[(Glance, &Pod)], shortfalls: &[(Measure, u64)]) -> Option<Cost> {
    let mut level = glances.first()?.0.importance;
    let shortfalls = shortfalls.iter().copied();
    // The least important pods that free enough show how important the dearest victim must be.
    for (measure, short) in shortfalls.clone() {
        let mut freed: u64 = 0;
        let (last, _) = glances.iter().find(|(_, other)| {
            freed = freed.saturating_add(amount(other, measure));
            freed >= short
        })?;
        level = level.max(last.importance);
    }
    // Pods that leave by themselves cost no eviction. If they are not enough, others must follow.
    let is_free = |(glance, _): &&(Glance, &Pod)| glance.importance.is_none() && level.is_some();
    let paid = glances.iter().filter(|each| !is_free(each) && each.0.importance <= level);
    let still_short = shortfalls.map(|(measure, short)| {
        let free = glances.iter().filter(is_free).map(|(_, other)| amount(other, measure));
        (measure, short.saturating_sub(free.fold(0, u64::saturating_add)))
    });
    let mut fewest = 1;
    for (measure, short) in still_short.clone() {
        let largest = paid.clone().map(|(_, other)| amount(other, measure)).max().unwrap_or(0);
        fewest = fewest.max(short.div_ceil(largest.max(1)) as usize);
    }
    let is_enough =
        |other: &Pod| still_short.clone().all(|(measure, short)| amount(other, measure) >= short);
    let cost_with = |(glance, other): &(Glance, &Pod)| {
        let pods = if glance.pods > 1 || is_enough(other) { glance.pods } else { 2 }.max(fewest);
        let size =
            if glance.pods > 1 { glance.size } else { glance.size.saturating_mul(pods as u64) };
        Cost {
            most_important: level,
            price: glance.price,
            evictions: if level.is_some() { pods } else { 0 },
            size,
            longest_running: Reverse(if level.is_some() { glance.since } else { Timestamp::MAX }),
        }
    };
    paid.map(cost_with).min()
}
