//! Joins this process's standard streams to a command in a pod.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_server::pod_access::{Session, WindowSize};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use signal_hook::consts::{SIGHUP, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use super::activity::Activity;
use crate::output;

/// A process in the background may hold a terminal open long after the shell has gone.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

/// The command may still be running.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Disconnected(io::Error);

/// Warns if there is none.
pub(super) fn is_there() -> bool {
    let is_there = io::stdin().is_terminal();
    if !is_there {
        output::warn("-t is left out, as standard input is no terminal");
    }
    is_there
}

/// Passes every key on, Ctrl-C too, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let usual = tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), OptionalActions::Now, &self.0).ok();
    }
}

/// Passes on each new size of the window, and restores the terminal if this process is told to end.
fn follow_signals(
    mut resize: impl FnMut(WindowSize) + Send + 'static,
    usual: Termios,
) -> io::Result<()> {
    let mut signals = Signals::new([SIGWINCH, SIGTERM, SIGHUP])?;
    let mut pass_on_size = move || {
        if let Ok(size) = tcgetwinsize(io::stdin()) {
            resize(WindowSize { columns: size.ws_col, rows: size.ws_row });
        }
    };
    pass_on_size();
    thread::spawn(move || {
        for signal in &mut signals {
            if signal != SIGWINCH {
                drop(RawMode(usual));
                std::process::exit(128 + signal);
            }
            pass_on_size();
        }
    });
    Ok(())
}

/// Returns the command's exit code.
pub(super) fn attach(session: Session, has_terminal: bool, activity: &Activity) -> Result<i32> {
    let Session { input, output, errors, resize, wait } = session;
    let raw_mode = has_terminal.then(RawMode::enter).transpose()?;
    if let Some(RawMode(usual)) = &raw_mode {
        follow_signals(resize, usual.clone())?;
    }
    if let Some(input) = input {
        let activity = activity.clone();
        thread::spawn(move || activity.copy(io::stdin(), input));
    }
    let [of_output, of_errors] = [activity.clone(), activity.clone()];
    let mut printers = vec![thread::spawn(move || of_output.copy(output, io::stdout()))];
    printers.extend(errors.map(|own| thread::spawn(move || of_errors.copy(own, io::stderr()))));
    let (code, ended) = (wait(), Instant::now());
    let may_wait = || !has_terminal || ended.elapsed() < LAST_OUTPUT;
    while printers.iter().any(|each| !each.is_finished()) && may_wait() {
        thread::sleep(Duration::from_millis(5));
    }
    match code {
        Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {
            Err(Disconnected(error).into())
        }
        other => Ok(other?),
    }
}
