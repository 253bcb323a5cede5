//! `berth uninstall`.

use anyhow::Result;
use berth_cluster::ClusterRemote;
use berth_objects::check_label;

use crate::cli::Installation;
use crate::output;

pub fn run(
    Installation { scheduler_name, output }: &Installation,
    cluster: &ClusterRemote,
) -> Result<()> {
    check_label("--scheduler-name", scheduler_name)?;
    let done = cluster.uninstall(scheduler_name)?;
    let sections = [
        ("Removed", &done.removed),
        ("Pods left pending, to be made anew for another scheduler", &done.pending_pods),
        ("Unfinished Tasks, which nothing follows now", &done.unfinished_tasks),
        ("Privacy ledgers, kept for as long as their CRD is", &done.privacy_ledgers),
    ];
    let lines = sections.into_iter().flat_map(|(title, all)| {
        let heading = format!("{title}:{}", if all.is_empty() { " none" } else { "" });
        [heading].into_iter().chain(all.iter().map(|each| format!("  {each}")))
    });
    output::show(output.format, &done, || lines.collect())
}
