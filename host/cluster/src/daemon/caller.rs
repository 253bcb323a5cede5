//! Who calls the API, and what they may do: the cluster itself answers both.

use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use berth_admission::Requester;
use berth_objects::json::{items, text};
use serde_json::{Value, json};

use super::Shared;
use crate::api::{ApiError, path};

pub(super) struct Failure(pub StatusCode, pub String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        berth_server::failure(self.0, self.1)
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self(
            if error.code() == Some(404) { StatusCode::NOT_FOUND } else { StatusCode::BAD_GATEWAY },
            error.to_string(),
        )
    }
}

pub(super) struct Caller<'a> {
    pub shared: &'a Shared,
    /// As a TokenReview or an AdmissionReview gives it.
    pub user: Value,
}

async fn review(
    shared: &Shared,
    group: &str,
    plural: &str,
    spec: Value,
) -> Result<Value, ApiError> {
    Ok(shared.api.send(Method::POST, &path(group, "", plural), &json!({"spec": spec})).await?["status"].take())
}

impl<'a> Caller<'a> {
    pub async fn of(shared: &'a Shared, headers: &HeaderMap) -> Result<Self, Failure> {
        let unknown = || {
            Failure(
                StatusCode::UNAUTHORIZED,
                "send a token of this cluster as `Authorization: Bearer`".into(),
            )
        };
        let token = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let mut status = review(
            shared,
            "authentication.k8s.io/v1",
            "tokenreviews",
            json!({"token": token.ok_or_else(unknown)?}),
        )
        .await?;
        (status["authenticated"] == true)
            .then(|| Self { shared, user: status["user"].take() })
            .ok_or_else(unknown)
    }

    /// `attributes` are those of a SubjectAccessReview.
    pub async fn may(&self, attributes: Value) -> Result<(), Failure> {
        let user = &self.user;
        let question = json!({
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"], "resourceAttributes": attributes,
        });
        if review(self.shared, "authorization.k8s.io/v1", "subjectaccessreviews", question).await?["allowed"]
            == true
        {
            return Ok(());
        }
        let [name, verb, resource] =
            [&user["username"], &attributes["verb"], &attributes["resource"]].map(text);
        let place = attributes["namespace"].as_str().unwrap_or("all namespaces");
        Err(Failure(StatusCode::FORBIDDEN, format!("{name} may not {verb} {resource} in {place}")))
    }

    pub fn requester(&self) -> Requester {
        Requester {
            name: text(&self.user["username"]),
            groups: items(&self.user["groups"]).map(text).collect(),
        }
    }
}
