//! Random pods that between them set each field of the Pod Security Standards, to values on both
//! sides of each rule. They keep to the API server's validation, which would hide its verdict.

use super::harness::*;
use super::random::Random;

const DEFAULT_CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD
    NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";
const OTHER_CAPABILITIES: &str =
    "ALL BPF CAP_CHOWN IPC_LOCK NET_ADMIN NET_RAW SYS_ADMIN SYS_NICE SYS_PTRACE chown";
const SAFE_SYSCTLS: &str = "kernel.shm_rmid_forced net.ipv4.ip_local_port_range
    net.ipv4.ip_local_reserved_ports net.ipv4.ip_unprivileged_port_start net.ipv4.ping_group_range
    net.ipv4.tcp_fin_timeout net.ipv4.tcp_keepalive_intvl net.ipv4.tcp_keepalive_probes
    net.ipv4.tcp_keepalive_time net.ipv4.tcp_rmem net.ipv4.tcp_syncookies net.ipv4.tcp_wmem";
/// Later releases allow the first two.
const OTHER_SYSCTLS: &str = "net.ipv4.tcp_notsent_lowat net.ipv4.tcp_slow_start_after_idle
    kernel.msgmax net.core.somaxconn net/ipv4/tcp_syncookies";

pub struct RandomPod {
    random: Random,
    /// The chance in percent that any one field breaks the baseline level.
    baseline_risk: usize,
    /// The same for the rules that the restricted level adds.
    restricted_risk: usize,
}

impl RandomPod {
    pub fn new(seed: u64) -> Self {
        let random = Random::new(seed);
        let (baseline_risk, restricted_risk) =
            random.pick(&[(0, 0), (0, 3), (0, 15), (2, 0), (3, 3), (6, 0), (12, 12)]);
        Self { random, baseline_risk, restricted_risk }
    }

    fn breaks_baseline(&self) -> bool {
        self.random.chance(self.baseline_risk)
    }

    fn breaks_restricted(&self) -> bool {
        self.random.chance(self.restricted_risk)
    }

    fn word(&self, words: &'static str) -> &'static str {
        self.random.pick(&Vec::from_iter(words.split_whitespace()))
    }

    /// True if it breaks the baseline, and otherwise false or left out.
    fn switch(&self) -> Value {
        if self.breaks_baseline() {
            return true.into();
        }
        self.random.pick(&[Value::Null, false.into()])
    }

    pub fn pod(&self, name: &str) -> Value {
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}});
        let mut spec = json!({"hostNetwork": self.switch(), "volumes": self.volumes()});
        spec["os"] = self.random.pick(&[
            Value::Null,
            Value::Null,
            Value::Null,
            json!({"name": "linux"}),
            json!({"name": "windows"}),
        ]);
        let is_windows = spec["os"]["name"] == "windows";
        // A host process must share the host's network, and its pod can have no other containers.
        let is_host_process = spec["os"]["name"] != "linux" && self.breaks_baseline();
        if is_host_process {
            spec["hostNetwork"] = true.into();
        }
        if self.random.chance(10) {
            spec["nodeSelector"] = json!({"kubernetes.io/os": "windows"});
        }
        spec["securityContext"] = self.shared_context(is_windows, &Value::Null);
        if !is_windows {
            self.add_linux_fields(&mut spec);
        }

        let mut containers = vec![("containers", "app")];
        for optional in [("containers", "proxy"), ("initContainers", "setup")] {
            containers.extend(self.random.chance(35).then_some(optional));
        }
        let has_pod_host_process = is_host_process && self.random.chance(50);
        if has_pod_host_process {
            spec["securityContext"]["windowsOptions"] = json!({"hostProcess": true});
        }
        for (index, (list, name)) in containers.into_iter().enumerate() {
            let mut container = self.container(name, &spec);
            self.add_ports_and_handlers(&mut container, &spec, 8000 + index);
            if list == "initContainers" {
                // Only a sidecar may have probes and hooks.
                container["restartPolicy"] = "Always".into();
            }
            if is_host_process && !has_pod_host_process {
                container["securityContext"]["windowsOptions"] = json!({"hostProcess": true});
            }
            if !is_windows {
                self.annotate(&mut pod, &spec, &container);
            }
            if spec[list].is_null() {
                spec[list] = json!([]);
            }
            spec[list].as_array_mut().unwrap().push(container);
        }
        pod.with("spec", spec)
    }

    fn add_linux_fields(&self, spec: &mut Value) {
        spec["hostPID"] = self.switch();
        spec["hostIPC"] = self.switch();
        if ["hostNetwork", "hostPID", "hostIPC"].iter().any(|field| spec[field] == true) {
            return;
        }
        spec["hostUsers"] = self.random.pick(&[Value::Null, true.into(), false.into()]);
        let mut sysctls = vec![json!({"name": self.word(SAFE_SYSCTLS), "value": "1"})];
        if self.breaks_baseline() || self.breaks_baseline() {
            sysctls.push(json!({"name": self.word(OTHER_SYSCTLS), "value": "1"}));
        }
        spec["securityContext"]["sysctls"] = sysctls.into();
    }

    fn volumes(&self) -> Value {
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let allowed = [
            json!({}),
            json!({"configMap": {"name": "a"}}),
            json!({"csi": {"driver": "a.berth.test"}}),
            json!({"downwardAPI": {}}),
            json!({"emptyDir": {}}),
            json!({"ephemeral": {"volumeClaimTemplate": {"spec": claim}}}),
            json!({"image": {"reference": "weights"}}),
            json!({"persistentVolumeClaim": {"claimName": "a"}}),
            json!({"projected": {"sources": []}}),
            json!({"secret": {"secretName": "a"}}),
        ];
        let others = [
            json!({"awsElasticBlockStore": {"volumeID": "a"}}),
            json!({"cephfs": {"monitors": ["a.berth.test"]}}),
            json!({"fc": {"wwids": ["a"]}}),
            json!({"flexVolume": {"driver": "a"}}),
            json!({"gitRepo": {"repository": "a"}}),
            json!({"nfs": {"server": "a.berth.test", "path": "/"}}),
            json!({"rbd": {"monitors": ["a.berth.test"], "image": "a"}}),
        ];
        let mut volumes = Vec::new();
        for name in ["first", "second"] {
            let source = if self.breaks_baseline() {
                json!({"hostPath": {"path": "/data"}})
            } else if self.breaks_restricted() {
                self.random.pick(&others)
            } else {
                self.random.pick(&allowed)
            };
            volumes.push(source.with("name", name));
        }
        volumes.into()
    }

    fn profile(&self) -> Value {
        if self.breaks_baseline() {
            return json!({"type": "Unconfined"});
        }
        let local = json!({"type": "Localhost", "localhostProfile": "own"});
        self.random.pick(&[json!({"type": "RuntimeDefault"}), local])
    }

    /// The fields that both a pod and a container have. `of_pod` is null for the pod itself.
    fn shared_context(&self, is_windows: bool, of_pod: &Value) -> Value {
        // A pod may leave a requirement to its containers, and a container to its pod.
        let writes = |field: &str| {
            if of_pod.is_null() || !of_pod[field].is_null() {
                self.random.chance(50)
            } else {
                !self.breaks_restricted()
            }
        };
        let mut context = json!({});
        if writes("runAsNonRoot") {
            context["runAsNonRoot"] = (!self.breaks_restricted()).into();
        }
        if is_windows {
            return context;
        }
        if writes("seccompProfile") {
            context["seccompProfile"] = self.profile();
        }
        if self.random.chance(50) {
            context["runAsUser"] = if self.breaks_restricted() { 0 } else { 1000 }.into();
            context["runAsGroup"] = 0.into();
        }
        if self.random.chance(30) {
            context["appArmorProfile"] = self.profile();
        }
        if self.random.chance(40) {
            let types =
                ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"];
            let mut options = json!({"level": "s0:c1", "type": self.random.pick(&types)});
            if self.breaks_baseline() {
                options[self.word("type user role")] = "spc_t".into();
            }
            context["seLinuxOptions"] = options;
        }
        context
    }

    /// It has only the fields that an ephemeral container may have too.
    pub fn container(&self, name: &str, spec: &Value) -> Value {
        let is_windows = spec["os"]["name"] == "windows";
        let mut context = self.shared_context(is_windows, &spec["securityContext"]);
        if !is_windows {
            context["privileged"] = self.switch();
            context["capabilities"] = self.capabilities();
            context["allowPrivilegeEscalation"] =
                if context["privileged"] == true || self.breaks_restricted() {
                    self.random.pick(&[Value::Null, true.into()])
                } else {
                    false.into()
                };
            // Only a pod in a user namespace may ask for an unmasked /proc.
            let is_unmasked = spec["hostUsers"] == false && (0..3).any(|_| self.breaks_baseline());
            context["procMount"] = if is_unmasked {
                "Unmasked".into()
            } else {
                self.random.pick(&[Value::Null, "Default".into()])
            };
        }
        json!({"name": name, "image": "app", "securityContext": context})
    }

    fn capabilities(&self) -> Value {
        let mut add = Vec::from_iter(self.random.chance(30).then_some("NET_BIND_SERVICE"));
        if self.breaks_restricted() || self.breaks_restricted() {
            add.push(self.word(DEFAULT_CAPABILITIES));
        }
        if self.breaks_baseline() {
            add.push(self.word(OTHER_CAPABILITIES));
        }
        let drop = if self.breaks_restricted() {
            self.random.pick(&[Value::Null, json!(["all"]), json!(["NET_RAW"])])
        } else {
            self.random.pick(&[json!(["ALL"]), json!(["NET_RAW", "ALL"])])
        };
        json!({"add": add, "drop": drop})
    }

    fn add_ports_and_handlers(&self, container: &mut Value, spec: &Value, port: usize) {
        if self.random.chance(60) {
            let host_port = if self.breaks_baseline() {
                port.into()
            } else if spec["hostNetwork"] == true {
                Value::Null
            } else {
                self.random.pick(&[Value::Null, 0.into()])
            };
            container["ports"] = json!([{"containerPort": port, "hostPort": host_port}]);
        }
        let host = if self.breaks_baseline() { "other.berth.test" } else { "" };
        let handler = json!({self.word("httpGet tcpSocket"): {"port": port, "host": host}});
        match self.word("livenessProbe readinessProbe startupProbe postStart preStop") {
            hook @ ("postStart" | "preStop") => container["lifecycle"][hook] = handler,
            probe => container[probe] = handler,
        }
    }

    /// The old annotations must agree with the fields, so they are written only in place of those.
    fn annotate(&self, pod: &mut Value, spec: &Value, container: &Value) {
        let name = container["name"].as_str().unwrap();
        let lacks = |field: &str| {
            [spec, container].iter().all(|holder| holder["securityContext"][field].is_null())
        };
        let annotations = &mut pod["metadata"]["annotations"];
        if lacks("appArmorProfile") && self.random.chance(60) {
            let confined = self.random.pick(&["", "runtime/default", "localhost/own"]);
            let profile = if self.breaks_baseline() { "unconfined" } else { confined };
            annotations[format!("container.apparmor.security.beta.kubernetes.io/{name}")] =
                profile.into();
        }
        if lacks("seccompProfile") {
            annotations[format!("container.seccomp.security.alpha.kubernetes.io/{name}")] =
                self.word("unconfined runtime/default").into();
        }
    }
}
