//! The GPUs of a node whose device plugin or DRA driver hands out only whole ones.
//!
//! There a *holder* pod takes one GPU for all the pods that share it. The kubelet or the allocator
//! picks that GPU, so an index is only a *slot*: berth's own name for one of the node's GPUs. A slot
//! counts as taken for as long as it has a share, and its holder counts for no GPU. A plan can
//! therefore open and close slots, and the back end then makes the holders follow.

use serde::{Deserialize, Serialize};

use crate::devices::DeviceUser;
use crate::{
    GPU_RESOURCE, GpuSet, GpuSource, Node, Pod, Resources, WHOLE_GPU_MILLI, class_resource,
};

/// The part of such a node's load that is about its slots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct HeldGpus {
    /// The slots that have shares.
    pub shared: GpuSet,
    /// The slots that have a holder.
    held: GpuSet,
    /// How many GPUs other pods have, as a resource or by a claim.
    whole: u64,
    /// Empty slots that are marked as full, for the GPUs of pods that have no slot.
    blocked: GpuSet,
    /// Under this name the node's GPUs are requested by claims.
    class_resource: Option<String>,
    counted_shared_claims: Vec<String>,
    /// The holders that have a claim, each with its slot.
    claiming_holders: Vec<(u8, DeviceUser)>,
}

impl HeldGpus {
    /// `None` for a node that needs no holders.
    pub fn of(node: &Node) -> Option<Box<Self>> {
        let class_resource = match node.gpu_source.as_ref()? {
            GpuSource::DevicePlugin => None,
            GpuSource::DeviceClass(name) => Some(class_resource(name)),
        };
        Some(Box::new(Self { class_resource, ..Self::default() }))
    }

    /// Counts a pod. Each slot that it opens is one more requested GPU, as the kubelet will see it.
    pub fn add(&mut self, pod: &Pod, slots: GpuSet, requested: &mut Resources) {
        if let Some(slot) = pod.held_slot {
            self.held.0 |= GpuSet::from_iter([slot.into()]).0;
            self.claiming_holders.extend(DeviceUser::of(pod).map(|user| (slot, user)));
            return;
        }
        self.whole = self.whole.saturating_add(self.claimed_by(pod));
        self.counted_shared_claims
            .extend(pod.needs().iter().filter(|need| need.is_shared()).map(|own| own.key.clone()));
        if !pod.gpus.managed {
            self.whole = self.whole.saturating_add(pod.gpus.count.into());
            return;
        }
        let opened = GpuSet(slots.0 & !self.shared.0);
        self.shared.0 |= opened.0;
        if !opened.is_empty() {
            for resource in self.class_resource.as_deref().into_iter().chain([GPU_RESOURCE]) {
                requested.add(resource, opened.len().into());
            }
        }
    }

    fn claimed_by(&self, pod: &Pod) -> u64 {
        let Some(resource) = &self.class_resource else { return 0 };
        let beyond_requests = pod.needs().iter().filter(|need| {
            !need.is_for_extended_resources && !self.counted_shared_claims.contains(&need.key)
        });
        let charged: u128 = beyond_requests.map(|need| need.charge.get(resource)).sum();
        pod.requests.get(resource).saturating_add(charged.try_into().unwrap_or(u64::MAX))
    }

    /// Undoes [`Self::block_excess_slots`], since the next pod may be on any slot.
    pub fn unblock_slots(&mut self, free_milli: &mut [u16]) {
        for slot in std::mem::take(&mut self.blocked).indices() {
            free_milli[slot] = WHOLE_GPU_MILLI;
        }
    }

    /// Leaves only as many slots empty as the node has GPUs that nobody has.
    pub fn block_excess_slots(&mut self, free_milli: &mut [u16]) {
        let taken = self.whole.saturating_add(self.shared.len().into());
        let spare = (free_milli.len() as u64).saturating_sub(taken) as usize;
        let empty = (0..free_milli.len()).filter(|slot| free_milli[*slot] == WHOLE_GPU_MILLI);
        self.blocked = empty.skip(spare).collect();
        for slot in self.blocked.indices() {
            free_milli[slot] = 0;
        }
    }

    /// For a load whose slots are all to stay full.
    pub fn keep_blocked(&mut self) {
        self.blocked = GpuSet::default();
    }

    /// Whether this pod is a holder that shares still need. Any other holder's claim is as good as free.
    pub fn needs_holder(&self, uid: &str) -> bool {
        let mut holders = self.claiming_holders.iter();
        holders.any(|(slot, user)| user.uid == uid && self.shared.contains((*slot).into()))
    }

    /// How many slots have shares and no holder yet.
    pub fn awaited_holders(&self) -> u32 {
        GpuSet(self.shared.0 & !self.held.0).len()
    }

    pub fn has_idle_claim(&self) -> bool {
        self.claiming_holders.iter().any(|(slot, _)| !self.shared.contains((*slot).into()))
    }
}
