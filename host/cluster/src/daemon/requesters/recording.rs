//! The webhook that records who asks for a pod or a workload. It never refuses one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use berth_admission::webhook::{add_patch, review_of};
use berth_objects::json::{items, text};
use berth_objects::{API_VERSION, Kind, REQUESTER_ANNOTATION, REQUESTER_PROOF_ANNOTATION};
use berth_policy::now;
use berth_task_kinds::task::owning_task;
use serde_json::{Value, json};

use crate::api::path;
use crate::daemon::webhook::ReviewRequest;
use crate::daemon::{Config, Shared};

pub(in crate::daemon) const PATH: &str = "record-requester";

const SERVICE_ACCOUNTS: &str = "system:serviceaccount:";
const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
/// A Job's thousand pods take one read of it, and an edit of it shows soon.
const OWNER_KEPT: Duration = Duration::from_secs(2);

/// Pods and all that can own them, each as its `apiVersion`, kind and plural.
pub(in crate::daemon) fn recorded_kinds(config: &Config) -> impl Iterator<Item = [&str; 3]> {
    let workloads = config.workload_kinds.iter();
    let others = [
        ["v1", "Pod", "pods"],
        ["apps/v1", "ReplicaSet", "replicasets"],
        [API_VERSION, "Task", Kind::Task.plural()],
    ];
    others.into_iter().chain(workloads.map(|own| [&*own.api_version, &*own.kind, &*own.plural]))
}

pub(in crate::daemon) async fn review(
    State(shared): State<Arc<Shared>>,
    ReviewRequest(request): ReviewRequest,
) -> Response {
    let mut response = json!({"uid": request["uid"], "allowed": true});
    let metadata = &request["object"]["metadata"];
    let annotations = &metadata["annotations"];
    if metadata.is_object() && (annotations.is_object() || annotations.is_null()) {
        let mut recorded = annotations.as_object().cloned().unwrap_or_default();
        let keys = [REQUESTER_ANNOTATION, REQUESTER_PROOF_ANNOTATION];
        recorded.retain(|key, _| !keys.contains(&key.as_str()));
        let values = record_for(&shared, &request).await.into_iter().flatten();
        recorded.extend(keys.map(String::from).into_iter().zip(values));
        let before =
            if annotations.is_null() { json!({}) } else { json!({"annotations": annotations}) };
        let after = if recorded.is_empty() && annotations.is_null() {
            json!({})
        } else {
            json!({"annotations": recorded})
        };
        add_patch(&mut response, &json!({"metadata": before}), &json!({"metadata": after}));
    }
    Json(review_of(response)).into_response()
}

/// The user and the proof that the object is to have.
async fn record_for(shared: &Shared, request: &Value) -> Option<[Value; 2]> {
    let key = shared.requesters.key.get()?;
    let mut metadata = request["object"]["metadata"].clone();
    metadata["namespace"] = request["namespace"].clone();
    let old = &request["oldObject"];
    if old.is_null() {
        let user = user_behind(shared, request).await?;
        let proof = key.sign(&metadata, &user, Some(now()));
        return Some([user.into(), proof.into()]);
    }
    // Whoever changes what a workload runs takes it over.
    if old["spec"] != request["object"]["spec"] && !is_a_controller(shared, request) {
        let user = user_behind(shared, request).await?;
        let proof = key.sign(&old["metadata"], &user, None);
        return Some([user.into(), proof.into()]);
    }
    key.verified_user(&old["metadata"])?;
    Some(
        [REQUESTER_ANNOTATION, REQUESTER_PROOF_ANNOTATION]
            .map(|own| old["metadata"]["annotations"][own].clone()),
    )
}

/// `None` if a controller or a pod asks on behalf of a user who is unknown.
async fn user_behind(shared: &Shared, request: &Value) -> Option<String> {
    let (namespace, requester) = (text(&request["namespace"]), &request["userInfo"]);
    if is_a_controller(shared, request) {
        let owner = items(&request["object"]["metadata"]["ownerReferences"])
            .find(|own| own["controller"] == true);
        let is_its_kind = |owner: &Value, [version, kind, _]: &[&str; 3]| {
            owner["kind"] == *kind && group_of(&text(&owner["apiVersion"])) == group_of(version)
        };
        if let Some(owner) = owner
            && let Some([version, _, plural]) =
                recorded_kinds(&shared.config).find(|own| is_its_kind(owner, own))
        {
            return user_of_owner(
                shared,
                &path(version, &namespace, plural),
                &owner["name"],
                &owner["uid"],
            )
            .await;
        }
    } else if namespace_of_account(request) == Some(&namespace) {
        // A token that was made for a pod names it, as when a Spark driver creates its executors.
        let [name, uid] = ["name", "uid"]
            .map(|part| &requester["extra"][format!("authentication.kubernetes.io/pod-{part}")][0]);
        if uid.is_string() {
            return user_of_owner(shared, &path("v1", &namespace, "pods"), name, uid).await;
        }
    }
    Some(text(&requester["username"]))
}

fn group_of(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

fn namespace_of_account(request: &Value) -> Option<&str> {
    let account = request["userInfo"]["username"].as_str()?.strip_prefix(SERVICE_ACCOUNTS)?;
    Some(account.split_once(':')?.0)
}

/// Anybody can name an owner, so only those are believed that no team can act as.
fn is_a_controller(shared: &Shared, request: &Value) -> bool {
    let user = &request["userInfo"]["username"];
    let is_the_platforms = |namespace: &str| {
        let is_a_teams = || shared.state.lock().scheduler.tenants().tree().lists(namespace);
        let is_exempt = shared.config.exempt_namespaces.iter().any(|own| own == namespace);
        is_exempt || (request["namespace"] != namespace && !is_a_teams())
    };
    *user == CONTROLLER_MANAGER
        || shared.requesters.own_user.get().is_some_and(|own| {
            let is_an_element = owning_task(&request["object"]).is_some();
            user == own
                && (request["kind"]["kind"] != "Task" || is_an_element)
                && has_owner(request)
        })
        || namespace_of_account(request).is_some_and(is_the_platforms)
}

fn has_owner(request: &Value) -> bool {
    request["object"]["metadata"]["ownerReferences"].is_array()
}

async fn user_of_owner(
    shared: &Shared,
    collection: &str,
    name: &Value,
    uid: &Value,
) -> Option<String> {
    let owners = &shared.requesters.owners;
    if let Some((user, _)) =
        owners.lock().get(uid.as_str()?).filter(|(_, at)| at.elapsed() < OWNER_KEPT)
    {
        return user.clone();
    }
    berth_objects::check_name("", name.as_str()?).ok()?;
    let stored = shared.api.get(&format!("{collection}/{}", text(name))).await.ok()?;
    let user = shared.requesters.user_of(&stored).filter(|_| stored["metadata"]["uid"] == *uid);
    let mut owners = owners.lock();
    owners.retain(|_, (_, at)| at.elapsed() < OWNER_KEPT);
    owners.insert(text(uid), (user.clone(), Instant::now()));
    user
}
