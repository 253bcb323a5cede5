//! The pods that berth makes for shares, from the chart's PodTemplate.

use berth_engine::{GPU_RESOURCE, GpuSource, stable_hash};
use berth_objects::HOLDER_LABEL;
use berth_objects::devices::API_VERSION as DEVICES_API_VERSION;
use serde_json::{Value, json};

use crate::api::{ApiError, path};
use crate::daemon::Shared;
use crate::daemon::binder::UNDISTURBED;

pub(super) fn holder_name(shared: &Shared, node: &str, slot: u8) -> String {
    format!("{}-gpu-{:016x}-{slot}", shared.config.scheduler_name, stable_hash(0, node))
}

fn template_name(shared: &Shared) -> String {
    format!("{}-gpu-holder", shared.config.scheduler_name)
}

pub(super) async fn read_template(shared: &Shared) -> Result<Value, ApiError> {
    let templates = path("v1", &shared.config.system_namespace, "podtemplates");
    shared.api.get(&format!("{templates}/{}", template_name(shared))).await
}

/// What it owns goes when the chart does.
pub(super) fn as_owner(template: &Value) -> Value {
    let metadata = &template["metadata"];
    json!({"apiVersion": "v1", "kind": "PodTemplate", "name": metadata["name"], "uid": metadata["uid"]})
}

/// Its name follows from its slot, so two leaders or two binds make only one.
pub(super) async fn create_holder(
    shared: &Shared,
    node: &str,
    slot: u8,
    source: &GpuSource,
) -> Result<(), ApiError> {
    let (node_uid, runtime_class) = {
        let state = shared.state.lock();
        (state.nodes.get(node).map(|known| known.uid.clone()), state.gpu_runtime_class(shared))
    };
    let template = read_template(shared).await?;
    let mut pod = template["template"].clone();
    let metadata = &mut pod["metadata"];
    metadata["name"] = holder_name(shared, node, slot).into();
    metadata["labels"][HOLDER_LABEL] = slot.to_string().into();
    // An autoscaler takes a share for a pod that could run anywhere, and would remove its node.
    for (key, value) in UNDISTURBED {
        metadata["annotations"][key] = value.into();
    }
    // `kubectl drain` stops at a pod with no controller.
    metadata["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid, "controller": true}]);
    let spec = &mut pod["spec"];
    spec["schedulerName"] = shared.config.scheduler_name.as_str().into();
    if spec["runtimeClassName"].is_null() {
        spec["runtimeClassName"] = runtime_class.into();
    }
    let on_node =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    spec["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}}});
    ask_for_gpus(shared, &template, spec, source, 1).await?;
    create(shared, "v1", "pods", &pod).await
}

/// All containers get the same GPUs: the kubelet gives an init container's to the one that follows.
pub(super) async fn ask_for_gpus(
    shared: &Shared,
    pod_template: &Value,
    spec: &mut Value,
    source: &GpuSource,
    count: u32,
) -> Result<(), ApiError> {
    let names = || (0..count).map(|number| format!("gpu-{number}"));
    if let GpuSource::DeviceClass(class) = source {
        let template = create_claim_template(shared, pod_template, class).await?;
        spec["resourceClaims"] = names()
            .map(|name| json!({"name": name, "resourceClaimTemplateName": template}))
            .collect();
    }
    for list in ["initContainers", "containers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            let resources = &mut container["resources"];
            match source {
                GpuSource::DevicePlugin => resources["limits"][GPU_RESOURCE] = count.into(),
                GpuSource::DeviceClass(_) => {
                    resources["claims"] = names().map(|name| json!({"name": name})).collect();
                }
            }
        }
    }
    Ok(())
}

/// Returns the name of the template for one device of the class.
async fn create_claim_template(
    shared: &Shared,
    pod_template: &Value,
    class: &str,
) -> Result<String, ApiError> {
    let name = format!("{}-{class}", template_name(shared));
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": class}});
    let template = json!({"metadata": {"name": name, "ownerReferences": [as_owner(pod_template)]}, "spec": {"spec": {"devices": {"requests": [request]}}}});
    create(shared, DEVICES_API_VERSION, "resourceclaimtemplates", &template).await?;
    Ok(name)
}

/// In berth's namespace, unless it is there already.
pub(super) async fn create(
    shared: &Shared,
    api_version: &str,
    plural: &str,
    object: &Value,
) -> Result<(), ApiError> {
    let collection = path(api_version, &shared.config.system_namespace, plural);
    match shared.api.create(&collection, object).await {
        Err(error) if error.code() == Some(409) => Ok(()),
        other => other,
    }
}
