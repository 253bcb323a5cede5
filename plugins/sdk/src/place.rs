//! The placement hooks.

use std::collections::BTreeMap;

use crate::bindings::place::{Ranking, Refused};
use crate::{Assignment, Context, Event, GpuSet, Member, Node, Nodes, Plugin, Pod, Refusal};

/// A plugin's opinion of one node for one pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Score {
    /// The pod may go here.
    Accept {
        /// From 0 to 100; higher is better.
        score: f64,
        /// The devices to use. When empty, the host takes the fullest that fit.
        gpus: GpuSet,
    },
    /// The pod must not go here.
    Refuse(Refusal),
}

impl Score {
    /// Accepts the node with a score from 0 to 100, leaving the devices to the host.
    #[inline]
    pub fn of(score: f64) -> Self {
        Self::on_gpus(score, GpuSet::default())
    }

    /// Accepts the node and chooses the devices.
    #[inline]
    pub fn on_gpus(score: f64, gpus: GpuSet) -> Self {
        Self::Accept { score, gpus }
    }

    /// Turns the node down until it or the policy changes.
    pub fn refuse(reason: impl Into<String>) -> Self {
        Self::Refuse(Refusal { reason: reason.into(), retry_at: None })
    }

    /// Turns the node down, and asks to be called again at a time in Unix milliseconds. Use
    /// this for any wait that another node would not end, so that autoscalers add none.
    pub fn refuse_until(reason: impl Into<String>, retry_at: u64) -> Self {
        Self::Refuse(Refusal { reason: reason.into(), retry_at: Some(retry_at) })
    }
}

/// Ranks nodes.
pub trait Place: Plugin {
    /// Judges one node that the pod fits. The decision's time is `SystemTime::now()`.
    fn score(&self, pod: &Pod, node: &Node) -> Score;

    /// Called once for each pod. Override it to do work that all candidates share, or to look at
    /// nodes that are not candidates, and return what judges each candidate.
    fn scorer<'a>(
        &'a self,
        _context: &Context,
        pod: &'a Pod,
        _nodes: &'a Nodes,
    ) -> impl FnMut(&Node) -> Score {
        move |node| self.score(pod, node)
    }

    /// A promise that a node's score follows from that node, the pod and the facts alone, and not
    /// from the pod's name or uid, the time or the seed. For the next replica, the host then asks
    /// about only a few nodes.
    fn has_local_scores(&self) -> bool {
        false
    }
}

/// Places a whole gang at once.
pub trait PlaceGroup: Plugin {
    /// Returns one of its candidates for each member. `placed` are the gang's pods that have a node.
    fn place_group(
        &self,
        context: &Context,
        members: &[Member],
        placed: &[Assignment],
        nodes: &Nodes,
    ) -> Result<Vec<u32>, Refusal>;
}

/// Learns from what happened.
pub trait Observe: Plugin {
    /// Hears that a pod was placed or released. `nodes` already includes the event.
    fn observe(&mut self, context: &Context, event: &Event, nodes: &Nodes);
}

pub(crate) fn rank(
    plugin: &impl Place,
    context: &Context,
    pod: &Pod,
    nodes: &Nodes,
    candidates: &[u32],
) -> Ranking {
    let mut scores = vec![0.0; candidates.len()];
    let mut extras = Extras { candidates, gpus: Vec::new(), refusals: BTreeMap::new() };
    score_each(plugin.scorer(context, pod, nodes), nodes, candidates, &mut scores, &mut extras);
    let refused = extras
        .refusals
        .into_iter()
        .map(|((reason, retry_at), nodes)| Refused { refusal: Refusal { reason, retry_at }, nodes })
        .collect();
    Ranking { scores, gpus: extras.gpus, refused, is_local: plugin.has_local_scores() }
}

/// A function of its own, with all that is rare kept out. In a large one, the host's compiler would
/// keep the loop's values on the stack.
#[inline(never)]
fn score_each(
    mut judge: impl FnMut(&Node) -> Score,
    nodes: &Nodes,
    candidates: &[u32],
    scores: &mut [f64],
    extras: &mut Extras,
) {
    for (index, (id, slot)) in candidates.iter().zip(scores).enumerate() {
        match judge(nodes.get(*id).expect("the host sends a node before offering it")) {
            Score::Accept { score, gpus } => {
                *slot = score;
                if gpus.0 != 0 {
                    extras.choose_gpus(index, gpus);
                }
            }
            Score::Refuse(refusal) => extras.refuse(*id, refusal),
        }
    }
}

/// What a ranking has beside its scores.
struct Extras<'a> {
    candidates: &'a [u32],
    gpus: Vec<u64>,
    refusals: BTreeMap<(String, Option<u64>), Vec<u32>>,
}

impl Extras<'_> {
    #[inline]
    fn choose_gpus(&mut self, index: usize, gpus: GpuSet) {
        if self.gpus.is_empty() {
            self.gpus = vec![0; self.candidates.len()];
        }
        self.gpus[index] = gpus.0;
    }

    #[inline(never)]
    fn refuse(&mut self, node: u32, Refusal { reason, retry_at }: Refusal) {
        self.refusals.entry((reason, retry_at)).or_default().push(node);
    }
}
