//! `berth serve`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_cluster::{
    Access, BasicAuth, BillingConfig, PrometheusConfig, WebhookAddress, WebhookConfig,
};
use berth_local::{Daemon, DataDir, Machine};
use berth_objects::check_label;
use berth_policy::Loader;
use berth_policy_kinds::usage::Retention;
use berth_server::Token;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::cli::{Local, Serve, Usage, Webhook};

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
    let Serve {
        listen,
        log_json,
        journal_size,
        local,
        cluster,
        webhook,
        resizing,
        gpu_shares,
        usage,
        accounting,
        tasks,
        kept_logs,
        sharing,
        inference,
        loading,
    } = arguments;
    ensure!(!(cluster.in_cluster && access.is_some()), "give either --kubeconfig or --in-cluster");
    let access = access.or(cluster.in_cluster.then_some(Access::InCluster));
    for (flag, is_given) in [
        ("--observe", cluster.observe),
        ("--webhook-listen", webhook.webhook_listen.is_some()),
        ("--logs-store", kept_logs.logs_store.is_some()),
        ("--prometheus-url", usage.prometheus_url.is_some()),
    ] {
        ensure!(access.is_some() || !is_given, "{flag} needs --kubeconfig or --in-cluster");
    }
    let mut exempt_namespaces =
        [vec!["kube-system".into(), system_namespace.clone()], webhook.exempt_namespaces.clone()]
            .concat();
    exempt_namespaces.sort();
    exempt_namespaces.dedup();
    webhook
        .exempt_namespaces
        .iter()
        .try_for_each(|name| check_label("--exempt-namespace", name))?;
    let workload_kinds = inference.kinds(&cluster.scheduler_name)?;
    let retention = Retention {
        labels: usage.usage_labels.clone(),
        kinds: workload_kinds.clone().into(),
        max_age_ms: usage.usage_max_age,
        period_ms: usage.usage_period,
    };
    let billing = berth_accounting::Settings {
        half_life_ms: sharing.fair_share_half_life,
        days_kept: accounting.bill_days,
    };
    ensure!(
        access.is_some() || listen.ip().is_loopback(),
        "the API runs commands as you, so it listens only on loopback; give --listen an address like 127.0.0.1:7070"
    );
    check_label("--scheduler-name", &cluster.scheduler_name)
        .and(check_label("--system-namespace", &system_namespace))?;

    // A log that cannot be written, as after its terminal closes, must not stop the daemon.
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    // berth reports a failed call itself, with what it was for.
    let quiet =
        Targets::new().with_default(LevelFilter::INFO).with_target("kube_client", LevelFilter::OFF);
    if log_json {
        log.json().flatten_event(true).finish().with(quiet).init()
    } else {
        log.finish().with(quiet).init()
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(async {
        let mut stop =
            StopSignals([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]);
        let (listener, loader) =
            (bind(listen, "--listen").await?, super::offline::loader(&loading, Some(&data_dir))?);
        let Some(access) = access else {
            let Local { cpus, memory, gpus, node_name, node_labels, orphan_timeout } = local;
            let config = berth_local::Config {
                data_dir,
                machine: Machine { name: node_name, cpus, memory, gpus, labels: node_labels },
                program: std::env::current_exe()?,
                orphan_seconds: orphan_timeout.div_ceil(1000),
                journal_bytes: journal_size.units() as usize,
                retention,
                // Nothing here would make a moved pod anew.
                settings: berth_engine::Settings {
                    consolidation: berth_engine::Consolidation::Off,
                    ..sharing.settings()
                },
                billing,
                billing_interval_ms: accounting.bill_interval,
                history: tasks.settings(),
                log_retention: kept_logs.retention(),
            };
            return serve_machine(config, loader, listener, stop).await;
        };
        std::fs::create_dir_all(data_dir.path())
            .with_context(|| format!("cannot make {}", data_dir.path().display()))?;
        let config = berth_cluster::Config {
            access,
            workload_kinds,
            scheduler_name: cluster.scheduler_name,
            system_namespace,
            lease_duration: Duration::from_millis(cluster.lease_duration),
            own_ip: cluster.own_ip,
            observe: cluster.observe,
            journal_bytes: if cluster.observe { 0 } else { journal_size.units() as usize },
            data_dir: data_dir.path().to_owned(),
            webhook: webhook_config(&webhook),
            exempt_namespaces,
            audit_interval: (webhook.audit_interval > 0)
                .then(|| Duration::from_millis(webhook.audit_interval)),
            resize: berth_cluster::ResizeConfig {
                pods_a_minute: resizing.resize_rate,
                interval_ms: resizing.resize_interval,
                threshold_percent: resizing.resize_threshold,
            },
            gpu_shares: berth_cluster::GpuShareConfig {
                has_holders: gpu_shares.share_gpus,
                variable: gpu_shares.gpu_variable,
                runtime_class: gpu_shares.gpu_runtime_class,
                cdi_kind: gpu_shares.gpu_cdi_kind,
                max_demand_pods: if gpu_shares.share_gpus { gpu_shares.gpu_demand_pods } else { 0 },
            },
            prometheus: prometheus_config(usage),
            retention,
            settings: sharing.settings(),
            billing: BillingConfig {
                settings: billing,
                interval: Duration::from_millis(accounting.bill_interval),
            },
            owns_pod_groups: cluster.own_pod_groups,
            provisioning_class: Some(cluster.provisioning_class)
                .filter(|class| !class.is_empty() && !cluster.observe),
            tasks: (tasks.are_enabled && !cluster.observe).then(|| tasks.settings()),
            log_store: kept_logs.store()?,
        };
        let webhook_listener = match webhook.webhook_listen {
            Some(address) => Some(bind(address, "--webhook-listen").await?),
            None => None,
        };
        Ok(berth_cluster::run(config, loader, listener, webhook_listener, stop.next()).await?)
    });
    runtime.shutdown_background();
    result
}

async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let advice = || format!("cannot listen on {address}; give {flag} another address or port");
    TcpListener::bind(address).await.with_context(advice)
}

fn webhook_config(flags: &Webhook) -> Option<WebhookConfig> {
    let service = flags.webhook_service.clone().map(WebhookAddress::Service);
    let address = flags.webhook_url.clone().map(WebhookAddress::Url).or(service);
    flags
        .webhook_listen
        .map(|_| WebhookConfig { address, cert_dir: flags.webhook_cert_dir.clone() })
}

fn prometheus_config(flags: Usage) -> Option<PrometheusConfig> {
    let account = flags.prometheus_username.zip(flags.prometheus_password_file);
    Some(PrometheusConfig {
        url: flags.prometheus_url?,
        token_file: flags.prometheus_token_file,
        basic_auth: account.map(|(username, password_file)| BasicAuth { username, password_file }),
        headers: flags.prometheus_headers,
        headers_file: flags.prometheus_headers_file,
        ca_file: flags.prometheus_ca_file,
        labels: flags.prometheus_labels,
        delay: Duration::from_millis(flags.prometheus_delay),
    })
}

async fn serve_machine(
    config: berth_local::Config,
    loader: Loader,
    listener: TcpListener,
    mut stop: StopSignals,
) -> Result<()> {
    let (address, data_dir) = (listener.local_addr()?, config.data_dir.clone());
    let daemon = Daemon::start(config, loader)
        .with_context(|| format!("cannot serve from {}", data_dir.path().display()))?;

    // The API goes on answering while the pods stop.
    let token = Token(data_dir.token()?.into());
    let dashboard = berth_dashboard::router(daemon.authenticator(token.clone()));
    let router = berth_server::router(daemon.backend(), token).merge(dashboard);
    let api = tokio::spawn(axum::serve(listener, router).into_future());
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
