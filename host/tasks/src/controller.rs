//! Takes in a back end's news, and runs the threads that act on them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_objects::Kind;
use berth_objects::json::{given, text};
use berth_objects::task::{Status, Step};
use berth_objects::usage::Retention;
use parking_lot::Mutex;
use serde_json::Value;

use crate::agenda::{Agenda, Key};
use crate::history::{Inbox, Recorder, Settings, Sighting};
use crate::pass::advance;
use crate::{Site, SiteError};

const WORKERS: usize = 6;
/// Many pods change at about one time.
const GATHER: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);
/// The wall clock can jump.
const LONGEST_WAIT_MS: u64 = 3_600_000;

pub struct Controller {
    settings: Settings,
    retention: Retention,
    agenda: Agenda,
    tasks: Mutex<BTreeMap<Key, Known>>,
    inbox: Inbox,
    is_stopping: AtomicBool,
}

#[derive(PartialEq)]
struct Known {
    after: Option<String>,
    /// Whether time or a restart can give it work.
    is_open: bool,
    /// All that its followers depend on.
    lead: (Value, Value, Value),
}

/// Tasks that nobody follows any more would be worse than a restart.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::process::abort();
        }
    }
}

impl Controller {
    pub fn new(settings: Settings, retention: Retention) -> Self {
        let (agenda, tasks, inbox, is_stopping) = Default::default();
        Self { settings, retention, agenda, tasks, inbox, is_stopping }
    }

    /// Tells of a Task, PyTorchJob or TFJob as it is now, or with `None` that it is gone.
    pub fn job_changed(&self, kind: Kind, namespace: &str, name: &str, object: Option<&Value>) {
        let key = (namespace.to_owned(), name.to_owned());
        self.inbox.put(
            kind,
            &key,
            object.and_then(|object| Sighting::of(kind, object, &self.retention)),
        );
        if kind != Kind::Task {
            return;
        }
        let now = object.map(|object| Known {
            after: given(&object["spec"]["after"]),
            is_open: object["spec"].is_object()
                && (Status::of(object).step != Step::Done
                    || !object["spec"]["ttlSecondsAfterFinished"].is_null()),
            lead: (
                object["metadata"]["uid"].clone(),
                object["spec"]["stop"].clone(),
                text(&object["status"]["phase"]).into(),
            ),
        });
        let mut tasks = self.tasks.lock();
        let concerns_followers =
            tasks.remove(&key).map(|old| old.lead).as_ref() != now.as_ref().map(|new| &new.lead);
        if now.as_ref().is_some_and(|new| new.is_open) {
            self.agenda.add(key.clone(), Duration::ZERO);
        }
        tasks.extend(now.map(|known| (key.clone(), known)));
        if concerns_followers {
            self.wake_followers(&tasks, &key);
        }
    }

    fn wake_followers(&self, tasks: &BTreeMap<Key, Known>, (namespace, name): &Key) {
        let near = tasks
            .range((namespace.clone(), String::new())..)
            .take_while(|(key, _)| key.0 == *namespace);
        let following = Vec::from_iter(
            near.filter_map(|(key, known)| Some((known.after.as_ref()?, key, known.is_open))),
        );
        let (mut open, mut reached) = (vec![name], BTreeSet::new());
        while let Some(leader) = open.pop() {
            for (_, key, is_open) in following
                .iter()
                .filter(|(after, key, _)| *after == leader && reached.insert(&key.1))
            {
                open.push(&key.1);
                is_open.then(|| self.agenda.add((*key).clone(), Duration::ZERO));
            }
        }
    }

    /// Tells that a pod of this Task has changed or gone.
    pub fn pod_changed(&self, namespace: &str, task: &str) {
        self.agenda.add((namespace.to_owned(), task.to_owned()), GATHER);
    }

    /// Until [`Self::stop`].
    pub fn run(&self, site: &dyn Site) {
        std::thread::scope(|scope| {
            (0..WORKERS).for_each(|_| drop(scope.spawn(|| self.work(site))));
            let _guard = AbortOnPanic;
            let (mut recorder, mut led) = (Recorder::new(site, &self.settings, &self.inbox), None);
            while !self.is_stopping.load(Ordering::Relaxed) {
                let term = site.term();
                if std::mem::replace(&mut led, term) != term && term.is_some() {
                    let open = Vec::from_iter(
                        self.tasks
                            .lock()
                            .iter()
                            .filter(|(_, known)| known.is_open)
                            .map(|(key, _)| key.clone()),
                    );
                    open.into_iter().for_each(|key| self.agenda.add(key, Duration::ZERO));
                }
                recorder.take_turn(term);
                self.inbox.wait();
            }
        });
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.agenda.close();
        self.inbox.wake();
    }

    fn work(&self, site: &dyn Site) {
        let _guard = AbortOnPanic;
        while let Some(key) = self.agenda.take() {
            let again = match site.term().map_or(Ok(None), |_| advance(site, &key.0, &key.1)) {
                Ok(due) => due
                    .map(|at| Duration::from_millis(at.ms_since(site.now()).min(LONGEST_WAIT_MS))),
                Err(SiteError::Conflict(_)) => Some(GATHER),
                Err(error) => {
                    tracing::warn!(namespace = key.0, task = key.1, "{error}");
                    Some(RETRY)
                }
            };
            self.agenda.give_back(&key);
            again.into_iter().for_each(|delay| self.agenda.add(key.clone(), delay));
        }
    }
}
