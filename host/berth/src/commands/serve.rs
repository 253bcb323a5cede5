//! `berth serve`.

use anyhow::{Context, Result};
use berth_local::{Config, Daemon, DataDir, Machine};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Serve;

pub fn run(arguments: Serve, data_dir: DataDir) -> Result<()> {
    // A log that cannot be written, as after its terminal closes, must not stop the daemon.
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    log.log_internal_errors(false).init();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(serve(arguments, data_dir));
    runtime.shutdown_background();
    result
}

async fn serve(arguments: Serve, data_dir: DataDir) -> Result<()> {
    let Serve { listen, cpus, memory, gpus, node_name, node_labels, orphan_timeout, limits } =
        arguments;
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let address = listener.local_addr()?;
    let daemon = Daemon::start(Config {
        data_dir: data_dir.clone(),
        machine: Machine { name: node_name, cpus, memory, gpus, labels: node_labels },
        limits: limits.limits(),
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
    let mut asked_to_stop = async || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    tokio::select! {
        () = asked_to_stop() => {}
        ended = api => ended??,
    }
    tracing::info!("stopping the pods; signal again to leave them to stop by themselves");
    tokio::select! {
        stopped = tokio::task::spawn_blocking(|| daemon.shut_down()) => stopped?,
        () = asked_to_stop() => {}
    }
    Ok(())
}
