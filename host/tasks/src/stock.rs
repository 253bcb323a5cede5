//! The cards that are free, and those that Tasks have chosen and not yet taken.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_objects::Kind;
use berth_task_kinds::catalogue::{Accelerator, ShapePlan, Stock};
use berth_task_kinds::task::Task;
use berth_task_kinds::{Offer, Question};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::work_queue::Name;
use crate::{BackendError, TaskBackend};

const TRIES: usize = 3;
/// A figure of a member's offer.
pub(crate) const FREE_CARDS: &str = "freeCards";
/// A member counts its cards every two seconds, and is asked for them as often.
const REPORT_LAG: Duration = Duration::from_secs(6);
/// From a Task's sending until a member's report counts it, if it starts at once.
const LONGEST_LAG: Duration = Duration::from_secs(30);

/// A member or none, and an accelerator.
pub(crate) type Shelf = (Option<String>, String);

/// So that Tasks that come together do not all count on the same room. A restart forgets them.
#[derive(Default)]
pub(crate) struct Promises(Mutex<BTreeMap<Name, Promise>>);

struct Promise {
    shelf: Shelf,
    cards: u32,
    /// The cards that a member was taken to have free after it, and until when that may be nearer
    /// to the truth than what the member reports.
    left: Option<(u32, Instant)>,
    is_placed: bool,
}

/// Of one shelf.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Promised {
    pub unplaced: u32,
    least_left: Option<u32>,
}

impl Promised {
    /// How many of the cards that a member reports as free are not. Its report may or may not count
    /// a Task that was placed a moment ago, so that Task is not simply subtracted.
    pub fn out_of(self, reported: u32) -> u32 {
        self.unplaced.max(self.least_left.map_or(0, |left| reported.saturating_sub(left)))
    }
}

impl Promises {
    pub fn forget(&self, task: &Name) {
        self.0.lock().remove(task);
    }

    /// For a Task that has its nodes, or waits for them no longer.
    pub fn note_placed(&self, task: &Name) {
        let mut all = self.0.lock();
        if let Some(promise) = all.get_mut(task).filter(|own| !own.is_placed) {
            promise.is_placed = true;
            let until = Instant::now() + REPORT_LAG;
            promise.left = promise.left.map(|(left, latest)| (left, latest.min(until)));
        }
    }

    fn totals(all: &mut BTreeMap<Name, Promise>, but: &Name) -> BTreeMap<Shelf, Promised> {
        all.retain(|_, promise| {
            promise.left.take_if(|(_, until)| *until < Instant::now());
            !promise.is_placed || promise.left.is_some()
        });
        let mut totals = BTreeMap::<_, Promised>::new();
        for (_, promise) in all.iter().filter(|(name, _)| *name != but) {
            let sum = totals.entry(promise.shelf.clone()).or_default();
            if !promise.is_placed {
                sum.unplaced = sum.unplaced.saturating_add(promise.cards);
            }
            sum.least_left = sum.least_left.into_iter().chain(promise.left.map(|own| own.0)).min();
        }
        totals
    }

    /// Has the policies choose among the `options`, each with its member, and promises the cards.
    pub fn choose<'a>(
        &self,
        backend: &dyn TaskBackend,
        (question, task, object): (Question, &Task, &Value),
        options: impl Fn(
            &dyn Fn(Option<&String>, &ShapePlan) -> Promised,
        ) -> Vec<(Option<&'a String>, &'a ShapePlan, Offer)>,
    ) -> Result<(Option<&'a String>, &'a ShapePlan), String> {
        let (name, mut tries) = ((task.namespace.clone(), task.name.clone()), 0);
        let shelf = |member: Option<&String>, plan: &ShapePlan| {
            (member.cloned(), plan.accelerator.clone().unwrap_or_default())
        };
        loop {
            let totals = Self::totals(&mut self.0.lock(), &name);
            let all = options(&|member, plan| {
                totals.get(&shelf(member, plan)).copied().unwrap_or_default()
            });
            if all.is_empty() {
                return Err("nothing has room for it".into());
            }
            let offers = Vec::from_iter(all.iter().map(|(.., offer)| offer.clone()));
            let chosen =
                backend.task_plugins(&task.namespace).choose(question, task, object, &offers)?;
            let (member, plan, _) = all[chosen];
            let mut promises = self.0.lock();
            tries += 1;
            if tries == TRIES || Self::totals(&mut promises, &name) == totals {
                let pods = task.spec.replicas() + task.spec.role_pods_like_ranks();
                let cards = plan.cards.saturating_mul(pods);
                let free = offers[chosen].figure(FREE_CARDS).map(|count| count as u32);
                let left =
                    free.map(|free| (free.saturating_sub(cards), Instant::now() + LONGEST_LAG));
                let shelf = shelf(member, plan);
                promises.insert(name, Promise { shelf, cards, left, is_placed: false });
                return Ok((member, plan));
            }
        }
    }
}

pub(crate) fn of(backend: &dyn TaskBackend, accelerator: &Accelerator) -> Stock {
    accelerator
        .stock(|pod| backend.look(|scheduler| scheduler.engine().inventory().places_for(pod)))
}

/// Writes each Accelerator's status. Returns whether there are any.
pub(crate) fn publish(backend: &dyn TaskBackend) -> Result<bool, BackendError> {
    let all = backend.list(Kind::Accelerator.into(), "", None)?;
    for object in &all {
        let status = Accelerator::parse(object).map(|own| json!(of(backend, &own)));
        if let Some(status) = status.ok().filter(|status| *status != object["status"]) {
            backend.write_status(Kind::Accelerator, object, status)?;
        }
    }
    Ok(!all.is_empty())
}
