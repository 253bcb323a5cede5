//! A Task from a file, flags and defaults. Flags go before the file, and that before the defaults.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use berth_objects::json::{given, items, push};
use berth_objects::{API_VERSION, GPU_RESOURCE, GPUS_ANNOTATION, Kind, decode, literal};
use berth_policy_kinds::usage::WORKLOAD_LABEL;
use berth_task_kinds::task::{Spec, plain_name, task_name};
use berth_tasks::check_submission;
use berth_tasks::history::{ALIASES_ANNOTATION, NOTIFY_ANNOTATION, OWNERS_KEY};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::{Gpus, Job, Mount};

const SPEC: &[&str] = &["spec"];
const LABELS: &[&str] = &["metadata", "labels"];
const ANNOTATIONS: &[&str] = &["metadata", "annotations"];
const POD_METADATA: &[&str] = &["spec", "template", "metadata"];
const POD: &[&str] = &["spec", "template", "spec"];
const CONTAINER: &[&str] = &["spec", "template", "spec", "containers", FIRST];
/// In a path, the first item of a list.
const FIRST: &str = "[0]";

pub(super) struct Draft {
    task: Value,
    is_from_file: bool,
    overwrites: bool,
}

fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {} as text", path.display()))
}

impl Draft {
    pub fn new(from_file: Option<Value>, namespace: &str) -> Self {
        let is_from_file = from_file.is_some();
        let task = from_file.unwrap_or(json!({"apiVersion": API_VERSION, "kind": Kind::Task.name(), "metadata": {"namespace": namespace}}));
        Self { task, is_from_file, overwrites: true }
    }

    pub fn finish(mut self, flags: &Job, defaults: &Job, is_for_cluster: bool) -> Result<Value> {
        self.take(flags)?;
        self.overwrites = false;
        self.take(defaults)?;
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
            self.complete_container(is_for_cluster)?;
        }
        check_submission(&self.task, None)?;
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
        self.set(CONTAINER, &["workingDir"], std::env::current_dir().ok().filter(|_| has_command))?;
        std::env::var("PATH").into_iter().try_for_each(|path| self.add_variable("PATH", &path))
    }

    fn take(&mut self, job: &Job) -> Result<()> {
        self.set(&["metadata"], &["name"], job.run_id.as_ref())?;
        self.set(LABELS, &[WORKLOAD_LABEL], job.name.as_deref().map(plain_name))?;
        self.set(ANNOTATIONS, &[OWNERS_KEY], job.owners.as_ref())?;
        self.set(ANNOTATIONS, &[NOTIFY_ANNOTATION], job.notify.as_ref())?;
        let seconds = |ms: Option<u64>| ms.map(|ms| ms.div_ceil(1000));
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
            ("after", json!(job.after.as_deref().map(task_name))),
            ("sidecars", json!(Some(&job.sidecar).filter(|all| !all.is_empty()))),
            ("backoffLimit", json!(job.backoff_limit)),
            ("activeDeadlineSeconds", json!(seconds(job.deadline))),
            ("ttlSecondsAfterFinished", json!(seconds(job.ttl))),
        ] {
            self.set(SPEC, &[field], value)?;
        }
        for path in &job.files {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            ensure!(
                job.files.iter().filter(|other| other.file_name() == path.file_name()).count() == 1,
                "two files are named {name}"
            );
            self.set(SPEC, &["files", &name], read_text(path)?)?;
        }
        job.label.iter().flatten().try_for_each(|(key, value)| self.set(LABELS, &[key], value))?;
        if self.task["spec"]["replicas"] == 0 {
            let has_work =
                !job.words.is_empty() || job.command.is_some() || job.entrypoint.is_some();
            ensure!(
                !(has_work && self.overwrites),
                "nothing would run it, as --workers counts the master too"
            );
            return Ok(());
        }
        self.take_pod(job)?;
        self.take_command(job)?;
        self.take_resources(job)
    }

    fn take_pod(&mut self, job: &Job) -> Result<()> {
        job.label
            .iter()
            .flatten()
            .try_for_each(|(key, value)| self.set(POD_METADATA, &["labels", key], value))?;
        job.node_selector
            .iter()
            .flatten()
            .try_for_each(|(key, value)| self.set(POD, &["nodeSelector", key], value))?;
        self.set(POD, &["schedulerName"], job.scheduler_name.as_ref())?;
        for (field, value) in [
            (
                "image",
                &job.image
                    .clone()
                    .filter(|_| self.overwrites || self.task["spec"]["image"].is_null()),
            ),
            ("imagePullPolicy", &job.pull_policy),
            ("workingDir", &job.workdir),
        ] {
            self.set(CONTAINER, &[field], value)?;
        }
        job.env.iter().try_for_each(|(name, value)| self.add_variable(name, value))?;
        job.claim.iter().try_for_each(|each| {
            self.add_mount("claim", each, ("persistentVolumeClaim", "claimName"))
        })?;
        job.host_path.iter().try_for_each(|each| self.add_mount("host", each, ("hostPath", "path")))
    }

    fn take_command(&mut self, job: &Job) -> Result<()> {
        let container = &self.task["spec"]["template"]["spec"]["containers"][0];
        let has_one = [&container["command"], &container["args"], &self.task["spec"]["entrypoint"]]
            .iter()
            .any(|each| !each.is_null());
        let words = match &job.command {
            Some(line) => vec!["sh".into(), "-c".into(), literal(line)],
            // Only a word's $(NAME) is Kubernetes' to expand.
            None => Vec::from_iter(job.words.iter().map(|word| word.replace("$$", "$$$$"))),
        };
        if (has_one && !self.overwrites) || (words.is_empty() && job.entrypoint.is_none()) {
            return Ok(());
        }
        for (path, field) in [(CONTAINER, "command"), (CONTAINER, "args"), (SPEC, "entrypoint")] {
            self.remove(path, field);
        }
        self.set(SPEC, &["entrypoint"], job.entrypoint.as_deref().map(read_text).transpose()?)?;
        self.set(
            CONTAINER,
            &[if job.entrypoint.is_some() { "args" } else { "command" }],
            Some(words).filter(|all| !all.is_empty()),
        )
    }

    /// In the template, and in each of the entries that replace its amounts for some ranks.
    fn take_resources(&mut self, job: &Job) -> Result<()> {
        let keys = Vec::from_iter(
            self.task["spec"]["resources"]
                .as_object()
                .into_iter()
                .flat_map(|all| all.keys().cloned()),
        );
        let holders = Vec::from_iter(
            keys.iter().map(|key| vec!["spec", "resources", key]).chain([[
                CONTAINER,
                &["resources"],
            ]
            .concat()]),
        );
        let has_gpus = self.task["spec"].to_string().contains(GPU_RESOURCE)
            || self.task["spec"]["template"]["metadata"]["annotations"][GPUS_ANNOTATION]
                .is_string();
        let gpus = job.gpus.as_ref().filter(|_| self.overwrites || !has_gpus);
        if gpus.is_some() {
            let amounts = holders.iter().flat_map(|holder| {
                ["requests", "limits"].map(|part| ([holder, &[part][..]].concat(), GPU_RESOURCE))
            });
            amounts
                .chain([([POD_METADATA, &["annotations"]].concat(), GPUS_ANNOTATION)])
                .for_each(|(holder, key)| self.remove(&holder, key));
        }
        let (whole, share) = match gpus {
            Some(Gpus::Whole(count)) => (Some(*count), None),
            Some(Gpus::Share(amount)) => (None, Some(amount.clone())),
            None => (None, None),
        };
        self.set(POD_METADATA, &["annotations", GPUS_ANNOTATION], share)?;
        let given = [("cpu", job.cpu), ("memory", job.memory), (GPU_RESOURCE, whole)]
            .into_iter()
            .filter_map(|(name, amount)| Some((name, amount?)));
        for ((name, amount), holder) in
            given.flat_map(|each| holders.iter().map(move |holder| (each, holder)))
        {
            let resources = &*self.place(holder, &[])?;
            let [has_request, has_limit] =
                ["requests", "limits"].map(|part| !resources[part][name].is_null());
            if self.overwrites || !(has_request || has_limit) {
                self.set(holder, &["requests", name], amount)?;
                self.set(
                    holder,
                    &["limits", name],
                    (has_limit || name == GPU_RESOURCE).then_some(amount),
                )?;
            }
        }
        Ok(())
    }

    fn remove(&mut self, holder: &[&str], field: &str) {
        let found = holder.iter().try_fold(&mut self.task, |json, step| {
            if *step == FIRST { json.get_mut(0) } else { json.get_mut(step) }
        });
        found.and_then(Value::as_object_mut).map(|fields| fields.remove(field));
    }

    fn add_variable(&mut self, name: &str, value: &str) -> Result<()> {
        let (overwrites, env) = (self.overwrites, self.place(CONTAINER, &["env"])?);
        if let Some(all) = env.as_array_mut() {
            all.retain(|each| !overwrites || each["name"] != name);
        }
        if items(env).all(|each| each["name"] != name) {
            push(env, json!({"name": name, "value": literal(value)}));
        }
        Ok(())
    }

    fn add_mount(
        &mut self,
        stem: &str,
        Mount { source, path, is_read_only }: &Mount,
        (kind, field): (&str, &str),
    ) -> Result<()> {
        if items(self.place(CONTAINER, &["volumeMounts"])?).any(|each| each["mountPath"] == **path)
        {
            ensure!(!self.overwrites, "two volumes are mounted at {path}");
            return Ok(());
        }
        let volumes = self.place(POD, &["volumes"])?;
        let same = items(volumes)
            .find(|each| each[kind][field] == **source)
            .map(|each| each["name"].clone());
        let free = (0..)
            .map(|number| json!(format!("{stem}-{number}")))
            .find(|name| items(volumes).all(|each| each["name"] != *name));
        if same.is_none() {
            push(volumes, json!({"name": free, kind: {field: source}}));
        }
        push(
            self.place(CONTAINER, &["volumeMounts"])?,
            json!({"name": same.or(free), "mountPath": path, "readOnly": is_read_only}),
        );
        Ok(())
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
