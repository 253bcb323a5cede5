//! Nodes, and the back-off of those on which pods fail to start.

use std::time::{Duration, Instant};

use berth_engine::{Change, Labels, Node};
use berth_objects::json::text;
use berth_objects::{
    HyperNode, HyperNodes, MANAGED_GPUS_LABEL, decode, is_doubly_managed, live_node,
};
use serde_json::Value;

use super::held::Marks;
use super::update::Update;
use super::{Config, Shared, State};

const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(300);
/// This long after a back-off, the next one starts short again.
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);

/// What the engine does not keep of a node.
pub(super) struct KnownNode {
    pub uid: String,
    pub marks: Marks,
    /// As they are stored.
    pub taints: Value,
    pub annotations: Labels,
    for_pods: Backoff,
    for_shares: Backoff,
    /// Whether both berth and a device plugin hand out its GPUs.
    is_doubly_managed: bool,
}

/// When the last back-off ends or ended, and its length.
#[derive(Clone, Copy, Default)]
struct Backoff(Option<(Instant, Duration)>);

impl Backoff {
    fn is_on(self) -> bool {
        self.0.is_some_and(|(until, _)| Instant::now() < until)
    }

    /// Returns its length, or `None` for the rest of the same burst.
    fn start(&mut self) -> Option<Duration> {
        let now = Instant::now();
        let length = match self.0 {
            Some((until, _)) if now < until => return None,
            Some((until, length)) if now < until + FORGIVEN_AFTER => MAX_BACKOFF.min(length * 2),
            _ => FIRST_BACKOFF,
        };
        self.0 = Some((now + length, length));
        Some(length)
    }
}

/// Volcano's HyperNodes, from which the nodes get labels.
#[derive(Default)]
pub(super) struct Network {
    hyper_nodes: HyperNodes,
    /// It takes a pass over all nodes, so they are labelled anew at most once a second.
    has_changed: bool,
}

pub(super) fn apply_hyper_nodes(state: &mut State, change: Update<HyperNode>) {
    let network = &mut state.network;
    for (name, hyper_node) in change.each(network.hyper_nodes.names()) {
        network.hyper_nodes.set(name, hyper_node);
        network.has_changed = true;
    }
    if !state.ready {
        state.publish_outdated_nodes();
    }
}

pub(super) fn parse(object: &Value, config: &Config) -> Option<(Node, KnownNode)> {
    let metadata = &object["metadata"];
    let (node, problem) = live_node(object)
        .map_or_else(|error| (None, Some(error)), |(node, problem)| (Some(node), problem));
    if let Some(problem) = problem {
        tracing::warn!(node = %metadata["name"], "{problem}");
    }
    let mut node = node?;
    node.refuses_holders |= !config.gpu_shares.has_holders;
    let known = KnownNode {
        uid: text(&metadata["uid"]),
        marks: Marks::of(object, &config.scheduler_name),
        taints: object["spec"]["taints"].clone(),
        annotations: decode(&metadata["annotations"]).unwrap_or_default(),
        for_pods: Backoff::default(),
        for_shares: Backoff::default(),
        is_doubly_managed: is_doubly_managed(&node),
    };
    Some((node, known))
}

pub(super) fn apply(state: &mut State, change: Update<Box<(Node, KnownNode)>>) {
    let version = state.scheduler.engine().inventory().version();
    for (name, node) in change.each(state.nodes.keys()) {
        let earlier = state.nodes.remove(&name);
        let Some((node, mut known)) = node.map(|node| *node) else {
            for uid in state.bound.get(&name).cloned().unwrap_or_default() {
                state.meter_end(&uid, berth_policy::now());
            }
            // A bind that is under way ends as it will, and its pod is counted if it lands.
            state.scheduler.apply(Change::NodeGone(name));
            continue;
        };
        if known.is_doubly_managed && earlier.as_ref().is_none_or(|own| !own.is_doubly_managed) {
            tracing::warn!(
                node = name,
                "it has both {MANAGED_GPUS_LABEL} and a device plugin, which can give out the same GPU; remove the label, or keep the device plugin off this node"
            );
        }
        if let Some(earlier) = &earlier {
            (known.for_pods, known.for_shares) = (earlier.for_pods, earlier.for_shares);
        }
        state.nodes.insert(name.clone(), known);
        state.publish_node(node);
        if earlier.is_none() {
            state.count_pods_on(&name);
        }
    }
    let has_changed = version != state.scheduler.engine().inventory().version();
    state.shares.have_nodes_changed |= has_changed;
    state.reservations.are_outdated |= has_changed;
}

pub(super) async fn keep_current(shared: &Shared) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        shared.change(State::publish_outdated_nodes);
    }
}

impl State {
    /// Those whose back-off may have ended, or whose place in the network may have changed.
    fn publish_outdated_nodes(&mut self) {
        let is_network_new = std::mem::take(&mut self.network.has_changed);
        let nodes = self.scheduler.engine().inventory().nodes().map(|(_, each)| &each.node);
        let outdated =
            nodes.filter(|node| is_network_new || node.backed_off || node.has_failed_holder);
        for name in Vec::from_iter(outdated.map(|node| node.name.clone())) {
            self.publish_again(&name);
        }
    }

    pub(super) fn back_off_node(&mut self, name: &str, cause: &str) {
        if let Some(length) = self.nodes.get_mut(name).and_then(|known| known.for_pods.start()) {
            tracing::warn!(node = name, "{cause}, so it gets no pods for {length:?}");
            self.publish_again(name);
        }
    }

    pub(super) fn back_off_shares(&mut self, name: &str) {
        if let Some(length) = self.nodes.get_mut(name).and_then(|known| known.for_shares.start()) {
            tracing::warn!(node = name, "a GPU holder failed, so it gets no shares for {length:?}");
            self.publish_again(name);
        }
    }

    fn publish_again(&mut self, name: &str) {
        let inventory = self.scheduler.engine().inventory();
        if let Some(known) = inventory.id_of(name).and_then(|id| inventory.get(id)) {
            self.publish_node(Node::clone(&known.node));
        }
    }

    fn publish_node(&mut self, mut node: Node) {
        self.network.hyper_nodes.label(&mut node);
        if let Some(known) = self.nodes.get(&node.name) {
            node.backed_off = known.for_pods.is_on();
            node.has_failed_holder = known.for_shares.is_on();
        }
        self.scheduler.apply(Change::Node(node));
    }
}
