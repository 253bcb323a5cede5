//! Past use, budgets and users in the simulator, and the bill in local mode.

use std::collections::BTreeMap;

use rustix::process::Signal;

use crate::support::*;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// Each job is its tenant, its user, when it comes and how long it runs. It takes 8 GPUs on each node.
fn simulate(
    objects: &[Value],
    nodes: usize,
    jobs: &[(&str, &str, u64, u64)],
    flags: &[&str],
) -> Vec<Value> {
    let file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    let machines = Vec::from_iter((0..nodes).map(|at| node(&format!("n{at}"), 64, 8)));
    std::fs::write(&file, json!([objects, &machines].concat()).to_string()).unwrap();
    let mut table =
        String::from("name,tenant,user,submit,duration,pods,num_gpu,cpu_milli,memory_mib\n");
    for (at, (tenant, user, submit, duration)) in jobs.iter().enumerate() {
        table += &format!("job-{at},{tenant},{user},{submit},{duration},{nodes},8,1000,1024\n");
    }
    let command =
        ["simulate", "-o=json", "--hold-after=1h", "-f=-", "-f", file.path().to_str().unwrap()];
    let mut report = berth(&[&command, flags].concat(), &table).json();
    serde_json::from_value(report["pods"].take()).unwrap()
}

fn starts(pods: &[Value]) -> Vec<Option<u64>> {
    let mut pods = Vec::from_iter(pods);
    pods.sort_by_key(|pod| pod["name"].as_str());
    pods.iter().map(|pod| pod["start"].as_u64()).collect()
}

#[test]
fn two_teams_that_each_want_the_whole_cluster_for_a_week_get_it_by_their_weights() {
    for (weights, hours) in [([1, 1], [1, 3]), ([2, 1], [2, 2]), ([3, 1], [1, 2]), ([1, 4], [3, 1])]
    {
        let teams = [0, 1].map(|at| tenant(["a", "b"][at], json!({"weight": weights[at]})));
        let jobs = [0, 1]
            .map(|at| vec![(["a", "b"][at], "", 0, hours[at] * HOUR); 168 / hours[at] as usize]);
        let mut seconds = BTreeMap::<String, f64>::new();
        for pod in simulate(&teams, 4, &jobs.concat(), &["--fair-share-half-life=7d"]) {
            let [start, end] = ["start", "end"].map(|own| pod[own].as_u64().unwrap().min(7 * DAY));
            *seconds.entry(pod["namespace"].as_str().unwrap().into()).or_default() +=
                (end - start) as f64;
        }
        for (at, team) in ["a", "b"].into_iter().enumerate() {
            let share = seconds[team] / (4 * 7 * DAY) as f64;
            let due = f64::from(weights[at]) / f64::from(weights[0] + weights[1]);
            println!(
                "weights {weights:?}, jobs of {hours:?} hours: {team} has {:.1}%",
                100.0 * share
            );
            // A job is not cut short, and one of three hours is 9% of a fifth of a week.
            let margin = (0.05 * due).max(hours[at] as f64 / 168.0);
            assert!((share - due).abs() <= margin, "{weights:?}: {team} has {share}");
        }
    }
}

#[test]
fn with_history_a_user_who_has_had_less_goes_first_within_a_tenant() {
    let jobs = [("a", "heavy", 0, 5 * HOUR), ("a", "heavy", 1, HOUR), ("a", "light", 2, HOUR)];
    let run = |flags: &[&str]| starts(&simulate(&[tenant("a", json!({}))], 1, &jobs, flags));
    assert_eq!(run(&[]), [0, 5 * HOUR, 6 * HOUR].map(Some));
    assert_eq!(run(&["--fair-share-half-life=1d"]), [0, 6 * HOUR, 5 * HOUR].map(Some));
}

#[test]
fn a_team_that_has_had_too_much_is_passed_over_only_until_others_have_caught_up() {
    // Each of the others is new, so one of them has always had less.
    let names = Vec::from_iter((0..60).map(|at| format!("new-{at}")));
    let tenants = Vec::from_iter(
        names.iter().map(|name| tenant(name, json!({}))).chain([tenant("a", json!({}))]),
    );
    let mut jobs = vec![("a", "", 0, 5 * HOUR), ("a", "", 1, HOUR)];
    jobs.extend((4..).zip(&names).map(|(hour, name)| (name.as_str(), "", hour * HOUR, HOUR)));
    let start = starts(&simulate(&tenants, 1, &jobs, &["--fair-share-half-life=2h"]))[1].unwrap();
    assert!((6 * HOUR..24 * HOUR).contains(&start), "{start}");
}

#[test]
fn a_departments_spent_budget_stops_its_teams_until_it_is_renewed_or_puts_them_last() {
    let run = |when_spent: &str| {
        let budget = json!({"gpuHours": 8, "period": "Day", "whenSpent": when_spent});
        let tenants = [
            own_kind("Tenant", "department", json!({"budget": budget, "weight": 100})),
            tenant("a", json!({"parent": "department"})),
            tenant("b", json!({})),
        ];
        let jobs = [("a", "", 0, 2 * HOUR), ("a", "", 1, HOUR), ("b", "", 2, HOUR)];
        starts(&simulate(&tenants, 1, &jobs, &[]))
    };
    assert_eq!(run("Stop"), [0, DAY, 2 * HOUR].map(Some));
    assert_eq!(run("Demote"), [0, 3 * HOUR, 2 * HOUR].map(Some));
}

#[test]
fn the_local_bill_and_a_spent_budget_outlast_a_restart_and_names_stay_text_in_a_spreadsheet() {
    let mut daemon = Daemon::start(&["--gpus=1", "--bill-interval=1s"]);
    let budget = json!({"gpuHours": "0.0001", "whenSpent": "Stop"});
    let team = tenant("1-2", json!({"budget": budget})).with("spec.namespaces", json!(["default"]));
    let on_a_gpu = |name, script| {
        shell_pod(name, script)
            .with("spec.containers.0.resources.limits", json!({"nvidia.com/gpu": 1}))
    };
    daemon.apply(&[team, on_a_gpu("first", "sleep 1")]).ok();
    daemon.wait_for("first", "phase", "Succeeded");
    daemon.restart(Signal::TERM);

    daemon.apply(&[on_a_gpu("second", "true")]).ok();
    eventually("the reason", || {
        daemon
            .berth("get queue")
            .ok()
            .contains("tenant 1-2 has spent its budget of 0.0001 GPU-hours")
    });
    let bill = daemon.berth("usage --by Tenant,user --since 1d -o CSV").ok();
    let (header, row) = bill.split_once('\n').unwrap();
    assert_eq!(
        header,
        "tenant,user,gpu_hours,cpu_hours,memory_gib_hours,cost,gpu_used_percent,cpu_used_percent,memory_used_percent"
    );
    let cells = Vec::from_iter(row.split(','));
    assert_eq!(cells[..2], ["'1-2", &berth_server::local_user()]);
    assert!(cells[2].parse::<f64>().unwrap() * 3600.0 >= 1.0, "{row}");
    assert_has(daemon.berth("usage").ok(), "TENANT   GPU-HOURS");
    assert_eq!(daemon.berth("usage --until 2020-01-01 -o json").json()["items"], json!([]));
    assert_has(
        daemon.berth("usage --since 2020-01-02 --until 2020-01-01").error(),
        "--since is after --until",
    );
    assert_has(daemon.berth("usage --by team").stderr, "write one of tenant, user, flavor, day");
}
