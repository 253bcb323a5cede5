//! Projects in Rust.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use berth_objects::json::items;
use serde_json::Value;

use super::project::Project;
use super::sdk::{VENDOR, source};

const TARGET: &str = "wasm32-wasip2";

const SDK_NEEDS: [&str; 6] =
    ["berth-quantity", "proptest", "serde", "serde_json", "serde_path_to_error", "wit-bindgen"];

/// The parts of berth's own manifest that the SDK's crates inherit.
pub(super) fn vendored_workspace() -> String {
    let whole = source("Cargo.toml");
    let package = whole
        .split("\n\n")
        .find(|table| table.starts_with("[workspace.package]"))
        .unwrap_or_default();
    let dependencies = Vec::from_iter(
        whole
            .lines()
            .filter(|line| SDK_NEEDS.contains(&line.split(' ').next().unwrap_or_default())),
    );
    format!(
        "[workspace]\nresolver = \"3\"\nmembers = [\"plugins/*\"]\nlints = {{}}\n\n{package}\n\n[workspace.dependencies]\n{}\n",
        dependencies.join("\n")
    )
}

pub(super) fn manifest(name: &str) -> String {
    format!(
        r#"[package]
name = "{name}"
description = "Keeps a pod in its zone, and spreads pods"
version = "0.1.0"
edition = "2024"

[lib]
name = "plugin"
crate-type = ["cdylib"]

[dependencies]
berth-sdk = {{ path = "{VENDOR}/plugins/sdk" }}
serde = {{ version = "1", features = ["derive"] }}

[profile.release]
lto = true
strip = "debuginfo"

[workspace]
exclude = ["{VENDOR}"]
"#
    )
}

pub(super) fn build(project: &Project) -> Result<Vec<u8>> {
    // If there is no rustup, cargo says what is missing.
    Command::new("rustup")
        .args(["target", "add", TARGET])
        .current_dir(&project.folder)
        .output()
        .ok();
    let messages = project.run(Command::new("cargo").args([
        "build",
        "--release",
        "--target",
        TARGET,
        "--message-format=json-render-diagnostics",
    ]))?;
    let artifacts =
        messages.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut built = artifacts.filter_map(|each| {
        items(&each["filenames"])
            .filter_map(Value::as_str)
            .find(|name| name.ends_with(".wasm"))
            .map(PathBuf::from)
    });
    let path = built.next().context(
        "cargo built no component; its Cargo.toml needs `crate-type = [\"cdylib\"]` under [lib]",
    )?;
    super::read(&path)
}
