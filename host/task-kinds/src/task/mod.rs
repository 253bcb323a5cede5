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
    /// How many ranks the Task has; each is one pod, and rank 0 is the master. The default is 1, or
    /// 0 for a Task with no template and nothing from the catalogue.
    #[schemars(range(max = MAX_RANKS))]
    replicas: Option<u32>,
    /// The fewest ranks that the Task can work with; all by default. With fewer than `replicas`,
    /// the Task is elastic.
    #[schemars(range(min = 1, max = MAX_RANKS))]
    min_replicas: Option<u32>,
    /// Further pods that start with the ranks and serve them, such as parameter servers, by the
    /// name of their role.
    pub roles: BTreeMap<String, Role>,
    /// The framework whose environment variables the ranks get; none by default. An image or an
    /// algorithm from the catalogue must suit it.
    pub framework: Option<Framework>,
    /// The user whom the Task runs for, as its ranks, the history and notices see it. It gives no
    /// rights.
    pub user: String,
    /// The pod template of each rank.
    #[schemars(with = "schema::AnyObject")]
    pub template: Value,
    /// Requests and limits that replace those of the first container. Each key is `master`,
    /// `worker`, a role's name or a rank's number.
    #[schemars(with = "BTreeMap<String, berth_objects::Requirements>")]
    pub resources: BTreeMap<String, Value>,
    /// The port on which the ranks listen, on a cluster. The default is the first container's
    /// pytorchjob-port or else 23456, and for TensorFlow its tfjob-port or else 2222.
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
    /// Node labels whose values on every rank's node the ranks get in $BERTH_FLAGS.
    pub flag_labels: Vec<String>,
    /// The contents of text files, by name. The ranks find them in the folder $BERTH_FILES.
    pub files: BTreeMap<String, String>,
    /// The text of a script that the first container runs as its command. sh runs it, unless it
    /// begins with #!.
    pub entrypoint: Option<String>,
    /// The folder that `berth run --send-folder` has sent. Each rank has a copy at $BERTH_FOLDER.
    pub folder: Option<SentFolder>,
    /// The names of sidecars to add to the ranks' pods, from those that a sidecar policy offers.
    pub sidecars: Vec<String>,
    /// The name of a ManagerTemplate, whose pod then runs beside the ranks.
    pub manager: Option<String>,
    /// The name of a Task that must succeed before this one starts. It is short for one entry of
    /// `parents`.
    pub after: Option<String>,
    /// The Tasks that must end before this one starts. The ranks get their results in
    /// $BERTH_PARENTS.
    pub parents: Vec<Parent>,
    /// Runs the job many times, for a range of indices or a grid of parameters. Each run is an
    /// element, with a Task of its own.
    pub array: Option<Array>,
    /// Splits a training run into slices of some epochs, each of which waits in the queue by
    /// itself.
    pub slices: Option<Slices>,
    /// What the Task spends of the privacy budget of each block of data that it reads.
    pub privacy: Vec<Demand>,
    /// How much the Task matters to its owner. Plugins see it when they order the Tasks that wait
    /// for privacy budget.
    #[schemars(range(min = 0))]
    pub significance: Option<f64>,
    /// The least compute that each rank needs, in trillions of operations a second. berth chooses
    /// cards from the catalogue that give it.
    pub tops: Option<Decimal>,
    /// The name of the only Accelerator in the catalogue to consider; any by default.
    pub accelerator: Option<String>,
    /// The short name of an Image in the catalogue, which is used if the template has no image.
    pub image: Option<String>,
    /// The name of a Dataset or TeamDataset, which is mounted read-only at $BERTH_DATASET_PATH.
    pub dataset: Option<String>,
    /// The short name of an Algorithm or TeamAlgorithm, which gives the Task its code, command and
    /// parameters.
    pub algorithm: Option<String>,
    /// Parameters for the command, each of which becomes an argument --NAME=VALUE. They override
    /// the algorithm's parameters of the same name.
    #[schemars(with = "schema::AnyObject")]
    pub parameters: Parameters,
    /// The name of a MemberCluster to send the Task to, or `any` for the best member. By default
    /// the Task runs in this cluster.
    pub cluster: Option<String>,
    /// How many times all ranks start again after a failure; 0 by default. A preemption is not a
    /// failure.
    pub backoff_limit: u32,
    /// Which of the Task's pods are deleted when it ends; Running by default.
    pub clean_pod_policy: CleanPodPolicy,
    /// How many seconds the Task may hold nodes, over all attempts, before it fails; no limit by
    /// default.
    #[schemars(range(max = u32::MAX))]
    pub active_deadline_seconds: Option<u64>,
    /// berth stops the Task once nothing has passed through the terminals and ports of berth's own
    /// commands for this many seconds; never by default.
    #[schemars(range(min = 1, max = u32::MAX))]
    pub idle_seconds: Option<u64>,
    /// How many seconds after its end the Task is deleted; never by default.
    #[schemars(range(max = u32::MAX))]
    pub ttl_seconds_after_finished: Option<u64>,
    /// Set it to true to take the Task off its nodes. Setting it back to false queues a new
    /// attempt.
    pub suspend: bool,
    /// Set it to true to end the Task, and the Tasks that wait for it to succeed.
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
    /// The number of epochs in the whole run.
    #[schemars(range(min = 1))]
    pub epochs: u32,
    /// The number of epochs in one slice.
    #[schemars(range(min = 1))]
    pub epochs_each: u32,
    /// Where a slice leaves its checkpoint for the next, on a shared volume. The ranks get it as
    /// $BERTH_CHECKPOINT_PATH.
    pub checkpoint_path: String,
    /// Where slices write their summaries, on a shared volume. The ranks get it as
    /// $BERTH_SUMMARY_PATH.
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
