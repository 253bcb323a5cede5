//! Takes away what would block a cluster once berth has gone. It deletes no pod, Task or ledger.

use berth_objects::json::{given, items, text};
use berth_objects::{API_VERSION, Kind, RESERVED_TAINT};
use berth_task_kinds::privacy;
use berth_task_kinds::task::Status;
use http::Method;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use serde::Serialize;
use serde_json::{Value, json};

use crate::api::{Api, ApiError, path};
use crate::daemon::Marks;
use crate::{chart, leader, taints};

/// Its JSON form is a public interface. Pods and Tasks are `namespace/name`.
#[derive(Default, Serialize)]
pub struct Uninstalled {
    pub removed: Vec<String>,
    pub pending_pods: Vec<String>,
    pub unfinished_tasks: Vec<String>,
    pub privacy_ledgers: Vec<String>,
}

fn full_name(object: &Value) -> String {
    let name = text(&object["metadata"]["name"]);
    given(&object["metadata"]["namespace"]).map_or(name.clone(), |own| format!("{own}/{name}"))
}

fn unless_missing<T: Default>(result: Result<T, ApiError>) -> Result<T, ApiError> {
    result.or_else(|error| if error.code() == Some(404) { Ok(T::default()) } else { Err(error) })
}

/// Looks in every namespace, and for a berth of any name, since a wrong flag must strip no running one.
async fn sign_of_life(
    api: &Api,
    namespace: &str,
    scheduler_name: &str,
) -> Result<Option<String>, ApiError> {
    let is_in_the_way = |own: &Deployment| {
        let has = |flag: &str| chart::arguments(own).iter().any(|each| each == flag);
        own.spec.as_ref().is_some_and(|spec| spec.replicas != Some(0))
            && !has("--observe")
            && (has("--tasks=true") || has(&format!("--scheduler-name={scheduler_name}")))
    };
    if let Some(own) = chart::deployments(api, "").await?.into_iter().find(is_in_the_way) {
        let [place, name] =
            [own.metadata.namespace, own.metadata.name].map(Option::unwrap_or_default);
        return Ok(Some(format!("the Deployment {place}/{name}")));
    }
    for lease in api.read_all::<Lease>("", None).await? {
        let [place, name] =
            [lease.metadata.namespace, lease.metadata.name].map(Option::unwrap_or_default);
        if (name == scheduler_name || (place == namespace && name == "berth"))
            && let Some(holder) = leader::find(api, &place, &name).await?
        {
            return Ok(Some(format!("the holder of the Lease {place}/{name}, {holder}")));
        }
    }
    Ok(None)
}

/// It can be run again.
pub(crate) async fn run(
    api: &Api,
    namespace: &str,
    scheduler_name: &str,
) -> Result<Uninstalled, ApiError> {
    if let Some(sign) = sign_of_life(api, namespace, scheduler_name).await? {
        let message = format!(
            "berth still runs, as {sign}; stop `berth serve`, or run `helm uninstall`, first"
        );
        return Err(ApiError::Status { code: 409, message });
    }
    let mut done = Uninstalled::default();
    for plural in ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"] {
        let place =
            format!("{}/{scheduler_name}", path("admissionregistration.k8s.io/v1", "", plural));
        let deleted = unless_missing(api.send(Method::DELETE, &place, &Value::Null).await)?;
        done.removed.extend((!deleted.is_null()).then(|| format!("{plural}/{scheduler_name}")));
    }
    let list = async |kind: Kind| {
        unless_missing(api.list(&path(kind.api_version(), "", kind.plural()), None).await)
    };
    for node in list(Kind::Node).await? {
        let name = full_name(&node);
        let place = format!("{}/{name}", path("v1", "", "nodes"));
        if let Some(patch) = taints::patch(&node["spec"]["taints"], false) {
            unless_missing(api.patch(&place, "json", &patch).await)?;
            done.removed.push(format!("the taint {RESERVED_TAINT} of node {name}"));
        }
        if let Some(annotations) = Marks::of(&node, scheduler_name).patch(false, scheduler_name) {
            let patch = json!({"metadata": {"annotations": annotations}});
            unless_missing(api.patch(&place, "merge", &patch).await)?;
            done.removed.push(format!("the hold on node {name}"));
        }
    }
    // A pod that is not paid for keeps its gate, so that no other scheduler starts it.
    for pod in list(Kind::Pod)
        .await?
        .iter()
        .filter(|pod| pod["spec"]["schedulerName"] == scheduler_name || has(pod, privacy::MARK))
    {
        done.removed.extend(release(api, "v1", "pods", pod, privacy::MARK).await?);
        let waits =
            pod["spec"]["nodeName"].is_null() && pod["metadata"]["deletionTimestamp"].is_null();
        done.pending_pods
            .extend((waits && pod["status"]["phase"] == "Pending").then(|| full_name(pod)));
    }
    for task in list(Kind::Task).await? {
        done.removed.extend(
            release(api, API_VERSION, "tasks", &task, berth_tasks::MEMBER_FINALIZER).await?,
        );
        let Status { phase, cluster, .. } = Status::of(&task);
        let elsewhere =
            cluster.map(|member| format!(", whose copy in {member} goes on")).unwrap_or_default();
        done.unfinished_tasks.extend((!phase.is_final()).then(|| full_name(&task) + &elsewhere));
    }
    done.privacy_ledgers = list(Kind::PrivacyLedger).await?.iter().map(full_name).collect();
    Ok(done)
}

fn has(object: &Value, finalizer: &str) -> bool {
    items(&object["metadata"]["finalizers"]).any(|each| each == finalizer)
}

async fn release(
    api: &Api,
    version: &str,
    plural: &str,
    object: &Value,
    finalizer: &str,
) -> Result<Option<String>, ApiError> {
    let metadata = &object["metadata"];
    let Some(at) = items(&metadata["finalizers"]).position(|each| each == finalizer) else {
        return Ok(None);
    };
    let (entry, collection) = (
        format!("/metadata/finalizers/{at}"),
        path(version, &text(&metadata["namespace"]), plural),
    );
    let patch =
        json!([{"op": "test", "path": entry, "value": finalizer}, {"op": "remove", "path": entry}]);
    unless_missing(
        api.patch(&format!("{collection}/{}", text(&metadata["name"])), "json", &patch).await,
    )?;
    Ok(Some(format!("the finalizer of {plural}/{}", full_name(object))))
}
