//! A project's own copy of the SDK and the contract, and `berth plugin upgrade`, which replaces it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use berth_bundled::SOURCES;

use super::project::Project;
use super::{python, rust};
use crate::cli::Language;
use crate::output;

pub(super) const VENDOR: &str = "vendor/berth";
/// Go gives a folder named `vendor` a meaning of its own.
pub(super) const THIRD_PARTY: &str = "third_party/berth";
pub(super) const WORLD: &str = "berth:project/plugin";

/// The version of the contract that the SDKs are written for.
const CONTRACT: &str = "1.1.0";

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

/// The old copy is set aside and not deleted, since its author may have edited it.
pub(super) fn upgrade(project: &Project) -> Result<()> {
    let (name, wanted) = (folder(project.language), files(project.language));
    let copy = project.folder.join(name);
    ensure!(copy.is_dir(), "the project has no copy of the SDK in {name}");
    let is_current = |(path, text): (&String, &String)| {
        fs::read_to_string(copy.join(path)).is_ok_and(|found| found == *text)
    };
    if wanted.iter().all(is_current) {
        output::note(format_args!("{name} is up to date."));
        return Ok(());
    }
    let new = tempfile::Builder::new().prefix(".new-sdk-").tempdir_in(&project.folder)?;
    write(&new.path().join("sdk"), &wanted)?;
    let old = tempfile::Builder::new().prefix(".old-sdk-").tempdir_in(&project.folder)?.keep();
    fs::rename(&copy, old.join("berth"))?;
    fs::rename(new.path().join("sdk"), &copy)?;
    let written_world = project.folder.join(python::WRITTEN_WORLD);
    if project.language == Language::Python && written_world.exists() {
        fs::rename(written_world, old.join(python::WRITTEN_WORLD))?;
    }
    output::note(format_args!(
        "{name} now has the SDK of berth {}, for berth:plugin@{CONTRACT}. Run `berth plugin test`, and then delete the old one in {}.",
        env!("CARGO_PKG_VERSION"),
        old.display()
    ));
    Ok(())
}
