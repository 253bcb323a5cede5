//! The catalogue, sizing by compute, and credit.

use berth_objects::Kind;
use rustix::process::Signal;

use crate::support::*;

fn example(file: &str) -> String {
    repository().join("deploy/examples/catalogue").join(file).display().to_string()
}

fn asking(name: &str, spec: Value) -> Value {
    own_kind("Task", name, spec).with("spec.framework", "PyTorch")
}

/// The pod that the shipped catalogue gives it, or why there is none.
fn admitted(task: Value) -> Result<Value, String> {
    let mut all = offline("admit", &[task], &["-f", &example("")]).json();
    all["refused"][0]["reason"]
        .as_str()
        .map(String::from)
        .map_or_else(|| Ok(all["items"][0].take()), Err)
}

fn shape(pod: &Value) -> String {
    let requests = pod["spec"]["containers"][0]["resources"]["requests"].as_object().unwrap();
    let cards = requests.iter().find(|(name, _)| name.contains('/'));
    cards.map_or("cpu".into(), |(name, count)| {
        format!("{} {}", count.as_str().unwrap(), &name[name.len() - 3..])
    })
}

#[test]
fn each_boundary_of_the_shipped_shapes() {
    let table = [
        (
            "t20",
            &[
                ("", "1 gcu"),
                ("0", "1 gcu"),
                ("128", "1 gcu"),
                ("128.001", "4 gcu"),
                ("300", "4 gcu"),
                ("512", "4 gcu"),
                ("513", "8 gcu"),
                ("1024", "8 gcu"),
                ("1025", "8 x t20, with 1024"),
            ][..],
        ),
        (
            "mlu290",
            &[
                ("", "1 mlu"),
                ("256", "1 mlu"),
                ("257", "2 mlu"),
                ("300", "2 mlu"),
                ("512", "2 mlu"),
                ("513", "4 mlu"),
                ("1024", "4 mlu"),
                ("1025", "4 x mlu290, with 1024"),
            ],
        ),
        (
            "t4",
            &[
                ("", "1 gpu"),
                ("130", "1 gpu"),
                ("131", "2 gpu"),
                ("260", "2 gpu"),
                ("261", "4 gpu"),
                ("520", "4 gpu"),
                ("521", "4 x t4, with 520"),
            ],
        ),
        ("cpu", &[("", "cpu"), ("0", "cpu"), ("0.001", "cpu, with 0")]),
        (
            "",
            &[
                ("", "cpu"),
                ("1", "1 gcu"),
                ("128", "1 gcu"),
                ("129", "1 gpu"),
                ("130", "1 gpu"),
                ("131", "1 mlu"),
                ("256", "1 mlu"),
                ("257", "2 gpu"),
                ("260", "2 gpu"),
                ("261", "4 gcu"),
                ("300", "4 gcu"),
                ("512", "4 gcu"),
                ("513", "4 gpu"),
                ("520", "4 gpu"),
                ("521", "8 gcu"),
                ("1024", "8 gcu"),
                ("1025", "8 x t20, with 1024"),
            ],
        ),
    ];
    for (kind, rows) in table {
        let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        for (tops, expected) in rows {
            match admitted(asking(
                "t",
                json!({"accelerator": given(kind), "tops": given(tops), "image": "pytorch"}),
            )) {
                Ok(pod) => assert_eq!(shape(&pod), *expected, "{kind} {tops}"),
                Err(reason) => assert_eq!(
                    reason,
                    format!("no shape gives {tops} TOPS; the largest is {expected} TOPS")
                ),
            }
        }
    }
}

#[test]
fn the_image_mounts_and_command_follow_unless_the_task_has_its_own() {
    let pod = admitted(asking(
        "t",
        json!({"tops": 300, "dataset": "digits", "parameters": {"rate": 0.5}}),
    ))
    .unwrap();
    let container = &pod["spec"]["containers"][0];
    assert_eq!(
        json!([
            container["image"],
            container["command"],
            container["args"],
            container["workingDir"],
            container["resources"]["requests"]["cpu"],
            pod["spec"]["nodeSelector"]
        ]),
        json!(["registry.example/pytorch:2-gcu", ["sh", "src/main.sh"], ["--epochs=1", "--rate=0.5"], "/berth/files", "32", {"accelerator": "t20"}])
    );
    assert_eq!(
        column(&container["volumeMounts"], "mountPath"),
        json!(["/data/digits", "/berth/files"])
    );
    assert_eq!(pod["spec"]["volumes"][1]["configMap"]["items"][0]["path"], "src/main.sh");

    let own = json!({"name": "own", "image": "mine", "command": ["go"], "resources": {"limits": {"cpu": 2}}, "volumeMounts": [{"name": "v", "mountPath": "/data/digits"}]});
    let template =
        json!({"spec": {"containers": [own], "volumes": [{"name": "v", "emptyDir": {}}]}});
    let pod =
        admitted(asking("t", json!({"tops": 300, "dataset": "digits", "template": template})))
            .unwrap();
    let container = &pod["spec"]["containers"][0];
    assert_eq!(
        json!([
            container["image"],
            container["command"],
            container["args"],
            container["resources"]["requests"],
            column(&pod["spec"]["volumes"], "name")
        ]),
        json!(["mine", ["go"], null, {"enflame.com/gcu": "4", "memory": "128Gi"}, ["v"]])
    );
    let cards = json!({"spec": {"containers": [{"name": "own", "resources": {"requests": {"cambricon.com/mlu": "3"}, "limits": {"cambricon.com/mlu": "3"}}}]}});
    let pod = admitted(asking("t", json!({"image": "pytorch", "template": cards}))).unwrap();
    assert_eq!(
        (shape(&pod), &pod["spec"]["containers"][0]["image"]),
        ("3 mlu".into(), &json!("registry.example/pytorch:2-mlu"))
    );
    assert_has(
        admitted(asking("t", json!({"tops": 769, "template": cards}))).unwrap_err(),
        "its own cards give 768",
    );
    assert_has(
        admitted(asking("t", json!({"accelerator": "t20", "template": cards}))).unwrap_err(),
        "not those of t20",
    );
    for (field, words) in [
        ("dataset", "no dataset x; it has [digits]"),
        ("algorithm", "no algorithm x; it has [greet]"),
        ("image", "no image x; it has [pytorch]"),
        ("accelerator", "no accelerator x"),
    ] {
        assert_has(admitted(asking("t", json!({field: "x"}))).unwrap_err(), words);
    }
    assert_has(
        admitted(own_kind("Task", "t", json!({"dataset": "digits"}))).unwrap_err(),
        "no algorithm greet for a Task with no framework and dataset digits; set the Task's framework",
    );
}

#[test]
fn a_containers_own_variable_can_refer_to_the_datasets_path() {
    let own =
        json!({"name": "main", "env": [{"name": "TRAIN", "value": "$(BERTH_DATASET_PATH)/a"}]});
    let spec = json!({"dataset": "digits", "template": {"spec": {"containers": [own]}}});
    let pod = admitted(asking("t", spec)).unwrap();
    let names = column(&pod["spec"]["containers"][0]["env"], "name");
    let position = |name: &str| names.as_array().unwrap().iter().position(|each| each == name);
    assert!(position("BERTH_DATASET_PATH").unwrap() < position("TRAIN").unwrap(), "{names}");
}

#[test]
fn a_dearer_shape_is_taken_while_the_cheaper_has_no_room_and_then_the_cheaper_is_waited_for() {
    let with = |kind: &str, resource: &str| {
        let mut own = node(kind, 64, 0)
            .with("metadata.labels.accelerator", kind)
            .with("status.allocatable.memory", "512Gi");
        own["status"]["allocatable"][resource] = 4.into();
        own
    };
    let tasks = (0..4).map(|number| asking(&format!("t{number}"), json!({"tops": 300})));
    let objects = Vec::from_iter(
        tasks.chain([with("t20", "enflame.com/gcu"), with("mlu290", "cambricon.com/mlu")]),
    );
    let pods = offline("simulate", &objects, &["-f", &example("")]).json()["pods"].take();
    assert_eq!(column(&pods, "node"), json!(["t20", "mlu290", "mlu290", null]));
    assert_eq!(pods[3]["requests"]["enflame.com/gcu"], 4);
}

#[test]
fn code_is_uploaded_run_and_downloaded_and_entries_are_edited() {
    let daemon = Daemon::start(&[]);
    daemon.berth(&format!("apply -f {}", example(""))).ok();
    assert_eq!(
        daemon.berth("run --dataset digits -p rate=0.5").ok(),
        "[rank 0] training on /tmp with --epochs=1 --rate=0.5\n"
    );
    assert_has(daemon.berth("run --tops 2000").error(), "the largest is 8 x t20, with 1024 TOPS");

    assert_eq!(daemon.berth("run -p rate=0.5 --command=echo\t$@").ok(), "[rank 0] --rate=0.5\n");

    let folder = daemon.folder.path().join("code");
    for (path, content) in [
        ("main.sh", ". lib/words.sh; echo $WORD $*"),
        ("lib/words.sh", "WORD=héllo"),
        (".git/config", "left out"),
    ] {
        std::fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
        std::fs::write(folder.join(path), content).unwrap();
    }
    let folder = folder.display();
    daemon.berth(&format!("catalogue upload greet {folder}")).ok();
    daemon.berth("catalogue set algorithm greet command=[sh,main.sh] parameters.epochs= parameters.depth=50").ok();
    assert_eq!(
        daemon.berth("run --algorithm greet").ok(),
        "[rank 0] héllo --depth=50 --rate=0.1\n"
    );
    let written = daemon.berth(&format!("catalogue download greet {folder}2")).ok();
    assert_eq!(written, format!("{folder}2/lib/words.sh\n{folder}2/main.sh\n"));
    assert_eq!(daemon.file("code2/lib/words.sh"), "WORD=héllo");
    assert_has(daemon.berth(&format!("catalogue download greet {folder}")).error(), "is not empty");
    assert_has(
        daemon.berth("catalogue set algorithm greet files.../x=1").error(),
        "is not a file's name",
    );
    assert_has(daemon.berth("catalogue set accelerator t20 price=cheap").error(), "spec.price");
    assert_has(daemon.berth("catalogue set accelerator t20 prize=2").error(), "write `price`");
    daemon.berth("catalogue set accelerator t20 price=0.75").ok();
    eventually("the stock", || daemon.get(Kind::Accelerator, "t20")["status"]["cards"] == 0);
    insta::assert_snapshot!(daemon.berth("catalogue").ok());
}

#[test]
fn tasks_draw_credit_down_and_wait_when_it_is_gone_unless_they_are_free() {
    let mut daemon = Daemon::start(&[]);
    let card = json!({"resource": "nvidia.com/gpu", "tops": 100, "price": 3600, "shapes": [{"cards": 1}, {"cards": 4}]});
    let credit = |amount: u32| tenant("default", json!({"credit": amount}));
    let job = |name: &str, script: &str, tops: u32| {
        task(name, 1, shell("main", script)).with("spec.tops", tops)
    };
    let account = |daemon: &Daemon| daemon.berth("get credits -o json").json()["items"][0].clone();
    daemon
        .apply(&[
            own_kind("Accelerator", "card", card),
            own_kind("Accelerator", "cpu", json!({"shapes": [{}]})),
            credit(9),
        ])
        .ok();
    assert_eq!(account(&daemon)["card_hours"], json!({"card": 0.0, "cpu": null}));
    daemon.apply(&[job("long", "until [ -e $TMPDIR/end ]; do sleep 0.1; done", 400)]).ok();
    daemon.wait_for_task("long", "phase", "Running");
    daemon.apply(&[job("queued", "true", 100)]).ok();
    eventually("the credit to run out", || account(&daemon)["balance"] == "0");
    daemon.wait_for_task("queued", "waitsFor", "Credit");
    let own_cards = task("own", 1, shell("main", "true"))
        .with("spec.template.metadata", json!({"annotations": {"berth.dev/gpus": "0.5"}}));
    daemon.apply(&[own_cards, job("free", "true", 0)]).ok();
    daemon.wait_for_task("own", "message", "tenant default has no credit left");
    daemon.wait_for_task("free", "phase", "Succeeded");

    daemon.restart(Signal::KILL);
    std::fs::write(daemon.folder.path().join("end"), "").unwrap();
    let status = daemon.wait_for_task("long", "phase", "Succeeded")["status"].take();
    assert_eq!(status["cost"], (4 * status["durationMs"].as_u64().unwrap() / 1000).to_string());
    eventually("the cost to count once", || account(&daemon)["spent"] == status["cost"]);
    assert_eq!(daemon.get(Kind::Task, "queued")["status"]["phase"], "Queued");
    daemon.berth("delete task long").ok();
    daemon.apply(&[credit(7200 + status["cost"].as_str().unwrap().parse::<u32>().unwrap())]).ok();
    assert_eq!(daemon.wait_for_task("own", "phase", "Succeeded")["status"]["hourlyPrice"], "1800");
    daemon.wait_for_task("queued", "phase", "Succeeded");
    assert_eq!(account(&daemon)["card_hours"]["card"], 2.0);
    assert_has(daemon.berth("get credits").ok(), "CARD HOURS");
}

#[test]
fn a_snapshot_has_the_catalogue_and_the_budgets_without_code_or_volumes() {
    let daemon = Daemon::start(&[]);
    daemon.berth(&format!("apply -f {}", example(""))).ok();
    daemon.apply(&[budget("1")]);
    daemon.berth("catalogue set dataset digits volume.hostPath.path=/hunter2").ok();
    daemon.berth("catalogue set algorithm greet command=hunter2 parameters.key=hunter2").ok();
    let snapshot = daemon.berth("snapshot").ok();
    assert!(!snapshot.contains("hunter2") && !snapshot.contains("training on"));
    let privacy = json!([{"budget": "reviews", "block": "jan", "epsilon": "0.1"}]);
    let task = asking("t", json!({"dataset": "digits", "privacy": privacy}));
    let all = [serde_json::from_str(&snapshot).unwrap(), task];
    assert!(offline("simulate", &all, &[]).json()["pods"][0]["node"].is_string());
}

#[test]
fn the_simulator_explains_a_task_that_it_refuses() {
    let all = json!([node("a", 4, 0), asking("t", json!({"tops": 9999}))]);
    let ran = berth(
        &["simulate", "-f", "-", "-f", &example(""), "--explain", "t-master-0"],
        &all.to_string(),
    );
    assert_has(ran.ok(), "was refused: no shape gives 9999 TOPS");
}
