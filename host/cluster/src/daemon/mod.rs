//! The cluster daemon: watches feed one locked state, a thread decides, and tasks carry it out.
//!
//! The lock is held only for work in memory, never across a call to the API server.

mod admission;
mod audit;
mod billing;
mod bind;
mod binder;
mod caller;
mod claims;
mod data_source;
mod devices;
mod estimates;
mod events;
mod evictor;
mod facts;
mod held;
mod http;
mod job_tracking;
mod kinds;
mod lease;
mod log_keeper;
mod metrics;
mod moves;
mod newer;
mod nodes;
mod observer;
mod overrides;
mod pod_groups;
mod pods;
mod policies;
mod policy_record;
mod policy_status;
mod provisioning;
mod relay;
mod reporter;
mod requesters;
mod reservations;
mod resize;
mod scheduling;
mod shares;
mod task_backend;
mod tasks;
mod tenant_metrics;
mod tenants;
mod tracked;
mod turns;
mod unused_plugins;
mod update;
mod usage;
mod watch;
mod watch_health;
mod watched;
mod webhook;
mod workloads;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::{Change, Consolidation, Labels, Preemption, Settings};
use berth_objects::{DaemonSets, Limits};
use berth_policy::{Loader, Scheduler};
use berth_policy_kinds::usage::{History, Retention};
use berth_policy_kinds::{Exceptions, Overrides};
use berth_tasks::Controller;
use berth_workloads::WorkloadKinds;
use parking_lot::{Condvar, Mutex};
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};

use self::lease::Term;
use self::log_keeper::LogKeeper;
use self::metrics::Metrics;
use self::turns::Turns;
use crate::api::Api;
use crate::prometheus::Prometheus;
use crate::{Access, Observations, PrometheusConfig};

pub use self::billing::BillingConfig;
pub(crate) use self::held::Marks;
pub use self::resize::ResizeConfig;
pub use self::shares::GpuShareConfig;
pub(crate) use self::webhook::{Greeting, PROBE_LABEL};
pub use self::webhook::{WebhookAddress, WebhookConfig, tls_provider};

const CONCURRENT_BINDS: usize = 32;
/// For pods whose bind has failed, which must not hold up the others.
const CONCURRENT_RETRIES: usize = 8;
/// For conditions, and as many again for events. Neither may crowd out binds or the other.
const CONCURRENT_REPORTS: usize = 8;
const CONCURRENT_REVIEWS: usize = 64;
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(10);

pub struct Config {
    pub access: Access,
    pub scheduler_name: String,
    /// With every name that berth answers to.
    pub workload_kinds: WorkloadKinds,
    pub system_namespace: String,
    pub lease_duration: Duration,
    /// By which other replicas reach this one, if it listens on every address.
    pub own_ip: Option<std::net::IpAddr>,
    /// Compare with other schedulers, and write nothing.
    pub observe: bool,
    /// For the journal. It may be lost.
    pub data_dir: PathBuf,
    /// 0 for none.
    pub journal_bytes: usize,
    pub webhook: Option<WebhookConfig>,
    /// Admission leaves their objects alone.
    pub exempt_namespaces: Vec<String>,
    /// `None` if it audits nothing.
    pub audit_interval: Option<Duration>,
    pub resize: ResizeConfig,
    pub gpu_shares: GpuShareConfig,
    pub prometheus: Option<PrometheusConfig>,
    pub retention: Retention,
    pub billing: BillingConfig,
    pub settings: Settings,
    /// Take every PodGroup without pods as berth's.
    pub owns_pod_groups: bool,
    /// Of the ProvisioningRequests for gangs. `None` if it makes none.
    pub provisioning_class: Option<String>,
    /// `None` if it neither launches Tasks nor keeps a history.
    pub tasks: Option<berth_tasks::history::Settings>,
    /// `None` if the logs of Tasks go with their pods.
    pub log_store: Option<berth_logs::LogStore>,
}

struct Shared {
    config: Config,
    api: Api,
    identity: String,
    relay: relay::Relay,
    loader: Loader,
    metrics: Metrics,
    state: Mutex<State>,
    /// Wakes the scheduling thread.
    changed: Condvar,
    policies_changed: Notify,
    workloads_awaited: Notify,
    nodes_wanted: Notify,
    /// The number of the latest term of leadership. Each makes the pods and their claims be listed anew.
    terms: tokio::sync::watch::Sender<u64>,
    /// The version of the latest ResourceClaim that the watch has shown.
    claims_seen: tokio::sync::watch::Sender<u64>,
    /// Each bind holds a clone until it is first sent.
    unsent: Arc<()>,
    /// Tells the connections of the webhooks to close, which they do once they have answered.
    closing: tokio::sync::watch::Sender<()>,
    binds: Semaphore,
    retries: Semaphore,
    conditions: Turns,
    events: Turns,
    reviews: Turns,
    /// One at a time, since each takes a core.
    dry_runs: Turns,
    stored_places: moves::Stored,
    prometheus: Option<Prometheus>,
    requesters: requesters::Requesters,
    tasks: Option<Controller>,
    log_keeper: Option<Arc<LogKeeper>>,
    /// Taken after `state`.
    backlog: Mutex<usage::Backlog>,
}

struct State {
    scheduler: Scheduler,
    nodes: BTreeMap<String, nodes::KnownNode>,
    /// By uid.
    pods: HashMap<String, Box<tracked::Tracked>>,
    /// The uids of the bound and assumed pods by node, whether or not that node is known.
    bound: HashMap<String, BTreeSet<String>>,
    daemon_sets: DaemonSets,
    devices: devices::Devices,
    shares: shares::Shares,
    billing: billing::Billing,
    policies: BTreeMap<String, policy_record::PolicyRecord>,
    overrides: Overrides,
    exceptions: Exceptions,
    findings: Arc<audit::Findings>,
    /// By namespace.
    namespace_annotations: BTreeMap<String, Labels>,
    /// By name, as they are stored.
    tenants: BTreeMap<String, serde_json::Value>,
    /// Those that the API server was last told of. `None` where berth registers no webhook.
    tenants_in_force: Option<Arc<berth_policy_kinds::Tenants>>,
    reservations: reservations::Reservations,
    moves: moves::Moves,
    pod_groups: pod_groups::PodGroups,
    workloads: workloads::Workloads,
    provisioning: provisioning::Provisioning,
    network: nodes::Network,
    jobs: tasks::Jobs,
    /// For each member that has ended, the gang that it names and whether it succeeded, by uid.
    ended: HashMap<String, (Option<String>, bool)>,
    limits: Limits,
    usage: History,
    /// PEM, by which the API server is to trust the webhook.
    trusted_roots: String,
    /// Of the one that is served.
    certificate_expires: Option<jiff::Timestamp>,
    /// The watches that have not finished their first list, and whatever else a start waits for.
    unsynced: BTreeSet<&'static str>,
    /// Whether the watches have synced and the first policies have loaded. It stays true.
    ready: bool,
    watch_health: watch_health::WatchHealth,
    term: Option<Term>,
    /// The term in which the pods were last listed.
    listed_in_term: u64,
    observations: Option<Observations>,
    unsent_events: events::Backlog,
    /// Binds and reports that are under way.
    busy: usize,
    stopping: bool,
}

impl AsMut<Scheduler> for State {
    fn as_mut(&mut self) -> &mut Scheduler {
        &mut self.scheduler
    }
}

impl State {
    /// The term in which this replica may act now.
    ///
    /// A standby's watch can lag behind the last leader's binds, so a new leader first lists the
    /// pods again.
    fn acting_term(&self) -> Option<u64> {
        let term = self.term.filter(|term| Instant::now() < term.valid_until)?;
        (self.ready && self.listed_in_term == term.number).then_some(term.number)
    }
}

impl Shared {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_one();
        result
    }

    /// Runs a write that a clean shutdown waits for.
    fn spawn_write(
        self: &Arc<Self>,
        state: &mut State,
        write: impl Future<Output = ()> + Send + 'static,
    ) {
        state.busy += 1;
        let shared = self.clone();
        // The task below would store an unboxed future twice, and thousands of writes may wait.
        let write = Box::pin(write);
        tokio::spawn(async move {
            write.await;
            shared.state.lock().busy -= 1;
        });
    }
}

/// Serves until `stop` completes, then finishes its binds and hands the Lease on.
pub async fn run(
    config: Config,
    loader: Loader,
    listener: TcpListener,
    webhook_listener: Option<TcpListener>,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let awaited = [
        config.webhook.as_ref().map(|_| webhook::FIRST_CERTIFICATE),
        config.prometheus.as_ref().map(|_| usage::FIRST_PROBE),
        config.provisioning_class.as_ref().map(|_| provisioning::FIRST_LIST),
    ];
    let delay_ms = config.prometheus.as_ref().map_or(0, |each| each.delay.as_millis() as u64);
    let mut scheduler = Scheduler::new(0, Default::default());
    scheduler.apply(Change::Settings(if config.observe {
        Settings {
            preemption: Preemption::Off,
            hold_after_ms: u64::MAX,
            backfills: false,
            consolidation: Consolidation::Off,
            ..config.settings.clone()
        }
    } else {
        config.settings.clone()
    }));
    let state = State {
        scheduler,
        nodes: BTreeMap::new(),
        pods: HashMap::new(),
        bound: HashMap::new(),
        daemon_sets: DaemonSets::default(),
        devices: Default::default(),
        shares: Default::default(),
        billing: billing::Billing::new(config.billing.settings),
        policies: BTreeMap::new(),
        overrides: Overrides::new(&config.system_namespace),
        exceptions: Exceptions::new(),
        findings: Arc::default(),
        namespace_annotations: BTreeMap::new(),
        tenants: BTreeMap::new(),
        tenants_in_force: config
            .webhook
            .iter()
            .find_map(|each| each.address.as_ref())
            .map(|_| Arc::default()),
        reservations: Default::default(),
        moves: Default::default(),
        pod_groups: Default::default(),
        workloads: Default::default(),
        provisioning: Default::default(),
        network: Default::default(),
        jobs: Default::default(),
        ended: HashMap::new(),
        limits: Limits::default(),
        usage: History::new(config.retention.clone()),
        trusted_roots: String::new(),
        certificate_expires: None,
        unsynced: awaited.into_iter().flatten().collect(),
        ready: false,
        watch_health: Default::default(),
        term: None,
        listed_in_term: 0,
        observations: config.observe.then(|| Observations::create(&config.data_dir)).transpose()?,
        unsent_events: Default::default(),
        busy: 0,
        stopping: false,
    };
    let cores = std::thread::available_parallelism().map_or(2, usize::from);
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "berth".into());
    let tls_address = webhook_listener.as_ref().map(TcpListener::local_addr).transpose()?;
    let identity = format!("{host}_{}", uuid::Uuid::new_v4());
    let shared = Arc::new(Shared {
        api: Api::connect(&config.access).await.map_err(io::Error::other)?,
        relay: relay::Relay::new(
            identity.clone(),
            config.own_ip,
            listener.local_addr()?,
            tls_address,
        ),
        identity,
        loader: loader.pacing_teams(),
        metrics: Metrics::new(),
        state: Mutex::new(state),
        changed: Condvar::new(),
        policies_changed: Notify::new(),
        workloads_awaited: Notify::new(),
        nodes_wanted: Notify::new(),
        terms: tokio::sync::watch::Sender::new(0),
        claims_seen: tokio::sync::watch::Sender::new(0),
        unsent: Arc::default(),
        closing: tokio::sync::watch::Sender::new(()),
        binds: Semaphore::new(CONCURRENT_BINDS),
        retries: Semaphore::new(CONCURRENT_RETRIES),
        conditions: Turns::new(CONCURRENT_REPORTS, CONCURRENT_REPORTS),
        events: Turns::new(CONCURRENT_REPORTS, CONCURRENT_REPORTS),
        reviews: Turns::new(CONCURRENT_REVIEWS, cores.clamp(2, 8)),
        dry_runs: Turns::new(1, 1),
        stored_places: Default::default(),
        requesters: Default::default(),
        prometheus: config.prometheus.clone().map(Prometheus::new).transpose()?,
        tasks: config
            .tasks
            .clone()
            .map(|settings| Controller::new(settings, config.retention.clone())),
        log_keeper: config.log_store.clone().map(|store| Arc::new(LogKeeper::new(store))),
        backlog: Mutex::new(usage::Backlog::new(config.retention.period_ms, delay_ms)),
        config,
    });
    tracing::info!(address = %listener.local_addr()?, identity = shared.identity, "starting");
    kinds::start_all(&shared);
    tokio::spawn(newer::warn_of_the_server(shared.clone()));
    let scheduling = tokio::task::spawn_blocking({
        let shared = shared.clone();
        move || scheduling::run(&shared)
    });
    let launching = tasks::start(&shared);
    let anonymous = Api::anonymous(&shared.config.access).await.map_err(io::Error::other)?;
    let dashboard = berth_dashboard::router(data_source::authenticator(shared.clone(), anonymous))
        .layer(axum::middleware::from_fn_with_state(shared.clone(), relay::forward_to_leader));
    let router = http::api(&shared).merge(dashboard);
    let work = async {
        stop.await;
        tracing::info!("stopping");
        shared.change(|state| state.stopping = true);
        shared.tasks.iter().for_each(Controller::stop);
        shared.closing.send_replace(());
        let began = Instant::now();
        while shared.state.lock().busy > 0 && began.elapsed() < SHUTDOWN_PATIENCE {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        tokio::time::timeout(SHUTDOWN_PATIENCE / 5, policy_status::write_learned(&shared))
            .await
            .ok();
        // There may be no other replica that has seen the pods which have ended since the last write.
        tokio::time::timeout(SHUTDOWN_PATIENCE / 5, billing::write(&shared)).await.ok();
    };
    tokio::select! {
        () = work => {}
        // None of these ends by itself. If one does, a restart rebuilds everything.
        Err(error) = scheduling => return Err(io::Error::other(error)),
        Err(error) = launching => return Err(io::Error::other(error)),
        ended = axum::serve(listener, router.clone()).into_future() => ended?,
        ended = webhook::serve(&shared, webhook_listener, router.clone()) => ended?,
        () = usage::watch_prometheus(&shared) => {}
        () = usage::keep_profiles(&shared), if !shared.config.observe => {}
        () = tenants::write_statuses(&shared) => {}
        () = pod_groups::write_statuses(&shared) => {}
        () = workloads::ask_for_awaited(&shared) => {}
        () = provisioning::keep_requests(&shared), if shared.config.provisioning_class.is_some() => {}
        () = shares::keep_holders(&shared), if !shared.config.observe => {}
        () = shares::show_demand(&shared), if !shared.config.observe => {}
        () = billing::keep_books(&shared), if !shared.config.observe => {}
        () = estimates::keep_fresh(&shared), if !shared.config.observe => {}
        () = reservations::keep(&shared), if !shared.config.observe => {}
        () = moves::keep_places(&shared), if shared.config.settings.consolidation == Consolidation::On && !shared.config.observe => {}
        () = audit::run(&shared), if !shared.config.observe => {}
        () = resize::run(&shared), if !shared.config.observe => {}
        () = held::mark_nodes(&shared) => {}
        () = policies::run(&shared) => {}
        () = unused_plugins::collect(&shared), if !shared.config.observe => {}
        () = facts::keep_fresh(&shared) => {}
        () = nodes::keep_current(&shared) => {}
        () = lease::hold(&shared), if !shared.config.observe => {}
    }
    // The next leader need not wait for the last reviews.
    lease::release(&shared).await;
    tokio::time::timeout(SHUTDOWN_PATIENCE, shared.closing.closed()).await.ok();
    shared.state.lock().scheduler.record_in(None);
    Ok(())
}
