//! The platform's accelerators, images, datasets and algorithms, and teams' own of the last two.

mod accelerator;
mod plan;

use std::collections::BTreeMap;

use berth_objects::json::text;
use berth_objects::{FieldError, Kind, Metadata, decode, schema};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::task::{Framework, Parameters, Task, check_files};

pub use self::accelerator::{Accelerator, Stock};
pub use self::plan::{ShapePlan, Unplanned};

pub const KINDS: [Kind; 4] = [Kind::Accelerator, Kind::Image, Kind::Dataset, Kind::Algorithm];
/// These are in namespaces, where they hide the platform's entries of the same names.
pub const TEAM_KINDS: [Kind; 2] = [Kind::TeamDataset, Kind::TeamAlgorithm];

/// Each by its object's name.
#[derive(Debug, Default)]
pub struct Catalogue {
    pub accelerators: BTreeMap<String, Accelerator>,
    images: BTreeMap<String, Image>,
    shared: Entries,
    /// By namespace.
    teams: BTreeMap<String, Entries>,
    /// The entries that are left out, and why.
    pub problems: Vec<String>,
}

/// Of the kinds that a team can have too.
#[derive(Debug, Default)]
struct Entries {
    datasets: BTreeMap<String, Dataset>,
    algorithms: BTreeMap<String, Algorithm>,
}

/// What it leaves out of `framework` and `accelerator`, it suits all of.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Image {
    /// The short name by which Tasks ask for the image; the object's name by default. Several
    /// Images may share one.
    name: Option<String>,
    /// The only framework that the image suits; any by default.
    framework: Option<Framework>,
    /// The name of the only Accelerator that the image suits; any by default.
    accelerator: Option<String>,
    /// The container image, such as registry.example/pytorch:2.
    image: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Dataset {
    /// The volume that holds the data, written as in a pod's `volumes` but without a name.
    volume: serde_json::Map<String, Value>,
    /// The absolute path at which the volume is mounted, read-only. The ranks get it as
    /// $BERTH_DATASET_PATH.
    #[schemars(pattern("^/"))]
    mount_path: String,
    /// The short name of the algorithm to run for a Task that has no algorithm or command.
    algorithm: Option<String>,
}

/// It is named and matched as an image is, and by its dataset too.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Algorithm {
    /// The short name by which Tasks ask for the algorithm; the object's name by default. Several
    /// algorithms may share one.
    name: Option<String>,
    /// The only framework that the algorithm suits; any by default.
    framework: Option<Framework>,
    /// The name of the only dataset that the algorithm suits; any by default.
    dataset: Option<String>,
    /// The name of the only Accelerator that the algorithm suits; any by default.
    accelerator: Option<String>,
    /// The short name of the Image in which the algorithm runs, unless the Task has its own.
    image: Option<String>,
    /// The command and its arguments. It runs in the folder of the algorithm's files.
    command: Vec<String>,
    /// The default values of a Task's parameters. Each becomes an argument --NAME=VALUE.
    #[schemars(with = "schema::AnyObject")]
    parameters: Parameters,
    /// The algorithm's code: the text of each file, by its path.
    pub files: BTreeMap<String, String>,
}

fn spec<T: DeserializeOwned>(object: &Value) -> Result<T, FieldError> {
    decode(&object["spec"]).map_err(|error| error.under("spec"))
}

impl Entries {
    /// As Tasks call them.
    fn algorithm_names(&self) -> impl Iterator<Item = &String> {
        self.algorithms.iter().map(|(name, own)| own.name.as_ref().unwrap_or(name))
    }
}

impl Algorithm {
    pub fn parse(object: &Value) -> Result<Self, FieldError> {
        let own: Self = spec(object)?;
        check_files(&own.files, None).map(|()| own).map_err(|error| error.under("spec"))
    }
}

impl Catalogue {
    pub fn read<E>(mut list: impl FnMut(Kind) -> Result<Vec<Value>, E>) -> Result<Self, E> {
        let mut own = Self::default();
        for kind in KINDS.into_iter().chain(TEAM_KINDS) {
            for object in list(kind)? {
                if let Err(error) = own.add(kind, &object) {
                    own.problems.push(format!(
                        "{} {} is not valid: {error}",
                        kind.name(),
                        text(&object["metadata"]["name"])
                    ));
                }
            }
        }
        Ok(own)
    }

    /// `kind` is one of [`KINDS`] or [`TEAM_KINDS`].
    pub fn add(&mut self, kind: Kind, object: &Value) -> Result<(), FieldError> {
        let metadata = Metadata::of(object)?;
        let entries = if kind.is_namespaced() {
            self.teams.entry(metadata.namespace().into()).or_default()
        } else {
            &mut self.shared
        };
        let name = metadata.name;
        match kind {
            Kind::Accelerator => drop(self.accelerators.insert(name, Accelerator::parse(object)?)),
            Kind::Image => drop(self.images.insert(name, spec(object)?)),
            Kind::Algorithm | Kind::TeamAlgorithm => {
                entries.algorithms.insert(name, Algorithm::parse(object)?);
            }
            _ => {
                let dataset: Dataset = spec(object)?;
                if dataset.volume.len() != 1 || !dataset.volume.values().all(Value::is_object) {
                    return Err(FieldError::new(
                        "spec.volume",
                        "give one source, such as {persistentVolumeClaim: {claimName: NAME}}",
                    ));
                } else if !dataset.mount_path.starts_with('/') {
                    return Err(FieldError::new("spec.mountPath", "must begin with /"));
                }
                entries.datasets.insert(name, dataset);
            }
        }
        Ok(())
    }

    /// The team's first.
    fn entries_for<'a>(&'a self, task: &Task) -> impl Iterator<Item = &'a Entries> + use<'a> {
        self.teams.get(&task.namespace).into_iter().chain([&self.shared])
    }

    fn dataset_of(&self, task: &Task) -> Option<&Dataset> {
        let name = task.spec.dataset.as_ref()?;
        self.entries_for(task).find_map(|entries| entries.datasets.get(name))
    }
}
