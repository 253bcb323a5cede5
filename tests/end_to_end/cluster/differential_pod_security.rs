//! The API server's Pod Security admission and the `guardrails` component, asked about the same pods.

use std::collections::{BTreeMap, BTreeSet};

use super::harness::*;
use super::hooked::namespace;
use super::random_security::RandomPod;

/// Without these, privileged containers and image volumes are invalid and get no verdict.
const API_SERVER_FLAGS: &str = "--allow-privileged --feature-gates=ImageVolume=true";

/// Each check that both levels make, by the API server's words for it and by berth's.
const COMMON_CHECKS: [(&str, &[&str]); 10] = [
    ("privileged (", &[".privileged "]),
    ("hostProcess (", &[".hostProcess "]),
    ("host namespaces (", &[" hostNetwork ", " hostPID ", " hostIPC "]),
    ("hostPort (", &[" hostPort "]),
    ("probe or lifecycle host (", &[".host "]),
    ("forbidden AppArmor profile", &[".appArmorProfile.", ".apparmor."]),
    ("seLinuxOptions (", &[".seLinuxOptions."]),
    ("procMount (", &[".procMount "]),
    ("forbidden sysctls (", &[".sysctls"]),
    ("seccompProfile (", &[".seccompProfile."]),
];
const BASELINE_CHECKS: [(&str, &[&str]); 2] = [
    ("non-default capabilities (", &[".capabilities."]),
    ("hostPath volumes (", &["replace hostPath "]),
];
const RESTRICTED_CHECKS: [(&str, &[&str]); 5] = [
    ("unrestricted capabilities (", &[".capabilities."]),
    ("restricted volume types (", &[": replace "]),
    ("allowPrivilegeEscalation != false (", &[".allowPrivilegeEscalation "]),
    ("runAsNonRoot != true (", &[".runAsNonRoot "]),
    ("runAsUser=0 (", &[".runAsUser "]),
];

/// A refusal of about this length may have been cut, and then names only some of its checks.
const CUT_BYTES: usize = 1000;

fn case_count() -> u64 {
    std::env::var("BERTH_TEST_CASES").map_or(600, |count| count.parse().unwrap())
}

/// It meets both levels. A pod cannot be created with an ephemeral container, so those join this one.
fn debugged_pod() -> Value {
    let context = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let container = json!({"name": "app", "image": "app", "securityContext": context});
    let mut pod = pod("debugged").with("spec.containers", json!([container]));
    pod["spec"]["hostUsers"] = false.into();
    pod["spec"]["securityContext"] =
        json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    pod
}

fn random_pod(seed: u64) -> Value {
    let random = RandomPod::new(seed);
    let name = format!("seed-{seed}");
    if !seed.is_multiple_of(8) {
        return without_nulls(random.pod(&name));
    }
    let pod = debugged_pod().with("metadata.name", name);
    let container = without_nulls(random.container("debug", &pod["spec"]));
    pod.with("spec.ephemeralContainers", json!([container]))
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            let written = fields.into_iter().filter(|(_, value)| !value.is_null());
            written.map(|(field, value)| (field, without_nulls(value))).collect()
        }
        other => other,
    }
}

/// The API server's refusal, if any, in the namespace that is named after the level.
fn their_refusal(cluster: &Cluster, level: &str, pod: &Value) -> Option<String> {
    let pods = format!("/api/v1/namespaces/{level}/pods");
    let ephemeral = &pod["spec"]["ephemeralContainers"];
    if ephemeral.is_null() {
        return cluster.call("POST", &format!("{pods}?dryRun=All"), pod).err();
    }
    let patch = json!({"spec": {"ephemeralContainers": ephemeral}});
    cluster.call("PATCH", &format!("{pods}/debugged/ephemeralcontainers?dryRun=All"), &patch).err()
}

/// berth's refusals, by the names of their pods.
fn our_refusals(level: &str, pods: &[Value]) -> BTreeMap<String, String> {
    let rules = policy("standard", "guardrails", json!({"podSecurity": level}));
    let preview = offline("admit", &[&[rules], pods].concat(), &[]).json();
    assert_eq!(preview["workloads"].as_array().unwrap().len(), pods.len());
    let mut refusals = BTreeMap::new();
    for refused in preview["refused"].as_array().unwrap() {
        let reason = refused["reason"].as_str().unwrap();
        assert!(reason.starts_with("policy standard refused it: "), "{refused}");
        refusals.insert(refused["name"].as_str().unwrap().to_owned(), reason.to_owned());
    }
    refusals
}

#[derive(Debug, Default)]
struct Tally {
    allowed: usize,
    refused: usize,
    invalid: usize,
    /// Of those refused, how many had their verdict compared but not their checks.
    cut: usize,
    refused_ephemeral: usize,
    allowed_windows: usize,
    failures_by_check: BTreeMap<&'static str, usize>,
}

fn compare(cluster: &Cluster, level: &str, checks: &[(&'static str, &[&str])], pods: &[Value]) {
    let labels = json!({"pod-security.kubernetes.io/enforce": level});
    cluster.post("/api/v1/namespaces", namespace(level).with("metadata.labels", labels));
    cluster.post(&format!("/api/v1/namespaces/{level}/pods"), debugged_pod());

    let refusals = our_refusals(level, pods);
    let mut tally = Tally::default();
    let mut differences = Vec::new();
    for pod in pods {
        let ours = refusals.get(pod["metadata"]["name"].as_str().unwrap());
        let Some(theirs) = their_refusal(cluster, level, pod) else {
            tally.allowed += 1;
            tally.allowed_windows += usize::from(pod["spec"]["os"]["name"] == "windows");
            differences.extend(ours.map(|ours| format!("only berth refuses: {ours}\n  {pod}")));
            continue;
        };
        if !theirs.contains("violates PodSecurity") {
            assert_has(&theirs, "is invalid");
            println!("not compared: {theirs}");
            tally.invalid += 1;
            continue;
        }
        tally.refused += 1;
        tally.refused_ephemeral += usize::from(!pod["spec"]["ephemeralContainers"].is_null());
        let Some(ours) = ours else {
            differences.push(format!("only the API server refuses: {theirs}\n  {pod}"));
            continue;
        };

        let mut their_checks = BTreeSet::new();
        let mut our_checks = BTreeSet::new();
        for (their_words, our_words) in checks {
            if theirs.contains(their_words) {
                their_checks.insert(*their_words);
                *tally.failures_by_check.entry(their_words).or_default() += 1;
            }
            if our_words.iter().any(|words| ours.contains(words)) {
                our_checks.insert(*their_words);
            }
        }
        let is_cut = ours.len() >= CUT_BYTES;
        tally.cut += usize::from(is_cut);
        let agree =
            if is_cut { our_checks.is_subset(&their_checks) } else { our_checks == their_checks };
        if !agree {
            differences.push(format!("the checks differ: {theirs}\n  {ours}\n  {pod}"));
        }
    }

    println!("{level}: {} differences, {tally:?}", differences.len());
    assert!(differences.is_empty(), "at {level}:\n{}", differences.join("\n"));
    assert!(tally.invalid <= pods.len() / 50 && tally.cut <= pods.len() / 50);
    assert!(tally.allowed >= pods.len() / 5 && tally.refused >= pods.len() / 5);
    assert!(tally.refused_ephemeral > 0 && tally.allowed_windows > 0);
    assert_eq!(tally.failures_by_check.len(), checks.len(), "a check was never the reason");
}

#[test]
fn guardrails_and_the_api_server_fail_the_same_checks_at_both_levels() {
    let Some(cluster) = Cluster::start_empty_with_flags(API_SERVER_FLAGS) else { return };
    let first_seed = std::env::var("BERTH_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let pods: Vec<Value> = (first_seed..first_seed + case_count()).map(random_pod).collect();
    compare(&cluster, "baseline", &[&COMMON_CHECKS[..], &BASELINE_CHECKS].concat(), &pods);
    compare(&cluster, "restricted", &[&COMMON_CHECKS[..], &RESTRICTED_CHECKS].concat(), &pods);
}
