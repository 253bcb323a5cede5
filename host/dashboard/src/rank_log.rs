//! The log of one of a job's ranks, from its pod or from the store.

use std::collections::BTreeSet;
use std::io::Read;

use berth_logs::{JobKey, KeptLog, LogId, LogStore};
use berth_objects::Kind;
use berth_server::{ApiError, ObjectName};
use berth_task_kinds::task::{Rank, RankPhase};
use berth_tasks::log_key;
use serde::Serialize;

use crate::log::{LOG_BYTES, Log};
use crate::objects::PageQuery;
use crate::{DataSource, LogEnd};

#[derive(Default, Serialize)]
pub(crate) struct RankLog {
    #[serde(flatten)]
    pub log: Log,
    pub rank: u32,
    pub attempt: u32,
    /// Those of which the rank has a log.
    pub attempts: BTreeSet<u32>,
}

/// `None` if nothing has run. `last_attempt` is unknown for a job that is gone.
pub(crate) fn read(
    source: &dyn DataSource,
    query: &PageQuery,
    job: &JobKey,
    ranks: &[Rank],
    last_attempt: Option<u32>,
) -> Option<RankLog> {
    let failed = ranks.iter().filter(|each| each.phase == RankPhase::Failed);
    let first_failed = failed.min_by_key(|each| each.finished_at).map(|each| each.rank);
    let rank = query.rank.or(first_failed).unwrap_or(0);
    if let Some(last) = ranks.iter().map(|each| each.rank).max().filter(|last| rank > *last) {
        let log = Log::missing(format!("It has no rank {rank}. Its ranks are 0 to {last}."));
        return Some(RankLog { log, rank, ..RankLog::default() });
    }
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
    let attempt = query.attempt.or(attempts.last().copied()).or(last_attempt).unwrap_or(1);
    let log = match pod.filter(|_| live == Some(attempt)) {
        Some((name, pod, _)) => Log::of_pod(source, query, &name, &pod),
        None => Log::of(kept.and_then(|kept| read_kept(kept, job, LogId { attempt, rank }))),
    };
    Some(RankLog { log, rank, attempt, attempts })
}

type Kept<'a> = Option<(&'a LogStore, Vec<KeptLog>)>;

fn list_kept<'a>(source: &'a dyn DataSource, job: &JobKey) -> Result<Kept<'a>, ApiError> {
    let Some(store) = source.log_store(job.namespace())? else { return Ok(None) };
    Ok(Some((store, store.list(job).map_err(ApiError::of_kept_log)?)))
}

/// Reads the end of a log that berth has kept.
fn read_kept(kept: Kept, job: &JobKey, id: LogId) -> Result<LogEnd, ApiError> {
    let missing =
        |why: &str| ApiError::NotFound(format!("Rank {} has no pod, and {why}.", id.rank));
    let (store, all) = kept.ok_or_else(|| missing("berth keeps no logs on this cluster"))?;
    let log = all.iter().find(|each| each.id == id);
    let log =
        log.ok_or_else(|| missing(&format!("no log of it is kept from attempt {}", id.attempt)))?;
    let (offset, mut bytes) = (log.bytes.saturating_sub(LOG_BYTES as u64), Vec::new());
    let end = store.read_from(job, id, offset).map_err(ApiError::of_kept_log)?;
    end.take(LOG_BYTES as u64).read_to_end(&mut bytes)?;
    let mut kept = LogEnd::default();
    kept.push(&bytes)?;
    Ok(kept)
}
