//! Follows a Task or a PyTorchJob to its end: its phases on standard error, its ranks' logs on output.

mod lines;
mod log;
mod news;
mod past;
mod relay;
mod watch;

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use berth_server::pod_access::PodAccess;
use berth_server::{ClientError, ObjectName, Remote};
use berth_task_kinds::task::{Phase, Rank, RankPhase};
use berth_tasks::history::Course;
use serde_json::Value;

use self::log::RankLog;
pub use self::news::{StatusPrinter, ending};
use self::past::{Printed, catch_up};
pub use self::past::{Wanted, print_logs};
use self::relay::Relay;
pub use self::watch::{Current, Watch};
use super::jobs::{Found, pods_of};
use crate::output;

const BETWEEN_RELAYS: Duration = Duration::from_secs(1);
/// For the last lines of ranks that are being stopped.
const LAST_LINES: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(20);

/// How to reach the daemon or the cluster, again if need be.
pub struct Link<'a> {
    pub client: &'a dyn Fn() -> Result<Box<dyn Remote>>,
    pub pods: &'a dyn Fn() -> Result<Arc<dyn PodAccess>>,
    pub is_cluster: bool,
}

impl Link<'_> {
    pub fn connect(&self) -> Result<Arc<dyn Remote>> {
        (self.client)().map(Arc::from)
    }
}

struct Follower<'a> {
    name: &'a ObjectName,
    uid: String,
    /// The only one whose log is printed.
    rank: Option<u32>,
    current: Current,
    is_cluster: bool,
    /// By the pod's uid and its container's run, each with whether that has ended.
    logs: HashMap<(String, u64), (JoinHandle<()>, bool)>,
    printed: Printed,
    /// With when it was last read, and what went wrong then.
    relay: Option<(Relay, Instant, String)>,
    news: StatusPrinter,
}

pub fn follow(job: &Found, rank: Option<u32>, link: &Link) -> Result<ExitCode> {
    let name = &job.job_name();
    let mut watch = Watch::new(name, job.uid(), link, link.connect()?);
    let mut follower = Follower {
        name,
        uid: job.uid(),
        rank,
        current: watch.current.clone(),
        is_cluster: link.is_cluster,
        logs: HashMap::new(),
        printed: Printed::new(),
        relay: None,
        news: StatusPrinter::default(),
    };
    follower.catch_up(job);
    let course =
        watch.until(|job, course, client| follower.look(job, course, client).map(|()| false))?;
    let ended = Instant::now();
    while follower.logs.values().any(|(thread, has_ended)| {
        !thread.is_finished() && (*has_ended || ended.elapsed() < LAST_LINES)
    }) {
        sleep(POLL);
    }
    follower.catch_up_at_the_end();
    report(name, &course)
}

fn report(name: &ObjectName, course: &Course) -> Result<ExitCode> {
    for Rank { rank, phase, result, message, .. } in &course.ranks {
        for result in result.iter() {
            output::note(format_args!("rank {rank} reports {result}"));
        }
        message
            .iter()
            .filter(|_| *phase == RankPhase::Succeeded)
            .for_each(|text| output::warn(format_args!("rank {rank}: {text:.200}")));
    }
    if !course.elements.is_empty() {
        output::note(format_args!("`berth results {}` compares its elements.", name.name));
    }
    if course.phase != Phase::Succeeded {
        bail!("{}", ending(name, course));
    }
    output::note(ending(name, course));
    Ok(ExitCode::SUCCESS)
}

impl Follower<'_> {
    fn catch_up(&mut self, job: &Found) {
        let client = self.current.lock().clone();
        catch_up(job, self.rank, &mut self.printed, self.is_cluster, &*client);
    }

    /// A short attempt may have come and gone between two looks.
    fn catch_up_at_the_end(&mut self) {
        let client = self.current.lock().clone();
        if let (Ok(object), None) = (client.get(self.name), &self.relay)
            && object["metadata"]["uid"] == *self.uid
        {
            self.catch_up(&Found { name: self.name.clone(), object });
        }
    }

    fn look(
        &mut self,
        job: Option<&Value>,
        course: &Course,
        client: &dyn Remote,
    ) -> Result<(), ClientError> {
        let pods = pods_of(self.name, &self.uid, !course.elements.is_empty(), client)?;
        self.news.tell(self.name, course, &pods);
        if self.relay.is_none() {
            let relay = job.and_then(|job| Relay::of(self.name, job));
            self.relay = relay.map(|own| (own, Instant::now(), String::new()));
        }
        let is_due = |at: &Instant| {
            course.phase.is_final()
                || (course.phase == Phase::Running && at.elapsed() > BETWEEN_RELAYS)
        };
        if let Some((relay, read_at, told)) = self.relay.as_mut().filter(|(_, at, _)| is_due(at)) {
            let problem = relay.print(self.rank, client).err();
            let problem = problem.map_or(String::new(), |error| format!("{error:#}"));
            (!problem.is_empty() && problem != *told).then(|| output::warn(&problem));
            (*read_at, *told) = (Instant::now(), problem);
        }
        for (rank, pod) in pods.iter().filter(|(rank, _)| self.rank.is_none_or(|own| own == *rank))
        {
            let Some(log) = RankLog::of(*rank, pod, self.is_cluster) else { continue };
            let (has_ended, current) = (log.has_ended, self.current.clone());
            self.printed.extend(berth_tasks::log_key(pod));
            let is_an_element = !course.elements.is_empty();
            let lines = lines::Lines::of_pod(*rank, pod, is_an_element);
            self.logs
                .entry(log.id())
                .or_insert_with(|| (std::thread::spawn(move || log.follow(lines, &current)), false))
                .1 = has_ended;
        }
        Ok(())
    }
}
