mod browser;
mod daemon;
mod devices;
pub mod manifests;
mod receiver;
pub mod rules;
mod site;
mod terminal;

use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

pub use berth_server::Remote;
pub use browser::Browser;
pub use daemon::*;
pub use devices::*;
pub use receiver::Receiver;
pub use serde_json::{Value, json};
pub use site::Site;
pub use terminal::Terminal;

pub const BERTH: &str = env!("CARGO_BIN_EXE_berth");

/// Benchmarks and long drills use the release build, and servers that are set up as usual.
pub const IS_MEASURED: bool = !cfg!(debug_assertions);

/// Held by a test whose work must finish within berth's own time limit. No cluster starts meanwhile.
pub static NEEDS_THE_CORES: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Shared by all tests, so that each plugin is compiled once.
pub fn common_data_dir() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("data")
}

/// The path of a component built from `tests/plugins`.
pub fn test_plugin(name: &str) -> String {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let target_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugins");
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(
            "build --quiet --profile plugin --target wasm32-wasip2 -p adviser -p conformance -p misbehave -p probe -p rota"
                .split(' '),
        );
        assert!(cargo.arg("--target-dir").arg(&target_dir).status().unwrap().success());
        target_dir.join("wasm32-wasip2/plugin")
    });
    BUILT.join(format!("{name}.wasm")).display().to_string()
}

/// Below the range that the system hands out, so that no connection takes it before it is used.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 20) as u16 * 500;
    let mut ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::SeqCst));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub fn hash_of(path: &str) -> String {
    berth_sandbox::sha256_hex(&std::fs::read(path).unwrap())
}

/// The same plugin under another hash, by a custom section with this one letter as its name.
pub fn edition(plugin: &str, letter: u8) -> Vec<u8> {
    with_section(&std::fs::read(test_plugin(plugin)).unwrap(), letter)
}

pub fn with_section(component: &[u8], letter: u8) -> Vec<u8> {
    [component, &[0, 2, 1, letter]].concat()
}

/// Outside CI, a test that cannot run says so and passes. `tests/run.sh` counts these lines.
pub fn skip(why: &str) {
    let message = format!("SKIPPED {}: {why}\n", test_name());
    assert!(std::env::var_os("CI").is_none(), "{message}");
    // The test runner would hide what `eprintln!` prints.
    std::io::stderr().write_all(message.as_bytes()).unwrap();
}

pub fn has_programs(programs: &[&str]) -> bool {
    let folders: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect();
    let missing =
        programs.iter().find(|program| !folders.iter().any(|folder| folder.join(program).exists()));
    missing.inspect(|program| skip(&format!("{program} is not on PATH"))).is_none()
}

pub fn test_name() -> String {
    std::thread::current().name().unwrap_or_default().to_owned()
}

pub fn data_folder(folder: &str) -> Option<PathBuf> {
    let path = std::env::var_os("BERTH_TEST_DATA").map(|root| Path::new(&root).join(folder));
    path.filter(|path| path.is_dir())
}

/// The same, for a test that is skipped without it.
pub fn public_data(folder: &str) -> Option<PathBuf> {
    data_folder(folder).or_else(|| {
        skip(&format!("no {folder} folder"));
        None
    })
}

/// Copies each connection to the other, on threads of their own.
pub fn join(one: TcpStream, other: TcpStream) {
    for (from, to) in [(&one, &other), (&other, &one)] {
        let [mut from, mut to] = [from, to].map(|each| each.try_clone().unwrap());
        std::thread::spawn(move || {
            to.set_nodelay(true).and_then(|()| std::io::copy(&mut from, &mut to)).ok();
            to.shutdown(Shutdown::Write).ok();
        });
    }
}

/// `Debug` prints `stderr` before `stdout`, since `tests/run.sh` sums up a failure by its start.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stderr: String,
    pub stdout: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn error(self) -> String {
        assert_eq!(self.code, Some(1), "{self:?}");
        self.stderr
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

pub fn run(command: &mut Command, stdin: &str) -> Ran {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A command that fails early does not read it.
    child.stdin.take().unwrap().write_all(stdin.as_bytes()).ok();
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code(), stderr: text(&output.stderr), stdout: text(&output.stdout) }
}

pub fn berth(arguments: &[&str], stdin: &str) -> Ran {
    run(Command::new(BERTH).env("BERTH_DATA_DIR", common_data_dir()).args(arguments), stdin)
}

/// Runs `simulate` or `admit` on these objects, for JSON.
pub fn offline(command: &str, objects: &[Value], flags: &[&str]) -> Ran {
    berth(&[&[command, "-f", "-", "-o", "json"], flags].concat(), &json!(objects).to_string())
}

/// The records of a table's rows, each of which begins with `name,submit,duration,cpu_milli` and goes on with `columns`.
pub fn simulate_rows(objects: &[Value], columns: &str, rows: &[&str], flags: &[&str]) -> Value {
    let file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    std::fs::write(&file, json!(objects).to_string()).unwrap();
    let header = format!("memory_mib,num_gpu,name,submit,duration,cpu_milli,{columns}\n");
    let table = header + &String::from_iter(rows.iter().map(|row| format!("1,0,{row}\n")));
    let command = ["simulate", "-o=json", "-f=-", "-f", file.path().to_str().unwrap()];
    berth(&[&command, flags].concat(), &table).json()
}

pub fn node(name: &str, cpu: u32, gpus: u32) -> Value {
    berth_objects::machine_node(name, u64::from(cpu) * 1000, 64 << 30, gpus.into(), 110)
}

pub fn pod(name: &str) -> Value {
    let spec =
        json!({"restartPolicy": "Never", "containers": [{"name": "app", "command": ["true"]}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

/// `plugin` is a bundled plugin's name or a hash.
pub fn policy(name: &str, plugin: &str, settings: Value) -> Value {
    let plugin = json!({if plugin.len() >= 64 { "sha256" } else { "bundled" }: plugin});
    let spec = json!({"plugin": plugin, "settings": settings});
    json!({"apiVersion": "berth.dev/v1", "kind": "ClusterPolicy", "metadata": {"name": name}, "spec": spec})
}

/// With the namespace of its name.
pub fn tenant(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "berth.dev/v1", "kind": "Tenant", "metadata": {"name": name}, "spec": spec}).with("spec.namespaces", json!([name]))
}

pub fn team_policy(namespace: &str, name: &str, plugin: &str, settings: Value) -> Value {
    policy(name, plugin, settings).with("kind", "Policy").with("metadata.namespace", namespace)
}

pub fn in_gang(pod: Value, name: &str, size: usize) -> Value {
    pod.annotated("berth.dev/gang", name).annotated("berth.dev/gang-size", &size.to_string())
}

pub fn task(name: &str, replicas: u32, container: Value) -> Value {
    let spec = json!({"replicas": replicas, "template": {"spec": {"containers": [container]}}});
    json!({"apiVersion": "berth.dev/v1", "kind": "Task", "metadata": {"name": name}, "spec": spec})
}

pub fn manager_template(name: &str, pod: Value) -> Value {
    json!({"apiVersion": "berth.dev/v1", "kind": "ManagerTemplate", "metadata": {"name": name}, "spec": {"template": {"spec": pod}}})
}

/// Each phase that a Task or a record has been in, with its reason.
pub fn phases(object: &Value) -> String {
    let each = object["status"]["phases"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|each| format!("{}/{}", each["phase"], each["reason"]));
    Vec::from_iter(each).join(" ").replace('"', "")
}

pub trait Edit: Sized {
    /// `path` is dotted, with numbers for items of lists.
    fn with(self, path: &str, value: impl Into<Value>) -> Self;
    fn annotated(self, key: &str, value: &str) -> Self;
}

impl Edit for Value {
    fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('.').fold(&mut self, |json, step| match step.parse::<usize>() {
            Ok(index) => &mut json[index],
            Err(_) => &mut json[step],
        }) = value.into();
        self
    }

    fn annotated(mut self, key: &str, value: &str) -> Self {
        self["metadata"]["annotations"][key] = value.into();
        self
    }
}

/// One field of each item of a list.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item.pointer(&format!("/{field}")).cloned())
        .collect()
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(90), "gave up waiting for {what}");
        // Asking often through a long wait would take the cores from what is waited for.
        let pause = began.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_millis(20), Duration::from_millis(200)));
    }
}

/// For a large batch of work, which may take any time on a busy machine as long as it advances. It
/// fails when the count reaches no new low for as long as `eventually` waits.
#[track_caller]
pub fn until_none_are_left(what: &str, mut count_left: impl FnMut() -> usize) {
    let mut left = count_left();
    while left > 0 {
        let before = left;
        eventually(&format!("fewer than {before} {what}"), || {
            // A count lists many objects, which would otherwise slow the work that it waits for.
            std::thread::sleep(Duration::from_millis(500));
            left = count_left();
            left < before
        });
    }
}

pub fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

pub fn config_map_fact(name: &str) -> Value {
    json!([{"name": name, "configMap": {"namespace": "default", "name": name}}])
}

pub fn own_kind(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "berth.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// With the blocks `jan` and `feb`.
pub fn budget(epsilon: &str) -> Value {
    let blocks =
        ["jan", "feb"].map(|name| json!({"name": name, "epsilon": epsilon, "delta": "1e-5"}));
    own_kind("PrivacyBudget", "reviews", json!({"blocks": blocks}))
}

pub fn demand(block: &str, epsilon: &str) -> Value {
    json!({"budget": "reviews", "block": block, "epsilon": epsilon, "delta": "1e-6"})
}

/// It uses no proxy, and takes any status as an answer.
pub fn plain_agent() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into()
}
