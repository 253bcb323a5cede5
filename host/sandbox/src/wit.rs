//! The contract's types, generated from `wit/`.

wasmtime::component::bindgen!({ path: "../../wit", world: "everything" });

pub use berth::plugin::{admission, types};
pub use exports::berth::plugin::{
    checkpoint, choose, facts, inject, lifecycle, nodes, observe, order, place, place_group, size,
    validate,
};
