//! Finds the node for one more member: filters, asks the policies, and looks for victims if it must.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::trial::{Move, Trial};
use super::victims::Victim;
use super::{Placement, Strategy};
use crate::constraints::{Feasible, Filter, Host};
use crate::diagnosis::Diagnosis;
use crate::scores::Scoreboard;
use crate::snapshot::{Resident, Snapshot};
use crate::{GpuSet, Load, NodeId, Opinion, PlannedNodes, Pod, PodQuestion};

/// Up to this many placed and evicted pods are listed with each question. See [`PlannedNodes`].
const MAX_PODS_LISTED: usize = 32;
/// Policies are asked about this many of the cheapest nodes, and then about twice as many more.
const FIRST_BATCH: usize = 16;

/// The nodes that a member is confined to, with a count that only the caller reads.
pub(super) type AllowedNodes = BTreeMap<NodeId, u32>;

impl Trial<'_> {
    /// Places the class's next pod on the best node that is left for it, and returns that node.
    /// Where nodes are free only with victims, the cheapest victims come before the scores.
    pub async fn extend(
        &mut self,
        class: usize,
        only: Option<&AllowedNodes>,
    ) -> Result<NodeId, Diagnosis> {
        let pod = self.next_pod(class).clone();
        let made = self
            .find_move(class, &pod, only)
            .await
            .map_err(|diagnosis| self.blame(diagnosis, &pod, self.placed_count()))?;
        let node = made.placement.assignment.node;
        self.push(made);
        Ok(node)
    }

    async fn find_move(
        &mut self,
        class: usize,
        pod: &Arc<Pod>,
        only: Option<&AllowedNodes>,
    ) -> Result<Move, Diagnosis> {
        let (state, claimant) = (self.state.clone(), self.claimant.clone());
        let mut filter = Filter::new(&state, &claimant, pod)?;
        let feasible = Arc::new(filter.feasible());
        let mut diagnosis = None;
        if feasible.nodes.iter().any(|id| self.is_worth_trying(class, *id, only)) {
            let opinions = self.ask(pod, &feasible, &[], only.is_none()).await;
            let mut board = Scoreboard::new(pod, &feasible, &opinions, state.now)?;
            self.note_refusals(class, &board);
            if !board.has_open_nodes() {
                diagnosis = Some(board.diagnose(state.now));
            }
            if only.is_some() || self.has_dead_ends() {
                board.retain(|id| self.is_worth_trying(class, id, only));
            }
            // A plan for later takes nodes that are busy until then, and leaves the idle ones to others.
            if let Some(elapsed) = &state.elapsed {
                board.prefer(|id| elapsed.nodes.contains(&id));
            }
            if let Some(made) = best_move(board, &state, &filter, class) {
                return Ok(made);
            }
        }
        let diagnosis = diagnosis.unwrap_or_else(|| feasible.diagnose());
        let is_wanted = |trial: &Self, id: NodeId| {
            trial.is_worth_trying(class, id, only) && feasible.nodes.binary_search(&id).is_err()
        };
        self.find_move_with_victims(class, &state, &mut filter, is_wanted, diagnosis).await
    }

    fn is_worth_trying(&self, class: usize, id: NodeId, only: Option<&AllowedNodes>) -> bool {
        only.is_none_or(|only| only.contains_key(&id)) && !self.leads_to_dead_end(class, id)
    }

    /// `diagnosis` says why there was no move without victims.
    async fn find_move_with_victims<'f>(
        &mut self,
        class: usize,
        state: &'f Snapshot,
        filter: &mut Filter<'f>,
        is_wanted: impl Fn(&Self, NodeId) -> bool,
        mut diagnosis: Diagnosis,
    ) -> Result<Move, Diagnosis> {
        let pod = &self.next_pod(class).clone();
        let mut tried: HashSet<NodeId> = HashSet::new();
        loop {
            let size = FIRST_BATCH + tried.len();
            let is_new = |trial: &Self, id: NodeId| is_wanted(trial, id) && !tried.contains(&id);
            let batch = self.cheapest_nodes(class, state, filter, size, is_new);
            if batch.is_empty() {
                return Err(diagnosis);
            }
            tried.extend(batch.keys());
            let offered = Arc::new(offer(state, filter, pod, &batch));
            let victims = Vec::from_iter(batch.values().flatten());
            let opinions = self.ask(pod, &offered, &victims, false).await;
            let mut board = Scoreboard::new(pod, &offered, &opinions, state.now)?;
            self.note_refusals(class, &board);
            let open = batch.iter().filter(|(id, _)| board.is_open(**id));
            let Some(least) = open.map(|(_, victims)| Victim::cost(victims)).min() else {
                let refusal = board.diagnose(state.now);
                if tried.len() == batch.len() && self.strategy != Strategy::Reserve {
                    diagnosis.note_refusal_of_victims(&refusal);
                }
                diagnosis.absorb(refusal);
                continue;
            };
            board.retain(|id| Victim::cost(&batch[&id]) == least);
            if let Some(mut made) = best_move(board, state, filter, class) {
                made.victims.clone_from(&batch[&made.placement.assignment.node]);
                return Ok(made);
            }
        }
    }

    /// Up to `size` of the wanted nodes whose victims cost least, with those victims.
    fn cheapest_nodes<'f>(
        &mut self,
        class: usize,
        state: &'f Snapshot,
        filter: &mut Filter<'f>,
        size: usize,
        is_wanted: impl Fn(&Self, NodeId) -> bool,
    ) -> BTreeMap<NodeId, Vec<Victim>> {
        let Some(mut rights) = self.rights.take() else { return BTreeMap::new() };
        let known = self.ranking.take().filter(|(own, _)| *own == class);
        let mut ranking = known.map(|(_, ranking)| ranking).unwrap_or_default();
        let batch = ranking.cheapest(state, &mut rights, filter, size, |id| is_wanted(self, id));
        self.rights = Some(rights);
        self.ranking = Some((class, ranking));
        batch
    }

    /// Asks the policies which nodes they would refuse a class, without placing it. That includes
    /// the nodes that it can get only once other members are placed.
    pub async fn learn_refusals(&mut self, class: usize) -> Result<(), Diagnosis> {
        let pod = self.next_pod(class).clone();
        let feasible = {
            let mut filter = Filter::new(&self.state, &self.claimant, &pod)?;
            filter.relax_for(&Vec::from_iter(self.classes.iter().map(|each| &**each.example())));
            Arc::new(filter.feasible())
        };
        if !feasible.nodes.is_empty() {
            let opinions = self.ask(&pod, &feasible, &[], false).await;
            self.note_refusals(
                class,
                &Scoreboard::new(&pod, &feasible, &opinions, self.state.now)?,
            );
        }
        Ok(())
    }

    fn note_refusals(&mut self, class: usize, board: &Scoreboard) {
        for id in board.closed_nodes() {
            // Victims are offered a few nodes at a time, so what is learned of them must last.
            let has_members = |residents: &BTreeMap<String, Resident>| {
                residents.values().any(Resident::is_planned)
            };
            let is_lasting = self.rights.is_some()
                && self.state.inventory.get(id).is_some_and(|on| !has_members(&on.residents));
            let after = if is_lasting { 0 } else { self.moves.len() };
            self.refused[class].entry(id).or_insert(after);
        }
    }

    async fn ask(
        &mut self,
        pod: &Arc<Pod>,
        feasible: &Arc<Feasible>,
        victims: &[&Victim],
        is_decided_by_scores: bool,
    ) -> Vec<Opinion> {
        let mut question = PodQuestion {
            pod: pod.clone(),
            gang_size: self.workload.pods.len(),
            removed: Vec::new(),
            added: Vec::new(),
            planned: PlannedNodes::default(),
            feasible: feasible.clone(),
            snapshot: Some(Box::new(self.state.clone())),
            needs_victims: self.rights.is_some(),
            is_decided_by_scores: is_decided_by_scores && self.rights.is_none(),
        };
        let placed = self.placed_count() + self.base.begun().len();
        let is_small = placed <= MAX_PODS_LISTED
            && placed + self.base.ended().len() + Victim::pods_of(self.victims()).len()
                <= MAX_PODS_LISTED;
        if is_small {
            question.added = self.placements().map(|each| each.assignment.clone()).collect();
            question.removed = Victim::pods_of(self.victims().chain(victims.iter().copied()));
            question.added.extend_from_slice(self.base.begun());
            question.removed.extend_from_slice(self.base.ended());
        } else {
            question.planned = self.planned_nodes();
            question.removed = Victim::pods_of(victims.iter().copied());
        }
        self.policies.ask_about_pod(question).await
    }

    fn planned_nodes(&mut self) -> PlannedNodes {
        let (planned, version) = &mut self.planned;
        let inventory = &self.state.inventory;
        for (id, _) in inventory.changes_since(std::mem::replace(version, inventory.version())) {
            if let Some(state) = inventory.shared(id) {
                planned.set(id, state);
            }
        }
        planned.clone()
    }
}

/// The nodes of a batch as candidates, each with the devices that its victims leave free.
fn offer(
    state: &Snapshot,
    filter: &Filter,
    pod: &Pod,
    batch: &BTreeMap<NodeId, Vec<Victim>>,
) -> Feasible {
    let free_gpus = |(id, victims): (&NodeId, &Vec<Victim>)| {
        let on = state.inventory.get(*id)?;
        let stays = |each: &&Resident| !victims.iter().any(|victim| victim.includes(each));
        let load = Load::of(&on.node, on.residents.values().filter(stays));
        Some(filter.free_gpus(Host { id: *id, node: &on.node, load: &load }))
    };
    Feasible {
        nodes: batch.keys().copied().collect(),
        gpus: batch.iter().filter(|_| pod.gpus.count > 0).filter_map(free_gpus).collect(),
        node_count: state.inventory.node_count(),
        ..Feasible::default()
    }
}

fn best_move(board: Scoreboard, state: &Snapshot, filter: &Filter, class: usize) -> Option<Move> {
    let may_change_gpus = filter.pod().gpus.is_share() && !board.has_chosen_gpus();
    let (assignment, explanation) = board.choose(state)?;
    let host = Host::of(&state.inventory, assignment.node)?;
    let claims = filter.bindings(host.node);
    Some(Move {
        class,
        placement: Placement { assignment, claims, explanation },
        victims: Vec::new(),
        possible_gpus: if may_change_gpus { filter.free_gpus(host) } else { GpuSet::default() },
    })
}
