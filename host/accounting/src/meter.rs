//! What the pods were allocated between two times.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_engine::{Amounts, Inventory, Node, Pod, Timestamp};
use berth_objects::EndedRun;
use berth_policy_kinds::Tenants;
use berth_task_kinds::catalogue::Catalogue;

use crate::HOUR_MS;
use crate::ledger::{Measured, Payer, Row, unit_of};

/// While no ledger can be written, more pods than this are not remembered.
const MAX_REMEMBERED_PODS: usize = 200_000;
const MAX_USER_CHARS: usize = 128;

/// The pods that have started or ended since the ledgers were last written, by uid.
#[derive(Clone, Default)]
pub struct Meter {
    started: HashMap<String, Timestamp>,
    ended: HashMap<String, PodRun>,
}

#[derive(Clone)]
struct PodRun {
    pod: Arc<Pod>,
    node: Arc<Node>,
    from: Timestamp,
    until: Timestamp,
}

/// What one pod uses at the moment, in cores, GiB and GPUs, by resource.
pub type Sample = Vec<(&'static str, f64)>;
/// By a pod's namespace and name.
pub type Samples = HashMap<(String, String), Sample>;

/// All else that a reading depends on.
#[derive(Clone, Copy)]
pub struct ClusterView<'a> {
    pub inventory: &'a Inventory,
    pub tenants: &'a Tenants,
    pub catalogue: &'a Catalogue,
    pub samples: &'a Samples,
}

impl Meter {
    /// Kubernetes rounds the time of a binding down to a second, which would overcharge short pods.
    pub fn note_start(&mut self, uid: &str, at: Timestamp) {
        if self.started.len() < MAX_REMEMBERED_PODS {
            self.started.insert(uid.to_owned(), at);
        }
    }

    fn start_of(&self, PodRun { pod, from, .. }: &PodRun) -> Timestamp {
        self.started
            .get(&pod.uid)
            .map_or(*from, |seen| (*seen).clamp(*from, from.saturating_add(999)))
    }

    /// To be called before the engine forgets a pod.
    pub fn note_end(&mut self, inventory: &Inventory, uid: &str, until: Timestamp) {
        if let Some(resident) = inventory.resident(uid).filter(|own| own.is_bound())
            && let Some(on) = inventory.get(resident.node)
        {
            self.note(PodRun {
                pod: resident.pod.clone(),
                node: on.node.clone(),
                from: resident.since,
                until,
            });
        }
    }

    /// For a pod that the engine never had, since it ended while berth was down.
    pub fn note_earlier_run(&mut self, EndedRun { pod, node, until }: EndedRun) {
        let node = Arc::new(Node { name: node, ..Node::default() });
        self.note(PodRun { from: pod.bound_at, pod, node, until });
    }

    fn note(&mut self, run: PodRun) {
        if self.ended.len() < MAX_REMEMBERED_PODS {
            self.ended.entry(run.pod.uid.clone()).or_insert(run);
        }
    }

    /// Forgets the pods that every ledger has counted to their end.
    pub fn forget_before(&mut self, time: Timestamp) {
        self.started.retain(|_, at| *at > time);
        self.ended.retain(|_, run| run.until > time);
    }

    pub(crate) fn read(&self, cluster: ClusterView, from: Timestamp, until: Timestamp) -> Vec<Row> {
        let running = cluster.inventory.nodes().flat_map(|(_, on)| {
            let bound = on.residents.values().filter(|each| each.is_bound());
            bound.map(|each| PodRun {
                pod: each.pod.clone(),
                node: on.node.clone(),
                from: each.since,
                until,
            })
        });
        // A pod runs again if its node was deleted and has come back.
        let ended =
            self.ended.values().filter(|run| cluster.inventory.resident(&run.pod.uid).is_none());
        let mut ended = Vec::from_iter(ended.cloned());
        // Sums of floating-point numbers depend on their order.
        ended.sort_by(|a, b| a.pod.uid.cmp(&b.pod.uid));
        let mut runs = Vec::from_iter(running.chain(ended));
        for run in &mut runs {
            (run.from, run.until) = (self.start_of(run).max(from), run.until.min(until));
        }
        runs.retain(|run| run.from < run.until);
        runs.sort_by_key(|run| run.from);
        let mut rows: BTreeMap<Payer, Row> = BTreeMap::new();
        let mut claims_paid_until = HashMap::new();
        for run in &runs {
            let row = run.row(cluster, run.allocated(cluster.inventory, &mut claims_paid_until));
            let first = || Row { payer: row.payer.clone(), ..Row::default() };
            rows.entry(row.payer.clone()).or_insert_with(first).add(&row);
        }
        rows.into_values().collect()
    }
}

impl PodRun {
    fn hours_after(&self, time: Timestamp) -> f64 {
        self.until.saturating_sub(self.from.max(time)) as f64 / HOUR_MS
    }

    /// Resource-hours. Of the pods that share a claim, the first pays for it while it runs.
    fn allocated<'a>(
        &'a self,
        inventory: &Inventory,
        claims_paid_until: &mut HashMap<&'a str, Timestamp>,
    ) -> BTreeMap<String, f64> {
        // A pod that names its node can request what no node has.
        let exists = |name: &str| {
            inventory.quota().capacity().get(name) > 0 || self.node.allocatable.get(name) > 0
        };
        let is_billed =
            |name: &str| name == "cpu" || name == "memory" || (name.contains('/') && exists(name));
        let mut allocated = BTreeMap::new();
        let mut charge = |amounts: &Amounts, hours: f64| {
            for (name, amount) in amounts.iter().filter(|(name, _)| is_billed(name)) {
                *allocated.entry(name.to_owned()).or_default() +=
                    amount as f64 / unit_of(name) * hours;
            }
        };
        let (own, shared) = Amounts::by_claim(&self.pod);
        charge(&own, self.hours_after(0));
        for (key, amounts) in shared {
            let paid_until = claims_paid_until.entry(key).or_default();
            charge(amounts, self.hours_after(*paid_until));
            *paid_until = self.until.max(*paid_until);
        }
        allocated
    }

    fn row(
        &self,
        ClusterView { inventory, tenants, catalogue, samples }: ClusterView,
        allocated: BTreeMap<String, f64>,
    ) -> Row {
        let present = inventory.id_of(&self.node.name).and_then(|id| inventory.get(id));
        let (pod, labels) = (&*self.pod, &present.map_or(&self.node, |on| &on.node).labels);
        let hours = self.hours_after(0);
        let price = |resource: &str| catalogue.price_on(resource, labels).nearest_float();
        let sample =
            (!samples.is_empty()).then(|| samples.get(&(pod.namespace.clone(), pod.name.clone())));
        let measured = sample.flatten().into_iter().flatten().filter_map(|(resource, used)| {
            let allocated = *allocated.get(*resource)?;
            Some(((*resource).to_owned(), Measured { used: used * hours, allocated }))
        });
        Row {
            payer: Payer {
                tenant: tenants.of_pod(pod).name.clone(),
                user: pod.user().chars().take(MAX_USER_CHARS).collect(),
                flavor: tenants.flavor_of(pod, labels).unwrap_or_default().to_owned(),
            },
            cost: allocated.iter().map(|(resource, hours)| price(resource) * hours).sum(),
            measured: measured.collect(),
            allocated,
        }
    }
}
