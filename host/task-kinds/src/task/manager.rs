//! `ManagerTemplate`: the platform's pod that runs beside a Task's ranks.

use berth_objects::json::{push, text};
use berth_objects::{FieldError, PodView, decode, schema};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::check::check_flag_labels;
use super::contract::{PLACEMENT, tell, variable};
use super::launch::for_each_container;
use super::names::ROLE_LABEL;
use super::{BackendKind, Launch, TASK_UID_LABEL};

const LOGS_VOLUME: &str = "berth-logs";
const LOGS_PATH: &str = "/berth/logs";

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ManagerTemplate {
    /// The pod template of the manager, which is one more pod that runs beside a Task's ranks.
    #[schemars(with = "schema::AnyObject")]
    template: Value,
    /// An absolute path on the node for the managers' logs. Each Task gets the folder
    /// NAMESPACE/TASK within it, as $BERTH_LOG_FOLDER.
    #[schemars(pattern("^/"))]
    log_folder: Option<String>,
    /// Node labels whose values the manager and the ranks get in $BERTH_FLAGS, besides the Task's
    /// own `flagLabels`.
    #[serde(default)]
    pub(super) flag_labels: Vec<String>,
}

impl ManagerTemplate {
    pub fn parse(object: &Value) -> Result<Self, FieldError> {
        let read = || {
            let spec: Self = decode(&object["spec"])?;
            PodView::parse(&spec.template).map_err(|error| error.under("template"))?;
            check_flag_labels(&spec.flag_labels)?;
            match &spec.log_folder {
                Some(path) if !path.starts_with('/') => {
                    Err(FieldError::new("logFolder", "must begin with /"))
                }
                _ => Ok(spec),
            }
        };
        read().map_err(|error| error.under("spec"))
    }
}

impl Launch<'_> {
    /// `placed` is a rank's pod, which has been told where they all are.
    pub fn stateful_set(&self, placed: &Value) -> Option<Value> {
        let (task, ManagerTemplate { template, log_folder, .. }) = (self.task, self.manager?);
        let metadata = self.metadata(task.manager_name(), template, "manager");
        let mut pod = json!({"metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]}, "spec": template["spec"]});
        pod["spec"]["restartPolicy"] = "Always".into();
        let mut variables = self.task_variables();
        variables.push(variable("BERTH_SIDECARS", task.spec.sidecars.join(",")));
        variables.extend(self.file_variables());
        variables.extend(
            PLACEMENT
                .map(|(name, key)| variable(name, text(&placed["metadata"]["annotations"][key]))),
        );
        if let Some(root) = log_folder {
            let path = format!("{}/{}/{}", root.trim_end_matches('/'), task.namespace, task.name);
            push(
                &mut pod["spec"]["volumes"],
                json!({"name": LOGS_VOLUME, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}),
            );
            variables.push(variable(
                "BERTH_LOG_FOLDER",
                if let BackendKind::Cluster { .. } = self.backend_kind { LOGS_PATH } else { &path },
            ));
        }
        for_each_container(&mut pod, |container| {
            tell(container, variables.iter().cloned());
            if log_folder.is_some() {
                push(
                    &mut container["volumeMounts"],
                    json!({"name": LOGS_VOLUME, "mountPath": LOGS_PATH}),
                );
            }
        });
        self.mount_files(&mut pod);
        self.unpack_folder(&mut pod);
        let selector = json!({"matchLabels": {TASK_UID_LABEL: task.uid, ROLE_LABEL: "manager"}});
        let spec = json!({"replicas": 1, "serviceName": task.service_name(), "selector": selector, "template": pod});
        Some(
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec}),
        )
    }
}
