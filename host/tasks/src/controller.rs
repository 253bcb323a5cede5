//! Takes in a back end's news, and runs the threads that act on them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_objects::json::text;
use berth_objects::{Kind, Time};
use berth_policy_kinds::usage::Retention;
use berth_task_kinds::task::{Funds, Parent, Phase, Status, TaskStep, owning_task};
use berth_workloads::WorkloadKind;
use parking_lot::Mutex;
use serde_json::Value;

use crate::history::{Inbox, JobKind, Recorder, Settings, Sighting};
use crate::members::{self, Members};
use crate::meter::{self, Bill};
use crate::reconcile::advance;
use crate::stock::{self, Promises};
use crate::work_queue::{Key, Name, WorkItem, WorkQueue};
use crate::{BackendError, Resource, TaskBackend, budget_controller, log_requests};

const WORKERS: usize = 6;
/// A store or a member can be slow, so requests for logs have workers of their own.
const LOG_WORKERS: usize = 4;
/// Many pods change at about one time.
const GATHER: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(200);
const BETWEEN_STOCKTAKINGS_MS: u64 = 2000;
/// The wall clock can jump.
const LONGEST_WAIT_MS: u64 = 3_600_000;

pub struct Controller {
    settings: Settings,
    retention: Retention,
    work_queue: WorkQueue,
    log_queue: WorkQueue,
    log_pace: log_requests::Pace,
    tasks: Mutex<BTreeMap<Name, Known>>,
    /// The namespaces that have had anything to do with privacy.
    with_books: Mutex<BTreeSet<String>>,
    pub(crate) promises: Promises,
    pub(crate) members: Members,
    inbox: Inbox,
    is_stopping: AtomicBool,
}

#[derive(PartialEq)]
struct Known {
    uid: String,
    phase: Phase,
    parents: Vec<String>,
    /// The array that it is an element of.
    array: Option<String>,
    /// Whether time or a restart can give it work.
    is_open: bool,
    is_told_to_stop: bool,
    /// With `is_told_to_stop`, this says which of its pods go once it has ended.
    clean_pod_policy: String,
    is_private: bool,
    is_for_a_member: bool,
    home_of_copy: Option<String>,
    depends_on_credit: bool,
    bill: Option<Bill>,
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

impl Known {
    fn of(object: &Value, status: Status) -> Self {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        Self {
            uid: text(&metadata["uid"]),
            phase: status.phase,
            parents: Parent::all_of(spec).into_iter().map(|each| each.name).collect(),
            array: owning_task(object).map(|(name, _)| name.into()),
            is_open: spec.is_object()
                && (status.step != TaskStep::Done
                    || status.stopped_by.is_some()
                    || (spec["stop"] == true && spec["cleanPodPolicy"] == "None")
                    || !spec["ttlSecondsAfterFinished"].is_null()
                    || !metadata["deletionTimestamp"].is_null()),
            is_told_to_stop: spec["stop"] == true,
            clean_pod_policy: text(&spec["cleanPodPolicy"]),
            is_private: spec["privacy"][0].is_object(),
            is_for_a_member: spec["cluster"].is_string(),
            home_of_copy: members::home_of_copy(&status),
            depends_on_credit: status.waits_for == Some(Funds::Credit)
                || (status.account.is_some() && status.placed_at.is_none()),
            bill: Bill::of(object, status),
        }
    }

    /// All that its followers depend on.
    fn lead(&self) -> (&str, bool, Phase) {
        (&self.uid, self.is_told_to_stop, self.phase)
    }
}

impl Controller {
    /// Those that a back end must tell of.
    pub const KINDS: [Kind; 7] = [
        Kind::Task,
        Kind::PyTorchJob,
        Kind::TfJob,
        Kind::PrivacyBudget,
        Kind::Accelerator,
        Kind::MemberCluster,
        Kind::LogRequest,
    ];

    pub fn new(mut settings: Settings, retention: Retention) -> Self {
        // A daemon makes one controller, so these names are kept only once.
        let job_kind = |own: &WorkloadKind| JobKind {
            title: own.title.clone(),
            kind: own.kind.clone(),
            resource: Resource(own.api_version.clone().leak(), own.plural.clone().leak()),
        };
        settings.workload_kinds = retention.kinds.iter().map(job_kind).collect();
        Self {
            settings,
            retention,
            work_queue: WorkQueue::default(),
            log_queue: WorkQueue::default(),
            log_pace: Default::default(),
            tasks: Mutex::default(),
            with_books: Mutex::default(),
            promises: Promises::default(),
            members: Members::default(),
            inbox: Inbox::default(),
            is_stopping: AtomicBool::new(false),
        }
    }

    /// Tells of an object as it is now, or with `None` that it is gone.
    pub fn changed(&self, kind: Kind, namespace: &str, name: &str, object: Option<&Value>) {
        let key = (namespace.to_owned(), name.to_owned());
        match kind {
            Kind::Task | Kind::PyTorchJob | Kind::TfJob => {
                self.inbox.put(
                    kind.name(),
                    &key,
                    object.and_then(|object| {
                        Sighting::of(kind, object, &self.retention, &self.settings.keys)
                    }),
                );
                (kind == Kind::Task).then(|| self.task_changed(key, object));
            }
            Kind::PrivacyBudget => self.open_books(namespace),
            Kind::Accelerator => self.plan("", WorkItem::Stock, GATHER),
            Kind::MemberCluster => {
                self.members.set(name, object);
                object.is_none().then(|| self.wake(|known| known.is_for_a_member));
            }
            Kind::LogRequest => self.log_queue.add((key.0, WorkItem::Log(key.1)), Duration::ZERO),
            _ => {}
        }
    }

    /// The same for a workload of another kind. It is `None` too for one that has no history.
    pub fn workload_changed(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        seen: Option<Sighting>,
    ) {
        self.inbox.put(kind, &(namespace.to_owned(), name.to_owned()), seen);
    }

    fn plan(&self, namespace: &str, item: WorkItem, delay: Duration) {
        self.work_queue.add((namespace.into(), item), delay);
    }

    fn look_at(&self, (namespace, name): &Name) {
        self.plan(namespace, WorkItem::Task(name.clone()), Duration::ZERO);
    }

    fn wake(&self, is_concerned: impl Fn(&Known) -> bool) {
        let tasks = self.tasks.lock();
        tasks
            .iter()
            .filter(|(_, known)| known.is_open && is_concerned(known))
            .for_each(|(name, _)| self.look_at(name));
    }

    fn open_books(&self, namespace: &str) {
        self.with_books.lock().insert(namespace.into());
        self.plan(namespace, WorkItem::Books, GATHER);
    }

    fn task_changed(&self, key: Name, object: Option<&Value>) {
        let status = object.map(Status::of);
        match &status {
            None => self.promises.forget(&key),
            Some(own)
                if own.placed_at.is_some()
                    || own.phase != Phase::Queued
                    || own.waits_for.is_some() =>
            {
                self.promises.note_placed(&key)
            }
            Some(_) => {}
        }
        let (new, mut tasks) = (
            object.zip(status).map(|(object, status)| Known::of(object, status)),
            self.tasks.lock(),
        );
        let old = tasks.remove(&key);
        let both = || old.iter().chain(&new);
        if both().any(|known| known.is_private) {
            self.open_books(&key.0);
        }
        if old.as_ref().map(|own| &own.bill) != new.as_ref().map(|own| &own.bill) {
            both()
                .flat_map(|known| &known.bill)
                .for_each(|bill| self.plan("", WorkItem::Meter(bill.account.clone()), GATHER));
        }
        let has_new_policy = |new: &Known| {
            old.as_ref().is_some_and(|old| old.clean_pod_policy != new.clean_pod_policy)
        };
        if new.as_ref().is_some_and(|new| new.is_open || has_new_policy(new)) {
            self.look_at(&key);
        }
        for array in both().flat_map(|known| &known.array) {
            self.plan(&key.0, WorkItem::Task(array.clone()), GATHER);
        }
        let concerns_followers = old.as_ref().map(Known::lead) != new.as_ref().map(Known::lead);
        tasks.extend(new.map(|known| (key.clone(), known)));
        if concerns_followers {
            self.wake_followers(&tasks, &key);
        }
    }

    fn wake_followers(&self, tasks: &BTreeMap<Name, Known>, (namespace, name): &Name) {
        let near = tasks
            .range((namespace.clone(), String::new())..)
            .take_while(|(key, _)| key.0 == *namespace);
        let following = Vec::from_iter(near.flat_map(|(key, known)| {
            known.parents.iter().map(move |parent| (parent, key, known.is_open))
        }));
        let (mut open, mut reached) = (vec![name], BTreeSet::new());
        while let Some(leader) = open.pop() {
            for (_, key, is_open) in following
                .iter()
                .filter(|(after, key, _)| *after == leader && reached.insert(&key.1))
            {
                open.push(&key.1);
                is_open.then(|| self.look_at(key));
            }
        }
    }

    /// Of the Task of this uid, as the back end last told of it.
    pub(crate) fn phase_seen(&self, namespace: &str, name: &str, uid: &str) -> Option<Phase> {
        let tasks = self.tasks.lock();
        let known = tasks.get(&(namespace.into(), name.into()))?;
        (known.uid == uid).then_some(known.phase)
    }

    /// Tells that a pod of this Task has changed or gone.
    pub fn pod_changed(&self, namespace: &str, task: &str) {
        self.plan(namespace, WorkItem::Task(task.into()), GATHER);
        let is_private =
            self.tasks.lock().get(&(namespace.into(), task.into())).map(|known| known.is_private);
        // The pod may be that of an earlier Task of the same name.
        if is_private == Some(true) || self.with_books.lock().contains(namespace) {
            self.plan(
                namespace,
                WorkItem::Books,
                if is_private == Some(false) { RETRY } else { GATHER },
            );
        }
    }

    /// Until [`Self::stop`].
    pub fn run(&self, backend: &dyn TaskBackend) {
        std::thread::scope(|scope| {
            for (queue, workers) in [(&self.work_queue, WORKERS), (&self.log_queue, LOG_WORKERS)] {
                for _ in 0..workers {
                    scope.spawn(|| self.work(queue, backend));
                }
            }
            scope.spawn(|| self.keep_watch(backend));
            let _guard = AbortOnPanic;
            let mut recorder = Recorder::new(backend, &self.settings, &self.inbox);
            while !self.is_stopping.load(Ordering::Relaxed) {
                recorder.take_turn(backend.term());
                self.inbox.wait();
            }
        });
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.work_queue.close();
        self.log_queue.close();
        self.inbox.wake();
    }

    /// For what no event tells of: a new term, other tenants, and the members.
    fn keep_watch(&self, backend: &dyn TaskBackend) {
        let (_guard, mut led, mut tenants) = (AbortOnPanic, None, Arc::default());
        std::thread::scope(|scope| {
            while !self.is_stopping.load(Ordering::Relaxed) {
                let (term, now) =
                    (backend.term(), backend.look(|scheduler| scheduler.tenants().clone()));
                if std::mem::replace(&mut led, term) != term && term.is_some() {
                    self.members.forget_what_was_seen();
                    self.wake(|_| true);
                    for item in [WorkItem::Ledgers, WorkItem::Stock] {
                        self.plan("", item, Duration::ZERO);
                    }
                }
                if !Arc::ptr_eq(&std::mem::replace(&mut tenants, now), &tenants) {
                    self.wake(|known| known.depends_on_credit);
                }
                for name in term.iter().flat_map(|_| self.members.take_due()) {
                    scope.spawn(move || self.poll(backend, &name));
                }
                std::thread::sleep(TICK);
            }
        });
    }

    fn poll(&self, backend: &dyn TaskBackend, member: &str) {
        let _guard = AbortOnPanic;
        let is_kept = |name: &Name, uid: &str| {
            self.tasks.lock().get(name).is_some_and(|known| {
                known.home_of_copy.as_deref() == Some(member) && known.uid == uid
            })
        };
        if let Some(news) = self.members.poll(backend, member, &is_kept) {
            for name in &news.tasks {
                self.look_at(name);
            }
            news.has_come_or_gone.then(|| self.wake(|known| known.is_for_a_member));
        }
    }

    fn work(&self, queue: &WorkQueue, backend: &dyn TaskBackend) {
        let _guard = AbortOnPanic;
        while let Some(key) = queue.take() {
            let again = match backend.term().map_or(Ok(None), |_| self.carry_out(backend, &key)) {
                Ok(due) => due.map(|at| {
                    Duration::from_millis(at.ms_since(backend.now()).min(LONGEST_WAIT_MS))
                }),
                Err(BackendError::Conflict(_)) => Some(GATHER),
                Err(error) => {
                    tracing::warn!(namespace = key.0, item = ?key.1, "{error}");
                    Some(RETRY)
                }
            };
            queue.give_back(&key);
            if let Some(delay) = again {
                queue.add(key.clone(), delay);
            }
        }
    }

    /// Returns when to do it again even if nothing changes.
    fn carry_out(
        &self,
        backend: &dyn TaskBackend,
        (namespace, item): &Key,
    ) -> Result<Option<Time>, BackendError> {
        match item {
            WorkItem::Task(name) => advance(backend, self, namespace, name),
            WorkItem::Log(name) => {
                log_requests::answer(backend, &self.members, &self.log_pace, namespace, name)
            }
            WorkItem::Books => budget_controller::balance(backend, namespace).map(|balanced| {
                for name in balanced.to_wake {
                    self.look_at(&(namespace.clone(), name));
                }
                balanced.due
            }),
            WorkItem::Meter(tenant) => self.read_meter(backend, tenant),
            WorkItem::Stock => {
                Ok(stock::publish(backend)?.then(|| backend.now().plus(BETWEEN_STOCKTAKINGS_MS)))
            }
            WorkItem::Ledgers => {
                let names = |kind: Kind| {
                    Ok::<_, BackendError>(
                        backend
                            .list(kind.into(), "", None)?
                            .into_iter()
                            .map(|each| text(&each["metadata"]["name"])),
                    )
                };
                let known = Vec::from_iter(self.with_books.lock().iter().cloned());
                names(Kind::PrivacyLedger)?
                    .chain(known)
                    .for_each(|namespace| self.open_books(&namespace));
                let billed = BTreeSet::from_iter(
                    self.tasks
                        .lock()
                        .values()
                        .filter_map(|known| Some(known.bill.as_ref()?.account.clone())),
                );
                names(Kind::CreditLedger)?
                    .chain(billed)
                    .for_each(|tenant| self.plan("", WorkItem::Meter(tenant), Duration::ZERO));
                Ok(None)
            }
        }
    }

    fn read_meter(
        &self,
        backend: &dyn TaskBackend,
        tenant: &str,
    ) -> Result<Option<Time>, BackendError> {
        let own = |known: &Known| {
            let bill = known.bill.clone().filter(|bill| bill.account == tenant)?;
            Some((bill.key.clone(), bill))
        };
        let bills = self.tasks.lock().values().filter_map(own).collect();
        let reading = meter::read(backend, tenant, &bills)?;
        let credit = backend
            .look(|scheduler| scheduler.tenants().iter().find(|each| each.name == tenant)?.credit);
        let [was_empty, is_empty] =
            reading.spent.map(|spent| credit.is_some_and(|credit| spent >= credit));
        (was_empty != is_empty).then(|| self.wake(|known| known.depends_on_credit));
        Ok(reading.is_running.then(|| backend.now().plus(meter::PERIOD_MS)))
    }
}
