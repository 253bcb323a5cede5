//! Submits pods, gangs and Tasks. As a Job's controller does, it makes a lost pod again.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;

use super::stage::{CLAIM_TEMPLATE, NAMESPACES};
use crate::cluster::hooked::*;

/// They ask for about twice what the nodes have, so any room that is counted twice gets used twice.
const OPEN_JOBS: usize = 20;
const TICK: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Load {
    pub finished: AtomicUsize,
    pub refusals: Mutex<Vec<String>>,
    /// To submit no more, and to stop at once.
    pub is_closed: AtomicBool,
    pub is_over: AtomicBool,
}

/// The objects of one job.
fn job(number: usize, has_devices: bool, random: &mut fastrand::Rng) -> Vec<Value> {
    let (name, namespace, size) =
        (format!("j{number}"), NAMESPACES[random.usize(..2)], random.usize(2..5));
    let mut pod = berth_pod(&name, random.u32(1..4)).with("spec.restartPolicy", "Never");
    pod["spec"]["priorityClassName"] = (random.u8(..8) == 0).then_some("urgent").into();
    let container = pod["spec"]["containers"][0].clone();
    if has_devices && random.bool() {
        pod = with_template(pod, CLAIM_TEMPLATE);
    }
    let objects = match random.u8(..10) {
        1 if has_devices => {
            vec![pod.with("spec.containers.0.resources.limits", json!({"nvidia.com/gpu": 1}))]
        }
        0..2 => vec![pod],
        2..5 => vec![with_share(pod, ["0.3", "0.6", "1", "2"][random.usize(..4)])],
        5..7 => (0..size)
            .map(|at| {
                in_gang(pod.clone().with("metadata.name", format!("{name}-{at}")), &name, size)
            })
            .collect(),
        _ => {
            let own = task(&name, size as u32 - 1, container);
            let blocks =
                ["jan", "feb"].into_iter().filter(|_| namespace == "default" && random.u8(..4) > 0);
            vec![
                own.with(
                    "spec.privacy",
                    Value::from_iter(blocks.map(|block| demand(block, "0.1"))),
                )
                .with("spec.cleanPodPolicy", "All"),
            ]
        }
    };
    objects.into_iter().map(|each| each.with("metadata.namespace", namespace)).collect()
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn collection_of(object: &Value) -> String {
    let namespace = object["metadata"]["namespace"].as_str().unwrap();
    if object["spec"]["template"].is_null() {
        format!("/api/v1/namespaces/{namespace}/pods")
    } else {
        format!("/apis/berth.dev/v1/namespaces/{namespace}/tasks")
    }
}

fn is_done(object: &Value) -> bool {
    let status = &object["status"];
    if status["step"].is_null() { status["phase"] == "Succeeded" } else { status["step"] == "Done" }
}

pub fn run(caller: &Caller, load: &Load, seed: u64, has_devices: bool) {
    let (mut random, mut numbers) = (fastrand::Rng::with_seed(seed), 0..);
    let (mut open, mut done) = (Vec::<Vec<Value>>::new(), HashSet::new());
    while !(load.is_over.load(SeqCst) || load.is_closed.load(SeqCst) && open.is_empty()) {
        std::thread::sleep(TICK);
        let lists = ["/api/v1/pods", "/apis/berth.dev/v1/tasks"]
            .map(|path| caller.call("GET", path, &Value::Null));
        let [Ok(pods), Ok(tasks)] = &lists else { continue };
        let all = [pods, tasks].into_iter().flat_map(|list| list["items"].as_array().unwrap());
        let present = HashMap::<_, _>::from_iter(all.map(|each| (name_of(each), each)));
        while open.len() < OPEN_JOBS && !load.is_closed.load(SeqCst) {
            open.push(job(numbers.next().unwrap(), has_devices, &mut random));
        }
        open.retain(|objects| {
            let seen = Vec::from_iter(objects.iter().filter_map(|each| present.get(name_of(each))));
            if seen.len() == objects.len() && seen.iter().all(|each| is_done(each)) {
                done.insert(name_of(&objects[0]).to_owned());
            }
            if !done.contains(name_of(&objects[0])) {
                let lost = objects.iter().filter(|each| !present.contains_key(name_of(each)));
                let refusals = Vec::from_iter(
                    lost.filter_map(|each| caller.call("POST", &collection_of(each), each).err()),
                );
                load.refusals.lock().extend(refusals);
                return true;
            }
            for each in &seen {
                caller
                    .call(
                        "DELETE",
                        &format!("{}/{}", collection_of(each), name_of(each)),
                        &Value::Null,
                    )
                    .ok();
            }
            load.finished.fetch_add(usize::from(seen.is_empty()), SeqCst);
            !seen.is_empty()
        });
    }
}
