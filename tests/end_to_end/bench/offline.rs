//! Whole runs of `berth simulate`.

use std::process::Command;
use std::time::{Duration, Instant};

use super::rig::peak_mib;
use super::{Row, Target, median, rounds, row};
use crate::cluster::hooked::*;

/// Each with the published results of FGD and of best fit.
const LISTS: [(&str, f64, f64); 5] = [
    ("default", 95.39, 93.08),
    ("cpu250", 93.41, 91.45),
    ("gpushare100", 86.90, 85.01),
    ("gpuspec33", 94.55, 93.09),
    ("multigpu50", 97.18, 95.74),
];

/// Seconds and MiB.
fn cost(nodes: usize, pods: usize) -> [f64; 2] {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let nodes = String::from_iter((0..nodes).map(|at| {
        format!("n{at},{},{},0\n", 16_000 * random.u32(2..9), 65_536 * random.u32(2..9))
    }));
    let pods =
        String::from_iter((0..pods).map(|at| {
            format!("p{at},{},{},0,0\n", random.u32(100..9000), random.u32(128..16_000))
        }));
    std::fs::write(
        folder.path().join("nodes.csv"),
        format!("sn,cpu_milli,memory_mib,gpu\n{nodes}"),
    )
    .unwrap();
    std::fs::write(
        folder.path().join("pods.csv"),
        format!("name,cpu_milli,memory_mib,num_gpu,submit\n{pods}"),
    )
    .unwrap();
    let mut command = Command::new(BERTH);
    command
        .args(["simulate", "--plugin=binpack", "-f"])
        .arg(folder.path())
        .env("BERTH_DATA_DIR", common_data_dir())
        .stdout(std::process::Stdio::null());
    let (began, mut process, mut memory) = (Instant::now(), Process(command.spawn().unwrap()), 0.0);
    while let Some(peak) = peak_mib(&process) {
        memory = peak;
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(process.0.wait().unwrap().success());
    [began.elapsed().as_secs_f64(), memory]
}

pub fn growth() -> Vec<Row> {
    let all = Vec::from_iter((0..rounds()).map(|_| {
        [(5000, 10_000), (50_000, 10_000), (5000, 100_000)].map(|(nodes, pods)| cost(nodes, pods))
    }));
    let figure = |size: usize, at: usize| median(all.iter().map(|round| round[size][at]));
    let both = |(size, name): (usize, &str)| {
        [(0, "Time", "s"), (1, "Memory", "MiB")].map(|(at, what, unit)| {
            row(
                &format!("{what} with {name}"),
                unit,
                figure(size, at),
                figure(0, at),
                Target::AtMost(10.0),
            )
        })
    };
    [(1, "50,000 nodes"), (2, "100,000 pods")].into_iter().flat_map(both).collect()
}

/// The mean percentage of ten seeds, and the seconds of the longest run.
fn fill(list: &str, plugin: &str) -> (f64, f64) {
    let file = |name: &str| {
        public_data("openb").unwrap().join(format!("openb_{name}.csv")).display().to_string()
    };
    let (nodes, pods) = (file("node_list_gpu_node"), file(&format!("pod_list_{list}")));
    let runs = (1..=10).map(|seed| {
        let began = Instant::now();
        let ran = berth(
            &[
                "simulate",
                "-f",
                &nodes,
                &pods,
                "--plugin",
                plugin,
                "--fill-gpus=130",
                "-o=json",
                &format!("--seed={seed}"),
            ],
            "",
        );
        let (seconds, summary) = (began.elapsed().as_secs_f64(), &ran.json()["summary"]);
        assert_eq!(summary["failures"], 0);
        (summary["gpu_allocated_percent"].as_f64().unwrap(), seconds)
    });
    runs.fold((0.0, 0.0), |(mean, longest), (percent, seconds)| {
        (mean + percent / 10.0, seconds.max(longest))
    })
}

pub fn packing() -> Vec<Row> {
    let percent = |measure: String, ours: f64, theirs: f64, target| Row {
        measure,
        berth: format!("{ours:.2}%"),
        peer: format!("{theirs:.2}%"),
        ratio: ours / theirs,
        target,
    };
    let found = LISTS.map(|(list, ..)| fill(list, "defrag"));
    let mut rows = Vec::from_iter(LISTS.iter().zip(found).map(|((list, fgd, _), (mean, _))| {
        percent(format!("`defrag` on {list}, beside FGD"), mean, *fgd, Target::AtLeast(1.0))
    }));
    rows.push(percent(
        "`defrag` on default, beside its goal".into(),
        found[0].0,
        95.8,
        Target::AtLeast(1.0),
    ));
    rows.push(row(
        "Its longest run, beside its goal",
        "s",
        found.iter().map(|(_, seconds)| *seconds).fold(0.0, f64::max),
        2.0,
        Target::AtMost(1.0),
    ));
    rows.extend(LISTS.map(|(list, _, best_fit)| {
        percent(
            format!("`binpack` on {list}, beside best fit"),
            fill(list, "binpack").0,
            best_fit,
            Target::None,
        )
    }));
    rows
}
