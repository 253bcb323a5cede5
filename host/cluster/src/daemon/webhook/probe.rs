//! Lets `berth doctor` see whether the API server reaches berth.
//!
//! The doctor makes a dry run of a ConfigMap with this label. berth refuses it, since the API server
//! passes a refusal's words on, as it does its own if the call fails.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use berth_admission::webhook::{read_review, refuse, review_of};
use berth_server::ApiError;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::daemon::Shared;

pub(super) const PATH: &str = "probe";
pub(crate) const PROBE_LABEL: &str = "berth.dev/probe";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Greeting {
    pub version: String,
    pub certificate_expires: Option<jiff::Timestamp>,
}

impl Greeting {
    pub fn within(message: &str) -> Option<Self> {
        serde_json::from_str(&message[message.find('{')?..]).ok()
    }
}

pub(super) async fn answer(
    State(shared): State<Arc<Shared>>,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    let mut response = json!({"uid": read_review(&body)?["uid"]});
    let certificate_expires = shared.state.lock().certificate_expires;
    let greeting = Greeting { version: env!("CARGO_PKG_VERSION").into(), certificate_expires };
    refuse(&mut response, &json!(greeting).to_string());
    Ok(Json(review_of(response)))
}
