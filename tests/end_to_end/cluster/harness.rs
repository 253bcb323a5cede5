use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use kube::config::{KubeConfigOptions, Kubeconfig};
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub use crate::support::*;

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const TASKS: &str = "/apis/berth.dev/v1/namespaces/default/tasks";
pub const NODES: &str = "/api/v1/nodes";
pub const ACCOUNT: &str = "system:serviceaccount:berth-system:berth";
/// In system:masters, as is `peer`, which is kube-scheduler's. `nobody` has no rights.
pub const ADMIN: &str = "admin-token";

pub struct Cluster {
    api_server: Option<Process>,
    _etcd: Process,
    pub port: u16,
    etcd_url: String,
    pub client: Option<kube::Client>,
    pub runtime: Runtime,
    pub folder: TempDir,
    /// With no controller manager, nothing makes the service accounts that pods would wait for.
    has_controllers: bool,
    /// For its next start.
    pub api_server_flags: &'static str,
}

fn spawn_in(folder: &TempDir, log: &str, line: &str) -> Process {
    let mut words = line.split_whitespace();
    let log = File::options().append(true).create(true).open(folder.path().join(log)).unwrap();
    let mut command = Command::new(words.next().unwrap());
    command
        .args(words)
        .current_dir(folder.path())
        .env("NO_PROXY", "*")
        .env("BERTH_DATA_DIR", folder.path().join("data"));
    Process(
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap(),
    )
}

impl Cluster {
    /// With the chart installed.
    pub fn start() -> Option<Self> {
        Self::start_with("", false)
    }

    pub fn start_with(chart_flags: &str, has_controllers: bool) -> Option<Self> {
        has_programs(&["etcd", "kube-apiserver", "kube-scheduler", "kubectl", "helm", "openssl"])
            .then_some(())?;
        let folder = tempfile::tempdir().unwrap();
        let [etcd_url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let etcd = spawn_in(
            &folder,
            "etcd.log",
            &format!(
                "etcd --listen-client-urls={etcd_url} --advertise-client-urls={etcd_url} --listen-peer-urls={peer_url}
                 --initial-advertise-peer-urls={peer_url} --initial-cluster=default={peer_url}"
            ),
        );
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let mut cluster = Self {
            api_server: None,
            _etcd: etcd,
            port: free_port(),
            etcd_url,
            client: None,
            runtime,
            folder,
            has_controllers,
            api_server_flags: "",
        };
        cluster.shell("openssl genrsa -out accounts.key 2048").ok();
        cluster.write(
            "tokens.csv",
            format!(
                "{ADMIN},admin,1,system:masters\npeer,peer,2,system:masters\nnobody,nobody,3\n"
            ),
        );
        let audited = json!([{"level": "Metadata", "users": [ACCOUNT]}]);
        cluster.write(
            "audit.json",
            json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": audited}),
        );
        cluster.write_kubeconfig("admin", ADMIN);
        cluster.write_kubeconfig("peer", "peer");
        cluster.restart_api_server();

        cluster.install_chart(chart_flags);
        Some(cluster)
    }

    pub fn install_chart(&self, flags: &str) {
        let chart = repository().join("deploy/chart");
        self.shell(&format!(
            "helm install berth {} -n berth-system --create-namespace {flags}",
            chart.display()
        ))
        .ok();
        self.write_kubeconfig(
            "berth",
            self.shell("kubectl create token berth -n berth-system").ok().trim(),
        );
    }

    pub fn restart_api_server(&mut self) {
        self.api_server = None;
        let disabled =
            if self.has_controllers { "" } else { ",ServiceAccount,StorageObjectInUseProtection" };
        self.api_server = Some(self.spawn(
            "api-server.log",
            &format!(
                "kube-apiserver --etcd-servers={} --secure-port={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
                 --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC --endpoint-reconciler-type=none
                 --service-account-issuer=https://berth.test --service-account-key-file=accounts.key
                 --service-account-signing-key-file=accounts.key --service-cluster-ip-range=192.0.2.128/25
                 --kubelet-preferred-address-types=InternalIP --enable-aggregator-routing
                 --audit-policy-file=audit.json --audit-log-path=audit.log
                 --disable-admission-plugins=TaintNodesByCondition{disabled} {}",
                self.etcd_url, self.port, self.api_server_flags
            ),
        ));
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
        self.api_server.as_ref().unwrap()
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
        let server = json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": self.path("certs/apiserver.crt")});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": user}}],
            "clusters": [{"name": "only", "cluster": server}],
            "users": [{"name": user, "user": {"token": token}}],
        });
        self.write(&format!("{user}.kubeconfig"), config);
    }

    pub fn spawn(&self, log: &str, line: &str) -> Process {
        spawn_in(&self.folder, log, line)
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
        eventually("every pod to be bound", || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            self.items("/api/v1/pods?fieldSelector=spec.nodeName%3D&resourceVersion=0").is_empty()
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
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": "peer.kubeconfig", "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": false},
            "profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": "DefaultPreemption"}]}}}],
        });
        self.write("scheduler.json", config);
        self.spawn("kube-scheduler.log", "kube-scheduler --config=scheduler.json --secure-port=0")
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for log in ["berth.log", "kubelet.log"].into_iter().filter(|_| std::thread::panicking()) {
            let text = self.read(log);
            eprintln!("{}", text.lines().rev().take(25).collect::<Vec<_>>().join("\n"));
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
