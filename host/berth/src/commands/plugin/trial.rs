//! A plugin that is loaded to be looked at, with no daemon.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use berth_files::{Input, Source, documents, sources};
use berth_local::DataDir;
use berth_objects::decode;
use berth_policy::{Loader, PolicySet};
use berth_policy_kinds::{KindRule, PluginRef, Policy};
use berth_sandbox::Plugin;
use serde_json::{Map, Value, json};

use super::project::{POLICY, Project};
use super::python;
use crate::cli::Subject;
use crate::commands::offline;

pub(super) const POLICY_NAME: &str = "under-test";

pub(super) struct Trial {
    pub plugin: Arc<Plugin>,
    pub component: Vec<u8>,
    pub project: Option<Project>,
    loader: Loader,
    reference: PluginRef,
}

pub(super) fn input_of(objects: Vec<Value>) -> Result<Input> {
    Ok(Input::read(&[Source {
        name: "its objects".into(),
        text: Value::from(objects).to_string(),
        in_folder: false,
    }])?)
}

impl Trial {
    pub fn of(subject: &Subject, data_dir: Option<DataDir>) -> Result<Self> {
        let ((component, project), mut loader) =
            (super::find(&subject.plugin)?, offline::loader(&subject.loading, data_dir.as_ref())?);
        let reference = loader.sources.offer(component.clone());
        Ok(Self { plugin: loader.plugin(&reference)?, component, project, loader, reference })
    }

    /// A Python project runs natively, since it takes long to build. Any other is as in [`Self::of`].
    pub fn quickest(subject: &Subject, data_dir: Option<DataDir>) -> Result<Self> {
        let project = Project::at(Path::new(&subject.plugin)).ok().filter(python::has_native_sdk);
        let Some(project) = project else { return Self::of(subject, data_dir) };
        let mut loader = offline::loader(&subject.loading, data_dir.as_ref())?;
        let (reference, plugin) = loader.offer_native(python::start(&project)?)?;
        Ok(Self { plugin, component: Vec::new(), project: Some(project), loader, reference })
    }

    pub fn file(&self, name: &str) -> Option<PathBuf> {
        Some(self.project.as_ref()?.folder.join(name)).filter(|path| path.is_file())
    }

    /// The spec of the project's policy.
    fn usual(&self) -> Result<Value> {
        let found = sources(self.file(POLICY).as_slice())?
            .iter()
            .map(documents)
            .collect::<Result<Vec<_>, _>>()?;
        Ok(found
            .into_iter()
            .flatten()
            .map(|mut each| each.object["spec"].take())
            .find(|spec| spec["plugin"].is_object())
            .unwrap_or_default())
    }

    pub fn usual_settings(&self) -> Result<Map<String, Value>> {
        Ok(self.usual()?["settings"].as_object().cloned().unwrap_or_default())
    }

    /// The input's own, and one for this plugin, with these facts and those of the project's policy.
    pub fn policies<'a>(
        &self,
        input: &Input,
        settings: Map<String, Value>,
        facts: impl Iterator<Item = &'a String>,
        kinds: Vec<KindRule>,
    ) -> Result<PolicySet> {
        let mut own = Policy::for_plugin(POLICY_NAME, self.reference.clone());
        (own.spec.settings, own.spec.facts) =
            (settings, decode::<Option<_>>(&self.usual()?["facts"])?.unwrap_or_default());
        own.spec.selectors.kinds = kinds;
        for name in facts {
            own.spec.facts.retain(|fact| fact.name != *name);
            own.spec.facts.push(decode(&json!({"name": name, "nodeAnnotation": name}))?);
        }
        offline::load_all(&self.loader, [input.policies.clone(), vec![own]].concat(), input)
    }
}
