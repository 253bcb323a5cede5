//! Tells whoever makes a Reservation, in a warning, that it cannot be kept.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use berth_admission::webhook::{refuse, review_of};
use berth_policy_kinds::Reservation;
use serde_json::{Value, json};

use super::ReviewRequest;
use crate::daemon::Shared;

pub(super) const PATH: &str = "validate-reservation";

pub(super) async fn review(
    State(shared): State<Arc<Shared>>,
    ReviewRequest(request): ReviewRequest,
) -> Json<Value> {
    let mut response = json!({"uid": request["uid"], "allowed": true});
    match Reservation::parse(&request["object"]) {
        Err(error) => refuse(&mut response, &error.to_string()),
        Ok(reservation) => {
            if let Some(warning) = shared.state.lock().warning_about(&reservation) {
                response["warnings"] = json!([warning]);
            }
        }
    }
    Json(review_of(response))
}
