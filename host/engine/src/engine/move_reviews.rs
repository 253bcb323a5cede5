//! Which parked workloads may look for pods to move. That search is dear, so a few do now and then.

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::diagnosis::Diagnosis;
use crate::queue::Parked;
use crate::workload::Workload;
use crate::{Consolidation, Timestamp};

const SEARCHES_IN_A_REVIEW: usize = 16;
const BETWEEN_REVIEWS_MS: u64 = 2000;
const REST_FOR_EACH_SEARCH_MS: u64 = 1000;
/// A workload that moves have not helped gets no more for this long. After as long, a search that
/// found nothing is repeated even if no pod has come or gone.
const RETRY_MS: u64 = 600_000;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(super) struct MoveReviews {
    /// How often something has happened that could change what a search finds.
    changes: u64,
    due_at: Option<Timestamp>,
    /// Whether the next one is for news, and not only a repetition.
    pub has_news: bool,
    rests_until: Timestamp,
}

/// What is kept of one waiting workload.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(super) struct MoveHistory {
    /// Whether its next planner looks for moves.
    pub is_chosen: bool,
    /// When it was last chosen, and the count of changes then.
    chosen_at: Option<(Timestamp, u64)>,
    /// It rests twice as long after each search.
    searches: u32,
    rests_until: Timestamp,
    /// The moves that its last search found, and that were only reported.
    pub reported: Vec<String>,
}

impl MoveReviews {
    pub fn next(&self) -> Option<Timestamp> {
        self.due_at.map(|at| at.max(self.rests_until))
    }
}

impl Engine {
    pub(super) fn note_change_for_moves(&mut self) {
        self.move_reviews.changes += 1;
        self.ask_for_move_review();
    }

    pub(super) fn ask_for_move_review(&mut self) {
        if self.settings.consolidation != Consolidation::Off
            && self.inventory().pod_indexes().has_movable_pods()
            && self.queue.highest_parked_priority().is_some()
        {
            (self.move_reviews.due_at, self.move_reviews.has_news) = (Some(0), true);
        }
    }

    pub(super) fn review_moves_again(&mut self, workload: &Workload) {
        self.histories.entry(workload.key.clone()).or_default().moves.chosen_at = None;
    }

    pub(super) fn note_consolidation(&mut self, workload: &Workload) {
        let rests_until = self.now().saturating_add(RETRY_MS);
        self.histories.entry(workload.key.clone()).or_default().moves.rests_until = rests_until;
    }

    pub(super) fn start_move_review_if_due(&mut self) {
        let now = self.now();
        if self.move_reviews.next().is_none_or(|due| due > now) {
            return;
        }
        let changes = self.move_reviews.changes;
        let (mut candidates, mut resting, mut has_hopefuls) = (Vec::new(), Vec::new(), false);
        for (ticket, parked) in
            self.queue.all_parked().filter(|(_, own)| self.may_gain_by_moves(own))
        {
            has_hopefuls = true;
            let history = self.histories.get(&parked.workload.key).map(|own| &own.moves);
            let last = history.and_then(|own| own.chosen_at);
            let has_news = last.is_none_or(|(_, seen)| seen != changes);
            let rests_until = history.map_or(0, |own| own.rests_until);
            if rests_until > now {
                resting.extend(has_news.then_some(rests_until));
            } else if has_news || last.is_some_and(|(at, _)| at + RETRY_MS <= now) {
                candidates.push((last.map(|(at, _)| at), ticket, parked.workload.key.clone()));
            }
        }
        candidates.sort();
        let left = candidates.split_off(candidates.len().min(SEARCHES_IN_A_REVIEW));
        let repetition = has_hopefuls.then_some(now.saturating_add(RETRY_MS));
        let next_with_news = if left.is_empty() { resting.into_iter().min() } else { Some(0) };
        self.move_reviews.has_news = next_with_news.is_some();
        self.move_reviews.due_at = next_with_news.or(repetition);
        if !candidates.is_empty() {
            let rest = BETWEEN_REVIEWS_MS + REST_FOR_EACH_SEARCH_MS * candidates.len() as u64;
            self.move_reviews.rests_until = now.saturating_add(rest);
        }
        for (_, ticket, key) in candidates {
            let history = &mut self.histories.entry(key).or_default().moves;
            (history.is_chosen, history.chosen_at) = (true, Some((now, changes)));
            history.rests_until =
                now + RETRY_MS.min(BETWEEN_REVIEWS_MS << history.searches.min(16));
            history.searches += 1;
            self.queue.wake(ticket);
        }
    }

    /// Or whether it has been told of moves, which may no longer help.
    fn may_gain_by_moves(&self, Parked { workload, waits_for, .. }: &Parked) -> bool {
        let history = self.histories.get(&workload.key);
        let may_ask = !workload.names_its_node()
            && workload.members().iter().all(|pod| !pod.never_preempts)
            && self.settings.consolidation != Consolidation::Off;
        let is_provided_for =
            self.awaits_moves(workload) || self.snapshot.claimant(workload).is_preempting();
        history.is_some_and(|own| !own.moves.reported.is_empty())
            || (waits_for.capacity
                && may_ask
                && self.snapshot.has_scattered_room_for(workload)
                && !is_provided_for)
    }

    pub(super) fn explain_moves(&self, workload: &Workload, diagnosis: &mut Diagnosis) {
        let history = self.histories.get(&workload.key).filter(|_| diagnosis.waits_for.capacity);
        if self.awaits_moves(workload) {
            diagnosis.add("It waits for pods that are being moved.");
            diagnosis.explanation.lacks_a_node = false;
        } else if let Some(moves) =
            history.map(|own| &own.moves.reported).filter(|own| !own.is_empty())
        {
            diagnosis.add(&format!("Moving {} pod(s) would make room for it.", moves.len()));
            diagnosis.explanation.moves.clone_from(moves);
        }
    }
}
