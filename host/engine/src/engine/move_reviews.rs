//! Which parked workloads may look for pods to move. That search is dear, so a few do now and then.

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::diagnosis::Diagnosis;
use crate::queue::{Parked, Ticket};
use crate::workload::Workload;
use crate::{Consolidation, Timestamp};

const SEARCHES_IN_A_REVIEW: usize = 16;
const BETWEEN_REVIEWS_MS: u64 = 2000;
const REST_FOR_EACH_SEARCH_MS: u64 = 1000;
/// A workload for which pods were moved gets no more moves for this long.
const BETWEEN_CONSOLIDATIONS_MS: u64 = 600_000;
/// After this long a search is repeated even if no pod has come or gone.
const BETWEEN_SEARCHES_AT_MOST_MS: u64 = 600_000;
const AT_ONCE: Timestamp = 0;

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

/// A parked workload that moves might help. Those that have gone longest without a search sort first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Hopeful {
    searched_at: Option<Timestamp>,
    ticket: Ticket,
    due_at: Timestamp,
    /// Whether a pod has come or gone since its last search.
    has_news: bool,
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
            (self.move_reviews.due_at, self.move_reviews.has_news) = (Some(AT_ONCE), true);
        }
    }

    pub(super) fn review_moves_again(&mut self, workload: &Workload) {
        self.histories.entry(workload.key.clone()).or_default().moves.chosen_at = None;
    }

    pub(super) fn note_consolidation(&mut self, workload: &Workload) {
        let rests_until = self.now().saturating_add(BETWEEN_CONSOLIDATIONS_MS);
        self.histories.entry(workload.key.clone()).or_default().moves.rests_until = rests_until;
    }

    pub(super) fn start_move_review_if_due(&mut self) {
        let now = self.now();
        if self.move_reviews.next().is_none_or(|due| due > now) {
            return;
        }
        let mut hopefuls = self.hopefuls();
        hopefuls.sort();
        let repetition = hopefuls.first().map(|_| now.saturating_add(BETWEEN_SEARCHES_AT_MOST_MS));
        let chosen = Vec::from_iter(
            hopefuls.extract_if(.., |each| each.due_at <= now).take(SEARCHES_IN_A_REVIEW),
        );
        let next_for_news =
            hopefuls.iter().filter(|each| each.has_news).map(|each| each.due_at).min();

        let reviews = &mut self.move_reviews;
        (reviews.due_at, reviews.has_news) =
            (next_for_news.or(repetition), next_for_news.is_some());
        if !chosen.is_empty() {
            reviews.rests_until = now
                .saturating_add(BETWEEN_REVIEWS_MS + REST_FOR_EACH_SEARCH_MS * chosen.len() as u64);
        }
        for Hopeful { ticket, .. } in chosen {
            let history = &mut self
                .histories
                .entry(self.queue.workload(ticket).key.clone())
                .or_default()
                .moves;
            (history.is_chosen, history.chosen_at) = (true, Some((now, reviews.changes)));
            history.rests_until = now
                + BETWEEN_SEARCHES_AT_MOST_MS.min(BETWEEN_REVIEWS_MS << history.searches.min(16));
            history.searches += 1;
            self.queue.wake(ticket);
        }
    }

    fn hopefuls(&self) -> Vec<Hopeful> {
        let parked = self.queue.all_parked().filter(|(_, own)| self.may_gain_by_moves(own));
        let hopeful = |(ticket, parked): (Ticket, &Parked)| {
            let history = self.histories.get(&parked.workload.key).map(|own| &own.moves);
            let (searched_at, changes_seen) = history.and_then(|own| own.chosen_at).unzip();
            let has_news = changes_seen != Some(self.move_reviews.changes);
            let repeats_at = searched_at
                .filter(|_| !has_news)
                .map_or(AT_ONCE, |at| at + BETWEEN_SEARCHES_AT_MOST_MS);
            let due_at = repeats_at.max(history.map_or(AT_ONCE, |own| own.rests_until));
            Hopeful { searched_at, ticket, due_at, has_news }
        };
        parked.map(hopeful).collect()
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
