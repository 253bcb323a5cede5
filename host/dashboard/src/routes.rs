//! The files and the data, by URL. The data's shapes belong to the pages, and are no public interface.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Router, middleware};
use berth_server::{ApiError, bearer, blocking, failure};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::objects::PageQuery;
use crate::{
    Authenticator, DataSource, audit, devices, jobs, nodes, pods, policies, queue, sizing, tenants,
    timeline, workloads,
};

/// A page's name follows it.
pub const DATA_PATH: &str = "/dashboard/data/";

const MAX_CALLS_AT_ONCE: usize = 16;

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "style.css",
    "icon.svg",
    "main.js",
    "dom.js",
    "parts.js",
    "words.js",
    "pages.js",
    "shell.js",
    "log.js",
    "audit.js",
    "devices.js",
    "jobs.js",
    "nodes.js",
    "pods.js",
    "policies.js",
    "queue.js",
    "sizing.js",
    "tenants.js",
    "timeline.js",
    "workloads.js"
];

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub fn router(authenticator: Authenticator) -> Router {
    Router::new()
        .route("/", get(async || file("index.html")))
        .route("/dashboard/{name}", get(async |Path(name): Path<String>| file(&name)))
        .route(&format!("{DATA_PATH}{{page}}"), get(data))
        .with_state((authenticator, Arc::new(Semaphore::new(MAX_CALLS_AT_ONCE))))
        .layer(middleware::map_response(async |response: Response| (HEADERS, response)))
}

fn file(name: &str) -> Response {
    let Some((_, text)) = FILES.iter().find(|(known, _)| *known == name) else {
        return failure(StatusCode::NOT_FOUND, "there is no such file");
    };
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, kind)], *text).into_response()
}

async fn data(
    State((authenticator, turns)): State<(Authenticator, Arc<Semaphore>)>,
    Path(page): Path<String>,
    query: Result<Query<PageQuery>, QueryRejection>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let Ok(turn) = turns.try_acquire_owned() else {
        let problem = format!("berth is already answering {MAX_CALLS_AT_ONCE} viewers");
        return Ok(failure(StatusCode::TOO_MANY_REQUESTS, problem));
    };
    let text = blocking(move || {
        let (_turn, source) = (turn, authenticator(bearer(&headers))?);
        let Query(query) = query.map_err(|_| {
            ApiError::Invalid("This address is not valid. A rank and an attempt are numbers, and each field stands once.".into())
        })?;
        let answer = json!({
            "content": show(&page, &*source, &query)?,
            "viewer": source.viewer(),
            "namespaces": namespaces(&*source),
            "pause": policies::pause(&*source),
            "notices": source.staleness_notices(),
            "now": berth_policy::now(),
        });
        Ok(answer.to_string())
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], text.await?).into_response())
}

/// Those that the viewer is offered.
fn namespaces(source: &dyn DataSource) -> Vec<String> {
    match &source.viewer().namespaces {
        Some(own) => own.iter().cloned().collect(),
        None => source.read(|scheduler| scheduler.namespaces().0.keys().cloned().collect()),
    }
}

fn show(page: &str, source: &dyn DataSource, query: &PageQuery) -> Result<Value, ApiError> {
    query.check()?;
    match page {
        // The browser chooses where to land by who the viewer is.
        "start" => Ok(Value::Null),
        "nodes" => Ok(nodes::all(source, query)),
        "timeline" => Ok(timeline::all(source, query)),
        "devices" => Ok(devices::all(source, query)),
        "queue" => Ok(queue::all(source, query)),
        "tenants" => tenants::all(source, query),
        "workloads" => workloads::all(source, query),
        "workload" => workloads::one(source, query),
        "pods" => Ok(pods::all(source, query)),
        "pod" => pods::one(source, query),
        "tasks" => jobs::tasks(source, query),
        "task" => jobs::task(source, query),
        "history" => jobs::history(source, query),
        "record" => jobs::record(source, query),
        "sizing" => sizing::all(source, query),
        "policies" => policies::all(source, query),
        "audit" => audit::all(source, query),
        _ => Err(ApiError::NotFound("there is no such page".into())),
    }
}
