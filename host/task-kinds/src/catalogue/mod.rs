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
    /// What Tasks call it; the object's name by default.
    name: Option<String>,
    /// The only one that it is for.
    framework: Option<Framework>,
    /// The only one that it is for.
    accelerator: Option<String>,
    image: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Dataset {
    /// A pod's volume, without its name.
    volume: serde_json::Map<String, Value>,
    #[schemars(pattern("^/"))]
    mount_path: String,
    /// For a Task that has no algorithm or command.
    algorithm: Option<String>,
}

/// It is named and matched as an image is, and by its dataset too.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Algorithm {
    /// What Tasks call it; the object's name by default.
    name: Option<String>,
    /// The only one that it is for.
    framework: Option<Framework>,
    /// The only one that it is for.
    dataset: Option<String>,
    /// The only one that it is for.
    accelerator: Option<String>,
    /// A short name.
    image: Option<String>,
    command: Vec<String>,
    /// The defaults of a Task's.
    #[schemars(with = "schema::AnyObject")]
    parameters: Parameters,
    /// Its code, by path.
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
