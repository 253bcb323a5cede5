//! The scheduler and its journal, without a daemon around them.

use std::sync::Arc;

use berth_engine::{Change, Pod};
use berth_journal::{Reader, Writer};
use berth_objects::{Kind, parse_node};
use berth_policy::{Granter, Loader, PolicySet, Scheduler, work};
use berth_policy_kinds::{Policy, Tenants};
use berth_sandbox::{Limits, Sandbox};
use parking_lot::{Condvar, Mutex};

use crate::support::*;

struct State(Scheduler);

impl AsMut<Scheduler> for State {
    fn as_mut(&mut self) -> &mut Scheduler {
        &mut self.0
    }
}

fn with_a_teams_policy() -> Scheduler {
    let sandbox = Sandbox::new(BERTH.into(), Some(&common_cache()), Limits::default()).unwrap();
    let policy =
        Policy::parse(Kind::Policy, &team_policy("team", "own", "spread", json!({}))).unwrap();
    let grant = Granter::new(&Tenants::default()).next(&mut policy.clone());
    let mut policies = PolicySet::default();
    policies.insert(
        Loader::new(sandbox, Default::default()).load(policy, grant.as_ref()).unwrap().into(),
    );
    Scheduler::new(0, policies)
}

#[test]
fn a_leader_that_is_deposed_during_a_teams_call_goes_on_rotating_its_journal() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.db");
    let mut scheduler = with_a_teams_policy();
    scheduler.record_in(Some(Writer::start(path.clone(), 1 << 20)));
    scheduler.apply(Change::Node(parse_node(&node("n", 1, 0)).unwrap()));
    let pod = Pod { uid: "p".into(), namespace: "team".into(), ..Pod::default() };
    scheduler.apply(Change::Submit(Arc::new(pod), None));
    let (state, changed) = (Mutex::new(State(scheduler)), Condvar::new());
    // The scope ends when the team's answer is back, which is after this replica's last turn.
    std::thread::scope(|scope| drop(work(&mut state.lock(), &changed, scope)));

    let mut scheduler = state.into_inner().0;
    for number in 0..400 {
        scheduler.stand_by();
        let labels = [("filler".to_owned(), format!("{number:1000}"))];
        scheduler.apply(Change::Namespace("other".into(), Some(labels.into())));
    }
    // Its pod is not forgotten when it leads again.
    let decisions = scheduler.decide_inline(berth_policy::now()).unwrap();
    assert!(decisions[0].assignment.is_some());
    scheduler.record_in(None);
    assert!(Reader::open(&path).unwrap().segments().unwrap().len() >= 3);
    assert_eq!(berth(&["replay", path.to_str().unwrap(), "-o", "json"], "").json()["decisions"], 1);
}
