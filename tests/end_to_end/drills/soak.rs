//! `make soak`: the drills' load for a long time, with swaps and nodes that come and go.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::stage::Stage;
use crate::cluster::hooked::*;

/// Resident MiB, descriptors, and MiB on disk.
fn sample(stage: &Stage, at: usize) -> [f64; 3] {
    let process = format!("/proc/{}", stage.replicas[at].process.0.id());
    let status = std::fs::read_to_string(format!("{process}/status")).unwrap();
    let resident: f64 =
        status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    let files = walkdir::WalkDir::new(stage.data_dir(at)).into_iter().flatten();
    let disk: u64 = files.filter_map(|each| Some(each.metadata().ok()?.len())).sum();
    [
        resident / 1024.0,
        std::fs::read_dir(format!("{process}/fd")).unwrap().count() as f64,
        disk as f64 / 1_048_576.0,
    ]
}

#[test]
#[ignore = "it takes 20 minutes"]
fn memory_descriptors_and_disk_stay_flat() {
    let minutes = std::env::var("BERTH_SOAK_MINUTES").map_or(20, |text| text.parse().unwrap());
    let (mut stage, began, mut samples) =
        (Stage::start(1, BERTH).unwrap(), Instant::now(), Vec::new());
    while began.elapsed() < Duration::from_secs(60 * minutes) {
        std::thread::sleep(Duration::from_secs(5));
        stage.swap_plugin();
        stage.replace_a_node();
        samples.push([0, 1].map(|at| sample(&stage, at)));
    }
    stage.drain();
    println!("{} jobs; the median of each quarter:", stage.load.finished.load(Ordering::SeqCst));
    let mut growing = Vec::new();
    for (at, (figure, name)) in [0, 1].into_iter().flat_map(|at| {
        ["MiB resident", "descriptors", "MiB on disk"]
            .into_iter()
            .enumerate()
            .map(move |each| (at, each))
    }) {
        let medians = Vec::from_iter(samples.chunks(samples.len().div_ceil(4)).map(|quarter| {
            let mut all = Vec::from_iter(quarter.iter().map(|each| each[at][figure]));
            all.sort_by(f64::total_cmp);
            all[all.len() / 2]
        }));
        println!("replica {at}, {name}: {medians:.1?}");
        // The first half fills the journal and the allocator's pools.
        growing.extend((medians[3] > 1.05 * medians[2] + 3.0).then_some((at, name)));
    }
    assert_eq!(growing, []);
}
