//! What plugins write to standard output and error, bounded for each call and over time.

use std::time::{Duration, Instant};

const BYTES_A_CALL: usize = 4 << 10;
const LINES_A_WINDOW: usize = 100;
const WINDOW: Duration = Duration::from_secs(10);

/// The end of one call's output.
#[derive(Default)]
pub(crate) struct Output(Vec<u8>);

impl Output {
    pub fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(&bytes[bytes.len().saturating_sub(BYTES_A_CALL)..]);
        self.0.drain(..self.0.len().saturating_sub(BYTES_A_CALL));
    }

    pub fn take(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.0)).into_owned()
    }
}

/// Without Rust's advice to set a variable, which a plugin cannot have.
pub(crate) fn said(output: &str) -> impl DoubleEndedIterator<Item = &str> {
    output.lines().filter(|line| !line.is_empty() && !line.contains("RUST_BACKTRACE"))
}

/// Passes one plugin's lines on to the host's log.
pub(crate) struct Log {
    window_began: Instant,
    lines: usize,
    last_failure: String,
}

impl Log {
    pub fn new() -> Self {
        Self { window_began: Instant::now(), lines: 0, last_failure: String::new() }
    }

    pub fn emit(&mut self, sha256: &str, output: &str, has_failed: bool) {
        if self.window_began.elapsed() > WINDOW {
            *self = Self::new();
        }
        if has_failed && std::mem::replace(&mut self.last_failure, output.into()) == output {
            return;
        }
        let plugin = &sha256[..12];
        for line in said(output) {
            self.lines += 1;
            if self.lines > LINES_A_WINDOW {
                return;
            }
            tracing::info!(%plugin, "{}", crate::printable(line));
            if self.lines == LINES_A_WINDOW {
                tracing::warn!(%plugin, "dropping output past {LINES_A_WINDOW} lines in {WINDOW:?}");
            }
        }
    }
}
