//! Takes a Task that an ancestor has stopped back to the queue, once that ancestor runs again.

use berth_objects::Time;
use berth_task_kinds::task::{Phase, Status, TaskStep};

use crate::BackendError;
use crate::admission_checks::RETRY_MS;
use crate::chain::{self, Lead};
use crate::reconcile::Reconciler;

impl Reconciler<'_> {
    /// `None` if it stays as it is. Otherwise this look is over, and the next is due then.
    pub(crate) fn revive(&mut self) -> Result<Option<Time>, BackendError> {
        let (task, status, now) = (self.machine.task, &self.machine.status, self.machine.now);
        let is_revivable = status.step == TaskStep::Done && !task.spec.stop;
        let Some(by) = status.stopped_by.clone().filter(|_| is_revivable) else { return Ok(None) };
        if !chain::has_run_again(self.backend, &task.namespace, &by)? {
            return Ok(None);
        }
        let lead = chain::lead(self.backend, task, &self.object["spec"], &mut Status::default())?;
        if let Lead::Stops { reason, message, by } = lead {
            let status = &mut self.machine.status;
            (status.reason, status.message, status.stopped_by) = (reason.into(), message, Some(by));
            return self.store().map(|()| None);
        }
        if !self.delete_copy()? {
            return Ok(Some(now.plus(RETRY_MS)));
        }
        self.delete_elements()?;
        // Attempts count on, since logs and privacy charges are kept by their numbers.
        let Status { attempt, revivals, phases, .. } = std::mem::take(&mut self.machine.status);
        self.machine.status =
            Status { attempt, revivals: revivals + 1, phases, ..Status::default() };
        self.machine.enter(Phase::Queued, "Revived", format!("{} runs again", by.name));
        self.store().map(|()| Some(now))
    }
}
