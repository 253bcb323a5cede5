//! `make bench`: berth beside its peers, in one run. `BERTH_BENCH` names the parts to run, and then
//! nothing is written.

mod admission;
mod backfill;
mod binding;
mod busy;
mod consolidation;
mod decisions;
mod devices;
mod flood;
mod offline;
mod page;
mod rig;
mod scoring;

use crate::cluster::hooked::*;

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

pub struct Row {
    measure: String,
    berth: String,
    peer: String,
    ratio: f64,
    target: Target,
}

/// `ours` and `theirs` are in `unit`, and the ratio is the first over the second.
fn row(measure: &str, unit: &str, ours: f64, theirs: f64, target: Target) -> Row {
    let shown =
        |value: f64| format!("{value:.*} {unit}", if value < 10.0 { 2 } else { 0 }).trim().into();
    Row {
        measure: measure.into(),
        berth: shown(ours),
        peer: shown(theirs),
        ratio: ours / theirs,
        target,
    }
}

fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut all = Vec::from_iter(values);
    all.sort_by(f64::total_cmp);
    all[(all.len() as f64 * share) as usize]
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

fn rounds() -> usize {
    std::env::var("BERTH_BENCH_ROUNDS").map_or(3, |count| count.parse().unwrap())
}

#[test]
#[ignore = "a benchmark"]
fn beside_its_peers() {
    type Part = fn() -> Vec<Row>;
    let parts: [(&str, Part); 14] = [
        ("binding", binding::measure),
        ("devices", devices::measure),
        ("decisions", decisions::beside_kube_scheduler),
        ("busy", busy::simulated),
        ("stalls", busy::live),
        ("native", decisions::beside_native_code),
        ("scoring", scoring::measure),
        ("admission", admission::measure),
        ("tenants", binding::many_tenants),
        ("flood", flood::measure),
        ("backfill", backfill::measure),
        ("consolidation", consolidation::measure),
        ("growth", offline::growth),
        ("packing", offline::packing),
    ];
    let wanted = std::env::var("BERTH_BENCH").ok();
    let chosen =
        parts.into_iter().filter(|(name, _)| wanted.as_ref().is_none_or(|all| all.contains(name)));
    let tables = Vec::from_iter(
        chosen
            .map(|(name, measure)| (name, measure()))
            .inspect(|(name, rows)| println!("{name}\n{}", page::table(rows))),
    );
    if wanted.is_none() {
        page::write(&repository().join("docs"), &tables);
    }
}
