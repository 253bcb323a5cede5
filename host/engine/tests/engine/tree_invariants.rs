//! Random trees of tenants, judged by sums that the test works out itself.

use crate::tenant_trees::*;
use crate::world::*;
use crate::*;

const SIZES: [u8; 2] = [6, 6];
/// Where an amount counts: on the nodes of one model, or everywhere.
const SCOPES: [Option<usize>; 3] = [Some(0), Some(1), None];

#[derive(Debug)]
struct Team {
    parent: Option<usize>,
    /// These two are by scope.
    guaranteed: [Option<u128>; 3],
    limit: [Option<u128>; 3],
    user_limit: Option<u128>,
}

struct Company {
    teams: Vec<Team>,
    /// Whether all guarantees are by flavor, or none.
    has_flavors: bool,
    world: World,
}

impl std::fmt::Debug for Company {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.teams.iter().enumerate().try_for_each(|(at, team)| writeln!(f, "{at}: {team:?}"))?;
        let running =
            Vec::from_iter(self.residents().iter().map(|each| (&each.pod.uid, each.node)));
        write!(f, "running: {running:?}\nevicted: {:?}", self.world.victims())
    }
}

fn team_of(pod: &Pod) -> usize {
    pod.namespace.parse().unwrap()
}

impl Company {
    fn random(random: &mut fastrand::Rng) -> Self {
        let has_flavors = random.bool();
        let team = |at: usize| {
            let parent = (at > 0 && random.u8(..4) > 0).then(|| random.usize(..at));
            let is_guaranteed = random.u8(..3) > 0;
            let guaranteed = SCOPES.map(|scope| {
                (is_guaranteed && scope.is_some() == has_flavors).then(|| random.u128(..4))
            });
            let limit = SCOPES.map(|_| (random.u8(..6) == 0).then(|| random.u128(3..8)));
            Team { parent, guaranteed, limit, user_limit: (random.u8(..8) == 0).then_some(4) }
        };
        let teams = Vec::from_iter((0..7).map(team));
        let amounts = |count: Option<u128>| count.map(gpus).unwrap_or_default();
        let tenant = |(at, team): (usize, &Team)| Tenant {
            parent: team.parent.map(|parent| parent.to_string()),
            guaranteed: amounts(team.guaranteed[2]),
            limit: amounts(team.limit[2]),
            user_limit: amounts(team.user_limit),
            flavors: Vec::from_iter((0..2).map(|model| Flavor {
                guaranteed: amounts(team.guaranteed[model]),
                limit: amounts(team.limit[model]),
                ..flavor(MODELS[model])
            })),
            ..tenant(&at.to_string())
        };
        let mut world = company(SIZES, teams.iter().enumerate().map(tenant));
        world.engine.settings.max_evictions_a_minute = usize::MAX / 2;
        Self { teams, has_flavors, world }
    }

    fn path(&self, team: usize) -> Vec<usize> {
        std::iter::successors(Some(team), |at| self.teams[*at].parent).collect()
    }

    fn residents(&self) -> Vec<&Assignment> {
        let nodes = self.world.engine.inventory().nodes();
        nodes.flat_map(|(_, on)| on.residents.values().map(|each| &**each)).collect()
    }

    fn used(&self, team: usize, scope: Option<usize>, counts: impl Fn(&Pod) -> bool) -> u128 {
        let own = self.residents().into_iter().filter(|each| {
            self.path(team_of(&each.pod)).contains(&team)
                && scope.is_none_or(|model| model == each.node as usize)
                && counts(&each.pod)
        });
        own.map(|each| u128::from(each.pod.gpus.count)).sum()
    }

    /// On this model's nodes, with the scope in which that counts.
    fn guarantee(&self, team: usize, model: usize) -> (u128, Option<usize>) {
        let children = (0..self.teams.len()).filter(|at| self.teams[*at].parent == Some(team));
        let of_children = children.map(|child| self.guarantee(child, model).0).sum();
        let at = if self.has_flavors { model } else { 2 };
        (self.teams[team].guaranteed[at].unwrap_or(0).max(of_children), SCOPES[at])
    }

    /// Whether no guarantee below the level that it shares with the claimant covers a running pod.
    fn is_borrowed(&self, victim: &Assignment, claimant: usize, gone: &[String]) -> bool {
        let shared = self.path(claimant);
        let apart = self.path(team_of(&victim.pod)).into_iter().filter(|at| !shared.contains(at));
        apart.into_iter().all(|team| {
            let (amount, scope) = self.guarantee(team, victim.node as usize);
            self.used(team, scope, |pod| !gone.contains(&pod.uid)) > amount
        })
    }

    fn check_limits(&self) {
        for (at, team) in self.teams.iter().enumerate() {
            for (scope, limit) in SCOPES.into_iter().zip(team.limit) {
                assert!(
                    limit.is_none_or(|own| self.used(at, scope, |_| true) <= own),
                    "team {at} in {scope:?}"
                );
            }
            for user in ["ana", "bo"] {
                assert!(
                    team.user_limit
                        .is_none_or(|own| self.used(at, None, |pod| pod.user == user) <= own)
                );
            }
        }
    }

    /// For pods of one GPU.
    fn check_victims(&self) {
        let mut gone = Vec::new();
        for Eviction { pod, message, .. } in &self.world.evictions {
            if let Some(rest) = message.strip_prefix("to restore the guarantee of tenant ") {
                let victim = self.world.engine.inventory().resident(&pod.uid).unwrap();
                let claimant = rest[..1].parse().unwrap();
                assert!(
                    self.is_borrowed(victim, claimant, &gone),
                    "{} went {message}\n{self:?}",
                    pod.uid
                );
                gone.push(pod.uid.clone());
            }
        }
    }

    /// For pods of one GPU.
    fn check_that_no_covered_pod_waits(&self) {
        let decided = self.world.decisions.values().map(|each| &each.pod);
        for pod in decided.filter(|pod| self.world.engine.waiting_pod(&pod.uid).is_some()) {
            let path = self.path(team_of(pod));
            let usable = (0..2).filter(|model| {
                pod.affinity.selector.iter().all(|own| own.values[0] == MODELS[*model])
            });
            for model in usable {
                let has_room = |at: &usize| {
                    let (team, own) = (&self.teams[*at], |other: &Pod| other.user == pod.user);
                    [model, 2].iter().all(|scope| {
                        team.limit[*scope]
                            .is_none_or(|limit| self.used(*at, SCOPES[*scope], |_| true) < limit)
                    }) && team.user_limit.is_none_or(|limit| self.used(*at, None, own) < limit)
                };
                let covering = path.iter().find(|team| {
                    let (amount, scope) = self.guarantee(**team, model);
                    self.used(**team, scope, |_| true) < amount
                });
                let Some(guarantor) = covering.filter(|_| path.iter().all(has_room)) else {
                    continue;
                };
                let victim = self.residents().into_iter().find(|each| {
                    each.node as usize == model
                        && !self.path(team_of(&each.pod)).contains(guarantor)
                        && self.is_borrowed(each, *guarantor, &[])
                });
                assert!(
                    victim.is_none(),
                    "{} waits although {} could go: {}\n{self:?}",
                    pod.uid,
                    victim.unwrap().pod.uid,
                    outcome(&self.world.decisions[&pod.uid])
                );
            }
        }
    }

    /// Lets victims come back until none is left to evict.
    fn settle(&mut self, is_simple: bool) {
        for _ in 0..60 {
            self.world.pass(2000);
            self.check_limits();
            if self.world.evictions.is_empty() {
                return;
            }
            if is_simple {
                self.check_victims();
            }
            self.world.replace_victims();
        }
        panic!("the evictions do not end\n{self:?}");
    }
}

/// A simple run has only lone pods of one GPU, so that none is kept out by the sizes of others.
fn run(seed: u64, is_simple: bool) {
    let random = &mut fastrand::Rng::with_seed(seed);
    let mut company = Company::random(random);
    for step in 0..14 {
        let (name, count) = (format!("{}/{step}-", random.usize(..7)), random.usize(1..4));
        let mut pods = jobs(&name, count);
        if random.bool() {
            pods = pinned(pods, MODELS[random.usize(..2)]);
        }
        let (user, priority) = (["ana", "bo"][random.usize(..2)], random.i32(0..2));
        let (size, is_gang) = (random.u32(1..3), random.bool());
        company.world.submit(pods.into_iter().map(|mut pod| {
            (pod.user, pod.priority) = (user.into(), priority);
            pod.gpus.count = if is_simple { 1 } else { size };
            if is_gang && !is_simple { member(pod, &name, count) } else { pod }
        }));
        company.settle(is_simple);
        let running = company.world.running();
        if let Some(job) = random.choice(&running).filter(|_| random.u8(..3) == 0) {
            let job = job.split_inclusive('-').next().unwrap();
            let ending = running.iter().map(String::as_str).filter(|uid| uid.starts_with(job));
            company.world.end(&Vec::from_iter(ending));
            company.settle(is_simple);
        }
        if is_simple {
            company.check_that_no_covered_pod_waits();
        } else if random.u8(..6) == 0 {
            company.world.pass(3_600_000);
            company.settle(is_simple);
        }
    }
}

fn run_seeds(is_simple: bool) {
    let count = std::env::var("BERTH_TEST_RUNS").map_or(150, |text| text.parse().unwrap());
    let failed =
        (0..count).filter(|seed| std::panic::catch_unwind(|| run(*seed, is_simple)).is_err());
    assert_eq!(Vec::from_iter(failed), Vec::<u64>::new(), "these seeds fail");
}

#[test]
fn covered_pods_get_their_guarantee_and_only_borrowed_pods_are_reclaimed() {
    run_seeds(true);
}

#[test]
fn limits_hold_at_every_level_and_preemption_ends_with_gangs_and_holds() {
    run_seeds(false);
}
