//! Tells the controller of Tasks what the watches show.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use berth_objects::Kind;
use berth_objects::json::text;
use berth_task_kinds::task::owning_task;
use berth_tasks::history::Sighting;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::log_keeper::{self, RankLog};
use super::task_backend::ClusterSite;
use super::update::Update;
use super::{Shared, State};

/// A Task's namespace and name.
type Owner = (String, String);

#[derive(Clone, PartialEq)]
pub(super) struct TaskPod {
    owner: Owner,
    /// Once it is to be kept.
    log: Option<RankLog>,
}

/// What is needed to tell what has gone.
#[derive(Default)]
pub(super) struct Jobs {
    keys: BTreeMap<Kind, BTreeSet<String>>,
    /// The same for the workloads that have a history, by the title of their kind.
    workloads: BTreeMap<String, BTreeSet<String>>,
    /// By the pod's uid.
    owners: HashMap<String, Owner>,
}

/// A clean shutdown waits for it.
pub(super) fn start(shared: &Arc<Shared>) -> JoinHandle<()> {
    shared.state.lock().busy += 1;
    if let Some(keeper) = &shared.log_keeper {
        tokio::spawn(log_keeper::run(shared.clone(), keeper.clone()));
    }
    let site = ClusterSite {
        shared: shared.clone(),
        runtime: Handle::current(),
        api: shared.api.clone(),
        patience: None,
    };
    tokio::task::spawn_blocking(move || {
        if let Some(controller) = &site.shared.tasks {
            controller.run(&site);
        }
        site.shared.state.lock().busy -= 1;
    })
}

pub(super) fn task_pod(pod: &Value) -> Option<Box<TaskPod>> {
    let (name, _) = owning_task(pod)?;
    let owner = (text(&pod["metadata"]["namespace"]), name.to_owned());
    Some(Box::new(TaskPod { owner, log: RankLog::if_due(pod) }))
}

pub(super) fn apply_pods(shared: &Shared, state: &mut State, change: Update<Option<Box<TaskPod>>>) {
    let (Some(controller), owners) = (&shared.tasks, &mut state.jobs.owners) else { return };
    for (uid, pod) in change.each(owners.keys()) {
        let earlier = owners.remove(&uid);
        let (owner, log) = pod.flatten().map(|own| (own.owner, own.log)).unzip();
        earlier
            .iter()
            .chain(&owner)
            .for_each(|(namespace, task)| controller.pod_changed(namespace, task));
        match (&shared.log_keeper, log) {
            (Some(keeper), Some(Some(log))) => keeper.note(log),
            (Some(keeper), None) if earlier.is_some() => keeper.pod_is_gone(&uid),
            _ => {}
        }
        owners.extend(owner.map(|owner| (uid, owner)));
    }
}

pub(super) fn apply(shared: &Shared, state: &mut State, kind: Kind, change: Update<Value>) {
    let (Some(controller), keys) = (&shared.tasks, state.jobs.keys.entry(kind).or_default()) else {
        return;
    };
    for (key, object) in change.each(keys.iter()) {
        let (namespace, name) = key.split_once('/').unwrap_or(("", &key));
        controller.changed(kind, namespace, name, object.as_ref());
        keys.remove(&key);
        keys.extend(object.map(|_| key));
    }
}

pub(super) fn apply_workloads(
    shared: &Shared,
    state: &mut State,
    kind: &str,
    change: Update<Option<Box<Sighting>>>,
) {
    let Some(controller) = &shared.tasks else { return };
    let keys = state.jobs.workloads.entry(kind.to_owned()).or_default();
    for (key, seen) in change.each(keys.iter()) {
        let (seen, was_known) = (seen.flatten(), keys.remove(&key));
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        let has_history = seen.is_some();
        if was_known || has_history {
            controller.workload_changed(kind, namespace, name, seen.map(|own| *own));
        }
        keys.extend(has_history.then_some(key));
    }
}
