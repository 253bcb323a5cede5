//! Sends a Task that waits in a full member to one that has room.
//!
//! Its copy is suspended first, and is deleted only once it has no pods and has never run. So the
//! Task cannot run in two members.

use berth_objects::Kind;
use berth_objects::json::text;
use berth_task_kinds::member::ANY;
use berth_task_kinds::task::{Phase, Status, TASK_UID_LABEL};
use serde_json::{Value, json};

use super::{Reach, Reached};
use crate::ranks::RankPod;
use crate::reconcile::Reconciler;
use crate::{BackendError, Resource};

/// It doubles with each move, since the Task may be waiting for something other than cards.
const WAIT_BEFORE_A_MOVE_MS: u64 = 10_000;
const MAX_DOUBLINGS: u32 = 8;

fn has_run(status: &Status) -> bool {
    status.phase.is_final() || status.phases.iter().any(|each| each.phase == Phase::Running)
}

impl Reconciler<'_> {
    pub(super) fn may_move(&self) -> bool {
        let (spec, status) = (&self.machine.task.spec, &self.machine.status);
        spec.cluster.as_deref() == Some(ANY)
            && status.phase == Phase::Queued
            && status.placed_at.is_none()
            && !has_run(status)
    }

    pub(super) fn consider_moving(&mut self) {
        let (task, status, members) =
            (self.machine.task, &self.machine.status, &self.controller.members);
        let waited = status.phases.last().map_or(0, |last| self.machine.now.ms_since(last.time));
        let is_another = |name: &String| Some(name) != status.cluster.as_ref();
        let has_free_cards = |name: &String| match members.reach(name) {
            Reach::Up(own) => {
                own.overview.accelerators.values().any(|each| each.stock.free_cards > 0)
            }
            _ => false,
        };
        if waited < WAIT_BEFORE_A_MOVE_MS << status.moves.min(MAX_DOUBLINGS)
            || !members.names().into_iter().filter(is_another).any(|name| has_free_cards(&name))
        {
            return;
        }
        let mut candidates = self.candidate_members(ANY).unwrap_or_default();
        candidates.retain(|each| is_another(&each.name));
        let needed = Some(task.spec.min_places());
        self.machine.status.moving_to =
            self.best_of(&candidates, |offer| offer.room_for >= needed).ok();
    }

    /// Takes the next step of a move. Returns false if the Task stays where it is after all.
    pub(super) fn move_on(
        &mut self,
        member: &Reached,
        copy: Option<&Value>,
        is_called_off: bool,
    ) -> Result<bool, BackendError> {
        let Some(copy) = copy else {
            self.arrive();
            return Ok(true);
        };
        let (theirs, uid) = (Status::of(copy), text(&copy["metadata"]["uid"]));
        let namespace = &self.machine.task.namespace;
        let pods = member.link.list(Resource::POD, namespace, Some((TASK_UID_LABEL, &uid)))?;
        let has_started = |pod: &Value| {
            RankPod::parse(pod.clone()).is_some_and(|own| own.rank.started_at.is_some())
        };
        if is_called_off || has_run(&theirs) || pods.iter().any(has_started) {
            self.machine.status.moving_to = None;
            return Ok(false);
        }
        if copy["spec"]["suspend"] != true {
            member.link.amend(Kind::Task.into(), copy, json!({"spec": {"suspend": true}}))?;
        } else if theirs.phase == Phase::Suspended && pods.is_empty() {
            member.link.delete(Kind::Task.into(), copy)?;
        }
        Ok(true)
    }

    fn arrive(&mut self) {
        let status = &mut self.machine.status;
        let (from, to) = (status.cluster.take(), status.moving_to.take());
        let [from_name, to_name] = [&from, &to].map(|name| name.as_deref().unwrap_or_default());
        let message = format!("it has waited in cluster {from_name}, and {to_name} has room");
        (status.cluster, status.member_uid, status.heard_until) = (to, None, None);
        status.moves += 1;
        self.machine.enter(Phase::Queued, "Resent", message);
    }
}
