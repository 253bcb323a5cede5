//! Keeps a warm instance's copy of the nodes equal to the inventory.
//!
//! A call takes the instance out of its policy together with the changes that it has missed, and
//! puts it back only after a good answer. So an instance always holds exactly one version of the
//! inventory, and one that failed is gone.

use std::sync::Arc;

use berth_engine::{Inventory, NodeId, NodeState, Selector, Version};
use berth_sandbox::wit::nodes::{Load, Shape};
use berth_sandbox::{Failure, Instance};

use crate::active::Loaded;
use crate::{ActivePolicy, to_wit};

/// Sending a large cluster in parts keeps the guest's passing buffers small.
const NODES_A_CALL: usize = 256;

pub(crate) struct Warm {
    instance: Instance,
    version: Version,
    /// The nodes that it was shown.
    pool: Selector,
}

impl Warm {
    pub fn new(instance: Instance) -> Self {
        Self { instance, version: 0, pool: Selector::default() }
    }
}

#[derive(Default)]
struct Update {
    removed: Vec<NodeId>,
    shapes: Vec<Shape>,
    loads: Vec<Load>,
}

/// A policy's instance and all that it needs to catch up, free of the inventory.
pub struct Mirrored {
    active: Arc<ActivePolicy>,
    instance: Option<Instance>,
    updates: Vec<Update>,
    pool: Selector,
    version: Version,
}

impl Mirrored {
    /// `None` for a policy that keeps no copy of the nodes.
    pub fn warm_up(active: &Arc<ActivePolicy>, inventory: &Inventory) -> Option<Self> {
        let loaded = active.loaded.as_ref().ok().filter(|loaded| loaded.warm.lock().is_some())?;
        Some(Self::take(active, loaded, inventory))
    }

    pub(crate) fn take(active: &Arc<ActivePolicy>, loaded: &Loaded, inventory: &Inventory) -> Self {
        let own = active.policy.namespace.as_ref();
        let pool =
            own.map(|own| inventory.ledger().tenant_of(own).pool.clone()).unwrap_or_default();
        let warm = loaded.warm.lock().take().filter(|warm| warm.version == 0 || warm.pool == pool);
        let known = warm.as_ref().map_or(0, |warm| warm.version);
        let residents = |state: &NodeState| {
            let all = state.residents.values().take_while(|_| loaded.needs.residents);
            let visible = all.filter(|on| own.is_none_or(|own| *own == on.pod.namespace));
            visible.map(to_wit::resident).collect()
        };
        let mut updates: Vec<Update> = Vec::new();
        for (index, (id, state)) in inventory.changes_since(known).enumerate() {
            updates.resize_with(index / NODES_A_CALL + 1, Update::default);
            let update = &mut updates[index / NODES_A_CALL];
            let Some(state) = state.filter(|state| pool.matches(&state.node.labels)) else {
                update
                    .removed
                    .extend(state.is_none_or(|state| state.shape_version > known).then_some(id));
                continue;
            };
            if state.shape_version > known {
                update.shapes.push(to_wit::shape(id, state, &loaded.needs.node_labels));
            }
            update.loads.push(to_wit::load(id, state, residents(state)));
        }
        let instance = warm.map(|warm| warm.instance);
        Self { active: active.clone(), instance, updates, pool, version: inventory.version() }
    }

    /// Sends the changes and nothing else.
    pub fn catch_up(self) -> Result<(), Failure> {
        self.call(|_| Ok(()))
    }

    pub(crate) fn call<T>(
        self,
        call: impl FnOnce(&mut Instance) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let loaded = self.active.loaded.as_ref().map_err(Failure::bad_answer)?;
        let mut instance = self.instance.map_or_else(|| loaded.fresh_instance(), Ok)?;
        for Update { removed, shapes, loads } in &self.updates {
            instance.update(removed, shapes, loads)?;
        }
        let answer = call(&mut instance)?;
        *loaded.warm.lock() = Some(Warm { instance, version: self.version, pool: self.pool });
        Ok(answer)
    }
}
