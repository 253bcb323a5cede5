//! Starts, reaps and hunts down a pod's processes.
//!
//! Each command leads a process group. A process that leaves its group is still known by a mark in
//! its environment, and one that sheds that too is adopted by the supervisor when its parent dies.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{self as system, Pid, Signal, WaitOptions};
use sysinfo::{Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::plan::ContainerPlan;
use super::state::{PodState, ProcessId, Status};

const MARK: &str = "BERTH_CONTAINER_ID";

pub(super) fn adopt_orphans() -> io::Result<()> {
    Ok(system::set_child_subreaper(Some(system::getpid()))?)
}

/// With a container's environment and folder. It ends when the container does.
pub(super) fn command_in(uid: &str, plan: &ContainerPlan, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(&plan.environment).env(MARK, format!("{uid}/{}", plan.name));
    command.current_dir(&plan.working_dir);
    command
}

/// Runs a command in a container's environment. Output is dropped unless there is a log.
pub(super) fn spawn(
    uid: &str,
    plan: &ContainerPlan,
    words: &[String],
    log: Option<&Path>,
) -> io::Result<Pid> {
    let (program, arguments) = words.split_first().ok_or_else(|| io::Error::other("no command"))?;
    if !plan.working_dir.is_dir() {
        return Err(io::Error::other(format!(
            "workingDir {} does not exist",
            plan.working_dir.display()
        )));
    }
    let output = || {
        log.map_or(Ok(Stdio::null()), |log| {
            File::options().append(true).create(true).open(log).map(Stdio::from)
        })
    };
    let child = command_in(uid, plan, program)
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(output()?)
        .stderr(output()?)
        .process_group(0)
        .spawn()
        .map_err(|error| cannot_run(program, &error))?;
    Ok(Pid::from_child(&child))
}

pub(super) fn cannot_run(program: &str, error: &io::Error) -> io::Error {
    let is_missing_from_path = error.kind() == io::ErrorKind::NotFound && !program.contains('/');
    io::Error::other(if is_missing_from_path {
        format!(
            "cannot run {program:?}: it is not on the PATH; check its spelling, or write ./{program} for a file in the working folder"
        )
    } else {
        format!("cannot run {program:?}: {error}")
    })
}

/// The children that have ended, adopted ones too, with their exit codes.
pub(super) fn reap() -> impl Iterator<Item = (Pid, i32)> {
    std::iter::from_fn(|| {
        let (pid, status) = system::wait(WaitOptions::NOHANG).ok()??;
        let by_signal = status.terminating_signal().map(|signal| 128 + signal);
        Some((pid, status.exit_status().or(by_signal).unwrap_or(128)))
    })
}

/// A group that is already gone needs no signal.
pub(super) fn signal_group(group: Pid, signal: Signal) {
    system::kill_process_group(group, signal).ok();
}

pub(super) fn group_lives(group: Pid) -> bool {
    system::test_kill_process_group(group).is_ok()
}

pub(super) fn identify(pid: Pid) -> Option<ProcessId> {
    let (mut table, key) = (System::new(), sysinfo::Pid::from_u32(pid.as_raw_pid() as u32));
    table.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[key]),
        true,
        ProcessRefreshKind::nothing(),
    );
    Some(ProcessId { pid: pid.as_raw_pid(), start_seconds: table.process(key)?.start_time() })
}

/// Kills a group that an earlier supervisor started, if its leader is still the same process.
pub(super) fn kill_earlier_group(leader: ProcessId) {
    if let Some(group) = Pid::from_raw(leader.pid).filter(|pid| identify(*pid) == Some(leader)) {
        signal_group(group, Signal::KILL);
    }
}

/// Kills what one container left behind.
pub(super) fn kill_container(uid: &str, name: &str) {
    let mark = format!("{MARK}={uid}/{name}");
    kill_all(|process| process.environ().iter().any(|variable| *variable == *mark));
}

/// Kills all that belongs to the pod, whichever supervisor started it.
pub(super) fn kill_pod(uid: &str) {
    let own = sysinfo::get_current_pid().ok();
    kill_all(|process| process.parent() == own || belongs_to_pod(process, uid));
}

/// Kills what a supervisor that has died may have left. It spares the caller's own children, so the
/// daemon can call it.
pub(crate) fn kill_abandoned(uid: &str, state: &PodState) {
    for container in &state.containers {
        if let Status::Running { leader: Some(leader), .. } = container.status {
            kill_earlier_group(leader);
        }
    }
    kill_all(|process| belongs_to_pod(process, uid));
}

fn belongs_to_pod(process: &Process, uid: &str) -> bool {
    let mark = format!("{MARK}={uid}/");
    process.environ().iter().any(|each| each.as_encoded_bytes().starts_with(mark.as_bytes()))
}

/// Goes round until none is left, since the doomed may fork or orphan others meanwhile. A process
/// that is stuck in the kernel is given up on, with its signal pending.
fn kill_all(is_doomed: impl Fn(&Process) -> bool) {
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
    for _ in 0..500 {
        let mut table = System::new();
        table.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        let living =
            table.processes().values().filter(|each| each.status() != ProcessStatus::Zombie);
        if living.filter(|process| is_doomed(process) && process.kill()).count() == 0 {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}
