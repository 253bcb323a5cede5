//! A Task from a file, flags and defaults. Flags go before the file, and that before the defaults.

mod pod;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use berth_objects::json::given;
use berth_objects::{API_VERSION, Kind, TIME_LIMIT_ANNOTATION, decode};
use berth_policy_kinds::usage::WORKLOAD_LABEL;
use berth_task_kinds::task::{SentFolder, Spec, plain_name, task_name};
use berth_tasks::check_submission;
use berth_tasks::history::{ALIASES_ANNOTATION, NOTIFY_ANNOTATION, OWNERS_KEY};
use serde::Serialize;
use serde_json::{Value, json};

pub(super) use self::pod::command_of;
use crate::cli::Job;

const USUAL_IDLE_SECONDS: u64 = 3600;
/// Keeps an interactive Task's pods running, and ends at once when they are told to.
const HOLD: [&str; 3] = ["sh", "-c", "trap 'exit 0' TERM; while :; do sleep 3600 & wait; done"];

const SPEC: &[&str] = &["spec"];
const LABELS: &[&str] = &["metadata", "labels"];
const ANNOTATIONS: &[&str] = &["metadata", "annotations"];
const POD_METADATA: &[&str] = &["spec", "template", "metadata"];
const POD: &[&str] = &["spec", "template", "spec"];
const CONTAINER: &[&str] = &["spec", "template", "spec", "containers", FIRST];
/// In a path, the first item of a list.
const FIRST: &str = "[0]";

/// What a draft depends on besides the job's flags.
pub(super) struct Setting {
    pub is_for_cluster: bool,
    /// Its pods only wait, and the command runs in one of them with the user's input.
    pub is_interactive: bool,
    /// It is there for somebody to work in, and so ends when it is idle.
    pub is_attended: bool,
    pub folder: Option<SentFolder>,
}

pub(super) struct Draft {
    task: Value,
    is_from_file: bool,
    overwrites: bool,
}

fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {} as text", path.display()))
}

fn listed(words: &[String]) -> Option<String> {
    (!words.is_empty()).then(|| words.join(","))
}

impl Draft {
    pub fn new(from_file: Option<Value>, namespace: &str) -> Self {
        let is_from_file = from_file.is_some();
        let task = from_file.unwrap_or(json!({"apiVersion": API_VERSION, "kind": Kind::Task.name(), "metadata": {"namespace": namespace}}));
        Self { task, is_from_file, overwrites: true }
    }

    pub fn finish(mut self, flags: &Job, defaults: &Job, setting: &Setting) -> Result<Value> {
        self.set(SPEC, &["folder"], &setting.folder)?;
        self.take(flags)?;
        if setting.is_interactive {
            self.hold(flags)?;
        }
        self.overwrites = false;
        self.take(defaults)?;
        self.set(SPEC, &["idleSeconds"], setting.is_attended.then_some(USUAL_IDLE_SECONDS))?;
        if let Some(spec) = self.task["spec"].as_object_mut() {
            spec.retain(|field, value| field != "idleSeconds" || *value != 0);
        }
        self.complete_slices()?;
        ensure!(
            !setting.is_attended || self.task["spec"]["array"].is_null(),
            "an array has no one rank to work in; use `berth exec` or `berth port-forward` on an element"
        );
        let stem = flags
            .name
            .clone()
            .or(given(&self.task["metadata"]["generateName"]))
            .or(defaults.name.clone());
        let random = format!(
            "{}-{:.6}",
            stem.as_deref().unwrap_or("run").trim_end_matches('-'),
            uuid::Uuid::new_v4().to_string()
        );
        let name = self.place(&["metadata"], &["name"])?;
        let id = given(name);
        *name = task_name(id.as_deref().unwrap_or(&random)).into();
        let changed =
            [id.filter(|id| task_name(id) != *id), stem.filter(|name| plain_name(name) != *name)];
        self.set(
            ANNOTATIONS,
            &[ALIASES_ANNOTATION],
            changed.into_iter().flatten().reduce(|id, name| format!("{id}\n{name}")),
        )?;
        self.set(&["metadata"], &["namespace"], Some(berth_objects::DEFAULT_NAMESPACE))?;
        self.set(SPEC, &["user"], std::env::var("USER").ok())?;
        self.set(SPEC, &["framework"], (!self.is_from_file).then_some("PyTorch"))?;
        if let Some(spec) = self.place(SPEC, &[])?.as_object_mut() {
            spec.retain(|field, value| field != "framework" || value != "None");
        }
        if self.task["spec"]["replicas"] != 0
            && !(self.is_from_file && self.task["spec"]["template"].is_null())
        {
            self.complete_container(setting.is_for_cluster)?;
        }
        let task = check_submission(&self.task, None)?;
        if self.task["spec"]["parameters"].as_object().is_some_and(|all| !all.is_empty()) {
            task.check_parameters_arrive()?;
        }
        Ok(self.task)
    }

    fn complete_container(&mut self, is_for_cluster: bool) -> Result<()> {
        self.set(CONTAINER, &["name"], Some("main"))?;
        let uses_catalogue =
            decode::<Spec>(&self.task["spec"]).is_ok_and(|spec| spec.uses_catalogue());
        let (has_entrypoint, own) =
            (!self.task["spec"]["entrypoint"].is_null(), self.place(CONTAINER, &[])?);
        if is_for_cluster {
            ensure!(uses_catalogue || !own["image"].is_null(), "give an image with --image");
            return Ok(());
        }
        let has_command = has_entrypoint || !own["command"].is_null() || !own["args"].is_null();
        ensure!(
            has_command || uses_catalogue,
            "give a command, as in `berth run -- python train.py`"
        );
        // A process here should find what the same command would in this shell.
        let runs_here = has_command && self.task["spec"]["folder"].is_null();
        self.set(CONTAINER, &["workingDir"], std::env::current_dir().ok().filter(|_| runs_here))?;
        std::env::var("PATH").into_iter().try_for_each(|path| self.add_variable("PATH", &path))
    }

    fn hold(&mut self, flags: &Job) -> Result<()> {
        let spec = &self.task["spec"];
        ensure!(spec["replicas"] != 0, "-i needs a rank to work in; set --workers to 1 or more");
        ensure!(
            flags.entrypoint.is_none() && spec["parameters"].is_null() && spec["slices"].is_null(),
            "-i runs its command as it is typed, so leave out --entrypoint, -p and --slices"
        );
        self.remove(CONTAINER, "args");
        self.remove(SPEC, "entrypoint");
        self.set(CONTAINER, &["command"], HOLD)
    }

    fn take_parents(&mut self, job: &Job) -> Result<()> {
        let has_some = ["after", "parents"].iter().any(|field| !self.task["spec"][field].is_null());
        if (job.after.is_empty() && job.after_any.is_empty()) || (has_some && !self.overwrites) {
            return Ok(());
        }
        self.remove(SPEC, "after");
        self.remove(SPEC, "parents");
        let name = |id: &String| task_name(id.strip_prefix("task/").unwrap_or(id));
        if let ([only], []) = (&job.after[..], &job.after_any[..]) {
            return self.set(SPEC, &["after"], name(only));
        }
        let on_success = job.after.iter().map(|id| json!({"name": name(id)}));
        let on_any_end =
            job.after_any.iter().map(|id| json!({"name": name(id), "until": "AnyEnd"}));
        self.set(SPEC, &["parents"], Value::from_iter(on_success.chain(on_any_end)))
    }

    fn take_array(&mut self, job: &Job) -> Result<()> {
        const ARRAY: &[&str] = &["spec", "array"];
        if self.overwrites || self.task["spec"]["array"].is_null() {
            if let Some(array) = &job.array {
                self.remove(ARRAY, "grid");
                self.set(ARRAY, &["indices"], &array.indices)?;
                self.set(ARRAY, &["parallelism"], array.parallelism)?;
                ensure!(
                    array.parallelism.zip(job.parallel).is_none(),
                    "give either % or --parallel: both say how many runs of --array go at once"
                );
            }
            for (name, _) in &job.grid {
                let lines = job.grid.iter().filter(|(other, _)| other == name);
                self.remove(ARRAY, "indices");
                self.set(
                    ARRAY,
                    &["grid", name],
                    Vec::from_iter(lines.flat_map(|(_, values)| values)),
                )?;
            }
        }
        if self.task["spec"]["array"].is_null() {
            ensure!(
                job.parallel.is_none() || !self.overwrites,
                "--parallel needs --array or --grid"
            );
            return Ok(());
        }
        self.set(ARRAY, &["parallelism"], job.parallel)
    }

    fn take_slices(&mut self, job: &Job) -> Result<()> {
        if let Some(slicing) = job.slices {
            self.set(SPEC, &["slices", "epochs"], slicing.epochs)?;
            self.set(SPEC, &["slices", "epochsEach"], slicing.epochs_each)?;
        }
        if self.task["spec"]["slices"].is_null() {
            let has_a_path = job.checkpoint_path.is_some() || job.summary_path.is_some();
            ensure!(
                !has_a_path || !self.overwrites,
                "--checkpoint-path and --summary-path need --slices"
            );
            return Ok(());
        }
        self.set(SPEC, &["slices", "checkpointPath"], &job.checkpoint_path)?;
        self.set(SPEC, &["slices", "summaryPath"], &job.summary_path)
    }

    fn complete_slices(&mut self) -> Result<()> {
        let slices = &self.task["spec"]["slices"];
        let checkpoints = slices["checkpointPath"].clone();
        ensure!(
            slices.is_null() || !checkpoints.is_null(),
            "each slice goes on from the last one's checkpoint; say where with --checkpoint-path"
        );
        self.set(SPEC, &["slices", "summaryPath"], checkpoints)
    }

    fn take(&mut self, job: &Job) -> Result<()> {
        self.set(&["metadata"], &["name"], job.run_id.as_ref())?;
        self.set(LABELS, &[WORKLOAD_LABEL], job.name.as_deref().map(plain_name))?;
        self.set(ANNOTATIONS, &[OWNERS_KEY], listed(&job.owners))?;
        self.set(ANNOTATIONS, &[NOTIFY_ANNOTATION], listed(&job.notify))?;
        self.set(
            ANNOTATIONS,
            &[TIME_LIMIT_ANNOTATION],
            job.time_limit.map(|seconds| format!("{seconds}s")),
        )?;
        if job.time_limit.is_some() && self.overwrites {
            self.remove(&[POD_METADATA, &["annotations"]].concat(), TIME_LIMIT_ANNOTATION);
        }
        self.take_parents(job)?;
        self.take_array(job)?;
        self.take_slices(job)?;
        let mut demands = [&job.privacy[..], &job.test_privacy].concat();
        for each in demands[job.privacy.len()..].iter_mut() {
            each["use"] = "Test".into();
        }
        job.parameter
            .iter()
            .try_for_each(|(name, value)| self.set(SPEC, &["parameters", name], value))?;
        for (field, value) in [
            ("privacy", json!(Some(demands).filter(|all| !all.is_empty()))),
            ("significance", json!(job.significance)),
            ("tops", json!(job.tops)),
            ("accelerator", json!(job.accelerator)),
            ("image", json!(job.image_name)),
            ("dataset", json!(job.dataset)),
            ("algorithm", json!(job.algorithm)),
            ("cluster", json!(job.cluster)),
            ("user", json!(job.user)),
            ("replicas", json!(job.workers)),
            ("minReplicas", json!(job.min_workers)),
            ("framework", json!(job.framework)),
            ("port", json!(job.port)),
            ("cleanPodPolicy", json!(job.clean_pod_policy)),
            ("manager", json!(job.manager)),
            ("sidecars", json!(Some(&job.sidecar).filter(|all| !all.is_empty()))),
            ("backoffLimit", json!(job.backoff_limit)),
            ("activeDeadlineSeconds", json!(job.deadline)),
            ("idleSeconds", json!(job.idle_timeout)),
            ("ttlSecondsAfterFinished", json!(job.ttl.map(|ms| ms.div_ceil(1000)))),
        ] {
            self.set(SPEC, &[field], value)?;
        }
        for path in &job.files {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            ensure!(
                job.files.iter().filter(|other| other.file_name() == path.file_name()).count() == 1,
                "two files are named {name}; --attach puts all in one folder, so rename one, or use --send-folder"
            );
            self.set(SPEC, &["files", &name], read_text(path)?)?;
        }
        job.label.iter().flatten().try_for_each(|(key, value)| self.set(LABELS, &[key], value))?;
        if self.task["spec"]["replicas"] == 0 {
            let has_work =
                !job.words.is_empty() || job.command.is_some() || job.entrypoint.is_some();
            ensure!(
                !(has_work && self.overwrites),
                "nothing would run it, as --workers counts the master too; set --workers to 1 or more"
            );
            return Ok(());
        }
        self.take_pod(job)?;
        self.take_command(job)?;
        self.take_resources(job)
    }

    fn remove(&mut self, holder: &[&str], field: &str) {
        let found = holder.iter().try_fold(&mut self.task, |json, step| {
            if *step == FIRST { json.get_mut(0) } else { json.get_mut(step) }
        });
        found.and_then(Value::as_object_mut).map(|fields| fields.remove(field));
    }

    /// Does nothing for a value that is absent.
    fn set(&mut self, holder: &[&str], path: &[&str], value: impl Serialize) -> Result<()> {
        let (overwrites, value) = (self.overwrites, json!(value));
        if !value.is_null() {
            let field = self.place(holder, path)?;
            if overwrites || field.is_null() {
                *field = value;
            }
        }
        Ok(())
    }

    /// Makes what is missing on the way.
    fn place(&mut self, holder: &[&str], path: &[&str]) -> Result<&mut Value> {
        let steps = [holder, path].concat();
        steps.iter().enumerate().try_fold(&mut self.task, |json, (at, step)| {
            if json.is_null() {
                *json = if *step == FIRST { json!([{}]) } else { json!({}) };
            }
            let next = match *step {
                FIRST => json.get_mut(0),
                field => {
                    json.as_object_mut().map(|fields| fields.entry(field).or_insert(Value::Null))
                }
            };
            next.with_context(|| {
                format!(
                    "{}: it has no place for {step}; check its indentation",
                    steps[..at].join(".")
                )
            })
        })
    }
}
