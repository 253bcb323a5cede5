//! Shares on nodes whose device plugin hands out whole GPUs.

use std::collections::BTreeMap;

use crate::world::*;
use crate::*;

fn stock_node(name: &str, gpus: u8, memory_gib: u32) -> Node {
    let mut node = node(name, 64_000, gpus);
    node.allocatable.add(GPU_RESOURCE, gpus.into());
    Node {
        manages_gpus: false,
        gpu_source: Some(GpuSource::DevicePlugin),
        gpu_memory_mib: memory_gib << 10,
        ..node
    }
}

fn world_of(nodes: impl IntoIterator<Item = Node>) -> World {
    let mut world = World::new(&[]);
    nodes.into_iter().for_each(|node| world.engine.set_node(node));
    world
}

pub fn whole(name: &str, count: u32) -> Pod {
    let mut pod = gpu_pod(name, count, 1000);
    pod.gpus.managed = false;
    pod.requests.add(GPU_RESOURCE, count.into());
    pod
}

pub fn shares(name: &str, count: usize, milli: u16) -> Vec<Pod> {
    (0..count).map(|number| gpu_pod(&format!("{name}{number}"), 1, milli)).collect()
}

fn with_memory(mut pod: Pod, gib: u32) -> Pod {
    pod.gpus = GpuDemand { count: 1, milli_each: 1000, managed: true, memory_mib: gib << 10 };
    pod
}

#[test]
fn four_quarters_take_one_gpu_from_whole_pods_until_the_last_has_gone() {
    let mut world = world_of([stock_node("n0", 2, 0)]);
    world.submit(shares("q", 4, 250)).submit([whole("a", 1)]).submit([whole("b", 1)]);
    assert_eq!(world.running(), ["a", "q0", "q1", "q2", "q3"]);
    world.submit(shares("late", 1, 250)).assert_waits("late0", "too few GPUs with enough room");
    world.end(&["late0", "q0", "q1", "q2"]).assert_waits("b", "Insufficient nvidia.com/gpu");
    assert_eq!(world.end(&["q3"]).running(), ["a", "b"]);
}

#[test]
fn whole_pods_and_shares_preempt_each_other() {
    let mut world = world_of([stock_node("n0", 2, 0)]);
    world.submit(shares("a", 3, 300)).submit(shares("b", 1, 300));
    world.submit([Pod { priority: 5, ..whole("urgent", 1) }]);
    assert_eq!(world.victims(), ["b0"]);
    world.replace_victims().submit([Pod { priority: 9, ..gpu_pod("most", 2, 100) }]);
    assert_eq!(world.victims(), ["urgent"]);
}

#[test]
fn a_node_that_loses_a_gpu_still_counts_the_share_on_its_last_slot() {
    let mut world = world_of([stock_node("n0", 3, 0)]);
    world.engine.restore(Arc::new(gpu_pod("last", 1, 500)), 0, Some(GpuSet::from_iter([2])));
    world.engine.set_node(stock_node("n0", 2, 0));
    assert_eq!(world.submit([whole("a", 1), whole("b", 1)]).running(), ["a", "last"]);
    world.submit(shares("s", 1, 600)).assert_waits("s0", "too few GPUs");
}

#[test]
fn a_new_slot_needs_a_place_for_its_holder() {
    let mut world = world_of([Node { max_pods: 3, ..stock_node("n0", 2, 0) }]);
    world.submit(shares("a", 1, 600));
    world.submit([Pod { held_slot: Some(0), node_name: Some("n0".into()), ..pod("holder", 0) }]);
    world.submit(shares("b", 1, 600)).assert_waits("b0", "too many pods to add a GPU holder");
    assert_eq!(world.submit(shares("c", 1, 400)).running(), ["a0", "c0", "holder"]);

    let mut world = world_of([Node { max_pods: 7, ..stock_node("n0", 4, 0) }]);
    world.submit(shares("g", 4, 1000).into_iter().map(|pod| member(pod, "g", 4)));
    world.assert_waits("g0", "too many pods to add a GPU holder");
}

#[test]
fn an_amount_of_memory_is_the_share_that_it_is_of_each_nodes_gpus() {
    let nodes = [stock_node("large", 1, 80), stock_node("small", 1, 25), stock_node("tiny", 1, 16)];
    let mut world = world_of(nodes.into_iter().chain([stock_node("unknown", 1, 0)]));
    world.submit(many("a/p", 6, 0).into_iter().map(|pod| with_memory(pod, 20)));
    assert_eq!(world.count("a/p"), 5);
    world.assert_waits("a/p5", "1 node(s) had GPUs with too little memory");
    world.assert_waits("a/p5", "1 node(s) did not report their GPUs' memory");
    let used = |world: &World| world.engine.inventory().quota().used_with("a").get(GPU_RESOURCE);
    assert_eq!(used(&world), 4 * 250 + 800);
    world.restart();
    assert_eq!(used(&world), 4 * 250 + 800);
}

#[test]
fn a_gang_and_a_limit_count_an_amount_of_memory_on_the_nodes_that_it_can_use() {
    let mut large = stock_node("large", 2, 80);
    large.labels.insert("size".into(), "large".into());
    let limit = Amounts::from_iter([(GPU_RESOURCE, 1000)]);
    let mut world =
        world_of([large, stock_node("small", 1, 25)]).with([Tenant { limit, ..tenant("a") }]);
    let on_large = |mut pod: Pod| {
        pod.affinity.selector = vec![Requirement::one_of("size", vec!["large".into()])];
        with_memory(pod, 20)
    };
    world.submit(many("a/p", 5, 0).into_iter().map(on_large)).assert_waits("a/p4", "limit");
    world.submit(gang("b/g", 5, 0).into_iter().map(|pod| with_memory(pod, 20)));
    assert_eq!((world.count("a/p"), world.count("b/g")), (4, 5));
}

#[test]
fn no_gpu_is_overfilled_and_none_is_lost_in_a_restart() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = world_of([stock_node("n0", 4, 40)]);
        for step in 0..30 {
            let (name, running) = (format!("p{step}"), world.running());
            match random.u8(..6) {
                0 => _ = world.submit([whole(&name, random.u32(1..3))]),
                1 => _ = world.submit([with_memory(pod(&name, 0), random.u32(1..40))]),
                2 | 3 => _ = world.submit([gpu_pod(&name, random.u32(1..3), random.u16(1..=1000))]),
                4 if !running.is_empty() => {
                    _ = world.end(&[&running[random.usize(..running.len())]])
                }
                _ => restart_with_only_shares_recorded(&mut world, &mut random),
            }
            let on = world.engine.inventory().get(0).unwrap();
            let (mut slots, mut whole_gpus) = (BTreeMap::<usize, u16>::new(), 0);
            for Assignment { pod, gpus, .. } in on.residents.values().map(|each| &**each) {
                if pod.gpus.managed {
                    gpus.indices()
                        .for_each(|at| *slots.entry(at).or_default() += pod.gpus.milli_each);
                } else {
                    whole_gpus += pod.gpus.count as usize;
                }
            }
            assert!(slots.values().all(|used| *used <= 1000), "seed {seed}: {slots:?}");
            let empty = 4usize.checked_sub(slots.len() + whole_gpus).expect("a GPU is taken twice");
            let free = slots.values().map(|used| 1000 - used).sum::<u16>() + 1000 * empty as u16;
            assert_eq!(on.load.gpu_free_milli.iter().sum::<u16>(), free, "seed {seed}");
        }
    }
}

fn restart_with_only_shares_recorded(world: &mut World, random: &mut fastrand::Rng) {
    let changes = std::mem::replace(&mut world.engine, Engine::new(0)).describe();
    let mut running = Vec::new();
    for change in changes {
        match change {
            Change::Restore(pod, node, gpus) => {
                running.push(Change::Restore(pod.clone(), node, gpus.filter(|_| pod.gpus.managed)));
            }
            other => world.engine.apply(other),
        }
    }
    random.shuffle(&mut running);
    running.into_iter().for_each(|change| world.engine.apply(change));
}
