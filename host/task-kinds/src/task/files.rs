//! How a Task's files and its sent folder reach its pods.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use berth_engine::stable_hash;
use berth_objects::json::{given, push};
use berth_objects::{FieldError, WORK_FOLDER_VARIABLE, literal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::contract::variable;
use super::launch::for_each_container;
use super::{BackendKind, Launch, Task};

pub const MAX_FOLDER_BYTES: usize = 16 << 20;
/// A ConfigMap holds up to 1 MiB.
pub const FOLDER_PART_BYTES: usize = 1_000_000;
pub const FOLDER_PART_KEY: &str = "part";

pub(super) const ENTRYPOINT: &str = "entrypoint";
const FILES_VOLUME: &str = "berth-files";
const FILES_PATH: &str = "/berth/files";
const FOLDER_VOLUME: &str = "berth-folder";
const FOLDER_PATH: &str = "/berth/folder";
const ARCHIVE_VOLUME: &str = "berth-archive";
const ARCHIVE_PATH: &str = "/berth/archive";
const UNPACKER: &str = "berth-unpack";
/// Its arguments are the folder to fill and the one that has the archive's parts.
const UNPACK: &str = r#"cat "$2"/part-* | tar -x -z -p -o -f - -C "$1""#;

/// A folder as a tar archive with gzip. It is sent just after the Task that it belongs to.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SentFolder {
    /// An identifier of lower-case letters and digits, which names the parts of the folder's
    /// archive.
    pub id: String,
    /// The size of the folder's compressed archive, in bytes.
    pub bytes: usize,
}

impl SentFolder {
    pub(super) fn check(&self) -> Result<(), FieldError> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        if !(1..=32).contains(&self.id.len()) || !self.id.chars().all(is_plain) {
            Err(FieldError::new("folder.id", "use up to 32 lower-case letters and digits"))
        } else if !(1..=MAX_FOLDER_BYTES).contains(&self.bytes) {
            Err(FieldError::new("folder.bytes", format!("must be from 1 to {MAX_FOLDER_BYTES}")))
        } else {
            Ok(())
        }
    }

    /// Of the ConfigMaps that hold it on a cluster, in their order.
    pub fn part_names(&self) -> Vec<String> {
        (0..self.bytes.div_ceil(FOLDER_PART_BYTES)).map(|number| self.part_name(number)).collect()
    }

    /// One of those ConfigMaps, with its content in Base64. It goes when the stored `task` does.
    pub fn part(&self, task: &Value, number: usize, content: String) -> Value {
        let owner = Task::named_by(task).unwrap_or_default();
        let metadata = owner.own_metadata(self.part_name(number));
        let data = json!({FOLDER_PART_KEY: content});
        let mut part = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": true, "binaryData": data});
        // Some clusters would ask for a right that the Task's author need not have.
        part["metadata"]["ownerReferences"][0]["blockOwnerDeletion"] = false.into();
        part
    }

    fn part_name(&self, number: usize) -> String {
        format!("berth-folder-{}-{number}", self.id)
    }

    /// Where it is in local mode, within the folder of all Tasks' files.
    pub fn local_archive(&self, files: &Path, namespace: &str) -> PathBuf {
        files.join(format!("folder-{namespace}-{}/part-0", self.id))
    }
}

impl Launch<'_> {
    pub(super) fn files_config_map(&self) -> Option<Value> {
        let task = self.task;
        let mut data = BTreeMap::from_iter(
            task.spec.files.iter().map(|(path, text)| (self.key(path), text.clone())),
        );
        data.extend(task.spec.entrypoint.iter().map(|script| {
            (ENTRYPOINT.into(), script.replace("\r\n", "\n").trim_start_matches('\u{feff}').into())
        }));
        let metadata = task.own_metadata(task.files_name());
        task.spec.has_files().then(|| {
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": true, "data": data})
        })
    }

    /// A real ConfigMap's keys have no slashes.
    fn key(&self, path: &str) -> String {
        match self.backend_kind {
            BackendKind::Cluster { .. } if path.contains('/') => {
                format!("nested-{:016x}", stable_hash(0, path))
            }
            _ => path.into(),
        }
    }

    pub(crate) fn files_path(&self) -> String {
        match self.backend_kind {
            BackendKind::Cluster { .. } => FILES_PATH.into(),
            BackendKind::Machine { files } => files.join(&self.task.uid).display().to_string(),
        }
    }

    pub(super) fn file_variables(&self) -> Vec<Value> {
        let spec = &self.task.spec;
        let files = spec.has_files().then(|| variable("BERTH_FILES", self.files_path()));
        let folder = spec
            .folder
            .as_ref()
            .map(|_| json!({"name": "BERTH_FOLDER", "value": self.folder_path()}));
        files.into_iter().chain(folder).collect()
    }

    /// As a variable or an argument has it.
    fn folder_path(&self) -> String {
        match self.backend_kind {
            BackendKind::Cluster { .. } => FOLDER_PATH.into(),
            BackendKind::Machine { .. } => format!("$({WORK_FOLDER_VARIABLE})"),
        }
    }

    pub(super) fn mount_files(&self, pod: &mut Value) {
        let spec = &self.task.spec;
        if !spec.has_files() || !matches!(self.backend_kind, BackendKind::Cluster { .. }) {
            return;
        }
        let mut source = json!({"name": self.task.files_name(), "defaultMode": 0o755});
        if spec.files.keys().any(|path| path.contains('/')) {
            let entrypoint = spec.entrypoint.as_ref().map(|_| ENTRYPOINT);
            let paths = spec.files.keys().map(String::as_str).chain(entrypoint);
            source["items"] =
                paths.map(|path| json!({"key": self.key(path), "path": path})).collect();
        }
        push(&mut pod["spec"]["volumes"], json!({"name": FILES_VOLUME, "configMap": source}));
        let mount = json!({"name": FILES_VOLUME, "mountPath": FILES_PATH, "readOnly": true});
        for_each_container(pod, |container| push(&mut container["volumeMounts"], mount.clone()));
    }

    /// Gives the pod a copy of its own, which a first init container unpacks.
    pub(super) fn unpack_folder(&self, pod: &mut Value) {
        let Some(folder) = &self.task.spec.folder else { return };
        let mut unpacker = unpacker_like(&pod["spec"]["containers"][0]);
        let archive = match self.backend_kind {
            BackendKind::Cluster { .. } => {
                mount_folder(folder, pod, &mut unpacker);
                ARCHIVE_PATH.into()
            }
            BackendKind::Machine { files } => {
                let archive = folder.local_archive(files, &self.task.namespace);
                literal(&archive.parent().unwrap_or(files).display().to_string())
            }
        };
        unpacker["command"] = json!(["sh", "-c", UNPACK, UNPACKER, self.folder_path(), archive]);
        let others = pod["spec"]["initContainers"].as_array().cloned().unwrap_or_default();
        pod["spec"]["initContainers"] = [unpacker].into_iter().chain(others).collect();
    }

    /// A relative working folder is within the sent one. In local mode any relative one is.
    pub(super) fn work_in_folder(&self, container: &mut Value) {
        if self.task.spec.folder.is_some()
            && matches!(self.backend_kind, BackendKind::Cluster { .. })
        {
            container["workingDir"] = match given(&container["workingDir"]) {
                Some(path) => Path::new(FOLDER_PATH).join(path).display().to_string().into(),
                None => FOLDER_PATH.into(),
            };
        }
    }
}

/// With what a namespace's quota and security rules ask of every container, and no devices.
fn unpacker_like(main: &Value) -> Value {
    let mut unpacker =
        json!({"name": UNPACKER, "terminationMessagePolicy": "FallbackToLogsOnError"});
    for field in ["image", "imagePullPolicy", "securityContext"] {
        if let Some(value) = main.get(field) {
            unpacker[field] = value.clone();
        }
    }
    for part in ["requests", "limits"] {
        for name in ["cpu", "memory", "ephemeral-storage"] {
            if let Some(amount) = main["resources"][part].get(name) {
                unpacker["resources"][part][name] = amount.clone();
            }
        }
    }
    unpacker
}

fn mount_folder(folder: &SentFolder, pod: &mut Value, unpacker: &mut Value) {
    let sources = folder.part_names().into_iter().enumerate().map(|(number, name)| {
        let item = json!({"key": FOLDER_PART_KEY, "path": format!("part-{number:02}")});
        json!({"configMap": {"name": name, "items": [item]}})
    });
    let volumes = &mut pod["spec"]["volumes"];
    push(
        volumes,
        json!({"name": ARCHIVE_VOLUME, "projected": {"sources": Value::from_iter(sources)}}),
    );
    push(volumes, json!({"name": FOLDER_VOLUME, "emptyDir": {}}));
    let mount = json!({"name": FOLDER_VOLUME, "mountPath": FOLDER_PATH});
    for_each_container(pod, |container| push(&mut container["volumeMounts"], mount.clone()));
    unpacker["volumeMounts"] =
        json!([mount, {"name": ARCHIVE_VOLUME, "mountPath": ARCHIVE_PATH, "readOnly": true}]);
}
