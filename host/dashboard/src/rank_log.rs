//! The log of one of a job's ranks, from its pod or from the store.

use std::collections::BTreeSet;
use std::io::Read;

use berth_logs::{JobKey, KeptLog, LogId, LogStore};
use berth_objects::Kind;
use berth_server::{ApiError, ObjectName};
use berth_task_kinds::task::{Rank, RankPhase};
use berth_tasks::log_key;
use serde_json::{Value, json};

use crate::objects::Ask;
use crate::{DataSource, LOG_BYTES, LOG_LINES, pods};

/// That it cannot be read leaves the rest of the page whole. `None` if nothing has run.
/// `last_attempt` is unknown for a job that is gone.
pub(crate) fn read(
    source: &dyn DataSource,
    ask: &Ask,
    job: &JobKey,
    ranks: &[Rank],
    last_attempt: Option<u32>,
) -> Option<Value> {
    let failed = ranks.iter().filter(|each| each.phase == RankPhase::Failed);
    let first_failed = failed.min_by_key(|each| each.finished_at).map(|each| each.rank);
    let rank = ask.rank.or(first_failed).unwrap_or(0);
    let pod = ranks.iter().find(|each| each.rank == rank).and_then(|own| {
        let name = ObjectName::new(Kind::Pod, job.namespace(), &own.pod);
        let pod = source.get(&name).ok()?;
        let (_, id) = log_key(&pod).filter(|(owner, _)| owner == job)?;
        Some((name, pod, id.attempt))
    });
    // The store is asked only if it can have something to add.
    let is_whole = pod.as_ref().is_some_and(|(.., attempt)| *attempt == 1);
    let kept = if is_whole { Ok(None) } else { list_kept(source, job) };
    let of_rank =
        kept.iter().flatten().flat_map(|(_, all)| all).filter(|each| each.id.rank == rank);
    let live = pod.as_ref().map(|(.., attempt)| *attempt);
    let attempts = BTreeSet::from_iter(of_rank.map(|each| each.id.attempt).chain(live));
    if ranks.is_empty() && attempts.is_empty() {
        return None;
    }
    let attempt = ask.attempt.or(attempts.last().copied()).or(last_attempt).unwrap_or(1);
    let mut log = match pod.filter(|_| live == Some(attempt)) {
        Some((name, pod, _)) => pods::log(source, ask, &name, &pod),
        None => {
            let text = kept.and_then(|kept| read_kept(kept, job, LogId { attempt, rank }));
            let problem = text.as_ref().err().map(ToString::to_string);
            json!({"containers": [], "text": text.ok(), "problem": problem})
        }
    };
    (log["rank"], log["attempt"], log["attempts"]) = (json!(rank), json!(attempt), json!(attempts));
    Some(log)
}

type Kept<'a> = Option<(&'a LogStore, Vec<KeptLog>)>;

fn list_kept<'a>(source: &'a dyn DataSource, job: &JobKey) -> Result<Kept<'a>, ApiError> {
    let Some(store) = source.log_store(job.namespace())? else { return Ok(None) };
    Ok(Some((store, store.list(job).map_err(ApiError::of_kept_log)?)))
}

/// Its end.
fn read_kept(kept: Kept, job: &JobKey, id: LogId) -> Result<String, ApiError> {
    let missing =
        |why: &str| ApiError::NotFound(format!("Rank {} has no pod, and {why}.", id.rank));
    let (store, all) = kept.ok_or_else(|| missing("berth keeps no logs on this cluster"))?;
    let log = all.iter().find(|each| each.id == id);
    let log =
        log.ok_or_else(|| missing(&format!("no log of it is kept from attempt {}", id.attempt)))?;
    let (offset, mut bytes) = (log.bytes.saturating_sub(LOG_BYTES as u64), Vec::new());
    let end = store.read_from(job, id, offset).map_err(ApiError::of_kept_log)?;
    end.take(LOG_BYTES as u64).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = Vec::from_iter(text.split_inclusive('\n'));
    Ok(lines[lines.len().saturating_sub(LOG_LINES)..].concat())
}
