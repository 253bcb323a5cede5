//! Finds at once what would keep a Task from launching.

use std::collections::BTreeMap;

use berth_objects::json::given;
use berth_objects::{FieldError, PodView, Requirements, check_label, check_name, decode, is_key};
use serde_json::{Value, json};

use super::files::ENTRYPOINT;
use super::{BackendKind, Launch, MASTER, SentFolder, Slices, Spec, Status, Task, WORKER};
use crate::member;
use crate::privacy::Demand;

pub const MAX_RANKS: u32 = 1024;
/// They stand in the Task, in a ConfigMap and in the history.
const MAX_FILE_BYTES: usize = 512 << 10;
/// Each of these three is multiplied, by the ranks or by the containers.
const MAX_TEMPLATE_BYTES: usize = 256 << 10;
const MAX_CONTAINERS: usize = 32;
const MAX_PATH_BYTES: usize = 4096;
const MAX_FLAG_LABELS: usize = 16;
const MAX_ROLES: usize = 8;
/// With the Task's name and a number, it must make a host name.
const MAX_ROLE_NAME: usize = 16;
const TAKEN_ROLE_NAMES: [&str; 4] = [MASTER, WORKER, "chief", "manager"];

fn require(holds: bool, path: &str, problem: impl Into<String>) -> Result<(), FieldError> {
    if holds { Ok(()) } else { Err(FieldError::new(path, problem)) }
}

pub(super) fn check_flag_labels(keys: &[String]) -> Result<(), FieldError> {
    require(
        keys.len() <= MAX_FLAG_LABELS,
        "flagLabels",
        format!("name at most {MAX_FLAG_LABELS}"),
    )?;
    keys.iter().try_for_each(|key| {
        require(is_key(key), "flagLabels", format!("{key:?} is not a label's key"))
    })
}

pub(crate) fn check_files(
    files: &BTreeMap<String, String>,
    entrypoint: Option<&String>,
) -> Result<(), FieldError> {
    let is_plain = |part: &str| {
        !["", "."].contains(&part)
            && !part.starts_with("..")
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    for path in files.keys() {
        require(
            path.len() <= 253 && path.split('/').all(is_plain),
            "files",
            format!(
                "{path:?} is not a file's name; use letters, digits, '-', '_' and '.', and '/' after a folder"
            ),
        )?;
        require(
            entrypoint.is_none() || path.split('/').next() != Some(ENTRYPOINT),
            "files",
            format!(
                "{ENTRYPOINT} is the name of the entrypoint; give this file or folder another name"
            ),
        )?;
        let folder = path
            .match_indices('/')
            .map(|(at, _)| &path[..at])
            .find(|folder| files.contains_key(*folder));
        require(
            folder.is_none(),
            "files",
            format!("{} is both a file and a folder", folder.unwrap_or_default()),
        )?;
    }
    let bytes: usize = files.keys().chain(files.values()).chain(entrypoint).map(String::len).sum();
    require(
        bytes <= MAX_FILE_BYTES,
        "files",
        format!("they hold more than {} KiB; put the large ones on a volume", MAX_FILE_BYTES >> 10),
    )
}

impl Task {
    pub(crate) fn check(&self) -> Result<(), FieldError> {
        let Spec { template, user, port, sidecars, manager, slices, .. } = &self.spec;
        let replicas = self.spec.replicas();
        require(replicas <= MAX_RANKS, "replicas", format!("must be at most {MAX_RANKS}"))?;
        require(
            user.len() <= 253 && !user.contains(char::is_control),
            "user",
            "must be one line of up to 253 bytes",
        )?;
        require(*port != Some(0), "port", "must be from 1 to 65535")?;
        check_flag_labels(&self.spec.flag_labels)?;
        sidecars.iter().try_for_each(|name| check_label("sidecars", name))?;
        manager.iter().try_for_each(|name| check_name("manager", name))?;
        self.check_parents()?;
        self.check_array()?;
        self.spec.folder.iter().try_for_each(SentFolder::check)?;
        self.check_idle_time()?;
        require(
            slices.iter().all(|own| own.epochs > 0 && own.epochs_each > 0),
            "slices",
            "epochs and epochsEach must be at least 1",
        )?;
        let mut paths = slices.iter().flat_map(|own| [&own.checkpoint_path, &own.summary_path]);
        require(
            paths.all(|path| path.len() <= MAX_PATH_BYTES),
            "slices",
            format!("a path is over {MAX_PATH_BYTES} bytes"),
        )?;
        check_files(&self.spec.files, self.spec.entrypoint.as_ref())?;
        self.check_funding()?;
        self.check_elasticity()?;
        self.check_roles()?;
        if replicas == 0 {
            return require(
                manager.is_none()
                    && self.spec.roles.is_empty()
                    && slices.is_none()
                    && self.spec.privacy.is_empty()
                    && !self.spec.uses_catalogue(),
                "replicas",
                "a Task with a manager, roles, slices, privacy or parts of the catalogue needs a template and a rank; set replicas to 1 or more",
            );
        }
        require(!template.is_null(), "template", "is required, unless replicas is 0")?;
        self.check_template("template", template)?;
        self.check_ranks()
    }

    fn check_template(&self, path: &str, template: &Value) -> Result<(), FieldError> {
        require(
            template.to_string().len() <= MAX_TEMPLATE_BYTES,
            path,
            format!("is over {} KiB", MAX_TEMPLATE_BYTES >> 10),
        )?;
        let view = PodView::parse(template).map_err(|error| error.under(path))?;
        require(
            view.containers().count() <= MAX_CONTAINERS,
            path,
            format!("has more than {MAX_CONTAINERS} containers"),
        )?;
        require(
            self.spec.privacy.is_empty() || given(&template["spec"]["nodeName"]).is_none(),
            &format!("{path}.spec.nodeName"),
            "a Task with privacy must be scheduled; use a nodeSelector",
        )
    }

    fn check_idle_time(&self) -> Result<(), FieldError> {
        let Some(seconds) = self.spec.idle_seconds else { return Ok(()) };
        require(seconds > 0, "idleSeconds", "must be at least 1")?;
        require(
            self.spec.cluster.is_none(),
            "idleSeconds",
            "a Task that is sent to a member cluster cannot be used interactively from here; submit it with that cluster's kubeconfig",
        )
    }

    fn check_elasticity(&self) -> Result<(), FieldError> {
        let spec = &self.spec;
        require(
            spec.min_replicas.is_none_or(|least| (1..=spec.replicas()).contains(&least)),
            "minReplicas",
            format!("must be from 1 to replicas, which is {}", spec.replicas()),
        )?;
        require(
            !spec.is_elastic() || spec.privacy.is_empty(),
            "minReplicas",
            "a privacy charge is for one set of pods, so leave this out",
        )?;
        require(
            !spec.is_elastic() || spec.resources.keys().all(|key| key.parse::<u32>().is_err()),
            "resources",
            "under minReplicas any worker can stand in for another, so write master or worker",
        )
    }

    fn check_roles(&self) -> Result<(), FieldError> {
        require(self.spec.roles.len() <= MAX_ROLES, "roles", format!("name at most {MAX_ROLES}"))?;
        for (name, role) in &self.spec.roles {
            let path = format!("roles.{name}");
            require(
                check_label(&path, name).is_ok()
                    && name.len() <= MAX_ROLE_NAME
                    && name.starts_with(char::is_alphabetic),
                &path,
                format!(
                    "use up to {MAX_ROLE_NAME} lower-case letters, digits and '-', with a letter first"
                ),
            )?;
            require(
                !TAKEN_ROLE_NAMES.contains(&name.as_str()),
                &path,
                "this name is taken; `replicas` counts the master and the workers",
            )?;
            require(role.replicas() > 0, &format!("{path}.replicas"), "must be at least 1")?;
            if !role.template.is_null() {
                self.check_template(&format!("{path}.template"), &role.template)?;
            }
        }
        require(
            self.spec.pods() <= MAX_RANKS,
            "roles",
            format!("with the ranks, there must be at most {MAX_RANKS} pods"),
        )
    }

    fn check_funding(&self) -> Result<(), FieldError> {
        let Spec { privacy, significance, cluster, slices, .. } = &self.spec;
        Demand::check_all(privacy, slices.as_ref().map(Slices::count))?;
        require(significance.is_none_or(|own| own >= 0.0), "significance", "must be 0 or more")?;
        cluster.iter().try_for_each(|name| check_name("cluster", name))?;
        require(
            privacy.is_empty() || cluster.as_deref() != Some(member::ANY),
            "cluster",
            "each cluster has budgets of its own, so name the one that is to be charged",
        )
    }

    fn check_ranks(&self) -> Result<(), FieldError> {
        let (status, backend_kind) = (Status::default(), BackendKind::default());
        let launch =
            Launch { task: self, status: &status, backend_kind: &backend_kind, manager: None };
        for (key, resources) in &self.spec.resources {
            let (path, rank) = (
                format!("resources.{key}"),
                key.parse().ok().filter(|rank: &u32| rank.to_string() == *key),
            );
            let is_role = key == MASTER || key == WORKER || self.spec.roles.contains_key(key);
            let is_known = rank.map_or(is_role, |rank| rank < self.spec.replicas());
            require(
                is_known,
                &path,
                format!("write master, worker, a role or a rank below {}", self.spec.replicas()),
            )?;
            decode::<Requirements>(resources).map_err(|error| error.under(&path))?;
            let alone = json!({"spec": {"containers": [{"name": "any", "resources": resources}]}});
            PodView::parse(&alone).map_err(|error| FieldError::new(&path, error.problem))?;
        }
        let of_roles = self.spec.role_starts().map(|(.., first)| first);
        [0, 1].into_iter().chain(of_roles).try_for_each(|rank| {
            let path = match self.spec.role_template(rank) {
                Some(_) => format!("roles.{}.template", self.spec.role_of(rank).0),
                None => "template".into(),
            };
            PodView::parse(&launch.pod(rank)).map(drop).map_err(|error| error.under(&path))
        })
    }
}
