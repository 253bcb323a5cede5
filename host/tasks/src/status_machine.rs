//! A Task's next status, from its spec, its pods and the time. Nothing is read or written here.

use std::collections::BTreeMap;

use berth_objects::{Decimal, Time, rough_duration};
use berth_task_kinds::task::{
    ACTIVITY_ANNOTATION, Phase, Rank, RankPhase, Slice, Spec, Status, Task, TaskStep, Transition,
};

use crate::chain::Lead;
use crate::rank_states::RankStates;
use crate::ranks::RankPod;

const MAX_TRANSITIONS: usize = 100;
const MAX_SLICES: usize = 32;
/// Of all ranks' results and messages. An object may have about 1.5 MiB.
const MAX_REPORTED_BYTES: usize = 256 << 10;
/// Pods that have ended stay this long at least, so that their logs can be read.
pub(crate) const LINGER_MS: u64 = 2000;
const MAX_BACKOFF_MS: u64 = 300_000;
const TRIES: u32 = 5;

/// Of an hour of an attempt.
pub(crate) struct Price {
    /// Who pays.
    pub tenant: String,
    pub hourly: Decimal,
    /// Only for an elastic Task.
    pub of_a_worker: Option<Decimal>,
}

pub(crate) struct StatusMachine<'a> {
    pub task: &'a Task,
    pub status: Status,
    pub now: Time,
}

impl StatusMachine<'_> {
    /// Returns whether it has no attempt and wants one.
    pub fn advance(&mut self, pods: &[RankPod], lead: &Lead) -> bool {
        self.status.waits_for = None;
        self.note_submission();
        let own = BTreeMap::from_iter(
            pods.iter()
                .filter(|pod| pod.attempt == self.status.attempt)
                .map(|pod| (pod.rank.rank, pod)),
        );
        // A rank that is told where all the others are shows that the launch was whole.
        if self.status.step == TaskStep::Launching
            && own.values().any(|pod| pod.told_nodes().is_some())
        {
            self.launched();
        }
        if self.status.step == TaskStep::Launched {
            self.watch(&own);
        }
        self.note_activity();
        if !self.status.phase.is_final() && self.status.step != TaskStep::RollingBack {
            self.obey(lead);
        }
        (self.status.step, self.status.phase) == (TaskStep::Waiting, Phase::Queued)
    }

    pub fn note_submission(&mut self) {
        if self.status.phases.is_empty() {
            self.enter(Phase::Queued, "Submitted", String::new());
        }
    }

    /// The annotation comes from a user's clock, so only that it has changed counts.
    fn note_activity(&mut self) {
        let (status, activity) = (&mut self.status, self.task.annotations.get(ACTIVITY_ANNOTATION));
        let activity = activity.map(|text| format!("{text:.64}"));
        if self.task.spec.idle_seconds.is_none() || status.phase != Phase::Running {
            status.active_at = None;
        } else if status.active_at.is_none() || status.activity != activity {
            (status.active_at, status.activity) = (Some(self.now), activity);
        }
    }

    fn idle_limit(&self) -> Option<Time> {
        let allowed = self.task.spec.idle_seconds?.saturating_mul(1000);
        let since = self.status.active_at.filter(|_| self.status.phase == Phase::Running)?;
        Some(since.plus(allowed))
    }

    /// When [`Self::advance`] may decide otherwise although nothing has happened.
    pub fn next_due(&self) -> Option<Time> {
        let rest = self.status.not_before.filter(|at| *at > self.now);
        [rest, self.deadline(), self.idle_limit()].into_iter().flatten().min()
    }

    pub fn launched(&mut self) {
        let status = &mut self.status;
        (status.step, status.failed_tries, status.not_before) = (TaskStep::Launched, 0, None);
        status.message.clear();
    }

    /// A create has failed.
    pub fn launch_failed(&mut self, problem: String, is_hopeless: bool) {
        let status = &mut self.status;
        status.message = problem[..problem.floor_char_boundary(2048)].into();
        status.not_before = Some(self.now.plus(1000 << status.failed_tries.min(TRIES)));
        status.failed_tries += 1;
        if is_hopeless || status.failed_tries >= TRIES {
            status.step = TaskStep::RollingBack;
        }
    }

    pub fn finish(&mut self, phase: Phase, reason: &str, message: String) {
        self.leave(phase, reason, message);
        (self.status.finished_at, self.status.not_before, self.status.step) =
            (Some(self.now), None, TaskStep::Clearing);
        self.status.files = None;
    }

    /// Brings `status.ranks` up to date. Returns the ranks whose pods have gone unfinished.
    fn refresh_ranks(&mut self, own: &BTreeMap<u32, &RankPod>) -> Vec<u32> {
        let known = std::mem::take(&mut self.status.ranks);
        let mut lost = Vec::new();
        for rank in 0..self.task.spec.pods() {
            let earlier = known.get(rank as usize).cloned().unwrap_or(self.waiting_rank(rank));
            // One that is told to go may save a checkpoint and exit with 0, which is no success.
            let staying = own.get(&rank).filter(|pod| !pod.is_being_deleted && !pod.was_terminated);
            lost.extend((staying.is_none() && !earlier.has_ended()).then_some(rank));
            self.status.ranks.push(
                staying.filter(|_| !earlier.has_ended()).map_or(earlier, |pod| pod.rank.clone()),
            );
        }
        lost
    }

    fn waiting_rank(&self, rank: u32) -> Rank {
        Rank { rank, pod: self.task.pod_name(rank), ..Rank::default() }
    }

    fn rank_states(&self) -> RankStates<'_> {
        RankStates { spec: &self.task.spec, ranks: &self.status.ranks }
    }

    /// If the attempt can go on without the lost ranks, they wait for new pods. If not, this
    /// returns one that it needs.
    fn replace_or_give_up(&mut self, lost: &[u32]) -> Option<u32> {
        if lost.is_empty() {
            return None;
        }
        let mut without = self.status.ranks.clone();
        for rank in lost {
            without[*rank as usize] = self.waiting_rank(*rank);
        }
        let rank_states = RankStates { spec: &self.task.spec, ranks: &without };
        let was_placed = self.status.placed_at.is_some();
        let needed = lost.iter().find(|rank| !rank_states.is_replaceable(**rank, was_placed));
        if needed.is_none() {
            self.status.ranks = without;
        }
        needed.copied()
    }

    /// What has run so far keeps its price.
    fn reprice(&mut self, unplaced_before: u32) {
        let (unplaced, status) = (self.rank_states().unplaced_workers(), &mut self.status);
        let prices = status.hourly_price.zip(status.worker_price);
        let Some((hourly, worker)) = prices.filter(|_| unplaced != unplaced_before) else { return };
        (status.cost, status.priced_ms) =
            (status.cost_at(self.now), status.running_ms(self.now).max(status.priced_ms));
        let of_workers = |count: u32| worker.scaled(count.into(), 1);
        status.hourly_price = Some(hourly + of_workers(unplaced_before) - of_workers(unplaced));
    }

    fn watch(&mut self, own: &BTreeMap<u32, &RankPod>) {
        let unplaced_before = self.rank_states().unplaced_workers();
        let lost = self.refresh_ranks(own);
        let lost = self.replace_or_give_up(&lost);
        self.reprice(unplaced_before);

        let (rank_states, ranks) = (self.rank_states(), &self.status.ranks);
        let failed = rank_states.failure().map(|rank| describe_failure(&self.task.spec, rank));
        let nodes = ranks
            .iter()
            .map(|each| each.node.as_deref())
            .collect::<Option<Vec<_>>>()
            .map(|all| all.join(","))
            .filter(|_| !self.task.spec.is_elastic());
        let has_run = ranks.iter().any(|each| each.has_ended() && each.started_at.is_some());
        let (has_started, has_succeeded) = (rank_states.has_started(), rank_states.has_succeeded());
        if rank_states.is_placed() {
            self.status.placed_at.get_or_insert(self.now);
        }
        self.trim_reports();
        if self.status.phase == Phase::Queued && ((has_started && failed.is_none()) || has_run) {
            self.enter(Phase::Running, "Started", String::new());
        }
        let is_misinformed = nodes.is_some()
            && own.values().any(|pod| pod.told_nodes().is_some_and(|told| Some(told) != nodes));
        if has_succeeded {
            self.succeed();
        } else if let Some(rank) = lost {
            // Before failures, since the other ranks fail when they lose one.
            self.status.preemptions += 1;
            self.requeue(
                "Preempted",
                format!("the pod of rank {rank} was preempted or deleted"),
                LINGER_MS,
            );
        } else if let Some(message) = failed {
            self.fail(message);
        } else if is_misinformed {
            self.requeue(
                "Moved",
                "a rank got another node than the others were told".into(),
                LINGER_MS,
            );
        } else if self.status.failed_tries == 0
            && !(self.task.spec.manager.is_some()
                && self.status.placed_at.is_some()
                && !self.status.has_manager)
        {
            let waiting = own.values().find_map(|pod| {
                pod.waits_for.clone().filter(|_| pod.rank.phase == RankPhase::Pending)
            });
            self.status.message = waiting.unwrap_or_default();
        }
    }

    fn trim_reports(&mut self) {
        let mut bytes = 0;
        for rank in &mut self.status.ranks {
            bytes += rank.message.as_ref().map_or(0, String::len)
                + rank.result.as_ref().map_or(0, |json| json.to_string().len());
            if bytes > MAX_REPORTED_BYTES && (rank.message.is_some() || rank.result.is_some()) {
                (rank.result, rank.message) = (
                    None,
                    Some("its report is left out, as the ranks' reports are too long".into()),
                );
            }
        }
    }

    fn fail(&mut self, message: String) {
        self.status.failures += 1;
        match self.status.failures {
            failures if failures > self.task.spec.backoff_limit => {
                self.finish(Phase::Failed, "RankFailed", message)
            }
            failures => self.requeue(
                "BackOff",
                message,
                MAX_BACKOFF_MS.min(LINGER_MS << (failures - 1).min(20)),
            ),
        }
    }

    fn succeed(&mut self) {
        let status = &mut self.status;
        if let Some(slices) = &self.task.spec.slices {
            let (first_epoch, result) =
                (status.epochs_done, status.ranks.first().and_then(|master| master.result.clone()));
            status.slices.push(Slice { first_epoch, epochs: slices.length(first_epoch), result });
            status.slices.drain(..status.slices.len().saturating_sub(MAX_SLICES));
            status.epochs_done += slices.length(first_epoch);
            if status.epochs_done < slices.epochs {
                let message =
                    format!("{} of {} epochs are done", status.epochs_done, slices.epochs);
                return self.requeue("NextSlice", message, LINGER_MS);
            }
        }
        self.finish(Phase::Succeeded, "Completed", String::new());
    }

    pub fn obey(&mut self, lead: &Lead) {
        let spec = &self.task.spec;
        let has_parents = spec.after.is_some() || !spec.parents.is_empty();
        self.status.has_followed |= has_parents && *lead == Lead::Clear;
        match lead {
            _ if spec.stop => self.finish(Phase::Stopped, "Stopped", String::new()),
            Lead::Stops { reason, message, by } => {
                self.finish(Phase::Stopped, reason, message.clone());
                self.status.stopped_by = Some(by.clone());
            }
            Lead::Broken(message) => self.finish(Phase::Failed, "InvalidSpec", message.clone()),
            _ if self.deadline().is_some_and(|at| at <= self.now) => {
                let message =
                    format!("it ran for its {} seconds", spec.active_deadline_seconds.unwrap_or(0));
                self.finish(Phase::Failed, "DeadlineExceeded", message);
            }
            _ if self.idle_limit().is_some_and(|at| at <= self.now) => {
                let idle = rough_duration(spec.idle_seconds.unwrap_or(0));
                self.finish(Phase::Stopped, "Idle", format!("nobody has worked in it for {idle}"));
            }
            _ if spec.suspend == (self.status.phase == Phase::Suspended) => {}
            _ if spec.suspend => self.leave(Phase::Suspended, "Suspended", String::new()),
            _ => self.enter(Phase::Queued, "Resumed", String::new()),
        }
    }

    fn deadline(&self) -> Option<Time> {
        let allowed = self.task.spec.active_deadline_seconds?.saturating_mul(1000);
        Some(self.status.placed_at?.plus(allowed.saturating_sub(self.status.duration_ms)))
    }

    /// Whether its past and the Tasks that it follows let an attempt begin.
    pub fn is_ready(&mut self, pods: &[RankPod], lead: &Lead) -> bool {
        let status = &mut self.status;
        match (lead, pods.first()) {
            (Lead::Waits(message) | Lead::Missing(message), _) => {
                status.message.clone_from(message)
            }
            _ if status.not_before.is_some_and(|at| at > self.now) => {}
            // Two of one rank must never run at once.
            (_, Some(pod)) if pod.is_being_deleted => {
                status.message = format!("it waits for its pod {} to go", pod.rank.pod)
            }
            (_, Some(_)) => {}
            _ if self.task.spec.replicas() == 0 => {
                self.finish(Phase::Succeeded, "NoPods", String::new())
            }
            _ => return true,
        }
        false
    }

    pub fn begin_attempt(&mut self, price: Option<Price>) {
        let status = &mut self.status;
        status.attempt += 1;
        (status.step, status.queued_at, status.not_before) =
            (TaskStep::Launching, Some(self.now), None);
        (status.ranks, status.message, status.first_port) = Default::default();
        status.hourly_price = price.as_ref().map(|own| own.hourly);
        status.worker_price = price.as_ref().and_then(|own| own.of_a_worker);
        status.account = status.account.take().or(price.map(|own| own.tenant));
    }

    pub fn requeue(&mut self, reason: &str, message: String, rest_ms: u64) {
        self.leave(Phase::Queued, reason, message);
        self.status.not_before = Some(self.now.plus(rest_ms));
    }

    /// Ends the attempt, if there is one.
    fn leave(&mut self, phase: Phase, reason: &str, message: String) {
        let status = &mut self.status;
        if status.live_attempt().is_some() {
            status.duration_ms += status.running_ms(self.now).unwrap_or(0);
            (status.cost, status.priced_ms) = (status.cost_at(self.now), None);
            status
                .ranks
                .iter_mut()
                .filter(|each| !each.has_ended())
                .for_each(|each| each.phase = RankPhase::Stopped);
            (
                status.queued_at,
                status.placed_at,
                status.not_before,
                status.failed_tries,
                status.has_manager,
            ) = Default::default();
            status.step = TaskStep::Clearing;
        }
        self.enter(phase, reason, message);
    }

    pub fn enter(&mut self, phase: Phase, reason: &str, message: String) {
        let status = &mut self.status;
        // The history tells transitions apart by their times.
        let time = status.phases.last().map_or(self.now, |last| last.time.plus(1).max(self.now));
        (status.phase, status.reason) = (phase, reason.into());
        status.phases.push(Transition {
            phase,
            time,
            reason: reason.into(),
            message: message.clone(),
        });
        status.phases.drain(..status.phases.len().saturating_sub(MAX_TRANSITIONS));
        status.message = message;
    }
}

fn describe_failure(spec: &Spec, Rank { rank, exit_code, message, .. }: &Rank) -> String {
    let how = exit_code.map_or("failed".into(), |code| format!("exited with {code}"));
    let (role, index) = spec.role_of(*rank);
    let who =
        if *rank < spec.replicas() { format!("rank {rank}") } else { format!("{role} {index}") };
    format!("{who} {how}{}", message.as_ref().map_or(String::new(), |text| format!(": {text}")))
}
