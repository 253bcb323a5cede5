//! A project that a release's `berth plugin new` made still builds, passes its cases and is pushed. It
//! passes them with the newest SDK too.

use std::fs;
use std::path::Path;

use berth_objects::Kind;

use super::release::{COMMIT_OF_0_1_0, file_at, fixtures, git, has_commit};
use crate::authoring::{ONE_BUILD_AT_A_TIME, in_folder};
use crate::support::*;

/// Where each file of a new project comes from.
struct Template {
    /// Files of `plugins/starter` at the release's commit.
    starter: &'static [&'static str],
    /// Paths at the release's commit, which the project has under `vendor/berth`.
    vendored: &'static [&'static str],
    /// What the release generated: a file of `fixtures/0.1.0/project`, and its path in the project.
    generated: &'static [(&'static str, &'static str)],
}

const RUST: Template = Template {
    starter: &["cases.yaml", "src/lib.rs"],
    vendored: &["wit", "plugins/sdk/src", "plugins/sdk/Cargo.toml", "plugins/quantity"],
    generated: &[
        ("gitignore", ".gitignore"),
        ("policy.yaml", "policy.yaml"),
        ("package.toml", "Cargo.toml"),
        ("workspace.toml", "vendor/berth/Cargo.toml"),
    ],
};

const PYTHON: Template = Template {
    starter: &["cases.yaml", "app.py", "plugin.wit"],
    vendored: &["wit", "plugins/sdk/python"],
    generated: &[("gitignore", ".gitignore"), ("policy.yaml", "policy.yaml")],
};

/// Writes what `berth plugin new zones` did.
fn write_project(template: &Template, project: &Path) {
    let write = |path: &str, text: String| {
        let path = project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    for path in template.starter {
        write(path, file_at(COMMIT_OF_0_1_0, &format!("plugins/starter/{path}")));
    }
    let list = ["ls-tree", "-r", "--name-only", COMMIT_OF_0_1_0];
    for path in git(&[&list, template.vendored].concat()).ok().lines() {
        write(&format!("vendor/berth/{path}"), file_at(COMMIT_OF_0_1_0, path));
    }
    for (fixture, path) in template.generated {
        write(path, fs::read_to_string(fixtures().join("0.1.0/project").join(fixture)).unwrap());
    }
}

#[test]
fn a_rust_project_of_0_1_0_builds_passes_its_cases_and_serves() {
    if !has_commit(COMMIT_OF_0_1_0) {
        return;
    }
    // cargo goes by the files' times, so they are written after any other project's build.
    let _alone = ONE_BUILD_AT_A_TIME.lock();
    let daemon = Daemon::start(&[]);
    let project = daemon.folder.path().join("zones");
    write_project(&RUST, &project);

    let hash = run(&mut in_folder(&project, "plugin build"), "").ok();
    assert_has(run(&mut in_folder(&project, "plugin test"), "").ok(), "3 passed, 0 failed");

    let with_daemon = |words: &str| {
        run(in_folder(&project, words).env("BERTH_DATA_DIR", daemon.folder.path()), "").ok()
    };
    assert_eq!(with_daemon("plugin push"), hash);
    with_daemon("apply -f policy.yaml");
    let status = daemon.get(Kind::ClusterPolicy, "zones")["status"].take();
    assert_eq!(status["activeSha256"], hash.trim().trim_start_matches("sha256:"));

    upgrade(&project);
    let shown = run(&mut in_folder(&project, "plugin inspect -o json"), "").json();
    assert_eq!(shown["contract"], "berth:plugin@1.1.0");
}

fn upgrade(project: &Path) {
    let here = |words: &str| run(&mut in_folder(project, words), "");
    fs::write(project.join("vendor/berth/notes.txt"), "the author's").unwrap();
    let said = here("plugin upgrade").stderr;
    let (_, old) = said.trim().trim_end_matches('.').rsplit_once(' ').unwrap();
    assert_eq!(fs::read_to_string(Path::new(old).join("berth/notes.txt")).unwrap(), "the author's");
    assert_has(here("plugin test").ok(), "3 passed, 0 failed");
    assert_has(here("plugin upgrade").stderr, "vendor/berth is up to date");
}

/// A debug build takes minutes to compile a Python component, so this one is not run.
#[test]
fn a_python_project_of_0_1_0_builds() {
    if !has_commit(COMMIT_OF_0_1_0) || !has_programs(&["python3"]) {
        return;
    }
    let _alone = ONE_BUILD_AT_A_TIME.lock();
    let folder = tempfile::tempdir().unwrap();
    write_project(&PYTHON, folder.path());

    let printed = run(&mut in_folder(folder.path(), "plugin build"), "").ok();
    let hash = hash_of(folder.path().join("plugin.wasm").to_str().unwrap());
    assert_eq!(printed.trim(), format!("sha256:{hash}"));
    assert_has(fs::read_to_string(folder.path().join("policy.yaml")).unwrap(), &hash);
    upgrade(folder.path());
}
