//! Reads the logs of a Task that runs in a member, for a reader who has no rights there.

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use berth_objects::json::text;
use berth_objects::{Kind, Time, decode};
use berth_task_kinds::member::{LogAnswer, LogQuestion, RankLines};
use berth_task_kinds::task::{Status, TASK_UID_LABEL};
use serde_json::Value;

use super::{Members, Reach, Reached};
use crate::history::record_name;
use crate::ranks::RankPod;
use crate::{BackendError, Link, Resource, TaskBackend};

/// JSON can make it six times as long.
const MAX_ANSWER_BYTES: usize = 160 << 10;
const MAX_LINE_BYTES: usize = 32 << 10;
/// For a member's berth to answer.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(50);

/// With the uid of the Task's copy. `None` if it has none.
pub(crate) fn member_of(
    backend: &dyn TaskBackend,
    members: &Members,
    namespace: &str,
    task: &str,
) -> Result<Option<(Reached, String)>, BackendError> {
    let stored = backend.get(Kind::Task.into(), namespace, task)?;
    let status = stored.map(|task| Status::of(&task)).unwrap_or_default();
    let Some((cluster, uid)) = status.cluster.zip(status.member_uid) else { return Ok(None) };
    match members.reach(&cluster) {
        Reach::Up(member) => Ok(Some((member, uid))),
        _ => Err(BackendError::Unavailable(format!("cluster {cluster} does not answer"))),
    }
}

/// Only the member's own berth can read the logs that it has kept.
pub(crate) fn pass_on(
    (member, uid): &(Reached, String),
    namespace: &str,
    mut question: LogQuestion,
) -> Result<LogAnswer, BackendError> {
    if let Some(kept) = &mut question.kept {
        kept.job = record_name(&question.task, uid);
    }
    let kind = Kind::LogRequest.into();
    let request = member.link.create(kind, &question.request(namespace))?;
    let (name, began) = (text(&request["metadata"]["name"]), Instant::now());
    while began.elapsed() < PATIENCE {
        std::thread::sleep(POLL);
        let stored = member.link.get(kind, namespace, &name)?.unwrap_or_default();
        if !stored["status"].is_null() {
            member.link.delete(kind, &stored)?;
            return decode(&stored["status"])
                .map_err(|error| BackendError::Invalid(error.to_string()));
        }
    }
    Err(BackendError::Unavailable("the berth of its member cluster does not answer".into()))
}

/// The new lines of the pods that the copy has now.
pub(crate) fn gather(
    (member, uid): &(Reached, String),
    namespace: &str,
    question: &LogQuestion,
) -> Result<LogAnswer, BackendError> {
    let mut answer = LogAnswer::default();
    let listed = member.link.list(Resource::POD, namespace, Some((TASK_UID_LABEL, uid)))?;
    let mut pods = Vec::from_iter(
        listed.into_iter().filter_map(RankPod::parse).filter(|pod| pod.rank.started_at.is_some()),
    );
    pods.sort_by_key(|pod| pod.rank.rank);
    let mut room = MAX_ANSWER_BYTES;
    for RankPod { object, rank, .. } in &pods {
        let uid = text(&object["metadata"]["uid"]);
        let (mut after, mut text) = (question.after.get(&uid).copied(), String::new());
        if room > 0 {
            let read = read(&*member.link, object, &mut after, &mut text, room);
            // Its first container may still wait for an init container.
            if let Some(error) =
                read.err().filter(|error| !matches!(error, BackendError::Invalid(_)))
            {
                answer.problem = format!("cannot read the log of rank {}: {error}", rank.rank);
            }
        }
        room = room.saturating_sub(text.len());
        answer.after.extend(after.map(|time| (uid, time)));
        answer.lines.extend((!text.is_empty()).then_some(RankLines { rank: rank.rank, text }));
    }
    Ok(LogAnswer { has_more: room == 0, ..answer })
}

/// Adds the lines that are later than `after`, until there is no more `room`, and moves that on.
fn read(
    link: &dyn Link,
    pod: &Value,
    after: &mut Option<jiff::Timestamp>,
    text: &mut String,
    room: usize,
) -> Result<(), BackendError> {
    let known = *after;
    for line in
        BufReader::new(link.log(pod, known.map(|at| Time(at.as_millisecond().max(0) as u64)))?)
            .split(b'\n')
    {
        let line = line.map_err(|error| BackendError::Unavailable(error.to_string()))?;
        let line = String::from_utf8_lossy(&line[..line.len().min(MAX_LINE_BYTES)]);
        let Some((at, content)) =
            line.split_once(' ').and_then(|(stamp, content)| Some((stamp.parse().ok()?, content)))
        else {
            continue;
        };
        // Lines of one time cannot be told apart later, so they go together if they can.
        if text.len() >= room + if *after == Some(at) { MAX_LINE_BYTES } else { 0 } {
            break;
        } else if Some(at) > known {
            *after = (*after).max(Some(at));
            text.extend([content, "\n"]);
        }
    }
    Ok(())
}
