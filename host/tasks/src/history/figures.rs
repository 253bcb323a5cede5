//! What lists of jobs show, on the command line and in the dashboard alike.

use std::collections::BTreeSet;

use berth_objects::json::text;
use berth_objects::{Kind, Time};
use berth_task_kinds::task::{Phase, RankPhase, Task, owning_task};
use serde_json::{Value, json};

use super::Course;

impl Course {
    /// With the attempt that is under way.
    pub fn time_run_ms(&self, now: Time) -> u64 {
        let since = if self.phase.is_final() || !self.elements.is_empty() {
            None
        } else if self.ranks.is_empty() {
            // Of other kinds of job, berth knows only the phases.
            self.phases.last().filter(|last| last.phase == Phase::Running).map(|last| last.time)
        } else {
            let is_under_way = self.ranks.iter().any(|each| !each.has_ended());
            self.ranks.iter().filter_map(|each| each.started_at).min().filter(|_| is_under_way)
        };
        self.duration_ms + since.map_or(0, |at| now.ms_since(at))
    }

    /// For a Task with this spec: how many of its pods or elements run, and how many it has.
    pub fn running_and_all(&self, spec: &Value) -> (usize, usize) {
        if !self.elements.is_empty() {
            let running = self.elements.iter().filter(|each| each.phase == Phase::Running);
            return (running.count(), self.elements.len());
        }
        let task = Task::parse(&json!({"metadata": {"name": "any"}, "spec": spec}));
        let running = self.ranks.iter().filter(|each| each.phase == RankPhase::Running);
        (running.count(), task.map_or(self.ranks.len(), |own| own.spec.pods() as usize))
    }
}

/// On one line. The last line of a traceback says most, so that is kept.
pub fn brief(message: &str) -> String {
    let mut lines = message.trim_end().lines();
    let (first, last) = (lines.next().unwrap_or_default(), lines.last());
    let text = match last {
        Some(last) => format!("{first:.40} … {last:.100}"),
        None => format!("{first:.200}"),
    };
    text.replace('\t', " ")
}

/// An array stands for its elements.
pub fn without_elements(mut objects: Vec<Value>) -> Vec<Value> {
    let uids = BTreeSet::from_iter(objects.iter().map(|each| text(&each["metadata"]["uid"])));
    objects.retain(|each| {
        each["kind"] != Kind::Task.name()
            || owning_task(each).is_none_or(|(_, uid)| !uids.contains(uid))
    });
    objects
}
