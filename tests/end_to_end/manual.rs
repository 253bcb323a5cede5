//! The manual's examples, commands and links.

use std::fs;
use std::path::Path;
use std::process::Command;

use berth_files::{Source, documents};

use crate::cluster::hooked::*;

/// A command with one of these needs something that only its reader has, or has a test of its own.
const ONLY_PARSED: [&str; 15] = [
    "REGISTRY",
    "HOST",
    "HEX",
    "NODE",
    "LEADER",
    ".example",
    "curl ",
    "make ",
    "helm ",
    "port-forward",
    "berth serve",
    "berth uninstall",
    "berth observations",
    "berth-webhook",
    "kubectl delete",
];

/// Each with its path and text.
fn pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(repository().join("docs"))
        .unwrap()
        .map(|each| format!("docs/{}", each.unwrap().file_name().display()));
    let mut paths =
        Vec::from_iter(docs.filter(|path| path.ends_with(".md")).chain(["README.md".into()]));
    paths.sort();
    paths
        .into_iter()
        .map(|path| (path.clone(), fs::read_to_string(repository().join(path)).unwrap()))
        .collect()
}

/// Each with the heading above it.
pub fn blocks<'a>(text: &'a str, language: &str) -> Vec<(&'a str, &'a str)> {
    let opening = format!("```{language}\n");
    let each = text.match_indices(&opening).map(|(at, fence)| {
        let heading = text[..at]
            .rsplit("\n##")
            .next()
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .trim_start_matches(['#', ' ']);
        (heading, text[at + fence.len()..].split("```").next().unwrap())
    });
    each.collect()
}

pub fn objects(block: &str) -> Vec<Value> {
    let source = Source { name: "example.yaml".into(), text: block.into(), in_folder: false };
    documents(&source).unwrap().into_iter().map(|each| each.object).collect()
}

/// An example may show only a part of an object.
fn completed(page: &str, heading: &str, part: Value) -> Value {
    let mut whole = match page.trim_start_matches("docs/").trim_end_matches(".md") {
        "bundled" | "sizing" => {
            return policy("p", heading, json!({}))
                .with("spec", part.with("plugin.bundled", heading));
        }
        "facts" => policy("p", "data-locality", json!({})),
        "tasks" | "history" | "arrays" | "pipelines" => {
            task("t", 1, json!({"name": "main", "image": "x"}))
        }
        "privacy" => budget("1"),
        "tenants" => tenant("t", json!({})),
        "kubernetes" => plain_pod("p"),
        _ => panic!("{page} has a part of an object"),
    };
    json_patch::merge(&mut whole, &part);
    whole
}

#[test]
fn every_yaml_example_loads_and_passes_the_api_server() {
    let Some(cluster) = Cluster::start() else { return };
    for (page, text) in pages() {
        for (heading, block) in blocks(&text, "yaml") {
            if heading == "Cases" {
                cluster.write("cases.yaml", block);
                berth(
                    &[
                        "plugin",
                        "test",
                        "binpack",
                        "-f",
                        cluster.path("cases.yaml").to_str().unwrap(),
                    ],
                    "",
                )
                .ok();
                continue;
            }
            let all = if block.starts_with("apiVersion") {
                objects(block)
            } else {
                vec![completed(&page, heading, serde_saphyr::from_str(block).unwrap())]
            };
            offline("simulate", &all, &[]).ok();
            if all[0]["kind"] != "Readings" {
                cluster
                    .pipe(
                        "kubectl create --dry-run=server --validate=strict -f -",
                        berth_server::list(all),
                    )
                    .ok();
            }
        }
    }
}

/// The files that commands name.
fn furnish(cluster: &Cluster) {
    ["manifests", "src", ".kube"]
        .iter()
        .for_each(|name| fs::create_dir_all(cluster.path(name)).unwrap());
    std::os::unix::fs::symlink(repository().join("deploy"), cluster.path("deploy")).unwrap();
    let plugin = berth_bundled::component("spread").unwrap();
    fs::write(cluster.path("my_plugin.wasm"), plugin).unwrap();
    let usage = "workload,seconds,cpu_request_milli,cpu_peak_milli,memory_request_bytes,memory_peak_bytes\nw,1,2,1,2,1\n";
    for (names, content) in [
        (".kube/config hub.kubeconfig", cluster.read("admin.kubeconfig")),
        ("policy.yaml", policy("own", &berth_sandbox::sha256_hex(plugin), json!({})).to_string()),
        ("new-policy.yaml policies.yaml", policy("pack", "spread", json!({})).to_string()),
        ("rules.yaml", policy("rules", "guardrails", json!({})).to_string()),
        ("new-job.yaml manifests/pod.yaml", plain_pod("new").to_string()),
        ("nodes.csv", "sn,cpu_milli,memory_mib,gpu\nn,1000,1000,0\n".into()),
        ("pods.csv", "name,cpu_milli,memory_mib,num_gpu\np,1,1,0\n".into()),
        ("usage.csv", usage.into()),
        ("src/train.py", "print('training')".into()),
    ] {
        names.split(' ').for_each(|name| cluster.write(name, &content));
    }
}

#[test]
fn every_command_runs() {
    let Some(cluster) = Cluster::start() else { return };
    furnish(&cluster);
    cluster.apply(&[cluster_node("n", 4), namespace("vision")]);
    let _hooked = cluster.hooked("--lease-duration=60s");
    for (page, text) in pages().into_iter().filter(|(_, text)| text.contains("```sh")) {
        let daemon = Daemon::start(&[]);
        let examples = blocks(&text, "yaml")
            .into_iter()
            .filter(|_| ["docs/rollout.md", "docs/catalogue.md"].contains(&&*page));
        examples.for_each(|(_, block)| drop(daemon.apply(&objects(block)).ok()));
        let shell = |script: &str| {
            let path = format!(
                "{}:{}",
                Path::new(BERTH).parent().unwrap().display(),
                std::env::var("PATH").unwrap()
            );
            let mut bash = Command::new("timeout");
            bash.args(["120", "bash", "-eo", "pipefail", "-c", script])
                .current_dir(&cluster.folder)
                .env("HOME", cluster.folder.path());
            let ran = run(
                bash.env("PATH", path)
                    .env("BERTH_DATA_DIR", daemon.folder.path())
                    .env("NO_PROXY", "*"),
                "",
            );
            assert_eq!(ran.code, Some(0), "{page}: {script}\n{}", ran.stderr);
        };
        if page == "docs/replay.md" {
            daemon.apply(&[pod("p")]).ok();
            eventually("a decision on record", || {
                daemon.berth("replay").stdout.contains("1 decision")
            });
            shell("berth journal > journal.db");
        }
        for line in blocks(&text, "sh").into_iter().flat_map(|(_, block)| {
            Vec::from_iter(block.replace("\\\n", " ").lines().map(String::from))
        }) {
            let command = line.split(" #").next().unwrap().trim_end_matches([' ', '&']);
            if !page.starts_with("docs/plugins")
                && page != "docs/one-day.md"
                && !ONLY_PARSED.iter().any(|word| command.contains(word))
            {
                // These need PyTorch or a kubelet.
                let needs_more = command.contains("all_reduce") || command.contains("--kubeconfig");
                shell(&command.replace(
                    "berth run ",
                    if needs_more { "berth run --dry-run " } else { "berth run " },
                ));
            } else if command.starts_with("berth ") {
                shell(&format!("{} --help", command.replace("HEX", &"0".repeat(64))));
            }
        }
    }
}

#[test]
fn every_link_leads_somewhere_and_every_page_command_and_kind_is_listed() {
    let read = |path: &str| fs::read_to_string(repository().join(path)).unwrap();
    for (page, text) in pages() {
        assert!(
            page.ends_with("README.md")
                || read("docs/README.md")
                    .contains(&format!("({})", page.trim_start_matches("docs/"))),
            "{page} is not in the manual's contents"
        );
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.starts_with("https:"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                repository().join(&page)
            } else {
                repository().join(&page).with_file_name(file)
            };
            let slug = |line: &str| {
                line.trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['\'', ',', '`'], "")
            };
            let has_anchor = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{page}: {link}");
        }
    }
    assert_has(read("README.md"), &read("plugins/starter/app.py"));
    let help = berth(&["--help"], "").ok();
    let commands = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .map_while(|line| line.split_whitespace().next());
    commands
        .filter(|name| *name != "help")
        .for_each(|name| assert_has(read("docs/cli.md"), &format!("`{name}`")));
    for crd in berth_cluster::crds() {
        assert_has(
            read("docs/resources.md"),
            &format!("`{}`", crd["spec"]["names"]["kind"].as_str().unwrap()),
        );
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let complete = |words: &str| {
        let script = format!(
            "source <({BERTH} completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))"
        );
        let call =
            r#"_berth berth "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        run(Command::new("bash").args(["-c", &format!("{script}; {call}")]), "").ok()
    };
    assert_eq!([complete("berth doc"), complete("berth plugin push --t")], ["doctor\n", "--to\n"]);
}
