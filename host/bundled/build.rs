//! Builds the bundled plugins as components, so that `cargo build` alone gives a whole berth.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PLUGINS: [&str; 22] = [
    "accelerator",
    "binpack",
    "cel",
    "cluster",
    "data-locality",
    "defrag",
    "dpf",
    "env",
    "fields",
    "guardrails",
    "load-aware",
    "lost-work",
    "maintenance",
    "mirror",
    "peak",
    "resources",
    "rightsize",
    "route",
    "short-first",
    "sidecar",
    "spread",
    "topology",
];
const TARGET: &str = "wasm32-wasip2";

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for input in ["plugins", "wit", "Cargo.lock", "Cargo.toml"] {
        println!("cargo::rerun-if-changed=../../{input}");
    }
    add_target()?;

    // The host's profiles share one folder for this, beside their own.
    let profile_folder =
        out.ancestors().find(|folder| folder.ends_with("build")).and_then(Path::parent);
    let target_dir = profile_folder.and_then(Path::parent).unwrap_or(&out).join("bundled");
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.current_dir(&root).args(["build", "--profile", "plugin", "--target", TARGET]);
    cargo
        .arg("--target-dir")
        .arg(&target_dir)
        .args(PLUGINS.iter().flat_map(|name| ["-p", package(name)]));
    // A plugin is named by its hash, which must not depend on the host's flags or the builder's home.
    let home = env::var("CARGO_HOME").unwrap_or_else(|_| "/.cargo".into());
    cargo.env("CARGO_ENCODED_RUSTFLAGS", format!("--remap-path-prefix={home}=cargo"));
    if !cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").status()?.success() {
        return Err("the bundled plugins did not build".into());
    }

    let mut table = String::new();
    for name in PLUGINS {
        let file = format!("{}.wasm", package(name).replace('-', "_"));
        fs::copy(target_dir.join(TARGET).join("plugin").join(&file), out.join(&file))?;
        table += &format!("({name:?}, include_bytes!({file:?})),");
    }
    fs::write(out.join("plugins.rs"), format!("&[{table}]"))?;
    println!("cargo::rerun-if-changed=go");
    fs::write(out.join("go_wasi.wasm"), wat::parse_file("go/wasi.wat")?)?;
    write_sources(&root, &out)
}

/// The library that `cel` uses has that name.
fn package(plugin: &str) -> &str {
    if plugin == "cel" { "berth-cel" } else { plugin }
}

/// What a new project is made from.
fn write_sources(root: &Path, out: &Path) -> Result<(), Box<dyn Error>> {
    let mut table = String::new();
    for folder in ["wit", "plugins/sdk", "plugins/quantity", "plugins/starter"] {
        for entry in walkdir::WalkDir::new(root.join(folder)).sort_by_file_name() {
            let path = entry?.into_path();
            if path.extension().is_some_and(|own| {
                ["rs", "toml", "wit", "py", "go", "mod", "yaml"].iter().any(|each| own == *each)
            }) {
                table +=
                    &format!("({:?}, {:?}),", path.strip_prefix(root)?, fs::read_to_string(&path)?);
            }
        }
    }
    table += &format!("(\"Cargo.toml\", {:?})", fs::read_to_string(root.join("Cargo.toml"))?);
    Ok(fs::write(out.join("sources.rs"), format!("&[{table}]"))?)
}

fn add_target() -> Result<(), Box<dyn Error>> {
    let mut rustc = Command::new(env::var("RUSTC")?);
    let libraries = rustc.args(["--print", "target-libdir", "--target", TARGET]).output()?.stdout;
    if Path::new(String::from_utf8(libraries)?.trim()).exists() {
        return Ok(());
    }
    println!("cargo::warning=adding Rust's {TARGET} target, which the plugins need");
    match Command::new("rustup").args(["target", "add", TARGET]).status() {
        Ok(status) if status.success() => Ok(()),
        _ => Err(format!("install Rust's {TARGET} target, then build again").into()),
    }
}
