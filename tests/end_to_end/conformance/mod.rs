//! One plugin, written with each SDK, is given the same arguments in every hook. It must see the same
//! and answer the same.

mod inputs;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use berth_sandbox::{Hook, Instance, Limits, NativePlugin, Plugin, Sandbox};

use self::inputs::{Inputs, NODE_IDS};
use crate::authoring::{ONE_BUILD_AT_A_TIME, in_folder};
use crate::support::*;

const SETTINGS: &str = r#"{"word": "naïve"}"#;
const ROUNDS: u64 = 40;

fn sandbox() -> Sandbox {
    // Other tests share the cores with the compiler.
    let limits = Limits { compile_timeout: Duration::from_secs(600), ..Limits::default() };
    Sandbox::new(BERTH.into(), Some(&common_data_dir().join("cache")), limits).unwrap()
}

fn instance(plugin: &Arc<Plugin>) -> Instance {
    Instance::new(plugin, SETTINGS, &plugin.limits).unwrap()
}

/// Each language spaces the JSON within an answer in its own way.
fn tidy(answer: Value) -> Value {
    match answer {
        Value::String(text) if text.starts_with(['{', '[']) => text.parse().unwrap(),
        Value::Array(items) => items.into_iter().map(tidy).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, own)| (key, tidy(own))).collect(),
        other => other,
    }
}

/// A line for each answer, and then one for each call as the plugin saw it.
fn round(instance: &mut Instance, seed: u64) -> Vec<String> {
    let mut given = Inputs::new(seed);
    let nodes = given.nodes(NODE_IDS);
    instance.restore(b"restored\n").unwrap().unwrap();
    instance.update(nodes.clone()).unwrap();
    instance.refresh(vec![given.fact(), given.fact()]).unwrap();
    let (tenant, task) = (given.text(), given.json());
    let (members, placed) = (given.some(Inputs::member), given.some(Inputs::assignment));
    let mut ranking =
        instance.place(given.context(), given.pod(), &NODE_IDS, given.what_if(&nodes)).unwrap();
    // A list of empty sets means the same as no list.
    ranking.gpus.resize(NODE_IDS.len(), 0);
    let answers = [
        json!(instance.needs()),
        json!(instance.restore(&[0xff]).unwrap()),
        json!(instance.inject(given.review()).unwrap()),
        json!(instance.size(given.review(), given.some(Inputs::history), given.bounds()).unwrap()),
        json!(instance.validate(given.review()).unwrap()),
        json!(instance.mutate(given.object_review()).unwrap()),
        json!(instance.validate_object(given.object_review()).unwrap()),
        json!(ranking),
        json!(
            instance.place_group(given.context(), members, placed, given.what_if(&nodes)).unwrap()
        ),
        json!(instance.rank_devices(given.context(), given.pod(), given.device_offer()).unwrap()),
        json!(
            instance
                .choose(given.context(), given.question(), &task, given.some(Inputs::offer))
                .unwrap()
        ),
        json!(
            instance
                .order(
                    given.context(),
                    &tenant,
                    given.some(Inputs::group),
                    given.some(Inputs::balance)
                )
                .unwrap()
        ),
    ];
    let mut lines = Vec::from_iter(answers.map(|answer| tidy(answer).to_string()));
    for call in given.advice_calls() {
        lines.push(format!("{:?}", instance.advise(given.context(), call).unwrap()));
    }
    instance.observe(given.context(), given.event()).unwrap();

    let seen = String::from_utf8(instance.save().unwrap().unwrap()).unwrap();
    let lost = Vec::from_iter(given.texts.iter().filter(|text| !seen.contains(*text)));
    assert!(lost.is_empty(), "in round {seed}, it did not see {lost:?}");
    lines.extend(seen.lines().map(String::from));
    lines
}

fn assert_conforms(sandbox: &Sandbox, plugin: &Arc<Plugin>) {
    let in_rust = sandbox.load(&fs::read(test_plugin("conformance")).unwrap()).unwrap();
    assert_eq!([plugin.hooks(), in_rust.hooks()], [Hook::ALL; 2]);
    let [described, expected] =
        [plugin, &in_rust].map(|own| Instance::describe(own, &own.limits).unwrap());
    assert_eq!(
        [described.name.to_lowercase(), described.summary],
        [expected.name, expected.summary]
    );
    let refused = Instance::new(plugin, r#"{"word": ""}"#, &plugin.limits).err().unwrap();
    assert_eq!(refused.to_string(), "the plugin rejects its settings: word is empty");

    let (mut own, mut expected) = (instance(plugin), instance(&in_rust));
    for seed in 0..ROUNDS {
        let (own, expected) = (round(&mut own, seed), round(&mut expected, seed));
        for (own, expected) in own.iter().zip(&expected) {
            assert_eq!(own, expected, "in round {seed}");
        }
        assert_eq!(own.len(), expected.len());
    }
}

/// What the host says when the plugin reads past the end of a list.
fn failure_of(plugin: &Arc<Plugin>) -> String {
    let mut review = Inputs::new(0).review();
    review.containers.clear();
    instance(plugin).validate(review).unwrap_err().to_string()
}

/// A new project, with this file of the plugin in place of the starter's.
fn project(folder: &Path, language: &str, file: &str) -> PathBuf {
    run(&mut in_folder(folder, &format!("plugin new project -l {language}")), "").ok();
    let (from, project) =
        (repository().join("tests/plugins/conformance").join(file), folder.join("project"));
    fs::copy(&from, project.join(from.file_name().unwrap())).unwrap();
    project
}

fn build(sandbox: &Sandbox, project: &Path) -> Arc<Plugin> {
    run(&mut in_folder(project, "plugin build"), "").ok();
    sandbox.load(&fs::read(project.join("plugin.wasm")).unwrap()).unwrap()
}

#[test]
fn go_sees_and_answers_what_rust_does() {
    if !has_programs(&["go"]) {
        return;
    }
    let (_alone, folder, sandbox) =
        (ONE_BUILD_AT_A_TIME.lock(), tempfile::tempdir().unwrap(), sandbox());
    let plugin = build(&sandbox, &project(folder.path(), "go", "go/main.go"));
    assert_conforms(&sandbox, &plugin);
    let failure = failure_of(&plugin);
    assert_has(&failure, "panicked at main.go:");
    assert_has(&failure, "index out of range [0] with length 0");

    // Several times its memory limit passes through it, so it collects garbage in every kind of call.
    let (mut busy, nodes) = (instance(&plugin), Inputs::new(0).nodes(8..264));
    for _ in 0..1000 {
        busy.update(nodes.clone()).unwrap();
    }
}

#[test]
fn python_run_natively_sees_and_answers_what_rust_does() {
    if !has_programs(&["python3"]) {
        return;
    }
    let (folder, sandbox) = (tempfile::tempdir().unwrap(), sandbox());
    let mut command = Command::new("python3");
    command.args(["-m", "berth_sdk.native"]).env("PYTHONPATH", "vendor/berth/plugins/sdk/python");
    command.current_dir(project(folder.path(), "python", "app.py"));
    let plugin = sandbox.load_native(NativePlugin::start(&mut command).unwrap()).unwrap();
    assert_conforms(&sandbox, &plugin);
    assert_has(failure_of(&plugin), "IndexError: list index out of range");
}

#[test]
fn python_in_the_sandbox_sees_and_answers_what_rust_does() {
    if !has_programs(&["python3"]) {
        return;
    }
    let (_alone, folder, sandbox) =
        (ONE_BUILD_AT_A_TIME.lock(), tempfile::tempdir().unwrap(), sandbox());
    let plugin = build(&sandbox, &project(folder.path(), "python", "app.py"));
    assert_conforms(&sandbox, &plugin);
    assert_has(failure_of(&plugin), "raised in validate_review, app.py:");
    assert_has(failure_of(&plugin), "IndexError: list index out of range");
}
