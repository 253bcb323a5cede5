//! What a record makes of news, and which notices that gives. A notice is stored before it is sent.

use berth_engine::stable_hash;
use berth_objects::Time;
use berth_policy_kinds::usage::UsageProfile;
use berth_task_kinds::task::{Phase, Transition};

use super::audience::{PENDING_TOO_LONG, SIZING_ADVICE};
use super::{Course, Delivery, Notice, Sighting, TaskRecord};

/// Twice what a Task keeps, so that one that has been dropped here never comes back as new.
const MAX_TRANSITIONS: usize = 200;
const MAX_NOTICES: usize = 100;
/// Nobody hears of what is older, as when berth is first installed.
const STALE_MS: u64 = 86_400_000;

impl TaskRecord {
    pub(super) fn take_in(&mut self, sighting: &Sighting, now: Time) {
        (self.status.labels, self.status.audience) =
            (sighting.labels.clone(), sighting.audience.clone());
        if sighting.present.is_none() || self.status.course.phases.is_empty() {
            self.take_in_course(&sighting.course, now);
        }
        if let Some(present) = &sighting.present {
            self.take_in_phase(present, now);
        }
    }

    /// Adds the transitions that the record lacks.
    fn take_in_course(&mut self, seen: &Course, now: Time) {
        let known = std::mem::take(&mut self.status.course.phases);
        let is_new = |each: &&Transition| {
            known.iter().all(|old| (old.phase, old.time) != (each.phase, each.time))
        };
        let new = Vec::from_iter(seen.phases.iter().filter(is_new).cloned());
        // Why a job waits changes often, and is no part of its history.
        let is_news = !new.is_empty()
            || seen.phase.is_final()
            || seen.elements != self.status.course.elements;
        let course = if is_news { seen.clone() } else { self.status.course.clone() };
        self.status.course = Course { phases: known, ..course };
        for each in new {
            self.add_transition(each, now);
        }
    }

    /// For a job whose status has only its present phase.
    fn take_in_phase(&mut self, present: &Transition, now: Time) {
        let known = self.status.course.phase;
        // A workload whose pods are not ready for a moment has not gone back to the queue.
        let is_a_lull = (known, present.phase) == (Phase::Running, Phase::Queued);
        if present.phase != known && !is_a_lull {
            let time = if present.time == Time::default() { now } else { present.time };
            self.enter(Transition { time, ..present.clone() }, now);
        }
    }

    pub(super) fn note_deletion(&mut self, now: Time) {
        self.status.deleted_at = Some(now);
        if !self.status.course.phase.is_final() {
            let message = "it was deleted before it finished".into();
            let last =
                Transition { phase: Phase::Stopped, time: now, reason: "Deleted".into(), message };
            self.enter(last, now);
        }
    }

    /// For a change that the job's own status does not keep.
    fn enter(&mut self, mut next: Transition, now: Time) {
        let course = &mut self.status.course;
        if let Some(last) = course.phases.last() {
            next.time = next.time.max(last.time);
            if last.phase == Phase::Running {
                course.duration_ms += next.time.ms_since(last.time);
            }
        }
        (course.phase, course.reason, course.message) =
            (next.phase, next.reason.clone(), next.message.clone());
        self.add_transition(next, now);
    }

    fn add_transition(&mut self, transition: Transition, now: Time) {
        let Transition { phase, time, reason, message } = &transition;
        if now.ms_since(*time) < STALE_MS {
            self.notify(
                &phase.to_string(),
                *time,
                if message.is_empty() { reason.clone() } else { message.clone() },
            );
        }
        let phases = &mut self.status.course.phases;
        phases.push(transition);
        phases.drain(..phases.len().saturating_sub(MAX_TRANSITIONS));
    }

    /// When it will have waited too long, if anybody wants to know and has not been told.
    pub(super) fn overdue_at(&self, sighting: &Sighting, usual_ms: u64) -> Option<Time> {
        let last = self.status.course.phases.last();
        let queued = last.filter(|last| sighting.present.is_some() && last.phase == Phase::Queued);
        let since = sighting.pending_since.or(queued.map(|own| own.time))?;
        let at = since.plus(sighting.audience.pending_too_long_ms.unwrap_or(usual_ms));
        let is_told = self
            .status
            .notices
            .iter()
            .any(|each| each.topic == PENDING_TOO_LONG && each.time >= since);
        self.status.audience.of(PENDING_TOO_LONG).filter(|_| !is_told).map(|_| at)
    }

    pub(super) fn note_overdue(&mut self, sighting: &Sighting, at: Time) {
        self.notify(PENDING_TOO_LONG, at, sighting.course.message.clone());
    }

    /// Advice comes some time after a run.
    pub(super) fn awaits_advice(&self, now: Time) -> bool {
        let last = self.status.course.phases.last();
        self.status.audience.of(SIZING_ADVICE).is_some()
            && last.is_some_and(|last| !last.phase.is_final() || now.ms_since(last.time) < STALE_MS)
    }

    pub(super) fn last_advice(&self) -> Option<&Notice> {
        self.status.notices.iter().rfind(|each| each.topic == SIZING_ADVICE)
    }

    pub(super) fn note_advice(&mut self, advice: String, now: Time) {
        self.notify(SIZING_ADVICE, now, advice);
    }

    fn notify(&mut self, topic: &str, time: Time, message: String) {
        let Some(owners) = self.status.audience.of(topic) else { return };
        let id = format!("{:016x}", stable_hash(time.0, &format!("{}/{topic}", self.job.uid)));
        let notices = &mut self.status.notices;
        notices.push(Notice {
            id,
            topic: topic.into(),
            time,
            owners,
            message,
            delivery: Delivery::Due,
        });
        notices.drain(..notices.len().saturating_sub(MAX_NOTICES));
    }
}

/// `None` if the workload should keep what it asks for.
pub(super) fn advice(profile: &UsageProfile) -> Option<String> {
    let lines = profile.containers.iter().flat_map(|container| {
        let (asked, advised) =
            (container.asked.effective_requests(), profile.advice.advised.get(&container.name));
        advised.into_iter().flat_map(|own| own.effective_requests()).filter_map(
            move |(resource, amount)| {
                let had = asked.get(&resource).map_or("none".into(), ToString::to_string);
                (asked.get(&resource) != Some(&amount)).then(|| {
                    format!("{amount} of {resource} for {}, which asks for {had}", container.name)
                })
            },
        )
    });
    lines.reduce(|all, next| format!("{all}; {next}"))
}
