//! A plugin that is an ordinary process, so that its author can try it without building a component.
//!
//! Nothing limits or contains it. The Python SDK's `native.py` is the other end.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::contract::admission::{Bounds, Change, History, Review, Sizing, Verdict};
use crate::contract::advice::{Advice, AdviceCall};
use crate::contract::devices::DeviceOffer;
use crate::contract::lifecycle::{Description, Fact, Needs};
use crate::contract::objects::{ObjectReview, Patch};
use crate::contract::placement::{Event, Member, NodesUpdate, Ranking};
use crate::contract::queue::{Balance, Group, Offer, Question};
use crate::contract::types::{Assignment, Context, NodeId, Pod, Refusal, WhatIf};
use crate::versions::{Called, Exports, Guest, Store};
use crate::{Failure, printable};

pub struct NativePlugin {
    /// The names of the contract's interfaces that it has.
    pub interfaces: Vec<String>,
    process: Arc<Mutex<Process>>,
    instances: AtomicU64,
}

struct Process {
    child: Child,
    calls: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Process {
    fn read_line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        match self.answers.read_line(&mut line)? {
            0 => Err(io::Error::other(format!("it has ended ({})", self.child.wait()?))),
            _ => Ok(line),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

impl NativePlugin {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (calls, answers) =
            child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let mut process = Process { child, calls, answers: BufReader::new(answers) };
        Ok(Self {
            interfaces: serde_json::from_str(&process.read_line()?)?,
            process: Arc::new(Mutex::new(process)),
            instances: AtomicU64::new(0),
        })
    }
}

impl Exports for NativePlugin {
    fn load(&self, _: &mut Store, _: &wasmtime::component::Instance) -> Called<Box<dyn Guest>> {
        let number = self.instances.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(NativeGuest { process: self.process.clone(), number }))
    }
}

struct NativeGuest {
    process: Arc<Mutex<Process>>,
    number: u64,
}

impl NativeGuest {
    fn call<T: DeserializeOwned>(
        &self,
        store: &mut Store,
        function: &str,
        arguments: Value,
    ) -> Called<T> {
        let world = store.data_mut();
        let context = Context { time: world.time_ms, seed: world.random.u64(..) };
        let mut process = self.process.lock();
        let call = json!([self.number, function, arguments, context]);
        process.calls.write_all(format!("{call}\n").as_bytes())?;
        let answer = serde_json::from_str::<Result<T, String>>(&process.read_line()?);
        answer.map_err(Failure::bad_answer)?.map_err(|traceback| {
            world.output.write(traceback.as_bytes());
            let cause = printable(traceback.lines().last().unwrap_or_default());
            Failure::Trap(cause).into()
        })
    }
}

impl Guest for NativeGuest {
    fn describe(&self, store: &mut Store) -> Called<Description> {
        self.call(store, "describe", json!([]))
    }

    fn configure(&self, store: &mut Store, settings: &str) -> Called<Result<Needs, String>> {
        self.call(store, "configure", json!([settings]))
    }

    fn refresh(&self, store: &mut Store, changed: Vec<Fact>) -> Called<()> {
        self.call(store, "refresh", json!([changed]))
    }

    fn save(&self, store: &mut Store) -> Called<Vec<u8>> {
        self.call(store, "save", json!([]))
    }

    fn restore(&self, store: &mut Store, saved: &[u8]) -> Called<Result<(), String>> {
        self.call(store, "restore", json!([saved]))
    }

    fn inject(&self, store: &mut Store, review: Review) -> Called<Result<Vec<Change>, String>> {
        self.call(store, "inject", json!([review]))
    }

    fn size(
        &self,
        store: &mut Store,
        review: Review,
        usage: Vec<History>,
        bounds: Bounds,
    ) -> Called<Result<Vec<Sizing>, String>> {
        self.call(store, "size", json!([review, usage, bounds]))
    }

    fn validate(&self, store: &mut Store, review: Review) -> Called<Verdict> {
        self.call(store, "validate", json!([review]))
    }

    fn mutate(
        &self,
        store: &mut Store,
        review: ObjectReview,
    ) -> Called<Result<Option<Patch>, String>> {
        self.call(store, "mutate", json!([review]))
    }

    fn validate_object(&self, store: &mut Store, review: ObjectReview) -> Called<Verdict> {
        self.call(store, "validate_object", json!([review]))
    }

    fn choose(
        &self,
        store: &mut Store,
        context: Context,
        question: Question,
        task_json: &str,
        offers: Vec<Offer>,
    ) -> Called<Result<Vec<u32>, Refusal>> {
        self.call(store, "choose", json!([context, question, task_json, offers]))
    }

    fn order(
        &self,
        store: &mut Store,
        context: Context,
        tenant: &str,
        waiting: Vec<Group>,
        balances: Vec<Balance>,
    ) -> Called<Vec<u32>> {
        self.call(store, "order", json!([context, tenant, waiting, balances]))
    }

    fn update(&self, store: &mut Store, update: NodesUpdate) -> Called<()> {
        self.call(store, "update", json!([update.removed, update.shapes, update.loads]))
    }

    fn place(
        &self,
        store: &mut Store,
        context: Context,
        pod: Pod,
        candidates: &[NodeId],
        what_if: WhatIf,
    ) -> Called<Ranking> {
        self.call(store, "place", json!([context, pod, candidates, what_if]))
    }

    fn place_group(
        &self,
        store: &mut Store,
        context: Context,
        members: Vec<Member>,
        placed: Vec<Assignment>,
        what_if: WhatIf,
    ) -> Called<Result<Vec<NodeId>, Refusal>> {
        self.call(store, "place_group", json!([context, members, placed, what_if]))
    }

    fn rank_devices(
        &self,
        store: &mut Store,
        context: Context,
        pod: Pod,
        offer: DeviceOffer,
    ) -> Called<Vec<f64>> {
        let DeviceOffer { node, devices, requests } = offer;
        self.call(store, "rank_devices", json!([context, pod, node, devices, requests]))
    }

    fn advise(&self, store: &mut Store, context: Context, call: AdviceCall) -> Called<Advice> {
        match call {
            AdviceCall::Predict(workload) => {
                self.call(store, "predict", json!([context, workload])).map(Advice::RunTimeMs)
            }
            AdviceCall::OrderQueue { workload, max_delay_ms } => self
                .call(store, "delay", json!([context, workload, max_delay_ms]))
                .map(Advice::DelayMs),
            AdviceCall::VictimCost { pod, victims } => {
                self.call(store, "victim_cost", json!([context, pod, victims])).map(Advice::Costs)
            }
        }
    }

    fn observe(&self, store: &mut Store, context: Context, event: Event) -> Called<()> {
        self.call(store, "observe", json!([context, event]))
    }
}
