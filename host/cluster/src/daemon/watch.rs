//! Lists and watches one kind.
//!
//! A list takes effect only once it is whole, in one step, so no decision sees half a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_tasks::Controller;
use futures_util::StreamExt;
use kube::Resource;
use kube::api::{Api, ApiResource};
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::Value;

use super::watched::Watched;
use super::{Shared, State};
use crate::ApiError;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const MAX_DELAY: Duration = Duration::from_secs(5);
/// The client puts no limit of its own on a list.
const PAGE_TIMEOUT: Duration = Duration::from_secs(70);
/// A page is in memory whole, as JSON.
const PAGE_SIZE: u32 = 100;
pub(super) const POD_GROUPS: &str = "podgroups";

pub(super) enum Update<T> {
    /// `None` for an object that is gone.
    One(String, Option<T>),
    /// Everything that exists, and the term in which the list was asked for.
    All(BTreeMap<String, T>, u64),
}

impl<A, B> Update<(A, B)> {
    pub fn unzip(self) -> (Update<A>, Update<B>) {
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

pub(super) fn start<T: Send + 'static>(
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
    let (shared, api) =
        (shared.clone(), Api::<Watched>::all_with(shared.api.client.clone(), &resource));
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
