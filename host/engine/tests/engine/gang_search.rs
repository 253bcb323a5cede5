//! The gang search beside brute force on small clusters, and on large ones with a planted solution.
//!
//! The rules are written out again here, so that the engine is not its own judge.

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;

use crate::world::*;
use crate::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scope {
    Host,
    Zone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    None,
    Port,
    /// These two are about the pods of a role, which may be its own.
    Apart(Scope, usize),
    Near(Scope, usize),
    Spread(Scope),
}

#[derive(Clone, Debug)]
struct Role {
    cores: u64,
    gpus: u64,
    model: Option<usize>,
    rule: Rule,
    pods: usize,
    minimum: usize,
}

#[derive(Clone, Debug)]
struct Host {
    cores: u64,
    gpus: u64,
    model: usize,
    zone: usize,
    /// By a policy.
    is_refused: bool,
}

#[derive(Debug)]
struct Case {
    hosts: Vec<Host>,
    roles: Vec<Role>,
    size: usize,
}

/// A role and a host for each pod.
type Placed = Vec<(usize, usize)>;

impl Case {
    fn domain(&self, scope: Scope, host: usize) -> usize {
        if scope == Scope::Host { host } else { self.hosts[host].zone }
    }

    fn allows(&self, placed: &Placed, role: usize, host: usize) -> bool {
        let (own, on) = (&self.roles[role], &self.hosts[host]);
        let here =
            || placed.iter().filter(|(_, at)| *at == host).map(|(role, _)| &self.roles[*role]);
        let count = |role: usize, scope: Scope, host: usize| {
            let is_near = |at: usize| self.domain(scope, at) == self.domain(scope, host);
            placed.iter().filter(|(other, at)| *other == role && is_near(*at)).count()
        };
        let suits = |on: &Host| own.model.is_none_or(|model| model == on.model);
        let keeps_own_rule = match own.rule {
            Rule::None => true,
            Rule::Port => here().all(|other| other.rule != Rule::Port),
            Rule::Apart(scope, other) => count(other, scope, host) == 0,
            Rule::Near(scope, other) => {
                let is_first = other == role && placed.iter().all(|(each, _)| *each != role);
                is_first || count(other, scope, host) > 0
            }
            Rule::Spread(scope) => {
                let hosts = (0..self.hosts.len()).filter(|at| suits(&self.hosts[*at]));
                hosts
                    .map(|at| count(role, scope, at))
                    .all(|there| count(role, scope, host) <= there)
            }
        };
        let is_shunned = self.roles.iter().enumerate().any(|(other, theirs)| {
            matches!(theirs.rule, Rule::Apart(scope, from) if from == role && count(other, scope, host) > 0)
        });
        !on.is_refused
            && suits(on)
            && here().map(|other| other.cores).sum::<u64>() + own.cores <= on.cores
            && here().map(|other| other.gpus).sum::<u64>() + own.gpus <= on.gpus
            && keeps_own_rule
            && !is_shunned
    }

    fn meets_minimum(&self, placed: &Placed) -> bool {
        let count = |role: usize| placed.iter().filter(|(own, _)| *own == role).count();
        placed.len() >= self.size
            && self.roles.iter().enumerate().all(|(at, role)| count(at) >= role.minimum)
    }

    /// Tries every choice of members, in every order, on every host.
    fn can_start(&self, placed: &Placed, seen: &mut HashSet<Placed>) -> bool {
        if placed.len() == self.size {
            return self.meets_minimum(placed);
        }
        let moves = (0..self.roles.len())
            .flat_map(|role| (0..self.hosts.len()).map(move |host| (role, host)));
        moves.into_iter().any(|(role, host)| {
            let is_left =
                placed.iter().filter(|(own, _)| *own == role).count() < self.roles[role].pods;
            let mut more = [placed.clone(), vec![(role, host)]].concat();
            more.sort_unstable();
            is_left
                && self.allows(placed, role, host)
                && seen.insert(more.clone())
                && self.can_start(&more, seen)
        })
    }

    fn node(&self, at: usize) -> Node {
        let host = &self.hosts[at];
        let labels = [("Host", at), ("Zone", host.zone), ("model", host.model)];
        Node {
            labels: labels.map(|(key, value)| (key.into(), value.to_string())).into(),
            ..node(&format!("n{at}"), 1000 * host.cores, host.gpus as u8)
        }
    }

    fn pod(&self, role: usize, number: usize) -> Pod {
        let own = &self.roles[role];
        let is = |key: &str, value: usize| Requirement::one_of(key, vec![value.to_string()]);
        let term = |scope: Scope, role: usize| PodTerm {
            selector: Some(Selector(vec![is("role", role)])),
            namespaces: vec![String::new()],
            namespace_selector: None,
            topology_key: format!("{scope:?}"),
        };
        let mut pod = member(cores(&format!("{role}-{number}"), own.cores), "g", self.size);
        pod = in_role(pod, &role.to_string(), own.minimum as u32);
        pod.labels.insert("role".into(), role.to_string());
        pod.affinity.selector.extend(own.model.map(|model| is("model", model)));
        if own.gpus > 0 {
            pod.gpus = GpuDemand {
                count: own.gpus as u32,
                milli_each: 1000,
                managed: true,
                memory_mib: 0,
            };
        }
        match own.rule {
            Rule::None => {}
            Rule::Port => {
                pod.host_ports.push(HostPort { address: None, protocol: "TCP".into(), port: 80 })
            }
            Rule::Apart(scope, other) => pod.pod_affinity.forbidden.push(term(scope, other)),
            Rule::Near(scope, other) => pod.pod_affinity.required.push(term(scope, other)),
            Rule::Spread(scope) => pod.spread.push(Spread {
                selector: term(scope, role).selector,
                topology_key: format!("{scope:?}"),
                max_skew: 1,
                min_domains: 1,
                hard: true,
                honours_node_affinity: true,
                honours_taints: false,
            }),
        }
        pod
    }

    /// What the engine starts the gang with. Each placement is checked against the rules here.
    fn started(&self, random: &mut Rng) -> Placed {
        let mut world = World::new(&[]);
        for (at, host) in self.hosts.iter().enumerate() {
            world.engine.set_node(self.node(at));
            world.refused.extend(host.is_refused.then_some(at as NodeId));
        }
        let roles = self.roles.iter().enumerate();
        let mut pods = Vec::from_iter(
            roles.flat_map(|(at, role)| (0..role.pods).map(move |n| self.pod(at, n))),
        );
        random.shuffle(&mut pods);
        let mut placed = Vec::new();
        for Assignment { pod, node, .. } in &world.submit(pods).placements {
            let (role, host) = (pod.labels["role"].parse().unwrap(), *node as usize);
            assert!(
                self.allows(&placed, role, host),
                "{} on {host} after {placed:?} in {self:?}",
                pod.name
            );
            placed.push((role, host));
        }
        placed.truncate(self.size);
        assert!(placed.is_empty() || self.meets_minimum(&placed), "{placed:?} in {self:?}");
        placed
    }
}

fn random_role(random: &mut Rng, roles: usize) -> Role {
    let scope = if random.bool() { Scope::Host } else { Scope::Zone };
    let rule = match random.u8(..10) {
        0 => Rule::Port,
        1 | 2 => Rule::Apart(scope, random.usize(..roles)),
        3 => Rule::Near(scope, random.usize(..roles)),
        4 => Rule::Spread(scope),
        _ => Rule::None,
    };
    let model = (random.u8(..3) == 0).then(|| random.usize(..2));
    Role { cores: random.u64(1..6), gpus: random.u64(..4), model, rule, pods: 0, minimum: 0 }
}

fn random_host(random: &mut Rng) -> Host {
    Host {
        cores: random.u64(4..13),
        gpus: random.u64(2..9),
        model: random.usize(..2),
        zone: random.usize(..2),
        is_refused: random.u8(..10) == 0,
    }
}

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("BERTH_TEST_CASES").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn a_small_gang_starts_exactly_when_brute_force_finds_a_way() {
    let mut outcomes = BTreeMap::new();
    for seed in seeds(3000) {
        let mut random = Rng::with_seed(seed);
        let (count, has_spares) = (random.usize(2..5), random.u8(..3) == 0);
        let mut roles = Vec::from_iter((0..count).map(|_| random_role(&mut random, count)));
        for role in &mut roles {
            role.pods = random.usize(1..=8 / count);
            role.minimum = if has_spares { random.usize(..=role.pods) } else { role.pods };
        }
        let least = roles.iter().map(|role| role.minimum).sum::<usize>().max(1);
        let size = random.usize(least..=roles.iter().map(|role| role.pods).sum());
        let hosts = Vec::from_iter((0..random.usize(2..6)).map(|_| random_host(&mut random)));
        let case = Case { hosts, roles, size };
        let can_start = case.can_start(&Vec::new(), &mut HashSet::new());
        assert_eq!(!case.started(&mut random).is_empty(), can_start, "seed {seed}: {case:?}");
        *outcomes.entry(can_start).or_insert(0) += 1;
    }
    assert!(outcomes[&true] > 500 && outcomes[&false] > 500, "{outcomes:?}");
}

/// Each host is filled with pods of random roles until the next does not fit.
#[test]
fn a_large_gang_that_fits_by_construction_starts() {
    let mut failures = Vec::new();
    // In the last two, a large role must share a zone with a role of one or two pods.
    for seed in seeds(500).chain([5456, 7368]) {
        let mut random = Rng::with_seed(seed);
        let count = random.usize(2..5);
        let mut roles = Vec::from_iter((0..count).map(|_| random_role(&mut random, count)));
        // A whole zone's rule would keep the gang small.
        for role in roles.iter_mut().filter(|role| matches!(role.rule, Rule::Apart(Scope::Zone, _)))
        {
            role.rule = Rule::None;
        }
        let hosts = Vec::from_iter((0..random.usize(20..80)).map(|_| random_host(&mut random)));
        let mut case = Case { hosts, roles, size: 0 };
        let mut planted = Vec::new();
        for _ in 0..8 * case.hosts.len() {
            let (role, host) = (random.usize(..count), random.usize(..case.hosts.len()));
            if case.allows(&planted, role, host) {
                planted.push((role, host));
                case.roles[role].pods += 1;
                case.roles[role].minimum += 1;
            }
        }
        case.size = planted.len();
        if case.started(&mut random).len() < case.size {
            failures.push(format!("seed {seed}: {} hosts, {:?}", case.hosts.len(), case.roles));
        }
    }
    assert!(failures.is_empty(), "{} did not start:\n{}", failures.len(), failures.join("\n"));
}

/// The spread's one pod fits only in the zone that has fewer places for it.
#[test]
fn a_tight_gang_with_two_spreads_and_a_zone_to_itself_starts() {
    let host = |(cores, gpus, zone)| Host { cores, gpus, model: 0, zone, is_refused: false };
    let role =
        |(cores, gpus, rule, pods)| Role { cores, gpus, model: None, rule, pods, minimum: pods };
    let hosts = [(8, 1, 2), (5, 0, 2), (8, 1, 0), (13, 1, 1), (8, 1, 0), (8, 1, 0), (8, 1, 2)];
    let roles = [
        (3, 1, Rule::None, 6),
        (2, 0, Rule::Spread(Scope::Host), 7),
        (7, 0, Rule::Spread(Scope::Zone), 1),
        (3, 0, Rule::Apart(Scope::Zone, 2), 6),
    ];
    let case = Case { hosts: hosts.map(host).into(), roles: roles.map(role).into(), size: 20 };
    assert_eq!(case.started(&mut Rng::with_seed(1)).len(), 20);
}
