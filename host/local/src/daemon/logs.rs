//! Reads, and follows, the log of one run of one container.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use berth_objects::{ContainerRole, PodView};
use berth_server::{ApiError, LogChunk, LogOptions, LogStream, ObjectName};

use super::Shared;
use crate::run::Status;

const CHUNK_BYTES: u64 = 64 << 10;
const DEFAULT_CONTAINER_ANNOTATION: &str = "kubectl.kubernetes.io/default-container";

pub(super) struct Log {
    path: PathBuf,
    followed: Option<Followed>,
    tail: Option<usize>,
    file: Option<File>,
}

struct Followed {
    shared: Arc<Shared>,
    pod: ObjectName,
    uid: String,
    index: usize,
    run: u32,
}

pub(super) fn open(
    shared: Arc<Shared>,
    pod: &ObjectName,
    options: &LogOptions,
) -> Result<Log, ApiError> {
    let record = shared.state.lock().pods.get(pod).cloned().ok_or_else(|| pod.not_found())?;
    let view = PodView::parse(&record.admitted)?;
    let wanted =
        options.container.as_ref().or(view.metadata.annotations.get(DEFAULT_CONTAINER_ANNOTATION));
    let names: Vec<&str> =
        view.containers().map(|(_, container)| container.name.as_str()).collect();
    let index = view
        .containers()
        .position(|(role, each)| {
            wanted.map_or(role == ContainerRole::App, |name| each.name == *name)
        })
        .ok_or_else(|| {
            ApiError::Invalid(format!("{pod} has no such container; it has {}", names.join(", ")))
        })?;

    let container = names[index].to_owned();
    let state =
        record.run.as_ref().and_then(|run| run.containers.get(index)).cloned().unwrap_or_default();
    let unavailable =
        |why: &str| ApiError::Invalid(format!("container {container} of {pod} {why}"));
    if state.status == Status::NotStarted && record.has_ended() {
        return Err(unavailable("never started"));
    }
    if state.status == Status::NotStarted && !options.follow {
        return Err(unavailable("has not started; `logs -f` waits for it"));
    }
    let run = state
        .restarts
        .checked_sub(options.previous.into())
        .ok_or_else(|| unavailable("has not restarted, so it has no previous log"))?;
    let path = shared.folder(&record.uid).log(&container, run);
    let followed =
        options.follow.then(|| Followed { shared, pod: pod.clone(), uid: record.uid, index, run });
    Ok(Log { path, followed, tail: options.tail, file: None })
}

impl Followed {
    fn may_grow(&self) -> bool {
        let state = self.shared.state.lock();
        let record = state
            .pods
            .get(&self.pod)
            .filter(|record| record.uid == self.uid && !record.has_ended());
        record.is_some_and(|record| {
            record.run.as_ref().and_then(|run| run.containers.get(self.index)).is_none_or(
                |container| {
                    container.restarts == self.run
                        && matches!(container.status, Status::NotStarted | Status::Running { .. })
                },
            )
        })
    }
}

impl Log {
    fn file(&mut self) -> io::Result<Option<&mut File>> {
        let tail = self.tail.take();
        if self.file.is_none() {
            match File::open(&self.path) {
                Ok(mut file) => {
                    file.seek(SeekFrom::Start(
                        tail.map_or(Ok(0), |lines| start_of_last(&file, lines))?,
                    ))?;
                    self.file = Some(file);
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(self.file.as_mut())
    }
}

impl LogStream for Log {
    fn next_chunk(&mut self) -> io::Result<LogChunk> {
        // Asked before reading, so that the last lines of a run that just ended are not missed.
        let may_grow = self.followed.as_ref().is_some_and(Followed::may_grow);
        let mut bytes = Vec::new();
        if let Some(file) = self.file()? {
            file.take(CHUNK_BYTES).read_to_end(&mut bytes)?;
        }
        Ok(match (bytes.is_empty(), may_grow) {
            (false, _) => LogChunk::Bytes(bytes),
            (true, true) => LogChunk::NothingYet,
            (true, false) => LogChunk::End,
        })
    }
}

/// Where the last `lines` lines begin, found from the end so that a large log is not read.
fn start_of_last(file: &File, mut lines: usize) -> io::Result<u64> {
    let length = file.metadata()?.len();
    if lines == 0 {
        return Ok(length);
    }
    // The file's last byte belongs to its last line, whether or not it is a line end.
    let mut end = length.saturating_sub(1);
    while end > 0 {
        let start = end.saturating_sub(CHUNK_BYTES);
        let mut chunk = vec![0; (end - start) as usize];
        file.read_exact_at(&mut chunk, start)?;
        for (offset, _) in chunk.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
            lines -= 1;
            if lines == 0 {
                return Ok(start + offset as u64 + 1);
            }
        }
        end = start;
    }
    Ok(0)
}
