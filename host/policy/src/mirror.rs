//! Keeps a warm instance equal to the inventory, the facts, and what its policy has learned.
//!
//! A call takes the instance out of its policy together with the changes that it has missed, and
//! puts it back only after a good answer. So an instance always holds exactly one version of the
//! inventory, and one that failed is gone.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_engine::{Inventory, NodeState, PlannedNodes, Selector, Version};
use berth_sandbox::contract::lifecycle;
use berth_sandbox::contract::placement::NodesUpdate;
use berth_sandbox::{Failure, Hook, Instance, printable};

use crate::active::Loaded;
use crate::learned::{Learned, Memory};
use crate::pace::thread_time;
use crate::{ActivePolicy, Fact, PolicySet, facts, to_contract, warm_budget};

/// Sending a large cluster in parts keeps the guest's passing buffers small.
const NODES_A_CALL: usize = 256;

/// What an instance has been told.
#[derive(Clone, Default)]
pub(crate) struct Known {
    version: Version,
    /// The nodes that it was shown.
    pool: Selector,
    /// The nodes whose loads it was given as a plan would leave them.
    planned: PlannedNodes,
    facts: Vec<Fact>,
}

pub(crate) struct Warm {
    instance: Instance,
    pub known: Known,
    learned: Option<Arc<Learned>>,
    /// Whether it is a team's, and costs little to make anew.
    is_expendable: bool,
}

impl Warm {
    pub fn new(instance: Instance) -> Self {
        Self { instance, known: Known::default(), learned: None, is_expendable: false }
    }
}

/// What an instance is to be brought level with.
pub(crate) struct World<'a> {
    pub inventory: &'a Inventory,
    /// These loads take the place of the inventory's, until a later call has others.
    pub planned: &'a PlannedNodes,
    /// `None` before its policy is in force.
    pub rest: Option<(&'a PolicySet, Memory)>,
}

/// A policy's instance and all that it needs to catch up, free of the inventory.
pub struct Mirrored {
    active: Arc<ActivePolicy>,
    warm: Option<Warm>,
    /// The version that the updates lead on from; 0 if they are whole.
    since: Version,
    updates: Vec<NodesUpdate>,
    facts: Vec<lifecycle::Fact>,
    memory: Option<Memory>,
    pub(crate) known: Known,
}

impl Mirrored {
    /// `None` for a policy that keeps no copy of the nodes.
    pub fn warm_up(active: &Arc<ActivePolicy>, inventory: &Inventory) -> Option<Self> {
        let loaded = active.loaded.as_ref().ok().filter(|loaded| loaded.warm.lock().is_some())?;
        Some(Self::take(
            active,
            loaded,
            World { inventory, planned: &PlannedNodes::default(), rest: None },
        ))
    }

    pub(crate) fn take(active: &Arc<ActivePolicy>, loaded: &Loaded, world: World) -> Self {
        let warm = loaded.warm.lock().take();
        let own = Self::after(
            warm.as_ref().map_or(&Known::default(), |warm| &warm.known),
            active,
            loaded,
            world,
        );
        Self { warm: warm.filter(|warm| warm.known.version == own.since), ..own }
    }

    /// Without the instance, which may still be busy; see [`Self::rejoin`].
    pub(crate) fn after(
        earlier: &Known,
        active: &Arc<ActivePolicy>,
        loaded: &Loaded,
        World { inventory, planned, rest }: World,
    ) -> Self {
        let (own, tree) = (active.policy.namespace.as_ref(), inventory.quota().tree());
        let pool =
            own.map(|own| tree.branch(tree.of_namespace(own)).pool.clone()).unwrap_or_default();
        let since = if earlier.pool == pool { earlier.version } else { 0 };
        let residents = |state: &NodeState| {
            let all = state.residents.values().take_while(|_| loaded.needs.residents);
            let visible = all.filter(|on| own.is_none_or(|own| *own == on.pod.namespace));
            visible.map(|each| to_contract::resident(each, tree)).collect()
        };
        let mut updates: Vec<NodesUpdate> = Vec::new();
        let mut replanned = BTreeSet::from_iter(planned.differing_from(&earlier.planned));
        if inventory.has_new_tenants_since(since) {
            replanned.extend(inventory.nodes().map(|(id, _)| id));
        }
        let mut changed = Vec::from_iter(inventory.changes_since(since).map(|(id, _)| id));
        for id in &changed {
            replanned.remove(id);
        }
        changed.extend(replanned);
        // A guest that hears of the highest id first sizes its table once, and wastes no memory.
        if let Some(highest) = (0..changed.len()).max_by_key(|at| changed[*at]) {
            changed.swap(0, highest);
        }
        for (index, id) in changed.into_iter().enumerate() {
            let state = inventory.get(id);
            updates.resize_with(index / NODES_A_CALL + 1, NodesUpdate::default);
            let update = &mut updates[index / NODES_A_CALL];
            let Some(state) = state.filter(|state| pool.matches(&state.node.labels)) else {
                update
                    .removed
                    .extend(state.is_none_or(|state| state.shape_version > since).then_some(id));
                continue;
            };
            if state.shape_version > since {
                update.shapes.push(to_contract::shape(id, state, &loaded.needs.node_labels));
            }
            let state = planned.get(id).unwrap_or(state);
            update.loads.push(to_contract::load(id, state, residents(state), tree));
        }
        let ids_stand = since > 0
            && updates.iter().all(|each| each.removed.is_empty() && each.shapes.is_empty());
        let id_of = |name: &str| {
            inventory.id_of(name).filter(|id| {
                inventory.get(*id).is_some_and(|state| pool.matches(&state.node.labels))
            })
        };
        let (policies, memory) = rest.unzip();
        let all = Vec::from_iter(policies.into_iter().flat_map(|set| set.facts_of(&active.policy)));
        let changed = all.iter().enumerate().filter(|(at, (_, fact))| {
            !(ids_stand && earlier.facts.get(*at).is_some_and(|old| old.is_same(fact)))
        });
        let facts =
            changed.map(|(_, (name, fact))| facts::to_contract(name, fact, id_of)).collect();
        let known = Known {
            version: inventory.version(),
            pool,
            planned: planned.clone(),
            facts: all.into_iter().map(|(_, fact)| fact).collect(),
        };
        Self { active: active.clone(), warm: None, since, updates, facts, memory, known }
    }

    /// `None` if the instance that the updates were for has failed since.
    pub(crate) fn rejoin(self) -> Option<Self> {
        let warm = self
            .active
            .loaded
            .as_ref()
            .ok()?
            .warm
            .lock()
            .take_if(|warm| warm.known.version == self.since);
        (warm.is_some() || self.since == 0).then_some(Self { warm, ..self })
    }

    /// Sends the changes and nothing else.
    pub fn catch_up(self) -> Result<(), Failure> {
        self.call(false, |_| Ok(()))
    }

    pub(crate) fn call<T>(
        self,
        learns: bool,
        call: impl FnOnce(&mut Instance) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let loaded = self.active.loaded.as_ref().map_err(Failure::bad_answer)?;
        let began = (self.since == 0).then(thread_time);
        let Warm { mut instance, mut learned, mut is_expendable, .. } =
            self.warm.map_or_else(|| loaded.fresh_instance().map(Warm::new), Ok)?;
        let saved = self.memory.as_ref().and_then(|memory| memory.lock().clone());
        if let Some(saved) = saved.filter(|saved| {
            saved.plugin == loaded.name
                && learned.as_ref().is_none_or(|own| !Arc::ptr_eq(own, saved))
        }) {
            // Bytes that trap one instance would trap them all.
            let restored = instance
                .restore(&saved.bytes)
                .inspect_err(|_| self.memory.iter().for_each(|memory| *memory.lock() = None))?;
            if let Err(problem) = restored {
                tracing::warn!(policy = %self.active.reference.policy, "it cannot use what was learned: {}", printable(&problem));
            }
            learned = Some(saved);
        }
        for update in self.updates {
            instance.update(update)?;
        }
        instance.refresh(self.facts)?;
        if let Some(began) = began {
            let ActivePolicy { pace, is_candidate, .. } = &*self.active;
            is_expendable = pace.is_some()
                && !is_candidate
                && !self.active.has(Hook::Observe)
                && thread_time().saturating_sub(began) < warm_budget::QUICK;
        }
        let answer = call(&mut instance)?;
        if let Some(memory) = self.memory.filter(|_| learns)
            && let Some(bytes) = instance.save()?
        {
            learned = Some(Arc::new(Learned { plugin: loaded.name.clone(), bytes }));
            memory.lock().clone_from(&learned);
        }
        if !is_expendable || warm_budget::has_room(loaded, instance.memory_bytes()) {
            *loaded.warm.lock() =
                Some(Warm { instance, known: self.known, learned, is_expendable });
        }
        Ok(answer)
    }
}
