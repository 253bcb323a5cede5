//! berth creates a Task's objects with its own rights, so its author must have those rights too.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use berth_admission::webhook::{refuse, review_of};
use berth_task_kinds::task::Task;
use berth_tasks::{Resource, check_submission};
use serde_json::{Value, json};

use super::ReviewRequest;
use crate::api::action;
use crate::daemon::Shared;
use crate::daemon::caller::{Caller, Failure};

pub(super) const PATH: &str = "validate-task";

pub(super) async fn review(
    State(shared): State<Arc<Shared>>,
    ReviewRequest(request): ReviewRequest,
) -> Response {
    let mut response = json!({"uid": request["uid"], "allowed": true});
    match judge(&shared, &request).await {
        Ok(()) => {}
        Err(Failure(StatusCode::FORBIDDEN, problem)) => refuse(&mut response, &problem),
        Err(unanswered) => return unanswered.into_response(),
    }
    Json(review_of(response)).into_response()
}

async fn judge(shared: &Shared, request: &Value) -> Result<(), Failure> {
    let before = Some(&request["oldObject"]).filter(|old| old.is_object());
    let task: Task = check_submission(&request["object"], before)
        .map_err(|error| Failure(StatusCode::FORBIDDEN, error.to_string()))?;
    let caller =
        Caller { shared, user: berth_objects::decode(&request["userInfo"]).unwrap_or_default() };
    for Resource(version, plural) in Resource::launched_by(&task) {
        let group = berth_objects::group_and_version(version).0;
        let asked = caller
            .may(action("create", group, plural, request["namespace"].as_str().unwrap_or_default()))
            .await;
        asked.map_err(|Failure(status, problem)| {
            Failure(status, format!("this Task launches {plural}, and {problem}"))
        })?;
    }
    Ok(())
}
