//! The process that runs one pod's containers in Kubernetes' order, and stops them in reverse.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use berth_objects::{ContainerRole, RestartPolicy};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::container::{Container, seconds};
use super::meter::Table;
use super::{Phase, PodFolder, PodState, RunPlan, Status, processes};
use crate::data_dir::{is_locked, take_lock};
use crate::now;

/// The subcommand that must call [`supervise`] with its four arguments.
pub const SUPERVISE_COMMAND: &str = "supervise-pod";

const BUSY_TICK: Duration = Duration::from_millis(10);
const IDLE_TICK: Duration = Duration::from_millis(100);
const BETWEEN_SAMPLES: Duration = Duration::from_secs(1);
/// Processes start within microseconds of each other, so a sidecar gets this head start.
const SIDECAR_LEAD: Duration = Duration::from_millis(100);

struct Supervisor {
    folder: PodFolder,
    plan: RunPlan,
    containers: Vec<Container>,
    saved: PodState,
    saved_at: Instant,
    ending: Option<Ending>,
    /// The last container that this supervisor has started. Those before it hold nothing up again.
    reached: usize,
}

struct Ending {
    /// `None` for a pod that goes on later.
    phase: Option<Phase>,
    reason: Option<&'static str>,
    began: Instant,
    grace: Duration,
}

/// Runs the pod in `folder` until it ends, is told to stop, or has been without a daemon holding
/// `daemon_lock` for `orphan_seconds`.
pub fn supervise(
    folder: &Path,
    daemon_lock: &Path,
    orphan_seconds: u64,
    usage_period_ms: u64,
) -> io::Result<()> {
    let folder = PodFolder(folder.to_owned());
    let (Some(_lock), Some(plan)) = (take_lock(&folder.lock())?, folder.plan()?) else {
        return Ok(());
    };
    let signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT, SIGHUP, SIGQUIT] {
        signal_hook::flag::register(signal, signalled.clone())?;
    }
    processes::adopt_orphans()?;
    let mut supervisor = Supervisor::resume(folder, plan)?;
    let (mut daemon_seen, mut measured) = (Instant::now(), Instant::now());
    while !supervisor.saved.phase.is_final() {
        // A short run would otherwise go unmeasured.
        let is_young = supervisor.containers.iter().any(Container::has_just_started);
        if measured.elapsed() >= if is_young { IDLE_TICK } else { BETWEEN_SAMPLES } {
            let table = Table::read();
            for each in &mut supervisor.containers {
                each.measure(&table, usage_period_ms);
            }
            measured = Instant::now();
        }
        let has_daemon = is_locked(daemon_lock);
        if has_daemon {
            daemon_seen = Instant::now();
        }
        let is_orphan = !has_daemon && daemon_seen.elapsed() >= seconds(orphan_seconds);
        if supervisor.tick(is_orphan || signalled.load(Ordering::Relaxed)) {
            supervisor.finish();
            break;
        }
        let is_busy = supervisor.saved_at.elapsed() < Duration::from_secs(1);
        std::thread::sleep(if is_busy { BUSY_TICK } else { IDLE_TICK });
    }
    Ok(())
}

impl Supervisor {
    fn resume(folder: PodFolder, plan: RunPlan) -> io::Result<Self> {
        let earlier = folder.state()?;
        if earlier.is_some() {
            processes::kill_pod(&plan.uid);
        }
        let saved = earlier.unwrap_or(PodState { started_at: now(), ..PodState::default() });
        let container = |(index, own)| {
            Container::new(&plan, own, saved.containers.get(index).cloned().unwrap_or_default())
        };
        let containers = plan.containers.iter().cloned().enumerate().map(container).collect();
        Ok(Self {
            folder,
            plan,
            containers,
            saved,
            saved_at: Instant::now(),
            ending: None,
            reached: 0,
        })
    }

    /// Returns whether the pod has stopped.
    fn tick(&mut self, must_pause: bool) -> bool {
        for (pid, code) in processes::reap() {
            for container in &mut self.containers {
                container.on_exit(pid, code);
            }
        }
        self.containers.iter_mut().for_each(Container::tick);
        self.consider_ending(must_pause);
        match &self.ending {
            Some(_) if !self.containers.iter().any(Container::is_running) => return true,
            Some(ending) => stop_in_order(&mut self.containers, ending),
            None => self.start_what_is_due(),
        }
        // A full disk is no reason to stop running processes; the next tick tries again.
        self.save(self.phase_so_far(), None).ok();
        false
    }

    fn consider_ending(&mut self, must_pause: bool) {
        let has_plan = self.folder.exists();
        let stop = if has_plan { self.folder.stop() } else { self.folder.deletion_mark() };
        let is_deleted = stop.is_some_and(|stop| !stop.resumable);
        let grace = match stop.and_then(|stop| stop.grace_seconds) {
            _ if !has_plan && stop.is_none() => Duration::ZERO,
            asked => seconds(asked.unwrap_or(self.plan.grace_seconds)),
        };
        if let Some(ending) = &mut self.ending {
            ending.grace = ending.grace.min(grace);
            return;
        }
        let age = Duration::from_millis(now().saturating_sub(self.saved.started_at));
        let (phase, reason) = match self.outcome() {
            Some(phase) => (Some(phase), None),
            None if is_deleted || !has_plan => (Some(Phase::Failed), Some("Deleted")),
            None if self.plan.deadline_seconds.is_some_and(|limit| age >= seconds(limit)) => {
                (Some(Phase::Failed), Some("DeadlineExceeded"))
            }
            None if stop.is_none() && !must_pause => return,
            None if self.plan.restart_policy == RestartPolicy::Never && self.work_is_running() => {
                (Some(Phase::Failed), Some("Terminated"))
            }
            None => (None, None),
        };
        self.ending = Some(Ending { phase, reason, began: Instant::now(), grace });
    }

    fn with_role(&self, role: ContainerRole) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(move |container| container.plan.role == role)
    }

    fn work_is_running(&self) -> bool {
        self.containers
            .iter()
            .any(|each| each.is_running() && each.plan.role != ContainerRole::Sidecar)
    }

    /// The final phase, once the containers have decided it. Sidecars have no say.
    fn outcome(&self) -> Option<Phase> {
        if self
            .with_role(ContainerRole::Init)
            .filter_map(Container::final_code)
            .any(|code| code != 0)
        {
            return Some(Phase::Failed);
        }
        let codes: Vec<i32> =
            self.with_role(ContainerRole::App).map(Container::final_code).collect::<Option<_>>()?;
        Some(if codes.iter().all(|code| *code == 0) { Phase::Succeeded } else { Phase::Failed })
    }

    fn phase_so_far(&self) -> Phase {
        let has_begun = |app: &Container| app.state.status != Status::NotStarted;
        if self.with_role(ContainerRole::App).any(has_begun) {
            Phase::Running
        } else {
            Phase::Pending
        }
    }

    fn start_what_is_due(&mut self) {
        for index in 0..self.containers.len() {
            if self.containers[index].is_due() && !self.start(index) {
                return;
            }
            let container = &self.containers[index];
            let lets_the_next_start = match container.plan.role {
                ContainerRole::App => true,
                ContainerRole::Init => container.final_code() == Some(0),
                ContainerRole::Sidecar => {
                    container.has_been_ready_for(SIDECAR_LEAD) || index < self.reached
                }
            };
            if !lets_the_next_start {
                return;
            }
        }
    }

    /// Nothing starts that is not on record, so that a crash can lose a run but never repeat one.
    fn start(&mut self, index: usize) -> bool {
        let before = self.containers[index].state.clone();
        self.containers[index].mark_running();
        let is_recorded = self.save(self.phase_so_far(), None).is_ok();
        if is_recorded {
            self.containers[index].spawn(&self.folder);
            self.reached = self.reached.max(index);
        } else {
            self.containers[index].state = before;
        }
        is_recorded
    }

    fn finish(&mut self) {
        processes::kill_pod(&self.plan.uid);
        processes::reap().for_each(drop);
        let (phase, reason) =
            self.ending.as_ref().map_or((None, None), |ending| (ending.phase, ending.reason));
        if phase.is_some() {
            self.containers.iter_mut().for_each(Container::settle);
        }
        // Without this record a finished run would count as lost, so it waits for room on the disk.
        // A deleted pod does not wait, since its own files may be what fills the disk.
        while self.save(phase.unwrap_or(self.phase_so_far()), reason).is_err()
            && self.folder.exists()
            && self.folder.stop().is_none_or(|stop| stop.resumable)
        {
            std::thread::sleep(IDLE_TICK);
        }
    }

    fn save(&mut self, phase: Phase, reason: Option<&str>) -> io::Result<()> {
        let state = PodState {
            phase,
            reason: reason.map(String::from),
            started_at: self.saved.started_at,
            containers: self.containers.iter().map(|container| container.state.clone()).collect(),
        };
        if state != self.saved {
            self.folder.write_state(&state)?;
            (self.saved, self.saved_at) = (state, Instant::now());
        }
        Ok(())
    }
}

/// The work first and all at once, then each sidecar from the last to the first.
fn stop_in_order(containers: &mut [Container], ending: &Ending) {
    let deadline = ending.began + ending.grace;
    let running = containers.iter_mut().filter(|container| container.is_running());
    let (sidecars, work): (Vec<_>, Vec<_>) =
        running.partition(|c| c.plan.role == ContainerRole::Sidecar);
    let mut has_turn = work.is_empty();
    for container in work {
        container.stop(deadline);
    }
    for sidecar in sidecars.into_iter().rev() {
        if deadline <= Instant::now() && !ending.grace.is_zero() {
            sidecar.stop_late();
        } else if std::mem::take(&mut has_turn) || ending.grace.is_zero() {
            sidecar.stop(deadline);
        }
    }
}
