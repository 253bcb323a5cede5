//! A project's own copy of the SDK and the contract.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use berth_bundled::SOURCES;

use super::rust;
use crate::cli::Language;

pub(super) const VENDOR: &str = "vendor/berth";
/// Go gives a folder named `vendor` a meaning of its own.
pub(super) const THIRD_PARTY: &str = "third_party/berth";
pub(super) const WORLD: &str = "berth:project/plugin";

/// The version of the contract that the SDKs are written for.
pub(super) const CONTRACT: &str = "1.1.0";

/// Each file's text, by its path.
pub(super) type Files = BTreeMap<String, String>;

pub(super) fn source(path: &str) -> String {
    let found = SOURCES.iter().find(|(known, _)| *known == path);
    found.map_or(String::new(), |(_, text)| (*text).into())
}

pub(super) fn folder(language: Language) -> &'static str {
    if language == Language::Go { THIRD_PARTY } else { VENDOR }
}

/// The WIT of [`WORLD`], for a plugin that exports these interfaces.
pub(super) fn world(interfaces: &[String]) -> String {
    let export = |name: &String| format!("export berth:plugin/{name}@{CONTRACT};\n");
    let exports = String::from_iter(interfaces.iter().map(export));
    format!(
        "package berth:project;\nworld plugin {{\ninclude berth:plugin/shared-types@{CONTRACT};\n{exports}}}\n"
    )
}

/// What goes into [`folder`].
pub(super) fn files(language: Language) -> Files {
    let wit = format!("wit/{CONTRACT}/");
    // Only Rust's SDK names the version's folder. The builds of the others read `wit/`.
    let (wit_in_project, parts) = match language {
        Language::Rust => {
            (wit.as_str(), &["plugins/sdk/src/", "plugins/sdk/Cargo.toml", "plugins/quantity/"][..])
        }
        Language::Go => ("wit/", &["plugins/sdk/go/"][..]),
        Language::Python => ("wit/", &["plugins/sdk/python/berth_sdk/"][..]),
    };
    let mut files = Files::new();
    for (path, text) in SOURCES {
        if let Some(name) = path.strip_prefix(&wit) {
            files.insert(format!("{wit_in_project}{name}"), (*text).into());
        } else if parts.iter().any(|start| path.starts_with(start)) {
            files.insert((*path).into(), (*text).into());
        }
    }
    if language == Language::Rust {
        files.insert("Cargo.toml".into(), rust::vendored_workspace());
    }
    files
}

pub(super) fn write(folder: &Path, files: &Files) -> Result<()> {
    for (path, text) in files {
        let path = folder.join(path);
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
