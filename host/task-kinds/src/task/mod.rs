//! `Task`: a job of one or more ranks, and the objects that it launches.

mod array;
mod check;
mod contract;
mod files;
mod launch;
mod manager;
mod names;
mod parameters;
mod parents;
mod placement;
mod roles;
mod status;

use std::collections::BTreeMap;
use std::ops::Range;

use berth_engine::{Labels, Pod};
use berth_objects::{Decimal, FieldError, Metadata, PodView, Time, decode, schema};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::privacy::Demand;

pub use self::array::{ARRAY_LABEL, ARRAY_UID_LABEL, Array, Element, INDEX_LABEL, parse_indices};
pub use self::check::MAX_RANKS;
pub(crate) use self::check::check_files;
pub(crate) use self::contract::{tell, variable};
pub use self::files::{FOLDER_PART_BYTES, FOLDER_PART_KEY, MAX_FOLDER_BYTES, SentFolder};
pub use self::launch::{BackendKind, Launch};
pub use self::manager::ManagerTemplate;
pub use self::names::*;
pub use self::parents::{Ending, PARENTS_ANNOTATION, Parent, ParentState, StoppedBy};
pub use self::placement::*;
pub use self::roles::{MASTER, Role, WORKER};
pub use self::status::{Funds, Phase, Rank, RankPhase, Slice, Status, TaskStep, Transition};

/// The datasets that a pod reads.
pub(crate) const DATASETS_ANNOTATION: &str = "berth.dev/datasets";

/// Whoever works in a Task changes this now and then, so that it does not count as idle.
pub const ACTIVITY_ANNOTATION: &str = "berth.dev/activity";

/// Each becomes an argument `--NAME=VALUE`.
pub type Parameters = BTreeMap<String, Value>;

#[derive(Clone, Debug, Default)]
pub struct Task {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub created_at: Time,
    pub spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    /// How many ranks; 1 by default, and 0 without a template.
    #[schemars(range(max = MAX_RANKS))]
    replicas: Option<u32>,
    /// The fewest ranks that it can work with; all by default.
    #[schemars(range(min = 1, max = MAX_RANKS))]
    min_replicas: Option<u32>,
    /// Further pods that start with the ranks and serve them, by the name of their role.
    pub roles: BTreeMap<String, Role>,
    /// Whose variables the ranks get.
    pub framework: Option<Framework>,
    /// Whom it runs for. It gives no rights.
    pub user: String,
    /// Of each rank's pod.
    #[schemars(with = "schema::AnyObject")]
    pub template: Value,
    /// For the first container, by master, worker, a role or a rank.
    #[schemars(with = "BTreeMap<String, berth_objects::Requirements>")]
    pub resources: BTreeMap<String, Value>,
    /// On which ranks listen.
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
    /// Node labels whose values the ranks are told.
    pub flag_labels: Vec<String>,
    /// By name. They appear in $BERTH_FILES.
    pub files: BTreeMap<String, String>,
    /// A script that the first container runs.
    pub entrypoint: Option<String>,
    /// What `berth run --send-folder` has sent. It appears in $BERTH_FOLDER.
    pub folder: Option<SentFolder>,
    /// From the platform's list.
    pub sidecars: Vec<String>,
    /// The name of a ManagerTemplate.
    pub manager: Option<String>,
    /// The Task that must succeed first.
    pub after: Option<String>,
    /// Further Tasks that must end first.
    pub parents: Vec<Parent>,
    /// Runs it many times, each as a Task of its own.
    pub array: Option<Array>,
    pub slices: Option<Slices>,
    /// What it spends of each block that it reads.
    pub privacy: Vec<Demand>,
    /// How much it matters to its owner. Ordering plugins see it.
    #[schemars(range(min = 0))]
    pub significance: Option<f64>,
    /// The least compute for each rank.
    pub tops: Option<Decimal>,
    /// The only kind of card to consider.
    pub accelerator: Option<String>,
    /// A short name from the catalogue.
    pub image: Option<String>,
    pub dataset: Option<String>,
    pub algorithm: Option<String>,
    /// Each becomes an argument --NAME=VALUE.
    #[schemars(with = "schema::AnyObject")]
    pub parameters: Parameters,
    /// The name of a MemberCluster to send it to, or any.
    pub cluster: Option<String>,
    /// How often all ranks start again after a failure; 0 by default.
    pub backoff_limit: u32,
    /// The pods to delete at the end; Running by default.
    pub clean_pod_policy: CleanPodPolicy,
    /// How long it may have its nodes, in all.
    #[schemars(range(max = u32::MAX))]
    pub active_deadline_seconds: Option<u64>,
    /// It is stopped once nobody has worked in it for so long.
    #[schemars(range(min = 1, max = u32::MAX))]
    pub idle_seconds: Option<u64>,
    #[schemars(range(max = u32::MAX))]
    pub ttl_seconds_after_finished: Option<u64>,
    pub suspend: bool,
    /// Ends it, and the Tasks that follow it.
    pub stop: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Framework {
    PyTorch,
    TensorFlow,
}

/// Which pods are deleted when it ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum CleanPodPolicy {
    None,
    #[default]
    Running,
    All,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Slices {
    #[schemars(range(min = 1))]
    pub epochs: u32,
    #[schemars(range(min = 1))]
    pub epochs_each: u32,
    pub checkpoint_path: String,
    pub summary_path: String,
}

impl Slices {
    /// Of the slice that begins with this epoch.
    pub fn length(&self, first: u32) -> u32 {
        self.epochs_each.min(self.epochs.saturating_sub(first))
    }

    pub fn count(&self) -> u32 {
        self.epochs.div_ceil(self.epochs_each.max(1))
    }
}

impl Spec {
    pub fn uses_catalogue(&self) -> bool {
        self.tops.is_some()
            || [&self.accelerator, &self.image, &self.dataset, &self.algorithm]
                .iter()
                .any(|name| name.is_some())
    }

    /// The numbers of the slices that remain. A Task without slices has the one.
    pub fn slices_from(&self, epochs_done: u32) -> Range<u32> {
        self.slices.as_ref().map_or(0..1, |own| epochs_done / own.epochs_each.max(1)..own.count())
    }

    pub fn has_files(&self) -> bool {
        !self.files.is_empty() || self.entrypoint.is_some()
    }
}

impl Task {
    /// With an empty spec.
    pub fn named_by(object: &Value) -> Result<Self, FieldError> {
        let metadata = Metadata::of(object)?;
        Ok(Self {
            namespace: metadata.namespace().to_owned(),
            name: metadata.name_or_prefix().to_owned(),
            uid: metadata.uid,
            labels: metadata.labels,
            annotations: metadata.annotations,
            created_at: Time::of(&object["metadata"]["creationTimestamp"]).unwrap_or_default(),
            spec: Spec::default(),
        })
    }

    pub fn parse(object: &Value) -> Result<Self, FieldError> {
        let named = Self::named_by(object)?;
        let mut task =
            Self { spec: decode(&object["spec"]).map_err(|error| error.under("spec"))?, ..named };
        if task.spec.uses_catalogue() {
            task.add_container();
        }
        task.check().map_err(|error| error.under("spec"))?;
        if !task.spec.uses_catalogue() && task.spec.replicas() > 0 && task.spec.array.is_none() {
            task.take_parameters();
        }
        Ok(task)
    }

    /// With what the catalogue gave it, if anything yet.
    pub fn as_planned(mut self, status: &Status) -> Self {
        self.spec.template = status.template.clone().unwrap_or(self.spec.template);
        self.spec.files.extend(status.files.clone().into_iter().flatten());
        self
    }

    /// For the catalogue to fill, if it has none.
    fn add_container(&mut self) {
        let containers =
            ["spec", "containers"].into_iter().try_fold(&mut self.spec.template, |json, step| {
                (json.is_null() || json.is_object()).then(|| &mut json[step])
            });
        if let Some(own) = containers.filter(|own| own.is_null()) {
            *own = json!([{"name": "main"}]);
        }
    }

    pub(crate) fn has_command(&self) -> bool {
        self.spec.entrypoint.is_some()
            || !self.spec.template["spec"]["containers"][0]["command"].is_null()
    }

    /// A pod for each role and set of resources, with how many are like it. The plain workers' is last.
    pub fn distinct_pods(&self) -> impl DoubleEndedIterator<Item = (Pod, u32)> {
        let (own, plain): (Vec<u32>, Vec<u32>) = (0..self.spec.replicas())
            .partition(|rank| *rank == 0 || self.spec.resources.contains_key(&rank.to_string()));
        let of_roles = self.spec.role_starts().map(|(_, role, first)| (first, role.replicas()));
        Vec::from_iter(of_roles)
            .into_iter()
            .chain(own.into_iter().map(|rank| (rank, 1)))
            .chain(plain.first().map(|rank| (*rank, plain.len() as u32)))
            .map(|(rank, count)| {
                let launch = Launch {
                    task: self,
                    status: &Status::default(),
                    backend_kind: &BackendKind::default(),
                    manager: None,
                };
                (
                    PodView::parse(&launch.pod(rank))
                        .map(|view| view.to_engine(String::new(), 0))
                        .unwrap_or_default(),
                    count,
                )
            })
    }
}
