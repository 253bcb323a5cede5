//! What a back end tells the engine, as values that can be kept and told again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::storage::{each, set};
use crate::{
    DisruptionBudget, GpuSet, Labels, Membership, Node, Pod, Settings, StorageChange, Timestamp,
};

/// Each is the method of [`Engine`] that [`Engine::apply`] calls for it. Nodes go by name.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Change {
    Settings(Settings),
    Node(Node),
    NodeGone(String),
    Namespace(String, Option<Labels>),
    Storage(Vec<StorageChange>),
    Budgets(Vec<(String, Option<DisruptionBudget>)>),
    Gang(String, Option<u32>),
    Submit(Arc<Pod>, Option<Timestamp>),
    Nominate(Arc<Pod>, String),
    Restore(Arc<Pod>, String, Option<GpuSet>),
    Remove(String),
    Success { uid: String, namespace: String, gang: Membership },
    Spare(String, Timestamp),
}

impl Engine {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Settings(settings) => {
                self.settings = settings;
                self.queue.wake_if(|_, _| true);
            }
            Change::Node(node) => self.set_node(node),
            Change::NodeGone(name) => drop(self.remove_node(&name)),
            Change::Namespace(name, labels) => self.set_namespace(&name, labels),
            Change::Storage(all) => self.change_storage(|storage| {
                all.into_iter().map(|each| storage.apply(each)).filter(|differs| *differs).count()
                    > 0
            }),
            Change::Budgets(all) => self.change_budgets(|budgets| {
                all.into_iter()
                    .map(|(key, value)| set(budgets, key, value))
                    .filter(|differs| *differs)
                    .count()
                    > 0
            }),
            Change::Gang(key, size) => self.declare_gang(&key, size),
            Change::Submit(pod, not_before) => self.submit(pod, not_before),
            Change::Nominate(pod, node) => self.nominate(pod, node),
            Change::Restore(pod, node, gpus) => {
                if let Some(id) = self.inventory.id_of(&node) {
                    self.restore(pod, id, gpus);
                }
            }
            Change::Remove(uid) => drop(self.remove_pod(&uid)),
            Change::Success { uid, namespace, gang } => self.note_success(&uid, &namespace, &gang),
            Change::Spare(uid, until) => self.spare(&uid, until),
        }
    }

    pub fn budgets(&self) -> impl Iterator<Item = &String> {
        self.budgets.keys()
    }

    /// What a back end would tell a new engine about the same cluster, apart from its tenants.
    pub fn describe(&self) -> Vec<Change> {
        let inventory = &self.inventory;
        let mut changes = vec![
            Change::Settings(self.settings.clone()),
            Change::Storage(inventory.storage().describe().collect()),
            Change::Budgets(each(&self.budgets, |key, budget| (key, budget)).collect()),
        ];
        changes.extend(each(&inventory.namespaces().0, Change::Namespace));
        changes.extend(each(&self.gangs.declared, Change::Gang));
        changes.extend(inventory.nodes().map(|(_, state)| Change::Node(state.node.clone())));
        for (_, state) in inventory.nodes() {
            changes.extend(
                state.residents.values().map(|on| {
                    Change::Restore(on.pod.clone(), state.node.name.clone(), Some(on.gpus))
                }),
            );
        }
        let of_gangs =
            self.gangs.all.values().flat_map(|gang| gang.waiting.values().map(|(pod, ..)| pod));
        let mut waiting =
            Vec::from_iter(self.queue.pods().filter(|pod| pod.gang.is_none()).chain(of_gangs));
        waiting.sort_by_key(|pod| (pod.created_at, &pod.name, &pod.uid));
        changes.extend(waiting.into_iter().map(|pod| Change::Submit(pod.clone(), None)));
        changes
    }
}
