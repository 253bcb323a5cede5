//! `berth plugin`.

mod bench;
mod cases;
mod dev;
mod go;
mod inspect;
mod new;
mod project;
mod python;
mod rust;
mod sdk;
mod trial;
mod upgrade;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use berth_local::DataDir;
use berth_sandbox::{Limits, LoadError, sha256_hex};
use berth_server::{Pushed, Remote};

use self::project::Project;
use self::trial::Trial;
use super::follow::Link;
use crate::cli::Plugin;
use crate::output;

pub fn run(command: Plugin, data_dir: Option<DataDir>, link: &Link) -> Result<ExitCode> {
    match command {
        Plugin::New { folder, language } => new::make(&folder, language)?,
        Plugin::Build { folder } => print_hash(&sha256_hex(&Project::at(&folder)?.build()?))?,
        Plugin::Upgrade { folder } => upgrade::run(&Project::at(&folder)?)?,
        Plugin::Inspect { subject, output } => {
            inspect::run(&Trial::of(&subject, data_dir)?, output.format)?
        }
        Plugin::Test { subject, files, sandbox } => {
            let load = if sandbox { Trial::of } else { Trial::quickest };
            return cases::run(&load(&subject, data_dir)?, files);
        }
        Plugin::Bench(arguments) => {
            bench::run(&Trial::of(&arguments.subject, data_dir)?, &arguments)?
        }
        Plugin::Dev { folder } => dev::run(&Project::at(&folder)?, link)?,
        Plugin::Push { subject, to: None } => push(&find(&subject.plugin)?.0, &*link.connect()?)?,
        Plugin::Push { subject, to: Some(location) } => {
            let (Trial { plugin, component, .. }, client) =
                (Trial::of(&subject, data_dir)?, subject.loading.fetching.registry.client());
            let pushed =
                client.push(&location, &component, &plugin.exports(), &plugin.imports())?;
            output::note(format_args!("Pushed {pushed}"));
            print_hash(plugin.sha256())?;
        }
        Plugin::Pull { from, output, sha256, registry } => {
            let component = registry.client().pull(&from, sha256.as_deref())?.component;
            std::fs::write(&output, &component).with_context(|| output.display().to_string())?;
            print_hash(&sha256_hex(&component))?;
        }
        Plugin::Bundled => list_bundled()?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A project's component, with that project; a file; or a bundled plugin.
fn find(given: &str) -> Result<(Vec<u8>, Option<Project>)> {
    let path = Path::new(given);
    match berth_bundled::component(given) {
        _ if path.is_dir() => {
            Project::at(path).and_then(|project| Ok((project.component()?, Some(project))))
        }
        Some(component) if !path.exists() => Ok((component.to_vec(), None)),
        None if !path.exists() && !given.contains(['/', '.']) => bail!(
            "{given} is no file, project or bundled plugin; `berth plugin bundled` lists those"
        ),
        _ => Ok((read(path)?, None)),
    }
}

fn print_hash(sha256: &str) -> Result<()> {
    Ok(output::print(&[format!("sha256:{sha256}")])?)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut component = Vec::new();
    File::open(path)
        .and_then(|file| file.take(Limits::PLUGIN_BYTES as u64 + 1).read_to_end(&mut component))
        .with_context(|| path.display().to_string())?;
    ensure!(component.len() <= Limits::PLUGIN_BYTES, "{}: {}", path.display(), LoadError::TooLarge);
    Ok(component)
}

fn push(component: &[u8], client: &dyn Remote) -> Result<()> {
    let Pushed { sha256, problem } = client.push_plugin(component)?;
    if let Some(problem) = problem {
        output::warn(format_args!("it is stored, but will not load: {problem}"));
    }
    print_hash(&sha256)
}

fn list_bundled() -> Result<()> {
    let line =
        |(name, component): &(&str, &[u8])| format!("{name}\tsha256:{}", sha256_hex(component));
    Ok(output::print(&berth_bundled::PLUGINS.iter().map(line).collect::<Vec<_>>())?)
}
