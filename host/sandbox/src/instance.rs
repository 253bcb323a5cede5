//! One running copy of a plugin. Every entry into the guest goes through [`Metered::call`].

use std::sync::Arc;
use std::time::Instant;

use wasmtime::Store;

use crate::failure::backtrace;
use crate::limits::Allowance;
use crate::sandbox::TICK;
use crate::wasi::World;
use crate::wit::admission::Review;
use crate::wit::types::{Assignment, Context, Pod, Refusal, WhatIf};
use crate::wit::{
    checkpoint, choose, facts, inject, lifecycle, nodes, observe, order, place, place_group, size,
    validate,
};
use crate::{Cost, Failure, Limits, Plugin, printable};

const MAX_WANTED_LABELS: usize = 256;
const MAX_SAVED_BYTES: usize = 128 << 10;

/// For calls that belong to no decision.
const TIMELESS: Context = Context { time: 0, seed: 0 };

pub struct Instance {
    metered: Metered,
    needs: lifecycle::Needs,
    facts: Option<facts::Guest>,
    checkpoint: Option<checkpoint::Guest>,
    inject: Option<inject::Guest>,
    size: Option<size::Guest>,
    validate: Option<validate::Guest>,
    choose: Option<choose::Guest>,
    order: Option<order::Guest>,
    nodes: Option<nodes::Guest>,
    place: Option<place::Guest>,
    place_group: Option<place_group::Guest>,
    observe: Option<observe::Guest>,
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
    fn start(
        plugin: &Arc<Plugin>,
        limits: &Limits,
    ) -> Result<(Self, wasmtime::component::Instance, lifecycle::Guest), Failure> {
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
        let lifecycle =
            plugin.exports.lifecycle.load(&mut metered.store, &instance).map_err(mistyped)?;
        Ok((metered, instance, lifecycle))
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

fn exported<G>(guest: &Option<G>) -> wasmtime::Result<&G> {
    guest.as_ref().ok_or_else(|| wasmtime::format_err!("the plugin does not export this hook"))
}

impl Instance {
    /// Instantiates the plugin and gives it its settings, a JSON object.
    pub fn new(plugin: &Arc<Plugin>, settings: &str, limits: &Limits) -> Result<Self, Failure> {
        let (mut metered, instance, lifecycle) = Metered::start(plugin, limits)?;
        let exports = &plugin.exports;
        macro_rules! load {
            ($interface:ident) => {
                (exports.$interface.as_ref().map(|found| found.load(&mut metered.store, &instance)))
                    .transpose()
                    .map_err(mistyped)?
            };
        }
        let needs = metered
            .call("configure", TIMELESS, 0, |store| lifecycle.call_configure(store, settings))?;
        let needs = needs.map_err(|problem| Failure::Settings(printable(&problem)))?;
        if needs.node_labels.len() > MAX_WANTED_LABELS {
            return Err(Failure::bad_answer(format!(
                "it wants over {MAX_WANTED_LABELS} node labels"
            )));
        }
        Ok(Self {
            facts: load!(facts),
            checkpoint: load!(checkpoint),
            inject: load!(inject),
            size: load!(size),
            validate: load!(validate),
            choose: load!(choose),
            order: load!(order),
            nodes: load!(nodes),
            place: load!(place),
            place_group: load!(place_group),
            observe: load!(observe),
            needs,
            metered,
        })
    }

    pub fn needs(&self) -> &lifecycle::Needs {
        &self.needs
    }

    /// On an instance of its own, which needs no settings.
    pub fn describe(
        plugin: &Arc<Plugin>,
        limits: &Limits,
    ) -> Result<lifecycle::Description, Failure> {
        let (mut metered, _, lifecycle) = Metered::start(plugin, limits)?;
        metered.call("describe", TIMELESS, 0, |store| lifecycle.call_describe(store))
    }

    /// Like the next two, it does nothing for a plugin that does not export it.
    pub fn refresh(&mut self, changed: &[facts::Fact]) -> Result<(), Failure> {
        let Some(guest) = self.facts.as_ref().filter(|_| !changed.is_empty()) else {
            return Ok(());
        };
        let readings = changed.iter().map(|fact| fact.readings.len()).sum();
        self.metered.call("refresh", TIMELESS, readings, |store| guest.call_refresh(store, changed))
    }

    pub fn save(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        let Some(guest) = &self.checkpoint else { return Ok(None) };
        match self.metered.call("save", TIMELESS, 0, |store| guest.call_save(store))? {
            saved if saved.len() <= MAX_SAVED_BYTES => Ok(Some(saved)),
            _ => Err(Failure::bad_answer(format!("it saves over {} KiB", MAX_SAVED_BYTES >> 10))),
        }
    }

    pub fn restore(&mut self, saved: &[u8]) -> Result<Result<(), String>, Failure> {
        let Some(guest) = &self.checkpoint else { return Ok(Ok(())) };
        self.metered.call("restore", TIMELESS, 0, |store| guest.call_restore(store, saved))
    }

    pub fn inject(
        &mut self,
        review: &Review,
    ) -> Result<Result<Vec<inject::Change>, String>, Failure> {
        self.metered.call("inject", review.context, 0, |store| {
            exported(&self.inject)?.call_inject(store, review)
        })
    }

    pub fn size(
        &mut self,
        review: &Review,
        usage: &[size::History],
        bounds: &size::Bounds,
    ) -> Result<Result<Vec<size::Sizing>, String>, Failure> {
        let guest = &self.size;
        self.metered.call("size", review.context, 0, |store| {
            exported(guest)?.call_size(store, review, usage, bounds)
        })
    }

    pub fn validate(&mut self, review: &Review) -> Result<validate::Verdict, Failure> {
        let guest = &self.validate;
        self.metered.call("validate", review.context, 0, |store| {
            exported(guest)?.call_validate(store, review)
        })
    }

    pub fn choose(
        &mut self,
        context: Context,
        question: choose::Question,
        task_json: &str,
        offers: &[choose::Offer],
    ) -> Result<Result<Vec<u32>, Refusal>, Failure> {
        self.metered.call("choose", context, offers.len(), |store| {
            exported(&self.choose)?.call_choose(store, context, question, task_json, offers)
        })
    }

    pub fn order(
        &mut self,
        context: Context,
        tenant: &str,
        waiting: &[order::Group],
        balances: &[order::Balance],
    ) -> Result<Vec<u32>, Failure> {
        let items = balances.len() + waiting.iter().map(|each| each.demands.len()).sum::<usize>();
        self.metered.call("order", context, items, |store| {
            exported(&self.order)?.call_order(store, context, tenant, waiting, balances)
        })
    }

    pub fn update(
        &mut self,
        removed: &[u32],
        shapes: &[nodes::Shape],
        loads: &[nodes::Load],
    ) -> Result<(), Failure> {
        self.metered.call("update", TIMELESS, removed.len() + loads.len(), |store| {
            exported(&self.nodes)?.call_update(store, removed, shapes, loads)
        })
    }

    pub fn place(
        &mut self,
        context: Context,
        pod: &Pod,
        candidates: &[u32],
        what_if: &WhatIf,
    ) -> Result<place::Ranking, Failure> {
        let nodes = candidates.len() + what_if.added.len() + what_if.removed.len();
        self.metered.call("place", context, nodes, |store| {
            exported(&self.place)?.call_place(store, context, pod, candidates, what_if)
        })
    }

    pub fn place_group(
        &mut self,
        context: Context,
        members: &[place_group::Member],
        placed: &[Assignment],
        what_if: &WhatIf,
    ) -> Result<Result<Vec<u32>, Refusal>, Failure> {
        let candidates = members.iter().map(|each| each.candidates.len()).max().unwrap_or(0);
        let nodes = members.len() + candidates + what_if.added.len() + what_if.removed.len();
        self.metered.call("place-group", context, nodes, |store| {
            exported(&self.place_group)?.call_place_group(store, context, members, placed, what_if)
        })
    }

    pub fn observe(&mut self, context: Context, event: &observe::Event) -> Result<(), Failure> {
        self.metered.call("observe", context, 0, |store| {
            exported(&self.observe)?.call_observe(store, context, event)
        })
    }
}
