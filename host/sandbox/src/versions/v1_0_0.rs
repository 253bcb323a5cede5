//! The adapter for `berth:plugin@1.0.0`, which has no roles or times.

#[path = "common/mod.rs"]
mod common;

mod wit {
    wasmtime::component::bindgen!({ path: "../../wit/1.0.0", world: "everything" });

    pub use berth::plugin::{admission, types};
    pub use exports::berth::plugin::{
        checkpoint, choose, facts, inject, lifecycle, nodes, observe, order, place, place_group,
        size, validate,
    };
}

use self::common::{INTERFACES, convert_all, find_exports};
use wasmtime::component::{Instance, InstancePre};

use super::{Called, Store, Version};
use crate::contract::admission::Verdict;
use crate::contract::advice::{Advice, AdviceCall};
use crate::contract::devices::DeviceOffer;
use crate::contract::objects::{ObjectReview, Patch};
use crate::contract::{placement, types};
use crate::wasi::World;

pub(super) const VERSION: Version =
    Version { number: "1.0.0", interfaces: [INTERFACES, &[]], find_exports };

impl From<types::Pod> for wit::types::Pod {
    fn from(pod: types::Pod) -> Self {
        Self {
            uid: pod.uid,
            namespace: pod.namespace,
            name: pod.name,
            workload: pod.workload,
            tenant: pod.tenant,
            labels: pod.labels,
            annotations: pod.annotations,
            priority: pod.priority,
            requests: pod.requests.into(),
            gpus: pod.gpus.into(),
            node_terms: pod.node_terms.into_iter().map(convert_all).collect(),
            gang: pod.gang,
            gang_size: pod.gang_size,
        }
    }
}

impl From<placement::Resident> for wit::nodes::Resident {
    fn from(resident: placement::Resident) -> Self {
        Self {
            uid: resident.uid,
            namespace: resident.namespace,
            workload: resident.workload,
            gang: resident.gang,
            labels: resident.labels,
            priority: resident.priority,
            requests: resident.requests.into(),
            demand: resident.demand.into(),
            gpus: resident.gpus,
            since: resident.since,
        }
    }
}

impl From<wit::place::Ranking> for placement::Ranking {
    fn from(ranking: wit::place::Ranking) -> Self {
        Self {
            scores: ranking.scores,
            gpus: ranking.gpus,
            refused: convert_all(ranking.refused),
            is_local: false,
        }
    }
}

impl From<placement::Load> for wit::nodes::Load {
    fn from(load: placement::Load) -> Self {
        Self {
            id: load.id,
            requested: load.requested.into(),
            pods: load.pods,
            gpu_free_milli: load.gpu_free_milli,
            residents: convert_all(load.residents),
        }
    }
}

/// This version has no interfaces but the common ones.
struct AdditionIndices;
struct Additions;

impl AdditionIndices {
    fn find(_: &InstancePre<World>, _: impl Fn(&str) -> bool) -> wasmtime::Result<Self> {
        Ok(Self)
    }

    fn load(&self, _: &mut Store, _: &Instance) -> wasmtime::Result<Additions> {
        Ok(Additions)
    }
}

impl Additions {
    fn mutate(&self, _: &mut Store, _: ObjectReview) -> Called<Result<Option<Patch>, String>> {
        Err(wasmtime::Error::msg("berth:plugin@1.0.0 has no mutate"))
    }

    fn validate_object(&self, _: &mut Store, _: ObjectReview) -> Called<Verdict> {
        Err(wasmtime::Error::msg("berth:plugin@1.0.0 has no validate-object"))
    }

    fn rank_devices(
        &self,
        _: &mut Store,
        _: types::Context,
        _: types::Pod,
        _: DeviceOffer,
    ) -> Called<Vec<f64>> {
        Err(wasmtime::Error::msg("berth:plugin@1.0.0 has no rank-devices"))
    }

    fn advise(&self, _: &mut Store, _: types::Context, _: AdviceCall) -> Called<Advice> {
        Err(wasmtime::Error::msg("berth:plugin@1.0.0 has no predict, order-queue or victim-cost"))
    }
}
