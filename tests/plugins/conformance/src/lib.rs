//! Notes all that each hook is given, and hands that over in `save`. `go/main.go` and `app.py` are
//! the same plugin.

use std::cell::RefCell;
use std::fmt::Display;
use std::time::{SystemTime, UNIX_EPOCH};

use berth_sdk::*;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    word: String,
}

pub struct Conformance {
    word: String,
    notes: RefCell<String>,
}

macro_rules! words {
    ($($word:expr),+ $(,)?) => { [$($word.to_string()),+].join(" ") };
}

fn all<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(show)).join(", "))
}

fn plain(items: &[impl Display]) -> String {
    all(items, ToString::to_string)
}

fn optional(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |own| own.to_string())
}

fn milli(number: f64) -> i64 {
    (number * 1000.0) as i64
}

/// Without those in which this SDK carries newer fields.
fn labels(pairs: &Labels) -> String {
    let written = pairs.iter().filter(|(key, _)| !key.starts_with("berth.dev/"));
    all(written, |(key, value)| words!(key, value))
}

fn figures(pairs: &[(String, f64)]) -> String {
    all(pairs, |(name, value)| words!(name, milli(*value)))
}

fn amounts(given: &[Amount]) -> String {
    all(given, |own| words!(own.name, own.value))
}

fn resources(own: &Resources) -> String {
    words!(own.cpu_milli, own.memory_bytes, amounts(&own.other))
}

fn requirements(own: &Requirements) -> String {
    words!(amounts(&own.requests), amounts(&own.limits))
}

fn context(own: &Context) -> String {
    words!(own.time, own.seed)
}

fn pod(own: &Pod) -> String {
    let requirement =
        |each: &Requirement| words!(each.key, each.operator as u8, plain(&each.values));
    words!(
        words!(own.uid, own.namespace, own.name, own.workload, own.tenant, own.priority),
        words!(labels(&own.labels), labels(&own.annotations), resources(&own.requests)),
        words!(
            own.gpus.count,
            own.gpu_milli(),
            all(&own.node_terms, |term| all(term, requirement))
        ),
        words!(own.gang, own.gang_size, own.role(), optional(own.rank())),
        words!(own.user(), optional(own.time_limit_ms())),
    )
}

fn resident(own: &Resident) -> String {
    words!(
        words!(own.uid, own.namespace, own.workload, own.gang, own.role(), labels(&own.labels)),
        words!(own.priority, resources(&own.requests), own.gpus),
        own.demand.count * u32::from(own.demand.milli_each),
        words!(own.since.min(1 << 62), optional(own.ends_by())),
    )
}

fn nodes(given: &Nodes) -> String {
    all(given.iter(), |own| {
        words!(
            words!(own.name, labels(&own.labels), resources(&own.allocatable), own.max_pods),
            words!(resources(&own.requested), own.pods, plain(&own.gpu_free_milli)),
            words!(all(&own.residents, resident), optional(given.busy_until(own))),
        )
    })
}

fn name_of(id: u32, given: &Nodes) -> String {
    optional(given.get(id).map(|node| &node.name))
}

fn assignment(own: &Assignment, given: &Nodes) -> String {
    words!(pod(&own.pod), name_of(own.node, given), own.gpus)
}

fn requester(own: &Requester) -> String {
    words!(own.name, plain(&own.groups))
}

fn mark(json: &str) -> String {
    let parsed: Json = json.parse().unwrap_or_default();
    optional(parsed["mark"].as_str())
}

fn review(own: &Review) -> String {
    let container = |each: &Container| {
        words!(each.name, each.image, each.role as u8, requirements(&each.resources))
    };
    words!(
        words!(context(&own.context), own.namespace, labels(&own.namespace_labels), own.name),
        words!(own.workload, labels(&own.labels), labels(&own.annotations)),
        words!(all(&own.containers, container), requirements(&own.pod_resources)),
        words!(mark(&own.pod_json), requester(&own.requester), own.dry_run),
    )
}

fn object_review(own: &ObjectReview) -> String {
    words!(
        words!(context(&own.context), own.operation as u8, own.group, own.kind),
        words!(own.namespace, own.name, own.workload, mark(&own.object_json)),
        words!(mark(&own.old_object_json), mark(&own.namespace_json), mark(&own.request_json)),
        words!(requester(&own.requester), own.dry_run),
    )
}

fn workload(own: &WaitingWorkload) -> String {
    let run = |each: &PastRun| words!(each.duration_ms, optional(each.time_limit_ms), each.pods);
    words!(
        words!(pod(&own.pod), own.cpu_milli, own.memory_bytes, own.gpu_milli, own.created_at),
        words!(all(&own.runs_of_user, run), all(&own.runs_of_workload, run)),
        optional(own.predicted_ms),
    )
}

fn budget_amount(own: &BudgetAmount) -> String {
    words!(own.budget, own.part, own.unit, milli(own.value))
}

impl Conformance {
    fn note(&self, line: String) {
        self.notes.borrow_mut().push_str(&(line + "\n"));
    }

    fn verdict(&self, seed: u64) -> Verdict {
        match seed % 3 {
            0 => Verdict::Allow,
            1 => Verdict::Warn(self.word.clone()),
            _ => Verdict::Refuse(self.word.clone()),
        }
    }

    fn refusal(&self, given: &Context) -> Refusal {
        Refusal { reason: self.word.clone(), retry_at: Some(given.time + 1) }
    }
}

impl Plugin for Conformance {
    type Settings = Settings;

    fn new(Settings { word }: Settings) -> Result<Self, String> {
        if word.is_empty() {
            return Err("word is empty".into());
        }
        Ok(Self { word, notes: RefCell::default() })
    }

    fn needs(&self) -> Needs {
        Needs {
            node_labels: vec![self.word.clone(), "*".into()],
            residents: true,
            idle_hooks: vec!["order".into()],
            facts: vec!["load".into()],
        }
    }
}

impl Inject for Conformance {
    fn inject(&self, given: &Review) -> Result<Vec<Change>, String> {
        self.note(words!("inject", review(given)));
        if given.dry_run {
            return Err(self.word.clone());
        }
        let (word, json) = (self.word.clone(), format!(r#"{{"name": "{}"}}"#, self.word));
        let item =
            |overwrite| ContainerItem { container: "app".into(), json: json.clone(), overwrite };
        let entry = |overwrite| Entry { key: "key".into(), value: word.clone(), overwrite };
        let rule = |operator| {
            vec![Requirement {
                key: "key".into(),
                operator,
                values: vec![word.clone(), "other".into()],
            }]
        };
        Ok(vec![
            Change::Container(NewContainer {
                role: ContainerRole::App,
                first: true,
                json: json.clone(),
            }),
            Change::Volume(json.clone()),
            Change::Mount(item(true)),
            Change::Env(item(false)),
            Change::Label(entry(false)),
            Change::Annotation(entry(true)),
            Change::Toleration(json.clone()),
            Change::RequireNodes(rule(Operator::DoesNotExist)),
            Change::PreferNodes(Preference { weight: 7, requirements: rule(Operator::In) }),
            Change::SchedulerName(word.clone()),
        ])
    }
}

impl Size for Conformance {
    fn size(
        &self,
        given: &Review,
        usage: &[History],
        bounds: &Bounds,
    ) -> Result<Vec<Sizing>, String> {
        let run = |own: &Run| {
            words!(
                own.ended_at,
                own.duration_ms,
                requirements(&own.granted),
                amounts(&own.peak),
                own.out_of_memory
            )
        };
        self.note(words!(
            words!(
                "size",
                review(given),
                all(usage, |own| words!(own.container, all(&own.runs, run)))
            ),
            words!(amounts(&bounds.min), amounts(&bounds.max), figures(&bounds.max_ratio)),
            amounts(&bounds.largest_node),
        ));
        if given.dry_run {
            return Err(self.word.clone());
        }
        Ok(vec![Sizing {
            container: "app".into(),
            resources: Requirements { requests: bounds.min.clone(), limits: bounds.max.clone() },
            reason: self.word.clone(),
            advice_only: true,
        }])
    }
}

impl Validate for Conformance {
    fn validate(&self, given: &Review) -> Verdict {
        self.note(words!("validate", review(given), given.containers[0].name));
        self.verdict(given.context.seed)
    }
}

impl Mutate for Conformance {
    fn mutate(&self, given: &ObjectReview) -> Result<Option<Patch>, String> {
        self.note(words!("mutate", object_review(given)));
        let word = &self.word;
        Ok(match given.operation {
            _ if given.dry_run => return Err(word.clone()),
            ObjectOperation::Create => {
                Some(Patch::Json(format!(r#"[{{"op": "add", "path": "/a", "value": "{word}"}}]"#)))
            }
            ObjectOperation::Update => {
                Some(Patch::Merge(format!(r#"{{"a": "{word}", "b": null}}"#)))
            }
            ObjectOperation::Delete => None,
        })
    }
}

impl ValidateObject for Conformance {
    fn validate_object(&self, given: &ObjectReview) -> Verdict {
        self.note(words!("validate-object", object_review(given)));
        self.verdict(given.context.seed)
    }
}

impl Place for Conformance {
    fn score(&self, waiting: &Pod, node: &Node) -> Score {
        match node.pods % 4 {
            0 => Score::refuse(&self.word),
            1 => Score::refuse_until("later", 12_345),
            _ => Score::on_gpus(
                f64::from(node.pods % 100) + 0.5,
                (0..waiting.gpus.count as usize).collect(),
            ),
        }
    }

    fn scorer<'a>(
        &'a self,
        at: &Context,
        waiting: &'a Pod,
        copy: &'a Nodes,
    ) -> impl FnMut(&Node) -> Score {
        self.note(words!("place", context(at), pod(waiting), nodes(copy)));
        move |node| self.score(waiting, node)
    }

    fn has_local_scores(&self) -> bool {
        true
    }
}

impl PlaceGroup for Conformance {
    fn place_group(
        &self,
        at: &Context,
        members: &[Member],
        placed: &[Assignment],
        copy: &Nodes,
    ) -> Result<Vec<u32>, Refusal> {
        let member = |own: &Member| {
            words!(pod(&own.pod), all(&own.candidates, |id| name_of(*id, copy)), own.stays_apart)
        };
        let placed = all(placed, |own| assignment(own, copy));
        self.note(words!("place-group", context(at), all(members, member), placed, nodes(copy)));
        if at.seed.is_multiple_of(3) {
            return Err(self.refusal(at));
        }
        Ok(members.iter().filter_map(|own| own.candidates.last().copied()).collect())
    }
}

impl RankDevices for Conformance {
    fn rank_devices(
        &self,
        at: &Context,
        waiting: &Pod,
        node: &Node,
        offer: &DeviceOffer,
    ) -> Vec<f64> {
        let attribute = |(name, value): &(String, Attribute)| match value {
            Attribute::Flag(own) => words!(name, "flag", own),
            Attribute::Number(own) => words!(name, "number", own),
            Attribute::Text(own) => words!(name, "text", own),
            Attribute::Version(own) => words!(name, "version", own),
        };
        let supply = |own: &Supply| words!(own.name, own.total, own.free);
        let device = |own: &Device| {
            words!(
                words!(own.driver, own.pool, own.name, all(&own.attributes, attribute)),
                words!(all(&own.capacity, supply), all(&own.counters, supply)),
            )
        };
        let request =
            |own: &DeviceRequest| words!(own.claim, own.name, own.count, plain(&own.candidates));
        let (devices, requests) = (all(&offer.devices, device), all(&offer.requests, request));
        self.note(words!("rank-devices", context(at), pod(waiting), node.name, devices, requests));
        (0..offer.devices.len()).map(|index| index as f64 + 0.25).collect()
    }
}

impl Observe for Conformance {
    fn observe(&mut self, at: &Context, event: &Event, copy: &Nodes) {
        let (Event::Placed(on) | Event::Released(on)) = event;
        let clock = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let is_released = matches!(event, Event::Released(_));
        self.note(words!(
            "observe",
            context(at),
            clock,
            is_released,
            assignment(on, copy),
            nodes(copy)
        ));
    }
}

impl Predict for Conformance {
    fn predict(&self, at: &Context, waiting: &WaitingWorkload) -> Option<u64> {
        self.note(words!("predict", context(at), workload(waiting)));
        waiting.predicted_ms.map(|own| own + 1)
    }
}

impl OrderQueue for Conformance {
    fn delay(
        &self,
        at: &Context,
        waiting: &WaitingWorkload,
        max_delay_ms: u64,
        copy: &Nodes,
    ) -> u64 {
        self.note(words!("delay", context(at), workload(waiting), copy.iter().count()));
        max_delay_ms + 1
    }
}

impl VictimCost for Conformance {
    fn cost(&self, at: &Context, waiting: &Pod, victim: &Victim, copy: &Nodes) -> u64 {
        self.note(words!(
            "victim-cost",
            context(at),
            pod(waiting),
            words!(pod(&victim.pod), name_of(victim.node, copy))
        ));
        victim.since + 1
    }
}

impl Choose for Conformance {
    fn choose(
        &self,
        at: &Context,
        question: Question,
        task: &Json,
        offers: &[Offer],
    ) -> Result<Vec<u32>, Refusal> {
        let offer = |own: &Offer| {
            words!(
                own.name,
                labels(&own.labels),
                figures(&own.figures),
                amounts(&own.requests),
                optional(own.room_for)
            )
        };
        self.note(words!(
            "choose",
            context(at),
            question as u8,
            mark(&task.to_string()),
            all(offers, offer)
        ));
        if at.seed.is_multiple_of(3) {
            return Err(self.refusal(at));
        }
        Ok((0..offers.len() as u32).rev().collect())
    }
}

impl Order for Conformance {
    fn order(
        &self,
        at: &Context,
        tenant: &str,
        waiting: &[Group],
        balances: &[Balance],
    ) -> Vec<u32> {
        let task = |own: &Group| {
            words!(
                words!(own.namespace, own.name, labels(&own.labels), labels(&own.annotations)),
                words!(
                    own.priority,
                    optional(own.significance.map(milli)),
                    own.queued_at,
                    own.pods
                ),
                words!(resources(&own.requests), own.gpu_milli, all(&own.demands, budget_amount)),
            )
        };
        let balance = |own: &Balance| words!(budget_amount(&own.left), milli(own.total));
        self.note(words!("order", context(at), tenant, all(waiting, task), all(balances, balance)));
        (0..waiting.len() as u32).rev().collect()
    }
}

impl Facts for Conformance {
    fn refresh(&mut self, fact: Fact) {
        let reading = |(subject, value): &(Subject, FactValue)| {
            // The test names each node for its id.
            let about = match subject {
                Subject::Named(key) => key.clone(),
                Subject::Node(id) => format!("node-{id}"),
                Subject::Gpu((id, index)) => format!("node-{id} {index}"),
            };
            match value {
                FactValue::Number(own) => words!(about, milli(*own)),
                FactValue::Text(own) => words!(about, own),
            }
        };
        self.note(words!(
            "refresh",
            fact.name,
            optional(fact.read_at),
            all(&fact.readings, reading)
        ));
    }
}

impl Checkpoint for Conformance {
    fn save(&self) -> Vec<u8> {
        self.notes.borrow().clone().into()
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), String> {
        *self.notes.get_mut() = String::from_utf8(saved.into()).map_err(|_| "it is not text")?;
        Ok(())
    }
}

berth_sdk::export!(
    Conformance: Inject, Mutate, Size, Validate, ValidateObject, Choose, Order, Place, PlaceGroup,
    RankDevices, Observe, Predict, OrderQueue, VictimCost, Facts, Checkpoint
);
