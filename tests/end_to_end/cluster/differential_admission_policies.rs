//! A real API server's ValidatingAdmissionPolicies, and what `berth import` makes of them.
//!
//! Each request has a label that selects one binding, so that no policy hides another's verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use berth_objects::json::items;

use super::hooked::*;
use super::random::Random;
use super::random_requests::{NAMESPACES, Operation, Request};

const POLICY: &str = "ValidatingAdmissionPolicy";
const BINDING: &str = "ValidatingAdmissionPolicyBinding";
const API_VERSION: &str = "admissionregistration.k8s.io/v1";
/// What begins the message of a policy, in Kubernetes and in berth.
const LEAD_INS: [&str; 6] =
    ["denied request: ", "refused it: ", "would refuse it: ", "was ignored: ", " failed: ", "': "];

/// A refusal has only the first message, since the API server gives no more.
#[derive(Clone, Debug, PartialEq)]
enum Verdict {
    Admitted,
    Warned(Vec<String>),
    Refused(String),
}

struct Case {
    policy: String,
    request: Request,
}

/// `make differential` asks for more.
fn cases_for_each_policy() -> usize {
    std::env::var("BERTH_TEST_CASES").map_or(32, |count| count.parse().unwrap())
}

fn lines_of(name: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join("plugins/expressions/tests").join(name));
    text.unwrap().lines().map(|line| line.split(" // ").next().unwrap().to_owned()).collect()
}

/// A policy that evaluates the line that a ConfigMap names.
fn table(name: &str, lines: &[String]) -> [Value; 2] {
    let mut validations = Vec::new();
    for (at, line) in lines.iter().enumerate() {
        validations.push(json!({"expression": format!("object.data.line != '{at}' || ({line})")}));
    }
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations});
    [
        manifests::object(API_VERSION, POLICY, name, spec),
        manifests::object(API_VERSION, BINDING, name, json!({"policyName": name})),
    ]
}

/// The policies and their params, with one binding that denies and one that warns for each.
fn manifests() -> Vec<Value> {
    let path = repository().join("tests/end_to_end/cluster/admission-policies.yaml");
    let mut written: Vec<Value> =
        serde_saphyr::from_multiple(&fs::read_to_string(path).unwrap()).unwrap();
    written.extend(table("true", &lines_of("true.cel")));
    written.extend(table("errors", &lines_of("errors.cel")));
    let mut all = Vec::new();
    for object in written {
        if object["kind"] != BINDING {
            all.push(object);
            continue;
        }
        for action in ["Deny", "Warn"] {
            let name = binding_name(object["metadata"]["name"].as_str().unwrap(), action);
            let binding = object
                .clone()
                .with("metadata.name", &*name)
                .with("spec.validationActions", json!([action]))
                .with("spec.matchResources.objectSelector.matchLabels.binding", name);
            all.push(binding);
        }
    }
    all
}

fn binding_name(policy: &str, action: &str) -> String {
    format!("{policy}-{}", action.to_lowercase())
}

impl Case {
    fn new(policy: &str, action: &str, mut request: Request) -> Self {
        request.object["metadata"]["labels"]["binding"] = binding_name(policy, action).into();
        Self { policy: policy.into(), request }
    }

    fn of_line(policy: &str, at: usize) -> Self {
        let object = config_map(&format!("{policy}-{at}"), json!({"line": at.to_string()}))
            .with("metadata.namespace", "default");
        Self::new(policy, "Deny", Request { operation: Operation::Create, object })
    }
}

/// Mostly of the kinds and operations that the policy lists.
fn random_case(random: &Random, policy: &Value, number: usize) -> Case {
    let rules = policy["spec"]["matchConstraints"]["resourceRules"].to_string();
    let pick = |options: [&'static str; 3], as_listed: fn(&str) -> String| {
        let listed =
            Vec::from_iter(options.into_iter().filter(|own| rules.contains(&as_listed(own))));
        random.pick(if listed.is_empty() || random.chance(5) { &options } else { &listed[..] })
    };
    let kind = pick(["Pod", "Service", "Deployment"], berth_objects::usual_plural);
    let operation = match pick(["CREATE", "UPDATE", "DELETE"], str::to_owned) {
        _ if random.chance(30) => "CREATE",
        other => other,
    };
    let policy_name = policy["metadata"]["name"].as_str().unwrap();
    let name = match operation {
        "CREATE" if policy.to_string().contains("resourceNames") => {
            random.pick(&["n0", "n1", "n2", "n3"]).to_owned()
        }
        _ => format!("case-{number}"),
    };
    let request = Request::new(random, kind, operation, &name);
    Case::new(policy_name, random.pick(&["Deny", "Warn"]), request)
}

fn cases(manifests: &[Value]) -> Vec<Case> {
    let seed = std::env::var("BERTH_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let random = Random::new(seed);
    let mut cases = Vec::new();
    for policy in manifests.iter().filter(|own| own["kind"] == POLICY) {
        match policy["metadata"]["name"].as_str().unwrap() {
            name @ ("true" | "errors") => {
                let count = policy["spec"]["validations"].as_array().unwrap().len();
                cases.extend((0..count).map(|at| Case::of_line(name, at)));
            }
            _ => {
                for _ in 0..cases_for_each_policy() {
                    cases.push(random_case(&random, policy, cases.len()));
                }
            }
        }
    }
    cases
}

/// The two word the cause of an error differently, unless it is a missing key.
fn comparable(message: &str) -> String {
    if let Some((_, key)) = message.rsplit_once("no such key: ") {
        return format!("no such key: {key}");
    }
    match message.split_once("' resulted in error: ") {
        Some((expression, _)) => format!("{expression}' resulted in error"),
        None => message.into(),
    }
}

fn messages_in(text: &str) -> Vec<String> {
    let after = LEAD_INS.iter().find_map(|lead_in| Some(text.split_once(lead_in)?.1));
    // berth ends some causes with advice.
    let messages = after.unwrap_or(text).split("; ").filter(|part| !part.starts_with("write "));
    messages.map(comparable).collect()
}

impl Verdict {
    fn of(refusal: Option<&str>, warnings: &[String]) -> Self {
        // Kubernetes does not say that it has ignored an error in a condition, and berth does.
        let is_heard =
            |text: &&String| !(text.contains("leniently") && text.contains("was ignored"));
        let warned =
            Vec::from_iter(warnings.iter().filter(is_heard).flat_map(|own| messages_in(own)));
        match refusal {
            Some(text) => Self::Refused(messages_in(text).remove(0)),
            None if warned.is_empty() => Self::Admitted,
            None => Self::Warned(warned),
        }
    }
}

/// The text of a header such as `299 - "text"`.
fn warning_in(header: &http::HeaderValue) -> String {
    serde_json::from_slice(header.as_bytes().strip_prefix(b"299 - ").unwrap()).unwrap()
}

fn ask(cluster: &Cluster, case: &Case) -> Verdict {
    cluster.runtime.block_on(async {
        let response =
            cluster.client.as_ref().unwrap().send(case.request.as_a_dry_run()).await.unwrap();
        let is_refused = !response.status().is_success();
        let mut warnings =
            Vec::from_iter(response.headers().get_all("warning").iter().map(warning_in));
        warnings.retain(|text| text.contains(&format!("{}-", case.policy)));
        let body = response.into_body().collect_bytes().await.unwrap();
        let status: Value = serde_json::from_slice(&body).unwrap();
        Verdict::of(status["message"].as_str().filter(|_| is_refused), &warnings)
    })
}

fn ask_all(cluster: &Cluster, cases: &[Case]) -> Vec<Verdict> {
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for part in cases.chunks(cases.len().div_ceil(3)) {
            threads.push(scope.spawn(|| Vec::from_iter(part.iter().map(|own| ask(cluster, own)))));
        }
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// The API server learns of policies and webhooks a moment after they are written.
fn wait_for_the_last_policy(cluster: &Cluster, is_in_force: bool) {
    eventually("the last policy", || {
        matches!(ask(cluster, &Case::of_line("errors", 0)), Verdict::Refused(_)) == is_in_force
    });
}

fn kubernetes_verdicts(cluster: &Cluster, manifests: &[Value], cases: &[Case]) -> Vec<Verdict> {
    cluster.pipe("kubectl create -f -", berth_server::list(manifests.to_vec())).ok();
    wait_for_the_last_policy(cluster, true);
    let verdicts = ask_all(cluster, cases);
    cluster.delete(&format!(
        "/apis/{API_VERSION}/validatingadmissionpolicies?labelSelector=!app.kubernetes.io/name"
    ));
    wait_for_the_last_policy(cluster, false);
    verdicts
}

/// By their place among the cases. `berth admit` judges only creations, and each name once.
fn offline_verdicts(setting: &[Value], cases: &[Case]) -> BTreeMap<usize, Verdict> {
    let key = |kind: &Value, own: &Value| format!("{kind} {} {}", own["namespace"], own["name"]);
    let mut places = BTreeMap::new();
    for (at, Case { request, .. }) in cases.iter().enumerate() {
        if matches!(request.operation, Operation::Create) {
            places.insert(key(&request.object["kind"], &request.object["metadata"]), at);
        }
    }
    let mut input = setting.to_vec();
    input.extend(places.values().map(|at| cases[*at].request.object.clone()));
    let preview = offline("admit", &input, &[]).json();
    let pods = items(&preview["workloads"]).filter(|own| own["kind"] == "Pod");
    let refused = items(&preview["refused"]).map(|own| (key(&own["kind"], own), own));
    let refused = BTreeMap::from_iter(refused);
    let mut verdicts = BTreeMap::new();
    for outcome in pods.chain(items(&preview["objects"])) {
        let own_key = key(&outcome["kind"], outcome);
        let mut warnings = Vec::new();
        for step in items(&outcome["steps"]) {
            warnings.extend(step["warning"].as_str().map(String::from));
            let ignored = |cause| format!("{} was ignored: {cause}", step["policy"]);
            warnings.extend(step["failure"].as_str().map(ignored));
        }
        let refusal = refused.get(&own_key).and_then(|own| own["reason"].as_str());
        verdicts.insert(places[&own_key], Verdict::of(refusal, &warnings));
    }
    assert_eq!(verdicts.len(), places.len());
    verdicts
}

/// Without this, a policy that judged nothing would agree too.
fn assert_every_policy_is_tried(cases: &[Case], verdicts: &[Verdict]) {
    let (mut admitting, mut objecting) = (BTreeSet::new(), BTreeSet::new());
    for (case, verdict) in cases.iter().zip(verdicts) {
        match (case.policy.as_str(), verdict) {
            ("true", _) => assert_eq!(verdict, &Verdict::Admitted),
            ("errors", Verdict::Refused(why)) => assert!(!why.starts_with("failed"), "{why}"),
            ("errors", _) => panic!("{:?} gives no error", case.request),
            (policy, Verdict::Admitted) => drop(admitting.insert(policy)),
            (policy, _) => drop(objecting.insert(policy)),
        }
    }
    assert_eq!(admitting, objecting);
    assert!(admitting.len() >= 17, "{admitting:?}");
}

#[test]
fn imported_policies_give_the_api_servers_verdicts_and_messages() {
    let Some(cluster) = Cluster::start_with("", false) else { return };
    let namespaces = [
        namespace(NAMESPACES[0]),
        namespace(NAMESPACES[1]).with("metadata.labels.tier", "silver"),
        namespace(NAMESPACES[2]).with("metadata.labels.tier", "gold").annotated("owner", "ours"),
    ];
    cluster.apply(&namespaces);
    let manifests = manifests();
    let cases = cases(&manifests);
    for Case { request, .. } in &cases {
        if !matches!(request.operation, Operation::Create) {
            cluster.post(&request.collection(), request.object.clone());
        }
    }
    let expected = kubernetes_verdicts(&cluster, &manifests, &cases);
    assert_every_policy_is_tried(&cases, &expected);

    let imported = berth(&["import", "-f", "-"], &json!(manifests).to_string()).ok();
    let policies: Vec<Value> = serde_saphyr::from_multiple(&imported).unwrap();
    let from_files = offline_verdicts(&[&namespaces[..], &policies].concat(), &cases);
    cluster.apply(&policies);
    let _hooked = cluster.hooked("--lease-duration=60s");
    cluster.enforce(&policies);
    wait_for_the_last_policy(&cluster, true);
    let from_the_webhook = ask_all(&cluster, &cases);

    let mut disagreements = 0;
    for (at, case) in cases.iter().enumerate() {
        for (way, verdict) in
            [("admit", from_files.get(&at)), ("webhook", from_the_webhook.get(at))]
        {
            if let Some(verdict) = verdict.filter(|own| **own != expected[at]) {
                disagreements += 1;
                let Request { operation, object } = &case.request;
                println!(
                    "{operation:?} {object}\n  kubernetes: {:?}\n  {way}: {verdict:?}",
                    expected[at]
                );
            }
        }
    }
    let objections = expected.iter().filter(|own| **own != Verdict::Admitted).count();
    println!(
        "{} requests, {objections} with objections, {} also offline",
        cases.len(),
        from_files.len()
    );
    assert_eq!(disagreements, 0);
}
