//! What is the same in every version. Each adapter includes it, beside its own generated `wit`.

mod answers;
mod arguments;

use wasmtime::component::{Instance, InstancePre};

use super::{Additions, wit};
use crate::contract::admission::{Bounds, Change, History, Review, Sizing, Verdict};
use crate::contract::advice::{Advice, AdviceCall};
use crate::contract::devices::DeviceOffer;
use crate::contract::lifecycle::{Description, Fact, Needs};
use crate::contract::objects::{ObjectReview, Patch};
use crate::contract::placement::{Event, Member, NodesUpdate, Ranking};
use crate::contract::queue::{Balance, Group, Offer, Question};
use crate::contract::types::{Assignment, Context, NodeId, Pod, Refusal, WhatIf};
use crate::versions::{Called, Exports, Guest, Store};
use crate::wasi::World;

/// Declares, for each interface that a plugin may leave out, its field in the two structs.
macro_rules! optional_interfaces {
    ($($field:ident = $name:literal),*) => {
        pub(super) const INTERFACES: &[&str] = &["lifecycle", $($name),*];


        struct Indices {
            lifecycle: wit::lifecycle::GuestIndices,
            $($field: Option<wit::$field::GuestIndices>,)*
            additions: super::AdditionIndices,
        }

        struct Functions {
            lifecycle: wit::lifecycle::Guest,
            $($field: Option<wit::$field::Guest>,)*
            additions: Additions,
        }

        pub(super) fn find_exports(
            linked: &InstancePre<World>,
            exported: &[String],
        ) -> wasmtime::Result<Box<dyn Exports>> {
            let has = |interface: &str| exported.iter().any(|name| name == interface);
            Ok(Box::new(Indices {
                lifecycle: wit::lifecycle::GuestIndices::new(linked)?,
                $($field: has($name).then(|| wit::$field::GuestIndices::new(linked)).transpose()?,)*
                additions: super::AdditionIndices::find(linked, has)?,
            }))
        }

        impl Exports for Indices {
            fn load(
                &self,
                store: &mut Store,
                instance: &Instance,
            ) -> wasmtime::Result<Box<dyn Guest>> {
                Ok(Box::new(Functions {
                    lifecycle: self.lifecycle.load(&mut *store, instance)?,
                    $($field: match &self.$field {
                        Some(indices) => Some(indices.load(&mut *store, instance)?),
                        None => None,
                    },)*
                    additions: self.additions.load(store, instance)?,
                }))
            }
        }
    };
}

optional_interfaces!(
    facts = "facts",
    checkpoint = "checkpoint",
    inject = "inject",
    size = "size",
    validate = "validate",
    choose = "choose",
    order = "order",
    nodes = "nodes",
    place = "place",
    place_group = "place-group",
    observe = "observe"
);

pub(super) fn exported<G>(guest: &Option<G>) -> Called<&G> {
    guest.as_ref().ok_or_else(|| wasmtime::format_err!("the plugin does not export this hook"))
}

pub(super) fn convert_all<A, B: From<A>>(all: Vec<A>) -> Vec<B> {
    all.into_iter().map(B::from).collect()
}

impl Guest for Functions {
    fn describe(&self, store: &mut Store) -> Called<Description> {
        Ok(self.lifecycle.call_describe(store)?.into())
    }

    fn configure(&self, store: &mut Store, settings: &str) -> Called<Result<Needs, String>> {
        Ok(self.lifecycle.call_configure(store, settings)?.map(Needs::from))
    }

    fn refresh(&self, store: &mut Store, changed: Vec<Fact>) -> Called<()> {
        exported(&self.facts)?.call_refresh(store, &convert_all(changed))
    }

    fn save(&self, store: &mut Store) -> Called<Vec<u8>> {
        exported(&self.checkpoint)?.call_save(store)
    }

    fn restore(&self, store: &mut Store, saved: &[u8]) -> Called<Result<(), String>> {
        exported(&self.checkpoint)?.call_restore(store, saved)
    }

    fn inject(&self, store: &mut Store, review: Review) -> Called<Result<Vec<Change>, String>> {
        Ok(exported(&self.inject)?.call_inject(store, &review.into())?.map(convert_all))
    }

    fn size(
        &self,
        store: &mut Store,
        review: Review,
        usage: Vec<History>,
        bounds: Bounds,
    ) -> Called<Result<Vec<Sizing>, String>> {
        let guest = exported(&self.size)?;
        let answer = guest.call_size(store, &review.into(), &convert_all(usage), &bounds.into())?;
        Ok(answer.map(convert_all))
    }

    fn validate(&self, store: &mut Store, review: Review) -> Called<Verdict> {
        Ok(exported(&self.validate)?.call_validate(store, &review.into())?.into())
    }

    fn mutate(
        &self,
        store: &mut Store,
        review: ObjectReview,
    ) -> Called<Result<Option<Patch>, String>> {
        self.additions.mutate(store, review)
    }

    fn validate_object(&self, store: &mut Store, review: ObjectReview) -> Called<Verdict> {
        self.additions.validate_object(store, review)
    }

    fn choose(
        &self,
        store: &mut Store,
        context: Context,
        question: Question,
        task_json: &str,
        offers: Vec<Offer>,
    ) -> Called<Result<Vec<u32>, Refusal>> {
        let guest = exported(&self.choose)?;
        let offers = convert_all(offers);
        let answer =
            guest.call_choose(store, context.into(), question.into(), task_json, &offers)?;
        Ok(answer.map_err(Refusal::from))
    }

    fn order(
        &self,
        store: &mut Store,
        context: Context,
        tenant: &str,
        waiting: Vec<Group>,
        balances: Vec<Balance>,
    ) -> Called<Vec<u32>> {
        let (waiting, balances) = (convert_all(waiting), convert_all(balances));
        exported(&self.order)?.call_order(store, context.into(), tenant, &waiting, &balances)
    }

    fn update(&self, store: &mut Store, update: NodesUpdate) -> Called<()> {
        let (shapes, loads) = (convert_all(update.shapes), convert_all(update.loads));
        exported(&self.nodes)?.call_update(store, &update.removed, &shapes, &loads)
    }

    fn place(
        &self,
        store: &mut Store,
        context: Context,
        pod: Pod,
        candidates: &[NodeId],
        what_if: WhatIf,
    ) -> Called<Ranking> {
        let guest = exported(&self.place)?;
        let answer =
            guest.call_place(store, context.into(), &pod.into(), candidates, &what_if.into())?;
        Ok(answer.into())
    }

    fn place_group(
        &self,
        store: &mut Store,
        context: Context,
        members: Vec<Member>,
        placed: Vec<Assignment>,
        what_if: WhatIf,
    ) -> Called<Result<Vec<NodeId>, Refusal>> {
        let guest = exported(&self.place_group)?;
        let (members, placed) = (convert_all(members), convert_all(placed));
        let answer =
            guest.call_place_group(store, context.into(), &members, &placed, &what_if.into())?;
        Ok(answer.map_err(Refusal::from))
    }

    fn rank_devices(
        &self,
        store: &mut Store,
        context: Context,
        pod: Pod,
        offer: DeviceOffer,
    ) -> Called<Vec<f64>> {
        self.additions.rank_devices(store, context, pod, offer)
    }

    fn advise(&self, store: &mut Store, context: Context, call: AdviceCall) -> Called<Advice> {
        self.additions.advise(store, context, call)
    }

    fn observe(&self, store: &mut Store, context: Context, event: Event) -> Called<()> {
        exported(&self.observe)?.call_observe(store, context.into(), &event.into())
    }
}
