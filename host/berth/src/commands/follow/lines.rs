//! Prints a rank's lines behind its prefix, many in one write.

use std::io::{self, Write};

use berth_task_kinds::task::INDEX_LABEL;
use serde_json::Value;

const BATCH_BYTES: usize = 64 << 10;

pub(super) struct Lines {
    prefix: String,
    /// Whole lines only, so that those of several ranks do not mix.
    batch: Vec<u8>,
}

impl Lines {
    /// `index` is that of its element, where a whole array is printed.
    pub fn new(rank: u32, index: Option<u32>) -> Self {
        let prefix = match index {
            Some(index) => format!("[index {index} rank {rank}] "),
            None => format!("[rank {rank}] "),
        };
        Self { prefix, batch: Vec::new() }
    }

    pub fn of_pod(rank: u32, pod: &Value, is_an_element: bool) -> Self {
        let index = pod["metadata"]["labels"][INDEX_LABEL].as_str().filter(|_| is_an_element);
        Self::new(rank, index.and_then(|own| own.parse().ok()))
    }

    /// With its end, or without.
    pub fn push(&mut self, line: &[u8]) {
        let line = line.strip_suffix(b"\n").or(line.strip_suffix(b"\r")).unwrap_or(line);
        self.batch.extend_from_slice(self.prefix.as_bytes());
        self.batch.extend_from_slice(line);
        self.batch.push(b'\n');
        if self.batch.len() > BATCH_BYTES {
            self.flush();
        }
    }

    /// A reader such as `head` may have gone, and the job's outcome still counts.
    pub fn flush(&mut self) {
        io::stdout().lock().write_all(&self.batch).ok();
        self.batch.clear();
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        self.flush();
    }
}
