//! `berth replay` and `berth journal`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use berth_journal::Reader;
use berth_local::DataDir;
use berth_simulator::{Alteration, Comparison, Recording, figures};

use super::simulate::progress_display;
use super::{compare, offline};
use crate::cli::Replay;
use crate::{output, render};

/// With no other policies, it fails if any decision comes out differently.
pub fn run(
    Replay { journal, since, output, comparing, loading }: &Replay,
    data_dir: Option<DataDir>,
) -> Result<ExitCode> {
    compare::check(comparing)?;
    let path = journal
        .clone()
        .or(data_dir.as_ref().map(DataDir::journal))
        .context("name a journal: a file from `berth journal`")?;
    let (journal, mut loader) = (
        Reader::open(&path).with_context(|| format!("cannot open {}; name a file from `berth journal`, or the --data-dir of a daemon that has run", path.display()))?,
        offline::loader(loading, data_dir.as_ref())?,
    );
    let (alteration, files) = compare::alteration(comparing, &mut loader, &Default::default())?;
    let recording =
        Recording::reproduce(&journal, &loader, *since, &progress_display("segments")?)?;
    let exact = &recording.reproduction;
    ensure!(
        exact.runs > 0,
        "{} has nothing in it yet; replay it once the daemon has scheduled some pods",
        path.display()
    );
    if let Some(since) = since.filter(|since| *since > exact.from.0) {
        output::note(format_args!(
            "It begins {} before --since, where a segment of the journal does.",
            render::duration((since - exact.from.0) / 1000)
        ));
    }
    let run = |alteration: &Alteration| -> Result<_> {
        Ok(recording.what_if(alteration, &files, &progress_display("pods")?)?)
    };
    if comparing.has_two_sides() {
        compare::check_without(
            comparing,
            exact.plugins.iter().filter_map(|each| Some(each.split_once('=')?.0.to_owned())),
        )?;
        render::reproduction(exact).iter().take(1).for_each(output::note);
        return compare::conclude(
            comparing,
            &Comparison::of(run(&Alteration::default())?, run(&alteration)?),
            output.format,
        );
    }
    output::show(output.format, exact, || render::reproduction(exact))?;
    let mut code = ExitCode::SUCCESS;
    if comparing.html.is_some() || !comparing.fail_if.is_empty() {
        let summary = &run(&Alteration::default())?.summary;
        code = compare::judge(comparing, &figures(summary, summary, 0), &[summary], &[])?;
    }
    Ok(if exact.differing == 0 { code } else { ExitCode::FAILURE })
}

pub fn export(data_dir: &DataDir) -> Result<()> {
    ensure!(
        !io::stdout().is_terminal(),
        "the journal is not text; send it to a file with > journal.db"
    );
    let failed = || data_dir.journal().display().to_string();
    let copy = tempfile::NamedTempFile::new_in(data_dir.path()).with_context(failed)?;
    Reader::copy(&data_dir.journal(), copy.path()).with_context(failed)?;
    io::copy(&mut File::open(copy.path())?, &mut io::stdout().lock())?;
    Ok(())
}
