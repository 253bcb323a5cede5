//! Leaves alone what an autoscaler scales on.

use berth_admission::resize::Resizing;
use berth_objects::Metadata;
use berth_objects::json::{items, text};
use serde_json::Value;

use crate::api::{Api, ApiError, path};

/// Those that aim at the pod's workload.
pub(super) struct Autoscalers {
    horizontal: Vec<Value>,
    has_a_vertical_one: bool,
}

impl Autoscalers {
    pub async fn of(api: &Api, pod: &Metadata) -> Result<Self, ApiError> {
        let aims_at_it = |target: &Value| {
            let name = format!("{}/{}", text(&target["kind"]), text(&target["name"]));
            let is_its_owner = pod
                .owner()
                .is_some_and(|owner| target["kind"] == owner.kind && target["name"] == owner.name);
            is_its_owner || name == pod.workload()
        };
        let mut horizontal = api
            .list(&path("autoscaling/v2", pod.namespace(), "horizontalpodautoscalers"), None)
            .await?;
        horizontal.retain(|each| aims_at_it(&each["spec"]["scaleTargetRef"]));
        let vertical = match api
            .list(&path("autoscaling.k8s.io/v1", pod.namespace(), "verticalpodautoscalers"), None)
            .await
        {
            Err(error) if error.code() == Some(404) => Vec::new(),
            listed => listed?,
        };
        let acts = |each: &Value| each["spec"]["updatePolicy"]["updateMode"] != "Off";
        Ok(Self {
            horizontal,
            has_a_vertical_one: vertical
                .iter()
                .any(|each| acts(each) && aims_at_it(&each["spec"]["targetRef"])),
        })
    }

    /// A HorizontalPodAutoscaler compares use with the request, so a new request would move the replicas.
    pub fn scale_on(&self, resizing: &Resizing) -> bool {
        let mut metrics = self.horizontal.iter().flat_map(|each| items(&each["spec"]["metrics"]));
        self.has_a_vertical_one
            || metrics.any(|metric| {
                let of_container = &metric["containerResource"];
                metric["resource"]["name"] == resizing.resource
                    || (of_container["name"] == resizing.resource
                        && of_container["container"] == resizing.container)
            })
    }
}
