//! Probes, metrics, and an API whose callers the cluster itself authenticates and authorises.

use std::io;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use berth_engine::NodeState;
use berth_objects::{DEFAULT_NAMESPACE, check_label, check_name};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;

use super::Shared;
use crate::api::{ApiError, path, pod_path};
use crate::remote::explanation;
use crate::{Journal, Verdict};

type Failure = (StatusCode, Json<Value>);
type Answer = Result<Json<Value>, Failure>;

pub(super) async fn serve(shared: Arc<Shared>, listener: TcpListener) -> io::Result<()> {
    let router = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .route("/api/v1/inventory", get(inventory))
        .route("/api/v1/observations", get(differences))
        .route("/api/v1/pods/{name}/explanation", get(explain));
    axum::serve(listener, router.with_state(shared)).await
}

fn failure(status: StatusCode, message: impl ToString) -> Failure {
    (status, Json(json!({"message": message.to_string()})))
}

fn passed_on(error: ApiError) -> Failure {
    failure(
        if error.code() == Some(404) { StatusCode::NOT_FOUND } else { StatusCode::BAD_GATEWAY },
        error,
    )
}

/// A standby is ready too.
async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    let state = shared.state.lock();
    match Vec::from_iter(state.unsynced.iter().copied()).join(", ") {
        _ if state.ready => (StatusCode::OK, "ok\n".into()),
        unsynced if unsynced.is_empty() => {
            (StatusCode::SERVICE_UNAVAILABLE, "loading the policies\n".into())
        }
        unsynced => (StatusCode::SERVICE_UNAVAILABLE, format!("listing {unsynced}\n")),
    }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let text = shared.metrics.text(&shared.state.lock());
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

/// Lets through a caller whom RBAC allows this.
async fn authorise(shared: &Shared, headers: &HeaderMap, attributes: Value) -> Result<(), Failure> {
    let unknown = || {
        failure(StatusCode::UNAUTHORIZED, "send a token of this cluster as `Authorization: Bearer`")
    };
    let token = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let review = async |group: &str, plural: &str, spec: Value| {
        let mut answer = shared
            .api
            .send(Method::POST, &path(group, "", plural), &json!({"spec": spec}))
            .await
            .map_err(passed_on)?;
        Ok::<_, Failure>(answer["status"].take())
    };
    let caller = review(
        "authentication.k8s.io/v1",
        "tokenreviews",
        json!({"token": token.ok_or_else(unknown)?}),
    )
    .await?;
    if caller["authenticated"] != true {
        return Err(unknown());
    }
    let user = &caller["user"];
    let question = json!({
        "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"], "resourceAttributes": attributes,
    });
    if review("authorization.k8s.io/v1", "subjectaccessreviews", question).await?["allowed"] != true
    {
        let (verb, resource) = (&attributes["verb"], &attributes["resource"]);
        return Err(failure(
            StatusCode::FORBIDDEN,
            format!("{} may not {verb} {resource} there", user["username"]),
        ));
    }
    Ok(())
}

#[derive(Deserialize)]
struct Scope {
    namespace: Option<String>,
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
        json!({"verb": "get", "resource": "pods", "namespace": namespace, "name": name}),
    )
    .await?;
    Ok(Json(json!(explanation(
        &shared.api.get(&pod_path(namespace, &name)).await.map_err(passed_on)?
    ))))
}

/// What this replica counts on each node.
async fn inventory(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Answer {
    authorise(&shared, &headers, json!({"verb": "list", "resource": "pods"})).await?;
    let describe = |NodeState { node, load, residents, .. }: &NodeState| {
        let amounts = |all: &berth_engine::Resources| {
            all.iter().map(|(name, amount)| (name.to_owned(), amount.into())).collect::<Map<_, _>>()
        };
        let counted = json!({
            "allocatable": amounts(&node.allocatable),
            "requested": amounts(&load.requested),
            "gpuFreeMilli": node.manages_gpus.then_some(&load.gpu_free_milli),
            "pods": Vec::from_iter(residents.keys()),
        });
        (node.name.clone(), counted)
    };
    let state = shared.state.lock();
    Ok(Json(
        state
            .scheduler
            .engine
            .inventory()
            .nodes()
            .map(|(_, each)| describe(each))
            .collect::<Map<_, _>>()
            .into(),
    ))
}

async fn differences(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Answer {
    authorise(&shared, &headers, json!({"verb": "list", "resource": "pods"})).await?;
    if !shared.config.observe {
        return Err(failure(StatusCode::NOT_FOUND, "this berth does not run with --observe"));
    }
    let reading =
        tokio::task::spawn_blocking(move || Journal::open(&shared.config.data_dir)?.observations());
    let all = reading.await.map_err(io::Error::from).flatten();
    let mut observations =
        all.map_err(|error| failure(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    observations.retain(|each| each.verdict != Verdict::Agrees);
    Ok(Json(json!(observations)))
}
