//! Probes, metrics, and an API whose callers the cluster itself authenticates and authorises.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use berth_admission::Admission;
use berth_engine::NodeState;
use berth_objects::{DEFAULT_NAMESPACE, check_label, check_name};
use berth_server::{MAX_MANIFEST_BYTES, manifests, unread};
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Shared;
use super::caller::{Caller, Failure};
use crate::api::{action, pod_path};
use crate::remote::explanation;
use crate::{Agreement, Observations};

type Answer = Result<Json<Value>, Failure>;

pub(super) fn api(shared: &Arc<Shared>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .route("/api/v1/admit", post(admit).layer(DefaultBodyLimit::max(MAX_MANIFEST_BYTES)))
        .route("/api/v1/inventory", get(inventory))
        .route("/api/v1/observations", get(differences))
        .route("/api/v1/pods/{name}/explanation", get(explain))
        .route("/openapi.json", get(async || Json(berth_server::openapi("cluster"))))
        .with_state(shared.clone())
        .layer(axum::middleware::map_response(berth_server::as_json))
}

fn failure(status: StatusCode, message: impl ToString) -> Failure {
    Failure(status, message.to_string())
}

/// A standby is ready too.
async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    let state = shared.state.lock();
    if let Some(problem) = state.watch_health.problem() {
        return (StatusCode::SERVICE_UNAVAILABLE, problem + "\n");
    }
    match Vec::from_iter(state.unsynced.iter().copied()).join(", ") {
        _ if state.ready => (StatusCode::OK, "ok\n".into()),
        unsynced if unsynced.is_empty() => {
            (StatusCode::SERVICE_UNAVAILABLE, "loading the policies\n".into())
        }
        unsynced => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {unsynced}\n")),
    }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let text = shared.metrics.text(&shared);
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

async fn authorise(
    shared: &Shared,
    headers: &HeaderMap,
    action: ResourceAttributes,
) -> Result<(), Failure> {
    Caller::of(shared, headers).await?.may(action).await
}

#[derive(Deserialize)]
struct Scope {
    namespace: Option<String>,
}

/// What the webhooks would do if the caller created these workloads' pods.
async fn admit(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    Query(scope): Query<Scope>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, Failure> {
    let caller = Caller::of(&shared, &headers).await?;
    let body = match body {
        Ok(body) => body,
        Err(rejection) => return Ok(unread(&rejection, MAX_MANIFEST_BYTES)),
    };
    let unavailable = |problem| failure(StatusCode::SERVICE_UNAVAILABLE, problem);
    let kinds = shared.config.workload_kinds.clone();
    let reading =
        tokio::task::spawn_blocking(move || manifests(&body, scope.namespace.as_deref(), kinds));
    let mut input = match reading.await.map_err(|error| unavailable(error.to_string()))? {
        Ok(input) => input,
        Err(error) => return Ok(error.into_response()),
    };
    let wanted: BTreeSet<_> =
        input.workloads.iter().map(|each| (each.namespace(), each.kind_names())).collect();
    let mut missing = BTreeSet::new();
    for (namespace, (_, api_version, plural)) in &wanted {
        let group = berth_objects::group_and_version(api_version).0;
        caller.may(action("create", group, plural, namespace)).await?;
        shared.learn_namespace(namespace).await.map_err(unavailable)?;
        if !shared.state.lock().scheduler.namespaces().0.contains_key(*namespace) {
            missing.insert(format!(
                "the namespace {namespace} does not exist, so its labels are unknown"
            ));
        }
    }
    let line = wanted.first().map_or(DEFAULT_NAMESPACE, |(namespace, _)| namespace).to_owned();
    input.warnings.extend(missing);
    let (requester, exempt) = (caller.requester(), shared.config.exempt_namespaces.clone());
    let work = move |admission: &Admission| {
        Admission { requester, ..admission.clone() }.preview(&input, &exempt)
    };
    let preview = shared.admitting(&line, work).await.map_err(unavailable)?;
    Ok(Json(preview.map_err(|error| failure(StatusCode::BAD_REQUEST, error))?).into_response())
}

async fn explain(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    Path(name): Path<String>,
    Query(scope): Query<Scope>,
) -> Answer {
    let namespace = scope.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
    check_label("namespace", namespace)
        .and(check_name("name", &name))
        .map_err(|error| failure(StatusCode::BAD_REQUEST, error))?;
    authorise(
        &shared,
        &headers,
        ResourceAttributes { name: Some(name.clone()), ..action("get", "", "pods", namespace) },
    )
    .await?;
    let found = explanation(&shared.api.get(&pod_path(namespace, &name)).await?);
    Ok(Json(json!(found.map_err(|problem| failure(StatusCode::BAD_REQUEST, problem))?)))
}

/// What this replica counts on each node.
async fn inventory(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Answer {
    authorise(&shared, &headers, action("list", "", "pods", "")).await?;
    let describe = |NodeState { node, load, residents, .. }: &NodeState| {
        let amounts = |all: &berth_engine::Resources| {
            all.iter().map(|(name, amount)| (name.to_owned(), amount.into())).collect::<Map<_, _>>()
        };
        let counted = json!({
            "allocatable": amounts(&node.allocatable),
            "requested": amounts(&load.requested),
            "gpu_free_milli": node.manages_gpus.then_some(&load.gpu_free_milli),
            "pods": Vec::from_iter(residents.keys()),
        });
        (node.name.clone(), counted)
    };
    let state = shared.state.lock();
    Ok(Json(
        state
            .scheduler
            .engine()
            .inventory()
            .nodes()
            .map(|(_, each)| describe(each))
            .collect::<Map<_, _>>()
            .into(),
    ))
}

async fn differences(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Answer {
    authorise(&shared, &headers, action("list", "", "pods", "")).await?;
    if !shared.config.observe {
        return Err(failure(StatusCode::NOT_FOUND, "this berth does not run with --observe"));
    }
    let reading =
        tokio::task::spawn_blocking(move || Observations::open(&shared.config.data_dir)?.all());
    let all = reading.await.map_err(io::Error::from).flatten();
    let mut observations =
        all.map_err(|error| failure(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    observations.retain(|each| each.verdict != Agreement::Agrees);
    Ok(Json(json!(observations)))
}
