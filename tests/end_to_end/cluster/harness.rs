use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use kube::config::{KubeConfigOptions, Kubeconfig};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::control_plane::{ControlPlane, spawn_in};
pub use crate::support::*;

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const TASKS: &str = "/apis/berth.dev/v1/namespaces/default/tasks";
pub const NODES: &str = "/api/v1/nodes";
pub const ACCOUNT: &str = "system:serviceaccount:berth-system:berth";
/// In system:masters, as is `peer`, which is kube-scheduler's. `nobody` has no rights.
pub const ADMIN: &str = "admin-token";

/// What is on by default from Kubernetes 1.36.
const DEVICE_GATES: &str = "--feature-gates=DRAConsumableCapacity=true,DRADeviceBindingConditions=true,DRADeviceTaints=true,DRAExtendedResource=true,DRAPartitionableDevices=true";

pub struct Cluster {
    /// `None` only while it is dropped.
    plane: Option<ControlPlane>,
    pub port: u16,
    pub client: Option<kube::Client>,
    pub runtime: Runtime,
    /// The test's own.
    pub folder: TempDir,
    /// For its next start.
    pub api_server_flags: &'static str,
    /// The flag for Kubernetes' other programs.
    pub gates: &'static str,
}

impl Cluster {
    /// With the chart installed, on a control plane that an earlier test may have used.
    pub fn start() -> Option<Self> {
        if IS_MEASURED {
            return Self::start_with("", false);
        }
        Self::can_start().then_some(())?;
        let Some(plane) = ControlPlane::take_idle() else {
            let mut cluster = Self::start_with("", false)?;
            let plane = cluster.plane.as_mut()?;
            plane.make_reusable();
            fs::copy(
                cluster.folder.path().join("berth.kubeconfig"),
                plane.path("berth.kubeconfig"),
            )
            .unwrap();
            return Some(cluster);
        };
        let kubeconfig = fs::read_to_string(plane.path("berth.kubeconfig")).unwrap();
        let mut cluster = Self::on(plane);
        cluster.write("berth.kubeconfig", kubeconfig);
        cluster.connect();
        Some(cluster)
    }

    /// On a control plane of its own.
    pub fn start_with(chart_flags: &str, has_controllers: bool) -> Option<Self> {
        let cluster = Self::start_empty(has_controllers)?;
        cluster.install_chart(chart_flags);
        Some(cluster)
    }

    /// The same, without the chart.
    pub fn start_empty(has_controllers: bool) -> Option<Self> {
        Self::can_start().then_some(())?;
        let mut cluster = Self::on(ControlPlane::new(has_controllers));
        cluster.restart_api_server();
        Some(cluster)
    }

    /// The same, with these flags for the API server.
    pub fn start_empty_with_flags(api_server_flags: &'static str) -> Option<Self> {
        Self::can_start().then_some(())?;
        let mut cluster = Self::on(ControlPlane::new(false));
        cluster.api_server_flags = api_server_flags;
        cluster.restart_api_server();
        Some(cluster)
    }

    pub fn start_with_device_gates() -> Option<Self> {
        Self::can_start().then_some(())?;
        let mut cluster = Self::on(ControlPlane::new(false));
        cluster.gates = DEVICE_GATES;
        cluster.api_server_flags = "--runtime-config=resource.k8s.io/v1alpha3=true";
        cluster.restart_api_server();
        cluster.install_chart("");
        Some(cluster)
    }

    fn can_start() -> bool {
        drop(NEEDS_THE_CORES.lock());
        has_programs(&["etcd", "kube-apiserver", "kube-scheduler", "kubectl", "helm", "openssl"])
    }

    fn on(plane: ControlPlane) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for name in ["certs", "accounts.key", "tokens.csv", "audit.log", "api-server.log"] {
            symlink(plane.path(name), folder.path().join(name)).unwrap();
        }
        // The replicas and kubectl share what they have compiled and discovered.
        fs::DirBuilder::new().mode(0o700).create(folder.path().join("data")).unwrap();
        symlink(common_cache(), folder.path().join("data/cache")).unwrap();
        fs::create_dir_all(plane.path(".kube")).unwrap();
        symlink(plane.path(".kube"), folder.path().join(".kube")).unwrap();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let port = plane.port;
        let cluster = Self {
            plane: Some(plane),
            port,
            client: None,
            runtime,
            folder,
            api_server_flags: "",
            gates: "",
        };
        cluster.write_kubeconfig("admin", ADMIN);
        cluster.write_kubeconfig("peer", "peer");
        cluster
    }

    fn plane(&self) -> &ControlPlane {
        self.plane.as_ref().unwrap()
    }

    pub fn install_chart(&self, flags: &str) {
        self.install_chart_from(&repository().join("deploy/chart"), flags);
    }

    pub fn install_chart_from(&self, chart: &Path, flags: &str) {
        self.shell(&format!(
            "helm install berth {} -n berth-system --create-namespace {flags}",
            chart.display()
        ))
        .ok();
        self.write_kubeconfig(
            "berth",
            self.shell("kubectl create token berth -n berth-system --duration=24h").ok().trim(),
        );
    }

    pub fn restart_api_server(&mut self) {
        let flags = format!("{} {}", self.api_server_flags, self.gates);
        self.plane.as_mut().unwrap().restart_api_server(&flags);
        self.connect();
    }

    fn connect(&mut self) {
        eventually("the API server", || {
            self.client = self.runtime.block_on(async {
                let file = Kubeconfig::read_from(self.path("admin.kubeconfig")).unwrap();
                let config =
                    kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                        .await
                        .ok()?;
                let client = kube::Client::try_from(config).ok()?;
                client
                    .request_text(http::Request::get("/readyz").body(Vec::new()).unwrap())
                    .await
                    .ok()
                    .map(|_| client)
            });
            self.client.is_some()
                && self.call("GET", "/api/v1/namespaces/default", &Value::Null).is_ok()
        });
    }

    pub fn api_server(&self) -> &Process {
        self.plane().api_server.as_ref().unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl ToString) {
        fs::write(self.path(name), content.to_string()).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write_kubeconfig(&self, user: &str, token: &str) {
        let server = json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": self.plane().path("certs/apiserver.crt")});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": user}}],
            "clusters": [{"name": "only", "cluster": server}],
            "users": [{"name": user, "user": {"token": token}}],
        });
        self.write(&format!("{user}.kubeconfig"), config);
    }

    pub fn spawn(&self, log: &str, line: &str) -> Process {
        spawn_in(self.folder.path(), log, line)
    }

    /// Gives berth's rights to plain HTTP on the port that it returns.
    pub fn plain_proxy(&self) -> (Process, u16) {
        let port = free_port();
        let line = format!("kubectl proxy --kubeconfig=berth.kubeconfig --port={port}");
        let proxy = self.spawn("proxy.log", &line);
        eventually("the proxy", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        (proxy, port)
    }

    pub fn shell(&self, line: &str) -> Ran {
        self.pipe(line, "")
    }

    /// As the administrator. The word `berth` runs the binary under test against this cluster.
    pub fn pipe(&self, line: &str, stdin: impl ToString) -> Ran {
        let line = line
            .strip_prefix("berth ")
            .map_or(line.into(), |rest| format!("{BERTH} --kubeconfig admin.kubeconfig {rest}"));
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .current_dir(self.folder.path())
            .env("KUBECONFIG", self.path("admin.kubeconfig"));
        run(command.env("HOME", self.folder.path()).env("NO_PROXY", "*"), &stdin.to_string())
    }

    /// Creates the objects with kubectl.
    pub fn apply(&self, objects: &[Value]) {
        self.pipe("kubectl apply -f -", berth_server::list(objects.to_vec())).ok();
    }

    /// Runs `kubectl replace`, and runs it again after a conflict. kubectl reads the object's
    /// version before it writes, and berth may write a status in between.
    #[track_caller]
    pub fn replace(&self, object: &Value) {
        eventually("a replacement without a conflict", || {
            let ran = self.pipe("kubectl replace -f -", object);
            let has_conflict = ran.stderr.contains("(Conflict)");
            assert!(has_conflict || ran.code == Some(0), "{ran:?}");
            !has_conflict
        });
    }

    pub fn caller(&self) -> Caller {
        Caller { client: self.client.clone().unwrap(), runtime: self.runtime.handle().clone() }
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, String> {
        self.caller().call(method, path, body)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, &Value::Null).unwrap()
    }

    pub fn items(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)["items"].take()).unwrap()
    }

    #[track_caller]
    pub fn post(&self, path: &str, object: Value) -> Value {
        self.call("POST", path, &object).unwrap()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) {
        self.call("PATCH", path, &patch).unwrap();
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.call("DELETE", path, &json!({"gracePeriodSeconds": 0})).unwrap();
    }

    /// From several clients at once. Every one must be admitted.
    fn post_each(&self, objects: &[Value], clients: usize, path: impl Fn(&Value) -> String + Sync) {
        std::thread::scope(|scope| {
            for part in objects.chunks(objects.len().div_ceil(clients).max(1)) {
                scope.spawn(|| {
                    part.iter().for_each(|each| drop(self.post(&path(each), each.clone())))
                });
            }
        });
    }

    pub fn create_all(&self, path: &str, objects: &[Value]) {
        self.post_each(objects, 16, |_| path.into());
    }

    /// Each in its own namespace.
    pub fn post_all(&self, pods: &[Value]) {
        self.post_each(pods, 6, |pod| {
            format!(
                "/api/v1/namespaces/{}/pods",
                pod["metadata"]["namespace"].as_str().unwrap_or("default")
            )
        });
    }

    #[track_caller]
    pub fn wait_until_all_are_bound(&self) {
        until_none_are_left("unbound pods", || {
            self.items("/api/v1/pods?fieldSelector=spec.nodeName%3D").len()
        });
    }

    pub fn push(&self, component: Vec<u8>) -> String {
        fs::write(self.path("pushed.wasm"), component).unwrap();
        self.shell("berth plugin push pushed.wasm").ok().trim().replace("sha256:", "")
    }

    pub fn pod(&self, name: &str) -> Value {
        self.get(&format!("{PODS}/{name}"))
    }

    #[track_caller]
    pub fn node_of(&self, pod: &str) -> String {
        eventually(&format!("{pod} to be bound"), || !self.pod(pod)["spec"]["nodeName"].is_null());
        self.pod(pod)["spec"]["nodeName"].as_str().unwrap().to_owned()
    }

    /// Waits until the pod's condition has these words, and returns its reason.
    #[track_caller]
    pub fn waits(&self, pod: &str, words: &str) -> String {
        let condition = || self.pod(pod)["status"]["conditions"][0].clone();
        eventually(&format!("{pod} to say {words:?}"), || {
            condition()["message"].as_str().is_some_and(|m| m.contains(words))
        });
        assert_eq!(self.pod(pod)["spec"]["nodeName"], Value::Null);
        condition()["reason"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn wait_for_task(&self, name: &str, field: &str, value: impl Into<Value>) -> Value {
        let (path, value) = (format!("{TASKS}/{name}"), value.into());
        eventually(&format!("{name} to have {field} {value}"), || {
            self.get(&path)["status"][field] == value
        });
        self.get(&path)
    }

    /// The kinds and names of what Tasks have launched.
    pub fn launched(&self) -> String {
        let names = self
            .shell("kubectl get pods,services,configmaps,statefulsets -l berth.dev/task -o name")
            .ok();
        Vec::from_iter(names.lines()).join(" ")
    }

    /// Starts a replica under the chart's service account, and waits until it is ready.
    pub fn berth(&self, flags: &str) -> Replica {
        self.berth_by(BERTH, flags)
    }

    pub fn berth_by(&self, program: &str, flags: &str) -> Replica {
        let port = free_port();
        let line = format!(
            "{program} serve --kubeconfig=berth.kubeconfig --listen=127.0.0.1:{port} --lease-duration=4s --log-json {flags}"
        );
        let replica = Replica { process: self.spawn("berth.log", &line), port };
        eventually("berth to be ready", || replica.fetch("/readyz", "").0 == 200);
        replica
    }

    /// Without preemption, which would disturb a comparison.
    pub fn kube_scheduler(&self) -> Process {
        self.kube_scheduler_with(
            json!({"multiPoint": {"disabled": [{"name": "DefaultPreemption"}]}}),
        )
    }

    pub fn kube_scheduler_with(&self, plugins: Value) -> Process {
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": "peer.kubeconfig", "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": false},
            "profiles": [{"plugins": plugins}],
        });
        self.write("scheduler.json", config);
        let line = format!("kube-scheduler --config=scheduler.json --secure-port=0 {}", self.gates);
        self.spawn("kube-scheduler.log", &line)
    }

    /// It makes claims from templates, and clears those whose pods have ended.
    pub fn claim_controller(&self) -> Process {
        let line = format!(
            "kube-controller-manager --kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0
             --controllers=resourceclaim-controller --kube-api-qps=1000 {}",
            self.gates
        );
        self.spawn("controllers.log", &line)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for log in ["berth.log", "kubelet.log", "kube-scheduler.log", "driver.log"]
            .into_iter()
            .filter(|_| std::thread::panicking())
        {
            let text = self.read(log);
            eprintln!("{}", text.lines().rev().take(25).collect::<Vec<_>>().join("\n"));
        }
        if let Some(plane) = self.plane.take().filter(|_| !std::thread::panicking()) {
            plane.hand_on();
        }
    }
}

/// The administrator's line to the API server, which outlasts a restart.
#[derive(Clone)]
pub struct Caller {
    client: kube::Client,
    runtime: tokio::runtime::Handle,
}

impl Caller {
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, String> {
        let content =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request =
            http::Request::builder().method(method).uri(path).header("content-type", content);
        let request = request
            .body(if body.is_null() { Vec::new() } else { body.to_string().into() })
            .unwrap();
        self.runtime
            .block_on(self.client.request(request))
            .map_err(|error| format!("{method} {path}: {error}"))
    }
}

pub struct Replica {
    pub process: Process,
    pub port: u16,
}

impl Replica {
    /// The status is 0 if nothing answers.
    pub fn fetch(&self, path: &str, token: &str) -> (u16, String) {
        let request = plain_agent()
            .get(format!("http://127.0.0.1:{}{path}", self.port))
            .header("Authorization", format!("Bearer {token}"));
        request.call().map_or((0, String::new()), |mut r| {
            (r.status().as_u16(), r.body_mut().read_to_string().unwrap())
        })
    }

    pub fn metric(&self, series: &str) -> f64 {
        let (_, text) = self.fetch("/metrics", "");
        text.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).unwrap_or(0.0)
    }

    pub fn stop(mut self) {
        self.process.signal(rustix::process::Signal::TERM);
        assert!(self.process.0.wait().unwrap().success());
    }

    pub fn wait_to_lead(&self) {
        eventually("a replica to lead", || self.metric("berth_leader") == 1.0);
    }
}

pub fn cluster_node(name: &str, cpu: u32) -> Value {
    let amounts = json!({"cpu": cpu, "memory": "64Gi", "pods": 110});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": amounts, "allocatable": amounts},
    })
}

pub fn berth_pod(name: &str, cpu: u32) -> Value {
    let container = json!({"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu}}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"schedulerName": "berth", "containers": [container]}})
}

/// Asks for GPUs by annotation, and is prepared as the webhook would prepare it.
pub fn with_share(pod: Value, amount: &str) -> Value {
    let source =
        json!({"fieldRef": {"fieldPath": "metadata.annotations['berth.dev/gpu-indices']"}});
    let mut pod = pod.annotated("berth.dev/gpus", amount);
    for list in ["initContainers", "containers"] {
        for container in
            pod["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
        {
            container["env"] = json!([{"name": "NVIDIA_VISIBLE_DEVICES", "valueFrom": source}]);
        }
    }
    pod
}

/// An admission policy that turns away the requests for which the expression is false.
pub fn forbid(cluster: &Cluster, operation: &str, resources: &[&str], allowed: &str) {
    let (version, metadata) = ("admissionregistration.k8s.io/v1", json!({"name": "frozen"}));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": resources});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": allowed}]});
    let binding = json!({"policyName": "frozen", "validationActions": ["Deny"]});
    cluster.apply(&[
        json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": spec}),
        json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata, "spec": binding}),
    ]);
}
