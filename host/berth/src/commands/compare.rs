//! What `simulate` and `replay` share: the second set of policies, thresholds and the report.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use berth_files::{Input, sources};
use berth_policy::Loader;
use berth_policy_kinds::Tenants;
use berth_simulator::{Alteration, Changed, Comparison, Figure, Summary};

use super::offline;
use crate::cli::{Comparing, Format};
use crate::{output, render};

pub fn check(flags: &Comparing) -> Result<()> {
    let relative =
        flags.fail_if.iter().find(|each| each.needs_two_sides() && !flags.has_two_sides());
    ensure!(
        relative.is_none(),
        "--fail-if {:?} needs --against or --without",
        relative.map_or("", |each| &each.text)
    );
    Ok(())
}

pub fn check_without(flags: &Comparing, ids: impl Iterator<Item = String>) -> Result<()> {
    let ids = std::collections::BTreeSet::from_iter(ids);
    let unknown = flags.without.iter().find(|id| !ids.contains(*id));
    ensure!(
        unknown.is_none(),
        "--without {}: there is no such policy; the policies are [{}]",
        unknown.map_or("", |id| id),
        Vec::from_iter(ids).join(", ")
    );
    Ok(())
}

/// With the files that it names. A policy there that has a candidate runs that.
pub fn alteration(
    flags: &Comparing,
    loader: &mut Loader,
    tenants: &Tenants,
) -> Result<(Alteration, Input)> {
    let is_manifest = |given: &String| {
        let path = Path::new(given);
        given == "-"
            || (berth_bundled::component(given).is_none()
                && (path.is_dir()
                    || path.extension().is_some_and(|own| !own.eq_ignore_ascii_case("wasm"))))
    };
    let (paths, plugins): (Vec<_>, Vec<_>) = flags.against.iter().cloned().partition(is_manifest);
    let mut files = Input::read(&sources(&Vec::from_iter(paths.iter().map(PathBuf::from)))?)?;
    ensure!(
        paths.is_empty() || !files.policies.is_empty(),
        "--against {}: there is no policy in it",
        paths.join(" ")
    );
    files.tenants = tenants.clone();
    let written = Vec::from_iter(
        files.policies.iter().map(|policy| policy.promoted().unwrap_or_else(|| policy.clone())),
    );
    let loaded = offline::with_plugins(written.clone(), &plugins, loader)
        .and_then(|all| offline::load_all(loader, all, &files))?;
    let (policies, plugins) =
        loaded.iter().cloned().partition(|active| written.contains(&active.policy));
    Ok((Alteration { policies, plugins, without: flags.without.clone() }, files))
}

pub fn conclude(flags: &Comparing, comparison: &Comparison, format: Format) -> Result<ExitCode> {
    let Comparison { figures, changes, before, after } = comparison;
    output::show(format, comparison, || render::comparison(comparison, format == Format::Wide))?;
    judge(flags, figures, &[before, after], changes)
}

pub fn judge(
    flags: &Comparing,
    figures: &[Figure],
    sides: &[&Summary],
    changes: &[Changed],
) -> Result<ExitCode> {
    let passed = flags.fail_if.iter().filter_map(|each| {
        let Figure { name, before, after } = each.passed_by(figures)?;
        Some(format!(
            "{}: {name} is {after}{}",
            each.text,
            if sides.len() > 1 { format!(", from {before}") } else { String::new() }
        ))
    });
    let passed = Vec::from_iter(passed);
    if let Some(file) = &flags.html {
        std::fs::write(file, render::page(figures, sides, changes, &passed))
            .with_context(|| file.display().to_string())?;
    }
    for line in passed.iter() {
        output::note(format_args!("failed on {line}"));
    }
    Ok(if passed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
