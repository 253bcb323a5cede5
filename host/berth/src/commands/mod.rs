//! One module for each group of commands.

mod admit;
mod audit;
mod catalogue;
mod change;
mod compare;
mod doctor;
mod follow;
mod history;
mod hold_gpu;
mod import;
mod inspect;
mod interactive;
mod jobs;
mod logs;
mod offline;
mod overview;
mod plugin;
mod queue;
mod recommendations;
mod replay;
mod results;
mod rollout;
mod run;
mod serve;
mod simulate;
mod size;
mod snapshot;
mod steer;
mod targets;
mod uninstall;
mod usage;
mod wait;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use berth_cluster::{Access, ClusterRemote};
use berth_local::DataDir;
use berth_objects::DEFAULT_SYSTEM_NAMESPACE;
use berth_server::Remote;
use berth_server::pod_access::PodAccess;
use clap::CommandFactory;

pub use self::overview::{Account, Cluster};
use self::steer::Order;
use crate::cli::{Cli, Command, SCHEDULER_NAME};
use crate::output;

const OF_A_REPLICA: &str = "each replica has a journal of its own; fetch the leader's with `kubectl exec POD -- berth journal > journal.db`, and name that file";

pub fn run(
    Cli { command, data_dir, namespace, kubeconfig, system_namespace }: Cli,
) -> Result<ExitCode> {
    let folder =
        || data_dir.clone().or_else(default_data_dir).and_then(|path| DataDir::new(&path).ok());
    let required = || folder().context("there is no home folder; name one with --data-dir");
    let access = kubeconfig.map(Access::Kubeconfig);
    let cluster =
        || access.as_ref().map(|own| ClusterRemote::connect(own, &system_namespace)).transpose();
    let client = || -> Result<Box<dyn Remote>> {
        Ok(match cluster()? {
            Some(cluster) => Box::new(cluster),
            None => Box::new(required()?.connect()?),
        })
    };
    let pods = || -> Result<Arc<dyn PodAccess>> {
        Ok(match cluster()? {
            Some(cluster) => Arc::new(cluster),
            None => Arc::new(required()?),
        })
    };
    let link = follow::Link { client: &client, pods: &pods, is_cluster: access.is_some() };
    let own_namespace = if access.is_some() { &system_namespace } else { DEFAULT_SYSTEM_NAMESPACE };
    let operator = || -> Result<rollout::Operator> {
        Ok(rollout::Operator {
            client: client()?,
            system_namespace: own_namespace.into(),
            namespace: namespace.namespace.clone(),
        })
    };
    match command {
        Command::Run(arguments) => return run::run(*arguments, &namespace, &link),
        Command::Wait(arguments) => return wait::run(&arguments, &namespace, &link),
        Command::Results(arguments) => results::run(&arguments, &namespace, &*client()?)?,
        Command::Exec(arguments) => return interactive::exec(arguments, &namespace, &link),
        Command::PortForward(arguments) => {
            interactive::port_forward(&arguments, &namespace, &link)?
        }
        Command::Stop(jobs) => return steer::run(&jobs, Order::Stop, &namespace, &*client()?),
        Command::Suspend(jobs) => {
            return steer::run(&jobs, Order::Suspend, &namespace, &*client()?);
        }
        Command::Resume(jobs) => return steer::run(&jobs, Order::Resume, &namespace, &*client()?),
        Command::History(query) => history::run(&query, &namespace, &*client()?)?,
        Command::Usage(bill) => {
            ensure!(namespace.namespace.is_none(), "the bill is not by namespace; use --tenant");
            usage::run(&bill, &*client()?)?
        }
        Command::Import(arguments) => import::run(&arguments)?,
        Command::Catalogue(arguments) => catalogue::run(arguments, namespace.name(), &*client()?)?,
        Command::Admit(arguments) => return admit::run(&arguments, folder()),
        Command::Audit(arguments) => {
            let live = cluster()?.map(|cluster| {
                Ok::<_, anyhow::Error>(audit::Live { cluster, operator: operator()? })
            });
            return audit::run(
                &arguments,
                live.transpose()?,
                namespace.namespace.as_deref(),
                &system_namespace,
                folder(),
            );
        }
        Command::Apply(arguments) => return change::apply(&arguments, &namespace, client),
        Command::Delete(arguments) => return change::delete(&arguments, &namespace, &*client()?),
        Command::Simulate(arguments) => return simulate::run(&arguments, folder()),
        Command::Replay(arguments) => {
            ensure!(access.is_none() || arguments.journal.is_some(), "{OF_A_REPLICA}");
            return replay::run(&arguments, folder());
        }
        Command::Journal => {
            ensure!(access.is_none(), "{OF_A_REPLICA}");
            replay::export(&required()?)?;
        }
        Command::Snapshot { folder, inference } => {
            snapshot::run(folder.as_deref(), &inference.kinds(SCHEDULER_NAME)?, &operator()?)?
        }
        Command::Rollout(command) => operator()?.rollout(command)?,
        Command::Policy(command) => operator()?.switch(command)?,
        Command::Pause(arguments) => operator()?.pause(arguments)?,
        Command::Unpause { preemption } => operator()?.unpause(preemption)?,
        Command::Serve(arguments) => serve::run(*arguments, required()?, access, system_namespace)?,
        Command::Size(arguments) => size::run(&arguments, folder())?,
        Command::Dashboard => {
            ensure!(
                access.is_none(),
                "open the --listen address of `berth serve`; with the chart, run `kubectl port-forward -n {system_namespace} service/berth 8080` and open http://localhost:8080"
            );
            output::print(&[required()?.connect()?.dashboard_link()])?;
        }
        Command::Doctor(arguments) => {
            return doctor::run(&arguments, own_namespace, cluster()?, client);
        }
        Command::Uninstall(arguments) => {
            uninstall::run(&arguments, &cluster()?.context("name the cluster with --kubeconfig")?)?
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "berth", &mut script);
            output::write(&String::from_utf8(script)?)?;
        }
        Command::Crds => output::write(&serde_saphyr::to_string_multiple(&berth_cluster::crds())?)?,
        Command::Observations(output) => {
            access.is_some().then(|| {
                output::warn("observations are read from the data folder, and not from the cluster; --data-dir must be that of `berth serve --observe`")
            });
            inspect::observations(output.format, &required()?)?
        }
        Command::Get(arguments) => inspect::get(&arguments, &namespace, &*client()?)?,
        Command::Logs(arguments) => return logs::run(arguments, &namespace, &link),
        Command::Explain(arguments) => inspect::explain(&arguments, &namespace, &*client()?)?,
        Command::Plugin(command) => return plugin::run(command, folder(), &link),
        Command::HoldGpu { report } => hold_gpu::run(report.as_deref())?,
        Command::CompilePlugin { memory_bytes, cpu_seconds } => {
            berth_sandbox::compile_in_this_process(memory_bytes, cpu_seconds)?;
        }
        Command::SupervisePod { folder, daemon_lock, orphan_seconds, usage_period_ms } => {
            berth_local::supervise(&folder, &daemon_lock, orphan_seconds, usage_period_ms)?;
        }
        Command::TakeTerminal { program, arguments } => {
            berth_local::take_terminal(&program, &arguments)?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn default_data_dir() -> Option<PathBuf> {
    let configured =
        std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(configured.or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("berth"))
}

/// Does every item, as kubectl does, and fails at the end if any did.
fn for_each_reporting<T>(
    items: impl IntoIterator<Item = T>,
    mut work: impl FnMut(T) -> Result<()>,
) -> ExitCode {
    let failures =
        items.into_iter().filter_map(|item| work(item).err()).inspect(output::report_error);
    if failures.count() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
