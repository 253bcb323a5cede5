//! `berth plugin new`.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use berth_objects::check_label;

use super::project::{CASES, COMPONENT, POLICY};
use super::sdk::{self, Files};
use super::{go, python, rust};
use crate::cli::Language;
use crate::output;

fn policy(name: &str) -> String {
    let unbuilt = "0".repeat(64);
    format!(
        "apiVersion: berth.dev/v1\nkind: ClusterPolicy\nmetadata:\n  name: \"{name}\"\nspec:\n  plugin:\n    # `berth plugin build` writes this.\n    sha256: \"{unbuilt}\"\n  settings: {{}}\n"
    )
}

pub(super) fn make(folder: &Path, language: Language) -> Result<()> {
    let name = std::path::absolute(folder)?
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
        .replace(['_', ' ', '.'], "-");
    check_label("the folder's name", &name)?;
    ensure!(name.starts_with(char::is_alphabetic), "the folder's name must begin with a letter");
    ensure!(
        fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none()),
        "{} is not empty; name a new or empty folder",
        folder.display()
    );
    let starter = |path: &str| sdk::source(&format!("plugins/starter/{path}"));
    // The first file is the one to edit.
    let (own, ignored) = match language {
        Language::Rust => (
            vec![("src/lib.rs", starter("src/lib.rs")), ("Cargo.toml", rust::manifest(&name))],
            "/target\n",
        ),
        Language::Go => (
            vec![
                (
                    "main.go",
                    starter("go/main.go").replace("Name: \"zones\"", &format!("Name: \"{name}\"")),
                ),
                ("main_test.go", starter("go/main_test.go")),
                ("go.mod", go::module_file(&name)),
            ],
            "",
        ),
        Language::Python => (vec![(python::APP, starter(python::APP))], "/.venv\n__pycache__\n"),
    };
    let code = own[0].0;
    let shared = [
        (CASES, starter(CASES)),
        (POLICY, policy(&name)),
        (".gitignore", format!("/{COMPONENT}\n{ignored}")),
    ];
    let files =
        Files::from_iter(own.into_iter().chain(shared).map(|(path, text)| (path.into(), text)));
    sdk::write(folder, &files)?;
    sdk::write(&folder.join(sdk::folder(language)), &sdk::files(language))?;
    output::note(format_args!(
        "Made {}. Edit {code} and {CASES} there, then run `berth plugin test`.",
        folder.display()
    ));
    Ok(())
}
