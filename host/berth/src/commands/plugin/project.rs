//! A plugin's source folder, and how it is built.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use berth_sandbox::sha256_hex;
use walkdir::WalkDir;

use super::{go, python, rust, sdk};
use crate::cli::Language;

pub(super) const COMPONENT: &str = "plugin.wasm";
pub(super) const POLICY: &str = "policy.yaml";
pub(super) const CASES: &str = "cases.yaml";

/// The file that tells a project's language. Go is last, so that a project of 0.1.0 keeps its own.
const MARKS: [(&str, Language); 3] =
    [("Cargo.toml", Language::Rust), (python::APP, Language::Python), ("go.mod", Language::Go)];

pub(super) struct Project {
    pub folder: PathBuf,
    pub language: Language,
}

impl Project {
    pub fn at(folder: &Path) -> Result<Self> {
        let here = std::env::current_dir().ok().filter(|_| folder == Path::new("."));
        let has_sdk = |folder: &&Path| {
            MARKS.iter().any(|(_, language)| folder.join(sdk::folder(*language)).is_dir())
        };
        let folder = here.iter().flat_map(|own| own.ancestors()).find(has_sdk).unwrap_or(folder);
        let Some((_, language)) = MARKS.into_iter().find(|(file, _)| folder.join(file).is_file())
        else {
            bail!(
                "{} has no Cargo.toml, go.mod or app.py; `berth plugin new` makes a project",
                folder.display()
            );
        };
        Ok(Self { folder: std::path::absolute(folder)?, language })
    }

    /// When anything that goes into the component last changed.
    pub fn changed_at(&self) -> Option<SystemTime> {
        let is_source = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            entry.depth() == 0
                || !(name.starts_with('.')
                    || ["target", "__pycache__", "Cargo.lock", COMPONENT, POLICY, CASES]
                        .contains(&&*name))
        };
        let files = WalkDir::new(&self.folder)
            .into_iter()
            .filter_entry(is_source)
            .flatten()
            .filter(|entry| entry.file_type().is_file());
        files.filter_map(|entry| entry.metadata().ok()?.modified().ok()).max()
    }

    /// Builds it only if it has changed, since no two Python builds have one hash.
    pub fn component(&self) -> Result<Vec<u8>> {
        let path = self.folder.join(COMPONENT);
        if fs::metadata(&path).and_then(|file| file.modified()).ok() > self.changed_at() {
            super::read(&path).and_then(|component| self.note_hash(&component).map(|()| component))
        } else {
            self.build()
        }
    }

    pub fn build(&self) -> Result<Vec<u8>> {
        let began = SystemTime::now();
        let component = match self.language {
            Language::Rust => rust::build(self)?,
            Language::Go => go::build(self)?,
            Language::Python => python::build(self)?,
        };
        let path = self.folder.join(COMPONENT);
        fs::write(&path, &component)?;
        // A save during the build is not in it.
        fs::File::options().write(true).open(path)?.set_modified(began)?;
        self.note_hash(&component).map(|()| component)
    }

    /// Runs a tool in the folder, and returns what it printed.
    pub fn run(&self, command: &mut Command) -> Result<String> {
        let program = command.get_program().display().to_string();
        let ran = command
            .current_dir(&self.folder)
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("cannot run {program}; install it, or put it on PATH"))?;
        ensure!(ran.status.success(), "{program} failed");
        Ok(String::from_utf8_lossy(&ran.stdout).into_owned())
    }

    /// Replaces one hash in the policy's file, and leaves the rest as its author wrote it.
    fn note_hash(&self, component: &[u8]) -> Result<()> {
        let (path, new) = (self.folder.join(POLICY), sha256_hex(component));
        let text = fs::read_to_string(&path).unwrap_or_default();
        match hash_of_the_build(&text) {
            Some(old) if old != new => {
                let at = old.as_ptr().addr() - text.as_ptr().addr();
                Ok(fs::write(path, [&text[..at], &new, &text[at + new.len()..]].concat())?)
            }
            _ => Ok(()),
        }
    }
}

/// A candidate's hash, so that a build stays on trial. If no candidate has one, the policy's own.
fn hash_of_the_build(policy: &str) -> Option<&str> {
    let lines = Vec::from_iter(policy.lines().filter_map(|line| line.split('#').next()));
    let candidate = lines.iter().enumerate().find_map(|(at, line)| {
        let (_, rest_of_line) = line.split_once("candidate:")?;
        first_hash(&[rest_of_line]).or_else(|| first_hash(&lines[at + 1..]))
    });
    candidate.or_else(|| first_hash(&lines))
}

fn first_hash<'a>(lines: &[&'a str]) -> Option<&'a str> {
    const HASH_LENGTH: usize = 64;
    let mut words = lines.iter().flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric()));
    words.find(|word| word.len() == HASH_LENGTH && word.chars().all(|c| c.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_replaces_the_candidates_hash_wherever_that_stands() {
        let [serving, tried] = ["a", "b"].map(|digit| digit.repeat(64));
        let plugin = format!("  plugin: {{sha256: \"{serving}\"}}\n");
        let candidate = format!("  candidate:\n    plugin:\n      sha256: {tried}\n");
        for (policy, expected) in [
            (format!("{plugin}{candidate}"), &tried),
            (format!("{candidate}{plugin}"), &tried),
            (
                format!(
                    "spec: {{plugin: {{sha256: {serving}}}, candidate: {{plugin: {{sha256: {tried}}}}}}}"
                ),
                &tried,
            ),
            (format!("{plugin}  candidate:\n    weight: 2\n"), &serving),
            (format!("# candidate: {tried}\n{plugin}"), &serving),
        ] {
            assert_eq!(hash_of_the_build(&policy), Some(expected.as_str()), "{policy}");
        }
    }
}
