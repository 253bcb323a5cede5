//! Chooses the member that a Task is sent to.

use berth_engine::Places;
use berth_objects::json::{items, push};
use berth_objects::{Decimal, Kind, Time};
use berth_task_kinds::catalogue::ShapePlan;
use berth_task_kinds::member::ANY;
use berth_task_kinds::task::BackendKind;
use berth_task_kinds::{Offer, Question};
use serde_json::json;

use super::dispatch::FINALIZER;
use super::{Reach, Reached};
use crate::BackendError;
use crate::admission_checks::{Obstacle, RETRY_MS};
use crate::reconcile::Reconciler;
use crate::stock::{FREE_CARDS, Promised};

/// A member whose catalogue can complete a Task.
pub(super) struct Candidate {
    pub name: String,
    member: Reached,
    plans: Vec<ShapePlan>,
}

impl Candidate {
    /// Its cheapest shape with room.
    fn offer(&self, promised: impl Fn(&ShapePlan) -> Promised) -> Option<(&ShapePlan, Offer)> {
        let overview = &self.member.overview;
        let stock =
            |plan: &ShapePlan| Some(&overview.accelerators.get(plan.accelerator.as_ref()?)?.stock);
        let taken =
            |plan: &ShapePlan| promised(plan).out_of(stock(plan).map_or(0, |own| own.free_cards));
        let room = |plan: &ShapePlan| {
            let mut credits = overview
                .credits
                .values()
                .filter(|each| each.namespaces.contains(&plan.task.namespace));
            let is_funded =
                plan.price == Decimal::ZERO || credits.all(|each| each.balance > Decimal::ZERO);
            plan.room_in(stock(plan), taken(plan))
                .map(|own| Places { now: if is_funded { own.now } else { 0 }, ..own })
        };
        let shortage = |plan: &&ShapePlan| {
            room(plan)
                .map(|own| [own.capacity, own.now].map(|ranks| ranks < plan.task.spec.min_places()))
        };
        let plan = self.plans.iter().min_by_key(shortage)?;
        let mut offer = Offer { name: self.name.clone(), ..plan.offer(room(plan)) };
        offer.labels.extend(
            overview.datasets.iter().map(|each| (format!("dataset/{each}"), "true".into())),
        );
        offer.figures.extend(
            stock(plan).map(|own| (FREE_CARDS, own.free_cards.saturating_sub(taken(plan)).into())),
        );
        Some((plan, offer))
    }
}

impl Reconciler<'_> {
    pub(crate) fn consider_members(&mut self, wanted: &str) -> Result<Option<Time>, BackendError> {
        let result = self.choose_member(wanted);
        self.meet(result)
    }

    fn choose_member(&mut self, wanted: &str) -> Result<(), Obstacle> {
        self.check_folder()?;
        let candidates = self.candidate_members(wanted)?;
        let name = self
            .best_of(&candidates, |_| true)
            .map_err(|why| Obstacle::Waits(why, Some(RETRY_MS)))?;
        if !items(&self.object["metadata"]["finalizers"]).any(|each| each == FINALIZER) {
            let mut all = self.object["metadata"]["finalizers"].clone();
            push(&mut all, FINALIZER.into());
            self.object = self.backend.amend(
                Kind::Task.into(),
                &self.object,
                json!({"metadata": {"finalizers": all}}),
            )?;
        }
        self.machine.status.cluster = Some(name);
        Err(Obstacle::Waits(String::new(), Some(0)))
    }

    /// Never empty.
    pub(super) fn candidate_members(&self, wanted: &str) -> Result<Vec<Candidate>, Obstacle> {
        let (task, members) = (self.machine.task, &self.controller.members);
        let (mut candidates, mut refusals, mut is_certain) = (Vec::new(), Vec::new(), true);
        for name in members.names().into_iter().filter(|name| wanted == ANY || name == wanted) {
            let plans = match members.reach(&name) {
                Reach::Up(member) if !member.spec.takes(&task.namespace) => {
                    Ok(Err(format!("it takes no Tasks of namespace {}", task.namespace)))
                }
                Reach::Up(member) => member
                    .catalogue(&task.namespace)
                    .map(|own| {
                        own.plans(task, &BackendKind::default())
                            .map(|plans| (member, plans))
                            .map_err(|problem| problem.to_string())
                    })
                    .map_err(|error| error.to_string()),
                Reach::Down(cause) => Err(cause),
                _ => {
                    return Err(Obstacle::Waits(
                        format!("berth has not yet heard from cluster {name}"),
                        Some(RETRY_MS / 4),
                    ));
                }
            };
            is_certain &= plans.is_ok();
            match plans.flatten() {
                Ok((member, plans)) => candidates.push(Candidate { name, member, plans }),
                Err(why) => refusals.push(format!("{name}: {why:.300}")),
            }
        }
        if !candidates.is_empty() {
            return Ok(candidates);
        }
        let message = match &refusals[..] {
            [] if wanted == ANY => "there is no MemberCluster".into(),
            [] => format!("there is no MemberCluster {wanted}"),
            all => format!("no cluster can take it; {}", all.join("; ")),
        };
        Err(if is_certain {
            self.lacks("NoCluster", message)
        } else {
            Obstacle::Waits(message, Some(RETRY_MS))
        })
    }

    /// Has the policies choose among the offers that will do, and promises the cards.
    pub(super) fn best_of(
        &self,
        candidates: &[Candidate],
        will_do: impl Fn(&Offer) -> bool,
    ) -> Result<String, String> {
        let (member, _) = self.controller.promises.choose(
            self.backend,
            (Question::Cluster, self.machine.task, &self.object),
            |promised| {
                let offers = candidates.iter().filter_map(|each| {
                    let (plan, offer) = each.offer(|plan| promised(Some(&each.name), plan))?;
                    will_do(&offer).then_some((Some(&each.name), plan, offer))
                });
                offers.collect()
            },
        )?;
        Ok(member.cloned().unwrap_or_default())
    }
}
