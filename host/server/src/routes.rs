//! The local daemon's routes, and the limits on requests.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, Path, Query, Request, State};
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use berth_logs::{JobKey, LogId};
use berth_objects::{DEFAULT_NAMESPACE, Kind};
use berth_sandbox::Limits;
use berth_task_kinds::task::MAX_FOLDER_BYTES;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::{
    ApiError, Backend, LogChunk, LogOptions, LogStream, MAX_MANIFEST_BYTES, ObjectName, Token,
    bearer, manifests, openapi,
};

pub(crate) const MAX_OBJECT_BYTES: usize = 1 << 20;
const PLAIN_TEXT: [(HeaderName, &str); 2] =
    [(header::CONTENT_TYPE, "text/plain"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
const LOG_POLL: Duration = Duration::from_millis(50);

type Shared = State<Arc<dyn Backend>>;
type Answer = Result<Response, ApiError>;

pub fn router(backend: Arc<dyn Backend>, token: Token) -> Router {
    Router::new()
        .route("/api/v1/objects", post(apply).layer(DefaultBodyLimit::max(MAX_OBJECT_BYTES)))
        .route("/api/v1/objects/{kind}", get(list))
        .route(
            "/api/v1/objects/{kind}/{name}",
            get(read).delete(delete).patch(merge).layer(DefaultBodyLimit::max(MAX_OBJECT_BYTES)),
        )
        .route("/api/v1/pods/{name}/explanation", get(explain))
        .route("/api/v1/pods/{name}/log", get(log))
        .route("/api/v1/taskrecords/{name}/logs", get(kept_logs))
        .route("/api/v1/taskrecords/{name}/logs/{attempt}/{rank}", get(kept_log))
        .route(
            "/api/v1/tasks/{name}/folder",
            put(receive_folder).layer(DefaultBodyLimit::max(MAX_FOLDER_BYTES)),
        )
        .route("/api/v1/admit", post(admit).layer(DefaultBodyLimit::max(MAX_MANIFEST_BYTES)))
        .route("/api/v1/estimate", post(estimate).layer(DefaultBodyLimit::max(MAX_OBJECT_BYTES)))
        .route("/api/v1/plugins", post(push).layer(DefaultBodyLimit::max(Limits::PLUGIN_BYTES)))
        .layer(middleware::from_fn_with_state(token, require_token))
        .route("/healthz", get(async || "ok\n"))
        .route("/openapi.json", get(async || Json(openapi("local"))))
        .with_state(backend)
        .layer(middleware::map_response(as_json))
}

pub fn failure(status: StatusCode, message: impl ToString) -> Response {
    (status, Json(json!({"message": message.to_string()}))).into_response()
}

/// axum's own refusals, as of a bad query, are plain text.
pub async fn as_json(response: Response) -> Response {
    let kind = response.headers().get(header::CONTENT_TYPE);
    if !response.status().is_client_error() || kind.is_some_and(|own| own == "application/json") {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let said = axum::body::to_bytes(body, MAX_OBJECT_BYTES).await.unwrap_or_default();
    let message = if said.is_empty() {
        head.status.to_string()
    } else {
        String::from_utf8_lossy(&said).into()
    };
    head.headers.remove(header::CONTENT_TYPE);
    head.headers.remove(header::CONTENT_LENGTH);
    (head.headers, failure(head.status, message)).into_response()
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Refused(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        failure(status, self)
    }
}

async fn require_token(State(token): State<Token>, request: Request, next: Next) -> Answer {
    token.check(bearer(request.headers()))?;
    Ok(next.run(request).await)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scope {
    namespace: Option<String>,
    grace_period_seconds: Option<u64>,
}

impl Scope {
    fn name(&self, kind: Kind, name: &str) -> ObjectName {
        ObjectName::new(kind, self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE), name)
    }

    fn job(&self, record: &str) -> Result<JobKey, ApiError> {
        let namespace = self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        JobKey::new(namespace, record).map_err(ApiError::of_kept_log)
    }
}

fn kind(word: &str) -> Result<Kind, ApiError> {
    Kind::from_word(word).ok_or_else(|| ApiError::NotFound(format!("there is no kind {word:?}")))
}

/// Keeps plugins and the disk off the async workers.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    spawn_blocking(work).await.map_err(|error| ApiError::Internal(error.to_string()))?
}

async fn answer<T: Serialize + Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Answer {
    Ok(Json(blocking(work).await?).into_response())
}

/// For a body that could not be read within `limit` bytes.
pub fn unread(rejection: &BytesRejection, limit: usize) -> Response {
    failure(
        rejection.status(),
        format!("{}; the limit is {} MiB", rejection.body_text(), limit >> 20),
    )
}

async fn admit(
    State(backend): Shared,
    Query(scope): Query<Scope>,
    body: Result<Bytes, BytesRejection>,
) -> Answer {
    match body {
        Ok(body) => {
            answer(move || {
                backend.preview(&manifests(&body, scope.namespace.as_deref(), Default::default())?)
            })
            .await
        }
        Err(rejection) => Ok(unread(&rejection, MAX_MANIFEST_BYTES)),
    }
}

async fn estimate(State(backend): Shared, body: Result<Bytes, BytesRejection>) -> Answer {
    match body {
        Ok(body) => answer(move || Ok(json!({"message": backend.estimate(parsed(&body)?)?}))).await,
        Err(rejection) => Ok(unread(&rejection, MAX_OBJECT_BYTES)),
    }
}

async fn apply(State(backend): Shared, body: Result<Bytes, BytesRejection>) -> Answer {
    match body {
        Ok(body) => answer(move || backend.apply(parsed(&body)?)).await,
        Err(rejection) => Ok(unread(&rejection, MAX_OBJECT_BYTES)),
    }
}

fn parsed(body: &[u8]) -> Result<Value, ApiError> {
    serde_json::from_slice(body)
        .map_err(|error| ApiError::Invalid(format!("the body is not JSON: {error}")))
}

async fn push(State(backend): Shared, body: Result<Bytes, BytesRejection>) -> Answer {
    match body {
        Ok(component) => answer(move || backend.push_plugin(&component)).await,
        Err(rejection) => Ok(unread(&rejection, Limits::PLUGIN_BYTES)),
    }
}

async fn list(
    State(backend): Shared,
    Path(word): Path<String>,
    Query(scope): Query<Scope>,
) -> Answer {
    answer(move || backend.list(kind(&word)?, scope.namespace.as_deref()).map(crate::list)).await
}

async fn read(
    State(backend): Shared,
    Path((word, name)): Path<(String, String)>,
    Query(scope): Query<Scope>,
) -> Answer {
    answer(move || backend.get(&scope.name(kind(&word)?, &name))).await
}

async fn merge(
    State(backend): Shared,
    Path((word, name)): Path<(String, String)>,
    Query(scope): Query<Scope>,
    body: Result<Bytes, BytesRejection>,
) -> Answer {
    let patch = match body {
        Ok(patch) => patch,
        Err(rejection) => return Ok(unread(&rejection, MAX_OBJECT_BYTES)),
    };
    blocking(move || backend.merge(&scope.name(kind(&word)?, &name), &parsed(&patch)?)).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn delete(
    State(backend): Shared,
    Path((word, name)): Path<(String, String)>,
    Query(scope): Query<Scope>,
) -> Answer {
    blocking(move || backend.delete(&scope.name(kind(&word)?, &name), scope.grace_period_seconds))
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn explain(
    State(backend): Shared,
    Path(name): Path<String>,
    Query(scope): Query<Scope>,
) -> Answer {
    answer(move || backend.explain(&scope.name(Kind::Pod, &name))).await
}

async fn log(
    State(backend): Shared,
    Path(name): Path<String>,
    Query(scope): Query<Scope>,
    Query(options): Query<LogOptions>,
) -> Answer {
    let log = blocking(move || backend.log(&scope.name(Kind::Pod, &name), &options)).await?;
    let body = Body::from_stream(futures_util::stream::try_unfold(log, next_bytes));
    Ok((PLAIN_TEXT, body).into_response())
}

async fn kept_logs(
    State(backend): Shared,
    Path(name): Path<String>,
    Query(scope): Query<Scope>,
) -> Answer {
    answer(move || {
        let all = backend.log_store().list(&scope.job(&name)?);
        all.map(crate::list).map_err(ApiError::of_kept_log)
    })
    .await
}

async fn kept_log(
    State(backend): Shared,
    Path((name, attempt, rank)): Path<(String, u32, u32)>,
    Query(scope): Query<Scope>,
) -> Answer {
    let text = blocking(move || {
        let log = backend.log_store().read_from(&scope.job(&name)?, LogId { attempt, rank }, 0);
        let mut text = Vec::new();
        log.map_err(ApiError::of_kept_log)?.read_to_end(&mut text)?;
        Ok(text)
    });
    Ok((PLAIN_TEXT, text.await?).into_response())
}

async fn receive_folder(
    State(backend): Shared,
    Path(name): Path<String>,
    Query(scope): Query<Scope>,
    body: Result<Bytes, BytesRejection>,
) -> Answer {
    let archive = match body {
        Ok(archive) => archive,
        Err(rejection) => return Ok(unread(&rejection, MAX_FOLDER_BYTES)),
    };
    blocking(move || backend.receive_folder(&scope.name(Kind::Task, &name), &archive)).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn next_bytes(
    mut log: Box<dyn LogStream>,
) -> io::Result<Option<(Vec<u8>, Box<dyn LogStream>)>> {
    loop {
        let chunk;
        (chunk, log) = spawn_blocking(move || (log.next_chunk(), log)).await?;
        match chunk? {
            LogChunk::Bytes(bytes) => return Ok(Some((bytes, log))),
            LogChunk::NothingYet => tokio::time::sleep(LOG_POLL).await,
            LogChunk::End => return Ok(None),
        }
    }
}
