//! Measures the CPU and memory that each container's processes use together.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use berth_engine::Timestamp;
use procfs::process::{Process, Stat};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use crate::now;

/// Clock ticks are coarse, so a rate over less than this would mostly be noise.
const CPU_WINDOW: Duration = Duration::from_secs(1);

/// The peaks of one stretch of a container's run. Zero was not measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub start: Timestamp,
    pub end: Timestamp,
    pub cpu_milli: u64,
    pub memory_bytes: u64,
    pub out_of_memory: bool,
}

/// Every process of the machine at one moment, by parent.
pub(super) struct Table(HashMap<i32, Vec<Stat>>);

impl Table {
    pub fn read() -> Self {
        let mut by_parent: HashMap<i32, Vec<Stat>> = HashMap::new();
        for stat in procfs::process::all_processes()
            .into_iter()
            .flatten()
            .filter_map(|each| each.ok()?.stat().ok())
        {
            by_parent.entry(stat.ppid).or_default().push(stat);
        }
        Self(by_parent)
    }

    /// The group's processes under this one, orphans too, and all that they started.
    fn tree(&self, group: Pid) -> Vec<&Stat> {
        let children = |pid: i32| self.0.get(&pid).into_iter().flatten();
        let mut all: Vec<&Stat> = children(std::process::id() as i32)
            .filter(|each| each.pgrp == group.as_raw_pid())
            .collect();
        let mut next = 0;
        while let Some(pid) = all.get(next).map(|each| each.pid) {
            all.extend(children(pid));
            next += 1;
        }
        all
    }
}

fn kernel_kills() -> Option<i64> {
    procfs::vmstat().ok()?.get("oom_kill").copied()
}

pub(super) struct Meter {
    peaks: Reading,
    /// When the window began, and the CPU time in milliseconds by then.
    window: (Instant, u64),
    /// The rate so far, for a run that ends within its first window.
    first_rate: u64,
    kernel_kills: Option<i64>,
}

impl Meter {
    pub fn start() -> Self {
        let peaks = Reading { start: now(), ..Reading::default() };
        Self { peaks, window: (Instant::now(), 0), first_rate: 0, kernel_kills: kernel_kills() }
    }

    pub fn started_at(&self) -> Timestamp {
        self.peaks.start
    }

    pub fn sample(&mut self, table: &Table, group: Pid) {
        let tree = table.tree(group);
        let resident = tree.iter().map(|each| each.rss * procfs::page_size()).sum();
        // The kernel's own mark catches a spike between two samples.
        let highest =
            tree.iter().filter_map(|each| Process::new(each.pid).ok()?.status().ok()?.vmhwm).max();
        self.peaks.memory_bytes =
            self.peaks.memory_bytes.max(resident).max(highest.unwrap_or(0) << 10);

        let ticks: u64 = tree
            .iter()
            .map(|each| each.utime + each.stime + (each.cutime + each.cstime) as u64)
            .sum();
        let (cpu_ms, (since, before)) = (ticks * 1000 / procfs::ticks_per_second(), self.window);
        let rate =
            cpu_ms.saturating_sub(before) * 1000 / (since.elapsed().as_millis() as u64).max(100);
        if since.elapsed() >= CPU_WINDOW {
            // An idle second is a reading too.
            self.peaks.cpu_milli = self.peaks.cpu_milli.max(rate.max(1));
            self.window = (Instant::now(), cpu_ms);
        } else if !tree.is_empty() {
            self.first_rate = rate;
        }
    }

    /// Ends a stretch and begins the next. `was_killed` is for a SIGKILL that berth did not send.
    pub fn take(&mut self, was_killed: bool) -> Reading {
        let peaks =
            std::mem::replace(&mut self.peaks, Reading { start: now(), ..Reading::default() });
        Reading {
            end: self.peaks.start,
            cpu_milli: if peaks.cpu_milli == 0 { self.first_rate } else { peaks.cpu_milli },
            out_of_memory: was_killed && kernel_kills() > self.kernel_kills,
            ..peaks
        }
    }
}
