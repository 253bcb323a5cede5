//! A pod's JSON, resolved into the commands to run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use berth_objects::{
    ContainerRole, FieldError, GPU_RESOURCE, PodView, RestartPolicy, TERMINATION_LOG_VARIABLE,
    WORK_FOLDER_VARIABLE, decode,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::PodFolder;
use super::environment::{self, Environment, Sources, expand};

/// Of containers, and of volumes, each of which adds a variable to every container.
const MAX_PARTS: usize = 64;
const DEFAULT_GRACE_SECONDS: u64 = 30;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RunPlan {
    pub uid: String,
    pub restart_policy: RestartPolicy,
    pub grace_seconds: u64,
    pub deadline_seconds: Option<u64>,
    pub empty_dirs: Vec<String>,
    /// To make if they are missing.
    pub host_folders: Vec<PathBuf>,
    /// Init containers and sidecars in their order, then app containers.
    pub containers: Vec<ContainerPlan>,
    /// What the pod asks for that processes cannot give.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ContainerPlan {
    pub name: String,
    pub role: ContainerRole,
    pub command: Vec<String>,
    pub environment: Environment,
    pub working_dir: PathBuf,
    pub startup_probe: Option<Probe>,
    pub pre_stop: Option<Vec<String>>,
    /// Whether the end of its log is its message, if it fails and leaves none.
    pub falls_back_to_log: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Probe {
    pub exec: Exec,
    pub initial_delay_seconds: u32,
    pub period_seconds: u32,
    pub timeout_seconds: u32,
    pub failure_threshold: u32,
}

impl Default for Probe {
    fn default() -> Self {
        Self {
            exec: Exec::default(),
            initial_delay_seconds: 0,
            period_seconds: 10,
            timeout_seconds: 1,
            failure_threshold: 3,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Exec {
    pub command: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    volumes: Vec<Volume>,
    termination_grace_period_seconds: Option<u64>,
    active_deadline_seconds: Option<u64>,
    security_context: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    command: Vec<String>,
    args: Vec<String>,
    working_dir: PathBuf,
    env: Vec<environment::Variable>,
    env_from: Vec<BTreeMap<String, Value>>,
    startup_probe: Option<Probe>,
    liveness_probe: Option<Value>,
    readiness_probe: Option<Value>,
    lifecycle: Lifecycle,
    termination_message_policy: String,
    security_context: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Lifecycle {
    pre_stop: Option<Handler>,
    post_start: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Handler {
    exec: Exec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: String,
    host_path: Option<HostPath>,
    #[serde(flatten)]
    other_sources: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct HostPath {
    path: String,
    r#type: Option<String>,
}

impl RunPlan {
    /// `pod` carries its uid, and its node and GPUs once it has them. `gpus` are as CUDA names them.
    pub fn new(
        pod: &Value,
        gpus: &[&str],
        node: &Value,
        folder: &PodFolder,
    ) -> Result<Self, FieldError> {
        let view = PodView::parse(pod)?;
        let spec: Spec = decode(&pod["spec"]).map_err(|error| error.under("spec"))?;
        if view.containers().count().max(spec.volumes.len()) > MAX_PARTS {
            return Err(FieldError::new(
                "spec",
                format!("local mode takes up to {MAX_PARTS} containers and volumes"),
            ));
        }
        let names_a_user =
            |context: &Value| !context["runAsUser"].is_null() || context["runAsNonRoot"] == true;
        let sets_user = names_a_user(&spec.security_context)
            || spec.containers.iter().any(|each| names_a_user(&each.security_context));
        let mut plan = Self {
            uid: view.metadata.uid.clone(),
            restart_policy: view.spec.restart_policy,
            grace_seconds: spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS),
            deadline_seconds: spec.active_deadline_seconds,
            empty_dirs: Vec::new(),
            host_folders: Vec::new(),
            containers: Vec::new(),
            warnings: Vec::from_iter(sets_user.then(|| {
                "local mode runs every process as you, and ignores runAsUser and runAsNonRoot"
                    .into()
            })),
        };
        let mut shared = environment::inherited();
        shared.insert("HOSTNAME".into(), view.metadata.name.clone());
        shared.insert(WORK_FOLDER_VARIABLE.into(), folder.work().display().to_string());
        for volume in spec.volumes {
            let variable = format!("BERTH_VOLUME_{}", volume.name.to_uppercase().replace('-', "_"));
            shared.extend(plan.add_volume(volume, folder).map(|path| (variable, path)));
        }
        let written = spec.init_containers.into_iter().chain(spec.containers);
        for ((container, written), gpus) in
            view.containers().zip(written).zip(share_gpus(&view, gpus))
        {
            let sources = Sources { pod, view: &view, node, container: container.1 };
            let added = plan.add_container(container.0, written, &sources, &shared, &gpus, folder);
            added.map_err(|error| {
                FieldError::new(format!("container {}", container.1.name), error.to_string())
            })?;
        }
        Ok(plan)
    }

    /// Returns its path, if it has one.
    fn add_volume(&mut self, volume: Volume, folder: &PodFolder) -> Option<String> {
        let Volume { name, host_path, other_sources } = volume;
        if let Some(HostPath { path, r#type }) = host_path {
            self.host_folders.extend(
                (r#type.as_deref() == Some("DirectoryOrCreate")).then(|| path.clone().into()),
            );
            return Some(path);
        }
        if let Some(source) = other_sources.keys().find(|source| *source != "emptyDir") {
            self.warnings.push(format!("volume {name}: local mode has no {source} volumes"));
            return None;
        }
        let path = folder.volume(&name).display().to_string();
        self.empty_dirs.push(name);
        Some(path)
    }

    fn add_container(
        &mut self,
        role: ContainerRole,
        written: Container,
        sources: &Sources,
        shared: &Environment,
        gpus: &[&str],
        folder: &PodFolder,
    ) -> Result<(), FieldError> {
        let name = sources.container.name.clone();
        let is_needed = |source: &Value| source.is_object() && source["optional"] != true;
        if written.env_from.iter().flat_map(BTreeMap::values).any(is_needed) {
            return Err(FieldError::new("envFrom", environment::NO_CONFIG_MAPS));
        }
        let mut shared = shared.clone();
        shared.insert(
            TERMINATION_LOG_VARIABLE.into(),
            folder.termination_log(&name).display().to_string(),
        );
        let environment = environment::resolve(&shared, &written.env, gpus, sources)?;
        let words = written.command.iter().chain(&written.args);
        let command = environment::bounded(words.map(|word| expand(word, &environment)))?;
        if command.is_empty() {
            return Err(FieldError::new("command", "is required, since local mode runs no images"));
        }
        let Lifecycle { pre_stop, post_start } = written.lifecycle;
        let pre_stop = pre_stop.map(|handler| handler.exec.command);
        let probe = written.startup_probe;
        for (what, is_skipped) in [
            ("livenessProbe", written.liveness_probe.is_some()),
            ("readinessProbe", written.readiness_probe.is_some()),
            ("postStart", post_start.is_some()),
            (
                "a startupProbe without exec",
                probe.as_ref().is_some_and(|p| p.exec.command.is_empty()),
            ),
            ("a preStop without exec", pre_stop.as_ref().is_some_and(Vec::is_empty)),
        ] {
            self.warnings
                .extend(is_skipped.then(|| format!("container {name}: local mode skips {what}")));
        }
        self.containers.push(ContainerPlan {
            name,
            role,
            command,
            environment,
            working_dir: folder.work().join(written.working_dir),
            startup_probe: probe.filter(|probe| !probe.exec.command.is_empty()),
            pre_stop: pre_stop.filter(|command| !command.is_empty()),
            falls_back_to_log: written.termination_message_policy == "FallbackToLogsOnError",
        });
        Ok(())
    }
}

/// Each container's devices. GPUs asked for by annotation belong to the whole pod; whole ones go to
/// the containers that request them, and an init container hands its own on.
fn share_gpus<'a>(view: &PodView, gpus: &[&'a str]) -> Vec<Vec<&'a str>> {
    if view.requests().get(GPU_RESOURCE) == 0 {
        return view.containers().map(|_| gpus.to_vec()).collect();
    }
    let mut taken: usize = 0;
    let share = view.containers().map(|(role, container)| {
        let requests = container.resources.effective_requests();
        let count = requests.get(GPU_RESOURCE).map_or(0, |count| count.units() as usize);
        let own = gpus.iter().copied().skip(taken).take(count).collect();
        taken = taken.saturating_add(if role == ContainerRole::Init { 0 } else { count });
        own
    });
    share.collect()
}
