//! The `Ready` condition in the status of berth's own kinds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_transition_time: Option<String>,
}

impl Condition {
    pub fn ready(reason: &str) -> Self {
        Self {
            kind: "Ready".into(),
            status: "True".into(),
            reason: reason.into(),
            ..Self::default()
        }
    }

    pub fn not_ready(reason: &str, message: impl ToString) -> Self {
        Self { status: "False".into(), ..Self::ready(reason).saying(message) }
    }

    /// Its message, unless it holds.
    pub fn problem(&self) -> Option<&str> {
        self.message.as_deref().filter(|_| self.status != "True")
    }

    /// In place of `Ready`.
    pub fn of_type(self, kind: &str) -> Self {
        Self { kind: kind.into(), ..self }
    }

    pub fn saying(self, message: impl ToString) -> Self {
        Self { message: Some(message.to_string()), ..self }
    }

    /// Gives it the time at which its status last changed, by the one that it replaces.
    pub fn stamp(&mut self, stored: Option<&Self>) {
        let unchanged = stored.filter(|stored| stored.status == self.status);
        let since = unchanged.and_then(|stored| stored.last_transition_time.clone());
        self.last_transition_time =
            since.or_else(|| Some(format!("{:.0}", jiff::Timestamp::now())));
    }
}
