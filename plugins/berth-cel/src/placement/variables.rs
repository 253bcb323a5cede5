//! What a filter or a score can name. Amounts are doubles, and counts are integers.

use std::collections::HashMap;
use std::sync::Arc;

use berth_sdk::{Labels, Node, Pod, Quantity};
use cel::objects::Key;
use cel::{Context, ExecutionError, Value};
use serde::Deserialize;
use serde_json::Value as Json;

use super::formula::Scalar;
use super::numbers::Number;

pub const NAMES: [&str; 3] = ["pod", "node", "now"];

fn map<const N: usize>(fields: [(&str, Value); N]) -> Value {
    HashMap::from(fields).into()
}

fn labels(all: &Labels) -> Value {
    HashMap::<String, String>::from_iter(all.iter().cloned()).into()
}

fn thousandths(milli: u64) -> f64 {
    milli as f64 / 1000.0
}

/// With no end, a time is infinite, so that it compares as longer than any other.
fn seconds(milliseconds: Option<u64>) -> f64 {
    milliseconds.map_or(f64::INFINITY, thousandths)
}

fn pod(pod: &Pod) -> Value {
    map([
        ("name", pod.name.as_str().into()),
        ("namespace", pod.namespace.as_str().into()),
        ("workload", pod.workload.as_str().into()),
        ("tenant", pod.tenant.as_str().into()),
        ("labels", labels(&pod.labels)),
        ("annotations", labels(&pod.annotations)),
        ("priority", Value::Int(pod.priority.into())),
        ("gangSize", Value::Int(pod.gang_size.into())),
        ("cpu", Value::Float(thousandths(pod.requests.cpu_milli))),
        ("memory", Value::Float(pod.requests.memory_bytes as f64)),
        ("gpus", Value::Float(thousandths(pod.gpu_milli()))),
        ("user", pod.user().into()),
        ("timeLimit", Value::Float(seconds(pod.time_limit_ms()))),
    ])
}

/// A node, as a pod is to be judged on it.
pub struct Candidate<'a> {
    pub node: &'a Node,
    pub busy_for_ms: Option<u64>,
    /// See [`berth_sdk::Nodes::revision`].
    pub revision: Option<u64>,
}

pub type ReadNumber = fn(&Candidate) -> Scalar;

const NODE_NUMBERS: [(&str, ReadNumber); 8] = [
    ("pods", |own| Scalar::Int(own.node.pods.into())),
    ("cpu", |own| Scalar::Double(thousandths(own.node.allocatable.cpu_milli))),
    ("memory", |own| Scalar::Double(own.node.allocatable.memory_bytes as f64)),
    ("gpus", |own| Scalar::Double(own.node.gpu_free_milli.len() as f64)),
    ("freeCpu", |own| Scalar::Double(thousandths(own.node.free_cpu_milli()))),
    ("freeMemory", |own| Scalar::Double(own.node.free_memory_bytes() as f64)),
    ("freeGpus", |own| Scalar::Double(thousandths(own.node.free_gpu_milli()))),
    ("busyFor", |own| Scalar::Double(seconds(own.busy_for_ms))),
];

pub fn node_number(field: &str) -> Option<ReadNumber> {
    NODE_NUMBERS.iter().find(|(name, _)| *name == field).map(|(_, read)| *read)
}

impl<'n> Candidate<'n> {
    pub fn alone(node: &'n Node) -> Self {
        Self { node, busy_for_ms: None, revision: None }
    }

    fn value(&self) -> Value {
        let mut fields = HashMap::from([
            ("name", self.node.name.as_str().into()),
            ("labels", labels(&self.node.labels)),
        ]);
        for (name, read) in NODE_NUMBERS {
            let value = match read(self) {
                Scalar::Int(count) => Value::Int(count),
                Scalar::Double(amount) => Value::Float(amount),
                _ => Value::Null,
            };
            fields.insert(name, value);
        }
        fields.into()
    }

    pub fn beside<'a>(&self, with_pod: &'a Context) -> Context<'a, 'a> {
        let mut context = with_pod.new_inner_scope();
        context.add_variable_from_value("node", self.value());
        context
    }
}

/// An example of `pod` or `node`.
pub fn sample(variable: &str) -> Option<Value> {
    match variable {
        "pod" => Some(pod(&Pod::new(1, 1))),
        "node" => Some(Candidate::alone(&Node::new("a", 1, 1, 1)).value()),
        _ => None,
    }
}

pub fn number_in(variable: &str, field: &str) -> Option<Number> {
    let Value::Map(fields) = sample(variable)? else { return None };
    match fields.map.get(&Key::from(field))? {
        Value::Int(_) => Some(Number::Int),
        Value::Float(_) => Some(Number::Double),
        _ => None,
    }
}

fn quantity(written: Value) -> Result<f64, ExecutionError> {
    match written {
        Value::Int(number) => Ok(number as f64),
        Value::Float(number) => Ok(number),
        Value::String(text) => Quantity::deserialize(Json::from(Arc::unwrap_or_clone(text)))
            .map(|amount| {
                if amount.is_whole() {
                    amount.units() as f64
                } else {
                    amount.milli() as f64 / 1000.0
                }
            })
            .map_err(|error| ExecutionError::function_error("quantity", error)),
        _ => Err(ExecutionError::function_error("quantity", "it takes text or a number")),
    }
}

fn with<const N: usize>(variables: [(&str, Value); N]) -> Context<'static, 'static> {
    let mut context = Context::default();
    context.add_function("quantity", quantity).expect("CEL has no such function");
    variables.into_iter().for_each(|(name, value)| context.add_variable_from_value(name, value));
    context
}

pub fn with_pod(own: &Pod, now_ms: u64) -> Context<'static, 'static> {
    with([("pod", pod(own)), ("now", Value::Float(thousandths(now_ms)))])
}

pub fn with_samples() -> Context<'static, 'static> {
    with(NAMES.map(|name| (name, sample(name).unwrap_or(Value::Float(0.0)))))
}
