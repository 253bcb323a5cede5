//! What a filter or a score can name. Amounts are doubles, since CEL does not mix kinds of number.

use std::collections::HashMap;
use std::sync::Arc;

use berth_sdk::{Labels, Node, Pod, Quantity};
use cel::{Context, ExecutionError, Value};
use serde::Deserialize;
use serde_json::Value as Json;

pub const NAMES: [&str; 3] = ["pod", "node", "now"];

fn map<const N: usize>(fields: [(&str, Value); N]) -> Value {
    HashMap::from(fields).into()
}

fn labels(all: &Labels) -> Value {
    HashMap::<String, String>::from_iter(all.iter().cloned()).into()
}

fn thousandths(milli: u64) -> Value {
    Value::Float(milli as f64 / 1000.0)
}

/// With no end, a time is infinite, so that it compares as longer than any other.
fn seconds(milliseconds: Option<u64>) -> Value {
    milliseconds.map_or(Value::Float(f64::INFINITY), thousandths)
}

pub fn pod(pod: &Pod) -> Value {
    map([
        ("name", pod.name.as_str().into()),
        ("namespace", pod.namespace.as_str().into()),
        ("workload", pod.workload.as_str().into()),
        ("tenant", pod.tenant.as_str().into()),
        ("labels", labels(&pod.labels)),
        ("annotations", labels(&pod.annotations)),
        ("priority", Value::Int(pod.priority.into())),
        ("gangSize", Value::Int(pod.gang_size.into())),
        ("cpu", thousandths(pod.requests.cpu_milli)),
        ("memory", Value::Float(pod.requests.memory_bytes as f64)),
        ("gpus", thousandths(pod.gpu_milli())),
        ("user", pod.user().into()),
        ("timeLimit", seconds(pod.time_limit_ms())),
    ])
}

pub fn node(node: &Node, busy_for_ms: Option<u64>) -> Value {
    map([
        ("name", node.name.as_str().into()),
        ("labels", labels(&node.labels)),
        ("pods", Value::Int(node.pods.into())),
        ("cpu", thousandths(node.allocatable.cpu_milli)),
        ("memory", Value::Float(node.allocatable.memory_bytes as f64)),
        ("gpus", Value::Float(node.gpu_free_milli.len() as f64)),
        ("freeCpu", thousandths(node.free_cpu_milli())),
        ("freeMemory", Value::Float(node.free_memory_bytes() as f64)),
        ("freeGpus", thousandths(node.free_gpu_milli())),
        ("busyFor", seconds(busy_for_ms)),
    ])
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
    with([("pod", pod(own)), ("now", thousandths(now_ms))])
}

pub fn with_samples() -> Context<'static, 'static> {
    with([
        ("pod", pod(&Pod::new(1, 1))),
        ("node", node(&Node::new("a", 1, 1, 1), None)),
        ("now", thousandths(0)),
    ])
}
