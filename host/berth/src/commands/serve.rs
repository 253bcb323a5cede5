//! `berth serve`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_cluster::Access;
use berth_local::{Daemon, DataDir, Machine};
use berth_objects::check_label;
use berth_sandbox::{Limits, Sandbox};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::cli::{Local, Serve};

struct StopSignals([Signal; 2]);

impl StopSignals {
    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

pub fn run(
    arguments: Serve,
    data_dir: DataDir,
    access: Option<Access>,
    system_namespace: String,
) -> Result<()> {
    let Serve { listen, log_json, local, cluster, limits } = arguments;
    ensure!(!(cluster.in_cluster && access.is_some()), "give either --kubeconfig or --in-cluster");
    let access = access.or(cluster.in_cluster.then_some(Access::InCluster));
    ensure!(access.is_some() || !cluster.observe, "--observe needs --kubeconfig or --in-cluster");
    ensure!(
        access.is_some() || listen.ip().is_loopback(),
        "the API runs commands as you, so it listens only on loopback"
    );
    check_label("--scheduler-name", &cluster.scheduler_name)
        .and(check_label("--system-namespace", &system_namespace))?;

    // A log that cannot be written, as after its terminal closes, must not stop the daemon.
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    if log_json {
        log.json().flatten_event(true).init()
    } else {
        log.init()
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(async {
        let mut stop =
            StopSignals([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]);
        let listener = TcpListener::bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen}"))?;
        let Some(access) = access else {
            return serve_machine(local, limits.limits(), data_dir, listener, stop).await;
        };
        std::fs::create_dir_all(data_dir.path())
            .with_context(|| format!("cannot make {}", data_dir.path().display()))?;
        let sandbox =
            Sandbox::new(std::env::current_exe()?, Some(&data_dir.cache()), limits.limits())?;
        let config = berth_cluster::Config {
            access,
            scheduler_name: cluster.scheduler_name,
            system_namespace,
            lease_duration: Duration::from_secs(cluster.lease_duration.into()),
            observe: cluster.observe,
            data_dir: data_dir.path().to_owned(),
            plugins: data_dir.plugins(),
        };
        Ok(berth_cluster::run(config, sandbox, listener, stop.next()).await?)
    });
    runtime.shutdown_background();
    result
}

async fn serve_machine(
    local: Local,
    limits: Limits,
    data_dir: DataDir,
    listener: TcpListener,
    mut stop: StopSignals,
) -> Result<()> {
    let Local { cpus, memory, gpus, node_name, node_labels, orphan_timeout } = local;
    let address = listener.local_addr()?;
    let daemon = Daemon::start(berth_local::Config {
        data_dir: data_dir.clone(),
        machine: Machine { name: node_name, cpus, memory, gpus, labels: node_labels },
        limits,
        program: std::env::current_exe()?,
        orphan_seconds: orphan_timeout,
    })
    .with_context(|| format!("cannot serve from {}", data_dir.path().display()))?;

    // The API goes on answering while the pods stop.
    let api = tokio::spawn(berth_server::serve(listener, daemon.backend(), data_dir.token()?));
    data_dir.publish(address)?;
    let node = daemon.node();
    tracing::info!(
        %address,
        data_dir = %data_dir.path().display(),
        node = %node["metadata"]["name"],
        allocatable = %node["status"]["allocatable"],
        "ready"
    );
    tokio::select! {
        () = stop.next() => {}
        ended = api => ended??,
    }
    tracing::info!("stopping the pods; signal again to leave them to stop by themselves");
    tokio::select! {
        stopped = tokio::task::spawn_blocking(|| daemon.shut_down()) => stopped?,
        () = stop.next() => {}
    }
    Ok(())
}
