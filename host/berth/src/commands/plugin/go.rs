//! Projects in Go. Its toolchain makes a core module, and berth makes a component of that.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use berth_bundled::{GO_WASI, GO_WASI_WIT};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};
use wit_parser::Resolve;

use super::project::Project;
use super::sdk::{self, THIRD_PARTY};

/// The starter's, with the project's name and its own copy of the SDK.
pub(super) fn module_file(name: &str) -> String {
    sdk::source("plugins/starter/go/go.mod")
        .replace("module zones", &format!("module plugins/{name}"))
        .replace("../../sdk/go", &format!("./{THIRD_PARTY}/plugins/sdk/go"))
}

pub(super) fn build(project: &Project) -> Result<Vec<u8>> {
    let interfaces = interfaces(project)?;
    let scratch = tempfile::tempdir()?;
    let built = scratch.path().join("module.wasm");
    let mut command = Command::new("go");
    // With no paths and no commit in it, the same source gives the same hash.
    command.args([
        "build",
        "-buildmode=c-shared",
        "-trimpath",
        "-buildvcs=false",
        "-ldflags=-s -w",
    ]);
    project.run(command.env("GOOS", "wasip1").env("GOARCH", "wasm").arg("-o").arg(&built))?;
    into_component(project, super::read(&built)?, &interfaces)
        .context("cannot make a component of what Go has built")
}

/// The SDK lists them when the plugin runs natively with this variable.
fn interfaces(project: &Project) -> Result<Vec<String>> {
    let mut command = Command::new("go");
    command.args(["run", "-trimpath", "-buildvcs=false", "."]).env("BERTH_LIST_INTERFACES", "true");
    let printed = project.run(command.env_remove("GOOS").env_remove("GOARCH"))?;
    let last_line = printed.lines().last().unwrap_or_default();
    let listed = Vec::from_iter(last_line.split(' ').map(String::from));
    ensure!(
        listed.iter().any(|name| name == "lifecycle"),
        "the plugin must call berth.Export in its func init, since func main never runs in the sandbox"
    );
    Ok(listed)
}

fn into_component(
    project: &Project,
    mut module: Vec<u8>,
    interfaces: &[String],
) -> Result<Vec<u8>> {
    let mut contract = Resolve::new();
    contract.push_dir(project.folder.join(THIRD_PARTY).join("wit"))?;
    add_world(&mut module, contract, &sdk::world(interfaces))?;
    let mut wasi = GO_WASI.to_vec();
    add_world(&mut wasi, Resolve::new(), GO_WASI_WIT)?;
    let encoder = ComponentEncoder::default().validate(true).module(&module)?;
    encoder.adapter("wasi_snapshot_preview1", &wasi)?.encode()
}

/// Notes in a core module which WIT world its imports and exports follow.
fn add_world(module: &mut Vec<u8>, mut known: Resolve, wit: &str) -> Result<()> {
    let package = known.push_str("world.wit", wit)?;
    let world = known.select_world(&[package], None)?;
    embed_component_metadata(module, &known, world, StringEncoding::UTF8)
}
