//! Answers a dry run that asks for an estimate, in a warning.
//!
//! The webhook does not know who calls it, so the answer names no workload.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use berth_admission::Admission;
use berth_admission::webhook::review_of;
use berth_objects::decode;
use berth_objects::json::text;
use berth_policy::now;
use serde_json::{Value, json};

use super::ReviewRequest;
use crate::daemon::Shared;
use crate::daemon::caller::Caller;

pub(super) const PATH: &str = "estimate";

const LONGEST_WAIT: Duration = Duration::from_secs(4);

pub(super) async fn review(
    State(shared): State<Arc<Shared>>,
    ReviewRequest(request): ReviewRequest,
) -> Json<Value> {
    let answer = estimate(&shared, &request)
        .await
        .unwrap_or_else(|problem| berth_objects::Estimate::unknown_as(&problem));
    Json(review_of(json!({"uid": request["uid"], "allowed": true, "warnings": [answer]})))
}

async fn estimate(shared: &Arc<Shared>, request: &Value) -> Result<String, String> {
    let namespace = text(&request["namespace"]);
    let turn = tokio::time::timeout(LONGEST_WAIT, shared.dry_runs.take(&namespace)).await;
    let turn = turn.map_err(|_| "berth is busy with other dry runs")?;
    let requester =
        Caller { shared, user: decode(&request["userInfo"]).unwrap_or_default() }.requester();
    let (own, object) = (shared.clone(), request["object"].clone());
    let work = move |admission: &Admission| {
        let (_turn, state) = (turn, own.state.lock());
        let (forecast, classes) = (
            state.scheduler.forecast(now()).without_names(),
            state.workloads.priority_classes.clone(),
        );
        drop(state);
        let kinds = own.config.workload_kinds.clone();
        Admission { requester, ..admission.clone() }
            .estimate_start(object, kinds, &classes, forecast)
    };
    shared.admitting(&namespace, work).await?
}
