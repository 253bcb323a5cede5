//! `berth plugin test`: each case is one pod, admitted and placed as the simulator would, or one
//! request about another object.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use berth_admission::{Admission, Admitted, Request, Requester};
use berth_engine::Labels;
use berth_files::{Document, documents, sources};
use berth_objects::{API_VERSION, GPU_RESOURCE, GPUS_ANNOTATION, Kind, Time, decode, machine_node};
use berth_policy_kinds::{KindRule, Operation};
use berth_quantity::Quantity;
use berth_simulator::{Options, simulate};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Trial;
use super::project::CASES;
use super::trial::input_of;
use crate::commands::admit;
use crate::output;

const POD_NAME: &str = "under-test";

/// Its settings and nodes are for the cases that have none of their own.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    settings: Option<Map<String, Value>>,
    #[serde(default)]
    nodes: Vec<Node>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    settings: Option<Map<String, Value>>,
    nodes: Option<Vec<Node>>,
    #[serde(default)]
    running: Vec<Pod>,
    #[serde(default)]
    objects: Vec<Value>,
    /// The samples of each, as in `Readings`.
    #[serde(default)]
    facts: Map<String, Value>,
    #[serde(default)]
    time: Time,
    #[serde(default)]
    pod: Pod,
    /// A whole object of any kind, in place of the pod.
    object: Option<Value>,
    /// With `object` it makes an update, and alone a deletion.
    #[serde(rename = "oldObject")]
    old_object: Option<Value>,
    user: Option<String>,
    #[serde(default)]
    groups: Vec<String>,
    expect: Expectation,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Node {
    name: String,
    #[serde(default)]
    labels: Labels,
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
    #[serde(default)]
    gpus: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Pod {
    namespace: Option<String>,
    labels: Labels,
    annotations: Labels,
    image: Option<String>,
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
    gpus: Option<Quantity>,
    node: Option<String>,
    /// Merged over what the rest gives.
    spec: Option<Value>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Expectation {
    admitted: Option<bool>,
    /// Each of these three is a part of the message.
    refused: Option<String>,
    warns: Option<String>,
    waits: Option<String>,
    /// A part of the admitted pod.
    pod: Option<Value>,
    /// The same, for any other object.
    object: Option<Value>,
    node: Option<String>,
    gpus: Option<Vec<usize>>,
}

impl Case {
    /// `None` for a case about a `pod`.
    fn request(&self) -> Result<Option<Admitted>> {
        let (object, operation, old) = match (self.object.clone(), self.old_object.clone()) {
            (None, None) => return Ok(None),
            (Some(object), None) => (object, Operation::Create, Value::Null),
            (Some(object), Some(old)) => (object, Operation::Update, old),
            (None, Some(old)) => (old, Operation::Delete, Value::Null),
        };
        Kind::of(&object).context("its object")?;
        let request = Request { operation, old, ..Request::creating(&object) };
        Ok(Some(Admitted::of_manifest(object, request).context("its object")?))
    }
}

impl Node {
    fn object(&self) -> Value {
        let mut node = machine_node(
            &self.name,
            self.cpu.map_or(64_000, Quantity::milli),
            self.memory.map_or(256 << 30, Quantity::units),
            self.gpus,
            110,
        );
        for (key, value) in &self.labels {
            node["metadata"]["labels"][key] = value.as_str().into();
        }
        node
    }
}

impl Pod {
    fn object(&self, name: &str) -> Value {
        let (whole, mut annotations) =
            (self.gpus.filter(|count| count.is_whole()), self.annotations.clone());
        annotations.extend(
            self.gpus
                .filter(|_| whole.is_none())
                .map(|share| (GPUS_ANNOTATION.into(), (share.milli() as f64 / 1000.0).to_string())),
        );
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": self.labels, "annotations": annotations}});
        let mut container =
            json!({"name": "app", "image": self.image.as_deref().unwrap_or("app:1")});
        for (resource, amount) in
            [("cpu", self.cpu), ("memory", self.memory), (GPU_RESOURCE, whole)]
        {
            if let Some(amount) = amount {
                container["resources"]["requests"][resource] = json!(amount);
            }
        }
        json_patch::merge(
            &mut pod,
            &json!({"metadata": {"namespace": self.namespace}, "spec": {"nodeName": self.node, "containers": [container]}}),
        );
        if let Some(spec) = &self.spec {
            json_patch::merge(&mut pod["spec"], spec);
        }
        pod
    }
}

pub(super) fn run(trial: &Trial, mut paths: Vec<PathBuf>) -> Result<ExitCode> {
    if paths.is_empty() {
        paths.push(
            trial
                .file(CASES)
                .with_context(|| format!("there is no {CASES}; name a file of cases with -f"))?,
        );
    }
    let mut files = Vec::new();
    for source in sources(&paths)? {
        for Document { object, .. } in documents(&source)? {
            files.push(decode::<File>(&object).with_context(|| source.name.clone())?);
        }
    }
    let (usual, mut passed, mut failed) = (trial.usual_settings()?, 0, 0);
    for (file, case) in
        files.iter().flat_map(|file| file.cases.iter().map(move |case| (file, case)))
    {
        let settings = case.settings.as_ref().or(file.settings.as_ref()).unwrap_or(&usual);
        let result =
            check(trial, case, case.nodes.as_ref().unwrap_or(&file.nodes), settings.clone());
        *if result.is_ok() { &mut passed } else { &mut failed } += 1;
        output::print(&[result.map_or_else(
            |problem| format!("FAILED  {}: {problem:#}", case.name),
            |()| format!("ok      {}", case.name),
        )])?;
    }
    ensure!(passed + failed > 0, "the files hold no cases");
    output::print(&[format!("{passed} passed, {failed} failed")])?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check(trial: &Trial, case: &Case, nodes: &[Node], settings: Map<String, Value>) -> Result<()> {
    let expect = &case.expect;
    ensure!(
        *expect != Expectation::default(),
        "it expects nothing; say under `expect` what should happen"
    );
    ensure!(case.running.iter().all(|pod| pod.node.is_some()), "each running pod needs a `node`");
    let running =
        case.running.iter().enumerate().map(|(at, pod)| pod.object(&format!("running-{at}")));
    let objects = nodes.iter().map(Node::object).chain(running).chain(case.objects.iter().cloned());
    let facts = case.facts.iter().map(|(name, samples)| json!({"apiVersion": API_VERSION, "kind": "Readings", "metadata": {"name": name}, "samples": samples}));
    let request = case.request()?;
    let pod = request.is_none().then(|| case.pod.object(POD_NAME));
    let input = input_of(objects.chain(facts).chain(pod.clone()).collect())?;
    let kinds = request.iter().map(|own| KindRule {
        operations: vec![own.request.operation],
        ..KindRule::new(&own.request.group, &own.request.kind)
    });
    let policies = trial.policies(&input, settings, case.facts.keys(), kinds.collect())?;

    let (admitted, _) = admit::with_admission(&input, &policies, 0, case.time.0, |admission| {
        let name = case.user.clone().unwrap_or(admission.requester.name.clone());
        let admission = Admission {
            requester: Requester { name, groups: case.groups.clone() },
            ..admission.clone()
        };
        match (request, input.workloads.last()) {
            (Some(request), _) => Ok(admission.admit_object(request)),
            (None, own) => {
                Ok(admission.create(own.context("it has no pod")?.pod().into_owned(), &input)?)
            }
        }
    });
    let admitted: Result<Admitted> = admitted;
    if !check_admission(&admitted?, expect)? {
        return Ok(());
    }
    ensure!(
        pod.is_some() || (&expect.node, &expect.waits, &expect.gpus) == (&None, &None, &None),
        "only a `pod` is placed; give the case one, or take `node`, `waits` and `gpus` out of `expect`"
    );
    if (&expect.node, &expect.waits, &expect.gpus) == (&None, &None, &None) {
        return Ok(());
    }

    let report = simulate(
        &input,
        policies,
        Options { start: case.time.0, is_instant: true, ..Options::default() },
        &|_| {},
    )?;
    report
        .summary
        .policies
        .iter()
        .filter_map(|each| each.last_failure.as_ref())
        .try_for_each(|failure| bail!("{failure}"))?;
    let (own, others): (Vec<_>, Vec<_>) = report.pods.iter().partition(|pod| pod.name == POD_NAME);
    if let Some(absent) = others
        .iter()
        .find(|pod| pod.name.starts_with("running-") && pod.attempt == 1 && pod.node.is_none())
    {
        bail!("a running pod is not on its node: {}", absent.reason.as_deref().unwrap_or_default());
    }
    let own = own.last().context("it was not tried")?;
    match (&own.node, &expect.waits) {
        (None, Some(part)) => contains("it waits", own.reason.as_deref().unwrap_or_default(), part),
        (None, None) => bail!("it waits: {}", own.reason.as_deref().unwrap_or_default()),
        (Some(node), waits) => {
            let is_expected = waits.is_none()
                && expect.node.iter().all(|wanted| wanted == node)
                && expect.gpus.iter().all(|wanted| *wanted == own.gpus);
            ensure!(
                is_expected,
                "it goes to {node}{}",
                if own.gpus.is_empty() { String::new() } else { format!(", GPUs {:?}", own.gpus) }
            );
            let decision = own.decision.iter().flat_map(|each| &each.best);
            let is_luck = matches!(Vec::from_iter(decision)[..], [first, second, ..] if first.total == second.total);
            ensure!(
                !(is_luck && expect.node.is_some()),
                "it goes to {node} only by chance, as another node scores the same"
            );
            Ok(())
        }
    }
}

/// Returns whether it was admitted.
fn check_admission(admitted: &Admitted, expect: &Expectation) -> Result<bool> {
    let steps = &admitted.steps;
    steps
        .iter()
        .filter_map(|step| step.failure.as_ref())
        .try_for_each(|failure| bail!("{failure}"))?;
    match (admitted.refusal(), &expect.refused) {
        (Some(reason), Some(part)) => {
            return contains("it is refused", &reason, part).map(|()| false);
        }
        (Some(_), None) if expect.admitted == Some(false) => return Ok(false),
        (Some(reason), None) => bail!("it is not admitted: {reason}"),
        (None, part) => ensure!(part.is_none() && expect.admitted != Some(false), "it is admitted"),
    }
    let warnings =
        Vec::from_iter(steps.iter().filter_map(|step| step.warning.as_deref())).join("; ");
    expect.warns.iter().try_for_each(|part| contains("it warns", &warnings, part))?;
    for (name, part) in [("pod", &expect.pod), ("object", &expect.object)] {
        part.iter().try_for_each(|part| is_within(name, part, &admitted.object))?;
    }
    Ok(true)
}

fn contains(what: &str, message: &str, part: &str) -> Result<()> {
    ensure!(message.contains(part), "{what} with {message:?}, which lacks {part:?}");
    Ok(())
}

/// Each item of a list must be within some item of the other.
fn is_within(path: &str, part: &Value, whole: &Value) -> Result<()> {
    match (part, whole) {
        (Value::Object(fields), Value::Object(_) | Value::Null) => fields
            .iter()
            .try_for_each(|(key, value)| is_within(&format!("{path}.{key}"), value, &whole[key])),
        (Value::Array(wanted), Value::Array(items)) => wanted.iter().try_for_each(|item| {
            ensure!(
                items.iter().any(|each| is_within(path, item, each).is_ok()),
                "{path} has nothing like {item}; it is {whole}"
            );
            Ok(())
        }),
        _ => {
            let amounts = [part, whole].map(|each| decode::<Quantity>(each).ok());
            ensure!(
                part == whole || (amounts[0].is_some() && amounts[0] == amounts[1]),
                "{path} is {whole}, not {part}"
            );
            Ok(())
        }
    }
}
