//! Keeps the logs of Tasks' ranks after their pods have gone, in a folder or an S3 bucket.
//!
//! Each log is one file or object, `NAMESPACE/JOB/ATTEMPT-RANK.log`, where the job is the name of
//! its TaskRecord.

mod folder;
mod s3;
mod spool;
pub mod terminal;

use std::cmp::Reverse;
use std::fmt;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use berth_objects::{Time, check_label};
use serde::{Deserialize, Serialize};

use self::folder::Folder;
pub use self::s3::S3Settings;
pub use self::spool::Spool;

/// How often a daemon applies the [`Retention`].
pub const BETWEEN_PRUNINGS: Duration = Duration::from_secs(600);

const CUT_NOTICE: &[u8] = b"[berth has kept only the end of this log]\n";

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub max_age_ms: u64,
    /// Of one rank in one attempt. The end of a longer log is kept.
    pub rank_bytes: u64,
    /// Past this, a namespace's oldest logs go.
    pub namespace_bytes: u64,
}

/// Whose logs are meant. Both parts are safe in a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobKey {
    namespace: String,
    job: String,
}

/// One rank in one attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct LogId {
    pub attempt: u32,
    pub rank: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct KeptLog {
    #[serde(flatten)]
    pub id: LogId,
    pub bytes: u64,
}

struct Entry {
    key: String,
    bytes: u64,
    written_at: Time,
}

/// Keys are paths with `/` between their parts.
trait Storage: Send + Sync {
    /// A reader sees the old content or the new, and never a part.
    fn write(&self, key: &str, content: &mut dyn Read, bytes: u64) -> io::Result<()>;
    fn read_from(&self, key: &str, offset: u64) -> io::Result<Box<dyn Read + Send>>;
    /// `folder` is empty, or ends with `/`.
    fn list(&self, folder: &str) -> io::Result<Vec<Entry>>;
    fn remove(&self, key: &str) -> io::Result<()>;
}

/// Every call may block.
#[derive(Clone)]
pub struct LogStore {
    storage: Arc<dyn Storage>,
    retention: Retention,
}

impl JobKey {
    pub fn new(namespace: &str, job: &str) -> io::Result<Self> {
        check_label("namespace", namespace)
            .and(check_label("job", job))
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error.to_string()))?;
        Ok(Self { namespace: namespace.into(), job: job.into() })
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn job(&self) -> &str {
        &self.job
    }

    fn key_of(&self, LogId { attempt, rank }: LogId) -> String {
        format!("{self}/{attempt}-{rank}.log")
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.job)
    }
}

/// `None` for anything that berth has not written, which it leaves alone.
fn parse_key(key: &str) -> Option<(JobKey, LogId)> {
    let (namespace, rest) = key.split_once('/')?;
    let (job, file) = rest.split_once('/')?;
    let (attempt, rank) = file.strip_suffix(".log")?.split_once('-')?;
    let id = LogId { attempt: attempt.parse().ok()?, rank: rank.parse().ok()? };
    let job = JobKey::new(namespace, job).ok()?;
    (job.key_of(id) == key).then_some((job, id))
}

impl LogStore {
    pub fn in_folder(root: PathBuf, retention: Retention) -> Self {
        Self { storage: Arc::new(Folder(root)), retention }
    }

    pub fn in_bucket(settings: S3Settings, retention: Retention) -> io::Result<Self> {
        Ok(Self { storage: Arc::new(s3::S3::new(settings)?), retention })
    }

    pub fn retention(&self) -> Retention {
        self.retention
    }

    /// Replaces what is kept under this id with the end of `log`.
    pub fn keep(&self, job: &JobKey, id: LogId, log: &mut (impl Read + Seek)) -> io::Result<()> {
        let length = log.seek(SeekFrom::End(0))?;
        let kept = length.min(self.retention.rank_bytes);
        let notice = if kept < length { CUT_NOTICE } else { &[] };
        log.seek(SeekFrom::Start(length - kept))?;
        let mut content = notice.chain(log.take(kept));
        self.storage.write(&job.key_of(id), &mut content, notice.len() as u64 + kept)
    }

    /// By attempt, and then by rank.
    pub fn list(&self, job: &JobKey) -> io::Result<Vec<KeptLog>> {
        let mut all = Vec::new();
        for Entry { key, bytes, .. } in self.storage.list(&format!("{job}/"))? {
            all.extend(parse_key(&key).map(|(_, id)| KeptLog { id, bytes }));
        }
        all.sort_by_key(|each| each.id);
        Ok(all)
    }

    pub fn has(&self, job: &JobKey, id: LogId) -> io::Result<bool> {
        let past_its_end = self.retention.rank_bytes + CUT_NOTICE.len() as u64;
        match self.read_from(job, id, past_its_end) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            other => other.map(|_| true),
        }
    }

    pub fn read_from(
        &self,
        job: &JobKey,
        id: LogId,
        offset: u64,
    ) -> io::Result<Box<dyn Read + Send>> {
        self.storage.read_from(&job.key_of(id), offset)
    }

    /// Removes the logs that are too old, and the oldest of each namespace that has too much.
    pub fn prune(&self, now: Time) -> io::Result<()> {
        let mut all = Vec::new();
        for entry in self.storage.list("")? {
            if let Some((job, _)) = parse_key(&entry.key) {
                all.push((job.namespace, entry));
            }
        }
        all.sort_by_cached_key(|(namespace, entry)| (namespace.clone(), Reverse(entry.written_at)));
        let mut outcome = Ok(());
        for of_namespace in all.chunk_by(|a, b| a.0 == b.0) {
            let mut bytes = 0;
            for (_, entry) in of_namespace {
                bytes += entry.bytes;
                let is_too_old = now.ms_since(entry.written_at) > self.retention.max_age_ms;
                if is_too_old || bytes > self.retention.namespace_bytes {
                    // One that cannot be removed must not keep all later ones.
                    outcome = outcome.and(self.storage.remove(&entry.key));
                }
            }
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::Cursor;
    use std::time::UNIX_EPOCH;

    use super::*;

    const RETENTION: Retention = Retention { max_age_ms: 5000, rank_bytes: 4, namespace_bytes: 8 };

    fn rank(rank: u32) -> LogId {
        LogId { attempt: 1, rank }
    }

    #[test]
    fn the_end_of_a_long_log_is_kept_and_says_so() {
        let folder = tempfile::tempdir().unwrap();
        let store = LogStore::in_folder(folder.path().into(), RETENTION);
        let job = JobKey::new("team", "job").unwrap();
        for (number, text) in [(10, "1234"), (2, "abcdef")] {
            store.keep(&job, rank(number), &mut Cursor::new(text)).unwrap();
        }
        let read = |number, offset| {
            io::read_to_string(store.read_from(&job, rank(number), offset).unwrap()).unwrap()
        };
        assert_eq!([read(10, 0), read(10, 3)], ["1234", "4"]);
        assert_eq!(read(2, 0), "[berth has kept only the end of this log]\ncdef");
        let listed = store.list(&job).unwrap();
        assert_eq!(Vec::from_iter(listed.iter().map(|each| each.id)), [rank(2), rank(10)]);
        assert!(JobKey::new("team", "../other").is_err());
    }

    #[test]
    fn pruning_takes_the_oldest_of_a_full_namespace_and_nothing_of_anybody_elses() {
        let folder = tempfile::tempdir().unwrap();
        let files = [
            ("full/a/1-0.log", 7, false),
            ("full/a/1-1.log", 8, true),
            ("full/b/1-0.log", 9, true),
            ("quiet/a/1-0.log", 6, true),
            ("quiet/old/1-0.log", 4, false),
            ("quiet/a/notes.log", 0, true),
        ];
        for (key, second, _) in files {
            let path = folder.path().join(key);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, "1234").unwrap();
            let time = UNIX_EPOCH + Duration::from_secs(second);
            File::open(path).unwrap().set_modified(time).unwrap();
        }
        LogStore::in_folder(folder.path().into(), RETENTION).prune(Time(10_000)).unwrap();
        for (key, _, stays) in files {
            assert_eq!(folder.path().join(key).exists(), stays, "{key}");
        }
        assert!(!folder.path().join("quiet/old").exists());
    }
}
