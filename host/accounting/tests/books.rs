//! The ledgers against a sum of the pods' own times, whoever writes them and whenever.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_accounting::{
    Books, ClusterView, Dimension, Ledger, Meter, Samples, Settings, summarize,
};
use berth_engine::{Engine, Node, Pod, Resources};
use berth_objects::EndedRun;
use berth_policy_kinds::Tenants;
use berth_task_kinds::catalogue::Catalogue;
use fastrand::Rng;

const HOUR: u64 = 3_600_000;
const DAY: u64 = 24 * HOUR;

/// A pod of one core.
fn run(uid: usize, user: &str, from: u64, until: u64) -> EndedRun {
    let requests = Resources::new(1000, 0);
    let pod =
        Pod { uid: uid.to_string(), user: user.into(), bound_at: from, requests, ..Pod::default() };
    EndedRun { pod: Arc::new(pod), node: Node::default().name, until }
}

/// Stores the first `most` of the changed ledgers, through their JSON form.
fn write(books: &mut Books, meter: &Meter, now: u64, most: usize) {
    let cluster = ClusterView {
        inventory: &Engine::new(0).inventory().clone(),
        tenants: &Tenants::default(),
        catalogue: &Catalogue::default(),
        samples: &Samples::new(),
    };
    for (name, ledger) in books.advanced(meter, cluster, 0, now).into_iter().take(most) {
        let stored = Ledger::parse(&ledger.to_object(&name)).unwrap();
        books.ledgers.insert(name, Arc::new(stored));
    }
}

fn core_hours(books: &Books, by: Dimension) -> BTreeMap<String, f64> {
    let rows = books.days().flat_map(|(day, ledger)| ledger.rows.iter().map(move |row| (day, row)));
    summarize(rows, &[by])
        .into_iter()
        .map(|(names, row)| (names.concat(), row.allocated["cpu"]))
        .collect()
}

#[test]
fn nothing_is_lost_or_counted_twice_when_writes_fail_and_clocks_differ() {
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let (mut meter, mut expected) = (Meter::default(), BTreeMap::<String, f64>::new());
        for uid in 0..20 {
            let (user, from) = (format!("user-{}", random.u8(..3)), random.u64(..3 * DAY));
            let until = from + random.u64(1..2 * DAY);
            *expected.entry(user.clone()).or_default() += (until - from) as f64 / HOUR as f64;
            // A pod's end can be seen twice.
            (0..random.u8(1..3)).for_each(|_| meter.note_earlier_run(run(uid, &user, from, until)));
        }
        let mut books = Books::new(Settings { half_life_ms: Some(DAY), ..Settings::default() });
        let mut now = HOUR;
        while now < 5 * DAY {
            now += random.u64(..2 * DAY) >> random.u32(..8);
            write(&mut books, &meter, now - random.u64(..HOUR), random.usize(..4));
            meter.forget_before(books.counted_through().unwrap_or(0));
        }
        write(&mut books, &meter, now, usize::MAX);
        let billed = core_hours(&books, Dimension::User);
        let agrees = |(user, hours): (&String, &f64)| (billed[user] - hours).abs() < 1e-3;
        assert!(expected.iter().all(agrees), "seed {seed}: {billed:?} beside {expected:?}");
    }
}

#[test]
fn a_run_is_split_at_midnight_and_its_weight_halves_in_each_half_life() {
    let mut books = Books::new(Settings { half_life_ms: Some(DAY), days_kept: 2 });
    let mut meter = Meter::default();
    meter.note_earlier_run(run(0, "user", 22 * HOUR, 25 * HOUR));
    (1..=25).for_each(|hour| write(&mut books, &meter, hour * HOUR, usize::MAX));
    assert_eq!(
        core_hours(&books, Dimension::Day),
        [("1970-01-01".into(), 2.0), ("1970-01-02".into(), 1.0)].into()
    );

    let mean = |books: &Books| books.ledgers["recent"].rows[0].allocated["cpu"];
    let at_its_end = mean(&books);
    assert!((at_its_end - (1.0 - 0.5f64.powf(3.0 / 24.0))).abs() < 1e-9);
    write(&mut books, &meter, 49 * HOUR, usize::MAX);
    assert!((mean(&books) - at_its_end / 2.0).abs() < 1e-9);
    assert_eq!(books.expired(3 * DAY), ["1970-01-01"]);
}

#[test]
fn any_number_of_users_fits_one_object_and_the_total_stays_right() {
    let (mut books, mut meter) = (Books::default(), Meter::default());
    for uid in 0..10_000 {
        meter.note_earlier_run(run(uid, &format!("{uid}{}", "x".repeat(1000)), 0, HOUR));
    }
    write(&mut books, &meter, HOUR, usize::MAX);
    assert!(books.ledgers["1970-01-01"].to_object("").to_string().len() < 1 << 20);
    assert_eq!(core_hours(&books, Dimension::Tenant), [("default".into(), 10_000.0)].into());
}
