//! Runs an array: gives its elements their turns, makes a Task of each, and gathers their results.
//!
//! An element's turn is stored before its Task is made, so a stop finds every Task that there is.

use berth_objects::json::{given, text};
use berth_objects::{Kind, Time};
use berth_task_kinds::task::{
    Array, CleanPodPolicy, Element, Phase, Status, TaskStep, owning_task,
};
use serde_json::{Value, json};

use crate::BackendError;
use crate::admission_checks::RETRY_MS;
use crate::chain::Lead;
use crate::history::{ALIASES_ANNOTATION, NOTIFY_ANNOTATION};
use crate::reconcile::{Halt, Reconciler, TURN_MS};
use crate::results::REPORT_LEFT_OUT;

/// Of all elements' results and messages. An object may have about 1.5 MiB.
const MAX_REPORTED_BYTES: usize = 512 << 10;
const MAX_MESSAGE_BYTES: usize = 200;
const MAX_TRIES: u32 = 5;

fn is_open(element: &Element) -> bool {
    element.task.is_some() && !element.phase.is_final()
}

fn reported_bytes(element: &Element) -> usize {
    element.message.len() + element.result.as_ref().map_or(0, |json| json.to_string().len())
}

/// Such as "of 20 elements, 3 succeeded, 4 running, 13 queued".
fn tally(elements: &[Element]) -> String {
    let mut parts = Vec::new();
    for phase in Phase::ALL.into_iter().rev() {
        let count = elements.iter().filter(|each| each.phase == phase).count();
        parts.extend((count > 0).then(|| format!("{count} {}", phase.to_string().to_lowercase())));
    }
    format!("of {} elements, {}", elements.len(), parts.join(", "))
}

impl Reconciler<'_> {
    /// Returns when to look again even if nothing changes.
    pub(crate) fn advance_array(
        &mut self,
        array: &Array,
        lead: &Lead,
    ) -> Result<Option<Time>, BackendError> {
        if self.machine.status.step == TaskStep::Done {
            self.pass_on_changes()?;
            self.store()?;
            return self.expire();
        }
        self.machine.note_submission();
        if self.machine.status.elements.is_empty() {
            self.machine.status.elements = array.elements().unwrap_or_default();
        }
        self.refresh_elements()?;
        if !self.machine.status.phase.is_final() {
            self.machine.obey(lead);
        }
        // A stop shows at once, although it may take seconds to reach a thousand elements.
        self.store()?;
        self.pass_on_changes()?;
        let mut again = None;
        if matches!(self.machine.status.phase, Phase::Queued | Phase::Running) {
            again = self.give_turns(array, lead)?;
        }
        self.store()?;
        if self.machine.status.phase.is_final() {
            self.close_array()?;
        } else if self.machine.status.phase != Phase::Suspended {
            again = again.or(self.create_elements()?);
        }
        self.store()?;
        Ok(if self.machine.status.step == TaskStep::Done { Some(self.machine.now) } else { again })
    }

    /// `None` if it is gone, or another Task has its name.
    fn task_of(&self, element: &Element) -> Result<Option<Value>, BackendError> {
        let task = self.machine.task;
        let Some(name) = &element.task else { return Ok(None) };
        let stored = self.backend.get(Kind::Task.into(), &task.namespace, name)?;
        Ok(stored.filter(|own| owning_task(own).is_some_and(|(_, uid)| uid == task.uid)))
    }

    /// Reads only the Tasks that a watch shows in another phase, since there may be a thousand.
    fn refresh_elements(&mut self) -> Result<(), BackendError> {
        for at in 0..self.machine.status.elements.len() {
            let element = &self.machine.status.elements[at];
            let (Some(name), Some(uid)) = (&element.task, &element.uid) else { continue };
            let seen = self.controller.phase_seen(&self.machine.task.namespace, name, uid);
            if is_open(element) && seen != Some(element.phase) {
                let stored = self.task_of(element)?;
                self.take_in(at, stored.as_ref());
            }
        }
        Ok(())
    }

    fn take_in(&mut self, at: usize, stored: Option<&Value>) {
        let status = &mut self.machine.status;
        let Some(stored) = stored else {
            let element = &mut status.elements[at];
            (element.phase, element.message) = (Phase::Stopped, "it was deleted".into());
            return;
        };
        let theirs = Status::of(stored);
        (status.elements[at].uid, status.elements[at].phase) =
            (Some(text(&stored["metadata"]["uid"])), theirs.phase);
        if !theirs.phase.is_final() {
            return;
        }
        let reported: usize = status.elements.iter().map(reported_bytes).sum();
        let element = &mut status.elements[at];
        let last_line = match theirs.phase {
            // It says why a result cannot be read.
            Phase::Succeeded => {
                theirs.ranks.first().and_then(|own| own.message.as_deref()?.lines().next())
            }
            _ => theirs.message.lines().last(),
        };
        let last_line = last_line.unwrap_or_default();
        element.message = last_line[..last_line.floor_char_boundary(MAX_MESSAGE_BYTES)].into();
        (element.result, element.duration_ms) = (theirs.result().cloned(), theirs.duration_ms);
        if reported + reported_bytes(element) > MAX_REPORTED_BYTES {
            (element.result, element.message) = (None, REPORT_LEFT_OUT.into());
        }
        status.duration_ms += theirs.duration_ms;
    }

    /// Returns when to look again.
    fn give_turns(&mut self, array: &Array, lead: &Lead) -> Result<Option<Time>, BackendError> {
        if let Lead::Waits(message) | Lead::Missing(message) = lead {
            self.machine.status.message.clone_from(message);
            return Ok(None);
        }
        if self.machine.status.elements.iter().all(|each| each.task.is_none())
            && let Err(obstacle) = self.check_folder()
        {
            return self.meet(Err(obstacle));
        }
        let (task, elements) = (self.machine.task, &mut self.machine.status.elements);
        let open = elements.iter().filter(|each| is_open(each)).count();
        let room =
            array.parallelism.map_or(usize::MAX, |most| (most as usize).saturating_sub(open));
        for element in elements.iter_mut().filter(|each| each.task.is_none()).take(room) {
            element.task = Some(task.element_name(element.index));
        }
        self.sum_up().map(|()| None)
    }

    /// Gives the array its phase and its message.
    fn sum_up(&mut self) -> Result<(), BackendError> {
        let (status, now) = (&self.machine.status, self.machine.now);
        let is_any = |phase: Phase| status.elements.iter().any(|each| each.phase == phase);
        let (mut message, is_running) = (tally(&status.elements), is_any(Phase::Running));
        let first_open = status.elements.iter().find(|each| is_open(each));
        let Some(first_open) = first_open else {
            let (phase, reason) = match (is_any(Phase::Failed), is_any(Phase::Stopped)) {
                (true, _) => (Phase::Failed, "ElementFailed"),
                (false, true) => (Phase::Stopped, "ElementStopped"),
                (false, false) => (Phase::Succeeded, "Completed"),
            };
            self.machine.finish(phase, reason, message);
            return Ok(());
        };
        if !is_running
            && let Some(stored) = self.task_of(first_open)?
            && let Some(why) = given(&stored["status"]["message"])
        {
            message += &format!("; element {} waits: {why}", first_open.index);
        }
        let has_run = is_running || is_any(Phase::Succeeded) || is_any(Phase::Failed);
        if status.phase == Phase::Queued && has_run {
            self.machine.enter(Phase::Running, "Started", String::new());
        }
        let status = &mut self.machine.status;
        status.queued_at = (status.phase == Phase::Queued).then(|| status.queued_at.unwrap_or(now));
        status.message = message;
        Ok(())
    }

    /// Returns when to look again.
    fn create_elements(&mut self) -> Result<Option<Time>, BackendError> {
        let (task, now) = (self.machine.task, self.machine.now);
        for at in 0..self.machine.status.elements.len() {
            let (status, element) = (&self.machine.status, &self.machine.status.elements[at]);
            if !is_open(element) || element.uid.is_some() {
                continue;
            }
            let mut wanted = task.element(&self.object["spec"], status, element);
            // Its owners hear from the array alone.
            wanted["metadata"]["annotations"][NOTIFY_ANNOTATION] = "None".into();
            wanted["metadata"]["annotations"]
                .as_object_mut()
                .map(|all| all.remove(ALIASES_ANNOTATION));
            let problem = match self.ensure(Kind::Task.into(), &wanted) {
                Ok(stored) => {
                    self.take_in(at, Some(&stored));
                    if self.backend.now() > now.plus(TURN_MS) {
                        return Ok(Some(now));
                    }
                    continue;
                }
                Err(Halt::Backend(error @ BackendError::Unavailable(_))) => return Err(error),
                Err(Halt::Backend(BackendError::Invalid(problem))) => {
                    let element = &mut self.machine.status.elements[at];
                    element.phase = Phase::Failed;
                    element.message =
                        problem[..problem.floor_char_boundary(MAX_MESSAGE_BYTES)].into();
                    return Ok(Some(now));
                }
                Err(Halt::Backend(error)) => format!("{:.2000}", error.to_string()),
                Err(_) => {
                    format!("it waits for an earlier {} to go", text(&wanted["metadata"]["name"]))
                }
            };
            self.machine.status.message = problem;
            return Ok(Some(now.plus(RETRY_MS)));
        }
        Ok(None)
    }

    /// Once the array has ended, no further element starts. It is done when the others have ended.
    fn close_array(&mut self) -> Result<(), BackendError> {
        for at in 0..self.machine.status.elements.len() {
            let element = &self.machine.status.elements[at];
            if element.uid.is_none() && !element.phase.is_final() {
                match self.task_of(element)? {
                    Some(stored) => self.take_in(at, Some(&stored)),
                    None => self.machine.status.elements[at].phase = Phase::Stopped,
                }
            }
        }
        if self.machine.status.elements.iter().all(|each| each.phase.is_final()) {
            self.machine.status.step = TaskStep::Done;
        }
        Ok(())
    }

    /// Only when they change, so that an element can be suspended by itself.
    fn pass_on_changes(&mut self) -> Result<(), BackendError> {
        let (task, status) = (self.machine.task, &self.machine.status);
        let mut orders = json!({"suspend": status.phase == Phase::Suspended});
        for field in ["backoffLimit", "cleanPodPolicy", "activeDeadlineSeconds"] {
            orders[field] = self.object["spec"][field].clone();
        }
        if task.spec.stop || status.stopped_by.is_some() {
            orders["stop"] = true.into();
        }
        let earlier: Value =
            status.passed_on.as_ref().and_then(|own| own.parse().ok()).unwrap_or_default();
        let mut changes = orders.as_object().cloned().unwrap_or_default();
        changes.retain(|field, value| earlier[field] != *value);
        // An element that has ended may have left ranks at work.
        let reaches_ended = changes.contains_key("cleanPodPolicy")
            || (changes.contains_key("stop") && task.spec.clean_pod_policy == CleanPodPolicy::None);
        if !changes.is_empty() {
            for element in status.elements.iter().filter(|each| is_open(each) || reaches_ended) {
                self.change_element(element, &json!({"spec": changes}))?;
            }
        }
        self.machine.status.passed_on = Some(orders.to_string());
        Ok(())
    }

    /// A conflict is met here, so that it does not send the array back to its first element.
    fn change_element(&self, element: &Element, patch: &Value) -> Result<(), BackendError> {
        let mut tries = 0;
        while let Some(stored) = self.task_of(element)? {
            tries += 1;
            match self.backend.amend(Kind::Task.into(), &stored, patch.clone()) {
                Err(BackendError::Conflict(_)) if tries < MAX_TRIES => {}
                changed => return changed.map(drop),
            }
        }
        Ok(())
    }

    pub(crate) fn delete_elements(&self) -> Result<(), BackendError> {
        for element in &self.machine.status.elements {
            if let Some(stored) = self.task_of(element)? {
                self.backend.delete(Kind::Task.into(), &stored)?;
            }
        }
        Ok(())
    }
}
