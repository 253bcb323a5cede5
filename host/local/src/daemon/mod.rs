//! The local daemon: one lock around its records and the engine, and the threads that act on them.
//!
//! The lock is never held while a plugin runs. Every change is written to the store before it is
//! made in memory, so nothing is acknowledged or launched that a restart would not find.
//! A deletion that the store cannot take is written to the pod's folder instead.

mod backend;
mod billing;
mod data_source;
mod disk;
mod estimates;
mod kept_logs;
mod knowledge;
mod launcher;
mod logs;
mod pods;
mod policies;
mod scheduling;
mod status;
mod task_backend;
mod tasks;
mod usage;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use berth_admission::{Admission, Notes, Requester, Setting};
use berth_dashboard::Authenticator;
use berth_engine::Change;
use berth_engine::Labels;
use berth_journal::Writer;
use berth_logs::LogStore;
use berth_objects::{
    DEFAULT_SYSTEM_NAMESPACE, Kind, Metadata, PriorityClasses, decode, parse_node,
};
use berth_policy::{Loader, PolicySet, Scheduler};
use berth_policy_kinds::usage::{History, Retention};
use berth_policy_kinds::{
    BookingPlan, Exceptions, Override, Overrides, PolicyException, Reservation, Tenant, Tenants,
    plan_bookings,
};
use berth_server::{ApiError, Backend, ObjectName, Token, local_user};
use parking_lot::{Condvar, Mutex};
use serde_json::Value;

use self::pods::{Deletion, PodRecord};
use self::policies::PolicyRecord;
use self::tasks::Tasks;
use crate::data_dir::{create_private, is_locked};
use crate::gpus::{self, Gpu};
use crate::run::PodFolder;
use crate::store::Store;
use crate::{DataDir, Machine};

const SETTINGS: [Kind; 7] = [
    Kind::Namespace,
    Kind::PriorityClass,
    Kind::Tenant,
    Kind::Reservation,
    Kind::ConfigMap,
    Kind::Override,
    Kind::PolicyException,
];

pub struct Config {
    pub data_dir: DataDir,
    pub machine: Machine,
    /// The berth binary, which also supervises pods.
    pub program: PathBuf,
    /// How long pods outlive a daemon that was killed.
    pub orphan_seconds: u64,
    /// 0 for none.
    pub journal_bytes: usize,
    pub retention: Retention,
    pub settings: berth_engine::Settings,
    pub billing: berth_accounting::Settings,
    /// How often the ledgers are written.
    pub billing_interval_ms: u64,
    pub history: berth_tasks::history::Settings,
    pub log_retention: berth_logs::Retention,
}

pub struct Daemon {
    shared: Arc<Shared>,
    threads: [JoinHandle<()>; 5],
    _claim: File,
}

struct Shared {
    config: Config,
    node: Value,
    loader: Loader,
    log_store: LogStore,
    state: Mutex<State>,
    /// Signalled whenever `state` may hold work for either thread.
    changed: Condvar,
}

struct State {
    data_dir: DataDir,
    store: Store,
    scheduler: Scheduler,
    /// Those that the node offers, in the order of the engine's indices.
    gpus: Vec<Gpu>,
    pods: BTreeMap<ObjectName, PodRecord>,
    policies: BTreeMap<ObjectName, PolicyRecord>,
    overrides: Overrides,
    exceptions: Exceptions,
    namespace_annotations: BTreeMap<String, Labels>,
    /// The engine's, without a pause.
    usual_settings: berth_engine::Settings,
    /// The objects of the [`SETTINGS`] kinds, as they were applied.
    settings: BTreeMap<ObjectName, Value>,
    priority_classes: PriorityClasses,
    usage: History,
    billing: billing::Billing,
    tasks: Tasks,
    shutting_down: bool,
}

impl Daemon {
    /// Returns with every stored policy loaded and every running pod counted.
    pub fn start(config: Config, loader: Loader) -> io::Result<Self> {
        let data_dir = &config.data_dir;
        let claim = data_dir.claim()?;
        create_private(&data_dir.kept_logs())?;
        let gpus = gpus::offered(config.machine.gpus);
        let node = config.machine.node(&gpus);
        let mut scheduler = Scheduler::new(0, Default::default());
        scheduler.apply(Change::Settings(config.settings.clone()));
        scheduler.apply(Change::Node(
            Metadata::of(&node).and(parse_node(&node)).map_err(io::Error::other)?,
        ));
        let mut state = State {
            data_dir: data_dir.clone(),
            store: Store::open(&data_dir.database())?,
            scheduler,
            gpus,
            pods: BTreeMap::new(),
            policies: BTreeMap::new(),
            overrides: Overrides::new(DEFAULT_SYSTEM_NAMESPACE),
            exceptions: Exceptions::new(),
            namespace_annotations: BTreeMap::new(),
            usual_settings: config.settings.clone(),
            settings: BTreeMap::new(),
            priority_classes: PriorityClasses::default(),
            usage: History::new(config.retention.clone()),
            billing: billing::Billing::new(config.billing, config.billing_interval_ms),
            tasks: Tasks::new(&config),
            shutting_down: false,
        };
        state.restore().map_err(io::Error::other)?;
        let shared = Arc::new(Shared {
            loader: loader.pacing_teams(),
            log_store: LogStore::in_folder(data_dir.kept_logs(), config.log_retention),
            state: Mutex::new(state),
            changed: Condvar::new(),
            config,
            node,
        });
        shared.reconcile_all().map_err(io::Error::other)?;
        let Config { data_dir, journal_bytes, .. } = &shared.config;
        shared.state.lock().scheduler.record_in(
            (*journal_bytes > 0).then(|| Writer::start(data_dir.journal(), *journal_bytes)),
        );
        launcher::remove_stray_folders(&shared)?;
        let spawn = |name: &str, work: fn(&Shared)| {
            let shared = shared.clone();
            thread::Builder::new().name(name.into()).spawn(move || work(&shared))
        };
        let threads = [
            spawn("scheduler", scheduling::run)?,
            spawn("launcher", launcher::run)?,
            spawn("tasks", task_backend::run)?,
            spawn("knowledge", knowledge::run)?,
            spawn("estimates", estimates::run)?,
        ];
        // A shutdown does not wait for a registry.
        spawn("plugins", policies::retry_and_collect)?;
        spawn("logs", kept_logs::prune_now_and_then)?;
        Ok(Self { shared, threads, _claim: claim })
    }

    pub fn backend(&self) -> Arc<dyn Backend> {
        self.shared.clone()
    }

    pub fn authenticator(&self, token: Token) -> Authenticator {
        let shared = self.shared.clone();
        Arc::new(move |given| {
            token.check(given)?;
            Ok(Box::new(data_source::LocalSource::new(shared.clone())))
        })
    }

    pub fn node(&self) -> &Value {
        &self.shared.node
    }

    /// Stops every pod gracefully, and returns when their processes are gone.
    pub fn shut_down(self) {
        self.shared.change(|state| {
            state.shutting_down = true;
            state.tasks.controller.stop();
        });
        for thread in self.threads {
            drop(thread.join());
        }
        let mut state = self.shared.state.lock();
        state.store_what_is_kept();
        state.keep_books();
        state.scheduler.record_in(None);
    }
}

impl Shared {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    fn admitting<T>(&self, dry_run: bool, work: impl FnOnce(&Admission) -> T) -> T {
        let policies = self.state.lock().scheduler.policies().clone();
        work(&Admission {
            policies: &policies,
            surroundings: self,
            requester: Requester::named(&local_user()),
            cluster: None,
            notes: Notes::Discarded,
            dry_run,
            time: crate::now(),
            seed: 0,
        })
    }

    fn folder(&self, uid: &str) -> PodFolder {
        self.config.data_dir.pod(uid)
    }
}

impl berth_admission::Daemon for Shared {
    fn keeps_a_journal(&self) -> bool {
        self.config.journal_bytes > 0
    }

    fn admitted(&self, policies: &PolicySet, case: Option<Vec<u8>>) {
        self.change(|state| state.scheduler.admitted(policies, case));
    }

    fn show(&self, look: &mut dyn FnMut(Setting)) {
        let state = self.state.lock();
        look(Setting {
            inventory: state.scheduler.engine().inventory(),
            tenants: state.scheduler.tenants(),
            limits: &Default::default(),
            usage: &state.usage,
            exceptions: &state.exceptions,
            namespace_annotations: &state.namespace_annotations,
        });
    }
}

impl AsMut<Scheduler> for State {
    fn as_mut(&mut self) -> &mut Scheduler {
        &mut self.scheduler
    }
}

impl State {
    fn restore(&mut self) -> Result<(), ApiError> {
        for kind in SETTINGS {
            for (name, object) in self.store.all(kind)? {
                self.set_setting(name, Some(object))?;
            }
        }
        for kind in [Kind::ClusterPolicy, Kind::Policy] {
            self.policies.extend(self.store.all(kind)?);
        }
        self.restore_usage()?;
        self.restore_ledgers()?;
        let mut pods = self.store.all::<PodRecord>(Kind::Pod)?;
        for (_, record) in &mut pods {
            if let Some(mark) = self.data_dir.pod(&record.uid).deletion_mark() {
                record.deletion = Some(Deletion::after(record.deletion, mark.grace_seconds));
            }
            if !record.has_ended()
                && let Some(binding) = &mut record.binding
            {
                binding.renumber_gpus(&self.gpus);
            }
        }
        // Pods that still run keep their room, whatever has become of the machine.
        let (running, idle): (Vec<_>, Vec<_>) = pods
            .into_iter()
            .partition(|(_, record)| is_locked(&self.data_dir.pod(&record.uid).lock()));
        running.into_iter().try_for_each(|(name, record)| self.track_pod(name, record))?;
        for (name, mut record) in idle {
            if !record.has_ended() && !self.still_fits(&record)? {
                record.binding = None;
            }
            self.track_pod(name, record)?;
        }
        self.restore_tasks()
    }

    /// Puts a setting into effect, or with `None` out of it.
    fn set_setting(&mut self, name: ObjectName, object: Option<Value>) -> Result<(), ApiError> {
        if name.kind == Kind::Namespace {
            let metadata = object.as_ref().map(Metadata::of).transpose()?;
            let (labels, annotations) = metadata.map(|own| (own.labels, own.annotations)).unzip();
            self.namespace_annotations.remove(&name.name);
            self.namespace_annotations.extend(annotations.map(|own| (name.name.clone(), own)));
            self.scheduler.apply(Change::Namespace(name.name.clone(), labels));
        } else if name.kind == Kind::Override {
            let key = format!("{}/{}", name.namespace, name.name);
            self.overrides.all.remove(&key);
            self.overrides
                .all
                .extend(object.as_ref().map(Override::parse).transpose()?.map(|own| (key, own)));
            self.scheduler.apply(Change::Settings(self.overrides.settings(&self.usual_settings)));
            self.take_out_disabled();
        } else if name.kind == Kind::PolicyException {
            let exception = object.as_ref().map(PolicyException::parse).transpose()?;
            self.exceptions.remove(&name.name);
            self.exceptions.extend(exception.map(|own| (name.name.clone(), own)));
        } else if name.kind == Kind::PriorityClass {
            let class = object.as_ref().map(decode).transpose()?;
            self.priority_classes.0.remove(&name.name);
            self.priority_classes.0.extend(class.map(|class| (name.name.clone(), class)));
        }
        self.settings.remove(&name);
        self.settings.extend(object.map(|object| (name.clone(), object)));
        if name.kind == Kind::ConfigMap {
            self.config_map_changed(name);
        }
        let tenants = self
            .settings
            .iter()
            .filter(|(name, _)| name.kind == Kind::Tenant)
            .map(|(_, object)| Tenant::read(object));
        self.scheduler.set_tenants(Tenants::new(tenants.collect::<Result<_, _>>()?));
        self.apply_past_use();
        self.scheduler.apply(Change::Bookings(self.booking_plan().bookings));
        Ok(())
    }

    fn reservations(&self) -> Vec<Reservation> {
        let stored = self.settings.iter().filter(|(name, _)| name.kind == Kind::Reservation);
        stored.filter_map(|(_, object)| Reservation::parse(object).ok()).collect()
    }

    fn booking_plan(&self) -> BookingPlan {
        plan_bookings(&self.reservations(), self.scheduler.engine(), crate::now())
    }

    fn warning_about(&self, new: &Reservation) -> Option<String> {
        new.warning_among(&self.reservations(), self.scheduler.engine(), crate::now())
    }
}
