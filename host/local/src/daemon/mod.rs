//! The local daemon: one lock around its records and the engine, and two threads that act on them.
//!
//! The lock is never held while a plugin runs. Every change is written to the store before it is
//! made in memory, so nothing is acknowledged or launched that a restart would not find.

mod backend;
mod launcher;
mod logs;
mod pods;
mod policies;
mod scheduling;
mod status;

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use berth_engine::Assignment;
use berth_objects::{Kind, Metadata, PriorityClasses, decode, parse_node};
use berth_policy::{Loader, Outcome, Scheduler};
use berth_sandbox::{Limits, Sandbox};
use berth_server::{ApiError, Backend, ObjectName};
use parking_lot::{Condvar, Mutex};
use serde_json::Value;

use self::pods::PodRecord;
use self::policies::PolicyRecord;
use crate::run::PodFolder;
use crate::store::Store;
use crate::{DataDir, Machine};

pub struct Config {
    pub data_dir: DataDir,
    pub machine: Machine,
    pub limits: Limits,
    /// The berth binary, which also compiles plugins and supervises pods.
    pub program: PathBuf,
    /// How long pods outlive a daemon that was killed.
    pub orphan_seconds: u64,
}

pub struct Daemon {
    shared: Arc<Shared>,
    threads: [JoinHandle<()>; 2],
    _claim: File,
}

struct Shared {
    config: Config,
    node: Value,
    loader: Loader,
    /// Held while a policy loads, so that loads end in the order they began. Taken before `state`.
    loading: Mutex<()>,
    state: Mutex<State>,
    /// Signalled whenever `state` may hold work for either thread.
    changed: Condvar,
}

struct State {
    store: Store,
    scheduler: Scheduler,
    pods: BTreeMap<ObjectName, PodRecord>,
    policies: BTreeMap<ObjectName, PolicyRecord>,
    /// Namespaces and priority classes, which have no status.
    settings: BTreeMap<ObjectName, Value>,
    priority_classes: PriorityClasses,
    /// What the observing plugins have yet to hear.
    outcomes: VecDeque<(Outcome, Assignment)>,
    shutting_down: bool,
}

impl Daemon {
    /// Returns with every stored policy loaded and every running pod counted.
    pub fn start(config: Config) -> io::Result<Self> {
        let data_dir = &config.data_dir;
        let claim = data_dir.claim()?;
        let sandbox =
            Sandbox::new(config.program.clone(), Some(&data_dir.cache()), config.limits.clone())?;
        let node = config.machine.node();
        let mut scheduler = Scheduler::new(0, Default::default(), Default::default());
        scheduler
            .engine
            .set_node(Metadata::of(&node).and(parse_node(&node)).map_err(io::Error::other)?);
        let mut state = State {
            store: Store::open(&data_dir.database())?,
            scheduler,
            pods: BTreeMap::new(),
            policies: BTreeMap::new(),
            settings: BTreeMap::new(),
            priority_classes: PriorityClasses::default(),
            outcomes: VecDeque::new(),
            shutting_down: false,
        };
        state.restore().map_err(io::Error::other)?;
        let shared = Arc::new(Shared {
            loader: Loader::new(sandbox, Some(data_dir.plugins())),
            loading: Mutex::default(),
            state: Mutex::new(state),
            changed: Condvar::new(),
            config,
            node,
        });
        shared.restore_policies().map_err(io::Error::other)?;
        launcher::remove_stray_folders(&shared)?;
        let spawn = |name: &str, work: fn(&Shared)| {
            let shared = shared.clone();
            thread::Builder::new().name(name.into()).spawn(move || work(&shared))
        };
        let threads = [spawn("scheduler", scheduling::run)?, spawn("launcher", launcher::run)?];
        Ok(Self { shared, threads, _claim: claim })
    }

    pub fn backend(&self) -> Arc<dyn Backend> {
        self.shared.clone()
    }

    pub fn node(&self) -> &Value {
        &self.shared.node
    }

    /// Stops every pod gracefully, and returns when their processes are gone.
    pub fn shut_down(self) {
        self.shared.change(|state| state.shutting_down = true);
        self.threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl Shared {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    fn folder(&self, uid: &str) -> PodFolder {
        PodFolder(self.config.data_dir.pods().join(uid))
    }
}

impl State {
    fn restore(&mut self) -> Result<(), ApiError> {
        for kind in [Kind::Namespace, Kind::PriorityClass] {
            for (name, object) in self.store.all(kind)? {
                self.set_setting(name, Some(object))?;
            }
        }
        for kind in [Kind::ClusterPolicy, Kind::Policy] {
            self.policies.extend(self.store.all(kind)?);
        }
        for (name, record) in self.store.all(Kind::Pod)? {
            self.track_pod(name, record)?;
        }
        Ok(())
    }

    /// Puts a namespace or a priority class into effect, or with `None` out of it.
    fn set_setting(&mut self, name: ObjectName, object: Option<Value>) -> Result<(), ApiError> {
        fn set<V>(map: &mut BTreeMap<String, V>, key: &str, value: Option<V>) {
            map.remove(key);
            map.extend(value.map(|value| (key.to_owned(), value)));
        }
        if name.kind == Kind::Namespace {
            let labels =
                object.as_ref().map(Metadata::of).transpose()?.map(|metadata| metadata.labels);
            self.scheduler
                .change_namespaces(|namespaces| set(&mut namespaces.0, &name.name, labels));
        } else {
            set(&mut self.priority_classes.0, &name.name, object.as_ref().map(decode).transpose()?);
        }
        self.settings.remove(&name);
        self.settings.extend(object.map(|object| (name, object)));
        Ok(())
    }
}
