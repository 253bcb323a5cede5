//! What the dashboard sees. Every call to the API server carries the viewer's token, and never berth's.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_accounting::Books;
use berth_admission::Finding;
use berth_dashboard::{Authenticator, DataSource, LOG_LINES, ListedPod, LogEnd, Viewer};
use berth_logs::LogStore;
use berth_objects::{Kind, rounded_duration};
use berth_policy::Scheduler;
use berth_sandbox::sha256_hex;
use berth_server::{ApiError as Failure, ObjectName, PodExplanation};
use berth_workloads::WorkloadKinds;
use futures_util::{AsyncReadExt, StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::runtime::Handle;

use super::Shared;
use crate::api::{Api, ApiError, action, path, pod_path};
use crate::remote::explanation;

/// A viewer's rights cost a call for each namespace, so they are kept this long.
const RIGHTS_LAST: Duration = Duration::from_secs(30);
const WAIT_FOR_RIGHTS: Duration = Duration::from_secs(2);
const REVIEWS_AT_ONCE: usize = 8;
const LOG_TIMEOUT: Duration = Duration::from_secs(10);
const SIGN_IN: &str = "send a token of this cluster";

/// One token's, with when they were read. Only one call reads them at a time.
type Rights = Mutex<Option<(Arc<Viewer>, Instant)>>;

fn is_fresh((_, since): &(Arc<Viewer>, Instant)) -> bool {
    since.elapsed() < RIGHTS_LAST
}

struct ClusterSource {
    shared: Arc<Shared>,
    runtime: Handle,
    api: Api,
    viewer: Arc<Viewer>,
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        match error.code() {
            Some(400) => Self::Invalid(error.to_string()),
            Some(401) => Self::Unauthenticated(SIGN_IN.into()),
            Some(403) => Self::Refused(error.to_string()),
            Some(404) => Self::NotFound(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

pub(super) fn authenticator(shared: Arc<Shared>, anonymous: Api) -> Authenticator {
    let (runtime, known) = (Handle::current(), Mutex::<HashMap<String, Arc<Rights>>>::default());
    Arc::new(move |token| {
        if token.trim().is_empty() {
            return Err(Failure::Unauthenticated(SIGN_IN.into()));
        } else if !shared.state.lock().ready {
            return Err(Failure::Unavailable("berth is starting".into()));
        }
        let (api, key) = (anonymous.bearing(token)?, sha256_hex(token.as_bytes()));
        let rights = {
            let mut known = known.lock();
            known.retain(|_, own| {
                Arc::strong_count(own) > 1 || own.lock().as_ref().is_some_and(is_fresh)
            });
            known.entry(key).or_default().clone()
        };
        let mut rights = rights.try_lock_for(WAIT_FOR_RIGHTS).ok_or(Failure::Unavailable(
            "berth is still checking what you may see; try again shortly".into(),
        ))?;
        let viewer = match rights.as_ref().filter(|own| is_fresh(own)) {
            Some((viewer, _)) => viewer.clone(),
            None => rights
                .insert((runtime.block_on(identify(&shared, &api))?.into(), Instant::now()))
                .0
                .clone(),
        };
        Ok(Box::new(ClusterSource {
            shared: shared.clone(),
            runtime: runtime.clone(),
            api,
            viewer,
        }))
    })
}

async fn identify(shared: &Shared, api: &Api) -> Result<Viewer, ApiError> {
    let may_list = async |group: &str, resource: &str, namespace: &str| {
        api.may(None, &action("list", group, resource, namespace)).await
    };
    let (user, mut namespaces) = (api.user().await?, None);
    if !may_list("", "pods", "").await? {
        let all = Vec::from_iter(shared.state.lock().scheduler.namespaces().0.keys().cloned());
        let reviews = stream::iter(all)
            .map(async |name| Ok(may_list("", "pods", &name).await?.then_some(name)));
        let allowed: Result<Vec<_>, ApiError> =
            reviews.buffer_unordered(REVIEWS_AT_ONCE).try_collect().await;
        namespaces = Some(BTreeSet::from_iter(allowed?.into_iter().flatten()));
    }
    let sees_nodes = may_list("", "nodes", "").await?;
    Ok(Viewer {
        user,
        namespaces,
        sees_nodes,
        sees_tenants: may_list("berth.dev", "tenants", "").await?,
    })
}

impl ClusterSource {
    /// From the API server's cache, since a page asks every few seconds.
    fn list_cached(
        &self,
        api_version: &str,
        plural: &str,
        namespace: Option<&str>,
    ) -> Result<Vec<Value>, ApiError> {
        let collection = path(api_version, namespace.unwrap_or_default(), plural);
        let mut list =
            self.runtime.block_on(self.api.get(&format!("{collection}?resourceVersion=0")))?;
        Ok(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }
}

impl DataSource for ClusterSource {
    fn viewer(&self) -> &Viewer {
        &self.viewer
    }

    fn staleness_notices(&self) -> Vec<String> {
        let state = self.shared.state.lock();
        let age = state.watch_health.staleness().map(|age| {
            let age = rounded_duration(age.as_secs());
            format!("berth cannot watch the cluster, so its nodes, pods and queue are up to {age} old. Its log says why.")
        });
        let stands_by = state.acting_term().is_none() && !self.shared.config.observe;
        let no_leader = "No leader answers, so this page comes from a standby. It lacks held nodes, tenants' waiting pods and audits.";
        age.into_iter().chain(stands_by.then(|| no_leader.into())).collect()
    }

    fn workload_kinds(&self) -> &WorkloadKinds {
        &self.shared.config.workload_kinds
    }

    fn books(&self) -> Books {
        self.shared.state.lock().billing.books.clone()
    }

    fn scheduler(&self, look: &mut dyn FnMut(&Scheduler)) {
        look(&self.shared.state.lock().scheduler);
    }

    fn pods(&self, look: &mut dyn FnMut(ListedPod)) {
        for tracked in self.shared.state.lock().pods.values() {
            let (pod, assumed) =
                (&tracked.seen.live.pod, tracked.assumed.as_ref().map(|(node, _)| node));
            let node = tracked.seen.live.node.as_ref().or(assumed).map(String::as_str);
            look(ListedPod {
                pod,
                node,
                is_queued: node.is_none() && !pod.is_foreign && !pod.terminating,
                waits_for: tracked.report().map(|own| own.message.as_str()),
                estimate: tracked.report().and_then(|own| own.estimate.as_deref()),
                has_ended: false,
                status: tracked
                    .seen
                    .live
                    .trouble
                    .as_deref()
                    .filter(|_| !pod.terminating)
                    .map(String::from),
            });
        }
    }

    fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Value>, Failure> {
        Ok(self.list_cached(kind.api_version(), kind.plural(), namespace)?)
    }

    fn list_plural(
        &self,
        api_version: &str,
        plural: &str,
        namespace: Option<&str>,
    ) -> Result<Vec<Value>, Failure> {
        Ok(self.list_cached(api_version, plural, namespace)?)
    }

    fn findings(&self) -> Result<Option<Vec<Finding>>, Failure> {
        if self.shared.config.audit_interval.is_none() || self.shared.config.observe {
            return Ok(None);
        }
        let (all, mut visible) = (self.shared.state.lock().findings.clone(), Vec::new());
        for ((group, plural), by_namespace) in &all.0 {
            let may_list = |namespace: &str| {
                self.runtime.block_on(self.api.may(None, &action("list", group, plural, namespace)))
            };
            let sees_all = may_list("")?;
            // Each namespace costs a call, so only the viewer's own are asked about.
            let is_own = |namespace: &str| {
                self.viewer.namespaces.as_ref().is_some_and(|own| own.contains(namespace))
            };
            for (namespace, findings) in by_namespace {
                if sees_all || (is_own(namespace) && may_list(namespace)?) {
                    visible.extend(findings.iter().cloned());
                }
            }
        }
        Ok(Some(visible))
    }

    fn get(&self, ObjectName { kind, namespace, name }: &ObjectName) -> Result<Value, Failure> {
        let collection = path(kind.api_version(), namespace, kind.plural());
        Ok(self.runtime.block_on(self.api.get(&format!("{collection}/{name}")))?)
    }

    fn explain(&self, pod: &ObjectName) -> Result<PodExplanation, Failure> {
        explanation(&self.get(pod)?).map_err(|problem| Failure::Invalid(problem.into()))
    }

    fn log_store(&self, namespace: &str) -> Result<Option<&LogStore>, Failure> {
        let reading = ResourceAttributes {
            subresource: Some("log".into()),
            ..action("get", "", "pods", namespace)
        };
        if !self.runtime.block_on(self.api.may(None, &reading))? {
            return Err(Failure::Refused(format!(
                "you may not read the logs of pods in {namespace}"
            )));
        }
        Ok(self.shared.config.log_store.as_ref())
    }

    fn log(&self, pod: &ObjectName, container: &str) -> Result<LogEnd, Failure> {
        let place = format!(
            "{}/log?container={container}&tailLines={LOG_LINES}",
            pod_path(&pod.namespace, &pod.name)
        );
        let read = async {
            let (mut stream, mut end) = (self.api.stream(&place).await?, LogEnd::default());
            let mut chunk = vec![0; 32 << 10];
            while let length @ 1.. = stream.read(&mut chunk).await? {
                end.push(&chunk[..length])?;
            }
            Ok(end)
        };
        let late = |_| Failure::Unavailable("its kubelet does not answer".into());
        self.runtime
            .block_on(async { tokio::time::timeout(LOG_TIMEOUT, read).await.map_err(late)? })
    }
}
