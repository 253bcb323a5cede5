//! `berth plugin`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use berth_sandbox::{Limits, LoadError, sha256_hex};
use berth_server::{Pushed, Remote};

use crate::output;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut component = Vec::new();
    File::open(path)
        .and_then(|file| file.take(Limits::PLUGIN_BYTES as u64 + 1).read_to_end(&mut component))
        .with_context(|| path.display().to_string())?;
    ensure!(component.len() <= Limits::PLUGIN_BYTES, "{}: {}", path.display(), LoadError::TooLarge);
    Ok(component)
}

pub fn push(component: &[u8], client: &dyn Remote) -> Result<()> {
    let Pushed { sha256, problem } = client.push_plugin(component)?;
    if let Some(problem) = problem {
        output::warn(format_args!("it is stored, but will not load: {problem}"));
    }
    Ok(output::print(&[format!("sha256:{sha256}")])?)
}

pub fn list_bundled() -> Result<()> {
    let line =
        |(name, component): &(&str, &[u8])| format!("{name}\tsha256:{}", sha256_hex(component));
    Ok(output::print(&berth_bundled::PLUGINS.iter().map(line).collect::<Vec<_>>())?)
}
