//! Projects in Python.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use berth_sandbox::NativePlugin;

use super::project::{COMPONENT, Project};
use super::sdk::{self, VENDOR};
use crate::output;

pub(super) const APP: &str = "app.py";
/// An older SDK cannot list a plugin's interfaces, so its projects name them in this file.
pub(super) const WRITTEN_WORLD: &str = "plugin.wit";

const TOOL: &str = "componentize-py";
const TOOL_VERSION: &str = "0.25.1";

fn sdk_path(project: &Project) -> PathBuf {
    project.folder.join(VENDOR).join("plugins/sdk/python")
}

pub(super) fn has_native_sdk(project: &Project) -> bool {
    sdk_path(project).join("berth_sdk/native.py").is_file()
}

pub(super) fn start(project: &Project) -> Result<NativePlugin> {
    // A build takes in only the packages of .venv, so without that, -S hides all.
    let own = project.folder.join(".venv/bin/python");
    let mut command = Command::new(if own.exists() { &own } else { Path::new("python3") });
    command.args((!own.exists()).then_some("-S"));
    // Without -B, a save within the second of the last run could be taken for compiled already.
    command.args(["-B", "-m", "berth_sdk.native"]).env("PYTHONPATH", sdk_path(project));
    NativePlugin::start(command.current_dir(&project.folder))
        .with_context(|| format!("cannot run {APP} with python3, which must be 3.10 or later"))
}

pub(super) fn build(project: &Project) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir()?;
    let mut world = project.folder.join(WRITTEN_WORLD);
    if has_native_sdk(project) {
        world = scratch.path().join(WRITTEN_WORLD);
        std::fs::write(&world, sdk::world(&start(project)?.interfaces))?;
    }
    let built = scratch.path().join(COMPONENT);
    let mut command = Command::new(install_tool(project)?);
    command.env("VIRTUAL_ENV", project.folder.join(".venv"));
    command.args(["-d", &format!("{VENDOR}/wit"), "-d"]).arg(world).args(["-w", sdk::WORLD]);
    command.args(["componentize", "app", "-p", ".", "-p"]).arg(sdk_path(project));
    project.run(command.arg("-o").arg(&built))?;
    super::read(&built)
}

fn install_tool(project: &Project) -> Result<PathBuf> {
    let tool = project.folder.join(".venv/bin").join(TOOL);
    if !tool.exists() {
        output::note(format_args!("Installing {TOOL} into .venv."));
        project.run(Command::new("python3").args(["-m", "venv", ".venv"]))?;
        let mut pip = Command::new(tool.with_file_name("pip"));
        project.run(pip.args(["install", "--quiet", &format!("{TOOL}=={TOOL_VERSION}")]))?;
    }
    Ok(tool)
}
