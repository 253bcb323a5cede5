//! Answers a `LogRequest`. Logs go by way of the API server, so that a reader needs no other address,
//! and no rights in a member cluster or to the store of logs.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_logs::{JobKey, LogId, LogStore};
use berth_objects::{Kind, Time, decode};
use berth_task_kinds::member::{KeptQuestion, LogAnswer, LogPart, LogQuestion};
use parking_lot::Mutex;
use serde_json::json;

use crate::members::{Members, logs};
use crate::{BackendError, TaskBackend};

/// Its reader deletes it, unless that is interrupted.
const LIFETIME_MS: u64 = 60_000;
/// An object may have about 1.5 MiB.
const PART_BYTES: usize = 512 << 10;
const MAX_LOGS_LISTED: usize = 20_000;

/// etcd keeps every answer until its next compaction, five minutes later at most. At this rate, and
/// with this much at once, answers take about a fifth of its default quota.
const BYTES_A_SECOND: f64 = (1 << 20) as f64;
const BURST: Duration = Duration::from_secs(64);

/// When all that has been answered would have been sent at the allowed rate.
#[derive(Default)]
pub(crate) struct Pace(Mutex<Option<Instant>>);

impl Pace {
    /// How long to wait before sending so many bytes.
    fn delay_for(&self, bytes: usize, now: Instant) -> Duration {
        let mut sent_by = self.0.lock();
        let start = sent_by.map_or(now, |at| at.max(now));
        *sent_by = Some(start + Duration::from_secs_f64(bytes as f64 / BYTES_A_SECOND));
        (start - now).saturating_sub(BURST)
    }
}

/// Returns when it is to be deleted.
pub(crate) fn answer(
    backend: &dyn TaskBackend,
    members: &Members,
    pace: &Pace,
    namespace: &str,
    name: &str,
) -> Result<Option<Time>, BackendError> {
    let Some(request) = backend.get(Kind::LogRequest.into(), namespace, name)? else {
        return Ok(None);
    };
    let expiry =
        Time::of(&request["metadata"]["creationTimestamp"]).unwrap_or_default().plus(LIFETIME_MS);
    if expiry <= backend.now() {
        return backend.delete(Kind::LogRequest.into(), &request).map(|()| None);
    }
    if request["status"].is_null() {
        let question =
            decode(&request["spec"]).map_err(|error| BackendError::Invalid(error.to_string()));
        let read = question.and_then(|question| read(backend, members, namespace, question));
        let answer = read.unwrap_or_else(|error| LogAnswer {
            problem: error.to_string(),
            ..LogAnswer::default()
        });
        std::thread::sleep(pace.delay_for(answer.data.len(), Instant::now()));
        backend.write_status(Kind::LogRequest, &request, json!(answer))?;
    }
    Ok(Some(expiry))
}

fn read(
    backend: &dyn TaskBackend,
    members: &Members,
    namespace: &str,
    question: LogQuestion,
) -> Result<LogAnswer, BackendError> {
    let member = logs::member_of(backend, members, namespace, &question.task)?;
    match (member, &question.kept, backend.log_store()) {
        (Some(member), None, _) => logs::gather(&member, namespace, &question),
        (Some(member), Some(_), _) => logs::pass_on(&member, namespace, question),
        (None, Some(kept), Some(store)) => read_kept(store, namespace, kept)
            .map_err(|error| BackendError::Unavailable(error.to_string())),
        (None, ..) => Ok(LogAnswer::default()),
    }
}

/// The namespace is the request's own, so its maker reads nobody else's logs.
fn read_kept(store: &LogStore, namespace: &str, question: &KeptQuestion) -> io::Result<LogAnswer> {
    let job = JobKey::new(namespace, &question.job)?;
    let Some(LogPart { attempt, rank, offset }) = question.part else {
        let all = store.list(&job)?;
        let latest = &all[all.len().saturating_sub(MAX_LOGS_LISTED)..];
        return Ok(LogAnswer { kept: Some(json!(latest)), ..LogAnswer::default() });
    };
    let (log, mut part) = (store.read_from(&job, LogId { attempt, rank }, offset)?, Vec::new());
    log.take(PART_BYTES as u64).read_to_end(&mut part)?;
    let has_more = part.len() == PART_BYTES;
    Ok(LogAnswer { data: BASE64_STANDARD.encode(part), has_more, ..LogAnswer::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_go_at_once_until_the_burst_is_used_and_then_at_the_rate() {
        let (pace, now) = (Pace::default(), Instant::now());
        let delays = Vec::from_iter((0..67).map(|_| pace.delay_for(1 << 20, now).as_secs()));
        assert_eq!(delays[63..], [0, 0, 1, 2]);
        assert_eq!(pace.delay_for(1 << 20, now + 2 * BURST), Duration::ZERO);
    }
}
