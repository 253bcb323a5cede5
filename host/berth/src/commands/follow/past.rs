//! What a job's ranks have written so far: from the pods that are there, and else from the store.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use berth_logs::{JobKey, LogId};
use berth_objects::Kind;
use berth_server::{ObjectName, Remote};
use berth_task_kinds::task::{Rank, Status};
use berth_tasks::history::record_name;
use berth_tasks::log_key;
use serde_json::Value;

use super::lines::Lines;
use super::log::{RankLog, print_text};
use super::relay::Relay;
use crate::commands::jobs::{Found, pods_of};
use crate::output;

const USUAL_LINE_BYTES: u64 = 256;

pub(super) type Printed = BTreeSet<(JobKey, LogId)>;

pub struct Wanted {
    pub rank: Option<u32>,
    pub attempt: Option<u32>,
    pub previous: bool,
    pub tail: Option<usize>,
}

/// A job with ranks of its own, such as one element of an array.
struct LoggedJob {
    name: ObjectName,
    uid: String,
    key: JobKey,
    /// `None` once it is deleted.
    object: Option<Value>,
    /// Of its last attempt, as far as they are known.
    ranks: Vec<Rank>,
    index: Option<u32>,
}

enum Source {
    Pod(Box<RankLog>),
    /// From a member's pod.
    Text(String),
    Kept {
        bytes: u64,
    },
}

type Sources = BTreeMap<LogId, Source>;

pub fn print_logs(
    job: &Found,
    wanted: &Wanted,
    is_cluster: bool,
    client: &dyn Remote,
) -> Result<()> {
    for run in runs_of(job, client)? {
        let mut sources = run.live_sources(is_cluster, client)?;
        run.add_relayed(&mut sources, client)?;
        let has_store =
            run.add_kept(&mut sources, &Printed::new(), client).unwrap_or_else(|error| {
                output::warn(format_args!("cannot read the logs that berth has kept: {error:#}"));
                true
            });
        run.warn_of_lost(&sources, has_store);
        let attempts = BTreeSet::from_iter(sources.keys().map(|id| id.attempt));
        let last = run.last_attempt().or(attempts.last().copied()).unwrap_or(0);
        let attempt = if wanted.previous { Some(last.saturating_sub(1)) } else { wanted.attempt };
        let is_wanted = |id: &LogId| {
            wanted.rank.is_none_or(|own| own == id.rank)
                && attempt.is_none_or(|own| own == id.attempt)
        };
        sources.retain(|id, _| is_wanted(id));
        if sources.is_empty() && run.index.is_none() && (attempt.is_some() || wanted.rank.is_some())
        {
            bail!(
                "{} has no such log; it has {} ranks, and its last attempt is {last}",
                run.name,
                run.ranks.len()
            );
        }
        run.print(sources, attempt.is_none() && attempts.len() > 1, wanted.tail, client)?;
    }
    Ok(())
}

/// For a follower: prints the kept logs that it has not printed, and that no pod can give it.
pub(super) fn catch_up(
    job: &Found,
    rank: Option<u32>,
    printed: &mut Printed,
    is_cluster: bool,
    client: &dyn Remote,
) {
    // That some lines are missing is no reason not to follow the job.
    for run in runs_of(job, client).unwrap_or_default() {
        let Ok(mut sources) = run.live_sources(is_cluster, client) else { continue };
        run.add_kept(&mut sources, printed, client).ok();
        let is_relayed = |id: &LogId| {
            run.relay().is_some() && run.index.is_none() && Some(id.attempt) == run.last_attempt()
        };
        sources.retain(|id, source| {
            matches!(source, Source::Kept { .. })
                && rank.is_none_or(|own| own == id.rank)
                && !is_relayed(id)
                && printed.insert((run.key.clone(), *id))
        });
        run.print(sources, false, None, client).ok();
    }
}

fn runs_of(job: &Found, client: &dyn Remote) -> Result<Vec<LoggedJob>> {
    let (name, course) = (job.job_name(), job.course());
    if course.elements.is_empty() {
        let object = Some(job.object.clone()).filter(|_| job.name.kind != Kind::TaskRecord);
        return Ok(vec![LoggedJob::new(name, job.uid(), object, course.ranks, None)?]);
    }
    let mut runs = Vec::new();
    for element in course.elements {
        let Some((task, uid)) = element.task.zip(element.uid) else { continue };
        let name = ObjectName::new(Kind::Task, &name.namespace, &task);
        let object = client.get(&name).ok().filter(|own| own["metadata"]["uid"] == uid);
        let ranks = object.as_ref().map(|own| Status::of(own).ranks).unwrap_or_default();
        runs.push(LoggedJob::new(name, uid, object, ranks, Some(element.index))?);
    }
    Ok(runs)
}

impl LoggedJob {
    fn new(
        name: ObjectName,
        uid: String,
        object: Option<Value>,
        ranks: Vec<Rank>,
        index: Option<u32>,
    ) -> Result<Self> {
        let key = JobKey::new(&name.namespace, &record_name(&name.name, &uid))?;
        Ok(Self { name, uid, key, object, ranks, index })
    }

    /// A PyTorchJob has only one.
    fn last_attempt(&self) -> Option<u32> {
        let object = self.object.as_ref()?;
        Some(if self.name.kind == Kind::Task { Status::of(object).attempt } else { 1 })
    }

    fn relay(&self) -> Option<Relay> {
        Relay::of(&self.name, self.object.as_ref()?)
    }

    /// By which berth finds its member cluster.
    fn live_name(&self) -> &str {
        if self.object.is_some() { &self.name.name } else { "" }
    }

    fn live_sources(&self, is_cluster: bool, client: &dyn Remote) -> Result<Sources> {
        let mut sources = Sources::new();
        for (rank, pod) in pods_of(&self.name, &self.uid, false, client)? {
            let id = log_key(&pod).map_or(LogId { attempt: 1, rank }, |(_, id)| id);
            sources.extend(
                RankLog::of(rank, &pod, is_cluster).map(|log| (id, Source::Pod(Box::new(log)))),
            );
        }
        Ok(sources)
    }

    fn add_relayed(&self, sources: &mut Sources, client: &dyn Remote) -> Result<()> {
        let Some((mut relay, attempt)) = self.relay().zip(self.last_attempt()) else {
            return Ok(());
        };
        relay.read(client, |more| {
            let source = sources.entry(LogId { attempt, rank: more.rank });
            if let Source::Text(text) = source.or_insert(Source::Text(String::new())) {
                *text += &more.text;
            }
        })
    }

    fn started_ranks(&self) -> impl Iterator<Item = u32> + Clone {
        self.ranks.iter().filter(|each| each.started_at.is_some()).map(|each| each.rank)
    }

    /// Asks only if a log may be missing, as on a cluster that takes a call to berth. Returns false
    /// if berth turns out to keep none.
    fn add_kept(
        &self,
        sources: &mut Sources,
        printed: &Printed,
        client: &dyn Remote,
    ) -> Result<bool> {
        let is_at_hand =
            |id: LogId| sources.contains_key(&id) || printed.contains(&(self.key.clone(), id));
        let is_whole = self.last_attempt().is_some_and(|last| {
            let mut earlier = (1..last).flat_map(|attempt| {
                (0..self.ranks.len().max(1) as u32).map(move |rank| LogId { attempt, rank })
            });
            let mut latest = self.started_ranks().map(|rank| LogId { attempt: last, rank });
            earlier.all(is_at_hand) && latest.all(is_at_hand)
        });
        if is_whole || self.name.kind != Kind::Task {
            return Ok(true);
        }
        let Some(kept) = client.kept_logs(&self.key, self.live_name())? else { return Ok(false) };
        for log in kept {
            sources.entry(log.id).or_insert(Source::Kept { bytes: log.bytes });
        }
        Ok(true)
    }

    fn warn_of_lost(&self, sources: &Sources, has_store: bool) {
        let last =
            self.last_attempt().or(sources.keys().next_back().map(|id| id.attempt)).unwrap_or(1);
        let is_lost = |rank: &u32| !sources.contains_key(&LogId { attempt: last, rank: *rank });
        // A member's pod that has written nothing looks the same as one that is gone.
        let lost =
            if self.relay().is_some() { 0 } else { self.started_ranks().filter(is_lost).count() };
        let why = if has_store {
            "have expired or were lost"
        } else {
            "went with them, as berth keeps none on this cluster"
        };
        if lost > 0 {
            let (name, ranks) = (&self.name, self.ranks.len());
            output::warn(format_args!(
                "{name}: the pods of {lost} of its {ranks} ranks are gone, and their logs {why}"
            ));
        } else if !has_store && last > 1 {
            output::warn(format_args!(
                "{}: the pods of its earlier attempts are gone, and their logs {why}",
                self.name
            ));
        }
    }

    fn print(
        &self,
        sources: Sources,
        names_attempts: bool,
        tail: Option<usize>,
        client: &dyn Remote,
    ) -> Result<()> {
        let mut named = None;
        for (id, source) in sources {
            if names_attempts && named.replace(id.attempt) != Some(id.attempt) {
                output::note(format_args!("Attempt {} of {}:", id.attempt, self.name));
            }
            let mut lines = Lines::new(id.rank, self.index);
            let text = match source {
                Source::Pod(mut log) => match log.print(client, tail, &mut lines) {
                    Ok(()) => continue,
                    // Its pod may have gone a moment ago.
                    Err(error) => self.read_kept(id, 0, None, client).map_err(|_| error),
                },
                Source::Text(text) => Ok(text.into_bytes()),
                Source::Kept { bytes } => self.read_kept(id, bytes, tail, client),
            };
            let text = text.with_context(|| format!("cannot read the log of rank {}", id.rank))?;
            print_text(last_lines(&text, tail), &mut lines)?;
        }
        Ok(())
    }

    /// On a cluster every byte passes through etcd, so for a `tail` it reads little more than that.
    fn read_kept(
        &self,
        id: LogId,
        bytes: u64,
        tail: Option<usize>,
        client: &dyn Remote,
    ) -> Result<Vec<u8>> {
        let mut window = tail.map_or(bytes, |lines| {
            (lines as u64).saturating_add(1).saturating_mul(USUAL_LINE_BYTES)
        });
        loop {
            let offset = bytes.saturating_sub(window);
            let text = client.kept_log(&self.key, self.live_name(), id, offset)?;
            if offset == 0 || last_lines(&text, tail).len() < text.len() {
                return Ok(text);
            }
            window = window.saturating_mul(8);
        }
    }
}

fn last_lines(text: &[u8], count: Option<usize>) -> &[u8] {
    let Some(count) = count else { return text };
    let lines = text.split_inclusive(|byte| *byte == b'\n').rev().take(count);
    &text[text.len() - lines.map(<[u8]>::len).sum::<usize>()..]
}
