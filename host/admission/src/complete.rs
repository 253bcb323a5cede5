//! What berth adds by itself, so that a pod that was acceptable stays so, and finds its GPUs.

use berth_objects::{GPU_INDICES_ANNOTATION, GPUS_ANNOTATION, NamespaceLimits, PodView, Qos};
use serde_json::{Value, json};

use crate::bounds::{FALLBACKS, Size, amount};
use crate::json::{Problem, container, list_at};
use crate::size::{differences, write};
use crate::{Admission, Admitted, Cluster, HookStep};

/// What NVIDIA's container runtime takes to mean none.
const NO_GPUS: [&str; 3] = ["", "none", "void"];

pub(crate) fn take_step(
    admitted: &mut Admitted,
    hook: &str,
    edit: impl FnOnce(&mut Value, &PodView, &mut HookStep) -> Result<(), Problem>,
) {
    let mut step = HookStep::by_berth(hook);
    let mut pod = admitted.object.clone();
    match edit(&mut pod, &admitted.view, &mut step).and_then(|()| admitted.view_of(&pod)) {
        Ok(view) => (admitted.object, admitted.view) = (pod, view),
        Err(problem) => (step.changes, step.warning) = (Vec::new(), Some(problem)),
    }
    admitted.steps.extend(
        (!step.changes.is_empty() || step.warning.is_some() || step.refusal.is_some())
            .then_some(step),
    );
}

/// Fits the containers that are not among the pod's `own` to the namespace's rules. Only the
/// `last` call makes up amounts that nobody gave.
pub(crate) fn sidecars(
    admission: &Admission,
    admitted: &mut Admitted,
    own: &[String],
    qos: Qos,
    last: bool,
) {
    if admitted.view.containers().count() == own.len() {
        return;
    }
    let limits =
        admission.surroundings.namespace(admitted.view.metadata.namespace()).limits.clone();
    take_step(admitted, "size", |pod, view, step| {
        let (originals, added): (Vec<_>, Vec<_>) =
            view.containers().map(|(_, each)| each).partition(|each| own.contains(&each.name));
        let shared = view.spec.resources.effective_requests();
        let mut after = view.clone();
        for (resource, fallback) in
            FALLBACKS.into_iter().filter(|(name, _)| !shared.contains_key(*name))
        {
            // A quota whose demands the pod itself does not meet has a scope that leaves it out.
            let all_have = |part: fn(Size) -> Option<u64>| {
                originals.iter().all(|each| part(Size::of(&each.resources, resource)).is_some())
            };
            let has_ratio = limits.container.max_ratio.contains_key(resource) && fallback > 0;
            let is_demanded = [
                has_ratio
                    || (limits.requires("requests", resource)
                        && all_have(|size| size.request.or(size.limit))),
                has_ratio || (limits.requires("limits", resource) && all_have(|size| size.limit)),
            ];
            for each in &added {
                let had = Size::of(&each.resources, resource);
                let left = amount(&limits.pod.max, resource)
                    .map(|max| max.saturating_sub(amount(&after.limits(), resource).unwrap_or(0)));
                let mut size = completed(
                    had,
                    &limits,
                    resource,
                    is_demanded.map(|is| (is && last).then_some(fallback)),
                    left,
                );
                if qos == Qos::Guaranteed && fallback > 0 && size.limit.is_some() {
                    size.request = size.request.and(size.limit);
                } else if qos == Qos::BestEffort
                    && fallback > 0
                    && limits.counts_all_but_best_effort
                {
                    size = Size::default();
                }
                step.changes.extend(differences("set", &each.name, resource, had, size));
                if let Some(own) = after.resources_mut(&each.name) {
                    size.put(own, resource);
                }
                write(pod, &each.name, resource, had, size)?;
            }
            if amount(&after.limits(), resource)
                > amount(&limits.pod.max, resource).or(Some(u64::MAX))
                && last
            {
                step.warning = Some(format!(
                    "with {}, which a policy injects, the pod passes its LimitRange's {resource}",
                    added[0].name
                ));
            }
        }
        if after.qos() < qos && last {
            step.warning = Some("an injected container has no cpu or memory limit, so the pod is no longer Guaranteed".into());
        }
        Ok(())
    });
}

/// `left` is what the pod's limit, or the LimitRange for pods, leaves for this container's limit.
pub(crate) fn completed(
    had: Size,
    limits: &NamespaceLimits,
    resource: &str,
    [request_fallback, limit_fallback]: [Option<u64>; 2],
    left: Option<u64>,
) -> Size {
    let range = &limits.container;
    let within_pod = |value: u64| value.min(left.filter(|left| *left > 0).unwrap_or(u64::MAX));
    let default_request =
        amount(&range.default_request, resource).or(request_fallback).map(within_pod);
    let request = had.request.or(default_request.filter(|_| had.limit.is_none()));
    // A default limit below the request would make the pod invalid.
    let default_limit = amount(&range.default_limit, resource)
        .or(limit_fallback)
        .map(|limit| within_pod(limit).max(request.unwrap_or(0)));
    Size { request, limit: had.limit.or(default_limit) }.within(range, resource)
}

/// The indices are known only once the pod is placed, so the variable refers to an annotation.
pub(crate) fn devices(
    cluster @ Cluster { scheduler_name, gpu_variable: variable, .. }: &Cluster,
    admitted: &mut Admitted,
) {
    if !admitted.view.metadata.annotations.contains_key(GPUS_ANNOTATION) {
        return;
    }
    take_step(admitted, "inject", |pod, view, step| {
        if !view.gpu_demand().map_err(|error| error.to_string())?.managed {
            return Ok(());
        } else if !cluster.answers_to(&view.spec.scheduler_name) {
            return Err(format!(
                "{GPUS_ANNOTATION} has no effect without `schedulerName: {scheduler_name}`"
            ));
        }
        if let Some(class) = cluster.gpu_runtime_class
            && pod["spec"]["runtimeClassName"].is_null()
        {
            pod["spec"]["runtimeClassName"] = class.into();
            step.changes.push(format!("set runtimeClassName to {class}"));
        }
        let source = json!({"fieldRef": {"apiVersion": "v1", "fieldPath": format!("metadata.annotations['{GPU_INDICES_ANNOTATION}']")}});
        for (_, each) in view.containers() {
            let env = list_at(container(pod, &each.name)?, &[], "env")?;
            match env.iter().rfind(|own| own["name"] == *variable) {
                None => {
                    // First, so that the container's own variables can refer to it.
                    env.insert(0, json!({"name": variable, "valueFrom": source}));
                    step.changes.push(format!("set {variable} in {}", each.name));
                }
                Some(own) if own["value"].as_str().is_some_and(|text| !NO_GPUS.contains(&text)) => {
                    step.warning = Some(format!(
                        "container {} sets {variable} itself, so it may not get the GPUs that berth chooses",
                        each.name
                    ));
                }
                Some(_) => {}
            }
        }
        if pod["spec"]["nodeName"].as_str().is_some_and(|name| !name.is_empty()) {
            step.warning =
                Some(format!("with a nodeName, {GPUS_ANNOTATION} gets no GPU; use a nodeSelector"));
        }
        Ok(())
    });
}
