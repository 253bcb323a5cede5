//! The logs of a Task that runs in a member cluster, which the first cluster's berth fetches on request.

use anyhow::{Result, ensure};
use berth_server::{ObjectName, Remote};
use berth_task_kinds::member::{LogAnswer, LogQuestion, RankLines};
use serde_json::Value;

use super::lines::Lines;
use super::log::print_text;

pub(super) struct Relay {
    namespace: String,
    question: LogQuestion,
}

impl Relay {
    /// `None` for a job that runs here.
    pub fn of(name: &ObjectName, job: &Value) -> Option<Self> {
        let question = LogQuestion { task: name.name.clone(), ..LogQuestion::default() };
        job["status"]["cluster"]
            .is_string()
            .then(|| Self { namespace: name.namespace.clone(), question })
    }

    /// All the lines that are new, of one rank or of all.
    pub fn print(&mut self, only: Option<u32>, client: &dyn Remote) -> Result<()> {
        self.read(client, |RankLines { rank, text }| {
            if only.is_none_or(|own| own == rank) {
                print_text(text.as_bytes(), &mut Lines::new(rank, None)).ok();
            }
        })
    }

    pub fn read(&mut self, client: &dyn Remote, mut take: impl FnMut(RankLines)) -> Result<()> {
        loop {
            let LogAnswer { lines, after, has_more, problem, .. } =
                client.request_logs(&self.namespace, &self.question)?;
            lines.into_iter().for_each(&mut take);
            if !after.is_empty() {
                self.question.after = after;
            }
            ensure!(problem.is_empty(), "{problem}");
            if !has_more {
                return Ok(());
            }
        }
    }
}
