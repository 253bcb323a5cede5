//! The admission webhooks, which every replica answers.

mod certificate;
mod estimates;
mod policies;
mod probe;
mod registration;
mod reservations;
mod tasks;
mod tls;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use berth_admission::Admitted;
use berth_admission::webhook::{Phase, RECORDED_KEY, Review, read_review};
use berth_server::{failure, unread};
use serde_json::Value;
use tokio::net::TcpListener;

pub(super) use self::certificate::{FIRST_CERTIFICATE, certified_name};
pub(crate) use self::probe::{Greeting, PROBE_LABEL};
pub(super) use self::registration::{Registered, Registrar};
pub use self::tls::provider as tls_provider;
use super::{Shared, requesters};

/// The API server takes 3 MiB in a request, and an update's review has the pod twice.
const MAX_REVIEW_BYTES: usize = 7 << 20;

#[derive(Clone, Debug)]
pub struct WebhookConfig {
    /// Where the API server reaches berth. Without it, nothing is registered.
    pub address: Option<WebhookAddress>,
    /// Holds `tls.crt`, `tls.key` and perhaps `ca.crt`. Without it, berth makes its own.
    pub cert_dir: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub enum WebhookAddress {
    Url(Uri),
    /// In berth's own namespace, on port 443.
    Service(String),
}

/// The `request` of an AdmissionReview.
pub(super) struct ReviewRequest(pub Value);

impl<S: Send + Sync> FromRequest<S> for ReviewRequest {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let body = Bytes::from_request(request, state)
            .await
            .map_err(|rejection| unread(&rejection, MAX_REVIEW_BYTES))?;
        read_review(&body).map(Self).map_err(|error| failure(StatusCode::BAD_REQUEST, error))
    }
}

pub(super) async fn serve(
    shared: &Arc<Shared>,
    listener: Option<TcpListener>,
    api: Router,
) -> std::io::Result<()> {
    let (Some(listener), Some(config)) = (listener, &shared.config.webhook) else {
        return std::future::pending().await;
    };
    let mut router = Router::new();
    for (path, handler) in [
        (tasks::PATH, post(tasks::review)),
        (policies::PATH, post(policies::review)),
        (reservations::PATH, post(reservations::review)),
        (estimates::PATH, post(estimates::review)),
        (requesters::PATH, post(requesters::review)),
        (Phase::Mutate.name(), post(|shared, body| review(shared, Phase::Mutate, body))),
        (Phase::Validate.name(), post(|shared, body| review(shared, Phase::Validate, body))),
    ] {
        router = router
            .route(&format!("/{path}"), handler.layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES)));
    }
    let router = router.route(&format!("/{}", probe::PATH), post(probe::answer));
    let current = Arc::new(tls::Current::default());
    tokio::select! {
        ended = tls::serve(listener, current.clone(), router.with_state(shared.clone()).merge(api), shared.closing.subscribe()) => ended,
        () = certificate::keep(shared, config, &current) => Ok(()),
    }
}

async fn review(
    State(shared): State<Arc<Shared>>,
    phase: Phase,
    body: Result<Bytes, BytesRejection>,
) -> Response {
    let began = Instant::now();
    let (result, response) = answer(&shared, phase, body).await;
    shared.metrics.reviewed(phase.name(), result, began.elapsed());
    response
}

async fn answer(
    shared: &Arc<Shared>,
    phase: Phase,
    body: Result<Bytes, BytesRejection>,
) -> (&'static str, Response) {
    let mut review = match body.map(|body| Review::parse(phase, &body)) {
        Ok(Ok(review)) => review,
        Ok(Err(error)) => return ("invalid", failure(StatusCode::BAD_REQUEST, error)),
        Err(rejection) => return ("invalid", unread(&rejection, MAX_REVIEW_BYTES)),
    };
    let namespace = review.namespace.clone();
    review.subject.take_if(|_| shared.config.exempt_namespaces.contains(&namespace));
    let workload = review.subject.as_ref().map(Admitted::workload);
    let answering = async {
        if let Some(subject) = &review.subject {
            shared.wait_for_policies(subject).await?;
        }
        shared.admitting(&namespace, |admission| review.answer(admission)).await
    };
    match answering.await {
        Ok(answer) => {
            if let Some(recorded) = answer["response"]["auditAnnotations"][RECORDED_KEY].as_str() {
                tracing::info!(namespace, workload, "{recorded}");
            }
            let result = match &answer["response"] {
                response if response["allowed"] == false => "refused",
                response if response["patch"].is_null() => "allowed",
                _ => "changed",
            };
            (result, Json(answer).into_response())
        }
        Err(problem) => ("unavailable", failure(StatusCode::SERVICE_UNAVAILABLE, problem)),
    }
}
