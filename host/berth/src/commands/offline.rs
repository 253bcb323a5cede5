//! Reads the files and loads the policies for the commands that need no daemon.

use std::path::Path;

use anyhow::{Context, Result, bail};
use berth_files::{Input, sources};
use berth_local::DataDir;
use berth_policy::{Granter, Loader, PolicyError, PolicySet};
use berth_policy_kinds::{PluginRef, Policy};
use berth_sandbox::{LoadError, Sandbox};

use super::plugin;
use crate::cli::{Loading, Offline, SCHEDULER_NAME};

pub fn load(arguments: &Offline, data_dir: Option<DataDir>) -> Result<(Input, PolicySet)> {
    let input =
        Input::read_with(&sources(&arguments.files)?, arguments.inference.kinds(SCHEDULER_NAME)?)?;
    let policies = policies(&input, arguments, data_dir)?;
    Ok((input, policies))
}

/// A policy that does not load is an error here, whatever its `failurePolicy`: a result without it
/// would answer another question than the one that was asked.
pub fn policies(
    input: &Input,
    arguments: &Offline,
    data_dir: Option<DataDir>,
) -> Result<PolicySet> {
    let mut loader = loader(&arguments.loading, data_dir.as_ref())?;
    let policies = with_plugins(input.policies.clone(), &arguments.plugins, &mut loader)?;
    load_all(&loader, policies, input)
}

/// Adds a policy for each plugin that none of them names.
pub fn with_plugins(
    mut policies: Vec<Policy>,
    plugins: &[String],
    loader: &mut Loader,
) -> Result<Vec<Policy>> {
    for given in plugins {
        let (name, reference) = resolve(given, loader)?;
        let is_it = |own: &PluginRef| {
            *own == reference || own.sha256().is_some_and(|hash| reference.sha256() == Some(hash))
        };
        if !policies.iter().flat_map(Policy::plugins).any(is_it) {
            let name = std::iter::once(name.clone())
                .chain((2..).map(|number| format!("{name}-{number}")))
                .find(|name| policies.iter().all(|policy| policy.id() != *name));
            policies.push(Policy::for_plugin(&name.unwrap_or_default(), reference));
        }
    }
    Ok(policies)
}

pub fn load_all(loader: &Loader, policies: Vec<Policy>, input: &Input) -> Result<PolicySet> {
    let (mut set, mut granter) = (PolicySet::default(), Granter::new(&input.tenants));
    for mut policy in policies {
        let (id, grant) = (policy.id(), granter.next(&mut policy));
        match loader.load(policy, grant.as_ref()) {
            Err(PolicyError::Load(error @ LoadError::Missing(_))) => {
                bail!(
                    "policy {id}: {error}; name its file with --plugin, or on the other side of a comparison with --against"
                )
            }
            loaded => set.insert(loaded.with_context(|| format!("policy {id}"))?.into()),
        };
    }
    Ok(set)
}

pub fn loader(flags: &Loading, data_dir: Option<&DataDir>) -> Result<Loader> {
    // Only what plugins print is logged, unless a daemon has set up its own log.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .without_time()
        .with_target(false)
        .try_init()
        .ok();
    let sandbox = Sandbox::new(
        std::env::current_exe()?,
        data_dir.map(DataDir::cache).as_deref(),
        flags.limits.limits(),
    )?;
    Ok(Loader::new(sandbox, flags.fetching.sources(data_dir.map(DataDir::plugins))))
}

/// A name for its policy, and the plugin.
fn resolve(given: &str, loader: &mut Loader) -> Result<(String, PluginRef)> {
    let path = Path::new(given);
    let looks_like_a_file = given.contains(['/', '.']) || path.is_file();
    if berth_bundled::component(given).is_some() || !looks_like_a_file {
        return Ok((given.to_owned(), PluginRef::bundled(given)));
    }
    let Some(stem) = path.file_stem() else { bail!("{given} is not a file") };
    Ok((stem.to_string_lossy().into_owned(), loader.sources.offer(plugin::read(path)?)))
}
