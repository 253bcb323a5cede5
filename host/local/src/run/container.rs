//! One container's life: start, startup probe, exit, back-off and graceful stop.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use berth_objects::RestartPolicy;
use berth_policy_kinds::usage::Span;
use rustix::process::{Pid, Signal};

use super::message::last_words;
use super::meter::{Meter, Table};
use super::plan::ContainerPlan;
use super::processes::{self, group_lives, signal_group};
use super::{ContainerState, Ended, PodFolder, Reading, Status};
use crate::now;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// A run this long resets the back-off.
const STABLE_RUN_MS: u64 = 600_000;
/// What a container gets when the grace period was used up before its turn.
const LAST_GRACE: Duration = Duration::from_secs(2);
const KILLED: i32 = 137;
const READINGS_KEPT: usize = 10;

pub(super) struct Container {
    pub plan: ContainerPlan,
    pub state: ContainerState,
    uid: String,
    restart_policy: RestartPolicy,
    grace: Duration,
    run: Option<Run>,
    backoff: Duration,
    restart_at: Instant,
}

/// A command that is running.
struct Run {
    group: Pid,
    folder: PodFolder,
    began: Instant,
    /// Known once the first process has ended. During a stop the rest of its group has the
    /// remaining grace, because a wrapping shell dies at once and the program under it may not.
    exit_code: Option<i32>,
    /// A probe or a preStop command, and when it began.
    helper: Option<(Pid, Instant)>,
    next_probe: Instant,
    failed_probes: u32,
    stopping: Option<Stopping>,
    meter: Meter,
}

struct Stopping {
    deadline: Instant,
    terminated: bool,
    /// A failed startup probe stops one container; anything else stops the pod.
    failed_probe: bool,
}

/// Far-off times are cut short, as an `Instant` can overflow.
pub(super) fn seconds(seconds: impl Into<u64>) -> Duration {
    Duration::from_secs(seconds.into().min(u32::MAX.into()))
}

impl Container {
    pub fn new(pod: &super::RunPlan, plan: ContainerPlan, state: ContainerState) -> Self {
        let mut container = Self {
            plan,
            state,
            uid: pod.uid.clone(),
            restart_policy: pod.restart_policy,
            grace: seconds(pod.grace_seconds),
            run: None,
            backoff: FIRST_BACKOFF,
            restart_at: Instant::now(),
        };
        if let Status::Running { leader, .. } = container.state.status {
            leader.into_iter().for_each(processes::kill_earlier_group);
            let message = "its supervisor was killed, or the machine went down";
            container.end(KILLED, "ContainerStatusUnknown", Some(message.into()), false);
        }
        container
    }

    pub fn is_running(&self) -> bool {
        self.run.is_some()
    }

    pub fn is_due(&self) -> bool {
        match self.state.status {
            Status::NotStarted => true,
            Status::BackingOff(_) => self.restart_at <= Instant::now(),
            Status::Running { .. } | Status::Ended(_) => false,
        }
    }

    /// The exit code of a container that will not run again.
    pub fn final_code(&self) -> Option<i32> {
        if let Status::Ended(ended) = &self.state.status { Some(ended.exit_code) } else { None }
    }

    /// Whether it has passed its startup probe, and been up for at least this long.
    pub fn has_been_ready_for(&self, time: Duration) -> bool {
        match (&self.state.status, &self.run) {
            (Status::Running { ready, .. }, Some(run)) => *ready && run.began.elapsed() >= time,
            (Status::BackingOff(ended), _) => {
                self.plan.startup_probe.is_none() && ended.reason != "StartError"
            }
            _ => false,
        }
    }

    /// Changes the state only. Record it, then call [`Self::spawn`].
    pub fn mark_running(&mut self) {
        let running = Status::Running {
            started_at: now(),
            ready: self.plan.startup_probe.is_none(),
            leader: None,
            is_starting: true,
        };
        if let Status::BackingOff(ended) = std::mem::replace(&mut self.state.status, running) {
            self.state.restarts += 1;
            self.state.previous = Some(ended);
        }
    }

    pub fn spawn(&mut self, folder: &PodFolder) {
        let log = |run: u32| -> PathBuf { folder.log(&self.plan.name, run) };
        if let Some(stale) = self.state.restarts.checked_sub(2) {
            std::fs::remove_file(log(stale)).ok();
        }
        std::fs::remove_file(folder.termination_log(&self.plan.name)).ok();
        match processes::spawn(
            &self.uid,
            &self.plan,
            &self.plan.command,
            Some(&log(self.state.restarts)),
        ) {
            Ok(group) => {
                if let Status::Running { leader, is_starting, .. } = &mut self.state.status {
                    (*leader, *is_starting) = (processes::identify(group), false);
                }
                let delay =
                    self.plan.startup_probe.as_ref().map_or(0, |probe| probe.initial_delay_seconds);
                self.run = Some(Run {
                    group,
                    folder: folder.clone(),
                    began: Instant::now(),
                    exit_code: None,
                    helper: None,
                    next_probe: Instant::now() + seconds(delay),
                    failed_probes: 0,
                    stopping: None,
                    meter: Meter::start(),
                });
            }
            Err(error) => {
                // The log is where people look first.
                std::fs::write(log(self.state.restarts), format!("berth: {error}\n")).ok();
                self.end(128, "StartError", Some(error.to_string()), false);
            }
        }
    }

    pub fn has_just_started(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.began.elapsed() < Duration::from_secs(2))
    }

    pub fn measure(&mut self, table: &Table, period_ms: u64) {
        let is_service = self.is_service();
        let Some(Run { meter, group, .. }) = &mut self.run else { return };
        meter.sample(table, *group);
        if is_service && now().saturating_sub(meter.started_at()) >= period_ms {
            let reading = meter.take(false);
            self.keep(reading);
        }
    }

    fn is_service(&self) -> bool {
        self.plan.role.is_service(self.restart_policy)
    }

    fn keep(&mut self, reading: Reading) {
        let readings = &mut self.state.readings;
        readings.push(reading);
        readings.drain(..readings.len().saturating_sub(READINGS_KEPT));
    }

    pub fn on_exit(&mut self, pid: Pid, code: i32) {
        let Some(run) = &mut self.run else { return };
        if pid == run.group {
            run.exit_code = Some(code);
        } else if run.helper.take_if(|(helper, _)| *helper == pid).is_some()
            && run.stopping.is_none()
        {
            self.on_probe(code == 0);
        }
    }

    /// Runs preStop, then sends SIGTERM, and SIGKILL at the deadline. A second call can hasten that.
    pub fn stop(&mut self, deadline: Instant) {
        self.begin_stop(deadline, false);
    }

    /// For a sidecar whose turn came after the deadline.
    pub fn stop_late(&mut self) {
        self.stop(Instant::now() + LAST_GRACE);
    }

    /// Gives up on a restart, because the pod is over.
    pub fn settle(&mut self) {
        if let Status::BackingOff(ended) = &self.state.status {
            self.state.status = Status::Ended(ended.clone());
        }
    }

    pub fn tick(&mut self) {
        let Some(run) = &mut self.run else { return };
        let overdue = run.stopping.as_ref().map(|stopping| stopping.deadline <= Instant::now());
        if let Some(code) =
            run.exit_code.filter(|_| overdue != Some(false) || !group_lives(run.group))
        {
            return self.finish(code);
        }
        match &mut run.stopping {
            Some(_) if overdue == Some(true) => signal_group(run.group, Signal::KILL),
            Some(stopping) if !stopping.terminated && run.helper.is_none() => {
                stopping.terminated = true;
                signal_group(run.group, Signal::TERM);
            }
            Some(_) => {}
            None => self.probe(),
        }
    }

    fn begin_stop(&mut self, deadline: Instant, failed_probe: bool) {
        let Some(run) = &mut self.run else { return };
        if let Some(stopping) = &mut run.stopping {
            stopping.deadline = stopping.deadline.min(deadline);
            return;
        }
        run.stopping = Some(Stopping { deadline, terminated: false, failed_probe });
        if let Some((probe, _)) = run.helper.take() {
            signal_group(probe, Signal::KILL);
        }
        let pre_stop = self.plan.pre_stop.as_ref().filter(|_| deadline > Instant::now());
        let helper =
            pre_stop.and_then(|words| processes::spawn(&self.uid, &self.plan, words, None).ok());
        run.helper = helper.map(|pid| (pid, Instant::now()));
    }

    fn probe(&mut self) {
        let (Some(run), Some(probe), Status::Running { ready: false, .. }) =
            (&mut self.run, &self.plan.startup_probe, &self.state.status)
        else {
            return;
        };
        match run.helper {
            Some((pid, began)) if began.elapsed() > seconds(probe.timeout_seconds.max(1)) => {
                signal_group(pid, Signal::KILL);
            }
            None if run.next_probe <= Instant::now() => {
                run.next_probe = Instant::now() + seconds(probe.period_seconds.max(1));
                match processes::spawn(&self.uid, &self.plan, &probe.exec.command, None) {
                    Ok(pid) => run.helper = Some((pid, Instant::now())),
                    Err(_) => self.on_probe(false),
                }
            }
            _ => {}
        }
    }

    fn on_probe(&mut self, passed: bool) {
        let (Some(run), Some(probe), Status::Running { ready, .. }) =
            (&mut self.run, &self.plan.startup_probe, &mut self.state.status)
        else {
            return;
        };
        *ready = passed;
        run.failed_probes += u32::from(!passed);
        if !passed && run.failed_probes >= probe.failure_threshold {
            self.begin_stop(Instant::now() + self.grace, true);
        }
    }

    fn finish(&mut self, code: i32) {
        let Some(Run { group, folder, stopping, mut meter, .. }) = self.run.take() else { return };
        signal_group(group, Signal::KILL);
        processes::kill_container(&self.uid, &self.plan.name);
        let failed_probe = stopping.as_ref().is_some_and(|stopping| stopping.failed_probe);
        let log = (code != 0 && self.plan.falls_back_to_log)
            .then(|| folder.log(&self.plan.name, self.state.restarts));
        let message = failed_probe
            .then(|| "its startup probe failed".into())
            .or_else(|| last_words(&folder.termination_log(&self.plan.name), log.as_deref()));
        let reading = meter.take(code == KILLED && stopping.is_none());
        if Span::counts(self.is_service(), code.into(), reading.out_of_memory) {
            self.keep(reading);
        }
        let reason = match code {
            0 => "Completed",
            _ if reading.out_of_memory => "OOMKilled",
            _ => "Error",
        };
        self.end(code, reason, message, failed_probe);
    }

    fn end(&mut self, exit_code: i32, reason: &str, message: Option<String>, failed_probe: bool) {
        let Status::Running { started_at, .. } = self.state.status else { return };
        let ended =
            Ended { exit_code, reason: reason.into(), message, started_at, finished_at: now() };
        let restarts = match self.restart_policy {
            _ if self.is_service() => true,
            RestartPolicy::Never => false,
            _ => exit_code != 0 || failed_probe,
        };
        if ended.finished_at.saturating_sub(started_at) > STABLE_RUN_MS {
            self.backoff = FIRST_BACKOFF;
        }
        self.restart_at = Instant::now() + self.backoff;
        self.backoff = MAX_BACKOFF.min(self.backoff * 2);
        self.state.status = if restarts { Status::BackingOff(ended) } else { Status::Ended(ended) };
    }
}
