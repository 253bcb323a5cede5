//! Departments, flavors, queues, users and the past.

use crate::world::*;
use crate::*;

pub const MODELS: [&str; 2] = ["h100", "l4"];

pub fn gpus(count: u128) -> Amounts {
    Amounts::from_iter([(GPU_RESOURCE, 1000 * count)])
}

pub fn on_model(model: &str) -> Vec<Requirement> {
    vec![Requirement::one_of("model", vec![model.into()])]
}

pub fn flavor(model: &str) -> Flavor {
    Flavor { name: model.into(), nodes: Selector(on_model(model)), ..Flavor::default() }
}

/// One node of each model, with so many GPUs.
pub fn company(sizes: [u8; 2], tenants: impl IntoIterator<Item = Tenant>) -> World {
    let mut world = World::new(&[]).with(tenants);
    for (model, size) in MODELS.into_iter().zip(sizes) {
        let labels = [("model".into(), model.into())].into();
        world.engine.set_node(Node { labels, ..node(model, 64_000, size) });
    }
    world
}

/// Pods of one GPU each.
pub fn jobs(name: &str, count: usize) -> Vec<Pod> {
    let gpus = gpu_pod("", 1, 1000).gpus;
    many(name, count, 0).into_iter().map(|pod| Pod { gpus, ..pod }).collect()
}

pub fn pinned(mut pods: Vec<Pod>, model: &str) -> Vec<Pod> {
    pods.iter_mut().for_each(|pod| pod.affinity.selector = on_model(model));
    pods
}

fn under(parent: &str, name: &str, guaranteed: u128) -> Tenant {
    let guaranteed = if guaranteed == 0 { Amounts::default() } else { gpus(guaranteed) };
    Tenant { parent: (!parent.is_empty()).then(|| parent.into()), guaranteed, ..tenant(name) }
}

fn by(user: &str, pods: Vec<Pod>) -> Vec<Pod> {
    pods.into_iter().map(|pod| Pod { user: user.into(), ..pod }).collect()
}

fn models_of(world: &World, prefix: &str) -> [usize; 2] {
    let on = |id| world.engine.inventory().get(id).unwrap().residents.keys();
    [0, 1].map(|id| on(id).filter(|uid| uid.starts_with(prefix)).count())
}

#[test]
fn a_parents_limit_bounds_its_teams_and_a_guarantee_is_reclaimed_under_it() {
    let research = Tenant { limit: gpus(6), ..under("", "research", 0) };
    let mut world =
        company([8, 0], [research, under("research", "a", 2), under("research", "b", 0)]);
    world.submit(jobs("b/", 7)).assert_waits(
        "b/6",
        "tenant research would pass its limit of nvidia.com/gpu: it uses 6 of 6, and this needs 1",
    );
    world.submit(jobs("a/", 3)).replace_victims();
    assert_eq!((world.count("a/"), world.count("b/")), (2, 4));
}

#[test]
fn a_departments_idle_guarantee_is_reclaimed_from_outside_for_any_of_its_teams() {
    let tenants = [
        under("", "research", 0),
        under("research", "a", 4),
        under("research", "b", 1),
        tenant("x"),
    ];
    let mut world = company([8, 0], tenants);
    world.submit(jobs("x/", 8)).submit(jobs("b/", 6));
    assert!(world.evictions[4].message.contains("the guarantee of tenant research"));
    world.replace_victims();
    assert_eq!((world.count("b/"), world.count("x/")), (5, 3));

    // The department has all of its guarantee, so the sibling gives back what it has borrowed.
    world.submit(jobs("a/", 3)).replace_victims();
    assert_eq!([world.count("a/"), world.count("b/"), world.count("x/")], [3, 2, 3]);
}

#[test]
fn shares_go_level_by_level() {
    let teams = ["a", "b", "c"].map(|name| under("big", name, 0));
    let tenants = [
        tenant("big"),
        tenant("small"),
        Tenant { weight: 2.0, ..under("small", "x", 0) },
        under("small", "y", 0),
    ];
    let mut world = company([12, 0], tenants.into_iter().chain(teams));
    world.submit(["a/", "b/", "c/", "x/", "y/"].into_iter().flat_map(|team| jobs(team, 9)));
    assert_eq!(["a/", "b/", "c/", "x/", "y/"].map(|team| world.count(team)), [2, 2, 2, 4, 2]);
}

#[test]
fn what_a_tenant_does_not_lend_stays_idle_for_it() {
    let careful = Tenant { lending_limit: gpus(1), ..under("research", "a", 4) };
    let mut world =
        company([8, 0], [tenant("research"), careful, under("research", "b", 0), tenant("x")]);
    world.submit(jobs("x/", 3)).submit(jobs("b/", 3));
    assert_eq!(world.count("b/") + world.count("x/"), 5);
    world.replace_victims().submit(jobs("x/late", 1));
    world.assert_waits(
        "x/late0",
        "other tenants do not lend 3 nvidia.com/gpu: the cluster uses 5 of 8",
    );
    world.submit(jobs("a/", 3));
    assert_eq!((world.count("a/"), world.victims().len()), (3, 0));
}

#[test]
fn capacity_is_kept_idle_only_in_a_tenants_pool_and_within_its_parents_limit() {
    let careful = Tenant {
        lending_limit: gpus(0),
        pool: Selector(on_model("h100")),
        ..under("research", "a", 4)
    };
    let mut world =
        company([4, 4], [Tenant { limit: gpus(3), ..tenant("research") }, careful, tenant("x")]);
    world.submit(pinned(jobs("x/h", 4), "h100")).submit(jobs("x/any", 8));
    assert_eq!(models_of(&world, "x/"), [1, 4]);
    world.submit(jobs("a/", 4));
    assert_eq!((world.count("a/"), world.victims().len()), (3, 0));
}

#[test]
fn a_team_that_holds_one_model_reclaims_the_other() {
    let vision =
        Tenant { flavors: vec![Flavor { guaranteed: gpus(2), ..flavor("h100") }], ..tenant("v") };
    let mut world = company([4, 4], [vision, under("", "x", 2)]);
    world.submit(pinned(jobs("v/small", 4), "l4")).submit(jobs("x/", 4));
    world.submit(jobs("v/any", 3)).replace_victims();
    assert_eq!((models_of(&world, "v/"), models_of(&world, "x/")), ([2, 4], [2, 0]));

    // On the other model it has no guarantee at all.
    world.end(&["x/0", "x/1", "x/2", "x/3", "x/0'", "x/1'", "x/2'", "x/3'", "v/any2"]);
    world.submit(pinned(jobs("x/small", 2), "l4")).replace_victims();
    assert_eq!(models_of(&world, "x/"), [0, 2]);
}

#[test]
fn a_pod_goes_where_its_tenant_has_quota_and_is_charged_there() {
    let flavors = vec![
        Flavor { limit: gpus(1), ..flavor("h100") },
        Flavor { guaranteed: gpus(2), limit: gpus(3), ..flavor("l4") },
    ];
    let mut world = company([2, 8], [Tenant { flavors, ..tenant("v") }]);
    assert_eq!(models_of(world.submit(jobs("v/a", 2)), "v/"), [0, 2]);
    assert_eq!(models_of(world.submit(jobs("v/b", 3)), "v/"), [1, 3]);
    world.assert_waits("v/b2", "Tenant v would pass its limit of nvidia.com/gpu on flavor h100: it uses 1 of 1, and this needs 1.");
    assert!(!world.decisions["v/b2"].explanation.lacks_a_node);
    assert_eq!(world.end(&["v/a0"]).count("v/b"), 3);

    world.submit(
        pinned(jobs("v/urgent", 1), "h100").into_iter().map(|pod| Pod { priority: 5, ..pod }),
    );
    assert_eq!(models_of(world.replace_victims(), "v/urgent"), [1, 0]);
}

#[test]
fn a_gang_may_span_flavors_within_the_limit_of_each() {
    let flavors = MODELS.map(|model| Flavor { limit: gpus(3), ..flavor(model) }).into();
    let mut world = company([8, 8], [Tenant { flavors, ..tenant("v") }]);
    let together = |name: &str, size| {
        jobs(name, size).into_iter().map(move |pod| member(pod, &size.to_string(), size))
    };
    world
        .submit(together("v/large", 7))
        .assert_waits("v/large0", "only 6 of the gang's 7 pods fit");
    assert_eq!(models_of(world.submit(together("v/fits", 6)), "v/"), [3, 3]);
}

#[test]
fn a_node_that_is_relabelled_takes_its_pods_to_the_other_flavor() {
    let flavors = vec![Flavor { limit: gpus(1), ..flavor("h100") }];
    let mut world = company([2, 0], [Tenant { flavors, ..tenant("v") }]);
    assert_eq!(world.submit(jobs("v/", 2)).count("v/"), 1);
    world.engine.set_node(node("h100", 64_000, 2));
    assert_eq!(world.pass(0).count("v/"), 2);
    assert!(world.engine.tenant_reports()[1].flavors[0].used.is_empty());
}

#[test]
fn a_child_takes_its_parents_pods_by_label_or_queue_and_none_leaves_the_subtree() {
    let selector = Selector(vec![Requirement::one_of("kind", vec!["notebook".into()])]);
    let queue = |name: &str| vec![QueueName { name: name.into(), namespace: None }];
    let notebooks =
        Tenant { pod_selector: Some(selector), limit: gpus(2), ..under("v", "notebooks", 0) };
    let tenants = [
        Tenant { limit: gpus(5), ..tenant("v") },
        notebooks,
        Tenant { queues: queue("batch"), limit: gpus(1), ..under("v", "batch", 0) },
        Tenant { queues: queue("elsewhere"), ..tenant("other") },
    ];
    let mut world = company([16, 0], tenants);
    let as_notebook = |pod: Pod| Pod { labels: [("kind".into(), "notebook".into())].into(), ..pod };
    let queued = |pods: Vec<Pod>, queue: &'static str| {
        pods.into_iter().map(move |pod| Pod { queue: queue.into(), ..pod })
    };
    world
        .submit(jobs("v/n", 3).into_iter().map(as_notebook))
        .assert_waits("v/n2", "tenant notebooks would");
    world.submit(queued(jobs("v/b", 2), "batch")).assert_waits("v/b1", "tenant batch would");
    world.submit(queued(jobs("v/e", 3), "elsewhere")).assert_waits("v/e2", "tenant v would");
    world.submit(queued(jobs("unlisted/", 2), "elsewhere"));
    assert_eq!(world.engine.inventory().quota().used_with("other").get("pods"), 2);

    let mut split = gang("v/g", 2, 0);
    split[1] = as_notebook(split[1].clone());
    world.submit(split).assert_waits("v/g0", "v/g0 is in tenant v and v/g1 is in tenant notebooks");
}

#[test]
fn each_user_has_a_limit_across_a_subtree_and_the_unverified_share_one() {
    let research = Tenant { user_limit: gpus(2), ..tenant("research") };
    let mut world =
        company([16, 0], [research, under("research", "a", 0), under("research", "b", 0)]);
    world.submit(by("ana", jobs("a/ana", 1))).submit(by("ana", jobs("b/ana", 2)));
    world.assert_waits(
        "b/ana1",
        "user ana in tenant research would pass its limit of nvidia.com/gpu: it uses 2 of 2",
    );
    world
        .submit(by("bo", jobs("b/bo", 2)))
        .submit(jobs("a/x", 3))
        .assert_waits("a/x2", "user unknown");
    assert_eq!(world.end(&["a/ana0"]).count("b/"), 4);
}

#[test]
fn a_cycle_or_a_missing_parent_puts_a_tenant_at_the_top() {
    let tenants = [
        under("b", "a", 0),
        under("a", "b", 0),
        under("a", "c", 0),
        under("nobody", "d", 0),
        under("e", "e", 0),
    ];
    let tree = TenantTree::from(tenants.to_vec());
    let shown = tree.branches().iter().map(|own| (own.tenant.name.as_str(), own.parent, own.fault));
    let cycle = Some(TreeFault::Cycle);
    assert_eq!(
        Vec::from_iter(shown),
        [
            ("default", None, None),
            ("a", None, cycle),
            ("c", Some(1), None),
            ("b", None, cycle),
            ("d", None, Some(TreeFault::MissingParent)),
            ("e", None, cycle)
        ]
    );
}

fn past(users: &[(&str, &str, u128)]) -> PastUse {
    let mut past = PastUse { is_fair_to_users: true, ..PastUse::default() };
    for (tenant, user, used) in users {
        past.tenants.entry((*tenant).into()).or_default().users.insert((*user).into(), gpus(*used));
    }
    past
}

#[test]
fn past_use_counts_between_tenants_and_between_a_tenants_users() {
    let mut world = company([12, 0], [tenant("a"), tenant("b")]);
    world.engine.apply(Change::Past(Arc::new(past(&[("a", "ana", 4), ("b", "bo", 0)]))));
    world.submit(
        [by("ana", jobs("a/ana", 9)), by("al", jobs("a/al", 9)), by("bo", jobs("b/", 12))].concat(),
    );
    assert_eq!(["a/ana", "a/al", "b/"].map(|name| world.count(name)), [0, 4, 8]);
}

#[test]
fn a_spent_budget_demotes_or_stops_a_subtree_until_it_is_renewed() {
    let mut world = company([2, 0], [tenant("research"), under("research", "a", 2), tenant("x")]);
    let spend = |world: &mut World, spent_budget: Option<SpentBudget>| {
        let tenants =
            [("research".into(), TenantHistory { spent_budget, ..Default::default() })].into();
        world.engine.apply(Change::Past(Arc::new(PastUse { tenants, ..PastUse::default() })));
        world.pass(0);
    };
    spend(&mut world, Some(SpentBudget::Demotes));
    world.submit([jobs("a/", 1), jobs("x/", 2)].concat()).pass(5000);
    assert_eq!((world.count("x/"), world.victims().len()), (2, 0));
    spend(&mut world, Some(SpentBudget::Stops("it is spent".into())));
    world.end(&["x/0"]).assert_waits("a/0", "it is spent");
    spend(&mut world, None);
    assert_eq!(world.count("a/"), 1);
}

#[test]
fn two_tenants_that_want_the_same_node_do_not_exchange_for_ever() {
    let mut world = company([1, 4], [under("", "a", 1), under("", "b", 1)]);
    let urgent = |name: &str| {
        pinned(jobs(name, 1), "h100").into_iter().map(|pod| Pod { priority: 5, ..pod })
    };
    world.submit(urgent("a/urgent")).submit(pinned([jobs("a/", 2), jobs("b/", 2)].concat(), "l4"));
    world.submit(urgent("b/urgent")).pass(5000);
    assert_eq!(world.victims(), Vec::<String>::new());
}
