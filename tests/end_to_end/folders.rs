//! A folder that goes along with a job, and teams' own entries in the catalogue.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::support::*;

/// With names that a ConfigMap could not hold, and one part more than one ConfigMap can.
pub fn project(root: &Path) {
    let mut random = fastrand::Rng::with_seed(1);
    let noise = Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(1_200_000));
    for (name, content) in [
        (".gitignore", "\u{feff}*.ckpt\r\n\r\n.env\r\n".as_bytes()),
        (".berthignore", b"data/\n!small.ckpt\n"),
        (".env", b"secret"),
        (".git/config", b""),
        ("data/large", b""),
        ("big.ckpt", b""),
        ("small.ckpt", b""),
        ("src/my módule/weights.bin", &noise),
        ("src/run.sh", LISTING.as_bytes()),
    ] {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), content).unwrap();
    }
    fs::create_dir(root.join("empty")).unwrap();
    fs::set_permissions(root.join("src/run.sh"), Permissions::from_mode(0o750)).unwrap();
    symlink("src/run.sh", root.join("run")).unwrap();
}

const LISTING: &str = r#"#!/bin/sh
echo $(find . -mindepth 1 | LC_ALL=C sort) $(stat -c %a src/run.sh) $(cat src/my*/weights.bin | wc -c)
[ "$PWD" = "$BERTH_FOLDER" ] && echo written > output
"#;

/// What `./run` prints.
pub const LISTED: &str = "[rank 0] ./.berthignore ./.gitignore ./empty ./run ./small.ckpt ./src ./src/my módule ./src/my módule/weights.bin ./src/run.sh 750 1200000\n";

#[test]
fn each_rank_and_the_manager_get_a_copy_with_its_tree_and_modes_and_without_what_is_ignored() {
    let (daemon, folder) = (Daemon::start(&[]), tempfile::tempdir().unwrap());
    project(folder.path());
    let berth = |words: &str| run(daemon.command(words).current_dir(&folder), "");
    assert_eq!(berth("run --send-folder . -- ./run").ok(), LISTED);
    assert!(!folder.path().join("output").exists());
    assert_eq!(berth("run --send-folder . -w src -- ls run.sh").ok(), "[rank 0] run.sh\n");
    assert_eq!(berth("run -w src -- ls run.sh").ok(), "[rank 0] run.sh\n");

    std::fs::write(folder.path().join("src/.gitignore"), b"\xff\xfek\0e\0y\0").unwrap();
    assert_has(berth("run --send-folder . -- true").error(), "src/.gitignore is not UTF-8");
    std::fs::remove_file(folder.path().join("src/.gitignore")).unwrap();

    let manager = shell(
        "watch",
        "say $(cat $BERTH_FILES/.env) $(ls $BERTH_FOLDER/src/*.sh | wc -l); sleep 600",
    );
    daemon.apply(&[manager_template("watcher", json!({"containers": [manager]}))]).ok();
    berth("run -d --send-folder . --attach .env --manager watcher --array 0 -- sleep 600").ok();
    daemon.wait_for_file("said", "secret 1");
    daemon.berth("delete tasks --all").ok();
    assert_eq!(fs::read_dir(daemon.folder.path().join("tasks")).unwrap().count(), 0);

    fs::File::create(folder.path().join("src/dump")).unwrap().set_len(300 << 20).unwrap();
    assert_has(
        berth("run --send-folder . -- true").error(),
        "more than 256 MiB. The largest parts are src (",
    );
    assert_has(berth("run --send-folder run -- true").error(), "is not a folder");
    fs::write(folder.path().join(".berthignore"), "a{b\n").unwrap();
    assert_has(berth("run --send-folder . -- true").error(), ".berthignore");
}

#[test]
fn a_teams_own_entries_hide_the_platforms_in_its_namespace_alone() {
    let daemon = Daemon::start(&[]);
    let dataset = |path: &str| json!({"volume": {"hostPath": {"path": path}}, "mountPath": "/data", "algorithm": "fit"});
    let algorithm = json!({"command": ["sh", "-c", "echo platform $BERTH_DATASET_PATH"], "framework": "PyTorch"});
    let own_dataset =
        own_kind("TeamDataset", "digits", dataset("/ours")).with("metadata.namespace", "vision");
    daemon
        .apply(&[
            own_kind("Dataset", "digits", dataset("/shared")),
            own_kind("Algorithm", "fit", algorithm),
            own_dataset,
        ])
        .ok();
    let code = daemon.folder.path().join("fit.sh");
    fs::write(&code, "echo team $BERTH_DATASET_PATH $1").unwrap();
    daemon.berth(r#"catalogue set algorithm fit command=["sh","fit.sh"] --team -n vision"#).ok();
    daemon.berth(&format!("catalogue upload fit {} --team -n vision", code.display())).ok();
    assert_eq!(
        daemon.berth("run --dataset digits -p a=1 -n vision").ok(),
        "[rank 0] team /ours --a=1\n"
    );
    assert_eq!(daemon.berth("run --dataset digits").ok(), "[rank 0] platform /shared\n");
    assert_has(daemon.berth("catalogue -n vision").ok(), "TEAMALGORITHM");
    assert!(!daemon.berth("catalogue").ok().contains("TEAM"));
}
