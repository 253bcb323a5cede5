//! Follows a Task or a PyTorchJob to its end: its phases on standard error, its ranks' logs on output.

mod log;
mod relay;

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use berth_objects::json::{items, text};
use berth_objects::{Estimate, Kind, Time};
use berth_server::{ClientError, ObjectName, Remote};
use berth_task_kinds::task::{Phase, RANK_LABEL, Rank, RankPhase, TASK_UID_LABEL, Transition};
use berth_tasks::history::{Course, TaskRecord, record_name};
use parking_lot::Mutex;
use serde_json::Value;

use self::log::RankLog;
use self::relay::Relay;
use crate::output;

pub const KUBEFLOW_JOB_LABEL: &str = "training.kubeflow.org/job-name";

const POLL: Duration = Duration::from_millis(200);
const SLOW_POLL: Duration = Duration::from_secs(1);
const GIVE_UP_AFTER: Duration = Duration::from_secs(300);
/// For the last lines of ranks that are being stopped.
const LAST_LINES: Duration = Duration::from_secs(3);

/// How to reach the daemon or the cluster, again if need be.
pub struct Link<'a> {
    pub client: &'a dyn Fn() -> Result<Box<dyn Remote>>,
    pub is_cluster: bool,
}

impl Link<'_> {
    pub fn connect(&self) -> Result<Arc<dyn Remote>> {
        (self.client)().map(Arc::from)
    }
}

/// A daemon that has restarted is at another address.
type Current = Arc<Mutex<Arc<dyn Remote>>>;

struct Follower<'a> {
    name: &'a ObjectName,
    uid: String,
    current: Current,
    is_cluster: bool,
    /// By the pod's uid and its container's run, each with whether that has ended.
    logs: HashMap<(String, u64), (JoinHandle<()>, bool)>,
    /// With when it was last read, and what went wrong then.
    relay: Option<(Relay, Instant, String)>,
    told_until: Time,
    told_message: String,
    told_estimate: Option<Estimate>,
}

fn pods_of(
    name: &ObjectName,
    uid: &str,
    client: &dyn Remote,
) -> Result<Vec<(u32, Value)>, ClientError> {
    let (key, value) = if name.kind == Kind::Task {
        (TASK_UID_LABEL, uid)
    } else {
        (KUBEFLOW_JOB_LABEL, &*name.name)
    };
    let ranked = |pod: Value| {
        let number = |key: &str| pod["metadata"]["labels"][key].as_str()?.parse::<u32>().ok();
        let is_worker = pod["metadata"]["labels"]["training.kubeflow.org/replica-type"] == "worker";
        let rank = number(RANK_LABEL).or(number("training.kubeflow.org/replica-index")
            .map(|index| index.saturating_add(is_worker.into())))?;
        let is_own = items(&pod["metadata"]["ownerReferences"]).any(|owner| owner["uid"] == uid);
        is_own.then_some((rank, pod))
    };
    let mut all = Vec::from_iter(
        client.labelled(Kind::Pod, &name.namespace, key, value)?.into_iter().filter_map(ranked),
    );
    all.sort_by_key(|(rank, _)| *rank);
    Ok(all)
}

/// What the ranks have written so far, one after the other.
pub fn print_logs(name: &ObjectName, link: &Link) -> Result<()> {
    let client = link.connect()?;
    let job = client.get(name)?;
    if let Some(mut relay) = Relay::of(name, &job) {
        return relay.print(&*client);
    }
    let pods = pods_of(name, &text(&job["metadata"]["uid"]), &*client)?;
    let ranks = Course::of(name.kind, &job).ranks;
    let gone = ranks.iter().filter(|each| pods.iter().all(|(rank, _)| *rank != each.rank)).count();
    if gone > 0 {
        output::warn(format_args!(
            "the pods of {gone} of its {} ranks have been deleted, and their logs with them",
            ranks.len()
        ));
    }
    let logs = pods.iter().filter_map(|(rank, pod)| RankLog::of(*rank, pod, link.is_cluster));
    logs.into_iter().try_for_each(|mut log| log.read(&*client, false).map(|()| log.flush()))
}

pub fn follow(name: &ObjectName, link: &Link) -> Result<ExitCode> {
    let client = link.connect()?;
    let (uid, began) = (text(&client.get(name)?["metadata"]["uid"]), Instant::now());
    let (logs, told_until, told_message) = Default::default();
    let mut follower = Follower {
        name,
        uid,
        current: Arc::new(Mutex::new(client)),
        is_cluster: link.is_cluster,
        logs,
        relay: None,
        told_until,
        told_message,
        told_estimate: None,
    };
    let mut failing_since = None;
    let course = loop {
        match follower.look() {
            Ok(course) if course.phase.is_final() => break course,
            Ok(_) => failing_since = None,
            Err(error)
                if failing_since.is_some_and(|since: Instant| since.elapsed() > GIVE_UP_AFTER) =>
            {
                bail!("{error}; {name} may still be running")
            }
            Err(error) => {
                failing_since.get_or_insert_with(|| {
                    output::warn(format_args!("{error}; trying again"));
                    Instant::now()
                });
                if let Ok(client) = link.connect() {
                    *follower.current.lock() = client;
                }
            }
        }
        sleep(if began.elapsed() < 30 * SLOW_POLL { POLL } else { SLOW_POLL });
    };
    let ended = Instant::now();
    while follower.logs.values().any(|(thread, has_ended)| {
        !thread.is_finished() && (*has_ended || ended.elapsed() < LAST_LINES)
    }) {
        sleep(POLL / 10);
    }
    for Rank { rank, phase, result, message, .. } in &course.ranks {
        for result in result.iter() {
            output::note(format_args!("rank {rank} reports {result}"));
        }
        message
            .iter()
            .filter(|_| *phase == RankPhase::Succeeded)
            .for_each(|text| output::warn(format_args!("rank {rank}: {text:.200}")));
    }
    let seconds = course.duration_ms / 1000;
    match course.phase {
        Phase::Succeeded => {
            output::note(format_args!("{name} succeeded in {}", crate::render::duration(seconds)))
        }
        Phase::Stopped => bail!("{name} was stopped{}", details(&course.message)),
        _ => bail!("{name} failed{}", details(&course.message)),
    }
    Ok(ExitCode::SUCCESS)
}

fn details(message: &str) -> String {
    if message.is_empty() { String::new() } else { format!(": {message}") }
}

impl Follower<'_> {
    fn look(&mut self) -> Result<Course, ClientError> {
        let client = self.current.lock().clone();
        let course = match client.get(self.name) {
            Ok(job) if job["metadata"]["uid"] == *self.uid => {
                self.relay = self
                    .relay
                    .take()
                    .or(Relay::of(self.name, &job).map(|own| (own, Instant::now(), String::new())));
                Course::of(self.name.kind, &job)
            }
            Ok(_) | Err(ClientError::NotFound(_)) => self.last_course(&*client),
            Err(error) => return Err(error),
        };
        self.tell(&course);
        let is_due = |at: &Instant| {
            course.phase.is_final() || (course.phase == Phase::Running && at.elapsed() > SLOW_POLL)
        };
        if let Some((relay, read_at, told)) = self.relay.as_mut().filter(|(_, at, _)| is_due(at)) {
            let problem =
                relay.print(&*client).err().map_or(String::new(), |error| format!("{error:#}"));
            (!problem.is_empty() && problem != *told).then(|| output::warn(&problem));
            (*read_at, *told) = (Instant::now(), problem);
        }
        let pods = pods_of(self.name, &self.uid, &*client)?;
        self.tell_estimate(pods.iter().find_map(|(_, pod)| Estimate::on(pod)));
        for (rank, pod) in pods {
            let Some(log) = RankLog::of(rank, &pod, self.is_cluster) else { continue };
            let (has_ended, current) = (log.has_ended, self.current.clone());
            self.logs
                .entry(log.id())
                .or_insert_with(|| (std::thread::spawn(move || log.follow(&current)), false))
                .1 = has_ended;
        }
        Ok(course)
    }

    /// Of a job that is gone, perhaps after its time to live.
    fn last_course(&self, client: &dyn Remote) -> Course {
        let stored = client.get(&ObjectName::new(
            Kind::TaskRecord,
            &self.name.namespace,
            &record_name(&self.name.name, &self.uid),
        ));
        let recorded =
            stored.ok().as_ref().and_then(TaskRecord::parse).map(|record| record.status.course);
        recorded.filter(|course| course.phase.is_final()).unwrap_or(Course {
            phase: Phase::Stopped,
            message: "it was deleted".into(),
            ..Course::default()
        })
    }

    fn tell_estimate(&mut self, estimate: Option<Estimate>) {
        let now = berth_policy::now();
        if let Some(new) = estimate
            && self.told_estimate.as_ref().is_none_or(|told| new.is_news_after(told, now))
        {
            output::note(Estimate::describe(Some(&new), now));
            self.told_estimate = Some(new);
        }
    }

    fn tell(&mut self, course: &Course) {
        let news = course
            .phases
            .iter()
            .filter(|each| !each.phase.is_final() && each.time > self.told_until);
        for Transition { phase, time, reason, message } in Vec::from_iter(news) {
            let why = if ["Submitted", "Started", "Suspended"].contains(&reason.as_str()) {
                String::new()
            } else {
                format!(" ({reason})")
            };
            output::note(format_args!(
                "{} is {}{why}{}",
                self.name,
                phase.to_string().to_lowercase(),
                details(message)
            ));
            (self.told_until, self.told_message) = (*time, message.clone());
        }
        if !course.phase.is_final()
            && !course.message.is_empty()
            && course.message != self.told_message
        {
            let who = if course.phase == Phase::Running { "a rank of " } else { "" };
            output::note(format_args!("{who}{} waits: {}", self.name, course.message));
            self.told_message.clone_from(&course.message);
        }
    }
}
