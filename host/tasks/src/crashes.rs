//! Privacy under faults. The real passes run against a store in memory, in which any call may be a
//! leader's last, with its effect or without, or may wait while other leaders and the world go on.

use std::collections::{BTreeMap, BTreeSet};

use berth_objects::json::{items, text};
use berth_objects::{API_VERSION, Decimal, Kind, Time, decode};
use berth_policy::Scheduler;
use berth_policy_kinds::usage::UsageProfile;
use berth_task_kinds::privacy::{Demand, PrivacyLedger, State, renyi};
use berth_task_kinds::task::{ATTEMPT_LABEL, BackendKind, RANK_LABEL, TASK_UID_LABEL};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::ranks::number;
use crate::{
    BackendError, Controller, Event, Resource, Store, TaskBackend, budget_controller, reconcile,
};

const BLOCKS: [&str; 2] = ["jan", "feb"];
/// The block that has Rényi accounting, and its delta.
const RENYI_BLOCK: &str = "mar";
const DELTA: f64 = 1e-5;
const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
/// The most that a block ever has, in tenths.
const MOST: u64 = 12;

/// A Task's uid and an attempt.
type Attempt = (String, u32);

#[derive(Default)]
struct World {
    objects: BTreeMap<(&'static str, String), Value>,
    version: u64,
    now: u64,
    /// With the rank.
    started: BTreeSet<(Attempt, u32)>,
    /// What each Task has asked of the Rényi block, by its uid.
    trainings: BTreeMap<String, Demand>,
    /// Those of which a pod was taken by force.
    lost: BTreeSet<Attempt>,
    has_faults: bool,
    is_down: bool,
    depth: u32,
}

struct Rig {
    world: Mutex<World>,
    random: Mutex<fastrand::Rng>,
    controller: Controller,
    scheduler: Scheduler,
}

fn attempt_of(pod: &Value) -> Attempt {
    (text(&pod["metadata"]["labels"][TASK_UID_LABEL]), number(pod, ATTEMPT_LABEL).unwrap())
}

fn tenths(count: u64) -> Decimal {
    Decimal::whole(1).scaled(count, 10)
}

impl World {
    fn all(&self, plural: &str) -> Vec<Value> {
        self.objects
            .iter()
            .filter(|((own, _), _)| *own == plural)
            .map(|(_, each)| each.clone())
            .collect()
    }

    /// As an API server, it drops what has been deleted once nothing keeps it.
    fn put(&mut self, plural: &'static str, mut object: Value) -> Value {
        self.version += 1;
        let metadata = &mut object["metadata"];
        if metadata["uid"].is_null() {
            (metadata["uid"], metadata["creationTimestamp"]) =
                (format!("{:08}", self.version).into(), json!(Time(self.now)));
        }
        metadata["resourceVersion"] = self.version.into();
        let key = (plural, text(&metadata["name"]));
        if metadata["deletionGracePeriodSeconds"] == 0 && metadata["finalizers"][0].is_null() {
            self.objects.remove(&key)
        } else {
            self.objects.insert(key, object.clone())
        };
        object
    }

    fn delete(&mut self, plural: &'static str, mut object: Value, is_forced: bool) {
        let is_at_once = is_forced
            || object["spec"]["nodeName"].is_null()
            || ["Succeeded", "Failed"].iter().any(|end| object["status"]["phase"] == *end);
        object["metadata"]["deletionTimestamp"] = json!(Time(self.now));
        if is_at_once {
            object["metadata"]["deletionGracePeriodSeconds"] = 0.into();
        }
        self.put(plural, object);
    }

    fn ledger(&self) -> PrivacyLedger {
        self.all("privacyledgers")
            .first()
            .map_or(PrivacyLedger::default(), |own| decode(&own["status"]).unwrap())
    }

    fn check(&self) {
        let ledger = self.ledger();
        let attempts =
            BTreeSet::from_iter(ledger.charges.iter().map(|each| (&each.uid, each.attempt)));
        assert_eq!(attempts.len(), ledger.charges.len(), "charged twice: {ledger:#?}");
        for block in BLOCKS {
            let charged = ledger
                .charges
                .iter()
                .filter(|each| each.state != State::Returned)
                .filter_map(|each| each.blocks.get(&format!("data/{block}")));
            assert!(
                charged.fold(Decimal::ZERO, |sum, each| sum + each.epsilon) <= tenths(MOST),
                "overspent: {ledger:#?}"
            );
        }
        self.check_renyi_block(&ledger);
        for ((uid, attempt), _) in &self.started {
            let state = ledger.charge(uid, *attempt).map(|own| own.state);
            assert!(
                matches!(state, Some(State::Open | State::Spent)),
                "{uid} has run, and its charge is {state:?}"
            );
        }
    }

    /// From the steps that the Tasks have named, and not from the ledger's own sums.
    fn check_renyi_block(&self, ledger: &PrivacyLedger) {
        let key = format!("data/{RENYI_BLOCK}");
        let charged = ledger.charges.iter().filter(|each| each.state != State::Returned);
        let charged = Vec::from_iter(
            charged.filter_map(|each| Some((&each.uid, each.renyi.get(&key)?.order))),
        );
        let Some((_, order)) = charged.first().copied() else { return };
        let mut epsilon = renyi::conversion(order, DELTA);
        for (uid, own_order) in charged {
            assert_eq!(own_order, order, "a block has two orders: {ledger:#?}");
            let (step, steps) = self.trainings[uid].training().unwrap();
            epsilon += f64::from(steps) * step.cost(order);
        }
        assert!(epsilon <= tenths(MOST).nearest_float(), "overspent: {ledger:#?}");
    }

    /// What a scheduler, a kubelet or the garbage collector does next to a pod.
    fn move_on(&mut self, mut pod: Value, roll: u64) {
        let (at, is_leaving) = (Time(self.now), !pod["metadata"]["deletionTimestamp"].is_null());
        let has_owner =
            self.all("tasks").iter().any(|task| task["metadata"]["uid"] == attempt_of(&pod).0);
        let status = |phase: &str, state: Value| json!({"phase": phase, "containerStatuses": [{"name": "main", "state": state}]});
        match pod["status"]["phase"].as_str() {
            _ if !has_owner && !is_leaving => return self.delete("pods", pod, false),
            Some("Succeeded" | "Failed") if is_leaving => return self.delete("pods", pod, true),
            Some("Running") => {
                let (phase, code) =
                    if roll.is_multiple_of(2) { ("Succeeded", 0) } else { ("Failed", 1) };
                pod["status"] = status(
                    phase,
                    json!({"terminated": {"exitCode": code, "startedAt": at, "finishedAt": at}}),
                );
            }
            Some(_) => return,
            None if pod["spec"]["nodeName"].is_null() => {
                if is_leaving || !pod["spec"]["schedulingGates"][0].is_null() {
                    return;
                } else {
                    pod["spec"]["nodeName"] = "node".into()
                }
            }
            // A kubelet may start a pod before it hears of its deletion.
            None if roll < if is_leaving { 6 } else { 2 } => {
                pod["status"] = json!({"phase": "Failed"})
            }
            None if roll == 9 => {
                let end = json!({"exitCode": 128, "reason": "StartError", "finishedAt": at});
                pod["status"] = status("Failed", json!({"terminated": end}));
                pod["status"]["containerStatuses"][0]["containerID"] = "runtime://1".into();
            }
            None => {
                assert!(
                    self.started.insert((attempt_of(&pod), number(&pod, RANK_LABEL).unwrap())),
                    "a rank ran twice on one charge"
                );
                pod["status"] = status("Running", json!({"running": {"startedAt": at}}));
            }
        }
        self.put("pods", pod);
    }
}

impl Rig {
    fn roll(&self, sides: u64) -> u64 {
        self.random.lock().u64(..sides)
    }

    fn pick(&self, plural: &str) -> Option<Value> {
        let all = self.world.lock().all(plural);
        self.random.lock().choice(all)
    }

    fn call<T>(
        &self,
        act: impl FnOnce(&mut World) -> Result<T, BackendError>,
    ) -> Result<T, BackendError> {
        let (has_faults, is_down, depth) = {
            let world = self.world.lock();
            (world.has_faults, world.is_down, world.depth)
        };
        let (fault, down) = (if has_faults { self.roll(100) } else { 99 }, || {
            BackendError::Unavailable("it has crashed".into())
        });
        if is_down || fault < 2 {
            self.world.lock().is_down = true;
            return Err(down());
        }
        if fault < 5 && depth == 0 {
            self.world.lock().depth += 1;
            (0..self.roll(60)).for_each(|_| self.step());
            self.world.lock().depth -= 1;
        }
        let world = &mut *self.world.lock();
        let (before, result) = (world.version, act(world));
        (world.version != before).then(|| world.check());
        world.is_down = (5..7).contains(&fault);
        if world.is_down { Err(down()) } else { result }
    }

    fn update(
        &self,
        plural: &'static str,
        seen: &Value,
        change: impl FnOnce(&mut Value),
    ) -> Result<Value, BackendError> {
        self.call(|world| {
            let stored = world.objects.get(&(plural, text(&seen["metadata"]["name"]))).cloned();
            let current = stored.filter(|own| {
                own["metadata"]["resourceVersion"] == seen["metadata"]["resourceVersion"]
            });
            let mut object = current.ok_or(BackendError::Conflict("it has changed".into()))?;
            change(&mut object);
            Ok(world.put(plural, object))
        })
    }

    fn set_budget(&self, each: u64) {
        let mut blocks = BLOCKS.map(|name| json!({"name": name, "epsilon": tenths(each)})).to_vec();
        blocks.push(json!({"name": RENYI_BLOCK, "epsilon": tenths(each), "delta": DELTA, "accounting": "Renyi"}));
        self.world.lock().put(
            "privacybudgets",
            json!({"metadata": {"name": "data"}, "spec": {"blocks": blocks}}),
        );
    }

    fn lead(&self, task: Option<&str>) {
        match task {
            Some(name) => drop(reconcile::advance(self, &self.controller, "default", name)),
            None => drop(budget_controller::balance(self, "default")),
        }
        self.world.lock().is_down = false;
    }

    fn step(&self) {
        let (name, roll) = (NAMES[self.roll(5) as usize], self.roll(10));
        self.world.lock().now += 100 * roll;
        match (self.roll(100), self.pick("tasks"), self.pick("pods")) {
            (..35, ..) => self.lead(Some(name)),
            (35..60, ..) => self.lead(None),
            (60..86, _, Some(pod)) => self.world.lock().move_on(pod, roll),
            (86..88, _, Some(pod)) => {
                let mut world = self.world.lock();
                world.lost.extend(
                    (roll < 3 && !pod["spec"]["nodeName"].is_null()).then(|| attempt_of(&pod)),
                );
                world.delete("pods", pod, roll < 3);
            }
            (88..90, Some(mut task), _) => {
                task["spec"][if roll < 2 { "stop" } else { "suspend" }] = (roll < 5).into();
                self.world.lock().put("tasks", task);
            }
            (90..92, Some(task), _) => self.world.lock().delete("tasks", task, true),
            (92, ..) => self.set_budget(MOST - roll / 2),
            _ if self.world.lock().objects.contains_key(&("tasks", name.into())) => {}
            _ => self.submit(name, 1 + roll % 2),
        }
    }

    fn submit(&self, name: &str, replicas: u64) {
        let plain =
            |block| json!({"budget": "data", "block": block, "epsilon": tenths(1 + self.roll(3))});
        let mut demands = Vec::from_iter(BLOCKS.iter().skip(self.roll(3) as usize).map(plain));
        let training = json!({
            "budget": "data", "block": RENYI_BLOCK,
            "noiseMultiplier": 1.5 + self.roll(2) as f64, "sampleRate": 0.02, "steps": 20 + self.roll(60),
        });
        let trains = demands.is_empty() || self.roll(3) == 0;
        demands.extend(trains.then(|| training.clone()));
        let template = json!({"spec": {"containers": [{"name": "main"}]}});
        let spec = json!({"replicas": replicas, "backoffLimit": 2, "privacy": demands, "template": template});
        let mut world = self.world.lock();
        let task = json!({"apiVersion": API_VERSION, "kind": "Task", "metadata": {"name": name}, "spec": spec});
        let uid = text(&world.put("tasks", task)["metadata"]["uid"]);
        world.trainings.insert(uid, decode(&training).unwrap());
    }
}

impl Store for Rig {
    fn get(
        &self,
        Resource(_, plural): Resource,
        _: &str,
        name: &str,
    ) -> Result<Option<Value>, BackendError> {
        self.call(|world| Ok(world.objects.get(&(plural, name.into())).cloned()))
    }

    fn list(
        &self,
        Resource(_, plural): Resource,
        _: &str,
        label: Option<(&str, &str)>,
    ) -> Result<Vec<Value>, BackendError> {
        self.call(|world| {
            Ok(world
                .all(plural)
                .into_iter()
                .filter(|each| {
                    label.is_none_or(|(key, value)| each["metadata"]["labels"][key] == value)
                })
                .collect())
        })
    }

    fn create(&self, Resource(_, plural): Resource, object: &Value) -> Result<Value, BackendError> {
        self.call(|world| {
            if world.objects.contains_key(&(plural, text(&object["metadata"]["name"]))) {
                Err(BackendError::Conflict("it exists".into()))
            } else {
                Ok(world.put(plural, object.clone()))
            }
        })
    }

    fn amend(
        &self,
        Resource(_, plural): Resource,
        object: &Value,
        patch: Value,
    ) -> Result<Value, BackendError> {
        self.update(plural, object, |own| json_patch::merge(own, &patch))
    }

    fn delete(&self, Resource(_, plural): Resource, object: &Value) -> Result<(), BackendError> {
        self.call(|world| {
            let stored = world
                .all(plural)
                .into_iter()
                .find(|each| each["metadata"]["uid"] == object["metadata"]["uid"]);
            if let Some(own) = stored {
                world.delete(plural, own, false);
            }
            Ok(())
        })
    }
}

impl TaskBackend for Rig {
    fn now(&self) -> Time {
        Time(self.world.lock().now)
    }

    fn term(&self) -> Option<u64> {
        Some(1)
    }

    fn backend_kind(&self) -> BackendKind {
        BackendKind::default()
    }

    fn show(&self, look: &mut dyn FnMut(&Scheduler)) {
        look(&self.scheduler);
    }

    fn rehearse(&self, pod: &Value) -> Result<Value, BackendError> {
        Ok(pod.clone())
    }

    fn write_status(
        &self,
        kind: Kind,
        object: &Value,
        status: Value,
    ) -> Result<Value, BackendError> {
        self.update(kind.plural(), object, |own| own["status"] = status)
    }

    fn emit(&self, _: &Event) -> Result<(), BackendError> {
        Ok(())
    }

    fn profile(&self, _: &str, _: &str) -> Option<UsageProfile> {
        None
    }
}

#[test]
fn no_crash_or_paused_leader_overspends_a_block_or_charges_a_launch_twice() {
    let (mut ends, mut wasted, mut trained) = (Vec::new(), 0, 0);
    for seed in 0..std::env::var("BERTH_TEST_RUNS").map_or(15, |runs| runs.parse().unwrap()) {
        let world = World { now: 1_000_000, has_faults: true, ..World::default() }.into();
        let controller = Controller::new(Default::default(), Default::default());
        let rig = Rig {
            world,
            random: fastrand::Rng::with_seed(seed).into(),
            controller,
            scheduler: Scheduler::default(),
        };
        rig.set_budget(MOST);
        (0..400).for_each(|_| rig.step());

        rig.world.lock().has_faults = false;
        rig.world.lock().objects.retain(|(plural, _), _| *plural != "tasks");
        for _ in 0..60 {
            if let Some(pod) = rig.pick("pods") {
                rig.world.lock().move_on(pod, 0);
            }
            rig.lead(None);
        }
        let world = rig.world.lock();
        assert!(
            world.all("pods").iter().all(|pod| items(&pod["metadata"]["finalizers"]).count() == 0),
            "seed {seed}"
        );
        for charge in world.ledger().charges {
            trained += usize::from(charge.state == State::Spent && !charge.renyi.is_empty());
            let attempt = (charge.uid, charge.attempt);
            let may_have_run = world.lost.contains(&attempt)
                || world.started.iter().any(|(own, _)| *own == attempt);
            wasted += usize::from(charge.state == State::Spent && !may_have_run);
            ends.push(charge.state);
        }
    }
    let count = |state: State| ends.iter().filter(|each| **each == state).count();
    println!(
        "{} spent, {trained} of them under Renyi accounting, {} returned, {wasted} spent with no start",
        count(State::Spent),
        count(State::Returned)
    );
    assert!(
        count(State::Spent) > 50
            && trained > 20
            && count(State::Returned) > 10
            && count(State::Spent) + count(State::Returned) == ends.len()
    );
    // A paused leader can let go of a pod whose end the next one needed to see.
    assert!(wasted * 50 <= ends.len(), "{wasted} of {}", ends.len());
}
