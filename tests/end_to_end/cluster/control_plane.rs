//! etcd and kube-apiserver with the chart installed.
//!
//! Starting them costs more than most tests do, so a test that ends hands its control plane on.
//! It is first put back as it was by writing to etcd itself, which no finalizer or webhook can stop.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::harness::{ACCOUNT, ADMIN};
use crate::support::*;

/// The API server remembers these for a while after they have gone.
const REMEMBERED: [&str; 5] = [
    "apiextensions.k8s.io/",
    "limitranges/",
    "resourcequotas/",
    "validatingadmissionpolicies/",
    "validatingadmissionpolicybindings/",
];
/// The API server keeps these up to date by itself.
const ITS_OWN: [&str; 5] =
    ["masterleases/", "leases/kube-system/", "ranges/", "flowschemas/", "apiregistration.k8s.io/"];

static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

/// Each key's value, in base64.
type Contents = BTreeMap<String, String>;

pub struct ControlPlane {
    /// Ends the others if the tests end while this is idle, since no destructor runs then.
    _reaper: Option<Process>,
    pub api_server: Option<Process>,
    etcd: Process,
    pub port: u16,
    etcd_url: String,
    folder: TempDir,
    /// With no controller manager, nothing makes the service accounts that pods would wait for.
    has_controllers: bool,
    /// `None` for one that is not to be used again.
    when_new: Option<Contents>,
}

pub fn spawn_in(folder: &Path, log: &str, line: &str) -> Process {
    let mut words = line.split_whitespace();
    let log = File::options().append(true).create(true).open(folder.join(log)).unwrap();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(folder).env("NO_PROXY", "*");
    command.env("BERTH_DATA_DIR", folder.join("data"));
    if !IS_MEASURED {
        // Go's programs spend much of their time collecting garbage.
        command.env("GOGC", "400");
    }
    command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
    Process(command.spawn().unwrap())
}

impl ControlPlane {
    pub fn take_idle() -> Option<Self> {
        let own = IDLE.lock().pop()?;
        File::create(own.path("audit.log")).unwrap();
        Some(own)
    }

    /// Without its API server.
    pub fn new(has_controllers: bool) -> Self {
        // In memory, etcd's writes wait for no disk.
        let in_memory = (!IS_MEASURED).then(|| tempfile::tempdir_in("/dev/shm").ok()).flatten();
        let folder = in_memory.unwrap_or_else(|| tempfile::tempdir().unwrap());
        let [etcd_url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let etcd = spawn_in(
            folder.path(),
            "etcd.log",
            &format!(
                "etcd --listen-client-urls={etcd_url} --advertise-client-urls={etcd_url} --listen-peer-urls={peer_url}
                 --initial-advertise-peer-urls={peer_url} --initial-cluster=default={peer_url}"
            ),
        );
        let mut key = Command::new("openssl");
        run(key.args(["genrsa", "-out", "accounts.key", "2048"]).current_dir(&folder), "").ok();
        let tokens = format!(
            "{ADMIN},admin,1,system:masters\npeer,peer,2,system:masters\nnobody,nobody,3\n"
        );
        fs::write(folder.path().join("tokens.csv"), tokens).unwrap();
        let audited = json!([{"level": "Metadata", "users": [ACCOUNT]}]);
        let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": audited});
        fs::write(folder.path().join("audit.json"), audit.to_string()).unwrap();
        Self {
            _reaper: None,
            api_server: None,
            etcd,
            port: free_port(),
            etcd_url,
            folder,
            has_controllers,
            when_new: None,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn restart_api_server(&mut self, flags: &str) {
        (self._reaper, self.api_server, self.when_new) = (None, None, None);
        let disabled =
            if self.has_controllers { "" } else { ",ServiceAccount,StorageObjectInUseProtection" };
        self.api_server = Some(spawn_in(
            self.folder.path(),
            "api-server.log",
            &format!(
                "kube-apiserver --etcd-servers={} --secure-port={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
                 --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC --endpoint-reconciler-type=none
                 --service-account-issuer=https://berth.test --service-account-key-file=accounts.key
                 --service-account-signing-key-file=accounts.key --service-cluster-ip-range=192.0.2.128/25
                 --kubelet-preferred-address-types=InternalIP --enable-aggregator-routing --allow-privileged
                 --audit-policy-file=audit.json --audit-log-path=audit.log
                 --disable-admission-plugins=TaintNodesByCondition{disabled} {flags}",
                self.etcd_url, self.port
            ),
        ));
    }

    /// Notes what it holds now, as the state for each later test to start from.
    pub fn make_reusable(&mut self) {
        // The API server goes on writing to a CRD until it serves it.
        eventually("the CRDs to settle", || {
            let (earlier, now) = (self.when_new.take(), self.contents().unwrap());
            let is_settled = earlier.as_ref() == Some(&now);
            self.when_new = Some(now);
            is_settled
        });
        let ids =
            [&self.etcd, self.api_server.as_ref().unwrap()].map(|each| each.0.id().to_string());
        let mut reaper = Command::new("sh");
        reaper.args(["-c", r#"read -r _; kill -9 "$1" "$2"; rm -rf "$3""#, "reaper"]);
        reaper.args(ids).arg(self.folder.path());
        reaper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        self._reaper = Some(Process(reaper.spawn().unwrap()));
    }

    /// Leaves it for the next test, if all that this test did can be undone.
    pub fn hand_on(self) {
        let Some(when_new) = &self.when_new else { return };
        // A write that berth sent before it was stopped may land during the first round.
        loop {
            let Some(now) = self.contents() else { return };
            let all_keys = now.keys().chain(when_new.keys());
            let changed =
                Vec::from_iter(all_keys.filter(|key| now.get(*key) != when_new.get(*key)));
            if changed.iter().any(|key| REMEMBERED.iter().any(|start| key.starts_with(start))) {
                return;
            }
            if changed.is_empty() {
                break;
            }
            let undo = |key: &&String| {
                let encoded = STANDARD.encode(format!("/registry/{key}"));
                match when_new.get(*key) {
                    Some(value) => json!({"request_put": {"key": encoded, "value": value}}),
                    None => json!({"request_delete_range": {"key": encoded}}),
                }
            };
            let distinct = Vec::from_iter(std::collections::BTreeSet::from_iter(changed));
            for part in distinct.chunks(100) {
                self.call_etcd("txn", json!({"success": Value::from_iter(part.iter().map(undo))}))
                    .unwrap();
            }
        }
        IDLE.lock().push(self);
    }

    /// By the key, without `/registry/`. `None` if there is more than etcd sends in one answer.
    fn contents(&self) -> Option<Contents> {
        // '0' is the character after '/'.
        let [first, end] = ["/registry/", "/registry0"].map(|key| STANDARD.encode(key));
        let found = self.call_etcd("range", json!({"key": first, "range_end": end}))?;
        let entries = found["kvs"].as_array().unwrap().iter().map(|entry| {
            let key = String::from_utf8(STANDARD.decode(entry["key"].as_str().unwrap()).unwrap());
            (
                key.unwrap().replacen("/registry/", "", 1),
                entry["value"].as_str().unwrap().to_owned(),
            )
        });
        Some(
            entries
                .filter(|(key, _)| !ITS_OWN.iter().any(|start| key.starts_with(start)))
                .collect(),
        )
    }

    fn call_etcd(&self, method: &str, body: Value) -> Option<Value> {
        let url = format!("{}/v3/kv/{method}", self.etcd_url);
        let mut response = plain_agent().post(url).send(body.to_string()).unwrap();
        let text = response.body_mut().with_config().limit(u64::MAX).read_to_string().unwrap();
        if text.contains("message larger than max") {
            return None;
        }
        assert_eq!(response.status(), 200, "{text}");
        Some(serde_json::from_str(&text).unwrap())
    }
}
