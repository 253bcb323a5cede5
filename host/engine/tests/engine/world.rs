//! An engine with a back end that binds at once, and a clock.

use std::collections::BTreeMap;

use crate::*;

pub struct World {
    pub engine: Engine,
    pub now: Timestamp,
    /// The last decision on each pod.
    pub decisions: BTreeMap<String, Decision>,
    /// In the order in which they were decided.
    pub placements: Vec<Assignment>,
    pub evictions: Vec<Eviction>,
    /// A placement policy that refuses these nodes.
    pub refused: Vec<NodeId>,
    /// The pods whose binds stay unfinished.
    pub unbound: Vec<String>,
}

/// Its namespace is the part of its name before any `/`.
pub fn cores(name: &str, cores: u64) -> Pod {
    Pod {
        namespace: name.split_once('/').map_or("", |(own, _)| own).into(),
        ..pod(name, 1000 * cores)
    }
}

pub fn ranked_pod(name: &str, size: u64, priority: i32) -> Pod {
    Pod { priority, ..cores(name, size) }
}

pub fn gang(name: &str, size: usize, each: u64) -> Vec<Pod> {
    (0..size).map(|rank| member(cores(&format!("{name}{rank}"), each), name, size)).collect()
}

pub fn many(name: &str, count: usize, each: u64) -> Vec<Pod> {
    (0..count).map(|number| cores(&format!("{name}{number}"), each)).collect()
}

pub const MINUTE: u64 = 60_000;

pub fn lasting(minutes: u64, mut pods: Vec<Pod>) -> Vec<Pod> {
    pods.iter_mut().for_each(|pod| pod.time.declared_ms = Some(minutes * MINUTE));
    pods
}

pub fn job(name: &str, size: u64, minutes: u64) -> Vec<Pod> {
    lasting(minutes, vec![cores(name, size)])
}

/// [`follow`] reads `delay` and `cost` in place of a policy.
pub fn annotated(mut pod: Pod, key: &str, value: u64) -> Pod {
    pod.annotations.insert(key.into(), value.to_string());
    pod
}

pub fn cpu(cores: u128) -> Amounts {
    Amounts::from_iter([("cpu", 1000 * cores)])
}

/// With the namespace of its name.
pub fn tenant(name: &str) -> Tenant {
    Tenant { namespaces: vec![name.into()], ..Tenant::named(name) }
}

impl World {
    /// Nodes `n0` and up, with these many cores.
    pub fn new(nodes: &[u64]) -> Self {
        let engine = engine(
            nodes.iter().enumerate().map(|(at, cores)| node(&format!("n{at}"), 1000 * cores, 0)),
        );
        Self {
            engine,
            now: 1000,
            decisions: BTreeMap::new(),
            placements: vec![],
            evictions: vec![],
            refused: vec![],
            unbound: vec![],
        }
    }

    pub fn with(mut self, tenants: impl IntoIterator<Item = Tenant>) -> Self {
        self.engine.set_tenants(tenants.into_iter().collect());
        self
    }

    pub fn submit(&mut self, pods: impl IntoIterator<Item = Pod>) -> &mut Self {
        self.now += 1;
        pods.into_iter().for_each(|pod| {
            self.engine.submit(Arc::new(Pod { created_at: self.now, ..pod }), None)
        });
        self.pass(0)
    }

    /// As a watch shows pods that run already.
    pub fn found(&mut self, node: NodeId, pods: impl IntoIterator<Item = Pod>) -> &mut Self {
        pods.into_iter().for_each(|pod| {
            self.engine.restore(Arc::new(Pod { bound_at: self.now, ..pod }), node, None)
        });
        self
    }

    /// A new engine is told what a back end would find on the cluster.
    pub fn restart(&mut self) {
        for change in std::mem::replace(&mut self.engine, Engine::new(0)).describe() {
            self.engine.apply(match change {
                Change::Restore(pod, node, gpus) => {
                    let mut pod = Pod { bound_at: pod.created_at, ..Pod::clone(&pod) };
                    if let Some(gang) = &mut pod.gang {
                        gang.start = self.decisions[&pod.uid].gang_start;
                    }
                    Change::Restore(Arc::new(pod), node, gpus)
                }
                other => other,
            });
        }
    }

    pub fn end(&mut self, names: &[&str]) -> &mut Self {
        names.iter().for_each(|name| drop(self.engine.remove_pod(name)));
        self.pass(0)
    }

    pub fn pass(&mut self, ms: u64) -> &mut Self {
        self.now += ms;
        let (now, mut step) = (self.now, self.engine.next(self.now));
        for _ in 0..100_000 {
            step = match step {
                None => {
                    self.evictions.extend(self.engine.take_evictions().concat());
                    return self;
                }
                Some(Step::Ask(request)) => {
                    let nodes = request
                        .candidates()
                        .iter()
                        .copied()
                        .filter(|id| self.refused.contains(id))
                        .collect();
                    let refusals = vec![Refusal { reason: "no".into(), retry_at: None, nodes }];
                    let opinion = ranked(
                        &request,
                        "picky",
                        1.0,
                        Ranking { refusals, ..scores(&vec![0.0; request.candidates().len()]) },
                    );
                    self.engine.answer(request, vec![opinion], now)
                }
                Some(Step::Decided(decisions)) => {
                    for decision in decisions {
                        if decision.assignment.is_some()
                            && !self.unbound.contains(&decision.pod.uid)
                        {
                            self.engine.confirm(&decision.pod.uid);
                        }
                        self.placements.extend(decision.assignment.clone());
                        self.decisions.insert(decision.pod.uid.clone(), decision);
                    }
                    None
                }
                Some(other) => follow(&mut self.engine, other, now).0,
            }
            .or_else(|| self.engine.next(now));
        }
        panic!("the engine does not come to rest");
    }

    pub fn running(&self) -> Vec<String> {
        let mut all = Vec::from_iter(
            self.engine.inventory().nodes().flat_map(|(_, on)| on.residents.keys().cloned()),
        );
        all.sort();
        all
    }

    pub fn count(&self, prefix: &str) -> usize {
        self.running().iter().filter(|name| name.starts_with(prefix)).count()
    }

    pub fn victims(&self) -> Vec<String> {
        let mut all = Vec::from_iter(self.evictions.iter().map(|each| each.pod.uid.clone()));
        all.sort();
        all
    }

    /// The victims leave, and their controllers replace them.
    pub fn replace_victims(&mut self) -> &mut Self {
        let gone = std::mem::take(&mut self.evictions);
        gone.iter().for_each(|each| drop(self.engine.remove_pod(&each.pod.uid)));
        self.submit(
            gone.iter()
                .map(|each| Pod { uid: format!("{}'", each.pod.uid), ..Pod::clone(&each.pod) }),
        )
    }

    #[track_caller]
    pub fn assert_waits(&self, name: &str, words: &str) {
        let reason = outcome(&self.decisions[name]);
        assert!(
            reason.contains(words) && !self.running().contains(&name.into()),
            "{name}: {reason}"
        );
    }
}
