//! `berth simulate`.

use std::cell::Cell;
use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_local::DataDir;
use berth_server::PodExplanation;
use berth_simulator::{Options, Progress, simulate};
use indicatif::{ProgressBar, ProgressStyle};

use crate::cli::{Format, Simulate};
use crate::{output, render};

const QUIET_START: Duration = Duration::from_secs(1);
/// Where there is no terminal to redraw, as in CI.
const BETWEEN_LINES: Duration = Duration::from_secs(5);

pub fn run(arguments: &Simulate, data_dir: Option<DataDir>) -> Result<()> {
    let (input, policies) = super::offline::load(&arguments.offline, data_dir)?;
    let options = Options {
        seed: arguments.offline.seed,
        fill_gpus: arguments.fill_gpus,
        settings: arguments.sharing.settings(),
    };
    let report = simulate(&input, policies, options, &progress_display("pods")?)?;
    let format = arguments.offline.output.format;
    let Some(wanted) = &arguments.explain else {
        return output::show(format, &report, || render::report(&report, format == Format::Wide));
    };
    let mut pods = report.pods.into_iter().filter(|pod| !pod.preempted);
    let pod = pods
        .find(|pod| pod.name == *wanted || format!("{}/{}", pod.namespace, pod.name) == *wanted);
    let pod = pod.with_context(|| format!("there is no pod {wanted:?}; `-o wide` lists them"))?;
    let explanation = PodExplanation {
        namespace: pod.namespace,
        name: pod.name,
        node: pod.node,
        gpus: pod.gpus,
        admission: pod.admission,
        decision: pod.decision,
    };
    output::show(format, &explanation, || render::explanation(&explanation))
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
