//! A container's last words, within the kubelet's limits.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

const MAX_BYTES: u64 = 4096;
const MAX_LOG_BYTES: u64 = 2048;

fn tail(path: &Path, bytes: u64) -> io::Result<String> {
    let (mut file, mut end) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    file.take(bytes).read_to_end(&mut end)?;
    Ok(String::from_utf8_lossy(&end).into_owned())
}

/// What it wrote to its termination log, or else the end of `log`.
pub(super) fn last_words(termination_log: &Path, log: Option<&Path>) -> Option<String> {
    let read = |path: &Path, bytes| {
        path.is_file().then(|| tail(path, bytes).ok())?.filter(|text| !text.is_empty())
    };
    read(termination_log, MAX_BYTES).or_else(|| read(log?, MAX_LOG_BYTES))
}
