//! Refuses a policy that could never load, so that its author hears of it at once.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use berth_admission::webhook::{refuse, review_of};
use berth_objects::Kind;
use berth_objects::json::text;
use berth_policy_kinds::Policy;
use berth_server::failure;
use serde_json::json;

use super::ReviewRequest;
use crate::daemon::Shared;

pub(super) const PATH: &str = "validate-policy";

pub(super) async fn review(
    State(shared): State<Arc<Shared>>,
    ReviewRequest(request): ReviewRequest,
) -> Response {
    let mut response = json!({"uid": request["uid"], "allowed": true});
    let is_a_teams = request["kind"]["kind"] == Kind::Policy.name();
    let kind = if is_a_teams { Kind::Policy } else { Kind::ClusterPolicy };
    // Checking settings runs a plugin, so it waits in the namespace's line as a pod does.
    let turn = shared.reviews.take(&text(&request["namespace"])).await;
    let checking = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        Policy::parse(kind, &request["object"]).and_then(|policy| shared.loader.check(&policy))
    });
    match checking.await {
        Ok(Ok(())) => {}
        Ok(Err(problem)) => refuse(&mut response, &problem.to_string()),
        Err(error) => return failure(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
    Json(review_of(response)).into_response()
}
