//! Generated bindings, one world for each hook, so that a plugin exports only what it implements.
#![allow(missing_docs, reason = "generated code")]

mod shared {
    wit_bindgen::generate!({
        path: "../../wit/1.1.0",
        world: "shared-types",
        generate_unused_types: true,
        additional_derives: [PartialEq],
    });
}
pub use shared::berth::plugin::{admission, objects, types};

macro_rules! hook {
    ($hook:ident, $world:tt, $module:tt, $export:tt $(, $shared:tt => $name:ident)*) => {
        pub mod $hook {
            wit_bindgen::generate!({
                path: "../../wit/1.1.0",
                inline: $world,
                pub_export_macro: true,
                export_macro_name: $export,
                default_bindings_module: $module,
                additional_derives: [PartialEq],
                with: { $($shared: crate::bindings::$name),* },
                generate_all,
            });
            pub use exports::berth::plugin::$hook::*;
        }
    };
}

hook!(
    lifecycle,
    "package berth:sdk; world lifecycle-hook { export berth:plugin/lifecycle@1.1.0; }",
    "berth_sdk::bindings::lifecycle",
    "export_lifecycle"
);

hook!(
    inject,
    "package berth:sdk; world inject-hook { export berth:plugin/inject@1.1.0; }",
    "berth_sdk::bindings::inject",
    "export_inject",
    "berth:plugin/types@1.1.0" => types,
    "berth:plugin/admission@1.1.0" => admission
);

hook!(
    size,
    "package berth:sdk; world size-hook { export berth:plugin/size@1.1.0; }",
    "berth_sdk::bindings::size",
    "export_size",
    "berth:plugin/types@1.1.0" => types,
    "berth:plugin/admission@1.1.0" => admission
);

hook!(
    validate,
    "package berth:sdk; world validate-hook { export berth:plugin/validate@1.1.0; }",
    "berth_sdk::bindings::validate",
    "export_validate",
    "berth:plugin/types@1.1.0" => types,
    "berth:plugin/admission@1.1.0" => admission
);

hook!(
    mutate,
    "package berth:sdk; world mutate-hook { export berth:plugin/mutate@1.1.0; }",
    "berth_sdk::bindings::mutate",
    "export_mutate",
    "berth:plugin/types@1.1.0" => types,
    "berth:plugin/admission@1.1.0" => admission,
    "berth:plugin/objects@1.1.0" => objects
);

hook!(
    validate_object,
    "package berth:sdk; world validate-object-hook { export berth:plugin/validate-object@1.1.0; }",
    "berth_sdk::bindings::validate_object",
    "export_validate_object",
    "berth:plugin/types@1.1.0" => types,
    "berth:plugin/admission@1.1.0" => admission,
    "berth:plugin/objects@1.1.0" => objects
);

hook!(
    nodes,
    "package berth:sdk; world nodes-hook { export berth:plugin/nodes@1.1.0; }",
    "berth_sdk::bindings::nodes",
    "export_nodes",
    "berth:plugin/types@1.1.0" => types
);

hook!(
    place,
    "package berth:sdk; world place-hook { export berth:plugin/place@1.1.0; }",
    "berth_sdk::bindings::place",
    "export_place",
    "berth:plugin/types@1.1.0" => types
);

hook!(
    observe,
    "package berth:sdk; world observe-hook { export berth:plugin/observe@1.1.0; }",
    "berth_sdk::bindings::observe",
    "export_observe",
    "berth:plugin/types@1.1.0" => types
);

hook!(
    place_group,
    "package berth:sdk; world place-group-hook { export berth:plugin/place-group@1.1.0; }",
    "berth_sdk::bindings::place_group",
    "export_place_group",
    "berth:plugin/types@1.1.0" => types
);

hook!(
    rank_devices,
    "package berth:sdk; world rank-devices-hook { export berth:plugin/rank-devices@1.1.0; }",
    "berth_sdk::bindings::rank_devices",
    "export_rank_devices",
    "berth:plugin/types@1.1.0" => types
);

hook!(
    facts,
    "package berth:sdk; world facts-hook { export berth:plugin/facts@1.1.0; }",
    "berth_sdk::bindings::facts",
    "export_facts",
    "berth:plugin/types@1.1.0" => types
);

hook!(
    checkpoint,
    "package berth:sdk; world checkpoint-hook { export berth:plugin/checkpoint@1.1.0; }",
    "berth_sdk::bindings::checkpoint",
    "export_checkpoint"
);

hook!(
    choose,
    "package berth:sdk; world choose-hook { export berth:plugin/choose@1.1.0; }",
    "berth_sdk::bindings::choose",
    "export_choose",
    "berth:plugin/types@1.1.0" => types
);

hook!(
    order,
    "package berth:sdk; world order-hook { export berth:plugin/order@1.1.0; }",
    "berth_sdk::bindings::order",
    "export_order",
    "berth:plugin/types@1.1.0" => types
);

hook!(
    predict,
    "package berth:sdk; world predict-hook { export berth:plugin/predict@1.1.0; }",
    "berth_sdk::bindings::predict",
    "export_predict",
    "berth:plugin/types@1.1.0" => types
);

hook!(
    order_queue,
    "package berth:sdk; world order-queue-hook { export berth:plugin/order-queue@1.1.0; }",
    "berth_sdk::bindings::order_queue",
    "export_order_queue",
    "berth:plugin/types@1.1.0" => types
);

hook!(
    victim_cost,
    "package berth:sdk; world victim-cost-hook { export berth:plugin/victim-cost@1.1.0; }",
    "berth_sdk::bindings::victim_cost",
    "export_victim_cost",
    "berth:plugin/types@1.1.0" => types
);
