//! The cluster, its two replicas and the load on them.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::owners::{self, Load};
use super::service::Service;
use super::{checker, kubelets};
use crate::cluster::hooked::*;

pub const NODE_CPU: u32 = 8;
pub const NODE_GPUS: usize = 2;
pub const NAMESPACES: [&str; 2] = ["default", "vision"];
/// Of each block, in tenths.
pub const EPSILON: u32 = 5;
pub const CLAIM_TEMPLATE: &str = "one-device";
const NODE_COUNT: usize = 6;
const DRIVER: &str = "gpu.test";

/// Gives the replica a small disk of its own, with the tests' compiled plugins.
const SMALL_DISK: &str =
    r#"mount -t tmpfs -o size=64m none "$1" && ln -s "$2" "$1/cache" && shift 2 && exec "$@""#;

pub struct Stage {
    pub replicas: Vec<Replica>,
    pub service: Service,
    pub load: Arc<Load>,
    pub random: fastrand::Rng,
    threads: Vec<JoinHandle<()>>,
    /// Where the checker's history begins.
    first_version: String,
    has_devices: bool,
    _claim_controller: Process,
    pub cluster: Cluster,
}

/// With `has_device_plugin`, the last three have one.
fn node(number: usize, has_device_plugin: bool) -> Value {
    let mut own = cluster_node(&format!("n{number}"), NODE_CPU);
    if has_device_plugin && number >= NODE_COUNT / 2 {
        own["status"]["allocatable"]["nvidia.com/gpu"] = NODE_GPUS.into();
    } else {
        own["metadata"]["labels"]["berth.dev/managed-gpus"] = NODE_GPUS.to_string().into();
    }
    own
}

/// One on each node, so that pods queue for them.
fn add_devices(cluster: &Cluster) {
    let slice = |number| node_slice(&format!("n{number}"), DRIVER, numbered_devices(1));
    let template = claim_template(CLAIM_TEMPLATE, [exactly("gpu", DRIVER, 1)]);
    cluster.apply(&NAMESPACES.map(|name| template.clone().with("metadata.namespace", name)));
    cluster.apply(&Vec::from_iter((0..NODE_COUNT).map(slice).chain([device_class(DRIVER)])));
}

impl Stage {
    pub fn start(seed: u64, program: &str) -> Option<Self> {
        Self::on(Cluster::start()?, seed, program)
    }

    pub fn on(cluster: Cluster, seed: u64, program: &str) -> Option<Self> {
        has_programs(&["unshare"]).then_some(())?;
        let urgent = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 10});
        let vision = tenant("vision", json!({"guaranteed": {"cpu": 16}}));
        cluster.apply(&[namespace("vision"), vision, urgent, budget(&format!("0.{EPSILON}"))]);
        // Release 0.1.0 leaves a pod with a claim pending, and knows no holders.
        let has_devices = program == BERTH;
        cluster.apply(&Vec::from_iter((0..NODE_COUNT).map(|number| node(number, has_devices))));
        add_devices(&cluster);
        cluster.write("small-disk.sh", SMALL_DISK);
        std::fs::create_dir(cluster.path("disk")).unwrap();
        let first_version =
            cluster.get(PODS)["metadata"]["resourceVersion"].as_str().unwrap().into();
        let (replicas, threads, load) = Default::default();
        let (service, random) = (Service::start(), fastrand::Rng::with_seed(seed));
        let _claim_controller = cluster.claim_controller();
        let mut stage = Self {
            replicas,
            service,
            load,
            random,
            threads,
            first_version,
            has_devices,
            _claim_controller,
            cluster,
        };
        (0..2).for_each(|at| stage.replace(at, program));
        stage.cluster.enforce(&[
            policy("pack", "binpack", json!({})),
            policy("env", "env", json!({"env": {"SEEN": "1"}})),
        ]);
        let (callers, loads) =
            ([(); 2].map(|()| stage.cluster.caller()), [(); 2].map(|()| stage.load.clone()));
        let ([for_owners, for_kubelets], [load, same]) = (callers, loads);
        stage.threads = vec![
            std::thread::spawn(move || owners::run(&for_owners, &load, seed, has_devices)),
            std::thread::spawn(move || kubelets::run(&for_kubelets, &same.is_over)),
        ];
        stage.wait_for_more_jobs(2);
        Some(stage)
    }

    /// As a Deployment does: the new one is ready before the old one is told to stop.
    pub fn replace(&mut self, at: usize, program: &str) {
        let (port, cache) = (free_port(), common_cache());
        let as_root = if rustix::process::geteuid().is_root() { "" } else { "--map-root-user" };
        let replica = self.cluster.berth_by(
            &format!("unshare --mount {as_root} sh small-disk.sh disk {} {program}", cache.display()),
            &format!(
                "--data-dir=disk --journal-size=16Mi --webhook-listen=127.0.0.1:{port} --webhook-url=https://127.0.0.1:{}
                 --hold-after=5s --gang-timeout=10s --replacement-timeout=10s --max-evictions-per-minute=10000",
                self.service.port
            ),
        );
        self.service.set(at, port);
        self.replicas.insert(at, replica);
        let mut old = (self.replicas.len() > 2).then(|| self.replicas.remove(at + 1));
        old.take_if(|own| own.process.0.try_wait().unwrap().is_none())
            .into_iter()
            .for_each(Replica::stop);
    }

    pub fn leader(&self) -> usize {
        let mut found = None;
        eventually("a leader", || {
            found = self.replicas.iter().position(|each| each.metric("berth_leader") == 1.0);
            found.is_some()
        });
        found.unwrap()
    }

    /// As the replica sees it.
    pub fn data_dir(&self, at: usize) -> PathBuf {
        format!("/proc/{}/cwd/disk", self.replicas[at].process.0.id()).into()
    }

    pub fn wait_for_more_jobs(&self, count: usize) {
        let goal = self.load.finished.load(SeqCst) + count;
        eventually("more jobs to finish", || self.load.finished.load(SeqCst) >= goal);
    }

    pub fn swap_plugin(&mut self) {
        let plugin = self.random.choice(["binpack", "spread", "defrag"]);
        self.cluster.patch(
            "/apis/berth.dev/v1/clusterpolicies/pack",
            json!({"spec": {"plugin": {"bundled": plugin}}}),
        );
    }

    pub fn replace_a_node(&mut self) {
        let number = self.random.usize(..NODE_COUNT);
        self.cluster.delete(&format!("{NODES}/n{number}"));
        std::thread::sleep(Duration::from_millis(self.random.u64(..1500)));
        self.cluster.post(NODES, node(number, self.has_devices));
    }

    /// Submits no more, and waits until every job has ended and all that it made is gone.
    pub fn drain(&mut self) {
        self.load.is_closed.store(true, SeqCst);
        let left = || {
            let all = ["/api/v1/pods", "/apis/berth.dev/v1/tasks"]
                .map(|path| self.cluster.items(path))
                .concat();
            Vec::from_iter(
                all.iter().map(|each| format!("{} {}", each["metadata"]["name"], each["status"])),
            )
        };
        let began = Instant::now();
        while !(self.threads[0].is_finished() && left().is_empty()) {
            assert!(began.elapsed() < Duration::from_secs(240), "these are stuck: {:#?}", left());
            std::thread::sleep(Duration::from_millis(500));
        }
        self.load.is_over.store(true, SeqCst);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
    }

    /// Returns what the checker went through.
    pub fn finish(mut self) -> String {
        self.drain();
        self.replicas.drain(..).for_each(Replica::stop);
        assert!(!self.cluster.read("berth.log").contains("panicked"));
        checker::check(&mut self.cluster, &self.first_version)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.load.is_over.store(true, SeqCst);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
