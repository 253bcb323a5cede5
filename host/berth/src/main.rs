//! The command line, and the wiring of the other crates.

mod cli;
mod commands;
mod output;
mod render;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Much of a daemon's time goes to the many small parts of JSON objects.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    berth_cluster::tls_provider().install_default().ok();
    commands::run(cli::Cli::parse()).unwrap_or_else(|error| {
        // A reader such as `head` has seen all that it wants.
        if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        output::report_error(&error);
        ExitCode::FAILURE
    })
}
