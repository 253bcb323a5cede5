//! The flags that go into a Task's template.

use anyhow::{Result, ensure};
use berth_objects::json::{items, push};
use berth_objects::{GPU_MODEL_LABEL, GPU_RESOURCE, GPUS_ANNOTATION, literal};
use berth_quantity::Quantity;
use serde_json::json;

use super::{CONTAINER, Draft, FIRST, POD, POD_METADATA, SPEC, read_text};
use crate::cli::{Gpus, Job, Mount};

const SHARED_MEMORY_PATH: &str = "/dev/shm";
const SHARED_MEMORY_VOLUME: &str = "shared-memory";

/// As it is run, with no `$(NAME)` for Kubernetes. Without a command it is the shell, or empty.
pub fn command_of(job: &Job) -> Vec<String> {
    let shell = |usual| job.shell.as_deref().unwrap_or(usual).split_whitespace().map(String::from);
    match &job.command {
        Some(line) => shell("sh").chain(["-c".into(), line.clone()]).collect(),
        None if job.words.is_empty() => shell("").collect(),
        None => job.words.clone(),
    }
}

impl Draft {
    pub(super) fn take_pod(&mut self, job: &Job) -> Result<()> {
        job.label
            .iter()
            .flatten()
            .try_for_each(|(key, value)| self.set(POD_METADATA, &["labels", key], value))?;
        job.node_selector
            .iter()
            .flatten()
            .try_for_each(|(key, value)| self.set(POD, &["nodeSelector", key], value))?;
        self.set(POD, &["schedulerName"], job.scheduler_name.as_ref())?;
        self.set(POD, &["priorityClassName"], job.priority.as_ref())?;
        self.take_gpu_models(&job.gpu_model)?;
        job.shm.into_iter().try_for_each(|size| self.take_shared_memory(size))?;
        if job.image_name.is_some() && self.overwrites {
            self.remove(CONTAINER, "image");
        }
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

    fn take_gpu_models(&mut self, models: &[String]) -> Result<()> {
        let names_one = self.task["spec"]["template"]["spec"].to_string().contains(GPU_MODEL_LABEL);
        if models.is_empty() || (names_one && !self.overwrites) {
            return Ok(());
        }
        self.remove(&[POD, &["nodeSelector"]].concat(), GPU_MODEL_LABEL);
        if let [model] = models {
            return self.set(POD, &["nodeSelector", GPU_MODEL_LABEL], model);
        }
        let required = [
            "affinity",
            "nodeAffinity",
            "requiredDuringSchedulingIgnoredDuringExecution",
            "nodeSelectorTerms",
        ];
        self.place(POD, &[&required[..], &[FIRST, "matchExpressions"]].concat())?;
        let rule = json!({"key": GPU_MODEL_LABEL, "operator": "In", "values": models});
        // Any one term lets a node pass, so each needs the rule.
        let terms = self.place(POD, &required)?.as_array_mut().into_iter().flatten();
        for term in terms.filter(|term| term.is_object()) {
            push(&mut term["matchExpressions"], rule.clone());
        }
        Ok(())
    }

    fn take_shared_memory(&mut self, size: Quantity) -> Result<()> {
        if self.is_mounted_at(SHARED_MEMORY_PATH)? {
            return Ok(());
        }
        let source = json!({"medium": "Memory", "sizeLimit": size});
        push(
            self.place(POD, &["volumes"])?,
            json!({"name": SHARED_MEMORY_VOLUME, "emptyDir": source}),
        );
        let mount = json!({"name": SHARED_MEMORY_VOLUME, "mountPath": SHARED_MEMORY_PATH});
        push(self.place(CONTAINER, &["volumeMounts"])?, mount);
        Ok(())
    }

    /// A default gives way to what is there, and a flag must not be lost to it.
    fn is_mounted_at(&mut self, path: &str) -> Result<bool> {
        let is_taken =
            items(self.place(CONTAINER, &["volumeMounts"])?).any(|each| each["mountPath"] == path);
        ensure!(
            !(is_taken && self.overwrites),
            "two volumes are mounted at {path}; give one of them another path"
        );
        Ok(is_taken)
    }

    pub(super) fn take_command(&mut self, job: &Job) -> Result<()> {
        let container = &self.task["spec"]["template"]["spec"]["containers"][0];
        let has_one = [&container["command"], &container["args"], &self.task["spec"]["entrypoint"]]
            .iter()
            .any(|each| !each.is_null());
        let words = match &job.command {
            Some(_) => command_of(job).iter().map(|word| literal(word)).collect(),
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
    pub(super) fn take_resources(&mut self, job: &Job) -> Result<()> {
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

    pub(super) fn add_variable(&mut self, name: &str, value: &str) -> Result<()> {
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
        if self.is_mounted_at(path)? {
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
}
