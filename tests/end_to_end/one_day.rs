//! The tutorial for researchers, as it is printed.

use std::path::Path;
use std::process::Command;

use crate::manual::blocks;
use crate::support::*;

/// With single spaces, and without the amounts that differ from run to run.
fn plain(line: &str) -> String {
    let is_an_amount =
        |word: &str| word.strip_suffix('s').is_some_and(|own| own.parse::<u32>().is_ok());
    Vec::from_iter(
        line.split_whitespace().map(|word| if is_an_amount(word) { "TIME" } else { word }),
    )
    .join(" ")
}

/// `program` is the `berth` that its commands are to find.
pub fn follow_the_tutorial(program: &Path, variables: &[(&str, &str)]) {
    let page = std::fs::read_to_string(repository().join("docs/one-day.md")).unwrap();
    let path =
        format!("{}:{}", program.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut commands = 0;
    for (_, block) in blocks(&page, "console") {
        for step in format!("\n{block}").replace("\\\n", " ").split("\n$ ").skip(1) {
            let (command, printed) = step.split_once('\n').unwrap_or((step, ""));
            let mut bash = Command::new("timeout");
            bash.args(["300", "bash", "-c", &format!("{command} 2>&1")]);
            bash.current_dir(repository().join("deploy/examples/one-day"));
            let ran = run(
                bash.env("PATH", &path).env("NO_PROXY", "*").envs(variables.iter().copied()),
                "",
            );
            let fails = printed.contains(" failed: ");
            assert_eq!(ran.code, Some(fails.into()), "{command}\n{}", ran.stdout);
            let mut lines = ran.stdout.lines().map(plain);
            for expected in printed.lines().filter(|line| *line != "...").map(plain) {
                assert!(
                    lines.any(|line| line == expected),
                    "{command}\nlacks {expected}\n{}",
                    ran.stdout
                );
            }
            commands += 1;
        }
    }
    assert!(commands > 10);
}

#[test]
fn the_tutorial_runs_in_local_mode() {
    let daemon = Daemon::start(&[]);
    follow_the_tutorial(
        Path::new(BERTH),
        &[("BERTH_DATA_DIR", daemon.folder.path().to_str().unwrap())],
    );
}
