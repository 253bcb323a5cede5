//! The end of a container's log.

use berth_logs::terminal::{self, Span};
use berth_objects::json::{items, text};
use berth_server::{ApiError, ObjectName};
use serde::Serialize;
use serde_json::Value;

use crate::DataSource;
use crate::objects::PageQuery;

pub(crate) const LOG_BYTES: usize = 1 << 20;
/// A page reads its log again every few seconds.
const MAX_BYTES_READ: usize = 64 << 20;

/// Keeps the last [`LOG_BYTES`] of what is read.
#[derive(Default)]
pub struct LogEnd {
    bytes: Vec<u8>,
    read: usize,
}

impl LogEnd {
    pub fn push(&mut self, more: &[u8]) -> Result<(), ApiError> {
        self.read += more.len();
        if self.read > MAX_BYTES_READ {
            let problem = format!(
                "Its last lines are over {} MiB, so only `berth logs` shows them.",
                MAX_BYTES_READ >> 20
            );
            return Err(ApiError::Invalid(problem));
        }
        self.bytes.extend_from_slice(more);
        if self.bytes.len() > 2 * LOG_BYTES {
            self.bytes.drain(..self.bytes.len() - LOG_BYTES);
        }
        Ok(())
    }

    fn bytes(&self) -> &[u8] {
        &self.bytes[self.bytes.len().saturating_sub(LOG_BYTES)..]
    }
}

/// That a log cannot be read leaves the rest of its page whole.
#[derive(Default, Serialize)]
pub(crate) struct Log {
    containers: Vec<String>,
    container: String,
    spans: Vec<Span>,
    problem: Option<String>,
}

impl Log {
    pub fn of(read: Result<LogEnd, ApiError>) -> Self {
        match read {
            Ok(end) => Self { spans: terminal::render(end.bytes()), ..Self::default() },
            Err(error) => Self::missing(error.to_string()),
        }
    }

    pub fn missing(problem: String) -> Self {
        Self { problem: Some(problem), ..Self::default() }
    }

    pub fn of_pod(
        source: &dyn DataSource,
        query: &PageQuery,
        name: &ObjectName,
        pod: &Value,
    ) -> Self {
        let all = items(&pod["spec"]["containers"]).chain(items(&pod["spec"]["initContainers"]));
        let containers = Vec::from_iter(all.map(|each| text(&each["name"])));
        let container =
            query.container.as_ref().or(containers.first()).cloned().unwrap_or_default();
        let log = if pod["spec"]["nodeName"].is_null() {
            Self::missing("It has no node yet.".into())
        } else {
            Self::of(source.log(name, &container))
        };
        Self { containers, container, ..log }
    }
}
