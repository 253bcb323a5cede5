//! Tells berth that somebody is at work in a Task, so that it does not count as idle.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_objects::{Kind, Time};
use berth_server::{ClientError, ObjectName};
use berth_task_kinds::task::{ACTIVITY_ANNOTATION, owning_task};
use serde_json::json;

use super::Target;
use crate::commands::follow::Current;
use crate::output;

const LONGEST_PERIOD: Duration = Duration::from_secs(60);

/// Whether any byte has passed since the last report.
#[derive(Clone)]
pub(super) struct Activity(Arc<AtomicBool>);

impl Activity {
    /// Reports for as long as this process runs, if the target's Task has an idle time.
    pub fn report(target: &Target, current: Current) -> Self {
        let activity = Self(Arc::default());
        let found = &target.found;
        let task = match owning_task(&found.object) {
            Some((task, _)) if found.name.kind == Kind::Pod => task,
            _ if found.name.kind == Kind::Task => &found.name.name,
            _ => return activity,
        };
        let name = ObjectName::new(Kind::Task, &found.name.namespace, task);
        let stored = current.lock().get(&name).unwrap_or_default();
        let Some(idle) = stored["spec"]["idleSeconds"].as_u64() else { return activity };
        let (period, own) = (LONGEST_PERIOD.min(Duration::from_secs(idle) / 4), activity.clone());
        // A short command would be over before the first period is.
        let mut outcome = note_activity(&name, &current);
        warn_of(&outcome, &name);
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(period);
                if own.0.swap(false, Ordering::Relaxed) {
                    let had_worked = outcome.is_ok();
                    outcome = note_activity(&name, &current);
                    if had_worked {
                        warn_of(&outcome, &name);
                    }
                }
            }
        });
        activity
    }

    /// Copies until either side ends.
    pub fn copy(&self, mut from: impl Read, mut to: impl Write) -> io::Result<()> {
        let mut chunk = vec![0; 32 << 10];
        while let length @ 1.. = from.read(&mut chunk)? {
            self.0.store(true, Ordering::Relaxed);
            to.write_all(&chunk[..length])?;
            to.flush()?;
        }
        Ok(())
    }
}

fn note_activity(task: &ObjectName, current: &Current) -> Result<(), ClientError> {
    let patch =
        json!({"metadata": {"annotations": {ACTIVITY_ANNOTATION: Time(berth_policy::now())}}});
    let client = current.lock().clone();
    client.merge(task, &patch).map(drop)
}

fn warn_of(outcome: &Result<(), ClientError>, task: &ObjectName) {
    if let Err(error) = outcome {
        output::warn(format_args!(
            "{task} may be stopped as idle, since this command cannot record that it is in use: {error}"
        ));
    }
}
