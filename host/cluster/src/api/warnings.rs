//! A write whose warnings are wanted, which kube's own calls leave out.

use http::{HeaderValue, Method, header};
use serde_json::Value;

use super::{Api, ApiError, TIMEOUT};
use crate::stored_json;

impl Api {
    /// A refusal can come with warnings too.
    pub async fn send_for_warnings(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> (Result<Value, ApiError>, Vec<String>) {
        let mut warnings = Vec::new();
        let exchange = async {
            let request = self.request_with(method, path, content_type, body)?;
            let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
            warnings.extend(head.headers.get_all(header::WARNING).iter().filter_map(text_of));
            let text = String::from_utf8_lossy(&body.collect_bytes().await?).into_owned();
            let answer = stored_json::parse::<Value>(&text);
            if head.status.is_success() {
                return answer.map_err(|error| ApiError::Unreachable(error.to_string()));
            }
            let message =
                answer.ok().and_then(|status| status["message"].as_str().map(String::from));
            Err(ApiError::refusal(head.status.as_u16(), message.unwrap_or(text)))
        };
        let answer = tokio::time::timeout(TIMEOUT, exchange).await;
        (answer.unwrap_or_else(|_| Err(ApiError::timed_out())), warnings)
    }
}

/// The API server writes `299 - "text"`, with quotes and backslashes escaped as JSON does.
fn text_of(warning: &HeaderValue) -> Option<String> {
    serde_json::from_slice(warning.as_bytes().strip_prefix(b"299 - ")?).ok()
}
