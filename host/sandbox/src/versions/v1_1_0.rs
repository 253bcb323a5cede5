//! The adapter for `berth:plugin@1.1.0`.

#[allow(clippy::duplicate_mod, reason = "it is compiled against each version's own types")]
#[path = "common/mod.rs"]
mod common;

mod wit {
    wasmtime::component::bindgen!({ path: "../../wit/1.1.0", world: "everything" });

    pub use berth::plugin::{admission, objects, types};
    pub use exports::berth::plugin::{
        checkpoint, choose, facts, inject, lifecycle, mutate, nodes, observe, order, order_queue,
        place, place_group, predict, rank_devices, size, validate, validate_object, victim_cost,
    };
}

use self::common::{INTERFACES, convert_all, exported, find_exports};
use wasmtime::component::{Instance, InstancePre};

use super::{Called, Store, Version};
use crate::contract::admission::Verdict;
use crate::contract::advice::{self, Advice, AdviceCall};
use crate::contract::devices::{self, DeviceOffer};
use crate::contract::objects::{ObjectReview, Operation, Patch};
use crate::contract::{placement, types};
use crate::wasi::World;

const MUTATE: &str = "mutate";
const VALIDATE_OBJECT: &str = "validate-object";
const RANK_DEVICES: &str = "rank-devices";
const PREDICT: &str = "predict";
const ORDER_QUEUE: &str = "order-queue";
const VICTIM_COST: &str = "victim-cost";

pub(super) const VERSION: Version = Version {
    number: "1.1.0",
    interfaces: [
        INTERFACES,
        &[MUTATE, VALIDATE_OBJECT, RANK_DEVICES, PREDICT, ORDER_QUEUE, VICTIM_COST],
    ],
    find_exports,
};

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
            role: pod.role,
            rank: pod.rank,
            user: pod.user,
            time_limit_ms: pod.time_limit_ms,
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
            role: resident.role,
            labels: resident.labels,
            priority: resident.priority,
            requests: resident.requests.into(),
            demand: resident.demand.into(),
            gpus: resident.gpus,
            since: resident.since,
            ends_by: resident.ends_by,
        }
    }
}

impl From<wit::place::Ranking> for placement::Ranking {
    fn from(ranking: wit::place::Ranking) -> Self {
        Self {
            scores: ranking.scores,
            gpus: ranking.gpus,
            refused: convert_all(ranking.refused),
            is_local: ranking.is_local,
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
            busy_until: load.busy_until,
        }
    }
}

/// The interfaces that 1.0.0 lacks.
struct AdditionIndices {
    mutate: Option<wit::mutate::GuestIndices>,
    validate_object: Option<wit::validate_object::GuestIndices>,
    rank_devices: Option<wit::rank_devices::GuestIndices>,
    predict: Option<wit::predict::GuestIndices>,
    order_queue: Option<wit::order_queue::GuestIndices>,
    victim_cost: Option<wit::victim_cost::GuestIndices>,
}

struct Additions {
    mutate: Option<wit::mutate::Guest>,
    validate_object: Option<wit::validate_object::Guest>,
    rank_devices: Option<wit::rank_devices::Guest>,
    predict: Option<wit::predict::Guest>,
    order_queue: Option<wit::order_queue::Guest>,
    victim_cost: Option<wit::victim_cost::Guest>,
}

impl AdditionIndices {
    fn find(linked: &InstancePre<World>, has: impl Fn(&str) -> bool) -> wasmtime::Result<Self> {
        Ok(Self {
            mutate: has(MUTATE).then(|| wit::mutate::GuestIndices::new(linked)).transpose()?,
            validate_object: has(VALIDATE_OBJECT)
                .then(|| wit::validate_object::GuestIndices::new(linked))
                .transpose()?,
            rank_devices: has(RANK_DEVICES)
                .then(|| wit::rank_devices::GuestIndices::new(linked))
                .transpose()?,
            predict: has(PREDICT).then(|| wit::predict::GuestIndices::new(linked)).transpose()?,
            order_queue: has(ORDER_QUEUE)
                .then(|| wit::order_queue::GuestIndices::new(linked))
                .transpose()?,
            victim_cost: has(VICTIM_COST)
                .then(|| wit::victim_cost::GuestIndices::new(linked))
                .transpose()?,
        })
    }

    fn load(&self, store: &mut Store, instance: &Instance) -> wasmtime::Result<Additions> {
        Ok(Additions {
            mutate: self.mutate.as_ref().map(|own| own.load(&mut *store, instance)).transpose()?,
            validate_object: self
                .validate_object
                .as_ref()
                .map(|own| own.load(&mut *store, instance))
                .transpose()?,
            rank_devices: self
                .rank_devices
                .as_ref()
                .map(|own| own.load(&mut *store, instance))
                .transpose()?,
            predict: self
                .predict
                .as_ref()
                .map(|own| own.load(&mut *store, instance))
                .transpose()?,
            order_queue: self
                .order_queue
                .as_ref()
                .map(|own| own.load(&mut *store, instance))
                .transpose()?,
            victim_cost: self
                .victim_cost
                .as_ref()
                .map(|own| own.load(&mut *store, instance))
                .transpose()?,
        })
    }
}

impl Additions {
    fn mutate(
        &self,
        store: &mut Store,
        review: ObjectReview,
    ) -> Called<Result<Option<Patch>, String>> {
        let answer = exported(&self.mutate)?.call_mutate(store, &review.into())?;
        Ok(answer.map(|patch| patch.map(Patch::from)))
    }

    fn validate_object(&self, store: &mut Store, review: ObjectReview) -> Called<Verdict> {
        use wit::validate_object::Verdict as Answer;
        Ok(match exported(&self.validate_object)?.call_validate_object(store, &review.into())? {
            Answer::Allow => Verdict::Allow,
            Answer::Warn(warning) => Verdict::Warn(warning),
            Answer::Refuse(reason) => Verdict::Refuse(reason),
        })
    }

    fn rank_devices(
        &self,
        store: &mut Store,
        context: types::Context,
        pod: types::Pod,
        offer: DeviceOffer,
    ) -> Called<Vec<f64>> {
        let (devices, requests) = (convert_all(offer.devices), convert_all(offer.requests));
        exported(&self.rank_devices)?.call_rank_devices(
            store,
            context.into(),
            &pod.into(),
            offer.node,
            &devices,
            &requests,
        )
    }

    fn advise(
        &self,
        store: &mut Store,
        context: types::Context,
        call: AdviceCall,
    ) -> Called<Advice> {
        let context = context.into();
        match call {
            AdviceCall::Predict(workload) => exported(&self.predict)?
                .call_predict(store, context, &workload.into())
                .map(Advice::RunTimeMs),
            AdviceCall::OrderQueue { workload, max_delay_ms } => exported(&self.order_queue)?
                .call_delay(store, context, &workload.into(), max_delay_ms)
                .map(Advice::DelayMs),
            AdviceCall::VictimCost { pod, victims } => exported(&self.victim_cost)?
                .call_victim_cost(store, context, &pod.into(), &convert_all(victims))
                .map(Advice::Costs),
        }
    }
}

impl From<ObjectReview> for wit::objects::ObjectReview {
    fn from(review: ObjectReview) -> Self {
        Self {
            context: review.context.into(),
            operation: match review.operation {
                Operation::Create => wit::objects::Operation::Create,
                Operation::Update => wit::objects::Operation::Update,
                Operation::Delete => wit::objects::Operation::Delete,
            },
            group: review.group,
            kind: review.kind,
            namespace: review.namespace,
            name: review.name,
            workload: review.workload,
            object_json: review.object_json,
            old_object_json: review.old_object_json,
            namespace_json: review.namespace_json,
            request_json: review.request_json,
            requester: wit::admission::Requester {
                name: review.requester.name,
                groups: review.requester.groups,
            },
            dry_run: review.dry_run,
        }
    }
}

impl From<wit::mutate::Patch> for Patch {
    fn from(patch: wit::mutate::Patch) -> Self {
        match patch {
            wit::mutate::Patch::Json(text) => Self::Json(text),
            wit::mutate::Patch::Merge(text) => Self::Merge(text),
        }
    }
}

impl From<advice::WaitingWorkload> for wit::types::WaitingWorkload {
    fn from(workload: advice::WaitingWorkload) -> Self {
        Self {
            pod: workload.pod.into(),
            cpu_milli: workload.cpu_milli,
            memory_bytes: workload.memory_bytes,
            gpu_milli: workload.gpu_milli,
            created_at: workload.created_at,
            runs_of_user: convert_all(workload.runs_of_user),
            runs_of_workload: convert_all(workload.runs_of_workload),
            predicted_ms: workload.predicted_ms,
        }
    }
}

impl From<advice::PastRun> for wit::types::PastRun {
    fn from(advice::PastRun { duration_ms, time_limit_ms, pods }: advice::PastRun) -> Self {
        Self { duration_ms, time_limit_ms, pods }
    }
}

impl From<advice::Victim> for wit::victim_cost::Victim {
    fn from(advice::Victim { assignment, since }: advice::Victim) -> Self {
        Self { assignment: assignment.into(), since }
    }
}

impl From<devices::Device> for wit::rank_devices::Device {
    fn from(device: devices::Device) -> Self {
        Self {
            driver: device.driver,
            pool: device.pool,
            name: device.name,
            attributes: device
                .attributes
                .into_iter()
                .map(|(name, own)| (name, own.into()))
                .collect(),
            capacity: convert_all(device.capacity),
            counters: convert_all(device.counters),
        }
    }
}

impl From<devices::Attribute> for wit::rank_devices::Attribute {
    fn from(attribute: devices::Attribute) -> Self {
        match attribute {
            devices::Attribute::Flag(flag) => Self::Flag(flag),
            devices::Attribute::Number(number) => Self::Number(number),
            devices::Attribute::Text(text) => Self::Text(text),
            devices::Attribute::Version(version) => Self::Version(version),
        }
    }
}

impl From<devices::Supply> for wit::rank_devices::Supply {
    fn from(devices::Supply { name, total, free }: devices::Supply) -> Self {
        Self { name, total, free }
    }
}

impl From<devices::Request> for wit::rank_devices::Request {
    fn from(devices::Request { claim, name, count, candidates }: devices::Request) -> Self {
        Self { claim, name, count, candidates }
    }
}
