//! No flag of `berth run` is dropped without a word, and none takes nonsense.

use std::process::Command;

use crate::support::*;

/// `~` stands for a space within a word.
fn draft(flags: &str) -> Ran {
    let words = flags.split(' ').map(|word| word.replace('~', " "));
    run(
        Command::new(BERTH)
            .args(["--kubeconfig=unread", "run", "--dry-run", "--image=i"])
            .args(words),
        "",
    )
}

fn drafted(flags: &str) -> Value {
    serde_saphyr::from_str(&draft(flags).ok()).unwrap()
}

#[test]
fn nonsense_is_refused_with_what_to_write() {
    for (flags, error) in [
        ("--memory 4", "give a unit, as in 4Gi"),
        ("--memory 4096m", "less than 1 MiB"),
        ("--memory 16GB", "like 16Gi"),
        ("--after a,b", "give the flag again"),
        ("--run-id=", "it is empty"),
        ("--grid l=[1,2],[3,4]", "cannot hold a comma"),
        ("--shm 64", "give a unit"),
        ("--cpu 4Gi", "no node has so many cores"),
        ("--significance NaN", "write a number of 0 or more"),
        ("--priority 100", "name a PriorityClass"),
        ("--deadline 0", "must be above 0"),
        ("--time-limit 90", "write a time like"),
        ("--after=", "it is empty"),
        ("--after a --after-any a", "a is named twice"),
        ("--command ~", "it is empty"),
        ("--array 0-3%0", "how many may run at once"),
        ("--array 0-3%2 --parallel 3", "either % or --parallel"),
        ("--array 0-3 --grid a=1", "cannot be used with"),
        ("--parallel 2", "needs --array or --grid"),
        ("--grid a=1,2 -p a=3", "a is among the parameters too"),
        ("--slices 10", "as in 100/10"),
        ("--slices 10/2", "say where with --checkpoint-path"),
        ("--checkpoint-path /c", "need --slices"),
        ("--privacy a/b=noise=1", "all of noiseMultiplier, sampleRate and steps"),
        ("--privacy a/b=noise=1,rate=256,steps=1", "the batch over the block's size"),
        ("--privacy a/b=1@0", "the Task has no slices"),
        ("-p lr=1 --command cd~src~&&~train", r#"put "$@" where they belong"#),
        ("-p lr=1 --workers 0", "no ranks to give them to"),
        ("-it -p lr=1 -- sh", "leave out --entrypoint, -p"),
        ("-it --array 0-1", "no one rank to work in"),
        ("-dit -- sh", "nothing would run the command"),
        ("--restart-policy Never", "--pytorchjob"),
        ("--pytorchjob --array 0-1", "cannot have an array"),
    ] {
        let ran = draft(flags);
        assert_ne!(ran.code, Some(0), "{flags}");
        assert_has(ran.stderr, error);
    }
    assert_has(berth(&["run", "--stop-all", "-l", "a=b"], "").stderr, "cannot be used with");
}

#[test]
fn what_has_no_effect_is_warned_of() {
    for (flags, warning) in [
        ("--gpus 1 --gpus 2", "--gpus is given more than once"),
        ("-p a=1 -p a=2", "--grid runs it with each"),
        ("-e RANK=3", "-e RANK has no effect"),
        ("train --gpus 4", "--gpus stands after the command"),
        ("--workers 0 --gpus 1", "--gpus has no effect on a Task without ranks"),
        ("--time-limit 2h --deadline 1h", "beyond the shorter --deadline"),
        ("--privacy a/b=1 --privacy a/b=1", "each is charged"),
        ("--significance 2", "no effect without --privacy"),
        ("--shell bash -- true", "no effect without --command"),
    ] {
        assert_has(draft(flags).stderr, warning);
    }
    assert!(!draft("--forward 80 --idle-timeout 0").ok().contains("idleSeconds"));
    assert_eq!(draft("--gpus 1 -e A=1 -p a=1 -- train --gpus 4").stderr, "");
}

#[test]
fn each_flag_sets_its_field() {
    let task = drafted(
        "--priority high --shm 8Gi --time-limit 2h --slices 100/10 --checkpoint-path /c --owners a --owners b --shell bash~-l --command train",
    );
    let pod = &task["spec"]["template"]["spec"];
    assert_eq!(pod["priorityClassName"], "high");
    assert_eq!(pod["volumes"][0]["emptyDir"], json!({"medium": "Memory", "sizeLimit": "8Gi"}));
    assert_eq!(pod["containers"][0]["volumeMounts"][0]["mountPath"], "/dev/shm");
    assert_eq!(pod["containers"][0]["command"], json!(["bash", "-l", "-c", "train"]));
    assert_eq!(
        task["metadata"]["annotations"],
        json!({"berth.dev/owners": "a,b", "berth.dev/time-limit": "7200s"})
    );
    assert_eq!(
        task["spec"]["slices"],
        json!({"epochs": 100, "epochsEach": 10, "checkpointPath": "/c", "summaryPath": "/c"})
    );
    for (flags, policy) in [("", "OnFailure"), (" --restart-policy never", "Never")] {
        let job = drafted(&format!("--pytorchjob --backoff-limit 2{flags}"));
        assert_eq!(job["spec"]["pytorchReplicaSpecs"]["Master"]["restartPolicy"], policy);
        assert_eq!(job["spec"]["runPolicy"]["backoffLimit"], 2);
    }
}

#[test]
fn parameters_reach_a_shell_line_and_a_gpu_model_is_said_as_people_say_it() {
    let daemon = Daemon::start(&["--node-label=nvidia.com/gpu.product=NVIDIA-A100-SXM4-80GB"]);
    assert_eq!(
        daemon.run("-p lr=0.1 --gpus 1 --gpu-model a100", "echo train").ok(),
        "[rank 0] train --lr=0.1\n"
    );
    assert_eq!(daemon.run("--gpu-model h100,A100-80GB", "echo either").ok(), "[rank 0] either\n");
    let other = daemon.run("-d --run-id other --gpu-model a10 --image x", "true");
    assert_has(
        &other.stderr,
        "no node has the GPU model a10 now; the nodes have [NVIDIA-A100-SXM4-80GB]",
    );
    assert_has(&other.stderr, "--image has no effect in local mode");
    eventually("it to wait", || daemon.berth("explain other").stdout.contains("selector"));
}

#[test]
fn a_run_that_cannot_work_replaces_nothing_and_a_result_hides_no_trouble() {
    let daemon = Daemon::start(&[]);
    daemon.run("-d --run-id dear-1", "sleep 600").ok();
    assert_has(
        daemon.run("--run-id dear-1 --priority nope", "true").error(),
        "no PriorityClass nope",
    );
    assert_has(daemon.run("--run-id dear --array 0-2", "true").error(), "would be named dear-1");
    daemon.wait_for_task("dear-1", "phase", "Running");

    let script = "case $BERTH_INDEX in 0) echo oops;; 1) seq 2000;; 2) echo 7; false;; esac > $BERTH_RESULT_FILE";
    daemon.run("--run-id k --array 0-2", script).error();
    let results = daemon.berth("results k").ok();
    for words in
        ["is not JSON: oops", "over 4,096 bytes", "its log has the cause; its last result is 7"]
    {
        assert_has(&results, words);
    }
    assert_has(daemon.run("--run-id k-2", "true").error(), "is an element of the array k");
}
