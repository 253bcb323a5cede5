//! Lists and watches one kind.
//!
//! A list takes effect only once it is whole, in one step, so no decision sees half a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_tasks::Controller;
use futures_util::StreamExt;
use kube::Resource;
use kube::api::{Api, ApiResource, ListParams, WatchEvent, WatchParams};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::update::Update;
use super::watched::Watched;
use super::{Shared, State};
use crate::ApiError;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const MAX_DELAY: Duration = Duration::from_secs(5);
/// The client puts no limit of its own on a list.
const PAGE_TIMEOUT: Duration = Duration::from_secs(70);
/// A page is in memory whole, as JSON.
const PAGE_SIZE: u32 = 100;
/// The API server ends a watch after this long, which shows that the connection works.
const WATCH_LENGTH: Duration = Duration::from_secs(20);
/// After a failure, to learn quickly whether the next connection works.
const SHORT_WATCH_LENGTH: Duration = Duration::from_secs(2);
/// How much longer than its length a watch may be silent.
const SILENCE_MARGIN: Duration = Duration::from_secs(5);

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
    api_version: &str,
    plural: &'static str,
    parse: impl Fn(&Value) -> Option<T> + Send + Sync + 'static,
    apply: impl Fn(&Arc<Shared>, &mut State, Update<T>) + Send + Sync + 'static,
) {
    spawn(Watch {
        source: Source::new(shared, api_version, plural, plural),
        is_optional: false,
        parse: Box::new(parse),
        apply: Box::new(apply),
    });
}

/// For a kind that berth can do without: the cluster may lack it, berth's roles may be older than
/// the right to read it, and its CRD may be broken.
pub(super) fn start_optional<T: Send + 'static>(
    shared: &Arc<Shared>,
    api_version: &str,
    plural: &str,
    parse: impl Fn(&Value) -> Option<T> + Send + Sync + 'static,
    apply: impl Fn(&Arc<Shared>, &mut State, Update<T>) + Send + Sync + 'static,
) {
    // Several groups have one plural. These names last as long as the daemon.
    let label = match plural {
        "podgroups" => api_version.to_owned(),
        "daemonsets" => plural.to_owned(),
        "devicetaintrules" => format!("{plural}.{api_version}"),
        _ => format!("{plural}.{}", api_version.split('/').next().unwrap_or_default()),
    };
    let source = Source::new(shared, api_version, plural.to_owned().leak(), label.leak());
    spawn(Watch { source, is_optional: true, parse: Box::new(parse), apply: Box::new(apply) });
}

fn spawn<T: Send + 'static>(watch: Watch<T>) {
    watch.source.shared.state.lock().unsynced.insert(watch.source.label);
    let watching = tokio::spawn(watch.run());
    // Deciding on a watch that has died would be worse than a restart.
    tokio::spawn(async move {
        if watching.await.is_err_and(|error| error.is_panic()) {
            std::process::abort();
        }
    });
}

type Parse<T> = Box<dyn Fn(&Value) -> Option<T> + Send + Sync>;
type Apply<T> = Box<dyn Fn(&Arc<Shared>, &mut State, Update<T>) + Send + Sync>;

struct Watch<T> {
    source: Source,
    is_optional: bool,
    parse: Parse<T>,
    apply: Apply<T>,
}

impl<T: Send> Watch<T> {
    async fn run(self) {
        let mut terms = self.source.shared.terms.subscribe();
        loop {
            let term = *terms.borrow_and_update();
            tokio::select! {
                _ = terms.changed(), if matches!(self.source.plural, "pods" | "resourceclaims") => {}
                () = self.list_and_follow(term) => {}
            }
        }
    }

    /// Returns when the objects must be listed anew.
    async fn list_and_follow(&self, term: u64) {
        let mut delay = FIRST_DELAY;
        let version = loop {
            let error = match self.list(term, delay == FIRST_DELAY).await {
                Ok(version) => break version,
                Err(error) => error,
            };
            let may_be_missing = self.is_optional || self.source.is_for_tasks();
            if may_be_missing && error.code() == Some(404) {
                self.take_in(Update::All(BTreeMap::new(), term));
                sleep(MAX_DELAY).await;
            } else if self.is_optional && (error.code() == Some(403) || delay == MAX_DELAY) {
                let Source { shared, label, .. } = &self.source;
                if shared.change(|state| state.unsynced.remove(label)) {
                    tracing::warn!("going on without {label}: {error}");
                }
                sleep(if error.code() == Some(403) { WATCH_LENGTH } else { MAX_DELAY }).await;
            } else {
                self.source.back_off(&error, &mut delay).await;
            }
        };
        self.source.shared.metrics.listed(self.source.plural);
        self.source.shared.policies_changed.notify_one();
        let take_in = |key, object: Option<&Value>| {
            self.take_in(Update::One(key, object.and_then(&self.parse)));
        };
        self.source.follow(version, &take_in).await;
    }

    /// Returns the version to watch from.
    async fn list(&self, term: u64, is_first_try: bool) -> Result<String, ApiError> {
        let mut listed = BTreeMap::new();
        let mut keep =
            |key, object: &Value| listed.extend((self.parse)(object).map(|own| (key, own)));
        let version = self.source.list(&mut keep, is_first_try).await?;
        self.take_in(Update::All(listed, term));
        Ok(version)
    }

    fn take_in(&self, update: Update<T>) {
        let Source { shared, label, .. } = &self.source;
        shared.change(|state| {
            (self.apply)(shared, state, update);
            state.unsynced.remove(label);
            state.watch_health.record_response(label);
        });
    }
}

/// The calls for one kind, which are the same whatever is made of its objects.
struct Source {
    shared: Arc<Shared>,
    api: Api<Watched>,
    plural: &'static str,
    /// Names it in messages and metrics.
    label: &'static str,
}

/// Takes an object's key, and the object unless it is gone.
type OnChange<'a> = &'a (dyn Fn(String, Option<&Value>) + Sync);

impl Source {
    fn new(
        shared: &Arc<Shared>,
        api_version: &str,
        plural: &'static str,
        label: &'static str,
    ) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource {
            group: group.into(),
            version: version.into(),
            api_version: api_version.into(),
            kind: String::new(),
            plural: plural.into(),
        };
        let api = Api::all_with(shared.api.client.clone(), &resource);
        Self { shared: shared.clone(), api, plural, label }
    }

    /// A cluster need not have these CRDs, and may get them later.
    fn is_for_tasks(&self) -> bool {
        Controller::KINDS.iter().any(|kind| kind.plural() == self.plural)
    }

    fn record_response(&self) {
        self.shared.state.lock().watch_health.record_response(self.label);
    }

    async fn back_off(&self, error: &ApiError, delay: &mut Duration) {
        tracing::warn!("cannot watch {}: {error}", self.plural);
        self.shared.state.lock().watch_health.record_failure(self.label);
        sleep(*delay).await;
        *delay = MAX_DELAY.min(*delay * 2);
    }

    async fn list(
        &self,
        keep: &mut (dyn FnMut(String, &Value) + Send),
        is_first_try: bool,
    ) -> Result<String, ApiError> {
        let mut options = ListParams::default().limit(PAGE_SIZE);
        loop {
            let page = timeout(PAGE_TIMEOUT, self.api.list(&options)).await;
            let page = page.map_err(|_| silent_for(PAGE_TIMEOUT))??;
            // A long list is no silence, but one that keeps failing part way leaves the view frozen.
            if is_first_try {
                self.record_response();
            }
            for object in &page.items {
                keep(key(self.plural, object), &object.json);
            }
            options.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if options.continue_token.is_none() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    /// Watches until the API server no longer has the changes since `version`, or the kind itself.
    async fn follow(&self, mut version: String, on_change: OnChange<'_>) {
        let (mut length, mut delay) = (WATCH_LENGTH, FIRST_DELAY);
        loop {
            let before = version.clone();
            match self.watch_once(&mut version, length, on_change).await {
                Ok(()) => (length, delay) = (WATCH_LENGTH, FIRST_DELAY),
                Err(error) if needs_a_new_list(&error) => return sleep(FIRST_DELAY).await,
                Err(error) => {
                    if version != before {
                        delay = FIRST_DELAY;
                    }
                    length = SHORT_WATCH_LENGTH;
                    self.back_off(&error, &mut delay).await;
                }
            }
        }
    }

    async fn watch_once(
        &self,
        version: &mut String,
        length: Duration,
        on_change: OnChange<'_>,
    ) -> Result<(), ApiError> {
        let (began, patience) = (Instant::now(), length + SILENCE_MARGIN);
        let options = WatchParams::default().timeout(length.as_secs() as u32);
        let started = timeout(patience, self.api.watch(&options, version)).await;
        let mut events = started.map_err(|_| silent_for(patience))??.boxed();
        while let Some(event) =
            timeout(patience, events.next()).await.map_err(|_| silent_for(patience))?
        {
            let (object, exists) = match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
                WatchEvent::Deleted(object) => (object, false),
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    self.record_response();
                    continue;
                }
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            };
            on_change(key(self.plural, &object), exists.then_some(&object.json));
            *version = object.meta().resource_version.clone().unwrap_or_default();
        }
        // The client reports a broken connection as an ordinary end.
        if began.elapsed() < length / 2 {
            return Err(ApiError::Unreachable("the watch was closed early".into()));
        }
        self.record_response();
        Ok(())
    }
}

/// A 504 may be a gateway's. The API server's own is for a version that it has never had, as after
/// etcd is restored.
fn needs_a_new_list(error: &ApiError) -> bool {
    match error.code() {
        Some(404 | 410) => true,
        Some(504) => error.to_string().contains("Too large resource version"),
        _ => false,
    }
}

fn silent_for(time: Duration) -> ApiError {
    ApiError::Unreachable(format!("its connection has been silent for {} s", time.as_secs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateways_timeout_needs_no_new_list() {
        let timeout = |message: &str| ApiError::Status { code: 504, message: message.into() };
        assert!(!needs_a_new_list(&timeout("upstream request timeout")));
        assert!(needs_a_new_list(&timeout("Timeout: Too large resource version: 9, current: 7")));
    }
}
