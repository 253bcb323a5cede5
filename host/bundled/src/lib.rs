//! The plugins inside the berth binary, built from `plugins/`.

/// Each plugin's name and component, by name.
pub static PLUGINS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/plugins.rs"));

/// The contract, the SDK, the starter and the workspace's manifest, each by its path.
pub static SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

/// The core module that gives a Go plugin the first version of WASI, and the WIT of its imports.
pub static GO_WASI: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/go_wasi.wasm"));
pub static GO_WASI_WIT: &str = include_str!("../go/wasi.wit");

pub fn component(name: &str) -> Option<&'static [u8]> {
    PLUGINS.iter().find(|(known, _)| *known == name).map(|(_, component)| *component)
}

pub fn names() -> Vec<&'static str> {
    PLUGINS.iter().map(|(name, _)| *name).collect()
}

/// The hooks that a plugin exports, known without compiling it. A test keeps this true.
pub fn hooks(name: &str) -> Option<&'static [&'static str]> {
    Some(match name {
        "env" | "route" | "sidecar" => &["inject"],
        "fields" | "mirror" => &["mutate"],
        "peak" | "resources" | "rightsize" => &["size"],
        "guardrails" => &["validate"],
        "cel" => &["mutate", "validate-object", "place"],
        "accelerator" | "cluster" => &["choose"],
        "dpf" => &["order"],
        "data-locality" | "load-aware" | "maintenance" => &["place"],
        "binpack" | "spread" => &["place", "rank-devices"],
        "defrag" => &["place", "rank-devices", "observe"],
        "topology" => &["place-group"],
        "short-first" => &["predict", "order-queue"],
        "lost-work" => &["victim-cost"],
        _ => return None,
    })
}
