//! `berth history`.

use anyhow::Result;
use berth_objects::{Kind, Time};
use berth_server::Remote;
use berth_tasks::history::{Searched, TaskRecord};

use crate::cli::{Format, History, Namespace};
use crate::{output, render};

pub fn run(query: &History, namespace: &Namespace, client: &dyn Remote) -> Result<()> {
    let stored =
        client.list(Kind::TaskRecord, Some(namespace.name()).filter(|_| !query.all_namespaces))?;
    let mut found = Vec::from_iter(stored.into_iter().filter_map(|object| {
        Some((TaskRecord::parse(&object).filter(|record| matches(query, record))?, object))
    }));
    found.sort_by_key(|(record, _)| record.job.created_at);
    let ((records, objects), format): ((Vec<_>, Vec<_>), _) =
        (found.into_iter().unzip(), query.output.format);
    if records.is_empty() && matches!(format, Format::Text | Format::Wide) {
        output::note("No jobs found.");
    }
    output::show(format, &berth_server::list(objects), || {
        render::history(&records, query.all_namespaces, format == Format::Wide)
    })
}

fn matches(query: &History, record @ TaskRecord { job, status, .. }: &TaskRecord) -> bool {
    let searched = Searched::record(record);
    query.kind.iter().all(|kind| kind.eq_ignore_ascii_case(&job.kind))
        && (query.phases.is_empty() || query.phases.contains(&status.course.phase))
        && query.user.iter().all(|user| *user == job.user)
        && query.labels.iter().flatten().all(|(key, value)| status.labels.get(key) == Some(value))
        && query.since.is_none_or(|ms| Time(berth_policy::now()).ms_since(job.created_at) <= ms)
        && query.words.iter().all(|word| searched.has(word))
}
