//! `berth plugin upgrade`.

use std::fs;

use anyhow::{Result, ensure};

use super::project::Project;
use super::python;
use super::sdk::{self, CONTRACT};
use crate::cli::Language;
use crate::output;

/// The old copy is set aside and not deleted, since its author may have edited it.
pub(super) fn run(project: &Project) -> Result<()> {
    let (name, wanted) = (sdk::folder(project.language), sdk::files(project.language));
    let copy = project.folder.join(name);
    ensure!(
        copy.is_dir(),
        "the project has no copy of the SDK in {name}; only the copy that `berth plugin new` makes can be upgraded"
    );
    let is_current = |(path, text): (&String, &String)| {
        fs::read_to_string(copy.join(path)).is_ok_and(|found| found == *text)
    };
    if wanted.iter().all(is_current) {
        output::note(format_args!("{name} is up to date."));
        return Ok(());
    }
    let new = tempfile::Builder::new().prefix(".new-sdk-").tempdir_in(&project.folder)?;
    sdk::write(&new.path().join("sdk"), &wanted)?;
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
