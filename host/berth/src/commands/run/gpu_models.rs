//! Turns a GPU model as people say it into the values of the nodes' label.

use std::collections::BTreeSet;

use berth_objects::json::given;
use berth_objects::{GPU_MODEL_LABEL, Kind};

use crate::commands::follow::Link;
use crate::output;

/// `a100` names `NVIDIA-A100-SXM4-80GB`, and `a10` does not.
fn names(said: &str, model: &str) -> bool {
    let words = |text: &str| {
        Vec::from_iter(
            text.split(['-', '_', ' ']).filter(|own| !own.is_empty()).map(str::to_lowercase),
        )
    };
    words(said).iter().all(|word| words(model).contains(word))
}

/// What no node has stays as it was said, since such a node may yet be added.
pub(super) fn resolve(said: &[String], link: &Link) -> Vec<String> {
    if said.is_empty() {
        return Vec::new();
    }
    let nodes = link.connect().ok().and_then(|client| client.list(Kind::Node, None).ok());
    let Some(nodes) = nodes else {
        output::warn(format_args!(
            "the nodes cannot be listed, so --gpu-model must be their {GPU_MODEL_LABEL} exactly"
        ));
        return said.to_vec();
    };
    let known = BTreeSet::from_iter(
        nodes.iter().filter_map(|own| given(&own["metadata"]["labels"][GPU_MODEL_LABEL])),
    );
    let mut all = BTreeSet::new();
    for model in said {
        let is_exact = known.contains(model);
        let meant = Vec::from_iter(
            known.iter().filter(|each| if is_exact { *each == model } else { names(model, each) }),
        );
        if meant.is_empty() {
            let known = Vec::from_iter(known.iter().map(String::as_str)).join(", ");
            let others = if known.is_empty() {
                format!("none has the label {GPU_MODEL_LABEL}")
            } else {
                format!("the nodes have [{known}]")
            };
            output::warn(format_args!("no node has the GPU model {model} now; {others}"));
            all.insert(model.clone());
        }
        all.extend(meant.into_iter().cloned());
    }
    all.into_iter().collect()
}
