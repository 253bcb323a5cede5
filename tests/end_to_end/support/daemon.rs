use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::process::Child;

use berth_local::DataDir;
use berth_objects::Kind;
use berth_server::{Client, ObjectName};
use rustix::process::{Pid, Signal, kill_process};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use tempfile::TempDir;

use super::*;

/// Killed when it is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// `berth serve` in a folder of its own. Pods see that folder as `$TMPDIR`.
pub struct Daemon {
    pub folder: TempDir,
    pub client: Client,
    pub process: Child,
    pub flags: Vec<String>,
}

pub fn common_cache() -> PathBuf {
    let cache = common_data_dir().join("cache");
    DirBuilder::new().recursive(true).mode(0o700).create(&cache).unwrap();
    cache
}

fn serve(folder: &Path, flags: &[String]) -> (Child, Client) {
    let log =
        fs::File::options().append(true).create(true).open(folder.join("daemon.log")).unwrap();
    let mut command = Command::new(BERTH);
    command.args(["serve", "--cpus=4", "--memory=8Gi", "--gpus=4", "--node-name=here"]).args(flags);
    let process = command
        .arg("--data-dir")
        .arg(folder)
        .env("TMPDIR", folder)
        .env("SECRET", "1")
        .env("NO_PROXY", "*")
        .stderr(log)
        .spawn();
    let mut client = None;
    eventually("the daemon", || {
        client = DataDir::new(folder).unwrap().connect().ok();
        client.as_ref().is_some_and(|client| client.list(Kind::Node, None).is_ok())
    });
    (process.unwrap(), client.unwrap())
}

impl Daemon {
    pub fn start(flags: &[&str]) -> Self {
        let flags = Vec::from_iter(flags.iter().map(ToString::to_string));
        let (folder, cache) = (tempfile::tempdir().unwrap(), common_cache());
        symlink(cache, folder.path().join("cache")).unwrap();
        let (process, client) = serve(folder.path(), &flags);
        Self { folder, client, process, flags }
    }

    pub fn stop(&mut self, signal: Signal) {
        if self.process.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.process), signal).unwrap();
            self.process.wait().unwrap();
        }
    }

    pub fn restart(&mut self, signal: Signal) {
        self.stop(signal);
        (self.process, self.client) = serve(self.folder.path(), &self.flags);
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(BERTH);
        command.arg("--data-dir").arg(self.folder.path()).args(words.split(' '));
        command
    }

    pub fn berth(&self, words: &str) -> Ran {
        run(&mut self.command(words), "")
    }

    /// `berth run` with a line for a shell.
    pub fn run(&self, flags: &str, line: &str) -> Ran {
        run(self.command(&format!("run {flags}")).args(["--command", line]), "")
    }

    pub fn apply(&self, objects: &[Value]) -> Ran {
        run(&mut self.command("apply -f -"), &json!(objects).to_string())
    }

    pub fn get(&self, kind: Kind, name: &str) -> Value {
        self.client.get(&ObjectName::new(kind, "default", name)).unwrap()
    }

    pub fn pods(&self) -> Vec<Value> {
        self.client.list(Kind::Pod, None).unwrap()
    }

    /// Returns the pod once the field of its status has this value.
    #[track_caller]
    pub fn wait_for(&self, pod: &str, field: &str, value: impl Into<Value>) -> Value {
        let (pointer, value) = (format!("/status/{field}"), value.into());
        let what = format!("{pod} to have {field} {value}");
        eventually(&what, || self.get(Kind::Pod, pod).pointer(&pointer) == Some(&value));
        self.get(Kind::Pod, pod)
    }

    #[track_caller]
    pub fn wait_for_task(&self, name: &str, field: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        eventually(&format!("{name} to have {field} {value}"), || {
            self.get(Kind::Task, name)["status"][field] == value
        });
        self.get(Kind::Task, name)
    }

    /// What pods wrote to `$TMPDIR/NAME`, with spaces for line ends.
    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name))
            .unwrap_or_default()
            .trim()
            .replace('\n', " ")
    }

    #[track_caller]
    pub fn wait_for_file(&self, name: &str, text: &str) {
        eventually(&format!("{text:?} in {name}"), || self.file(name) == text);
    }

    /// The living processes of this daemon's pods and of their supervisors, with their command lines.
    pub fn pod_processes(&self) -> Vec<(Pid, String)> {
        let wanted = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_cwd(UpdateKind::Always)
            .with_cmd(UpdateKind::Always);
        let mut system = System::new();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        let pods = self.folder.path().join("pods");
        let ours = system.processes().values().filter(|process| {
            process
                .cwd()
                .into_iter()
                .chain(process.cmd().iter().map(Path::new))
                .any(|path| path.starts_with(&pods))
        });
        ours.map(|each| {
            (Pid::from_raw(each.pid().as_u32() as i32).unwrap(), format!("{:?}", each.cmd()))
        })
        .collect()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.stop(Signal::TERM);
        if std::thread::panicking() {
            eprintln!(
                "{}",
                fs::read_to_string(self.folder.path().join("daemon.log")).unwrap_or_default()
            );
        }
    }
}

/// A container that runs a shell script, in which `say WORD` adds a line to `$TMPDIR/said`.
pub fn shell(name: &str, script: &str) -> Value {
    let script = format!("say() {{ echo \"$*\" >> \"$TMPDIR/said\"; }}; {script}");
    json!({"name": name, "command": ["sh", "-c", script]})
}

pub fn shell_pod(name: &str, script: &str) -> Value {
    pod(name).with("spec.containers.0", shell("app", script))
}
