//! `berth stop`, `suspend` and `resume`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use berth_objects::Kind;
use berth_server::Remote;
use berth_task_kinds::task::{Phase, Status};
use serde_json::json;

use super::for_each_reporting;
use super::jobs::{self, Found, LIVE_JOBS, Stoppage};
use crate::cli::{Namespace, TaskNames};
use crate::output;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Stop,
    Suspend,
    Resume,
}

impl Order {
    fn done(self) -> &'static str {
        match self {
            Self::Stop => "stopped",
            Self::Suspend => "suspended",
            Self::Resume => "resumed",
        }
    }
}

pub fn run(
    wanted: &TaskNames,
    order: Order,
    namespace: &Namespace,
    client: &dyn Remote,
) -> Result<ExitCode> {
    let namespace = namespace.name();
    let mut selected = jobs::select(wanted, namespace, client)?;
    selected.retain(|job| {
        !job.course().phase.is_final() || (order == Order::Stop && may_be_at_work(job))
    });
    if selected.is_empty() && wanted.names.is_empty() {
        match &wanted.user {
            Some(user) if !wanted.labels.is_given() => output::note(format_args!(
                "{user} has no unfinished Task in namespace {namespace}."
            )),
            _ => output::note(format_args!("No unfinished Task in namespace {namespace} matches.")),
        }
    }
    let named = wanted.names.iter().map(|name| jobs::find(name, LIVE_JOBS, namespace, client));
    Ok(for_each_reporting(named.chain(selected.into_iter().map(Ok)), |job| {
        let job = job?;
        let outcome = match job.name.kind {
            Kind::Task => steer_task(&job, order, client)?,
            _ => steer_pytorchjob(&job, order, client)?,
        };
        Ok(output::print(&[format!("{} {outcome}", job.name)])?)
    }))
}

/// Of a Task that has ended.
fn may_be_at_work(job: &Found) -> bool {
    let spec = job.spec();
    spec["cleanPodPolicy"] == "None"
        && spec["stop"] != true
        && job.course().phase != Phase::Succeeded
}

fn steer_task(job: &Found, order: Order, client: &dyn Remote) -> Result<String> {
    let status = Status::of(&job.object);
    let ended = format!("has ended already, as {}", status.phase);
    let change = match order {
        // Also once it has ended, for the Tasks that follow it and the ranks that it has left.
        Order::Stop => json!({"stop": true}),
        Order::Resume if matches!(status.phase, Phase::Failed | Phase::Stopped) => {
            match jobs::stoppage_of(&job.object, client) {
                Some(Stoppage::Over) => return Ok("is about to queue again".into()),
                Some(Stoppage::Until(root)) => bail!(
                    "{} was stopped, as {}; it goes back to the queue when {root} is run again",
                    job.name,
                    status.message
                ),
                None => bail!("{} {ended}, and cannot be resumed; submit it again", job.name),
            }
        }
        _ if status.phase.is_final() => return Ok(ended),
        _ => json!({"suspend": order == Order::Suspend}),
    };
    client.merge(&job.name, &json!({"spec": change}))?;
    Ok(match status.phase {
        Phase::Unknown => format!("will be {} once its cluster answers again", order.done()),
        phase if phase.is_final() && may_be_at_work(job) => {
            format!("{ended}; its other ranks are stopped")
        }
        phase if phase.is_final() && phase != Phase::Stopped => {
            format!("{ended}; what follows it is stopped")
        }
        _ => order.done().into(),
    })
}

fn steer_pytorchjob(job: &Found, order: Order, client: &dyn Remote) -> Result<String> {
    let phase = job.course().phase;
    match order {
        Order::Resume if phase == Phase::Failed => {
            bail!(
                "{} has ended already, as {phase}, and cannot be resumed; submit it again",
                job.name
            )
        }
        _ if phase.is_final() => Ok(format!("has ended already, as {phase}")),
        Order::Stop => {
            client.delete(&job.name, None)?;
            Ok("stopped and deleted, as Kubeflow has no other way to end one".into())
        }
        _ => {
            let change = json!({"spec": {"runPolicy": {"suspend": order == Order::Suspend}}});
            client.merge(&job.name, &change)?;
            Ok(order.done().into())
        }
    }
}
