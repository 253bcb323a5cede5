//! The thread that keeps one supervisor alive for each placed pod, and takes in their reports.

use std::collections::{HashMap, HashSet};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io};

use berth_server::{ApiError, ObjectName};

use super::disk::DiskWatch;
use super::{Shared, State, kept_logs};
use crate::SUPERVISE_COMMAND;
use crate::data_dir::is_locked;
use crate::run::{PodFolder, PodState, Stop, kill_abandoned};

const POLL: Duration = Duration::from_millis(25);
/// Between two starts of one pod's supervisor, and between two reports of one error.
const RETRY: Duration = Duration::from_secs(1);

/// A placed pod that needs looking after, copied so that the lock is free meanwhile.
struct Duty {
    name: ObjectName,
    uid: String,
    reported: Option<PodState>,
    stop: Option<Stop>,
}

struct Launcher<'a> {
    shared: &'a Shared,
    /// The supervisors that this daemon started, by uid. One from before a restart shows by its lock.
    children: HashMap<String, Child>,
    /// Pods to leave alone for a moment, by uid.
    resting: HashMap<String, Instant>,
}

pub(super) fn run(shared: &Shared) {
    let mut launcher = Launcher { shared, children: HashMap::new(), resting: HashMap::new() };
    let mut disk = DiskWatch::default();
    loop {
        disk.check(shared.config.data_dir.path());
        let mut state = shared.state.lock();
        let (duties, shutting_down) = (duties(&state), state.shutting_down);
        if duties.is_empty() && launcher.children.is_empty() && !shutting_down {
            shared.changed.wait(&mut state);
            continue;
        }
        drop(state);
        launcher.reap();
        let supervised = duties.iter().filter(|duty| launcher.tend(duty)).count();
        if shutting_down && supervised == 0 && launcher.children.is_empty() {
            return;
        }
        shared.changed.wait_for(&mut shared.state.lock(), POLL);
    }
}

/// Folders of pods that the store does not know, such as after it was deleted.
pub(super) fn remove_stray_folders(shared: &Shared) -> io::Result<()> {
    let known: HashSet<_> =
        shared.state.lock().pods.values().map(|pod| shared.folder(&pod.uid).0).collect();
    for entry in fs::read_dir(shared.config.data_dir.pods())? {
        let folder = PodFolder(entry?.path());
        let is_a_pods = || matches!(folder.plan(), Ok(Some(_))) || folder.deletion_mark().is_some();
        if !known.contains(&folder.0) && is_a_pods() {
            remove(&folder);
        }
    }
    Ok(())
}

fn remove(folder: &PodFolder) {
    match fs::remove_dir_all(&folder.0) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!("cannot remove {}: {error}", folder.0.display());
        }
        _ => {}
    }
}

fn duties(state: &State) -> Vec<Duty> {
    let placed = state
        .pods
        .iter()
        .filter(|(_, record)| record.binding.is_some() || record.deletion.is_some());
    let open = placed.filter(|(_, record)| !record.has_ended() || record.deletion.is_some());
    let pause = state.shutting_down.then_some(Stop { grace_seconds: None, resumable: true });
    open.map(|(name, record)| Duty {
        name: name.clone(),
        uid: record.uid.clone(),
        reported: record.run.clone(),
        stop: record
            .deletion
            .map(|d| Stop { grace_seconds: d.grace_seconds, resumable: false })
            .or(pause),
    })
    .collect()
}

impl Launcher<'_> {
    fn reap(&mut self) {
        self.resting.retain(|_, since| since.elapsed() < RETRY);
        self.children.retain(|uid, child| match child.try_wait() {
            Ok(None) => true,
            ended => {
                if !ended.is_ok_and(|status| status.is_some_and(|status| status.success())) {
                    tracing::warn!(%uid, "a pod's supervisor died");
                    self.resting.insert(uid.clone(), Instant::now());
                }
                false
            }
        });
    }

    /// Returns whether the pod still has, or is about to get, a supervisor.
    fn tend(&mut self, duty: &Duty) -> bool {
        if !self.resting.contains_key(&duty.uid) {
            match self.try_tend(duty) {
                Ok(is_supervised) => return is_supervised,
                Err(error) => tracing::error!("{}: {error}", duty.name),
            }
            // The usual way to delete a pod writes several times, which a full disk does not allow.
            if let Some(Stop { resumable: false, grace_seconds }) = duty.stop {
                self.shared.folder(&duty.uid).mark_deleted(grace_seconds).ok();
            }
            self.resting.insert(duty.uid.clone(), Instant::now());
        }
        duty.reported.as_ref().is_some_and(PodState::has_processes)
    }

    fn try_tend(&mut self, duty: &Duty) -> Result<bool, ApiError> {
        let folder = self.shared.folder(&duty.uid);
        // In this order: once the supervisor is seen to be gone, the state is its last word.
        let is_supervised = self.children.contains_key(&duty.uid) || is_locked(&folder.lock());
        // A start that is about to be tried may yet fail, and the pod must not have been seen to run.
        let reported = folder.state()?.filter(|run| !(is_supervised && run.is_starting()));
        let reported = reported.or_else(|| duty.reported.clone());
        if let Some(Stop { resumable: false, grace_seconds }) = duty.stop
            && folder.deletion_mark().is_some()
        {
            // The grace period may have been shortened since.
            folder.mark_deleted(grace_seconds)?;
            if !is_supervised {
                self.remove_marked_pod(duty, &folder, reported)?;
            }
            return Ok(is_supervised);
        }
        let has_ended = reported.as_ref().is_some_and(|run| run.phase.is_final());
        if reported != duty.reported {
            self.shared.change(|state| {
                // First, since a run that is recorded twice counts once.
                state.record_usage(&duty.name, reported.as_ref())?;
                state.update_pod(&duty.name, |record| record.run = reported.clone())?;
                if has_ended {
                    state.release(&duty.uid);
                    state
                        .pods
                        .get(&duty.name)
                        .map_or(Ok(()), |record| record.note_end(&mut state.scheduler))?;
                }
                Ok::<_, ApiError>(())
            })?;
        }
        if is_supervised {
            folder.set_stop(duty.stop)?;
            return Ok(true);
        }
        match duty.stop {
            Some(Stop { resumable: false, .. }) if has_ended || reported.is_none() => {
                kept_logs::keep(self.shared, &duty.name);
                // The record goes first: without the folder, a restart could not tell what had run.
                self.shared.change(|state| state.forget_pod(&duty.name))?;
                remove(&folder);
                Ok(false)
            }
            _ if has_ended => Ok(false),
            Some(Stop { resumable: true, .. })
                if !reported.as_ref().is_some_and(PodState::has_processes) =>
            {
                Ok(false)
            }
            _ => self.launch(duty, &folder, reported.as_ref()).map(|()| true),
        }
    }

    /// Frees the pod's space before it writes to the store. The mark stays until the record has gone,
    /// so a restart in between does not run the pod again.
    fn remove_marked_pod(
        &self,
        duty: &Duty,
        folder: &PodFolder,
        reported: Option<PodState>,
    ) -> Result<(), ApiError> {
        if let Some(reported) = reported.as_ref().filter(|run| run.has_processes()) {
            kill_abandoned(&duty.uid, reported);
        }
        if let Err(error) = folder.remove_data() {
            tracing::warn!("cannot empty {}: {error}", folder.0.display());
        }
        self.shared.change(|state| {
            // A privacy ledger must learn that the pod has run, even if that was never stored.
            if let Some(record) = state.pods.get_mut(&duty.name) {
                record.run = reported;
            }
            state.forget_pod(&duty.name)
        })?;
        remove(folder);
        Ok(())
    }

    fn launch(
        &mut self,
        duty: &Duty,
        folder: &PodFolder,
        reported: Option<&PodState>,
    ) -> Result<(), ApiError> {
        let record = self.shared.state.lock().pods.get(&duty.name).cloned();
        folder.write_plan(&self.shared.plan(&record.ok_or_else(|| duty.name.not_found())?)?)?;
        // If the folder was lost, the store still knows what has run.
        if let (Some(reported), None) = (reported, folder.state()?) {
            folder.write_state(reported)?;
        }
        folder.set_stop(duty.stop)?;
        let config = &self.shared.config;
        let child = Command::new(&config.program)
            .arg(SUPERVISE_COMMAND)
            .args([&folder.0, &config.data_dir.lock()])
            .args([config.orphan_seconds, config.retention.period_ms].map(|each| each.to_string()))
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(fs::File::create(folder.0.join("supervisor.log"))?)
            // Ctrl-C must reach the daemon alone, which then stops the pods in order.
            .process_group(0)
            .spawn()?;
        self.children.insert(duty.uid.clone(), child);
        Ok(())
    }
}
