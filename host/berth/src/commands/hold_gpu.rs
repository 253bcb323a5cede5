//! What a GPU holder's containers run.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::GPU_VARIABLE;

/// With `report`, writes the UUID of the container's GPU there. Without, waits to be stopped.
pub fn run(report: Option<&Path>) -> Result<()> {
    if let Some(file) = report {
        return std::fs::write(file, own_gpu()?)
            .with_context(|| format!("cannot write {}", file.display()));
    }
    // A container's first process gets no signal that it does not handle.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    runtime.block_on(async {
        signal(SignalKind::terminate())?.recv().await;
        Ok(())
    })
}

/// A device plugin may put the UUID in the variable. With CDI or a DRA driver it does not, but the
/// container then gets `nvidia-smi`.
fn own_gpu() -> Result<String> {
    let variable = std::env::var(GPU_VARIABLE).unwrap_or_default();
    let listed = if variable.starts_with("GPU-") {
        variable
    } else {
        let output =
            Command::new("nvidia-smi").args(["--query-gpu=uuid", "--format=csv,noheader"]).output();
        let output = output
            .with_context(|| format!("{GPU_VARIABLE} has no UUID, and nvidia-smi cannot be run"))?;
        String::from_utf8_lossy(&output.stdout).into_owned()
    };
    let uuid = listed.trim();
    if !berth_objects::is_a_gpu_uuid(uuid) {
        bail!("the container was to get one GPU, and sees {uuid:?}");
    }
    Ok(uuid.to_owned())
}
