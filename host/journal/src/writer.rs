//! Collects records in memory, and has a thread of its own write them.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rusqlite::{Connection, ErrorCode, params};
use serde::Serialize;

use crate::FORMAT;

const WRITE_EVERY: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_secs(10);
const MAX_UNWRITTEN_BYTES: usize = 256 << 20;
/// SQLite copies a row twice as it writes it. A record may span rows.
const ROW_BYTES: usize = 256 << 10;
const SEGMENTS: usize = 8;

const SCHEMA: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; PRAGMA journal_size_limit = 4000000;
    CREATE TABLE IF NOT EXISTS batches (segment INTEGER NOT NULL, records BLOB NOT NULL) STRICT;
    CREATE INDEX IF NOT EXISTS by_segment ON batches (segment);
    CREATE TABLE IF NOT EXISTS plugins (sha256 TEXT PRIMARY KEY, component BLOB NOT NULL) STRICT;
    CREATE TABLE IF NOT EXISTS uses (sha256 TEXT PRIMARY KEY, segment INTEGER NOT NULL) STRICT";

#[derive(Default)]
struct Batch {
    opens_a_segment: bool,
    records: Vec<u8>,
    plugins: Vec<(Arc<str>, Arc<[u8]>)>,
}

#[derive(Default)]
struct Unwritten {
    batches: Vec<Batch>,
    /// Records are dropped from then until the next segment.
    failed_at: Option<Instant>,
    is_closed: bool,
}

/// Dropping it writes what is left.
pub struct Writer {
    shared: Arc<(Mutex<Unwritten>, Condvar)>,
    thread: Option<JoinHandle<()>>,
    segment_bytes: usize,
    /// In this segment.
    bytes_left: usize,
}

impl Writer {
    pub fn start(path: PathBuf, max_bytes: usize) -> Self {
        let shared: Arc<(Mutex<Unwritten>, Condvar)> = Arc::default();
        let own = shared.clone();
        let thread = thread::spawn(move || write_all(&path, max_bytes, &own.0, &own.1));
        Self { shared, thread: Some(thread), segment_bytes: max_bytes / SEGMENTS, bytes_left: 0 }
    }

    pub fn wants_a_segment(&self) -> bool {
        self.shared.0.lock().failed_at.map_or(self.bytes_left == 0, |at| at.elapsed() > RETRY_AFTER)
    }

    pub fn is_failing(&self) -> bool {
        self.shared.0.lock().failed_at.is_some()
    }

    pub fn open_segment(&mut self, opening: &impl Serialize) {
        // Room that is never written takes no memory, and a buffer that grows is copied.
        let mut records = Vec::with_capacity(self.segment_bytes.min(MAX_UNWRITTEN_BYTES));
        let records = rmp_serde::encode::write_named(&mut records, opening).map(|()| records);
        let mut unwritten = self.shared.0.lock();
        unwritten.failed_at = records.is_err().then(Instant::now);
        self.bytes_left = self.segment_bytes.max(records.as_ref().map_or(0, Vec::len));
        unwritten.batches.extend(records.map(|records| Batch {
            opens_a_segment: true,
            records,
            plugins: Vec::new(),
        }));
    }

    pub fn append(&mut self, record: &impl Serialize) {
        self.add(|batch| rmp_serde::encode::write_named(&mut batch.records, record).is_ok());
    }

    /// For as long as this segment is kept.
    pub fn keep_plugin(&mut self, sha256: &Arc<str>, component: &Arc<[u8]>) {
        self.add(|batch| {
            batch.plugins.push((sha256.clone(), component.clone()));
            true
        });
    }

    fn add(&mut self, add: impl FnOnce(&mut Batch) -> bool) {
        let Unwritten { batches, failed_at: failed_at @ None, .. } = &mut *self.shared.0.lock()
        else {
            return;
        };
        if batches.is_empty() {
            batches.push(Batch::default());
        }
        let backlog: usize = batches.iter().map(|each| each.records.len()).sum();
        let Some(batch) = batches.last_mut() else { return };
        let before = batch.records.len();
        if backlog > MAX_UNWRITTEN_BYTES || !add(batch) {
            tracing::warn!("the journal cannot keep up, and leaves out the next {RETRY_AFTER:?}");
            batch.records.truncate(before);
            *failed_at = Some(Instant::now());
        }
        self.bytes_left = self.bytes_left.saturating_sub(batch.records.len() - before);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.0.lock().is_closed = true;
        self.shared.1.notify_one();
        self.thread.take().map(JoinHandle::join);
    }
}

fn write_all(path: &Path, max_bytes: usize, unwritten: &Mutex<Unwritten>, closed: &Condvar) {
    // After a failure there is none until the next opening.
    let mut open: Option<(Connection, i64)> = None;
    loop {
        let (batches, is_closed) = {
            let mut unwritten = unwritten.lock();
            closed.wait_while_for(&mut unwritten, |each| !each.is_closed, WRITE_EVERY);
            (std::mem::take(&mut unwritten.batches), unwritten.is_closed)
        };
        for batch in batches {
            if let Err(error) = write(path, &mut open, &batch, max_bytes) {
                tracing::warn!(
                    "cannot write {}: {error}; trying again in {RETRY_AFTER:?}",
                    path.display()
                );
                (open, unwritten.lock().failed_at) = (None, Some(Instant::now()));
            }
        }
        if is_closed {
            return;
        }
    }
}

/// A file that is damaged or of another format is set aside.
fn connect(path: &Path) -> io::Result<Connection> {
    let open = || {
        // Pods' environments are in it.
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        Connection::open(path).map_err(io::Error::other)
    };
    let mut connection = open()?;
    let is_usable =
        match connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)) {
            Ok(format) => [0, FORMAT].contains(&format),
            Err(error) => !matches!(
                error.sqlite_error_code(),
                Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)
            ),
        };
    if !is_usable {
        drop(connection);
        fs::rename(path, path.with_extension("old"))?;
        connection = open()?;
    }
    connection
        .execute_batch(SCHEMA)
        .and_then(|()| connection.pragma_update(None, "user_version", FORMAT))
        .map_err(io::Error::other)?;
    Ok(connection)
}

fn write(
    path: &Path,
    open: &mut Option<(Connection, i64)>,
    batch: &Batch,
    max_bytes: usize,
) -> io::Result<()> {
    if batch.opens_a_segment {
        *open = None;
        let connection = connect(path)?;
        let segment =
            make_room(&connection, max_bytes - max_bytes / SEGMENTS).map_err(io::Error::other)?;
        *open = Some((connection, segment));
    }
    let Some((connection, segment)) = open else { return Ok(()) };
    let mut insert = || {
        let transaction = connection.transaction()?;
        for part in batch.records.chunks(ROW_BYTES) {
            transaction.execute("INSERT INTO batches VALUES (?, ?)", params![*segment, part])?;
        }
        for (sha256, component) in &batch.plugins {
            transaction.execute(
                "INSERT OR IGNORE INTO plugins VALUES (?, ?)",
                params![&**sha256, &**component],
            )?;
            transaction.execute("REPLACE INTO uses VALUES (?, ?)", params![&**sha256, *segment])?;
        }
        transaction.commit()
    };
    insert().map_err(io::Error::other)
}

/// Deletes the oldest segments, and returns the number of the next.
fn make_room(connection: &Connection, max_bytes: usize) -> rusqlite::Result<i64> {
    let number = |sql: &str| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
    let next = number("SELECT ifnull(max(segment), 0) + 1 FROM batches")?;
    while number(
        "SELECT (SELECT ifnull(sum(length(records)), 0) FROM batches) + (SELECT ifnull(sum(length(component)), 0) FROM plugins)",
    )? > max_bytes as i64
    {
        connection.execute_batch(
            "DELETE FROM batches WHERE segment = (SELECT min(segment) FROM batches);
            DELETE FROM uses WHERE segment NOT IN (SELECT segment FROM batches);
            DELETE FROM plugins WHERE sha256 NOT IN (SELECT sha256 FROM uses)",
        )?;
    }
    Ok(next)
}
