//! Who calls the API, and what they may do: the cluster itself answers both.

use axum::http::{HeaderMap, Method, StatusCode};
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

impl<'a> Caller<'a> {
    pub async fn of(shared: &'a Shared, headers: &HeaderMap) -> Result<Self, Failure> {
        let unknown = || {
            Failure(
                StatusCode::UNAUTHORIZED,
                "send a token of this cluster as `Authorization: Bearer`".into(),
            )
        };
        let token = Some(berth_server::bearer(headers))
            .filter(|own| !own.is_empty())
            .ok_or_else(unknown)?;
        let (reviews, review) = (
            path("authentication.k8s.io/v1", "", "tokenreviews"),
            json!({"spec": {"token": token}}),
        );
        let mut status = shared.api.send(Method::POST, &reviews, &review).await?["status"].take();
        (status["authenticated"] == true)
            .then(|| Self { shared, user: status["user"].take() })
            .ok_or_else(unknown)
    }

    /// `attributes` are those of a SubjectAccessReview.
    pub async fn may(&self, attributes: Value) -> Result<(), Failure> {
        let user = &self.user;
        let subject = json!({"user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"]});
        if self.shared.api.may(Some(subject), &attributes).await? {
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
