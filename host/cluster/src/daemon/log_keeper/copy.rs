//! One log's way from its kubelet to the store.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use berth_logs::Spool;
use berth_objects::Time;
use futures_util::AsyncReadExt;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::stamps::Unstamped;
use super::{CopyState, LogKeeper, RankLog};
use crate::daemon::Shared;

const OPEN_TIMEOUT: Duration = Duration::from_secs(15);
/// For a log that is complete. One that is followed may be silent for a whole grace period.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(3600);
/// With a second between the first two, which then doubles.
const READ_TRIES: u32 = 4;
const WRITE_TRIES: u32 = 9;

pub(super) async fn run(
    shared: Arc<Shared>,
    keeper: Arc<LogKeeper>,
    log: RankLog,
    leads_since: Time,
) {
    if let Err(error) = copy(&shared, &keeper, &log, leads_since).await {
        let RankLog { job, id, .. } = &log;
        tracing::warn!(%job, id.attempt, id.rank, "cannot keep a rank's log: {error}");
    }
    keeper.advance(&log, CopyState::Done);
}

async fn copy(
    shared: &Shared,
    keeper: &LogKeeper,
    log: &RankLog,
    leads_since: Time,
) -> io::Result<()> {
    let (store, job, id) = (keeper.store.clone(), log.job.clone(), log.id);
    // An earlier leader may have copied it. A pod that is going has no time for the question.
    let may_be_kept = !log.is_going && log.ended_at.is_some_and(|at| at <= leads_since);
    if may_be_kept && spawn_blocking(move || store.has(&job, id)).await?.unwrap_or(false) {
        return Ok(());
    }
    let mut tries = 0;
    loop {
        let bytes = keeper.store.retention().rank_bytes;
        let mut text = Unstamped::new(Spool::new(shared.config.data_dir.clone(), bytes));
        let read = read(shared, keeper, log, &mut text).await;
        // Half a log is better than none.
        if read.is_ok() || text.has_lines() {
            write(keeper, log, text.into_inner()).await?;
        }
        tries += 1;
        if read.is_ok() || tries == READ_TRIES || !keeper.advance(log, CopyState::Opening) {
            return read;
        }
        sleep(Duration::from_secs(1 << (tries - 1))).await;
    }
}

async fn read(
    shared: &Shared,
    keeper: &LogKeeper,
    log: &RankLog,
    text: &mut Unstamped<Spool>,
) -> io::Result<()> {
    let opened = timeout(OPEN_TIMEOUT, shared.api.stream(&log.path)).await?;
    let mut stream = opened.map_err(io::Error::other)?;
    let patience = if log.ended_at.is_some() { READ_TIMEOUT } else { FOLLOW_TIMEOUT };
    if log.ended_at.is_none() {
        keeper.advance(log, CopyState::Secured);
    }
    let mut chunk = vec![0; 16 << 10];
    while let length @ 1.. = timeout(patience, stream.read(&mut chunk)).await?? {
        text.write_all(&chunk[..length])?;
    }
    keeper.advance(log, CopyState::Secured);
    if text.has_only_remarks() {
        return Err(io::Error::other("its kubelet has removed it"));
    }
    Ok(())
}

async fn write(keeper: &LogKeeper, log: &RankLog, spool: Spool) -> io::Result<()> {
    let (mut file, mut tries) = (spool.into_file(), 0);
    loop {
        let (store, job, id) = (keeper.store.clone(), log.job.clone(), log.id);
        let turn = keeper.writes.acquire().await;
        let written;
        (written, file) = spawn_blocking(move || (store.keep(&job, id, &mut file), file)).await?;
        drop(turn);
        tries += 1;
        if written.is_ok() || tries == WRITE_TRIES {
            return written;
        }
        sleep(Duration::from_secs(1 << (tries - 1))).await;
    }
}
