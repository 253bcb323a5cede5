//! One look at a Task: decides, stores the decision, and then carries it out.
//!
//! Each step can be repeated, so berth may be killed anywhere. Names make a create happen once, and
//! the stored step keeps a pod that has gone from being made again.

use std::collections::BTreeSet;

use berth_objects::json::text;
use berth_objects::{Kind, Time};
use berth_task_kinds::privacy;
use berth_task_kinds::task::{
    ATTEMPT_LABEL, CleanPodPolicy, Launch, ManagerTemplate, Phase, Status, TASK_UID_LABEL, Task,
    TaskStep, owning_task,
};
use serde_json::{Value, json};

use crate::chain::{self, Lead};
use crate::ranks::{RankPod, number};
use crate::status_machine::{LINGER_MS, StatusMachine};
use crate::{BackendError, Controller, Resource, TaskBackend};

/// After this, other Tasks get their turn.
pub(crate) const TURN_MS: u64 = 2000;
/// For what no watch tells of.
pub(crate) const LOOK_AGAIN_MS: u64 = 1000;
const LOOK_FOR_LEADER_MS: u64 = 3000;
const REPLACE_AGAIN_MS: u64 = 10_000;

/// Why a launch has not got further.
pub(crate) enum Halt {
    TurnIsOver,
    /// For this object to go.
    Waits(String),
    Backend(BackendError),
}

impl From<BackendError> for Halt {
    fn from(error: BackendError) -> Self {
        Self::Backend(error)
    }
}

pub(crate) struct Reconciler<'a> {
    pub backend: &'a dyn TaskBackend,
    pub controller: &'a Controller,
    pub object: Value,
    pub stored: Status,
    pub machine: StatusMachine<'a>,
    pub pods: Vec<RankPod>,
}

/// Returns when to look again even if nothing changes.
pub(crate) fn advance(
    backend: &dyn TaskBackend,
    controller: &Controller,
    namespace: &str,
    name: &str,
) -> Result<Option<Time>, BackendError> {
    let Some(object) = backend.get(Kind::Task.into(), namespace, name)? else { return Ok(None) };
    let (status, is_being_deleted) =
        (Status::of(&object), !object["metadata"]["deletionTimestamp"].is_null());
    let (task, problem) = match Task::parse(&object) {
        Ok(task) => (task.as_planned(&status), None),
        Err(error) => (
            Task::named_by(&object).map_err(|error| BackendError::Invalid(error.to_string()))?,
            Some(error),
        ),
    };
    let listed = backend.list(Resource::POD, namespace, Some((TASK_UID_LABEL, &task.uid)))?;
    let owned =
        listed.into_iter().filter(|pod| owning_task(pod).is_some_and(|(_, uid)| uid == task.uid));
    let mut machine = StatusMachine { task: &task, status: status.clone(), now: backend.now() };
    let lead = chain::lead(backend, &task, &object["spec"], &mut machine.status)?;
    let mut pass = Reconciler {
        backend,
        controller,
        object,
        pods: owned.filter_map(RankPod::parse).collect(),
        machine,
        stored: status,
    };
    if is_being_deleted {
        return pass.recall();
    }
    if let Some(again) = pass.revive()? {
        return Ok(Some(again));
    }
    let looks_for_leader =
        matches!(lead, Lead::Missing(_)).then(|| pass.machine.now.plus(LOOK_FOR_LEADER_MS));
    if let Some(array) = &task.spec.array {
        return Ok(pass.advance_array(array, &lead)?.into_iter().chain(looks_for_leader).min());
    }
    let is_open = !pass.machine.status.phase.is_final();
    let waits_until = match problem.filter(|_| is_open) {
        _ if is_open && pass.machine.status.cluster.is_some() => return pass.follow_copy(&lead),
        Some(error) => {
            pass.machine.finish(Phase::Failed, "InvalidSpec", error.to_string());
            None
        }
        None => pass.decide(&lead)?,
    };
    if pass.machine.status.step == TaskStep::Launching && pass.machine.status.first_port.is_none() {
        pass.machine.status.first_port = backend.free_ports(task.spec.pods());
    }
    pass.store()?;
    let again = pass.act()?;
    pass.store()?;
    Ok([again, waits_until, pass.machine.next_due(), looks_for_leader].into_iter().flatten().min())
}

impl Reconciler<'_> {
    fn decide(&mut self, lead: &Lead) -> Result<Option<Time>, BackendError> {
        if !self.machine.advance(&self.pods, lead) {
            return self.withdraw_if_unfunded().map(|()| None);
        }
        match (self.machine.is_ready(&self.pods, lead), &self.machine.task.spec.cluster) {
            (true, Some(wanted)) => self.consider_members(wanted),
            (is_ready, None) if !self.machine.status.phase.is_final() => {
                self.consider_launch(is_ready)
            }
            _ => Ok(None),
        }
    }

    pub fn store(&mut self) -> Result<(), BackendError> {
        if self.machine.status != self.stored {
            self.object =
                self.backend.write_status(Kind::Task, &self.object, json!(self.machine.status))?;
            self.stored = self.machine.status.clone();
        }
        Ok(())
    }

    fn act(&mut self) -> Result<Option<Time>, BackendError> {
        let (status, now) = (&self.machine.status, self.machine.now);
        let is_resting = status.not_before.is_some_and(|at| at > now);
        let lingers_until = status.phases.last().map_or(now, |last| last.time.plus(LINGER_MS));
        // A leader that was paused may have made some.
        self.delete_pods(|pod| pod.attempt != status.attempt)?;
        match status.step {
            TaskStep::Waiting if status.phase == Phase::Queued && !is_resting => {
                self.delete_pods(|_| true)?
            }
            TaskStep::Waiting => return self.clear_pods(CleanPodPolicy::Running),
            TaskStep::Launching | TaskStep::Launched if is_resting => {}
            TaskStep::Launching => return self.try_to(Self::launch),
            TaskStep::Launched => {
                let again = [self.replace_workers()?, self.try_to(Self::add_manager)?];
                return Ok(again.into_iter().flatten().min());
            }
            TaskStep::RollingBack => {
                self.clear(CleanPodPolicy::All)?;
                self.machine.finish(Phase::Failed, "LaunchFailed", status.message.clone());
                self.machine.status.step = TaskStep::Done;
                return Ok(Some(now));
            }
            // The others' last lines may tell why.
            TaskStep::Clearing
                if lingers_until > now
                    && ["RankFailed", "BackOff"].contains(&status.reason.as_str()) =>
            {
                return Ok(Some(lingers_until));
            }
            TaskStep::Clearing if lingers_until > now && self.clean_up() == CleanPodPolicy::All => {
                return self.clear(CleanPodPolicy::Running).map(|()| Some(lingers_until));
            }
            TaskStep::Clearing => {
                self.clear(self.clean_up())?;
                self.machine.status.step =
                    if status.phase.is_final() { TaskStep::Done } else { TaskStep::Waiting };
                return Ok(Some(now));
            }
            TaskStep::Done => return self.stop_ended_copy().and_then(|()| self.expire()),
        }
        Ok(None)
    }

    fn try_to(
        &mut self,
        work: fn(&mut Self) -> Result<(), Halt>,
    ) -> Result<Option<Time>, BackendError> {
        match work(self) {
            Ok(()) => return Ok((self.machine.status != self.stored).then_some(self.machine.now)),
            Err(Halt::TurnIsOver) => return Ok(Some(self.machine.now)),
            Err(Halt::Waits(what)) => {
                self.machine.status.message = format!("it waits for an earlier {what} to go");
                return Ok(Some(self.machine.now.plus(LOOK_AGAIN_MS)));
            }
            Err(Halt::Backend(error @ BackendError::Unavailable(_))) => return Err(error),
            Err(Halt::Backend(error)) => self
                .machine
                .launch_failed(error.to_string(), matches!(error, BackendError::Invalid(_))),
        }
        Ok((self.machine.status.step == TaskStep::RollingBack).then_some(self.machine.now))
    }

    fn manager(&self) -> Result<Option<ManagerTemplate>, BackendError> {
        let Some(name) = &self.machine.task.spec.manager else { return Ok(None) };
        let stored = self.backend.get(Kind::ManagerTemplate.into(), "", name)?;
        let stored = stored
            .ok_or_else(|| BackendError::Refused(format!("there is no ManagerTemplate {name}")))?;
        ManagerTemplate::parse(&stored)
            .map(Some)
            .map_err(|error| BackendError::Refused(format!("ManagerTemplate {name}: {error}")))
    }

    fn launch(&mut self) -> Result<(), Halt> {
        let (manager, backend_kind, StatusMachine { task, status, now }) =
            (self.manager()?, self.backend.backend_kind(), &self.machine);
        let launch =
            Launch { task, status, backend_kind: &backend_kind, manager: manager.as_ref() };
        let exists = |rank: &u32| {
            self.pods.iter().any(|pod| (pod.attempt, pod.rank.rank) == (status.attempt, *rank))
        };
        let missing = Vec::from_iter(task.spec.launch_order().filter(|rank| !exists(rank)));
        if missing.first() == Some(&0) {
            self.rehearse(&launch)?;
            for object in launch.supports() {
                self.ensure(
                    if object["kind"] == "Service" {
                        Resource::SERVICE
                    } else {
                        Resource::CONFIG_MAP
                    },
                    &object,
                )?;
            }
        }
        for (done, rank) in missing.into_iter().enumerate() {
            if done > 0 && self.backend.now() > now.plus(TURN_MS) {
                return Err(Halt::TurnIsOver);
            }
            let mut pod = launch.pod(rank);
            if !task.spec.privacy.is_empty() {
                privacy::mark(&mut pod);
            }
            self.ensure(Resource::POD, &pod)?;
        }
        self.machine.launched();
        Ok(())
    }

    /// Gives each worker that an elastic Task has lost a new pod, once the old one has gone.
    fn replace_workers(&self) -> Result<Option<Time>, BackendError> {
        let StatusMachine { task, status, now } = &self.machine;
        let is_at_work = status.ranks.first().is_some_and(|master| !master.has_ended());
        if !task.spec.is_elastic() || !is_at_work {
            return Ok(None);
        }
        self.delete_pods(|pod| pod.was_terminated)?;
        let present = BTreeSet::from_iter(self.pods.iter().map(|pod| pod.rank.rank));
        let mut missing =
            status.ranks.iter().filter(|each| !each.has_ended() && !present.contains(&each.rank));
        let Some(first) = missing.next() else { return Ok(None) };
        let backend_kind = self.backend.backend_kind();
        let manager = self.manager().unwrap_or_default();
        let launch =
            Launch { task, status, backend_kind: &backend_kind, manager: manager.as_ref() };
        for worker in [first].into_iter().chain(missing) {
            // The others run on, so a refusal is no reason to roll the launch back.
            match self.ensure(Resource::POD, &launch.pod(worker.rank)) {
                Ok(_) if self.backend.now() > now.plus(TURN_MS) => return Ok(Some(*now)),
                Ok(_) => {}
                Err(Halt::Backend(error)) => {
                    tracing::warn!(namespace = task.namespace, task = task.name, "{error}");
                    return Ok(Some(now.plus(REPLACE_AGAIN_MS)));
                }
                Err(_) => return Ok(Some(now.plus(LOOK_AGAIN_MS))),
            }
        }
        Ok(None)
    }

    /// Finds what no create would report: a sidecar that nobody adds, or a manager's pod that is refused.
    fn rehearse(&self, launch: &Launch) -> Result<(), BackendError> {
        let admitted = |what: &str, mut pod: Value| {
            (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
            (pod["metadata"]["name"], pod["metadata"]["namespace"]) =
                (launch.task.name_of("trial").into(), launch.task.namespace.as_str().into());
            self.backend.rehearse(&pod).map_err(|error| error.about(what))
        };
        if let Some(mut manager) = launch.stateful_set(&Value::Null) {
            admitted("the manager's pod", manager["spec"]["template"].take())?;
        }
        let first = (!launch.task.spec.sidecars.is_empty())
            .then(|| admitted("a rank's pod", launch.pod(0)))
            .transpose()?;
        match first.and_then(|pod| launch.missing_sidecar(&pod)) {
            Some(name) => {
                Err(BackendError::Refused(format!("no policy gives its pods the sidecar {name}")))
            }
            None => Ok(()),
        }
    }

    /// It is told where the ranks are, so it comes once they are placed.
    fn add_manager(&mut self) -> Result<(), Halt> {
        let StatusMachine { task, status, .. } = &self.machine;
        let placed = self
            .pods
            .iter()
            .find(|pod| pod.attempt == status.attempt && status.placed_at.is_some());
        let Some(placed) = placed.filter(|_| !status.has_manager && task.spec.manager.is_some())
        else {
            return Ok(());
        };
        let (manager, backend_kind) = (self.manager()?, self.backend.backend_kind());
        let wanted =
            Launch { task, status, backend_kind: &backend_kind, manager: manager.as_ref() }
                .stateful_set(&placed.object);
        wanted
            .iter()
            .try_for_each(|object| self.ensure(Resource::STATEFUL_SET, object).map(drop))?;
        self.machine.status.has_manager = true;
        self.machine.launched();
        Ok(())
    }

    /// That it exists already is success only if it is this Task's, and this attempt's. Returns it.
    pub fn ensure(&self, resource: Resource, wanted: &Value) -> Result<Value, Halt> {
        let (task, name) = (self.machine.task, text(&wanted["metadata"]["name"]));
        let what = format!("{} {name}", text(&wanted["kind"]));
        let existing = match self.backend.create(resource, wanted) {
            Ok(stored) => return Ok(stored),
            Err(BackendError::Conflict(_)) => self.backend.get(resource, &task.namespace, &name)?,
            // A quota is checked before the name is, and may be full of this very object.
            Err(refusal @ BackendError::Refused(_)) => Some(
                self.backend
                    .get(resource, &task.namespace, &name)?
                    .ok_or_else(|| refusal.about(&what))?,
            ),
            Err(error) => return Err(error.about(&what).into()),
        };
        let later = Halt::Waits(what.clone());
        let Some(existing) =
            existing.filter(|each| each["metadata"]["deletionTimestamp"].is_null())
        else {
            return Err(later);
        };
        match owning_task(&existing) {
            Some((_, uid))
                if uid == task.uid
                    && number(&existing, ATTEMPT_LABEL) == number(wanted, ATTEMPT_LABEL) =>
            {
                Ok(existing)
            }
            // An earlier attempt, or an earlier Task of this name, has left it.
            Some((owner, _)) if owner == task.name => {
                self.backend.delete(resource, &existing)?;
                Err(later)
            }
            _ => Err(BackendError::Refused("it exists, and is not this Task's".into())
                .about(&what)
                .into()),
        }
    }
}
