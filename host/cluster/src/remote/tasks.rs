//! A Task's folder on its way to a cluster, and its logs on their way back.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_logs::{JobKey, KeptLog, LogId};
use berth_objects::json::text;
use berth_objects::{Kind, decode};
use berth_server::{ClientError, ObjectName, Remote};
use berth_task_kinds::member::{KeptQuestion, LogAnswer, LogPart, LogQuestion};
use berth_task_kinds::task::{FOLDER_PART_BYTES, SentFolder};
use http::Method;

use super::{ClusterRemote, collection, rejected};

const POLL: Duration = Duration::from_millis(25);
const PATIENCE: Duration = Duration::from_secs(20);

pub(super) fn send_folder(
    cluster: &ClusterRemote,
    task: &ObjectName,
    archive: &[u8],
) -> Result<(), ClientError> {
    let stored = cluster.get(task)?;
    let folder: SentFolder = decode(&stored["spec"]["folder"]).map_err(rejected)?;
    let config_maps = collection(Kind::ConfigMap, &task.namespace)?;
    for (number, bytes) in archive.chunks(FOLDER_PART_BYTES).enumerate() {
        let part = folder.part(&stored, number, BASE64_STANDARD.encode(bytes));
        cluster.runtime.block_on(cluster.api.create(&config_maps, &part))?;
    }
    Ok(())
}

pub(super) fn request_logs(
    cluster: &ClusterRemote,
    namespace: &str,
    question: &LogQuestion,
) -> Result<LogAnswer, ClientError> {
    let (requests, request) =
        (collection(Kind::LogRequest, namespace)?, question.request(namespace));
    let made = cluster.runtime.block_on(cluster.api.send(Method::POST, &requests, &request))?;
    let name = ObjectName::new(Kind::LogRequest, namespace, &text(&made["metadata"]["name"]));
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        std::thread::sleep(POLL.max(began.elapsed() / 8));
        let status = cluster.get(&name)?["status"].take();
        if !status.is_null() {
            cluster.delete(&name, None).ok();
            return decode(&status).map_err(rejected);
        }
    }
    cluster.delete(&name, None).ok();
    Err(rejected(format!("berth has not fetched the logs in {PATIENCE:?}; is it running?")))
}

fn request_kept(
    cluster: &ClusterRemote,
    job: &JobKey,
    task: &str,
    part: Option<LogPart>,
) -> Result<LogAnswer, ClientError> {
    let kept = Some(KeptQuestion { job: job.job().into(), part });
    let question = LogQuestion { task: task.into(), kept, ..LogQuestion::default() };
    let answer = request_logs(cluster, job.namespace(), &question)?;
    if answer.problem.is_empty() { Ok(answer) } else { Err(rejected(answer.problem)) }
}

pub(super) fn kept_logs(
    cluster: &ClusterRemote,
    job: &JobKey,
    task: &str,
) -> Result<Option<Vec<KeptLog>>, ClientError> {
    let listed = request_kept(cluster, job, task, None)?.kept;
    Ok(listed.map(serde_json::from_value).transpose()?)
}

pub(super) fn kept_log(
    cluster: &ClusterRemote,
    job: &JobKey,
    task: &str,
    LogId { attempt, rank }: LogId,
    offset: u64,
) -> Result<Vec<u8>, ClientError> {
    let mut log = Vec::new();
    loop {
        let part = LogPart { attempt, rank, offset: offset + log.len() as u64 };
        let answer = request_kept(cluster, job, task, Some(part))?;
        BASE64_STANDARD.decode_vec(&answer.data, &mut log).map_err(rejected)?;
        if !answer.has_more {
            return Ok(log);
        }
    }
}
