//! A real guest's copy of the nodes, compared with the inventory after random events.

use std::sync::{Arc, LazyLock};

use berth_engine::{Change, GpuDemand, GpuSet, Inventory, Node, Pod};
use berth_policy::{Loader, Scheduler};
use berth_policy_kinds::{PluginRef, Policy};
use berth_sandbox::{Limits, Sandbox};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

const RESOURCES: [&str; 3] = ["cpu", "memory", "example.com/widget"];

static PROBE: LazyLock<(Loader, PluginRef)> = LazyLock::new(|| {
    let cache = common_data_dir().join("cache");
    let mut loader = Loader::new(
        Sandbox::new(BERTH.into(), Some(&cache), Limits::default()).unwrap(),
        Default::default(),
    );
    let reference = loader.sources.offer(std::fs::read(test_plugin("probe")).unwrap());
    (loader, reference)
});

#[derive(Clone, Debug)]
enum Event {
    SetNodes { first: u16, count: u16, shape: u8 },
    RemoveNode(u16),
    Place { own: bool, members: usize, size: u8 },
    Release(u8),
    Trap,
    Swap,
    Compare,
}

fn event() -> impl Strategy<Value = Event> {
    let count = prop_oneof![60 => Just(1), 1 => Just(300)];
    prop_oneof![
        4 => (0..6u16, count, any::<u8>()).prop_map(|(first, count, shape)| Event::SetNodes { first, count, shape }),
        2 => (0..6u16).prop_map(Event::RemoveNode),
        5 => (any::<bool>(), 1..3usize, 0..4u8).prop_map(|(own, members, size)| Event::Place { own, members, size }),
        3 => (0..30u8).prop_map(Event::Release),
        1 => Just(Event::Trap),
        1 => Just(Event::Swap),
        3 => Just(Event::Compare),
    ]
}

fn shaped(name: String, shape: u8) -> Node {
    let labels = ["zone", "rack/a", "rack/b", "unwanted"].into_iter().enumerate();
    Node {
        labels: labels
            .filter(|(bit, _)| shape >> bit & 1 == 1)
            .map(|(_, key)| (key.into(), shape.to_string()))
            .collect(),
        allocatable: RESOURCES
            .into_iter()
            .map(|resource| (resource, u64::from(shape % 9)))
            .collect(),
        max_pods: 1000 + u32::from(shape),
        gpus: shape % 5,
        manages_gpus: true,
        unhealthy_gpus: GpuSet(u64::from(shape >> 6)),
        name,
        ..Node::default()
    }
}

/// What the probe should see, in its own words. A team's policy sees only its own pods.
fn expected(inventory: &Inventory, team: Option<&str>) -> String {
    let lines = inventory.nodes().map(|(id, state)| {
        let (Node { name, allocatable, max_pods, .. }, load) = (&*state.node, &state.load);
        let labels: Vec<_> =
            state.node.labels.iter().filter(|(key, _)| *key != "unwanted").collect();
        let amounts =
            RESOURCES.map(|resource| (load.requested.get(resource), allocatable.get(resource)));
        let visible =
            state.residents.values().filter(|on| team.is_none_or(|team| on.pod.namespace == team));
        let residents: Vec<_> = visible.map(|on| (&on.pod.uid, on.gpus.0)).collect();
        format!(
            "{id} {name} {labels:?} {amounts:?} {}/{max_pods} {:?} {residents:?}\n",
            load.pods, load.gpu_free_milli
        )
    });
    lines.collect()
}

fn swap(scheduler: &mut Scheduler, team: Option<&str>) {
    let policy = Policy {
        namespace: team.map(String::from),
        ..Policy::for_plugin("probe", PROBE.1.clone())
    };
    scheduler
        .change_policies(|policies| policies.insert(PROBE.0.load(policy, None).unwrap().into()));
}

/// Decides all that is ready, and returns the reason that the asking pod was given.
fn ask(scheduler: &mut Scheduler, now: u64, question: &str, team: Option<&str>) -> String {
    while scheduler.decide_inline(now).is_some() {}
    let annotations = [
        ("probe".into(), question.into()),
        ("expected".into(), expected(scheduler.engine().inventory(), team)),
    ];
    let pod = Pod {
        uid: "asks".into(),
        namespace: "team".into(),
        annotations: annotations.into(),
        ..Pod::default()
    };
    scheduler.apply(Change::Submit(Arc::new(pod), None));
    let reason = scheduler.decide_inline(now).unwrap().remove(0).explanation.reason.unwrap();
    scheduler.apply(Change::Remove("asks".into()));
    reason
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_guests_copy_of_the_nodes_equals_the_hosts(
        team in prop::option::of(Just("team")),
        events in prop::collection::vec(event(), 1..60),
    ) {
        let mut scheduler = Scheduler::new(0, Default::default());
        scheduler.apply(Change::Node(shaped("always".into(), 0)));
        swap(&mut scheduler, team);
        let mut uids = 0..;
        // Far enough apart that no trap is still being backed off.
        for (now, event) in (0..).step_by(100_000).zip(events.into_iter().chain([Event::Compare])) {
            match event {
                Event::SetNodes { first, count, shape } => {
                    (first..first + count).for_each(|name| scheduler.apply(Change::Node(shaped(name.to_string(), shape))));
                }
                Event::RemoveNode(name) => scheduler.apply(Change::NodeGone(name.to_string())),
                Event::Place { own, members, size } => {
                    let gang = berth_engine::Membership { name: now.to_string(), size: Some(members as u32), ..Default::default() };
                    let member = |uid: u32| Arc::new(Pod {
                        gang: Some(gang.clone()),
                        uid: uid.to_string(),
                        namespace: if own { "team" } else { "other" }.into(),
                        requests: RESOURCES.into_iter().map(|resource| (resource, u64::from(size))).collect(),
                        gpus: GpuDemand { count: u32::from(size.min(1)), milli_each: u16::from(size) * 300, managed: true, memory_mib: 0 },
                        ..Pod::default()
                    });
                    uids.by_ref().take(members).map(member).for_each(|pod| scheduler.apply(Change::Submit(pod, None)));
                    while scheduler.decide_inline(now).is_some() {}
                }
                Event::Release(uid) => scheduler.apply(Change::Remove(uid.to_string())),
                Event::Trap => assert_has(ask(&mut scheduler, now, "trap", team), "asked to"),
                Event::Swap => swap(&mut scheduler, team),
                Event::Compare => assert_has(ask(&mut scheduler, now, "nodes", team), "probe: equal."),
            }
        }
    }
}
