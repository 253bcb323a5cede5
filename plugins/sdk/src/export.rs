/// Makes a type the component's plugin, with the hooks named after the colon.
///
/// The hooks are `Inject`, `Mutate`, `Size`, `Validate`, `ValidateObject`, `Choose`, `Order`,
/// `Place`, `PlaceGroup`, `RankDevices`, `Observe`, `Predict`, `OrderQueue` and `VictimCost`, beside
/// which `Facts` and `Checkpoint` may stand.
///
/// The plugin's name, version and summary come from its `Cargo.toml`. Outside
/// WebAssembly this expands to nothing, so tests run natively.
#[macro_export]
macro_rules! export {
    ($plugin:ty: $($hook:ident),+ $(,)?) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            ::std::thread_local! {
                static STATE: $crate::guest::Slot<$plugin> = ::std::default::Default::default();
            }

            struct Exported;

            impl $crate::guest::Component for Exported {
                type Plugin = $plugin;
                const NAME: &str = env!("CARGO_PKG_NAME");
                const VERSION: &str = env!("CARGO_PKG_VERSION");
                const SUMMARY: &str = env!("CARGO_PKG_DESCRIPTION");

                fn slot() -> &'static ::std::thread::LocalKey<$crate::guest::Slot<$plugin>> {
                    &STATE
                }
            }

            type Guest = $crate::guest::Guest<Exported>;
            $crate::__export_hook!(Guest, Lifecycle);
            $($crate::__export_hook!(Guest, $hook);)+
            $crate::__export_nodes!(Guest, $($hook)+);
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __export_hook {
    ($guest:ident, Lifecycle) => {
        $crate::__export_hook!($guest, lifecycle::export_lifecycle);
    };
    ($guest:ident, Inject) => {
        $crate::__export_hook!($guest, inject::export_inject);
    };
    ($guest:ident, Size) => {
        $crate::__export_hook!($guest, size::export_size);
    };
    ($guest:ident, Validate) => {
        $crate::__export_hook!($guest, validate::export_validate);
    };
    ($guest:ident, Mutate) => {
        $crate::__export_hook!($guest, mutate::export_mutate);
    };
    ($guest:ident, ValidateObject) => {
        $crate::__export_hook!($guest, validate_object::export_validate_object);
    };
    ($guest:ident, Choose) => {
        $crate::__export_hook!($guest, choose::export_choose);
    };
    ($guest:ident, Order) => {
        $crate::__export_hook!($guest, order::export_order);
    };
    ($guest:ident, Place) => {
        $crate::__export_hook!($guest, place::export_place);
    };
    ($guest:ident, PlaceGroup) => {
        $crate::__export_hook!($guest, place_group::export_place_group);
    };
    ($guest:ident, RankDevices) => {
        $crate::__export_hook!($guest, rank_devices::export_rank_devices);
    };
    ($guest:ident, Observe) => {
        $crate::__export_hook!($guest, observe::export_observe);
    };
    ($guest:ident, Predict) => {
        $crate::__export_hook!($guest, predict::export_predict);
    };
    ($guest:ident, OrderQueue) => {
        $crate::__export_hook!($guest, order_queue::export_order_queue);
    };
    ($guest:ident, VictimCost) => {
        $crate::__export_hook!($guest, victim_cost::export_victim_cost);
    };
    ($guest:ident, Facts) => {
        $crate::__export_hook!($guest, facts::export_facts);
    };
    ($guest:ident, Checkpoint) => {
        $crate::__export_hook!($guest, checkpoint::export_checkpoint);
    };
    ($guest:ident, $hook:ident::$export:ident) => {
        const _: () = {
    $crate::bindings::$hook::$export!($guest with_types_in $crate::bindings::$hook);
        };
    };
}

/// Exports the copy of the nodes once, if any hook reads it.
#[doc(hidden)]
#[macro_export]
macro_rules! __export_nodes {
    ($guest:ident,) => {};
    ($guest:ident, Place $($rest:ident)*) => { $crate::__export_hook!($guest, nodes::export_nodes); };
    ($guest:ident, PlaceGroup $($rest:ident)*) => { $crate::__export_nodes!($guest, Place); };
    ($guest:ident, RankDevices $($rest:ident)*) => { $crate::__export_nodes!($guest, Place); };
    ($guest:ident, Observe $($rest:ident)*) => { $crate::__export_nodes!($guest, Place); };
    ($guest:ident, Predict $($rest:ident)*) => { $crate::__export_nodes!($guest, Place); };
    ($guest:ident, OrderQueue $($rest:ident)*) => { $crate::__export_nodes!($guest, Place); };
    ($guest:ident, VictimCost $($rest:ident)*) => { $crate::__export_nodes!($guest, Place); };
    ($guest:ident, $other:ident $($rest:ident)*) => { $crate::__export_nodes!($guest, $($rest)*); };
}
