//! `berth simulate`.

use std::cell::Cell;
use std::io::{IsTerminal, stderr};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_files::{Input, sources};
use berth_local::DataDir;
use berth_policy_kinds::Policy;
use berth_server::PodExplanation;
use berth_simulator::{
    Alteration, Comparison, Options, PodRecord, Progress, Report, figures, simulate,
};
use indicatif::{ProgressBar, ProgressStyle};

use super::{compare, offline};
use crate::cli::{Format, Simulate};
use crate::{output, render};

const QUIET_START: Duration = Duration::from_secs(1);
/// Where there is no terminal to redraw, as in CI.
const BETWEEN_LINES: Duration = Duration::from_secs(5);

pub fn run(arguments: &Simulate, data_dir: Option<DataDir>) -> Result<ExitCode> {
    let Simulate { offline, comparing, .. } = arguments;
    compare::check(comparing)?;
    let (mut input, mut loader) = (
        Input::read_with(
            &sources(&offline.files)?,
            offline.inference.kinds(&arguments.scheduler_name)?,
        )?,
        offline::loader(&offline.loading, data_dir.as_ref())?,
    );
    let first = offline::with_plugins(input.policies.clone(), &offline.plugins, &mut loader)?;
    let options = Options {
        seed: offline.seed,
        fill_gpus: arguments.fill_gpus,
        settings: arguments.sharing.settings(),
        start: arguments.start.unwrap_or(input.cluster.read_at),
        is_compared: comparing.has_two_sides(),
        is_instant: false,
        estimates_starts: arguments.estimate_starts,
        half_life_ms: arguments.sharing.fair_share_half_life,
    };
    let (alteration, files) = compare::alteration(comparing, &mut loader, &input.tenants)?;
    compare::check_without(comparing, first.iter().map(Policy::id))?;
    input.add_facts(files);
    let run = |alteration: &Alteration| -> Result<Report> {
        let policies = alteration.applied_to(&offline::load_all(&loader, first.clone(), &input)?);
        Ok(simulate(&input, policies, options.clone(), &progress_display("pods")?)?)
    };
    let (mut report, format) = (run(&Alteration::default())?, offline.output.format);
    if comparing.has_two_sides() {
        return compare::conclude(comparing, &Comparison::of(report, run(&alteration)?), format);
    }
    let untried = first.iter().filter(|policy| policy.spec.candidate.is_some());
    report.summary.warnings.extend(untried.map(|policy| {
        format!("{}: its candidate did not run; name its file with --against too", policy.id())
    }));
    let code = compare::judge(
        comparing,
        &figures(&report.summary, &report.summary, 0),
        &[&report.summary],
        &[],
    )?;
    show(report, arguments.explain.as_ref(), format).map(|()| code)
}

fn show(report: Report, explain: Option<&String>, format: Format) -> Result<()> {
    let Some(wanted) = explain else {
        return output::show(format, &report, || render::report(&report, format == Format::Wide));
    };
    let is_wanted = |pod: &PodRecord| {
        pod.name == *wanted || format!("{}/{}", pod.namespace, pod.name) == *wanted
    };
    let pod = report.pods.into_iter().filter(PodRecord::is_last_attempt).find(is_wanted);
    let pod = pod.with_context(|| format!("there is no pod {wanted:?}; `-o wide` lists them"))?;
    if let Some(wait) = pod.start.map(|start| start - pod.submit).filter(|ms| *ms >= 1000) {
        output::note(format_args!("It waited {} s. This is its last attempt.", wait / 1000));
    }
    if let Some(reason) = pod.reason.as_ref().filter(|_| pod.preempted) {
        output::note(format_args!("In the end it was {reason}."));
    }
    if let Some(estimate) = &pod.estimate {
        let after = |start: u64| format!("{} s", start.saturating_sub(pod.submit) / 1000);
        let latest = estimate.latest_start.map_or("unknown".into(), after);
        output::note(format_args!(
            "Its likely wait was {}, and its longest {latest}.",
            after(estimate.likely_start)
        ));
    }
    let explanation = PodExplanation {
        namespace: pod.namespace,
        name: pod.name,
        node: pod.node,
        gpus: pod.gpus,
        admission: pod.admission,
        decision: pod.decision,
        estimate: None,
    };
    output::show(format, &explanation, || {
        render::explanation(&explanation, pod.reason.as_deref(), None)
    })
}

/// Shows nothing in a short run. The bar clears itself when it is dropped.
pub(super) fn progress_display(things: &'static str) -> Result<impl Fn(Progress)> {
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} {msg}, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style).with_message(things);
    let (is_terminal, shown_at) = (stderr().is_terminal(), Cell::new(Instant::now()));
    Ok(move |Progress { done, total }| {
        if is_terminal && shown_at.get().elapsed() > QUIET_START {
            bar.update(|state| state.set_len(total as u64));
            bar.set_position(done as u64);
        } else if !is_terminal && shown_at.get().elapsed() > BETWEEN_LINES {
            output::note(format_args!("tried {done} of {total} {things}"));
            shown_at.set(Instant::now());
        }
    })
}
