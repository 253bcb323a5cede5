//! What a back end tells the engine, as values that can be kept and told again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Engine, waiting_pods};
use crate::{
    Booking, DeviceChange, DisruptionBudget, GangSpec, GpuSet, HeldPlace, Labels, Membership, Node,
    PastUse, Pod, Settings, StorageChange, Timestamp,
};

/// Each is the method of [`Engine`] that [`Engine::apply`] calls for it. Nodes go by name.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Change {
    Settings(Settings),
    Node(Node),
    NodeGone(String),
    Namespace(String, Option<Labels>),
    Storage(Vec<StorageChange>),
    Devices(Vec<DeviceChange>),
    Budgets(Vec<(String, Option<DisruptionBudget>)>),
    Gang(String, #[serde(deserialize_with = "GangSpec::or_size")] Option<Arc<GangSpec>>),
    Submit(Arc<Pod>, Option<Timestamp>),
    Nominate(Arc<Pod>, String),
    Restore(Arc<Pod>, String, Option<GpuSet>),
    Remove(String),
    Success {
        uid: String,
        namespace: String,
        gang: Membership,
    },
    Spare(String, Timestamp),
    Past(Arc<PastUse>),
    Bookings(Vec<Booking>),
    HeldPlaces(Vec<HeldPlace>),
    /// For an engine that is taking no turns, and so hears the time in no other way.
    Time(Timestamp),
    /// Whether policies are asked about every candidate, even for a pod like the last.
    AskAboutEveryNode(bool),
}

impl Engine {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Settings(settings) => {
                self.settings = settings;
                self.queue.wake_if(|_| true);
                self.renumber_bookings();
            }
            Change::Node(node) => self.set_node(node),
            Change::NodeGone(name) => drop(self.remove_node(&name)),
            Change::Namespace(name, labels) => self.set_namespace(&name, labels),
            Change::Storage(changes) => self.change_storage(changes),
            Change::Devices(changes) => self.change_devices(changes),
            Change::Budgets(budgets) => {
                for (key, budget) in budgets {
                    self.set_budget(key, budget);
                }
            }
            Change::Gang(gang, spec) => self.declare_gang(&gang, spec),
            Change::Submit(pod, not_before) => self.submit(pod, not_before),
            Change::Nominate(pod, node) => self.nominate(pod, node),
            Change::Restore(pod, node, gpus) => {
                if let Some(id) = self.inventory().id_of(&node) {
                    self.restore(pod, id, gpus);
                }
            }
            Change::Remove(uid) => drop(self.remove_pod(&uid)),
            Change::Success { uid, namespace, gang } => self.note_success(&uid, &namespace, &gang),
            Change::Spare(uid, until) => self.spare(&uid, until),
            Change::Past(past) => self.set_past(past),
            Change::Bookings(all) => self.set_bookings(all),
            Change::HeldPlaces(all) => self.set_held_places(all),
            Change::Time(now) => {
                self.snapshot.now = now;
                self.time_ended_runs(now);
            }
            Change::AskAboutEveryNode(asks) => self.asks_about_every_node = asks,
        }
    }

    /// What a back end would tell a new engine about the same cluster, apart from its tenants.
    pub fn describe(&self) -> Vec<Change> {
        let inventory = self.inventory();
        let budgets =
            self.snapshot.budgets.iter().map(|(key, own)| (key.clone(), Some(own.clone())));
        let mut changes = vec![
            Change::Settings(self.settings.clone()),
            Change::Storage(inventory.storage().describe().collect()),
            Change::Devices(inventory.devices().describe()),
            Change::Budgets(budgets.collect()),
            Change::Past(inventory.quota().past().clone()),
        ];
        for (name, labels) in &inventory.namespaces().0 {
            changes.push(Change::Namespace(name.clone(), Some(labels.clone())));
        }
        for (gang, spec) in &self.gangs.declared {
            changes.push(Change::Gang(gang.clone(), Some(spec.clone())));
        }
        changes.extend(inventory.nodes().map(|(_, state)| Change::Node(Node::clone(&state.node))));
        for (_, state) in inventory.nodes() {
            changes.extend(
                state.residents.values().map(|on| {
                    Change::Restore(on.pod.clone(), state.node.name.clone(), Some(on.gpus))
                }),
            );
        }
        changes.push(Change::Bookings(self.bookings().to_vec()));
        let mut waiting = Vec::from_iter(waiting_pods(&self.queue, &self.gangs));
        waiting.sort_by_key(|pod| (pod.created_at, &pod.name, &pod.uid));
        changes.extend(waiting.into_iter().map(|pod| Change::Submit(pod.clone(), None)));
        changes
    }
}
