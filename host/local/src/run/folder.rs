//! One pod's folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Plan, PodState, Stop};
use crate::data_dir::{create_private, remove_if_present, write_durably};

#[derive(Clone, Debug)]
pub(crate) struct PodFolder(pub PathBuf);

const PLAN: &str = "plan.json";
const STATE: &str = "state.json";
const STOP: &str = "stop.json";

impl PodFolder {
    pub fn lock(&self) -> PathBuf {
        self.0.join("lock")
    }

    /// Where containers start, unless they name a `workingDir`.
    pub fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    pub fn volume(&self, name: &str) -> PathBuf {
        self.0.join("volumes").join(name)
    }

    pub fn log(&self, container: &str, run: u32) -> PathBuf {
        self.0.join(format!("logs/{container}.{run}.log"))
    }

    pub fn termination_log(&self, container: &str) -> PathBuf {
        self.0.join(format!("logs/{container}.termination"))
    }

    pub fn write_plan(&self, plan: &Plan) -> io::Result<()> {
        let volumes = plan.empty_dirs.iter().map(|name| self.volume(name));
        let mut folders = [self.work(), self.0.join("logs")].into_iter().chain(volumes);
        folders.try_for_each(|folder| create_private(&folder))?;
        // The pod finds out for itself if one cannot be made.
        plan.host_folders.iter().for_each(|folder| _ = fs::create_dir_all(folder));
        self.write(PLAN, plan)
    }

    pub fn plan(&self) -> io::Result<Option<Plan>> {
        read(&self.0.join(PLAN))
    }

    pub fn exists(&self) -> bool {
        self.0.join(PLAN).exists()
    }

    pub fn state(&self) -> io::Result<Option<PodState>> {
        read(&self.0.join(STATE))
    }

    pub fn write_state(&self, state: &PodState) -> io::Result<()> {
        self.write(STATE, state)
    }

    pub fn stop(&self) -> Option<Stop> {
        read(&self.0.join(STOP)).ok()?
    }

    pub fn set_stop(&self, stop: Option<Stop>) -> io::Result<()> {
        match stop {
            _ if stop == self.stop() => Ok(()),
            Some(stop) => self.write(STOP, &stop),
            None => remove_if_present(&self.0.join(STOP)),
        }
    }

    fn write(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        write_durably(&self.0.join(name), &serde_json::to_vec(value)?)
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match fs::read(path) {
        // The daemon writes a damaged file anew from its store, as it does a missing one.
        Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
