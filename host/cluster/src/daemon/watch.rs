//! Lists and watches each kind that the rules depend on.
//!
//! A list takes effect only once it is whole, in one step, so no decision sees half a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Change, Storage, StorageChange};
use berth_objects::usage::{PodRuns, UsageProfile};
use berth_objects::{
    API_VERSION, FieldError, Kind, NamespaceLimits, PodGroup, PodGroupApi, decode,
    disruption_budget, storage,
};
use berth_policy::now;
use berth_tasks::Controller;
use futures_util::StreamExt;
use kube::Resource;
use kube::api::{Api, ApiResource};
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::Value;

use super::held::Marks;
use super::watched::Watched;
use super::{Shared, State, nodes, overrides, pod_groups, pods, policies, tasks, tenants};
use crate::ApiError;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const MAX_DELAY: Duration = Duration::from_secs(5);
/// The client puts no limit of its own on a list.
const PAGE_TIMEOUT: Duration = Duration::from_secs(70);
/// A page is in memory whole, as JSON.
const PAGE_SIZE: u32 = 250;
const POD_GROUPS: &str = "podgroups";
const STORAGE: &str = "storage.k8s.io/v1";

pub(super) enum Update<T> {
    /// `None` for an object that is gone.
    One(String, Option<T>),
    /// Everything that exists, and the term in which the list was asked for.
    All(BTreeMap<String, T>, u64),
}

impl<A, B> Update<(A, B)> {
    fn unzip(self) -> (Update<A>, Update<B>) {
        match self {
            Self::One(key, both) => {
                let (a, b) = both.unzip();
                (Update::One(key.clone(), a), Update::One(key, b))
            }
            Self::All(all, term) => {
                let (a, b) =
                    all.into_iter().map(|(key, (a, b))| ((key.clone(), a), (key, b))).unzip();
                (Update::All(a, term), Update::All(b, term))
            }
        }
    }
}

impl<T: PartialEq> Update<T> {
    /// Returns whether anything differs.
    pub fn apply_to(self, table: &mut BTreeMap<String, T>) -> bool {
        self.each(table.keys()).into_iter().fold(false, |differs, (key, value)| {
            let is_same = table.remove(&key) == value;
            table.extend(value.map(|value| (key, value)));
            differs || !is_same
        })
    }
}

impl<T> Update<T> {
    /// As changes to single objects, given the keys that were known: first those that are gone.
    pub fn each<'a>(self, known: impl Iterator<Item = &'a String>) -> Vec<(String, Option<T>)> {
        match self {
            Self::One(key, value) => vec![(key, value)],
            Self::All(all, _) => {
                let gone: Vec<_> = known
                    .filter(|key| !all.contains_key(*key))
                    .map(|key| (key.clone(), None))
                    .collect();
                gone.into_iter()
                    .chain(all.into_iter().map(|(key, value)| (key, Some(value))))
                    .collect()
            }
        }
    }
}

pub(super) fn start_all(shared: &Arc<Shared>) {
    let retention = shared.prometheus.as_ref().map(|_| shared.config.retention.clone());
    let own_name = shared.config.scheduler_name.clone();
    let parse = move |object: &Value| {
        Some((
            pods::parse(object, &own_name)?,
            (
                retention.as_ref().and_then(|retention| PodRuns::parse(object, retention)),
                tasks::owner(object),
            ),
        ))
    };
    start(shared, "v1", "pods", parse, |shared, state, change| {
        let (sightings, rest) = change.unzip();
        let (runs, owners) = rest.unzip();
        tasks::apply_pods(shared, state, owners);
        pods::apply(shared, state, sightings);
        let mut backlog = shared.backlog.lock();
        for (uid, runs) in runs.each(backlog.uids()) {
            backlog.follow(uid, runs.flatten(), now());
        }
    });
    start(
        shared,
        API_VERSION,
        Kind::Tenant.plural(),
        |object| Some(object.clone()),
        tenants::apply,
    );
    let own_name = shared.config.scheduler_name.clone();
    let parse = move |object: &Value| {
        Some((
            nodes::parse(object)?,
            Marks::of(object, &own_name),
            decode(&object["metadata"]["annotations"]).unwrap_or_default(),
        ))
    };
    start(shared, "v1", "nodes", parse, |_, state, change| nodes::apply(state, change));
    let labels = |object: &Value| decode(&object["metadata"]["labels"]).ok();
    start(shared, "v1", "namespaces", labels, |_, state, change| {
        for (name, labels) in change.each(state.scheduler.namespaces().0.keys()) {
            state.scheduler.tell(Change::Namespace(name, labels));
        }
    });
    start(shared, API_VERSION, Kind::Override.plural(), overrides::parse, overrides::apply);
    for kind in [Kind::ClusterPolicy, Kind::Policy] {
        let apply = move |shared: &Arc<Shared>, state: &mut State, change| {
            policies::apply(shared, state, kind, change)
        };
        start(shared, kind.api_version(), kind.plural(), |object| Some(object.clone()), apply);
    }
    if !shared.config.observe {
        start_for_admission(shared);
        start_for_sharing(shared);
    }
    for kind in Controller::KINDS.into_iter().filter(|_| shared.tasks.is_some()) {
        let apply = move |shared: &Arc<Shared>, state: &mut State, change| {
            tasks::apply(shared, state, kind, change)
        };
        start(shared, kind.api_version(), kind.plural(), |object| Some(object.clone()), apply);
    }
    start_storage(
        shared,
        "v1",
        "persistentvolumeclaims",
        storage::claim,
        |all| &all.claims,
        StorageChange::Claim,
    );
    start_storage(
        shared,
        "v1",
        "persistentvolumes",
        storage::volume,
        |all| &all.volumes,
        StorageChange::Volume,
    );
    start_storage(
        shared,
        STORAGE,
        "storageclasses",
        storage::class,
        |all| &all.classes,
        StorageChange::Class,
    );
    start_storage(
        shared,
        STORAGE,
        "csidrivers",
        storage::reports_capacity,
        |all| &all.drivers,
        StorageChange::Driver,
    );
    start_storage(
        shared,
        STORAGE,
        "csinodes",
        storage::attach_limits,
        |all| &all.attach_limits,
        StorageChange::AttachLimits,
    );
    start_storage(
        shared,
        STORAGE,
        "csistoragecapacities",
        storage::capacity,
        |all| &all.capacities,
        StorageChange::Capacity,
    );
    start_storage(
        shared,
        STORAGE,
        "volumeattachments",
        storage::attachment,
        |all| &all.attachments,
        StorageChange::Attachment,
    );
}

fn start_for_admission(shared: &Arc<Shared>) {
    for kind in [Kind::LimitRange, Kind::ResourceQuota] {
        let parse = |object: &Value| NamespaceLimits::parse(object).ok();
        start(shared, kind.api_version(), kind.plural(), parse, move |_, state, change| {
            change.apply_to(state.limits.table(kind));
        });
    }
    let parse = |object: &Value| {
        let warn = |error: &FieldError| tracing::warn!(profile = %object["metadata"]["name"], "cannot read it: {error}");
        UsageProfile::parse(object).inspect_err(warn).ok().map(Arc::new)
    };
    start(shared, API_VERSION, Kind::UsageProfile.plural(), parse, |_, state, change| {
        change.apply_to(&mut state.usage.profiles);
    });
}

fn start_for_sharing(shared: &Arc<Shared>) {
    let (kind, parse) =
        (Kind::DisruptionBudget, |object: &Value| disruption_budget(object, true).ok());
    start(shared, kind.api_version(), kind.plural(), parse, |_, state, change| {
        let changes = change.each(state.scheduler.engine().budgets());
        state.scheduler.tell(Change::Budgets(changes));
    });
    for api in PodGroupApi::ALL {
        let parse = |object: &Value| Some((PodGroup::parse(object).ok()?, object.clone()));
        start(shared, api.version(), POD_GROUPS, parse, move |_, state, change| {
            pod_groups::apply(state, api, change)
        });
    }
}

fn start_storage<T: PartialEq + Send + 'static>(
    shared: &Arc<Shared>,
    api_version: &'static str,
    plural: &'static str,
    parse: fn(&Value) -> T,
    table: fn(&Storage) -> &BTreeMap<String, T>,
    as_change: fn(String, Option<T>) -> StorageChange,
) {
    start(
        shared,
        api_version,
        plural,
        move |object| Some(parse(object)),
        move |_, state, change| {
            let known = table(state.scheduler.engine().inventory().storage());
            let news = change
                .each(known.keys())
                .into_iter()
                .filter(|(key, value)| known.get(key) != value.as_ref());
            let changes = Vec::from_iter(news.map(|(key, value)| as_change(key, value)));
            state.scheduler.tell(Change::Storage(changes));
        },
    );
}

/// A cluster need not have these CRDs, and may get them later.
fn is_optional(plural: &str) -> bool {
    plural == POD_GROUPS || Controller::KINDS.iter().any(|kind| kind.plural() == plural)
}

/// A pod goes by its uid, since another may take its name. All else goes by `namespace/name`.
fn key(plural: &str, object: &Watched) -> String {
    let metadata = object.meta();
    let name = metadata.name.clone().unwrap_or_default();
    match &metadata.namespace {
        _ if plural == "pods" => metadata.uid.clone().unwrap_or_default(),
        Some(namespace) => format!("{namespace}/{name}"),
        None => name,
    }
}

fn start<T: Send + 'static>(
    shared: &Arc<Shared>,
    api_version: &'static str,
    plural: &'static str,
    parse: impl Fn(&Value) -> Option<T> + Send + 'static,
    apply: impl Fn(&Arc<Shared>, &mut State, Update<T>) + Send + 'static,
) {
    let label = if plural == POD_GROUPS { api_version } else { plural };
    shared.state.lock().unsynced.insert(label);
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource {
        group: group.into(),
        version: version.into(),
        api_version: api_version.into(),
        kind: String::new(),
        plural: plural.into(),
    };
    let (shared, api) = (shared.clone(), Api::<Watched>::all_with(shared.api.0.clone(), &resource));
    let watching = tokio::spawn(async move {
        let mut terms = shared.terms.subscribe();
        loop {
            let term = *terms.borrow_and_update();
            let mut events = std::pin::pin!(watcher(
                api.clone(),
                watcher::Config::default().page_size(PAGE_SIZE)
            ));
            let (mut listed, mut delay, mut is_listing) = (BTreeMap::new(), FIRST_DELAY, true);
            loop {
                let event = tokio::select! {
                    _ = terms.changed(), if plural == "pods" => break,
                    () = tokio::time::sleep(PAGE_TIMEOUT), if is_listing => break,
                    Some(event) = events.next() => event,
                };
                let change = match event {
                    Err(
                        watcher::Error::InitialListFailed(kube::Error::Api(status))
                        | watcher::Error::WatchStartFailed(kube::Error::Api(status)),
                    ) if is_optional(plural) && status.code == 404 => {
                        shared.change(|state| {
                            apply(&shared, state, Update::All(BTreeMap::new(), term));
                            state.unsynced.remove(label);
                        });
                        tokio::time::sleep(MAX_DELAY).await;
                        break;
                    }
                    Err(error) => {
                        let cause = match error {
                            watcher::Error::InitialListFailed(error)
                            | watcher::Error::WatchStartFailed(error) => {
                                ApiError::from(error).to_string()
                            }
                            other => other.to_string(),
                        };
                        tracing::warn!("cannot watch {plural}: {cause}");
                        tokio::time::sleep(delay).await;
                        delay = MAX_DELAY.min(delay * 2);
                        continue;
                    }
                    Ok(Event::Init) => {
                        (listed, is_listing) = (BTreeMap::new(), true);
                        continue;
                    }
                    Ok(Event::InitApply(object)) => {
                        let key = key(plural, &object);
                        listed.extend(parse(&object.json).map(|value| (key, value)));
                        continue;
                    }
                    Ok(Event::InitDone) => Update::All(std::mem::take(&mut listed), term),
                    Ok(Event::Apply(object)) => {
                        Update::One(key(plural, &object), parse(&object.json))
                    }
                    Ok(Event::Delete(object)) => Update::One(key(plural, &object), None),
                };
                (delay, is_listing) = (FIRST_DELAY, false);
                let is_list = matches!(change, Update::All(..));
                shared.change(|state| {
                    apply(&shared, state, change);
                    state.unsynced.remove(label);
                });
                if is_list {
                    shared.metrics.listed(plural);
                    shared.policies_changed.notify_one();
                }
            }
        }
    });
    // Deciding on a watch that has died would be worse than a restart.
    tokio::spawn(async move {
        if watching.await.is_err_and(|error| error.is_panic()) {
            std::process::abort();
        }
    });
}
