//! The ways in which loading or calling a plugin goes wrong.

use std::io;
use std::time::Duration;

use wasmtime::{Trap, WasmBacktrace};

const MAX_FRAMES: usize = 12;
const MAX_TEXT_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the file is over the limit of {} MiB", crate::Limits::PLUGIN_BYTES >> 20)]
    TooLarge,
    #[error(
        "the file is not a WebAssembly component; `berth plugin build` makes one from a project"
    )]
    NotWasm,
    #[error("the file is a core WebAssembly module, not a component; build it for wasm32-wasip2")]
    CoreModule,
    #[error("no stored plugin has the hash {0}")]
    Missing(String),
    #[error("the stored bytes have the hash {actual}, not {expected}; push the plugin again")]
    WrongBytes { expected: String, actual: String },
    #[error("the component does not compile: {0}")]
    Compile(String),
    #[error("compiling took longer than {0:?}; give berth more CPU, or build a smaller component")]
    CompileTimeout(Duration),
    #[error("unknown contract version: the plugin uses {0}, and this berth has {all}", all = crate::versions::supported())]
    UnknownContract(String),
    #[error("the component does not follow the contract: {0}")]
    Contract(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl LoadError {
    pub(crate) fn contract(error: wasmtime::Error) -> Self {
        Self::Contract(printable(&format!("{error:#}")))
    }
}

/// A call that gave no usable answer. The instance must not be used again.
///
/// Journals store these texts and a replay compares them, so a released text must not change.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the plugin rejects its settings: {0}")]
    Settings(String),
    #[error("the plugin trapped: {0}")]
    Trap(String),
    #[error("the plugin ran out of fuel")]
    OutOfFuel,
    #[error("the plugin ran out of time")]
    Timeout,
    #[error("the plugin overflowed its stack")]
    StackOverflow,
    #[error("the plugin passed its memory limit of {limit_mib} MiB")]
    OutOfMemory { limit_mib: usize },
    #[error("the plugin passed its limit of {limit} table elements")]
    TablesFull { limit: usize },
    #[error("the plugin's answer is over the size limit")]
    AnswerTooLarge,
    #[error("the plugin gave a bad answer: {0}")]
    BadAnswer(String),
}

impl Failure {
    pub fn bad_answer(problem: impl ToString) -> Self {
        Self::BadAnswer(printable(&problem.to_string()))
    }

    /// `output` is the last that the guest wrote, which holds the message of a panic.
    pub(crate) fn from_trap(error: wasmtime::Error, output: &str) -> Self {
        let error = match error.downcast::<Self>() {
            Ok(failure) => return failure,
            Err(error) => error,
        };
        let cause = error.root_cause().to_string();
        match error.downcast_ref::<Trap>() {
            Some(Trap::OutOfFuel) => Self::OutOfFuel,
            Some(Trap::Interrupt) => Self::Timeout,
            Some(Trap::StackOverflow) => Self::StackOverflow,
            // wasmtime keeps this error's type private.
            None if cause.contains("fuel allocated for hostcalls") => Self::AnswerTooLarge,
            _ => {
                let mut said: Vec<&str> = crate::log::said(output).rev().take(2).collect();
                said.reverse();
                let cause = cause.trim_start_matches("wasm trap: ");
                Self::Trap(printable(&match said[..] {
                    [] => cause.to_owned(),
                    _ => format!("{cause} ({})", said.join(" ")),
                }))
            }
        }
    }
}

/// Lines for the log, from the innermost call, without the machinery of a panic.
pub(crate) fn backtrace(error: &wasmtime::Error) -> String {
    let text = error.downcast_ref::<WasmBacktrace>().map(ToString::to_string).unwrap_or_default();
    let functions = text.lines().filter_map(|line| Some(line.split_once('!')?.1));
    // A stripped component, such as one in Go, has only numbers.
    let functions = functions.filter(|name| !name.starts_with("<wasm function"));
    let own = functions.skip_while(|name| {
        ["abort", "panic", "__rust", "backtrace"].iter().any(|part| name.contains(part))
    });
    own.take(MAX_FRAMES).map(|name| format!("\nat {name}")).collect()
}

/// A plugin's text as one bounded line that cannot steer a terminal or forge a log entry.
pub fn printable(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
    kept.replace(char::is_control, " ").trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_passed_limit_reads_as_it_does_in_the_journals_of_0_1_0() {
        for (failure, text) in [
            (Failure::OutOfFuel, "the plugin ran out of fuel"),
            (Failure::Timeout, "the plugin ran out of time"),
            (Failure::StackOverflow, "the plugin overflowed its stack"),
            (Failure::OutOfMemory { limit_mib: 8 }, "the plugin passed its memory limit of 8 MiB"),
            (Failure::TablesFull { limit: 8 }, "the plugin passed its limit of 8 table elements"),
            (Failure::AnswerTooLarge, "the plugin's answer is over the size limit"),
        ] {
            assert_eq!(failure.to_string(), text);
        }
    }
}
