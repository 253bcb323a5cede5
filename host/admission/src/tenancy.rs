//! Holds a pod to its tenant's pool, and to berth where the tenant requires that.

use berth_engine::Amounts;
use berth_objects::{PodView, amounts_of};
use berth_policy_kinds::Tenant;
use serde_json::json;

use crate::complete::take_step;
use crate::json::map_at;
use crate::{Admission, Admitted, Cluster, inject};

fn tenant(admission: &Admission, view: &PodView) -> Tenant {
    let own = admission.surroundings.namespace(view.metadata.namespace());
    own.tenant.clone().named(&own.tenant_name)
}

/// As node affinity, the pool binds other schedulers too, and tells autoscalers which nodes to add.
pub(crate) fn confine(admission: &Admission, cluster: &Cluster, admitted: &mut Admitted) {
    let tenant = tenant(admission, &admitted.view);
    let pool = Vec::from_iter(tenant.pool().iter().map(|each| json!(each)));
    if pool.is_empty() && !tenant.require_berth {
        return;
    }
    take_step(admitted, "inject", |pod, view, step| {
        if inject::require_nodes(pod, &pool)? {
            step.changes.push(format!("required the nodes of tenant {}", tenant.name));
        }
        if tenant.require_berth
            && matches!(view.spec.scheduler_name.as_str(), "" | "default-scheduler")
        {
            map_at(pod, &["spec"])?.insert("schedulerName".into(), cluster.scheduler_name.into());
            step.changes.push(format!(
                "set scheduler {}, as tenant {} requires",
                cluster.scheduler_name, tenant.name
            ));
        }
        Ok(())
    });
}

/// `old` is the pod before an update.
pub(crate) fn require_berth(admission: &Admission, admitted: &mut Admitted, old: Option<&PodView>) {
    let (tenant, view) = (tenant(admission, &admitted.view), &admitted.view);
    let Some(cluster @ Cluster { scheduler_name, .. }) =
        admission.cluster.filter(|_| tenant.require_berth)
    else {
        return;
    };
    let problem = match old {
        None if !cluster.answers_to(&view.spec.scheduler_name) => {
            format!("must use the scheduler {scheduler_name}, not {}", view.spec.scheduler_name)
        }
        None if !view.spec.node_name.is_empty() => "cannot set nodeName; use a nodeSelector".into(),
        Some(old) if !old.spec.node_name.is_empty() => {
            let [mut growth, had] =
                [view, old].map(|each| Amounts::of([&each.to_engine(String::new(), 0)]));
            growth.subtract(had.iter());
            let own = admission.surroundings.namespace(view.metadata.namespace());
            let own_limit = [(amounts_of(&own.tenant.limit), own.used.clone())];
            let mut limits = own_limit.iter().chain(&own.limits_above);
            let passed = limits.find_map(|(limit, used)| limit.first_passed(used, &growth));
            match passed {
                Some(resource) => format!("cannot grow past its limit of {resource}"),
                None if view.gpu_demand() != old.gpu_demand() => {
                    "cannot change their GPUs once they have a node".into()
                }
                None => return,
            }
        }
        _ => return,
    };
    take_step(admitted, "validate", |_, _, step| {
        step.refusal = Some(format!("the pods of tenant {} {problem}", tenant.name));
        Ok(())
    });
}
