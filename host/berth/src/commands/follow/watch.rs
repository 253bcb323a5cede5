//! Looks at a job again and again, across lost connections and past its deletion.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use berth_objects::Kind;
use berth_server::{ClientError, ObjectName, Remote};
use berth_task_kinds::task::Phase;
use berth_tasks::history::{Course, TaskRecord, record_name};
use parking_lot::Mutex;
use serde_json::Value;

use super::Link;
use crate::commands::jobs::{Stoppage, stoppage_of};
use crate::output;

const POLL: Duration = Duration::from_millis(200);
const SLOW_POLL: Duration = Duration::from_secs(1);
const GIVE_UP_AFTER: Duration = Duration::from_secs(300);

/// A daemon that has restarted is at another address.
pub type Current = Arc<Mutex<Arc<dyn Remote>>>;

pub struct Watch<'a> {
    name: &'a ObjectName,
    uid: String,
    link: &'a Link<'a>,
    pub current: Current,
    /// From then on, a lost connection is not waited for.
    pub deadline: Option<Instant>,
}

impl<'a> Watch<'a> {
    pub fn new(name: &'a ObjectName, uid: String, link: &'a Link, client: Arc<dyn Remote>) -> Self {
        Self { name, uid, link, current: Arc::new(Mutex::new(client)), deadline: None }
    }

    /// Until the job has ended, or `look` says that it has seen enough. That gets no object once the
    /// job is gone.
    pub fn until(
        &mut self,
        mut look: impl FnMut(Option<&Value>, &Course, &dyn Remote) -> Result<bool, ClientError>,
    ) -> Result<Course> {
        let (began, mut failing_since) = (Instant::now(), None::<Instant>);
        loop {
            let client = self.current.lock().clone();
            let seen = self
                .read(&*client)
                .and_then(|(job, course)| Ok((look(job.as_ref(), &course, &*client)?, course)));
            match seen {
                Ok((is_enough, course)) if is_enough || course.phase.is_final() => {
                    return Ok(course);
                }
                Ok(_) => failing_since = None,
                Err(error)
                    if failing_since.is_some_and(|since| since.elapsed() > GIVE_UP_AFTER)
                        || self.deadline.is_some_and(|at| Instant::now() >= at) =>
                {
                    bail!("{error}; {} may still be running", self.name)
                }
                Err(error) => {
                    failing_since.get_or_insert_with(|| {
                        output::warn(format_args!("{error}; trying again"));
                        Instant::now()
                    });
                    if let Ok(client) = self.link.connect() {
                        *self.current.lock() = client;
                    }
                }
            }
            sleep(if began.elapsed() < 30 * SLOW_POLL { POLL } else { SLOW_POLL });
        }
    }

    fn read(&self, client: &dyn Remote) -> Result<(Option<Value>, Course), ClientError> {
        match client.get(self.name) {
            Ok(job) if job["metadata"]["uid"] == *self.uid => {
                let mut course = Course::of(self.name.kind, &job);
                if matches!(stoppage_of(&job, client), Some(Stoppage::Over)) {
                    (course.phase, course.message) = (Phase::Queued, String::new());
                }
                Ok((Some(job), course))
            }
            Ok(_) | Err(ClientError::NotFound(_)) => Ok((None, self.last_course(client))),
            Err(error) => Err(error),
        }
    }

    /// Of a job that is gone, perhaps after its time to live.
    fn last_course(&self, client: &dyn Remote) -> Course {
        let stored = client.get(&ObjectName::new(
            Kind::TaskRecord,
            &self.name.namespace,
            &record_name(&self.name.name, &self.uid),
        ));
        let recorded =
            stored.ok().as_ref().and_then(TaskRecord::parse).map(|record| record.status.course);
        recorded.filter(|course| course.phase.is_final()).unwrap_or(Course {
            phase: Phase::Stopped,
            message: "it was deleted".into(),
            ..Course::default()
        })
    }
}
