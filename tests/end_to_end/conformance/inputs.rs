//! Seeded arguments for every hook. No two texts are alike, so a field that is swapped or lost shows.

use berth_sandbox::contract::admission::*;
use berth_sandbox::contract::advice::*;
use berth_sandbox::contract::devices::*;
use berth_sandbox::contract::lifecycle::{Fact, Subject, Value};
use berth_sandbox::contract::objects::*;
use berth_sandbox::contract::placement::*;
use berth_sandbox::contract::queue::*;
use berth_sandbox::contract::types::*;

/// With gaps, as after removals.
pub const NODE_IDS: [NodeId; 4] = [0, 2, 3, 7];
const UNKNOWN_NODE: NodeId = 5;

pub struct Inputs {
    random: fastrand::Rng,
    /// All that have been given out, in rising order.
    pub texts: Vec<String>,
}

impl Inputs {
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), texts: Vec::new() }
    }

    pub fn text(&mut self) -> String {
        let text = format!("t{:06}é→", self.texts.len());
        self.texts.push(text.clone());
        text
    }

    /// Mostly beyond 32 bits.
    pub fn number(&mut self) -> u64 {
        self.random.u64(1..1 << 38)
    }

    fn count(&mut self) -> u32 {
        self.random.u32(2..1000)
    }

    fn fraction(&mut self) -> f64 {
        f64::from(self.count()) / 8.0
    }

    fn maybe<T>(&mut self, make: fn(&mut Self) -> T) -> Option<T> {
        self.random.bool().then(|| make(self))
    }

    pub fn some<T>(&mut self, make: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..self.random.u8(..3)).map(|_| make(self)).collect()
    }

    fn one_of<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.random.usize(..all.len())]
    }

    pub fn json(&mut self) -> String {
        format!(r#"{{"mark": "{}"}}"#, self.text())
    }

    fn labels(&mut self) -> Labels {
        self.some(|own| (own.text(), own.text()))
    }

    fn figures(&mut self) -> Vec<(String, f64)> {
        self.some(|own| (own.text(), own.fraction()))
    }

    fn amounts(&mut self) -> Vec<Amount> {
        self.some(|own| Amount { name: own.text(), value: own.number() })
    }

    fn resources(&mut self) -> Resources {
        Resources { cpu_milli: self.number(), memory_bytes: self.number(), other: self.amounts() }
    }

    fn demand(&mut self) -> GpuDemand {
        let count = self.random.u32(..3);
        GpuDemand { count, milli_each: if count == 0 { 0 } else { self.random.u16(1..=1000) } }
    }

    pub fn context(&mut self) -> Context {
        Context { time: self.number(), seed: self.random.u64(..) }
    }

    fn requirement(&mut self) -> Requirement {
        use Operator::*;
        let operator = self.one_of(&[In, NotIn, Exists, DoesNotExist, Gt, Lt]);
        Requirement { key: self.text(), operator, values: self.some(Self::text) }
    }

    pub fn pod(&mut self) -> Pod {
        Pod {
            uid: self.text(),
            namespace: self.text(),
            name: self.text(),
            workload: self.text(),
            tenant: self.text(),
            labels: self.labels(),
            annotations: self.labels(),
            priority: self.random.i32(..),
            requests: self.resources(),
            gpus: self.demand(),
            node_terms: self.some(|own| own.some(Self::requirement)),
            gang: self.text(),
            gang_size: self.count(),
            role: self.text(),
            rank: self.maybe(Self::count),
            user: self.text(),
            time_limit_ms: self.maybe(Self::number),
        }
    }

    pub fn assignment(&mut self) -> Assignment {
        let node = self.one_of(&[&NODE_IDS[..], &[UNKNOWN_NODE]].concat());
        Assignment { pod: self.pod(), node, gpus: self.random.u64(..) }
    }

    fn resident(&mut self) -> Resident {
        Resident {
            uid: self.text(),
            namespace: self.text(),
            workload: self.text(),
            gang: self.text(),
            role: self.text(),
            labels: self.labels(),
            priority: self.random.i32(..),
            requests: self.resources(),
            demand: self.demand(),
            gpus: self.random.u64(..),
            since: self.number(),
            ends_by: self.maybe(Self::number),
        }
    }

    pub fn nodes(&mut self, ids: impl IntoIterator<Item = NodeId>) -> NodesUpdate {
        let mut update = NodesUpdate { removed: vec![UNKNOWN_NODE], ..NodesUpdate::default() };
        for id in ids {
            let (labels, allocatable, max_pods) = (self.labels(), self.resources(), self.count());
            update.shapes.push(Shape {
                id,
                name: format!("node-{id}"),
                labels,
                allocatable,
                max_pods,
            });
            update.loads.push(Load {
                id,
                // More than the pods that a what-if removes.
                requested: Resources {
                    cpu_milli: 1 << 40,
                    memory_bytes: 1 << 41,
                    ..self.resources()
                },
                pods: self.count(),
                gpu_free_milli: self.some(|own| own.random.u16(..=1000)),
                residents: self.some(Self::resident),
                busy_until: self.maybe(Self::number),
            });
        }
        update
    }

    /// A plugin sees it only in its nodes, so its texts are not looked for.
    pub fn what_if(&mut self, nodes: &NodesUpdate) -> WhatIf {
        let given = self.texts.len();
        let (mut removed, added) = (self.some(Self::assignment), self.some(Self::assignment));
        for gone in &mut removed {
            let load = nodes.loads.iter().find(|load| load.id == gone.node);
            gone.pod.requests.other = load.map_or(Vec::new(), |own| own.requested.other.clone());
            if let Some(resident) = load.and_then(|own| own.residents.first()) {
                gone.pod.uid.clone_from(&resident.uid);
            }
        }
        self.texts[given..].fill(String::new());
        WhatIf { removed, added }
    }

    pub fn member(&mut self) -> Member {
        let candidates = NODE_IDS[..self.random.usize(1..=NODE_IDS.len())].to_vec();
        Member { pod: self.pod(), candidates, stays_apart: self.random.bool() }
    }

    pub fn event(&mut self) -> Event {
        self.one_of(&[Event::Placed, Event::Released])(self.assignment())
    }

    fn requirements(&mut self) -> Requirements {
        Requirements { requests: self.amounts(), limits: self.amounts() }
    }

    fn container(&mut self) -> Container {
        let role = self.one_of(&[ContainerRole::Init, ContainerRole::Sidecar, ContainerRole::App]);
        Container { name: self.text(), image: self.text(), role, resources: self.requirements() }
    }

    fn requester(&mut self) -> Requester {
        Requester { name: self.text(), groups: self.some(Self::text) }
    }

    pub fn review(&mut self) -> Review {
        Review {
            context: self.context(),
            namespace: self.text(),
            namespace_labels: self.labels(),
            name: self.text(),
            workload: self.text(),
            labels: self.labels(),
            annotations: self.labels(),
            containers: vec![self.container(), self.container()],
            pod_resources: self.requirements(),
            pod_json: self.json(),
            requester: self.requester(),
            dry_run: self.random.u8(..4) == 0,
        }
    }

    pub fn history(&mut self) -> History {
        let run = |own: &mut Self| Run {
            ended_at: own.number(),
            duration_ms: own.number(),
            granted: own.requirements(),
            peak: own.amounts(),
            out_of_memory: own.random.bool(),
        };
        History { container: self.text(), runs: self.some(run) }
    }

    pub fn bounds(&mut self) -> Bounds {
        Bounds {
            min: self.amounts(),
            max: self.amounts(),
            max_ratio: self.figures(),
            largest_node: self.amounts(),
        }
    }

    pub fn object_review(&mut self) -> ObjectReview {
        let json_or_null = |own: &mut Self| own.maybe(Self::json).unwrap_or("null".into());
        ObjectReview {
            context: self.context(),
            operation: self.one_of(&[Operation::Create, Operation::Update, Operation::Delete]),
            group: self.text(),
            kind: self.text(),
            namespace: self.text(),
            name: self.text(),
            workload: self.text(),
            object_json: json_or_null(self),
            old_object_json: json_or_null(self),
            namespace_json: json_or_null(self),
            request_json: self.json(),
            requester: self.requester(),
            dry_run: self.random.u8(..4) == 0,
        }
    }

    pub fn device_offer(&mut self) -> DeviceOffer {
        let attribute = |own: &mut Self| match own.random.u8(..4) {
            0 => Attribute::Flag(own.random.bool()),
            1 => Attribute::Number(own.random.i64(..)),
            2 => Attribute::Text(own.text()),
            _ => Attribute::Version(own.text()),
        };
        let supply =
            |own: &mut Self| Supply { name: own.text(), total: own.number(), free: own.number() };
        let device = |own: &mut Self| Device {
            driver: own.text(),
            pool: own.text(),
            name: own.text(),
            attributes: own.some(|own| (own.text(), attribute(own))),
            capacity: own.some(supply),
            counters: own.some(supply),
        };
        let request = |own: &mut Self| Request {
            claim: own.text(),
            name: own.text(),
            count: own.count(),
            candidates: own.some(Self::count),
        };
        DeviceOffer {
            node: self.one_of(&NODE_IDS),
            devices: self.some(device),
            requests: self.some(request),
        }
    }

    fn workload(&mut self) -> WaitingWorkload {
        let run = |own: &mut Self| PastRun {
            duration_ms: own.number(),
            time_limit_ms: own.maybe(Self::number),
            pods: own.count(),
        };
        WaitingWorkload {
            pod: self.pod(),
            cpu_milli: self.number(),
            memory_bytes: self.number(),
            gpu_milli: self.number(),
            created_at: self.number(),
            runs_of_user: self.some(run),
            runs_of_workload: self.some(run),
            predicted_ms: self.maybe(Self::number),
        }
    }

    pub fn advice_calls(&mut self) -> [AdviceCall; 3] {
        let victim = |own: &mut Self| Victim { assignment: own.assignment(), since: own.number() };
        [
            AdviceCall::Predict(self.workload()),
            AdviceCall::OrderQueue { workload: self.workload(), max_delay_ms: self.number() },
            AdviceCall::VictimCost { pod: self.pod(), victims: vec![victim(self), victim(self)] },
        ]
    }

    pub fn question(&mut self) -> Question {
        self.one_of(&[Question::Shape, Question::Cluster])
    }

    pub fn offer(&mut self) -> Offer {
        Offer {
            name: self.text(),
            labels: self.labels(),
            figures: self.figures(),
            requests: self.amounts(),
            room_for: self.maybe(Self::count),
        }
    }

    fn budget_amount(&mut self) -> BudgetAmount {
        BudgetAmount {
            budget: self.text(),
            part: self.text(),
            unit: self.text(),
            value: self.fraction(),
        }
    }

    pub fn balance(&mut self) -> Balance {
        Balance { left: self.budget_amount(), total: self.fraction() }
    }

    pub fn group(&mut self) -> Group {
        Group {
            namespace: self.text(),
            name: self.text(),
            labels: self.labels(),
            annotations: self.labels(),
            priority: self.random.i32(..),
            significance: self.maybe(Self::fraction),
            queued_at: self.number(),
            pods: self.count(),
            requests: self.resources(),
            gpu_milli: self.number(),
            demands: self.some(Self::budget_amount),
        }
    }

    pub fn fact(&mut self) -> Fact {
        let reading = |own: &mut Self| {
            let subject = match own.random.u8(..3) {
                0 => Subject::Named(own.text()),
                1 => Subject::Node(own.one_of(&NODE_IDS)),
                _ => Subject::Gpu(own.one_of(&NODE_IDS), own.count()),
            };
            (subject, own.maybe(Self::text).map_or(Value::Number(own.fraction()), Value::Text))
        };
        Fact { name: self.text(), read_at: self.maybe(Self::number), readings: self.some(reading) }
    }
}
