//! Tells on standard error how a job is getting on, each thing once.

use berth_objects::{Estimate, Time};
use berth_server::ObjectName;
use berth_task_kinds::task::{Phase, Transition};
use berth_tasks::history::Course;
use serde_json::Value;

use crate::{output, render};

#[derive(Default)]
pub struct StatusPrinter {
    told_until: Time,
    told_message: String,
    told_estimate: Option<Estimate>,
}

fn details(message: &str) -> String {
    if message.is_empty() { String::new() } else { format!(": {message}") }
}

/// Of a job that has ended.
pub fn ending(name: &ObjectName, course: &Course) -> String {
    match course.phase {
        Phase::Succeeded if !course.elements.is_empty() => {
            format!("{name} succeeded{}", details(&course.message))
        }
        Phase::Succeeded => {
            format!("{name} succeeded in {}", render::duration(course.duration_ms / 1000))
        }
        Phase::Stopped => format!("{name} was stopped{}", details(&course.message)),
        _ => format!("{name} failed{}", details(&course.message)),
    }
}

impl StatusPrinter {
    pub fn tell(&mut self, name: &ObjectName, course: &Course, pods: &[(u32, Value)]) {
        self.tell_phases(name, course);
        let now = berth_policy::now();
        // An array's elements each have a start of their own.
        if let Some(new) = pods.iter().find_map(|(_, pod)| Estimate::on(pod))
            && (course.elements.is_empty() || course.phase == Phase::Queued)
            && self.told_estimate.as_ref().is_none_or(|told| new.is_news_after(told, now))
        {
            output::note(Estimate::describe(Some(&new), now));
            self.told_estimate = Some(new);
        }
    }

    fn tell_phases(&mut self, name: &ObjectName, course: &Course) {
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
            let phase = phase.to_string().to_lowercase();
            output::note(format_args!("{name} is {phase}{why}{}", details(message)));
            (self.told_until, self.told_message) = (*time, message.clone());
        }
        let message = &course.message;
        if course.phase.is_final() || message.is_empty() || *message == self.told_message {
            return;
        }
        match course.phase {
            _ if !course.elements.is_empty() => output::note(format_args!("{name}: {message}")),
            Phase::Running => output::note(format_args!("a rank of {name} waits: {message}")),
            _ => output::note(format_args!("{name} waits: {message}")),
        }
        self.told_message.clone_from(message);
    }
}
