//! One running copy of a plugin. Every entry into the guest goes through [`Metered::call`].

use std::sync::Arc;
use std::time::Instant;

use wasmtime::Store;

use crate::contract::admission::{Bounds, Change, History, Review, Sizing, Verdict};
use crate::contract::advice::{Advice, AdviceCall};
use crate::contract::devices::DeviceOffer;
use crate::contract::lifecycle::{Description, Fact, Needs};
use crate::contract::objects::{ObjectReview, Patch};
use crate::contract::placement::{Event, Member, NodesUpdate, Ranking};
use crate::contract::queue::{Balance, Group, Offer, Question};
use crate::contract::types::{Assignment, Context, NodeId, Pod, Refusal, WhatIf};
use crate::failure::backtrace;
use crate::limits::Allowance;
use crate::sandbox::TICK;
use crate::versions::Guest;
use crate::wasi::World;
use crate::{Cost, Failure, Limits, Plugin, printable};

const MAX_WANTED_LABELS: usize = 256;
const MAX_SAVED_BYTES: usize = 128 << 10;

/// For calls that belong to no decision.
const TIMELESS: Context = Context { time: 0, seed: 0 };

pub struct Instance {
    metered: Metered,
    guest: Box<dyn Guest>,
    needs: Needs,
}

struct Metered {
    plugin: Arc<Plugin>,
    store: Store<World>,
    limits: Limits,
}

fn mistyped(error: wasmtime::Error) -> Failure {
    Failure::bad_answer(format!("its exports differ from the contract: {error:#}"))
}

impl Metered {
    fn start(plugin: &Arc<Plugin>, limits: &Limits) -> Result<(Self, Box<dyn Guest>), Failure> {
        let world = World {
            time_ms: 0,
            random: fastrand::Rng::with_seed(0),
            output: Default::default(),
            allowance: Allowance::new(limits),
        };
        let mut store = Store::new(plugin.linked.engine(), world);
        store.limiter(|world| &mut world.allowance);
        store.set_hostcall_fuel(limits.answer_bytes);
        store.set_max_component_handles(Limits::HANDLES);
        let mut metered = Self { plugin: plugin.clone(), store, limits: limits.clone() };

        let instance =
            metered.call("instantiate", TIMELESS, 0, |store| plugin.linked.instantiate(store))?;
        let guest = plugin.exports.load(&mut metered.store, &instance).map_err(mistyped)?;
        Ok((metered, guest))
    }

    fn call<R>(
        &mut self,
        name: &'static str,
        context: Context,
        nodes: usize,
        call: impl FnOnce(&mut Store<World>) -> wasmtime::Result<R>,
    ) -> Result<R, Failure> {
        let Self { plugin, store, limits } = self;
        store.data_mut().time_ms = context.time;
        store.data_mut().random.seed(context.seed);
        store.set_epoch_deadline((limits.timeout.as_millis() / TICK.as_millis()) as u64 + 1);
        let fuel = limits.fuel.saturating_add(limits.fuel_per_node.saturating_mul(nodes as u64));
        let measuring = plugin.costs.get().map(|costs| (costs, Instant::now()));
        let result = store.set_fuel(fuel).and_then(|()| call(store));
        if let Some((costs, began)) = measuring {
            let (time, used) = (began.elapsed(), fuel - store.get_fuel().unwrap_or(0));
            costs.lock().push(Cost {
                call: name,
                time,
                fuel: used,
                fuel_limit: fuel,
                memory_bytes: store.data().allowance.memory_bytes,
            });
        }
        let output = store.data_mut().output.take();
        let shown = output.clone() + &result.as_ref().err().map(backtrace).unwrap_or_default();
        if !shown.is_empty() {
            plugin.log.lock().emit(plugin.sha256(), &shown, result.is_err());
        }
        result.map_err(|error| Failure::from_trap(error, &output))
    }
}

impl Instance {
    /// Instantiates the plugin and gives it its settings, a JSON object.
    pub fn new(plugin: &Arc<Plugin>, settings: &str, limits: &Limits) -> Result<Self, Failure> {
        let (mut metered, guest) = Metered::start(plugin, limits)?;
        let needs =
            metered.call("configure", TIMELESS, 0, |store| guest.configure(store, settings))?;
        let needs = needs.map_err(|problem| Failure::Settings(printable(&problem)))?;
        if needs.node_labels.len() > MAX_WANTED_LABELS {
            return Err(Failure::bad_answer(format!(
                "it wants over {MAX_WANTED_LABELS} node labels"
            )));
        }
        Ok(Self { metered, guest, needs })
    }

    pub fn needs(&self) -> &Needs {
        &self.needs
    }

    pub fn memory_bytes(&self) -> usize {
        self.metered.store.data().allowance.memory_bytes
    }

    /// On an instance of its own, which needs no settings.
    pub fn describe(plugin: &Arc<Plugin>, limits: &Limits) -> Result<Description, Failure> {
        let (mut metered, guest) = Metered::start(plugin, limits)?;
        metered.call("describe", TIMELESS, 0, |store| guest.describe(store))
    }

    /// Like the next two, it does nothing for a plugin that does not export it.
    pub fn refresh(&mut self, changed: Vec<Fact>) -> Result<(), Failure> {
        if changed.is_empty() || !self.metered.plugin.has_interface("facts") {
            return Ok(());
        }
        let readings = changed.iter().map(|fact| fact.readings.len()).sum();
        self.metered.call("refresh", TIMELESS, readings, |store| self.guest.refresh(store, changed))
    }

    pub fn save(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        if !self.metered.plugin.has_interface("checkpoint") {
            return Ok(None);
        }
        match self.metered.call("save", TIMELESS, 0, |store| self.guest.save(store))? {
            saved if saved.len() <= MAX_SAVED_BYTES => Ok(Some(saved)),
            _ => Err(Failure::bad_answer(format!("it saves over {} KiB", MAX_SAVED_BYTES >> 10))),
        }
    }

    pub fn restore(&mut self, saved: &[u8]) -> Result<Result<(), String>, Failure> {
        if !self.metered.plugin.has_interface("checkpoint") {
            return Ok(Ok(()));
        }
        self.metered.call("restore", TIMELESS, 0, |store| self.guest.restore(store, saved))
    }

    pub fn inject(&mut self, review: Review) -> Result<Result<Vec<Change>, String>, Failure> {
        self.metered.call("inject", review.context, 0, |store| self.guest.inject(store, review))
    }

    pub fn size(
        &mut self,
        review: Review,
        usage: Vec<History>,
        bounds: Bounds,
    ) -> Result<Result<Vec<Sizing>, String>, Failure> {
        self.metered
            .call("size", review.context, 0, |store| self.guest.size(store, review, usage, bounds))
    }

    pub fn validate(&mut self, review: Review) -> Result<Verdict, Failure> {
        self.metered.call("validate", review.context, 0, |store| self.guest.validate(store, review))
    }

    pub fn mutate(
        &mut self,
        review: ObjectReview,
    ) -> Result<Result<Option<Patch>, String>, Failure> {
        self.metered.call("mutate", review.context, 0, |store| self.guest.mutate(store, review))
    }

    pub fn validate_object(&mut self, review: ObjectReview) -> Result<Verdict, Failure> {
        self.metered.call("validate-object", review.context, 0, |store| {
            self.guest.validate_object(store, review)
        })
    }

    pub fn choose(
        &mut self,
        context: Context,
        question: Question,
        task_json: &str,
        offers: Vec<Offer>,
    ) -> Result<Result<Vec<u32>, Refusal>, Failure> {
        self.metered.call("choose", context, offers.len(), |store| {
            self.guest.choose(store, context, question, task_json, offers)
        })
    }

    pub fn order(
        &mut self,
        context: Context,
        tenant: &str,
        waiting: Vec<Group>,
        balances: Vec<Balance>,
    ) -> Result<Vec<u32>, Failure> {
        let items = balances.len() + waiting.iter().map(|each| each.demands.len()).sum::<usize>();
        self.metered.call("order", context, items, |store| {
            self.guest.order(store, context, tenant, waiting, balances)
        })
    }

    pub fn update(&mut self, update: NodesUpdate) -> Result<(), Failure> {
        let nodes = update.removed.len() + update.loads.len();
        self.metered.call("update", TIMELESS, nodes, |store| self.guest.update(store, update))
    }

    pub fn place(
        &mut self,
        context: Context,
        pod: Pod,
        candidates: &[NodeId],
        what_if: WhatIf,
    ) -> Result<Ranking, Failure> {
        let nodes = candidates.len() + what_if.added.len() + what_if.removed.len();
        self.metered.call("place", context, nodes, |store| {
            self.guest.place(store, context, pod, candidates, what_if)
        })
    }

    pub fn place_group(
        &mut self,
        context: Context,
        members: Vec<Member>,
        placed: Vec<Assignment>,
        what_if: WhatIf,
    ) -> Result<Result<Vec<NodeId>, Refusal>, Failure> {
        let candidates = members.iter().map(|each| each.candidates.len()).max().unwrap_or(0);
        let nodes = members.len() + candidates + what_if.added.len() + what_if.removed.len();
        self.metered.call("place-group", context, nodes, |store| {
            self.guest.place_group(store, context, members, placed, what_if)
        })
    }

    pub fn rank_devices(
        &mut self,
        context: Context,
        pod: Pod,
        offer: DeviceOffer,
    ) -> Result<Vec<f64>, Failure> {
        // A device, with its attributes, is about as much to read as a few nodes.
        self.metered.call("rank-devices", context, 4 * offer.devices.len(), |store| {
            self.guest.rank_devices(store, context, pod, offer)
        })
    }

    /// Costs are checked to be one for each victim.
    pub fn advise(&mut self, context: Context, call: AdviceCall) -> Result<Advice, Failure> {
        let (name, victims) = match &call {
            AdviceCall::Predict(_) => ("predict", 0),
            AdviceCall::OrderQueue { .. } => ("order-queue", 0),
            AdviceCall::VictimCost { victims, .. } => ("victim-cost", victims.len()),
        };
        match self
            .metered
            .call(name, context, victims, |store| self.guest.advise(store, context, call))?
        {
            Advice::Costs(costs) if costs.len() != victims => {
                Err(Failure::bad_answer(format!("{} costs for {victims} victims", costs.len())))
            }
            advice => Ok(advice),
        }
    }

    pub fn observe(&mut self, context: Context, event: Event) -> Result<(), Failure> {
        self.metered.call("observe", context, 0, |store| self.guest.observe(store, context, event))
    }
}
