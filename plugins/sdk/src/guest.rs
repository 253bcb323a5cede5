//! Joins the generated bindings to the traits that authors implement.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::thread::LocalKey;

use crate::bindings::types::{Assignment, Pod, WaitingWorkload, WhatIf};
use crate::bindings::{
    checkpoint, choose, facts, inject, lifecycle, mutate, nodes, observe, order, order_queue,
    place, place_group, predict, rank_devices, size, validate, validate_object, victim_cost,
};
use crate::records::{self, convert_all};
use crate::{
    Balance, Bounds, Change, Checkpoint, Choose, Context, Device, DeviceOffer, DeviceRequest, Fact,
    Facts, Group, History, Inject, Mutate, Needs, Nodes, ObjectReview, Observe, Offer, Order,
    OrderQueue, Patch, Place, PlaceGroup, Plugin, Predict, Question, RankDevices, Refusal, Review,
    Size, Sizing, Validate, ValidateObject, Verdict, VictimCost,
};

/// Holds the plugin and its copy of the nodes from `configure` on.
pub type Slot<P> = RefCell<Option<(P, Nodes)>>;

/// Implemented by `export!`.
pub trait Component {
    type Plugin: Plugin;
    const NAME: &str;
    const VERSION: &str;
    const SUMMARY: &str;

    fn slot() -> &'static LocalKey<Slot<Self::Plugin>>;
}

/// Implements each interface whose trait the plugin implements.
pub struct Guest<C>(PhantomData<C>);

impl<C: Component> Guest<C> {
    fn with<R>(call: impl FnOnce(&mut C::Plugin, &mut Nodes) -> R) -> R {
        C::slot().with_borrow_mut(|slot| {
            let (plugin, nodes) = slot.as_mut().expect("the host calls configure first");
            call(plugin, nodes)
        })
    }
}

impl<C: Component> lifecycle::Guest for Guest<C> {
    fn describe() -> lifecycle::Description {
        lifecycle::Description {
            // A package needs this prefix where a library has the plugin's name.
            name: C::NAME.trim_start_matches("berth-").into(),
            version: C::VERSION.into(),
            summary: C::SUMMARY.into(),
            settings_schema: C::Plugin::settings_schema(),
        }
    }

    fn configure(settings: String) -> Result<Needs, String> {
        let plugin = C::Plugin::from_json(&settings)?;
        let needs = plugin.needs();
        C::slot().set(Some((plugin, Nodes::default())));
        Ok(needs)
    }
}

impl<C: Component<Plugin: Inject>> inject::Guest for Guest<C> {
    fn inject(review: Review) -> Result<Vec<Change>, String> {
        Self::with(|plugin, _| plugin.inject(&review))
    }
}

impl<C: Component<Plugin: Size>> size::Guest for Guest<C> {
    fn size(review: Review, usage: Vec<History>, bounds: Bounds) -> Result<Vec<Sizing>, String> {
        Self::with(|plugin, _| plugin.size(&review, &usage, &bounds))
    }
}

impl<C: Component<Plugin: Validate>> validate::Guest for Guest<C> {
    fn validate(review: Review) -> Verdict {
        Self::with(|plugin, _| plugin.validate(&review))
    }
}

impl<C: Component<Plugin: Mutate>> mutate::Guest for Guest<C> {
    fn mutate(review: ObjectReview) -> Result<Option<Patch>, String> {
        Self::with(|plugin, _| plugin.mutate(&review))
    }
}

impl<C: Component<Plugin: ValidateObject>> validate_object::Guest for Guest<C> {
    fn validate_object(review: ObjectReview) -> validate_object::Verdict {
        match Self::with(|plugin, _| plugin.validate_object(&review)) {
            Verdict::Allow => validate_object::Verdict::Allow,
            Verdict::Warn(warning) => validate_object::Verdict::Warn(warning),
            Verdict::Refuse(reason) => validate_object::Verdict::Refuse(reason),
        }
    }
}

impl<C: Component<Plugin: Choose>> choose::Guest for Guest<C> {
    fn choose(
        context: Context,
        question: Question,
        task_json: String,
        offers: Vec<Offer>,
    ) -> Result<Vec<u32>, Refusal> {
        let task = serde_json::from_str(&task_json).expect("the host sends valid JSON");
        Self::with(|plugin, _| plugin.choose(&context, question, &task, &offers))
    }
}

impl<C: Component<Plugin: Order>> order::Guest for Guest<C> {
    fn order(
        context: Context,
        tenant: String,
        waiting: Vec<Group>,
        balances: Vec<Balance>,
    ) -> Vec<u32> {
        Self::with(|plugin, _| plugin.order(&context, &tenant, &waiting, &balances))
    }
}

impl<C: Component> nodes::Guest for Guest<C> {
    fn update(removed: Vec<u32>, shapes: Vec<nodes::Shape>, loads: Vec<nodes::Load>) {
        Self::with(|_, nodes| nodes.update(removed, shapes, loads));
    }
}

impl<C: Component<Plugin: Place>> place::Guest for Guest<C> {
    fn place(context: Context, pod: Pod, candidates: Vec<u32>, what_if: WhatIf) -> place::Ranking {
        let (pod, what_if) = (pod.into(), records::WhatIf::from(what_if));
        Self::with(|plugin, nodes| {
            let residents = !what_if.added.is_empty() && plugin.needs().residents;
            nodes.assuming(&what_if, residents, |nodes| {
                crate::place::rank(plugin, &context, &pod, nodes, &candidates)
            })
        })
    }
}

impl<C: Component<Plugin: PlaceGroup>> place_group::Guest for Guest<C> {
    fn place_group(
        context: Context,
        members: Vec<place_group::Member>,
        placed: Vec<Assignment>,
        what_if: WhatIf,
    ) -> Result<Vec<u32>, Refusal> {
        let (members, placed) = (convert_all(members), convert_all(placed));
        Self::with(|plugin, nodes| {
            nodes.assuming(&what_if.into(), plugin.needs().residents, |nodes| {
                plugin.place_group(&context, &members, &placed, nodes)
            })
        })
    }
}

impl<C: Component<Plugin: RankDevices>> rank_devices::Guest for Guest<C> {
    fn rank_devices(
        context: Context,
        pod: Pod,
        node: u32,
        devices: Vec<Device>,
        requests: Vec<DeviceRequest>,
    ) -> Vec<f64> {
        let offer = DeviceOffer { devices, requests };
        Self::with(|plugin, nodes| match nodes.get(node) {
            Some(node) => plugin.rank_devices(&context, &pod.into(), node, &offer),
            None => vec![0.0; offer.devices.len()],
        })
    }
}

impl<C: Component<Plugin: Observe>> observe::Guest for Guest<C> {
    fn observe(context: Context, event: observe::Event) {
        Self::with(|plugin, nodes| plugin.observe(&context, &event.into(), nodes));
    }
}

impl<C: Component<Plugin: Predict>> predict::Guest for Guest<C> {
    fn predict(context: Context, workload: WaitingWorkload) -> Option<u64> {
        Self::with(|plugin, _| plugin.predict(&context, &workload.into()))
    }
}

impl<C: Component<Plugin: OrderQueue>> order_queue::Guest for Guest<C> {
    fn delay(context: Context, workload: WaitingWorkload, max_delay_ms: u64) -> u64 {
        Self::with(|plugin, nodes| plugin.delay(&context, &workload.into(), max_delay_ms, nodes))
    }
}

impl<C: Component<Plugin: VictimCost>> victim_cost::Guest for Guest<C> {
    fn victim_cost(context: Context, pod: Pod, victims: Vec<victim_cost::Victim>) -> Vec<u64> {
        let waiting = pod.into();
        Self::with(|plugin, nodes| {
            victims
                .into_iter()
                .map(|each| plugin.cost(&context, &waiting, &each.into(), nodes))
                .collect()
        })
    }
}

impl<C: Component<Plugin: Facts>> facts::Guest for Guest<C> {
    fn refresh(changed: Vec<Fact>) {
        Self::with(|plugin, _| changed.into_iter().for_each(|fact| plugin.refresh(fact)));
    }
}

impl<C: Component<Plugin: Checkpoint>> checkpoint::Guest for Guest<C> {
    fn save() -> Vec<u8> {
        Self::with(|plugin, _| plugin.save())
    }

    fn restore(saved: Vec<u8>) -> Result<(), String> {
        Self::with(|plugin, _| plugin.restore(&saved))
    }
}
