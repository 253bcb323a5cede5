//! Tells autoscalers to leave alone the nodes on which room is held, which look idle to them.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::Shared;
use crate::api::path;

const TICK: Duration = Duration::from_secs(1);
const KEYS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

/// A node's annotations, as far as they matter here.
#[derive(Clone, Debug)]
pub(crate) struct Marks {
    /// Those of the keys that berth added, if it has marked the node.
    added: Option<Vec<&'static str>>,
    absent: Vec<&'static str>,
}

/// Lists the keys that this scheduler added, so that it removes no others.
fn own_key(scheduler_name: &str) -> String {
    format!("held.berth.dev/{scheduler_name}")
}

impl Marks {
    pub fn of(node: &Value, scheduler_name: &str) -> Self {
        let annotations = &node["metadata"]["annotations"];
        let listed = annotations[own_key(scheduler_name)].as_str();
        Self {
            added: listed
                .map(|listed| KEYS.into_iter().filter(|key| listed.contains(key)).collect()),
            absent: KEYS.into_iter().filter(|key| annotations[key].is_null()).collect(),
        }
    }

    pub fn patch(&self, is_held: bool, scheduler_name: &str) -> Option<Map<String, Value>> {
        let (keys, value, own) = match (&self.added, is_held) {
            (None, true) => (&self.absent, json!("true"), json!(self.absent.join(","))),
            (Some(added), false) => (added, Value::Null, Value::Null),
            _ => return None,
        };
        Some(
            keys.iter()
                .map(|key| (key.to_string(), value.clone()))
                .chain([(own_key(scheduler_name), own)])
                .collect(),
        )
    }
}

pub(super) async fn mark_nodes(shared: &Shared) {
    loop {
        tokio::time::sleep(TICK).await;
        for (name, annotations) in outdated_marks(shared) {
            let own = format!("{}/{name}", path("v1", "", "nodes"));
            if let Err(error) = shared
                .api
                .patch(&own, "merge", &json!({"metadata": {"annotations": annotations}}))
                .await
            {
                tracing::warn!(
                    node = name,
                    "cannot annotate the node to tell autoscalers whether it is held for a waiting workload: {error}"
                );
            }
        }
    }
}

/// The annotations to change, by node.
fn outdated_marks(shared: &Shared) -> Vec<(String, Map<String, Value>)> {
    let state = shared.state.lock();
    if state.acting_term().is_none() {
        return Vec::new();
    }
    let mut reserved = state.scheduler.engine().reserved_nodes();
    let for_tenants =
        state.scheduler.engine().bookings().iter().filter(|each| each.tenant.is_some());
    reserved.extend(for_tenants.flat_map(|each| &each.nodes).map(String::as_str));
    let patches = state.nodes.iter().filter_map(|(name, known)| {
        let patch = known.marks.patch(reserved.contains(&**name), &shared.config.scheduler_name)?;
        Some((name.clone(), patch))
    });
    patches.collect()
}
