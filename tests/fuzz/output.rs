//! What a job writes: a log with terminal codes, and a result.
#![no_main]

#[path = "../../host/tasks/src/results/written.rs"]
mod written;

use berth_logs::terminal;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let shown = terminal::render(bytes);
    assert!(shown.iter().all(|(text, _)| !text.contains('\x1b')));
    let text = String::from_utf8_lossy(bytes);
    if let Some(result) = written::parse(&text) {
        assert!(written::parse(&result.to_string()).is_some());
    }
});
