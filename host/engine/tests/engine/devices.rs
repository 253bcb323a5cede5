use std::collections::{BTreeMap, BTreeSet};

use crate::held_gpus::{shares, whole};
use crate::world::*;
use crate::*;

const HOUR: u64 = 3_600_000;

fn device(index: usize, reach: Reach) -> Device {
    let attributes = [("index".into(), Attribute::Int(index as i64))].into();
    Device { name: format!("d{index}"), reach, attributes, ..Device::default() }
}

fn slice(driver: &str, pool: &str, devices: Vec<Device>) -> Slice {
    Slice {
        pool: PoolId::new(driver, pool),
        generation: 1,
        slices_in_pool: 1,
        devices: devices.into_iter().map(Arc::new).collect(),
        counter_sets: Vec::new(),
    }
}

fn ask_for(class: &str, count: u32, selector: &str) -> Ask {
    let selectors = (!selector.is_empty()).then(|| {
        format!("cel.bind(index, device.attributes[device.driver].index, {selector})").into()
    });
    Ask {
        class: class.into(),
        count: Some(count),
        selectors: Vec::from_iter(selectors),
        ..Ask::default()
    }
}

fn spec(asks: impl IntoIterator<Item = Ask>) -> ClaimSpec {
    let request = |(at, ask): (usize, Ask)| DeviceRequest {
        name: format!("r{at}"),
        alternatives: vec![Ask { name: format!("r{at}"), ..ask }],
    };
    ClaimSpec {
        requests: asks.into_iter().enumerate().map(request).collect(),
        constraints: Vec::new(),
    }
}

/// With a claim from the template of that name.
fn with(mut pod: Pod, template: &str) -> Pod {
    pod.resource_claims.push(ResourceClaimRef {
        name: template.into(),
        claim: None,
        template: Some(template.into()),
    });
    pod
}

fn sharing(mut pod: Pod, claim: &str) -> Pod {
    pod.resource_claims.push(ResourceClaimRef {
        name: claim.into(),
        claim: Some(claim.into()),
        template: None,
    });
    pod
}

impl World {
    /// The templates `1` to `8` ask for so many of the class `gpu`.
    fn with_gpus(counts: &[usize]) -> Self {
        let mut world = Self::new(&vec![64; counts.len()]);
        for (class, extended_resource) in [("gpu", Some(GPU_RESOURCE.into())), ("link", None)] {
            let selectors = vec![format!("device.driver == '{class}'").into()];
            let own = DeviceClass { selectors, extended_resource, created_at: 0 };
            world.engine.change_devices([DeviceChange::Class(class.into(), Some(Arc::new(own)))]);
        }
        for (at, count) in counts.iter().enumerate() {
            let node = format!("n{at}");
            world.engine.set_node(Node { manages_gpus: false, ..crate::node(&node, 64_000, 0) });
            let devices = (0..*count).map(|index| device(index, Reach::Node(node.clone())));
            world.publish(&node, slice("gpu", &node, devices.collect()));
        }
        for count in 1..=8 {
            world.template(&count.to_string(), spec([ask_for("gpu", count, "")]));
        }
        world
    }

    fn publish(&mut self, name: &str, slice: Slice) -> &mut Self {
        self.engine.change_devices([DeviceChange::Slice(name.into(), Some(Arc::new(slice)))]);
        self.pass(0)
    }

    fn template(&mut self, name: &str, spec: ClaimSpec) -> &mut Self {
        let keys = ["", "a", "b"].map(|namespace| format!("{namespace}/{name}"));
        self.engine.change_devices(
            keys.map(|key| DeviceChange::Template(key, Some(Arc::new(spec.clone())))),
        );
        self
    }

    fn claim(&mut self, key: &str, spec: ClaimSpec) -> &mut Self {
        let claim = DeviceClaim { spec: Arc::new(spec), ..DeviceClaim::default() };
        self.engine.change_devices([DeviceChange::Claim(key.into(), Some(Arc::new(claim)))]);
        self
    }

    /// A claim for one GPU of `n0`, as the cluster has it once it is allocated.
    fn store(&mut self, key: &str, device: &str, consumers: &[&str]) -> &mut Self {
        let grant = Grant {
            request: "r0".into(),
            pool: PoolId::new("gpu", "n0"),
            device: device.into(),
            is_admin: false,
            share: None,
            conditions: Default::default(),
        };
        let claim = DeviceClaim {
            spec: Arc::new(spec([ask_for("gpu", 1, "")])),
            allocation: Some(Arc::new(Allocation { grants: vec![grant], nodes: None })),
            consumers: consumers.iter().map(|uid| (*uid).into()).collect(),
            ..DeviceClaim::default()
        };
        self.engine.change_devices([DeviceChange::Claim(key.into(), Some(Arc::new(claim)))]);
        self
    }

    fn devices_of(&self, pod: &str) -> String {
        self.decisions[pod].explanation.devices.join(" ")
    }
}

#[test]
fn an_early_request_leaves_a_later_one_what_only_it_can_use() {
    let mut world = World::with_gpus(&[32]);
    world.template("both", spec([ask_for("gpu", 16, ""), ask_for("gpu", 16, "index < 16")]));
    assert!(world.submit([with(cores("p", 1), "both")]).devices_of("p").starts_with("gpu/n0/d16 "));

    world.template(
        "crowded",
        spec([ask_for("gpu", 15, "index < 29"), ask_for("gpu", 15, "index < 29")]),
    );
    world.end(&["p"]).submit([with(cores("q", 1), "crowded")]).assert_waits("q", "0/1 nodes");
}

#[test]
fn nonsense_in_a_claim_is_named_and_stops_nobody_else() {
    let mut world = World::with_gpus(&[2]);
    let costly = (0..9)
        .map(|at| ask_for("gpu", 1, &format!("lists.range(60).all(x, x != index - {at} - 99)")));
    let alternatives = spec(costly).asks().cloned().collect();
    world
        .template("typo", spec([ask_for("gpu", 1, "device.attributes.gpu.colour == 'red'")]))
        .template("classless", spec([ask_for("tpu", 1, "")]))
        .template("greedy", spec([ask_for("gpu", u32::MAX, "")]))
        .template(
            "costly",
            ClaimSpec {
                requests: vec![DeviceRequest { name: "r".into(), alternatives }],
                ..spec([])
            },
        );
    for (template, words) in [
        ("typo", "A selector fails on device gpu/n0/d0: no such key: colour."),
        ("classless", "device class tpu does not exist"),
        ("greedy", "a claim can have 32"),
        ("costly", "selectors cost too much"),
        ("absent", "resourceclaimtemplate \"absent\" not found"),
    ] {
        world.submit([with(cores(template, 1), template)]).assert_waits(template, words);
    }
    assert_eq!(world.submit([with(cores("fine", 1), "2")]).running(), ["fine"]);
}

#[test]
fn a_pool_serves_only_while_it_is_whole_and_at_its_newest_generation() {
    let mut world = World::with_gpus(&[1]);
    let part = |index| Slice {
        generation: 2,
        slices_in_pool: 2,
        ..slice("gpu", "n0", vec![device(index, Reach::Node("n0".into()))])
    };
    world
        .publish("a", part(5))
        .submit([with(cores("p", 1), "1")])
        .assert_waits("p", "an incomplete pool");
    world.publish("b", part(5)).assert_waits("p", "an incomplete pool");
    assert_eq!(world.publish("b", part(6)).devices_of("p"), "gpu/n0/d5");
}

#[test]
fn partitions_and_shares_fill_a_card_before_they_open_another() {
    let mut world = World::with_gpus(&[0]);
    let partition = |index: usize| {
        let amount = if index < 2 { 2 } else { 1 };
        let counters = vec![CounterUse {
            set: format!("card{}", index % 2),
            counter: "slices".into(),
            amount,
        }];
        Device { counters, ..device(index, Reach::Node("n0".into())) }
    };
    let counter_sets =
        ["card0", "card1"].map(|name| (name.into(), [("slices".into(), 2)].into())).into();
    world.publish(
        "n0",
        Slice { counter_sets, ..slice("gpu", "n0", (0..6).map(partition).collect()) },
    );
    world
        .template("half", spec([ask_for("gpu", 1, "index >= 2")]))
        .template("whole", spec([ask_for("gpu", 1, "index < 2")]));
    world.submit([
        with(cores("a", 1), "half"),
        with(cores("b", 1), "half"),
        with(cores("c", 1), "whole"),
    ]);
    assert_eq!(
        ["a", "b", "c"].map(|pod| world.devices_of(pod)),
        ["gpu/n0/d2", "gpu/n0/d4", "gpu/n0/d1"]
    );
    world.submit([with(cores("d", 1), "half")]).assert_waits("d", "too few free devices");
}

#[test]
fn jobs_are_packed_and_go_where_their_first_choice_is() {
    let mut world = World::with_gpus(&[4, 4, 8]);
    world.submit(many("small", 4, 1).into_iter().map(|pod| with(pod, "1")));
    assert_eq!(BTreeSet::from_iter(world.placements.iter().map(|each| each.node)).len(), 1);
    let alternatives =
        spec([ask_for("gpu", 6, ""), ask_for("gpu", 4, "")]).asks().cloned().collect();
    world.template(
        "six",
        ClaimSpec { requests: vec![DeviceRequest { name: "r".into(), alternatives }], ..spec([]) },
    );
    assert_eq!(outcome(&world.submit([with(cores("choosy", 1), "six")]).decisions["choosy"]), "n2");
}

#[test]
fn a_preemptor_evicts_the_pod_that_has_its_device_and_waits_for_it() {
    let mut world = World::with_gpus(&[3]);
    world.template("middle", spec([ask_for("gpu", 1, "index == 1")]));
    world.submit(many("low", 3, 1).into_iter().map(|pod| with(pod, "1")));
    world.submit([with(ranked_pod("high", 1, 9), "middle")]);
    assert_eq!(world.victims(), ["low1"]);
    world.replace_victims().pass(5000);
    assert_eq!((world.devices_of("high"), world.victims().len()), ("gpu/n0/d1".into(), 0));
}

#[test]
fn a_stored_allocation_counts_until_its_last_pod_has_left() {
    let mut world = World::with_gpus(&[1]);
    world.store("/theirs", "d0", &["x", "y"]);
    world.found(0, ["x", "y"].map(|name| sharing(cores(name, 1), "theirs")));
    world.submit([with(ranked_pod("high", 1, 9), "1")]);
    assert_eq!(world.victims(), ["x", "y"]);
    assert_eq!(world.end(&["x"]).count("high"), 0);
    assert_eq!(world.end(&["y"]).count("high"), 1);
    let (key, allocation) = &world.placements[0].devices[0];
    assert_eq!(
        Vec::from_iter(world.engine.inventory().devices().lapsed_in_the_way(key, allocation)),
        ["/theirs"]
    );
}

#[test]
fn a_running_pod_keeps_its_device_when_no_class_serves_its_resource_any_more() {
    let mut world = World::with_gpus(&[1]);
    let mut plain = cores("plain", 1);
    plain.requests.add(GPU_RESOURCE, 1);
    world.store("/made", "d0", &["plain"]).found(0, [plain.clone()]);
    let selectors = vec!["device.driver == 'gpu'".to_owned().into()];
    let class = DeviceClass { selectors, extended_resource: None, created_at: 0 };
    world.engine.change_devices([DeviceChange::Class("gpu".into(), Some(Arc::new(class)))]);
    world.found(0, [plain]);
    world.submit([with(cores("next", 1), "1")]).assert_waits("next", "too few free devices");
    assert_eq!(world.end(&["plain"]).count("next"), 1);
}

#[test]
fn a_device_that_is_withdrawn_while_in_use_costs_the_node_no_other() {
    let mut world = World::with_gpus(&[2]);
    let mut old = sharing(cores("old", 1), "its");
    old.resource_claims[0].template = Some("1".into());
    world.store("/its", "d0", &["old"]).found(0, [old]);
    world.publish("n0", slice("gpu", "n0", vec![device(1, Reach::Node("n0".into()))]));
    assert_eq!(world.submit([with(cores("new", 1), "1")]).devices_of("new"), "gpu/n0/d1");
}

#[test]
fn an_alternative_that_is_hard_to_rule_out_leaves_its_fallback_a_turn() {
    let mut world = World::with_gpus(&[0]);
    let on_seven_cards = (0..49).map(|index| {
        let mut own = device(index, Reach::Node("n0".into()));
        own.attributes.insert("gpu/card".into(), Attribute::Int(index as i64 % 7));
        own
    });
    world.publish("n0", slice("gpu", "n0", on_seven_cards.collect()));
    let alternatives = [("r/eight", 8), ("r/one", 1)]
        .map(|(name, count)| Ask { name: name.into(), ..ask_for("gpu", count, "") });
    let requests = vec![DeviceRequest { name: "r".into(), alternatives: alternatives.into() }];
    let distinct =
        AttributeRule { requests: Vec::new(), attribute: "gpu/card".into(), must_differ: true };
    world.template("either", ClaimSpec { requests, constraints: vec![distinct] });
    assert_eq!(world.submit([with(cores("p", 1), "either")]).devices_of("p"), "gpu/n0/d0");
}

#[test]
fn a_request_for_all_cannot_pass_a_limit_on_a_node_that_comes_later() {
    let limit = Amounts::from_iter([(&*class_resource("gpu"), 2)]);
    let mut world = World::with_gpus(&[0]).with([Tenant { limit, ..tenant("a") }]);
    world.template("all", spec([Ask { count: None, ..ask_for("gpu", 1, "") }]));
    world.submit([with(cores("a/greedy", 1), "all")]);
    let devices = (0..8).map(|index| device(index, Reach::Node("n0".into())));
    world.publish("n0", slice("gpu", "n0", devices.collect())).assert_waits("a/greedy", "limit");
}

#[test]
fn a_pod_can_join_a_shared_claim_at_its_tenants_limit() {
    let limit = Amounts::from_iter([(&*class_resource("gpu"), 1)]);
    let mut world = World::with_gpus(&[8]).with([Tenant { limit, ..tenant("a") }]);
    world.claim("a/common", spec([ask_for("gpu", 1, "")]));
    world.submit(["a/first", "a/second"].map(|name| sharing(cores(name, 1), "common")));
    assert_eq!(world.running(), ["a/first", "a/second"]);
    world.submit([with(sharing(cores("a/more", 1), "common"), "1")]);
    world.assert_waits("a/more", "it uses 1 of 1, and this needs 1");
}

#[test]
fn devices_are_held_for_a_pod_that_has_waited_too_long() {
    let mut world = World::with_gpus(&[4]);
    world
        .template("low", spec([ask_for("gpu", 2, "index < 2")]))
        .template("any-low", spec([ask_for("gpu", 1, "index < 2")]));
    world
        .submit([with(cores("early", 1), "any-low")])
        .submit([with(cores("big", 1), "low")])
        .pass(HOUR);
    world.assert_waits("big", "Room is held for it.");
    world.submit([with(cores("rival", 1), "any-low")]).assert_waits("rival", "were held");
    assert_eq!(world.submit([with(cores("beside", 1), "1")]).devices_of("beside"), "gpu/n0/d2");
    assert_eq!(world.end(&["early"]).running(), ["beside", "big"]);
}

#[test]
fn claims_count_in_quota_as_their_class_and_as_gpus_and_a_shared_one_counts_once() {
    let guaranteed = Amounts::from_iter([(GPU_RESOURCE, 4000)]);
    let limit = Amounts::from_iter([(&*class_resource("gpu"), 6)]);
    let mut world = World::with_gpus(&[8])
        .with([Tenant { limit, ..tenant("a") }, Tenant { guaranteed, ..tenant("b") }]);
    world.claim("a/common", spec([ask_for("gpu", 2, "")]));
    world.submit(gang("a/rank", 4, 1).into_iter().map(|pod| sharing(pod, "common")));
    let mut plain = Pod {
        gpus: GpuDemand { count: 2, milli_each: 1000, managed: false, memory_mib: 0 },
        ..cores("a/plain", 1)
    };
    plain.requests.add(GPU_RESOURCE, 2);
    world.submit([plain, with(cores("a/own", 1), "2"), with(cores("a/more", 1), "1")]);
    world.assert_waits("a/more", "limit");
    assert_eq!(world.submit([sharing(cores("a/joins", 1), "common")]).count("a/"), 7);
    assert_eq!(world.engine.inventory().quota().used_with("a").get(GPU_RESOURCE), 6000);

    world.submit([with(cores("b/owed", 1), "4")]);
    assert_eq!(world.victims().len(), 1);
    assert_eq!(world.replace_victims().count("b/owed"), 1);
}

#[test]
fn a_gang_starts_whole_where_its_roles_and_its_shared_claim_fit() {
    let mut world = World::with_gpus(&[4, 3, 4, 3]);
    let in_rack = NodeTerm {
        match_fields: vec![Requirement::one_of("metadata.name", vec!["n2".into(), "n3".into()])],
        ..NodeTerm::default()
    };
    let alone = slice("link", "alone", vec![device(0, Reach::Node("n1".into()))]);
    world
        .publish("alone", alone)
        .publish("rack", slice("link", "rack", vec![device(0, Reach::Selected(in_rack))]));
    world.claim("/domain", spec([ask_for("link", 1, "")]));
    let members = gang("rank", 3, 1).into_iter().zip(["2", "3", "2"]);
    world.submit(members.map(|(pod, template)| sharing(with(pod, template), "domain")));
    assert_eq!(
        ["rank0", "rank1", "rank2"].map(|pod| outcome(&world.decisions[pod])),
        ["n2", "n3", "n2"]
    );

    let members = gang("next", 3, 1).into_iter().map(|pod| with(pod, "3"));
    world.submit(members).assert_waits("next0", "only 2 of the gang's 3 pods fit");
}

#[test]
fn under_any_events_no_device_is_given_out_twice_and_none_stays_idle_while_a_pod_waits_for_one() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::with_gpus(&[4, 2, 3]);
        world.publish(
            "far",
            slice("gpu", "far", (0..2).map(|index| device(index, Reach::All)).collect()),
        );
        world.template("odd", spec([ask_for("gpu", 1, "index % 2 == 1")]));
        world.claim("/common", spec([ask_for("gpu", 2, "")]));
        for step in 0..40 {
            let (name, template) =
                (format!("p{step}-"), random.choice(["1", "1", "2", "3", "odd"]).unwrap());
            let priority = random.i32(0..3);
            match (random.u8(..6), random.choice(world.running())) {
                (0 | 1, Some(running)) => world.end(&[&running]),
                (2, _) => world.submit(
                    gang(&name, 2, 1)
                        .into_iter()
                        .map(|pod| with(Pod { priority, ..pod }, template)),
                ),
                (3, _) => world.submit([sharing(ranked_pod(&name, 1, priority), "common")]),
                _ => world.submit([with(ranked_pod(&name, 1, priority), template)]),
            };
            if random.bool() {
                world.replace_victims();
            }
            world.pass(2000);
            let mut holders = BTreeMap::new();
            for resident in
                world.engine.inventory().nodes().flat_map(|(_, on)| on.residents.values())
            {
                assert_eq!(resident.devices.len(), 1, "seed {seed}");
                let (key, allocation) = &resident.devices[0];
                assert!(
                    allocation.reaches(&world.engine.inventory().get(resident.node).unwrap().node)
                );
                for grant in &allocation.grants {
                    assert_eq!(
                        *holders.entry(grant.device_name()).or_insert(key),
                        key,
                        "seed {seed}"
                    );
                }
            }
            let wants_any_one =
                |own: &&Decision| own.pod.gang.is_none() && own.pod.resource_claims[0].name == "1";
            let waits =
                world.decisions.values().filter(wants_any_one).any(|own| own.assignment.is_none());
            let is_held = !world.engine.reserved_nodes().is_empty();
            assert!(!waits || is_held || holders.len() == 11, "seed {seed}, step {step}");
        }
    }
}

/// The holder of a slot of `n0`, as a back end makes it.
fn holder(slot: u8) -> Pod {
    let pod = with(cores(&format!("holder{slot}"), 0), "1");
    Pod { held_slot: Some(slot), node_name: Some("n0".into()), workload: "Node/n0".into(), ..pod }
}

#[test]
fn shares_and_claims_divide_a_drivers_gpus() {
    let mut world = World::with_gpus(&[3]);
    world.claim("/common", spec([ask_for("gpu", 1, "")]));
    world.submit(many("c", 2, 0).into_iter().map(|pod| sharing(pod, "common")));
    world.submit(shares("q", 4, 250)).submit([with(cores("two", 0), "2")]);
    world.assert_waits("two", "0/1 nodes");
    world.submit([holder(0)]).submit([whole("one", 1)]).submit(shares("late", 1, 250));
    assert_eq!(world.running(), ["c0", "c1", "holder0", "one", "q0", "q1", "q2", "q3"]);
    assert_eq!(
        ["c0", "holder0", "one"].map(|pod| world.devices_of(pod)),
        ["gpu/n0/d0", "gpu/n0/d1", "gpu/n0/d2"]
    );
    assert_eq!(world.engine.inventory().quota().used_with("").get(GPU_RESOURCE), 3000);
}

#[test]
fn a_claim_preempts_shares_for_their_holders_device_and_a_share_preempts_a_claim() {
    let mut world = World::with_gpus(&[1]);
    world.submit(shares("q", 2, 250)).submit([holder(0)]);
    world.submit([with(ranked_pod("urgent", 0, 5), "1")]);
    assert_eq!(world.victims(), ["q0", "q1"]);
    assert_eq!(world.replace_victims().running(), ["holder0", "urgent"]);
    world.end(&["holder0"]).submit([Pod { priority: 9, ..gpu_pod("most", 1, 100) }]);
    assert_eq!(world.victims(), ["urgent"]);
}

#[test]
fn a_share_does_not_count_on_a_gpu_that_no_holder_could_get() {
    let mut world = World::with_gpus(&[1]);
    world.store("/foreign", "d0", &["elsewhere"]).submit(shares("q", 1, 250));
    world.assert_waits("q0", "too few GPUs with enough room");
}
