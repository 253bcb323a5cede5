//! Devices that two pods could be given at once, and what shares of GPUs need.

use berth_engine::Engine;
use berth_objects::devices::{API_VERSION, DeviceKind};
use berth_objects::{is_doubly_managed, live_node};
use berth_policy_kinds::health::Finding;

use super::{Installation, list_if_served};
use crate::api::{Api, ApiError, path};

pub(super) async fn check(api: &Api) -> Result<Vec<Finding>, ApiError> {
    let mut found = Vec::from_iter(doubly_managed_nodes(api).await?);
    found.extend(clashes(api).await?);
    if found.is_empty() {
        found.push(Finding::ok("devices", "none is given out twice"));
    }
    Ok(found)
}

pub(super) async fn check_holder_template(
    api: &Api,
    own: &Installation,
) -> Result<Vec<Finding>, ApiError> {
    let name = format!("{}-gpu-holder", own.scheduler_name);
    if !own.shares_gpus {
        return Ok(Vec::new());
    }
    match api.get(&format!("{}/{name}", path("v1", &own.namespace, "podtemplates"))).await {
        Err(error) if error.code() == Some(404) => {
            let message = format!(
                "the PodTemplate {name} is missing, so no GPU of a device plugin or a driver can be shared"
            );
            Ok(vec![Finding::warning("devices", message, "upgrade the chart, which has it")])
        }
        found => found.map(|_| Vec::new()),
    }
}

async fn doubly_managed_nodes(api: &Api) -> Result<Option<Finding>, ApiError> {
    let all = list_if_served(api, "v1", "nodes").await?;
    let nodes = all.iter().filter_map(|object| live_node(object).ok()).map(|(node, _)| node);
    let both = nodes.filter(is_doubly_managed);
    let details = Vec::from_iter(both.map(|node| node.name));
    let message = "some nodes have both berth.dev/managed-gpus and a device plugin, which can give out the same GPU";
    let mend = "remove the label from them, or the device plugin";
    Ok((!details.is_empty())
        .then(|| Finding { details, ..Finding::problem("devices", message, mend) }))
}

async fn clashes(api: &Api) -> Result<Option<Finding>, ApiError> {
    let mut engine = Engine::default();
    for kind in [DeviceKind::Slice, DeviceKind::Claim] {
        let objects = list_if_served(api, API_VERSION, kind.names().1).await?;
        engine.change_devices(objects.iter().filter_map(|object| kind.parse(object).ok()));
    }
    let devices = engine.inventory().devices();
    let details = Vec::from_iter(devices.claims.iter().filter_map(|(key, claim)| {
        let grant = devices.first_clash(key, claim.allocation.as_ref()?)?;
        Some(format!("{key} has {}", grant.device_name()))
    }));
    let message = "some resourceclaims have the same device";
    let mend = "delete one pod of each pair, and give each scheduler its own nodes";
    Ok((!details.is_empty())
        .then(|| Finding { details, ..Finding::problem("devices", message, mend) }))
}
