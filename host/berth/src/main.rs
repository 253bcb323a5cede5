//! The command line, and the wiring of the other crates.

mod cli;
mod commands;
mod output;
#[cfg(test)]
mod reference;
mod render;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Much of a daemon's time goes to the many small parts of JSON objects.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The Kubernetes client refuses a list with an empty entry, as `NO_PROXY=$NO_PROXY,HOST` often gives,
/// and one with `*` beside other entries.
#[expect(unsafe_code, reason = "the client reads these variables itself")]
fn tidy_proxy_exemptions() {
    for name in ["NO_PROXY", "no_proxy"] {
        let Ok(list) = std::env::var(name) else { continue };
        let entries = Vec::from_iter(list.split([',', ' ']).filter(|entry| !entry.is_empty()));
        let list = if entries.contains(&"*") { "*".into() } else { entries.join(",") };
        // SAFETY: `main` calls this first, before there is another thread to read the environment.
        unsafe { std::env::set_var(name, list) };
    }
}

fn main() -> ExitCode {
    tidy_proxy_exemptions();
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
